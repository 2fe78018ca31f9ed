//! Writes the entries that were found, and the stand-ins for the rest, into a new spool in order.

use super::Salvage;
use super::search::{Piece, Remains};
use crate::entry::{Body, Header, SealedEntry, SpoolId, Stamper};
use crate::error::Result;
use crate::spool::folder::{Lock, unavailable};
use crate::spool::raw_files::RawFile;
use crate::spool::state::State;
use crate::spool::store::Store;
use crate::spool::{Epoch, epochs};

const WRITE_BYTES: usize = 4 << 20;

impl Salvage<'_> {
    pub(super) fn rebuild(&self, remains: &mut Remains, lock: Lock) -> Result<Store> {
        let order = |p: &Piece| (p.stamp.time, p.shard, p.place.is_none(), p.stamp.number);
        remains.pieces.sort_by_key(order);
        let mut state = self.empty_state(remains);
        let store = Store::create(self.folder, self.memory, lock, &mut state)?;

        let (mut entries, mut bytes, mut sealed) = (Vec::new(), 0, Vec::<Epoch>::new());
        for piece in &remains.pieces {
            let record = self.record_of(piece, &remains.files, state.stamper.spool)?;
            let key = record.key_id().unwrap_or_default();
            // Stand-ins have the current key, so keys may alternate. Each needs only one epoch.
            sealed.sort_by_key(|epoch| epoch.run == piece.stamp.run && epoch.key == key);
            epochs::note(&mut sealed, &record.header, key);
            let entry = record.encode();
            bytes += entry.len();
            entries.push(entry);
            if bytes >= WRITE_BYTES {
                store.append(&mut state, &std::mem::take(&mut entries))?;
                bytes = 0;
            }
        }
        state.epochs.append(&mut sealed);
        store.append(&mut state, &entries)?;
        store.sync_high_water()?;
        Ok(store)
    }

    fn empty_state(&self, remains: &Remains) -> State {
        let mut state = State::new(self.table.id());
        let spool = remains.spool.unwrap_or(state.stamper.spool);
        state.stamper = Stamper::new(self.table.id(), spool);
        if let Some(old) = &remains.state {
            (state.partitions, state.epochs) = (old.partitions, old.epochs.clone());
            state.newest = old.newest;
        }
        state.newest = state.newest.max(remains.census.latest());
        state.stamper.tick(state.newest.unwrap_or_default());

        // A join that read this spool releases nothing until it has read as far again. That must
        // be possible, and must not be so before it has read again all that it had.
        let (sources, name) = (self.table.sources(), format!("spool/{spool}"));
        let own = sources.iter().filter(|(source, _)| source.ends_with(&name));
        let read = own.map(|(_, source)| source.offset).max().unwrap_or(0);
        state.first = read.saturating_sub(remains.pieces.len() as u64);
        state.next = state.first;
        state
    }

    fn record_of(&self, piece: &Piece, files: &[RawFile], spool: SpoolId) -> Result<SealedEntry> {
        let Some((file, range)) = piece.place.clone() else {
            let header = Header {
                table: self.table.id(),
                spool,
                shard: piece.shard,
                stamp: piece.stamp,
                previous: None,
            };
            return Ok(SealedEntry::seal(header, &Body::default(), self.keys));
        };
        let bytes = files[file].read(range);
        let bytes = bytes.map_err(|error| unavailable(self.folder, "salvage", error))?;
        let record =
            SealedEntry::parse(bytes.into())?.filter(|record| record.open(self.keys).is_ok());
        record.ok_or_else(|| unavailable(self.folder, "salvage", "two reads of an entry differ"))
    }
}
