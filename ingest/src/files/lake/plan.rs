//! Decides which of a lake's files a pass loads. Pure: it is given the listing and the time.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use headrace_table::Timestamp;

use super::ledger::{Entries, Entry, PathHash, inode, path_hash, stamp};
use crate::files::data_set::{Header, Listed, Version, Writer};

/// A follower leaves a file alone that was written to this lately, unless that never stops.
const QUIET: Duration = Duration::from_secs(1);
/// A file that failed is tried again when it changes, and after this long in case the cause passes.
const RETRY: Duration = Duration::from_secs(600);
/// How long the entry of a file that has vanished is kept, in case it comes back.
const VANISHED_KEPT: Duration = Duration::from_secs(7 * 24 * 3600);

/// A file whose rows are not all in the table.
#[derive(Debug, Clone)]
pub struct Waiting {
    pub path: PathBuf,
    stamp: u64,
    /// When its oldest missing row arrived, as far as can be told.
    pub since: Timestamp,
    /// When a pass first found it waiting.
    found: Timestamp,
    pub unchanged_since: Timestamp,
    pub failure: Option<Failure>,
    /// Whether a pass has tried to finish a load that began when the file was shorter.
    has_caught_up: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Failure {
    pub time: Timestamp,
    /// A fixed phrase, fit for a report.
    pub reason: &'static str,
    /// Whether it failed only because its writer might have been active.
    pub was_too_early: bool,
}

/// A file to load.
pub struct Task<'a> {
    pub file: &'a Listed,
    pub path: PathHash,
    /// How much of the file to load.
    pub size: u64,
    pub writer: Writer,
    pub header_before: Option<Arc<Header>>,
    /// The entry of a file that had this one's inode, and no longer has.
    pub renamed_from: Option<PathHash>,
}

#[derive(Default)]
pub struct Plan<'a> {
    pub tasks: Vec<Task<'a>>,
    /// Each with its number of rows.
    pub unchanged: Vec<(&'a Listed, u64)>,
}

#[derive(Default)]
pub struct Planner {
    /// `None` unless the lake is followed. Its files are then all taken to be finished.
    pub settle: Option<Duration>,
    pub waiting: HashMap<PathHash, Waiting>,
}

impl Planner {
    /// Also notes in `entries` which files have vanished, if the listing `is_whole`.
    pub fn plan<'a>(
        &mut self,
        files: &'a [Listed],
        is_whole: bool,
        entries: &mut Entries,
        now: Timestamp,
    ) -> Plan<'a> {
        let mut waited = std::mem::take(&mut self.waiting);
        let (mut plan, mut header_before) = (Plan::default(), None);
        let mut inodes = HashMap::default();
        for file in files {
            let (path, stamp) = (path_hash(&file.path), stamp(file));
            inodes.insert(path, inode(file));
            let entry = entries.get(path);
            // Other flags or a wider column may let in the rows that were rejected.
            let is_done = |stamped, has_rejects: bool| {
                stamped == stamp && (self.settle.is_some() || !has_rejects)
            };
            let trace = entry.and_then(|entry| entry.trace.as_ref());
            if let Some(done) = entry.filter(|entry| is_done(entry.stamp, entry.has_rejects)) {
                plan.unchanged.push((file, done.rows));
            } else {
                let mut waiting = Waiting::new(file, stamp, waited.remove(&path), now);
                let writer = self.writer_if_due(file, &waiting, entry, now);
                let start = writer.and_then(|writer| waiting.start_to_finish(file, entry?, writer));
                self.waiting.insert(path, waiting);
                if let Some(writer) = writer {
                    plan.tasks.push(Task {
                        file,
                        path,
                        size: start.unwrap_or(file.size),
                        writer: start.map_or(writer, |_| Writer::MayBeActive),
                        header_before: header_before.take(),
                        renamed_from: None,
                    });
                    continue;
                }
            }
            header_before = (trace.and_then(|trace| trace.header.clone())).or(header_before);
        }
        if let Some(first) = plan
            .tasks
            .first_mut()
            .filter(|it| it.header_before.is_none())
        {
            first.header_before = last_vanished_header(&inodes, entries);
        }
        find_renames(&mut plan.tasks, &inodes, entries);
        if is_whole {
            note_vanished(&inodes, entries, now);
        }
        plan
    }

    /// `None` if the file is not to be tried in this pass.
    fn writer_if_due(
        &self,
        file: &Listed,
        waiting: &Waiting,
        entry: Option<&Entry>,
        now: Timestamp,
    ) -> Option<Writer> {
        let Some(settle) = self.settle else {
            return Some(Writer::Finished);
        };
        let trace = entry.and_then(|entry| entry.trace.as_ref());
        let ends_its_lines = trace.is_some_and(|it| it.next_row > 0 && !it.ends_mid_line);
        let has_shrunk = entry.is_some_and(|entry| entry.inode == inode(file))
            && trace.is_some_and(|trace| file.size < trace.length);
        let still = now.since(waiting.unchanged_since);
        let writer = match file.version {
            // An object appears whole or not at all.
            Version::Object { .. } => Writer::Finished,
            // One that has shrunk may be getting the same content again.
            _ if (still < QUIET || has_shrunk) && now.since(waiting.found) < settle => return None,
            _ if still < settle => Writer::MayBeActive,
            _ if ends_its_lines => Writer::Paused,
            _ => Writer::ProbablyFinished,
        };
        let is_due = |failure: Failure| {
            now.since(failure.time) >= RETRY
                || (failure.was_too_early && writer != Writer::MayBeActive)
        };
        waiting.failure.is_none_or(is_due).then_some(writer)
    }
}

impl Waiting {
    fn new(file: &Listed, stamp: u64, before: Option<Self>, now: Timestamp) -> Self {
        let arrived = match file.version {
            Version::File { changed, .. } => changed,
            Version::Object { .. } => file.modified,
        };
        let (since, found, has_caught_up) = match before {
            Some(same) if same.stamp == stamp => return same,
            Some(changed) => (changed.since, changed.found, changed.has_caught_up),
            None => (arrived.min(now), now, false),
        };
        Self {
            path: file.path.clone(),
            stamp,
            since,
            found,
            // The writer's clock may be ahead.
            unchanged_since: file.modified.min(now),
            failure: None,
            has_caught_up,
        }
    }

    /// The length at which a first load of the file began, if it was shorter then. Another process
    /// may still be at that load, and the two add each row once only if they load the same bytes.
    fn start_to_finish(&mut self, file: &Listed, entry: &Entry, writer: Writer) -> Option<u64> {
        let has_rows = entry.trace.as_ref().is_some_and(|trace| trace.next_row > 0);
        let start = entry.begun_at.first().filter(|&&length| length < file.size);
        let start =
            start.filter(|_| writer != Writer::Finished && !has_rows && !self.has_caught_up);
        self.has_caught_up |= start.is_some();
        start.copied()
    }
}

/// Retention may have deleted the part that has the header.
fn last_vanished_header(listed: &HashMap<PathHash, u64>, entries: &Entries) -> Option<Arc<Header>> {
    let vanished = entries
        .iter()
        .filter(|(path, _)| !listed.contains_key(path));
    let headers =
        vanished.filter_map(|(_, it)| Some((it.appeared, it.trace.as_ref()?.header.as_ref()?)));
    let last = headers.max_by_key(|&(appeared, _)| appeared);
    last.map(|(_, header)| header.clone())
}

/// An inode may also have been used again, so this is only a guess that the content must confirm.
fn find_renames(tasks: &mut [Task], inodes: &HashMap<PathHash, u64>, entries: &Entries) {
    if tasks.is_empty() {
        return;
    }
    let mut displaced = Vec::from_iter(
        entries
            .iter()
            .filter(|(path, entry)| entry.inode != 0 && inodes.get(path) != Some(&entry.inode)),
    );
    // Of several that had one inode, the last to have it counts.
    displaced.sort_by_key(|(_, entry)| entry.vanished.unwrap_or(Timestamp(i64::MAX)));
    let displaced = HashMap::from_iter(displaced.iter().map(|(path, entry)| (entry.inode, *path)));
    for task in tasks {
        let inode = inode(task.file);
        if entries.get(task.path).is_none_or(|own| own.inode != inode) {
            task.renamed_from = displaced.get(&inode).copied();
        }
    }
}

fn note_vanished(listed: &HashMap<PathHash, u64>, entries: &mut Entries, now: Timestamp) {
    let (mut turned, mut expired) = (Vec::new(), HashSet::default());
    for (path, entry) in entries.iter() {
        let is_listed = listed.contains_key(&path);
        if is_listed == entry.vanished.is_some() {
            turned.push((path, (!is_listed).then_some(now)));
        } else if (entry.vanished).is_some_and(|time| now.since(time) > VANISHED_KEPT) {
            expired.insert(path);
        }
    }
    for (path, vanished) in turned {
        entries.change(path, |entry| {
            (entry.vanished, entry.was_reported) = (vanished, false);
        });
    }
    expired.into_iter().for_each(|path| entries.set(path, None));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::data_set::Trace;

    fn at(seconds: i64) -> Timestamp {
        Timestamp(seconds * 1_000_000)
    }

    fn file(size: u64, modified: i64) -> [Listed; 1] {
        let (inode, changed) = (7, at(modified));
        [Listed {
            path: "a.csv".into(),
            size,
            modified: changed,
            version: Version::File { inode, changed },
        }]
    }

    struct Rig(Planner, Entries);

    impl Rig {
        fn following() -> Self {
            let settle = Some(Duration::from_secs(30));
            let waiting = HashMap::default();
            Self(Planner { settle, waiting }, Entries::default())
        }

        fn due(&mut self, files: &[Listed], now: i64) -> Option<Writer> {
            let plan = self.0.plan(files, true, &mut self.1, at(now));
            plan.tasks.first().map(|task| task.writer)
        }

        fn fail(&mut self, now: i64, was_too_early: bool) {
            self.0.waiting.values_mut().next().unwrap().failure = Some(Failure {
                time: at(now),
                reason: "",
                was_too_early,
            });
        }
    }

    #[test]
    fn a_file_that_is_written_without_a_pause_still_gets_its_turn() {
        let mut rig = Rig::following();
        for now in 100..130 {
            assert_eq!(rig.due(&file(now as u64, now), now), None);
        }
        assert_eq!(rig.due(&file(130, 130), 130), Some(Writer::MayBeActive));
        assert_eq!(rig.0.waiting.values().next().unwrap().since, at(100));
    }

    #[test]
    fn a_failed_file_is_left_until_it_settles_changes_or_is_due() {
        let (mut rig, cut) = (Rig::following(), file(5, 100));
        assert_eq!(rig.due(&cut, 102), Some(Writer::MayBeActive));
        rig.fail(102, true);
        assert_eq!(rig.due(&cut, 129), None);
        assert_eq!(rig.due(&cut, 130), Some(Writer::ProbablyFinished));
        rig.fail(130, false);
        assert_eq!(rig.due(&cut, 729), None);
        assert!(rig.due(&cut, 730).is_some());
        rig.fail(730, false);
        assert!(rig.due(&file(9, 731), 733).is_some());
    }

    #[test]
    fn a_file_whose_lines_have_ended_before_never_gives_a_cut_one() {
        let mut rig = Rig::following();
        let trace = Some(Trace {
            next_row: 3,
            ..Trace::default()
        });
        let entry = Entry {
            trace,
            ..Entry::default()
        };
        rig.1.set(path_hash("a.csv".as_ref()), Some(entry));
        assert_eq!(rig.due(&file(9, 100), 9_000), Some(Writer::Paused));
    }

    #[test]
    fn a_load_that_began_on_less_of_the_file_is_finished_first() {
        let (mut rig, grown) = (Rig::following(), file(9, 100));
        let entry = Entry {
            begun_at: vec![5],
            ..Entry::default()
        };
        rig.1.set(path_hash("a.csv".as_ref()), Some(entry));
        let sizes = [0; 2].map(|_| rig.0.plan(&grown, true, &mut rig.1, at(200)).tasks[0].size);
        assert_eq!(sizes, [5, 9]);
    }

    #[test]
    fn a_vanished_file_is_forgotten_after_a_week() {
        let mut rig = Rig::following();
        rig.1.set(1, Some(Entry::default()));
        rig.due(&[], 100);
        assert_eq!(rig.1.get(1).unwrap().vanished, Some(at(100)));
        rig.due(&[], 101 + 7 * 24 * 3600);
        assert!(rig.1.get(1).is_none());
    }
}
