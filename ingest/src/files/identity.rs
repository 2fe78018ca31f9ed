//! Decides what the table knows a file's rows by.
//!
//! | The file | Its id |
//! |---|---|
//! | Lies in no partition | The hash of its content |
//! | Lies in a partition | Made from that hash and the partition |
//! | Lies in a partition, but the table has its rows by the hash alone | That hash, for the first such partition only |
//! | Has grown since it was loaded | One of its own, for all the rows that it gains |
//!
//! The third is for tables from before partitions counted. Of two equal files they got the first.

use std::collections::HashMap;

use headrace_table::RangeSet;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::content::Content;
use super::data_set::{History, Partition, Trace};
use super::destination::Destination;
use super::{FileError, Origin, Source, Stream, fresh_id};

type Id = [u8; 32];

/// What is known of other files that may have the same content.
#[derive(Default)]
pub(super) struct Peers {
    /// For each hash that is a file's id, the [tag](partition_tag) of the partition that has it.
    pub owners: Mutex<HashMap<Id, u64>>,
    /// Files that have grown, by their hash and tag. The table does not know them by that hash.
    pub grown: Mutex<HashMap<(Id, u64), Trace>>,
}

pub(super) fn partition_tag(partition: &Partition) -> u64 {
    let digest = partition.digest();
    u64::from_le_bytes(std::array::from_fn(|at| digest[at]))
}

/// A file's id, but for a choice that must be made in the files' order.
pub(super) struct Candidate {
    identity: Identity,
    /// The hash alone, with the rows that the table has by it, if the file may own it.
    by_content: Option<(Id, RangeSet)>,
    partition: u64,
}

pub(super) struct Identity {
    /// With no header, and with `next_row` where this load starts.
    pub trace: Trace,
    /// The rows that need no loading.
    pub arrived: RangeSet,
    pub notes: Vec<String>,
}

impl Candidate {
    /// Reads the whole of `content`, unless its part comes with an id.
    pub async fn find(
        source: &Source,
        content: &Content,
        destination: &Destination,
        peers: &Peers,
        again: bool,
    ) -> Result<Self, FileError> {
        let (part, partition) = (source.part(), source.partition());
        let given = part.and_then(|part| part.id);
        let length = content.len();
        let hash = match given {
            Some(id) => id,
            None => hash_of(content.clone()).await?,
        };
        let alone = match destination.stream() {
            // One file may hold both events and their outcomes.
            Stream::Outcomes => blake3::derive_key("headrace outcomes of a file", &hash),
            Stream::Events | Stream::Rows => hash,
        };
        let id = match given {
            _ if again => fresh_id(),
            Some(_) => alone,
            None => in_partition(alone, partition),
        };
        let mut trace = Trace {
            length,
            hash,
            id,
            ..Trace::default()
        };
        let mut notes = Vec::new();
        if let Some(part) = part {
            let (history, trace, notes) = (&part.history, &mut trace, &mut notes);
            go_on(history, content, partition, destination, trace, notes).await?;
        }
        let original = (peers.grown.lock().get(&(hash, partition_tag(partition)))).cloned();
        if let Some((original, part)) = original.zip(part).filter(|_| trace.id == id) {
            // It is a copy, and all of its rows are in.
            trace.id = grown(original.id, &part.history);
            (trace.first_row, trace.next_row) = (original.next_row, original.next_row);
        }
        let mut arrived = claimed(destination, trace.id).await?;
        let mut by_content = None;
        if trace.id == alone {
            by_content = Some((alone, RangeSet::default()));
        } else if trace.id == id && !again && arrived.is_empty() {
            by_content = Some((alone, claimed(destination, alone).await?));
            by_content.take_if(|(_, rows)| rows.is_empty());
        }
        arrived.insert(0..trace.next_row);
        Ok(Self {
            identity: Identity {
                trace,
                arrived,
                notes,
            },
            by_content,
            partition: partition_tag(partition),
        })
    }

    pub async fn decide(
        self,
        peers: &Peers,
        destination: &Destination,
    ) -> Result<Identity, FileError> {
        let (mut identity, partition) = (self.identity, self.partition);
        let Some((id, rows)) = self.by_content else {
            return Ok(identity);
        };
        let owner = *peers.owners.lock().entry(id).or_insert(partition);
        if owner != partition || id == identity.trace.id {
            return Ok(identity);
        }
        let owner = stored_owner(id, partition, destination).await?;
        peers.owners.lock().insert(id, owner);
        if owner == partition {
            (identity.trace.id, identity.arrived) = (id, rows);
            identity.notes.push(
                "the table had this file without its partition, and those rows stay as they are"
                    .into(),
            );
        }
        Ok(identity)
    }
}

/// The partition that was first, in any run, to ask for the hash `id`. `send` cannot store one.
async fn stored_owner(id: Id, partition: u64, destination: &Destination) -> Result<u64, FileError> {
    let Some(importer) = destination.importer() else {
        return Ok(partition);
    };
    let (table, keys) = (&importer.table, &importer.keys);
    let name = hex::encode(&keys.keyed_hash("owner of a file", &id)[..16]);
    let path = format!("lakes/owners/{name}");
    let sealed = keys.seal("lake", path.as_bytes(), &partition.to_le_bytes());
    if table.create_side(&path, sealed.into()).await? {
        return Ok(partition);
    }
    let stored = table.get_side(&path).await?.unwrap_or_default();
    let tag = keys.open("lake", path.as_bytes(), &stored)?;
    Ok(tag.try_into().map_or(partition, u64::from_le_bytes))
}

fn in_partition(id: Id, partition: &Partition) -> Id {
    match partition.is_empty() {
        true => id,
        false => blake3::derive_key(
            "headrace file in a partition",
            &[id, partition.digest()].concat(),
        ),
    }
}

fn grown(id: Id, history: &History) -> Id {
    let salted = [&id[..], &history.salt.to_le_bytes()].concat();
    blake3::derive_key("headrace rows that a file gained", &salted)
}

/// Makes `trace` continue an earlier load, if the file still starts with what that one read.
async fn go_on(
    history: &History,
    content: &Content,
    partition: &Partition,
    destination: &Destination,
    trace: &mut Trace,
    notes: &mut Vec<String>,
) -> Result<(), FileError> {
    if let Some(earlier) = &history.loaded {
        if earlier.hash == trace.hash {
            (trace.id, trace.first_row) = (earlier.id, earlier.first_row);
            trace.next_row = earlier.first_row;
            return Ok(());
        }
        if hash_of_start(content, earlier.length).await? == Some(earlier.hash) {
            let was_cut = earlier.ends_mid_line && !content.has_line_end_at(earlier.length)?;
            trace.next_row = earlier.next_row;
            (trace.id, trace.first_row) = (earlier.id, earlier.first_row);
            if earlier.first_row == 0 || was_cut {
                trace.next_row = earlier.next_row.saturating_sub(was_cut.into());
                (trace.id, trace.first_row) = (grown(earlier.id, history), trace.next_row);
            }
            notes.extend(was_cut.then(|| CUT_ROW.into()));
            return Ok(());
        }
    }
    for &length in &history.begun_at {
        let Some(hash) = hash_of_start(content, length).await? else {
            continue;
        };
        let id = in_partition(hash, partition);
        if destination.owes_rows(&id) {
            trace.id = id;
            return Ok(());
        }
        // Rows are committed in their order, so all up to the last one were dealt with.
        if let Some(last) = claimed(destination, id).await?.iter().last() {
            trace.next_row = last.end() + 1;
            (trace.id, trace.first_row) = (grown(id, history), trace.next_row);
            return Ok(());
        }
    }
    Ok(())
}

const CUT_ROW: &str = "it was loaded while its last line was unfinished, so the table or its \
                       rejects hold a row that is cut short";

async fn claimed(destination: &Destination, id: Id) -> Result<RangeSet, FileError> {
    let name = String::new();
    destination.arrived(&Origin { id, name }).await
}

async fn hash_of(content: Content) -> Result<Id, FileError> {
    let hashing = spawn_blocking(move || content.hash());
    Ok(hashing.await.expect("hashing a file does not panic")?)
}

/// `None` if the file is no longer than `length`, or if that much is no whole archive.
async fn hash_of_start(content: &Content, length: u64) -> Result<Option<Id>, FileError> {
    match content.start(length) {
        Some(start) if start.is_compressed() => Ok(hash_of(start).await.ok()),
        Some(start) => hash_of(start).await.map(Some),
        None => Ok(None),
    }
}
