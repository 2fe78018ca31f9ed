//! Keeps a table up with a data set that others go on writing: a *lake*.
//!
//! A *pass* lists the lake and loads the files that are new or changed. `import` makes one pass,
//! and a [`Follower`] makes one after another. The table's claims alone keep a row from arriving
//! twice, as for any file. The [ledger](ledger) spares a pass from reading what has not changed.

mod compaction;
mod config;
mod follower;
mod ledger;
mod pass;
mod plan;
mod progress;

use std::sync::Arc;
use std::time::Duration;

use headrace_table::{Keys, Table};

pub use self::config::LakeConfig;
pub use self::follower::Follower;
pub use self::pass::{Lake, Passed};
use super::{Destination, FileError, FileOptions, Report, Source};

#[derive(Debug, Clone)]
pub struct LakeOptions {
    pub load: FileOptions,
    /// The columns that identify a row, or none.
    pub dedupe_on: Vec<String>,
}

impl LakeOptions {
    /// The table, as these options have rows added to it.
    pub fn destination(&self, table: &Table, keys: &Arc<Keys>) -> Result<Destination, FileError> {
        let destination = Destination::table(table.clone(), keys.clone());
        match &self.dedupe_on[..] {
            [] => Ok(destination),
            columns => destination.dedupe_on(columns),
        }
    }
}

/// How a [`Follower`] keeps time.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    /// The least pause between passes.
    pub interval: Duration,
    /// A file that has not changed for this long is taken to be finished.
    pub settle: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(2),
            settle: Duration::from_secs(30),
        }
    }
}

/// What a pass tells its caller as it goes.
pub enum Event<'a> {
    /// Some more of a file has been delivered.
    Progress(&'a Source, &'a Report),
    /// A file is done with, though perhaps not to its end.
    Loaded(&'a Source, &'a Report, Option<&'a FileError>),
    /// A file was left unread, since the table has all of its rows. A follower does not say so.
    Unchanged {
        file: String,
        rows: u64,
    },
    Note(String),
    Warning(String),
}

pub type Observer<'a> = &'a (dyn Fn(Event) + Sync);
