//! Where a compactor reads rows: the [`Source`] trait, and what a source delivers.
//!
//! A *source* is a spool or a Kafka partition: a sequence of records with rising *offsets*, under
//! a name such as `kafka/clicks/0`. Each commit records how far the table has read each name, and
//! a compactor resumes from there. One implementation of [`Source`] may serve many names.
//!
//! A record may be delivered more than once, since the compactor drops repeats. It must never be
//! skipped: a source that finds records missing fails with a [`Gap`](crate::error::Gap).
//!
//! To add a source, implement the trait in a file of its own, as `topics/mod.rs` does, and add
//! it to the list in `pipeline/compacting.rs`. `docs/architecture.md` lists what else must know it.

mod share;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use headrace_table::{ClaimKey, Progress, Timestamp};

pub(crate) use self::share::Share;
use crate::entry::{Kind, Rows};
use crate::error::Result;

/// About how much one read returns.
pub(crate) const READ_BYTES: usize = 1 << 20;

/// An offset for each source, by name.
pub(crate) type Offsets = BTreeMap<String, u64>;

pub(crate) trait Source: Send + Sync {
    /// Reads each of its sources that is in `share`, in order, from its place in `offsets` or
    /// earlier. After a retryable error or a refused commit, the compactor drops the stream and
    /// calls this again.
    fn read(&self, offsets: &Offsets, share: &Share) -> BoxStream<'static, Result<Read>>;

    /// Whether it serves the source of that name.
    fn covers(&self, source: &str) -> bool;

    /// The watermarks that its [`DecodedRead`]s advance. A join waits for each of them.
    fn watermark_names(&self) -> Vec<String> {
        Vec::new()
    }

    /// Adds to a commit what a later reader needs to tell whether the offsets still mean the same
    /// records.
    fn add_to_commit(&self, _progress: &mut Progress) {}

    /// Follows a commit, for the names that it covers. No reader will need the records below
    /// `offset` again, so they may be deleted.
    fn release(&self, _source: &str, _offset: u64) {}
}

/// One item of the stream from [`Source::read`].
pub(crate) enum Read {
    /// Records that ingest nodes wrote, each a sealed entry or a part of one. Within a
    /// [lane](crate::entry), no entry may be complete before the one ahead of it.
    Entries(Vec<Delivery>),
    /// Rows that the source has decoded itself.
    Decoded(DecodedRead),
    /// The process is shutting down and has read all its input. The compactor commits and stops.
    Finished,
}

/// One record of one source.
#[derive(Clone, Debug)]
pub(crate) struct Delivery {
    pub source: Arc<str>,
    pub offset: u64,
    pub bytes: Bytes,
}

pub(crate) struct DecodedRead {
    pub kind: Kind,
    pub pieces: Vec<Piece>,
    /// One of [`Source::watermark_names`].
    pub watermark_name: Arc<str>,
    /// No record still to come under that name will have this accept time or an earlier one.
    pub watermark: Timestamp,
}

/// Consecutive records of one source, with one accept time.
pub(crate) struct Piece {
    pub source: Arc<str>,
    /// The table claims the offsets under this key, which is how it recognises a repeat.
    pub claim_key: ClaimKey,
    /// Begins where the source's last piece ended, so it includes offsets that hold no row.
    pub offsets: Range<u64>,
    pub time: Timestamp,
    pub rows: Option<Rows>,
    /// The offset of each of `rows`.
    pub row_offsets: Vec<u64>,
    /// The records that the source has already stored as rejects.
    pub rejected_offsets: Vec<u64>,
}
