//! A follower's report, which its passes keep current.
//!
//! Reports are in the clear, so partitions' values are left out, and causes are fixed phrases.

use std::sync::Arc;
use std::time::Duration;

use headrace_table::Timestamp;
use headrace_table::stages::{Fault, LakeReport, Report, StuckFile};
use parking_lot::{Mutex, MutexGuard};

use super::plan::Planner;
use crate::decode::DecodeError;
use crate::files::{DataSet, FileError};

/// How many stuck files a report names.
const STUCK_NAMED: usize = 10;
/// How long a report mentions that files were replaced.
const REPLACEMENT_SHOWN: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub struct Progress(Arc<Mutex<Report<LakeReport>>>);

impl Progress {
    pub fn new(id: String, set: &DataSet, now: Timestamp) -> Self {
        let details = LakeReport {
            location: without_values(&set.to_string()),
            listing_due: now,
            last_progress: now,
            ..LakeReport::default()
        };
        Self(Arc::new(Mutex::new(Report {
            id,
            details,
            ..Report::default()
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Report<LakeReport>> {
        self.0.lock()
    }

    /// Says that `files` wait, the oldest since `oldest`.
    pub fn waiting(&self, files: usize, oldest: Option<Timestamp>) {
        let details = &mut self.lock().details;
        (details.waiting_files, details.oldest_waiting) = (files as u64, oldest);
    }

    /// Says what waits, and which of it has failed and stopped changing. `unlisted` are the paths
    /// that could not be looked into.
    pub fn review(&self, planner: &Planner, unlisted: &[String], now: Timestamp) {
        let waiting = || planner.waiting.values();
        self.waiting(waiting().len(), waiting().map(|file| file.since).min());
        let settle = planner.settle.unwrap_or_default();
        let settled = waiting().filter(|file| now.since(file.unchanged_since) >= settle);
        let failed = settled.filter_map(|it| Some((it.path.to_string_lossy(), it.failure?.reason)));
        let unlisted = unlisted
            .iter()
            .map(|path| (path.into(), "cannot be listed"));
        let mut stuck = Vec::from_iter(failed.chain(unlisted));
        stuck.sort_unstable();
        let named = stuck.iter().take(STUCK_NAMED);
        let named = named.map(|(path, reason)| StuckFile {
            path: without_values(path),
            reason: (*reason).into(),
        });
        let details = &mut self.lock().details;
        (details.stuck_files, details.stuck) = (stuck.len() as u64, named.collect());
    }

    pub fn files_replaced(&self, now: Timestamp) {
        let location = self.lock().details.location.clone();
        let message = format!("Loaded files of {location} have vanished, and others have appeared");
        let remedy = "If the lake was compacted or rewritten, the table has those rows twice. \
                      Follow it with `--dedupe-on COLUMNS`.";
        self.clear(LakeReport::FILES_REPLACED);
        self.raise(LakeReport::FILES_REPLACED, message, remedy, now);
    }

    pub fn pass_succeeded(&self, now: Timestamp) {
        self.clear(LakeReport::UNREACHABLE);
        let is_old = |fault: &Fault| now.since(fault.since) > REPLACEMENT_SHOWN;
        (self.lock().faults)
            .retain(|fault| fault.kind != LakeReport::FILES_REPLACED || !is_old(fault));
    }

    pub fn pass_failed(&self, error: &FileError, now: Timestamp) {
        let location = self.lock().details.location.clone();
        let message = match error {
            FileError::Table(_) => {
                format!("The follower of {location} cannot use the table's store")
            }
            _ => format!("The lake {location} cannot be read"),
        };
        let remedy = "The follower's log has the cause. It goes on by itself once that has passed.";
        self.raise(LakeReport::UNREACHABLE, message, remedy, now);
    }

    pub fn stopped(&self, error: &FileError, now: Timestamp) {
        let location = self.lock().details.location.clone();
        let message = format!("The follower of {location} has stopped on an error");
        // Only the folders of a path are masked: what follows the last slash is the message.
        let text = error.to_string();
        let cause = match text.rsplit_once('/') {
            Some((folders, rest)) => format!("{}/{rest}", without_values(folders)),
            None => text,
        };
        let remedy = format!("Start it again once this is mended: {cause}");
        self.clear(LakeReport::UNREACHABLE);
        self.raise(LakeReport::STOPPED, message, &remedy, now);
        self.lock().left = true;
    }

    fn raise(&self, kind: &str, message: String, remedy: &str, since: Timestamp) {
        let faults = &mut self.lock().faults;
        if faults.iter().all(|fault| fault.kind != kind) {
            faults.push(Fault {
                kind: kind.into(),
                message,
                remedy: remedy.into(),
                since,
            });
        }
    }

    fn clear(&self, kind: &str) {
        self.lock().faults.retain(|fault| fault.kind != kind);
    }
}

/// Why a file failed, in words that quote nothing from it.
pub fn reason_of(error: &FileError) -> &'static str {
    match error {
        FileError::Unfinished => "ends within a row",
        FileError::Decode(DecodeError::Column { .. }) => "has a column that does not fit the table",
        FileError::Decode(DecodeError::TooLarge(_)) => "is past a limit",
        FileError::Decode(_) => "is cut short, damaged, or no data for this table",
        _ => "cannot be read, or has too many bad rows",
    }
}

/// `country=de/part-0` becomes `country=*/part-0`.
fn without_values(text: &str) -> String {
    let names = text.split('/').map(|name| match name.split_once('=') {
        Some((key, _)) => format!("{key}=*"),
        None => name.into(),
    });
    Vec::from_iter(names).join("/")
}
