//! Keeps a table up with a data set that others go on writing: a *lake*.
//!
//! A *pass* lists the lake and loads the files that are new or changed. `import` makes one pass,
//! and a [`Follower`] makes one after another. The table's claims alone keep a row from arriving
//! twice, as for any file. The [ledger](ledger) spares a pass from reading what has not changed.

mod books;
mod compaction;
mod config;
mod follower;
mod ledger;
mod pass;
mod plan;
mod progress;
mod run;
mod steps;

use std::sync::Arc;
use std::time::Duration;

use headrace_table::{Keys, Table};

pub use self::config::LakeConfig;
pub use self::follower::Follower;
pub use self::pass::Lake;
pub use self::run::load_in_order;
use super::{DeltaOptions, Destination, FileError, FileOptions, Report, Resources, Source};

#[derive(Debug, Clone)]
pub struct LakeOptions {
    pub load: FileOptions,
    /// The columns that identify a row, or none.
    pub dedupe_on: Vec<String>,
    /// The columns to sort each pass's rows by, or none.
    pub order_by: Vec<String>,
    pub delta: DeltaOptions,
    pub resources: Resources,
}

impl LakeOptions {
    /// The table, as these options have rows added to it.
    pub fn destination(&self, table: &Table, keys: &Arc<Keys>) -> Result<Destination, FileError> {
        let mut destination = Destination::table(table.clone(), keys.clone());
        if !self.dedupe_on.is_empty() {
            destination = destination.dedupe_on(&self.dedupe_on)?;
        }
        if !self.order_by.is_empty() {
            destination = destination.order_by(&self.order_by, self.resources.memory)?;
        }
        Ok(destination)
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

/// How a pass ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Passed {
    /// Every file was tried.
    Through,
    /// A file could not be loaded, and this many after it were left, to keep their order.
    Stopped { files_left: usize },
}

/// What a pass tells its caller as it goes.
pub enum Event<'a> {
    /// Some more of a file has been delivered.
    Progress(&'a Source, &'a Report),
    /// With `order_by`, all files have been read, and `done` of their `rows` are merged.
    Sorting {
        done: u64,
        rows: u64,
    },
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
