//! What the ledger knows of one file.

use std::path::Path;

use headrace_table::Timestamp;

use crate::files::data_set::{Listed, Trace, Version};

/// Stands for a file's path within the lake.
pub type PathHash = u128;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Entry {
    /// The [stamp](stamp) that the file had when it was loaded to its end, or 0.
    pub stamp: u64,
    /// By which a renamed file is recognised. 0 for an object.
    pub inode: u64,
    pub partition_tag: u64,
    pub salt: u64,
    pub begun_at: Vec<u64>,
    pub trace: Option<Trace>,
    /// Whether the load that the trace is of came to its end.
    pub is_read_through: bool,
    /// Its good rows.
    pub rows: u64,
    pub has_rejects: bool,
    /// How many rows the table had by the trace's id. Fewer means that it was restored since.
    pub claimed: u64,
    /// When the pass began in which it first added rows, or 0.
    pub appeared: Timestamp,
    pub vanished: Option<Timestamp>,
    /// Whether the user has been warned that it vanished.
    pub was_reported: bool,
}

pub fn path_hash(path: &Path) -> PathHash {
    let hash = blake3::hash(path.as_os_str().as_encoded_bytes());
    u128::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at]))
}

/// Changes whenever the file does. Never 0.
pub fn stamp(file: &Listed) -> u64 {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&file.size.to_le_bytes());
    hasher.update(&file.modified.0.to_le_bytes());
    match &file.version {
        Version::File { changed, .. } => hasher.update(&changed.0.to_le_bytes()),
        Version::Object { e_tag } => hasher.update(e_tag.as_deref().unwrap_or("").as_bytes()),
    };
    let hash = hasher.finalize();
    u64::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at])).max(1)
}

pub fn inode(file: &Listed) -> u64 {
    match file.version {
        Version::File { inode, .. } => inode,
        Version::Object { .. } => 0,
    }
}
