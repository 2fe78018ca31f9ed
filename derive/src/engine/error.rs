//! The engine's errors, sorted by what the caller should do next. None holds a row's values.

use std::path::PathBuf;

pub type Result<T, E = EngineError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum EngineError {
    /// The rule or the rows cannot be used. The state is as it was.
    #[error("{0}")]
    Invalid(String),
    /// The values asked for are too large. The state is as it was.
    #[error(
        "the derived values of {rows} rows would take more than {limit} bytes; \
         lower `last`, or leave out columns of long strings or lists"
    )]
    TooLarge { rows: usize, limit: usize },
    /// The files are damaged, sealed with another key, or of another format. Drop the state and
    /// its indexes, call [`State::wipe`](super::State::wipe), and build it again.
    #[error("the derive state in {} cannot be read: {reason}", folder.display())]
    Damaged { folder: PathBuf, reason: String },
    /// Another process has the folder open.
    #[error(
        "another deriver is using the state in {}; give each deriver a folder of its own",
        folder.display()
    )]
    InUse { folder: PathBuf },
    /// The disk failed. Drop the state and its indexes; it opens again at its last checkpoint.
    #[error("cannot keep the derive state in {}: {reason}; check its disk", folder.display())]
    Disk { folder: PathBuf, reason: String },
}
