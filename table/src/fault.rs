//! Faults that a role finds in itself or in what it reads, for the status to show.

use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// Something that keeps rows from the table until it is mended.
///
/// Reports are in the clear, so its texts hold no value, producer's id or credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// A fixed name, such as `spool_full`. It is text so that an older master can show a newer kind.
    pub kind: String,
    /// One short sentence that names the cause, fit for a headline.
    pub message: String,
    /// What mends it, with any command in backticks.
    pub remedy: String,
    pub since: Timestamp,
}
