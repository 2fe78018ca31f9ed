//! One file of a data set, with all that its place in the set says about its rows.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use roaring::RoaringTreemap;

use super::{Object, Partition, Renames};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Part {
    pub(in crate::files) place: Place,
    /// Its path within the data set, which becomes its rows' `_producer`.
    pub(in crate::files) path: String,
    pub(in crate::files) partition: Partition,
    /// In bytes, when it was listed.
    pub(in crate::files) size: u64,
    /// What the table knows its rows by, in place of the hash of its content and partition.
    pub(in crate::files) id: Option<[u8; 32]>,
    /// The numbers of rows that the file holds and the data set does not. With an `id`, the other
    /// rows are numbered without them, so that the table's claims have no gaps.
    pub(in crate::files) deleted_rows: RoaringTreemap,
    /// If the data set knows the file's columns by other names.
    pub(in crate::files) renames: Option<Arc<Renames>>,
    pub(in crate::files) history: History,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::files) enum Place {
    File(PathBuf),
    Object(Object),
}

/// What earlier passes over the data set know of a part. It lets a file that has grown go on from
/// its first new row.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(in crate::files) struct History {
    pub loaded: Option<Trace>,
    /// The lengths at which a load began that may have been cut short.
    pub begun_at: Vec<u64>,
    /// Sets the rows that this file gains apart from those of any file that began alike.
    pub salt: u64,
    /// The header before it, if the part that has it is not being read.
    pub header_before: Option<Arc<Header>>,
    pub writer: Writer,
}

/// Whether a part may still be being written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::files) enum Writer {
    /// The user says that the files are ready. A file is read as far as it goes when it is opened.
    #[default]
    Finished,
    /// It is read if it is still as long as it was listed.
    ProbablyFinished,
    /// Likewise, but text that has grown must end with a whole line.
    Paused,
    /// It is read as far as it was listed. Text must end with a whole line, and bad rows at its end
    /// wait.
    MayBeActive,
}

/// What loading a file's first `length` bytes came to.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(in crate::files) struct Trace {
    pub length: u64,
    pub hash: [u8; 32],
    /// What the table knows the rows from `first_row` on by.
    pub id: [u8; 32],
    /// Not zero only if the file has grown since it was first loaded.
    pub first_row: u64,
    /// The number after that of the last row that was dealt with.
    pub next_row: u64,
    /// Whether it is text whose last line has no end.
    pub ends_mid_line: bool,
    /// The header by which it was read: its own, or one that it followed.
    pub header: Option<Arc<Header>>,
}

/// The header of a delimited file.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(in crate::files) struct Header {
    pub delimiter: String,
    pub names: Vec<String>,
}

impl fmt::Display for Part {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.place {
            Place::File(path) => path.display().fmt(formatter),
            Place::Object(object) => object.fmt(formatter),
        }
    }
}
