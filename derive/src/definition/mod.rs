//! What a *section* is: one history, window or lookup, with the columns that it gives.
//!
//! | Form | Type | Made from |
//! |---|---|---|
//! | As the user wrote it | [`DeriveConfig`] | `[derive]` in `headrace.toml` |
//! | Checked, typed and ordered | [`Proposal`] | the config, the table's columns and the lookups' [`Source`]s |
//! | As the table's log holds it | [`Definition`] | a stored section |
//! | Ready to compute | [`Bound`] | a stored section, and the keys that open its `where` |
//!
//! Derivers compute only from what is stored, so an edited config changes nothing until it is applied.

mod aggregate;
mod bound;
mod config;
mod draft;
mod filter;
mod growth;
mod inputs;
mod proposal;
mod source;
mod stored;

use headrace_table::TableError;

pub use self::aggregate::{Function, WindowValue};
pub use self::bound::Bound;
pub use self::config::DeriveConfig;
pub use self::inputs::Inputs;
pub use self::proposal::{Context, Proposal};
pub use self::source::{Reader, Source};
pub use self::stored::{Definition, Kind};

fn invalid<T>(reason: impl Into<String>) -> Result<T, TableError> {
    Err(TableError::Invalid(reason.into()))
}
