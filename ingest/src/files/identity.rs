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

/// For each hash that is a file's id, the [tag](partition_tag) of the partition that has it.
#[derive(Default)]
pub(super) struct Owners(pub Mutex<HashMap<Id, u64>>);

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

    pub fn decide(self, owners: &Owners) -> Identity {
        let mut identity = self.identity;
        if let Some((id, rows)) = self.by_content
            && *owners.0.lock().entry(id).or_insert(self.partition) == self.partition
            && id != identity.trace.id
        {
            (identity.trace.id, identity.arrived) = (id, rows);
            identity.notes.push(
                "the table had this file without its partition, and those rows stay as they are"
                    .into(),
            );
        }
        identity
    }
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

/// Makes `trace` continue an earlier load, if the file still starts with what that one read.
async fn go_on(
    history: &History,
    content: &Content,
    partition: &Partition,
    destination: &Destination,
    trace: &mut Trace,
    notes: &mut Vec<String>,
) -> Result<(), FileError> {
    let grown = |id: Id| {
        let salted = [&id[..], &history.salt.to_le_bytes()].concat();
        blake3::derive_key("headrace rows that a file gained", &salted)
    };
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
            if earlier.first_row == 0 {
                trace.next_row = earlier.next_row.saturating_sub(was_cut.into());
                (trace.id, trace.first_row) = (grown(earlier.id), trace.next_row);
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
            (trace.id, trace.first_row) = (grown(id), trace.next_row);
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
