//! Sets producers' columns in rows that are already stored. Positions and cursors stay.
//!
//! An [`Amendment`] takes its values from SQL or from a file's rows ([`Supplied`]). It first
//! surveys the whole table, so that a bad value stops it before anything has changed, and then
//! rewrites the files in which a value differs. Each of its commits claims the positions done so
//! far under the amendment's id. Those claims tell a rerun where to go on (`journal`), and tell
//! which lists of amended positions (`record`) belong to commits that really landed.

mod amendment;
mod columns;
mod filter;
mod journal;
mod matching;
mod record;
mod stale;
mod statement;
mod supplied;

pub use amendment::{Amendment, Outcome};
pub use record::Amended;
pub(crate) use record::{Record, parse_versioned};
pub use stale::{Stale, stale_sections};
pub use statement::Statement;
pub use supplied::Supplied;

/// The folder beside the log that holds records and journals.
pub const FOLDER: &str = "amendments";

/// The most that the changed values of one block may take. Its readers must decode them at once.
const MAX_NEW_BYTES: usize = 256 << 20;

/// Checks an object in [`FOLDER`], for `headrace verify`.
pub fn check_stored(path: &str, bytes: &[u8]) -> Result<(), String> {
    let checked = match path.starts_with(journal::FOLDER) {
        true => journal::Journal::parse(path, bytes).map(drop),
        false => Record::parse(path, bytes).map(drop),
    };
    checked.map_err(|error| match error {
        headrace_table::TableError::Damaged { reason, .. } => reason,
        other => other.to_string(),
    })
}
