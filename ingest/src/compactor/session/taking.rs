//! Takes records into a session: puts entries together, opens and screens them, and passes their
//! rows to the join or the draft.

use std::sync::Arc;

use super::Session;
use crate::arrival::Arrival;
use crate::blocking::blocking;
use crate::compactor::opener::Seal;
use crate::entry::{Body, Header, Kind, PackedRows, SealedEntry};
use crate::error::Result;
use crate::source::{DecodedRead, Delivery};

/// An entry that is whole and authentic.
struct Opened {
    /// Of its earliest part.
    offset: u64,
    header: Header,
    body: Body,
}

/// An entry that cannot be taken without waiting.
enum Pause {
    /// For a schema that this process has not yet seen.
    Schema(Opened),
    /// For its key. The offset is that of its earliest part.
    Key(u64, SealedEntry),
}

impl Session<'_> {
    pub(super) async fn take_records(&mut self, records: Vec<Delivery>) -> Result<()> {
        let mut records = records.into_iter();
        loop {
            let (delivery, entry) = match blocking(|| self.take_until_pause(&mut records))? {
                None if records.len() == 0 => return Ok(()),
                None => {
                    self.commit().await?;
                    continue;
                }
                Some((delivery, Pause::Schema(entry))) => (delivery, Some(entry)),
                Some((delivery, Pause::Key(offset, entry))) => {
                    // Should the compactor stop meanwhile, its last commit must not pass this.
                    self.cursor(&delivery.source).next = offset;
                    let unlocking = self.opener.wait_for_key(&entry);
                    let Some(body) = self.stop.run_until_cancelled(unlocking).await else {
                        return Ok(());
                    };
                    let opened = self.opened(&delivery, offset, entry.header, body);
                    (delivery, opened)
                }
            };
            self.persist(|| self.compactor.table.refresh()).await?;
            blocking(|| self.take_entry(&delivery, entry))?;
        }
    }

    /// Also stops when the draft is full, which compression hides until a record is opened.
    fn take_until_pause(
        &mut self,
        records: &mut impl Iterator<Item = Delivery>,
    ) -> Result<Option<(Delivery, Pause)>> {
        let known = self.compactor.table.head().schema_version;
        let is_newer = |rows: &PackedRows| rows.schema_version > known;
        while !self.is_full()
            && let Some(delivery) = records.next()
        {
            let Some((offset, entry)) = self.assemble(&delivery)? else {
                self.take_entry(&delivery, None)?;
                continue;
            };
            let opened = match self.opener.open(&entry) {
                Seal::Open(body) => self.opened(&delivery, offset, entry.header, Some(body)),
                Seal::Broken => self.opened(&delivery, offset, entry.header, None),
                // A key may be retired as soon as the table has all that it sealed.
                Seal::Locked(_) if self.screen.is_repeat(&entry.header) => {
                    self.compactor.metrics.repeated_entries.inc();
                    None
                }
                Seal::Locked(_) => return Ok(Some((delivery, Pause::Key(offset, entry)))),
            };
            match opened {
                Some(entry) if entry.body.rows.as_ref().is_some_and(is_newer) => {
                    return Ok(Some((delivery, Pause::Schema(entry))));
                }
                entry => self.take_entry(&delivery, entry)?,
            }
        }
        Ok(None)
    }

    /// The entry that this record completes, if any, and the offset of its earliest part.
    fn assemble(&mut self, delivery: &Delivery) -> Result<Option<(u64, SealedEntry)>> {
        let table = &self.compactor.table;
        let record = SealedEntry::parse(delivery.bytes.clone())?;
        let Some(record) = record.filter(|record| record.header.table == table.id()) else {
            self.skip(delivery, "this table's ingest service did not write it");
            return Ok(None);
        };
        if !record.is_whole() && self.screen.is_repeat(&record.header) {
            return Ok(None);
        }
        let parts = &mut self.cursor(&delivery.source).parts;
        Ok(parts.add(delivery.offset, record, table.now()))
    }

    /// If a damaged entry was ours and no good copy follows, the next one reveals the gap.
    fn opened(
        &mut self,
        delivery: &Delivery,
        offset: u64,
        header: Header,
        body: Option<Body>,
    ) -> Option<Opened> {
        if body.is_none() {
            self.skip(delivery, "it was altered, or sealed with other keys");
        }
        body.map(|body| Opened {
            offset,
            header,
            body,
        })
    }

    fn take_entry(&mut self, delivery: &Delivery, entry: Option<Opened>) -> Result<()> {
        if let Some(Opened {
            offset,
            header,
            body,
        }) = entry
        {
            let (is_repeat, ends_run) = (self.screen.is_repeat(&header), body.ends_run);
            if is_repeat {
                self.compactor.metrics.repeated_entries.inc();
            } else {
                // Should this entry reveal a gap, the last commit must not pass its earlier parts.
                self.cursor(&delivery.source).next = offset;
                let displace = |sequence| match &mut self.join {
                    Some(join) => join.drop_later_copy(sequence, header.stamp.time),
                    None => Ok(false),
                };
                let arrival = self.screen.entry(&header, body, displace)?;
                self.route(&delivery.source, offset, arrival)?;
            }
            self.skew.heard(&header);
            if let Some(join) = &mut self.join {
                join.watermarks.heard(&header, ends_run, is_repeat);
            }
        }
        self.cursor(&delivery.source).next = delivery.offset + 1;
        Ok(())
    }

    pub(super) fn take_rows(&mut self, read: DecodedRead) -> Result<()> {
        for mut piece in read.pieces {
            let mut arrival = Arrival {
                time: piece.time,
                kind: Some(read.kind),
                run: None,
                rows: None,
                claims: Vec::new(),
            };
            // Rejects do not wait in the join. One that fitted when a restart read it again would
            // become a row, and a replay would add that row a second time.
            let rejected = piece.rejected_offsets.iter().map(|&n| n..n + 1);
            (self.screen).claim(&mut arrival, piece.claim_key, rejected, true);
            self.draft.add_claims(std::mem::take(&mut arrival.claims));

            let covered = Some(piece.offsets.clone());
            let new = (self.screen).claim(&mut arrival, piece.claim_key, covered, true);
            if let Some(rows) = piece.rows.take() {
                let rows = self
                    .screen
                    .keep(rows, piece.row_offsets.into_iter(), &new)?;
                arrival.rows = Some(rows).filter(|rows| rows.len() > 0);
            }
            let has_events = read.kind == Kind::Events && arrival.rows.is_some();
            (self.compactor.metrics.partitions).read_piece(&piece.source, piece.time, has_events);
            blocking(|| self.route(&piece.source, piece.offsets.start, arrival))?;
            self.cursor(&piece.source).next = piece.offsets.end;
        }
        if let Some(join) = &mut self.join {
            join.watermarks
                .heard_topic(&read.watermark_name, read.watermark);
        }
        Ok(())
    }

    fn route(&mut self, source: &Arc<str>, offset: u64, mut arrival: Arrival) -> Result<()> {
        if let Some(rows) = &arrival.rows {
            self.compactor.metrics.count_read(rows);
        }
        // Claims with no rows wait their turn too, so that the table's ranges stay few.
        let waits =
            arrival.kind.is_some() && (arrival.rows.is_some() || !arrival.claims.is_empty());
        if let Some(join) = self.join.as_mut().filter(|_| waits) {
            return join.hold(source, offset, arrival);
        }
        // Only a [join] section that was removed leaves outcomes with nothing to join them.
        if let Some(outcomes) = arrival.rows.take_if(|rows| rows.kind == Kind::Outcomes) {
            let unmatched = &self.compactor.metrics.join.unmatched_outcomes;
            unmatched.inc_by(outcomes.len() as u64);
        }
        self.draft.add(arrival);
        Ok(())
    }

    fn skip(&mut self, delivery: &Delivery, reason: &str) {
        self.compactor.metrics.unusable_records.inc();
        if !std::mem::replace(&mut self.warned_of_strays, true) {
            let (offset, source) = (delivery.offset, &delivery.source);
            tracing::error!(
                "skipped record {offset} of {source}: {reason}; \
                 headrace_compactor_records_unusable_total counts any more"
            );
        }
    }
}
