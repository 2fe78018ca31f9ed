//! Files in: `import`, `send` and the rejects store.

mod error;
mod rejects;

use headrace_table::Keys;

pub use error::FileError;
pub use rejects::{Reject, RejectStore};

/// What a set of rows is, which decides their columns and their way into the table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    /// Whole rows of the table, outcomes included, as `import` takes them.
    Rows = 0,
    Events = 1,
    Outcomes = 2,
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
