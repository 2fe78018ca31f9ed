//! Keeps a file's entry in the ledger, before the file is loaded and after.

use headrace_table::{Table, Timestamp};

use super::compaction::Whereabouts;
use super::ledger::{Entry, Ledger, inode, stamp};
use super::plan::{Failure, Planner, Task};
use crate::files::data_set::History;
use crate::files::identity::{Peers, partition_tag};
use crate::files::{DataSet, FileError, Report, Source};

/// Of the loads of one file that were cut short, this many are remembered.
const MAX_BEGINNINGS: usize = 16;

/// A file that has been read, and whose entry has yet to say so.
pub struct Outcome<'a> {
    pub task: &'a Task<'a>,
    pub source: &'a Source,
    pub report: Report,
    pub failure: Option<Failure>,
}

pub struct Books<'a> {
    pub table: &'a Table,
    pub ledger: &'a mut Ledger,
    pub planner: &'a mut Planner,
}

impl Books<'_> {
    /// Tells a run of the loaded files that its own may be equal to.
    pub fn introduce(&self, peers: &Peers) {
        let (mut owners, mut grown) = (peers.owners.lock(), peers.grown.lock());
        for (_, entry) in self.ledger.entries.iter() {
            match &entry.trace {
                Some(trace) if trace.id == trace.hash => {
                    owners.insert(trace.id, entry.partition_tag);
                }
                Some(trace) if trace.first_row > 0 && entry.is_read_through => {
                    grown.insert((trace.hash, entry.partition_tag), trace.clone());
                }
                _ => {}
            }
        }
    }

    /// Notes that loading begins, and returns each task's file with what is known of it.
    pub fn begin(&mut self, set: &DataSet, tasks: &[Task]) -> Result<Vec<Source>, FileError> {
        let (mut sources, mut begun) = (Vec::new(), Vec::new());
        for task in tasks {
            let mut part = set.listed_part(task.file)?;
            part.size = task.size;
            let partition_tag = partition_tag(&part.partition);
            let known = [task.renamed_from, Some(task.path)].into_iter().flatten();
            let mut known = known.filter_map(|path| self.ledger.entries.get(path));
            let known = known.find(|entry| entry.partition_tag == partition_tag);
            let mut entry = Entry {
                stamp: 0,
                inode: inode(task.file),
                partition_tag,
                vanished: None,
                ..known.cloned().unwrap_or_else(|| Entry {
                    salt: self.table.unique_id() as u64,
                    ..Entry::default()
                })
            };
            part.history = History {
                loaded: entry.trace.clone().filter(|trace| trace.next_row > 0),
                begun_at: entry.begun_at.clone(),
                salt: entry.salt,
                header_before: task.header_before.clone(),
                writer: task.writer,
            };
            if !entry.begun_at.contains(&part.size) {
                entry.begun_at.truncate(MAX_BEGINNINGS - 1);
                entry.begun_at.push(part.size);
            }
            sources.push(part.into());
            begun.push((task.path, entry));
        }
        for (path, entry) in begun {
            self.ledger.entries.set(path, Some(entry));
        }
        Ok(sources)
    }

    pub fn record(
        &mut self,
        outcome: Outcome,
        pass_began: Timestamp,
        whereabouts: &mut Whereabouts,
    ) {
        let Outcome {
            task,
            source,
            report,
            failure,
        } = outcome;
        let is_whole = task.size == task.file.size;
        match self.planner.waiting.get_mut(&task.path) {
            _ if !is_whole => {}
            Some(waiting) if failure.is_some() => waiting.failure = failure,
            _ => _ = self.planner.waiting.remove(&task.path),
        }
        let entry = self.ledger.entries.get(task.path);
        let (Some(mut entry), Some(trace)) = (entry.cloned(), report.trace.clone()) else {
            // No row was delivered, so this beginning can be forgotten.
            let before = source.part().map(|part| part.history.begun_at.clone());
            (self.ledger.entries).change(task.path, |it| it.begun_at = before.unwrap_or_default());
            return;
        };
        whereabouts.found(&trace);
        let mut is_new = true;
        match entry.trace.as_ref().filter(|earlier| earlier.next_row > 0) {
            Some(earlier) if earlier.hash == trace.hash || trace.first_row > 0 => {
                whereabouts.found(earlier);
                is_new = false;
            }
            Some(earlier) => {
                if task.renamed_from.is_none() && report.added > 0 {
                    whereabouts.overwritten(earlier);
                }
                entry.salt = self.table.unique_id() as u64;
            }
            None => {}
        }
        if is_new && report.added > 0 {
            entry.appeared = pass_began;
        }
        entry.stamp = if is_whole && failure.is_none() {
            stamp(task.file)
        } else {
            0
        };
        entry.is_read_through = failure.is_none();
        entry.begun_at = Vec::new();
        entry.rows = report.rows() - report.rejected;
        entry.has_rejects = report.rejected > 0;
        entry.claimed = self.ledger.claimed(&trace.id);
        entry.trace = Some(trace);
        self.ledger.entries.set(task.path, Some(entry));
    }
}
