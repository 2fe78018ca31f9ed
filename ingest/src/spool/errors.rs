//! The errors for a damaged spool, which say what is at stake and how to salvage it.

use std::fmt::Display;
use std::path::Path;

use rocksdb::ErrorKind;

use super::folder::{in_use, unavailable};
use super::high_water::{HighWater, Reading};
use crate::error::PipelineError;

pub(super) fn damaged(folder: &Path, reason: impl Display) -> PipelineError {
    let mark = HighWater::read(folder).ok().and_then(Reading::found);
    let at_stake = match mark.and_then(|mark| mark.state) {
        Some(state) if state.entries_held() == 0 => "It had passed on all that it accepted".into(),
        Some(state) => format!(
            "It held {} acknowledged entries{}, which may have no other copy",
            state.entries_held(),
            accepted(state.oldest, state.newest)
        ),
        None => "It may hold acknowledged rows that have no other copy".into(),
    };
    PipelineError::Damaged(format!(
        "the spool in {} is damaged: {reason}. {at_stake}. With the node stopped, run `headrace \
         ingest --salvage` once (with the node's --spool, if it has one), which keeps every entry \
         that can be read and lists what is lost; then start the node again",
        folder.display()
    ))
}

/// A phrase to follow a count of entries.
pub(super) fn accepted(from: Option<impl Display>, to: Option<impl Display>) -> String {
    match (from, to) {
        (Some(from), Some(to)) => format!(", accepted between {from} and {to}"),
        (Some(from), None) => format!(", accepted after {from}"),
        (None, Some(to)) => format!(", accepted before {to}"),
        (None, None) => String::new(),
    }
}

/// Sorts RocksDB's errors into those that may pass, and damage.
pub(super) fn failure(folder: &Path, action: &str, error: &rocksdb::Error) -> PipelineError {
    let text = error.as_ref();
    match error.kind() {
        ErrorKind::IOError if text.contains("/LOCK") => in_use(folder),
        ErrorKind::IOError if text.contains("No such file") => damaged(folder, text),
        ErrorKind::Corruption
        | ErrorKind::NotFound
        | ErrorKind::InvalidArgument
        | ErrorKind::NotSupported => damaged(folder, text),
        _ => unavailable(folder, action, text),
    }
}
