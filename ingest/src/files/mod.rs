//! Files in: straight into the table (`import`) or through an ingest service (`send`).
//!
//! A file is known by the hash of its content, and its rows by their numbers. The table claims a
//! row's number in the commit that adds it, and refuses a second claim. So a row arrives once,
//! however often and by whichever way its file is loaded. Bad rows go to the [`RejectStore`].

mod batch;
mod columns;
mod conforming;
mod content;
mod data_set;
mod decoder;
mod dedupe;
mod delta;
mod destination;
mod error;
mod fields;
mod identity;
mod import;
mod infer;
mod lake;
mod load;
mod order;
mod packing;
mod parquet;
mod part_reader;
mod prepare;
mod queue;
mod reader;
mod rejects;
mod replay;
mod retries;
mod send;
mod snapshot;
mod sorter;
mod source;
mod stash;
mod typed;

use headrace_table::Keys;

pub use data_set::{DataSet, Part, Partition};
pub use dedupe::verify_row_keys;
pub use delta::{DeltaOptions, Erase, OnChange, Resources, is_delta_table};
pub use destination::Destination;
pub use error::FileError;
pub use fields::FieldReader;
pub use infer::{draft_columns, infer_columns};
pub use lake::{
    Event, Follower, Lake, LakeConfig, LakeOptions, Observer, Pace, Passed, load_in_order,
};
pub use load::{Loads, Report, load};
pub use rejects::{Reject, RejectStore};
pub use replay::{Replay, Replayed};
pub use source::Source;

use crate::decode::{Options, ReadOptions};
use crate::entry::Kind;
pub(crate) use rejects::RejectBatch;

#[derive(Debug, Clone)]
pub struct LoadOptions {
    pub format: Options,
    /// Adds the rows even if the table has had this file before.
    pub again: bool,
    /// Gives up on a file with more bad rows than this.
    pub max_rejects: u64,
}

/// [`LoadOptions`] with all the options of a format. Programs build that one field by field, so new
/// options go here.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FileOptions {
    pub format: ReadOptions,
    pub again: bool,
    pub max_rejects: u64,
}

impl From<&LoadOptions> for FileOptions {
    fn from(options: &LoadOptions) -> Self {
        Self::new((&options.format).into(), options.again, options.max_rejects)
    }
}

impl From<&FileOptions> for FileOptions {
    fn from(options: &FileOptions) -> Self {
        options.clone()
    }
}

impl FileOptions {
    pub fn new(format: ReadOptions, again: bool, max_rejects: u64) -> Self {
        Self {
            format,
            again,
            max_rejects,
        }
    }

    pub const USUAL_MAX_REJECTS: u64 = 100_000;
}

/// What a set of rows is, which decides their columns and their way into the table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    /// Whole rows of the table, outcomes included, as `import` takes them.
    Rows = 0,
    Events = 1,
    Outcomes = 2,
}

impl From<Kind> for Stream {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Events => Self::Events,
            Kind::Outcomes => Self::Outcomes,
        }
    }
}

/// The key under which the table claims a file's rows. It is keyed so that the commit log does
/// not confirm a guess at a file's content.
pub fn claim_key(keys: &Keys, content_hash: &[u8; 32]) -> [u8; 32] {
    keys.keyed_hash("file", content_hash)
}

/// Where rows come from: a file, or the bad rows of one request.
#[derive(Debug, Clone)]
struct Origin {
    /// The table knows the rows by this and their numbers.
    id: [u8; 32],
    /// The file's name or the producer's id, or empty. It becomes the rows' `_producer`.
    name: String,
}

/// An id that no rows have yet.
fn fresh_id() -> [u8; 32] {
    blake3::hash(uuid::Uuid::new_v4().as_bytes()).into()
}
