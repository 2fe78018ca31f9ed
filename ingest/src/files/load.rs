//! Loads files in their order. The next few are [prepared](super::prepare) on other threads, so
//! all that is left for a file's turn is to store its rows. Where there are many files, small ones
//! share a commit, since a commit costs far more than a few rows do.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::batch::Delivered;
use super::data_set::Trace;
use super::decoder::Findings;
use super::destination::{Destination, Rows};
use super::identity::Peers;
use super::prepare::{Parcel, Prepared, Run};
use super::queue::Queue;
use super::{FileError, FileOptions, LoadOptions, RejectBatch, Source};
use crate::decode::Rejected;

/// How many bad rows a report describes. All of them are counted and stored.
const REJECTS_REPORTED: usize = 100;
/// More would only hold descriptors and wait for memory.
const MAX_OPEN_FILES: usize = 16;
/// Up to this many files have a commit each.
const MAX_FILES_UNGROUPED: usize = 64;
/// A group is closed once it has this many files, rows or bytes.
const FULL_GROUP: (usize, u64, usize) = (2_048, 56 << 10, 20 << 20);
/// Opening a file no larger than this is mostly waiting, so more are opened than there are cores.
const QUICKLY_READ_BYTES: u64 = 1 << 20;

/// What became of a file's rows.
#[derive(Debug, Default)]
pub struct Report {
    /// Rows committed, or acknowledged by the service.
    pub added: u64,
    /// Rows passed over because the table had them.
    pub already_there: u64,
    /// Rows dropped because the table has had their key.
    pub duplicates: u64,
    pub rejected: u64,
    /// The first rejected rows, without their text.
    pub first_rejected: Vec<Rejected>,
    pub unknown_fields: BTreeMap<String, u64>,
    /// What was assumed about the file.
    pub notes: Vec<String>,
    /// How much of the file is done, from 0 to 1.
    pub share_done: f64,
    /// How far the file has been delivered, if it could be opened.
    pub(super) trace: Option<Trace>,
}

impl Report {
    fn describe(&mut self, rejected: &[Rejected]) {
        let room = REJECTS_REPORTED - self.first_rejected.len();
        let described = rejected.iter().take(room).map(|row| Rejected {
            raw: Vec::new(),
            ..row.clone()
        });
        self.first_rejected.extend(described);
    }

    /// Takes in all but the rejected rows, which it returns with the trace.
    fn note(&mut self, findings: Findings) -> (Vec<Vec<Rejected>>, Trace) {
        self.already_there += findings.already_there;
        (self.share_done, self.notes) = (findings.share_read, findings.notes);
        for (name, count) in findings.unknown_fields {
            *self.unknown_fields.entry(name).or_default() += count;
        }
        (findings.rejected, findings.trace)
    }

    fn count(&mut self, offered: u64, delivered: &Delivered) {
        self.added += delivered.added;
        self.duplicates += delivered.duplicates;
        let accounted = delivered.added + delivered.duplicates + delivered.refused;
        self.already_there += offered.saturating_sub(accounted);
        self.rejected += delivered.refused;
        self.describe(&delivered.first_refused);
    }

    /// Every row that was read, whatever became of it.
    pub(super) fn rows(&self) -> u64 {
        self.added + self.already_there + self.duplicates + self.rejected
    }

    /// Only its counts and its trace, to be kept beside those of many other files.
    pub(super) fn without_details(&self) -> Self {
        Self {
            first_rejected: Vec::new(),
            unknown_fields: BTreeMap::new(),
            notes: Vec::new(),
            trace: self.trace.clone(),
            ..*self
        }
    }
}

/// Files to be loaded one after another. Dropping it stops the work on those that are left.
pub struct Loads<'a> {
    sources: &'a [Source],
    run: Arc<Run>,
    queue: Queue,
    loaded: usize,
    /// The files after those that are loaded.
    open: VecDeque<Prepared>,
    /// Files that were loaded in a group, and that the caller has yet to ask for.
    grouped: VecDeque<Result<Report, FileError>>,
}

impl<'a> Loads<'a> {
    pub fn new(
        sources: &'a [Source],
        destination: &'a Destination,
        options: impl Into<FileOptions>,
    ) -> Self {
        let reads_ahead = destination.read_ahead_bytes() > 0;
        let run = Run {
            destination: destination.clone(),
            options: options.into(),
            groups_small_files: reads_ahead && sources.len() > MAX_FILES_UNGROUPED,
            peers: Peers::default(),
            last_header: Default::default(),
        };
        Self {
            sources,
            run: run.into(),
            queue: Queue::new(sources.len(), destination.read_ahead_bytes()),
            loaded: 0,
            open: VecDeque::new(),
            grouped: VecDeque::new(),
        }
    }

    pub(super) fn peers(&self) -> &Peers {
        &self.run.peers
    }

    /// Loads the next file's rows, if a file is left, in their order. `report` is kept up to date,
    /// so it also tells what was done before an error, and `on_progress` is shown it after each
    /// delivery.
    pub async fn load_next(
        &mut self,
        report: &mut Report,
        on_progress: impl Fn(&Report),
    ) -> Result<(), FileError> {
        if self.run.groups_small_files && self.grouped.is_empty() {
            self.load_group().await;
        }
        match self.grouped.pop_front() {
            Some(outcome) => *report = outcome?,
            None => self.load_alone(report, on_progress).await?,
        }
        if report.rows() == 0 {
            report.notes = vec!["it has no rows".into()];
        }
        Ok(())
    }

    async fn load_alone(
        &mut self,
        report: &mut Report,
        on_progress: impl Fn(&Report),
    ) -> Result<(), FileError> {
        self.open_more();
        let Some(mut file) = self.open.pop_front() else {
            return Ok(());
        };
        self.loaded += 1;
        let max_rejects = self.run.options.max_rejects;
        while let Some(parcel) = file.next().await {
            deliver(*parcel, &self.run.destination, report).await?;
            if report.rejected > max_rejects {
                return Err(FileError::Input(format!(
                    "stopped after more than {max_rejects} bad rows; deal with their cause or \
                     raise --max-rejects, then repeat the command, which adds only what is missing"
                )));
            }
            on_progress(report);
        }
        file.task.await.expect("preparing a file does not panic")
    }

    /// Delivers the small files that come next, if any do, all at once.
    async fn load_group(&mut self) {
        let (mut files, mut reports) = (Vec::new(), Vec::new());
        let (mut rows, mut bytes) = (0, 0);
        while files.len() < FULL_GROUP.0 && rows < FULL_GROUP.1 && bytes < FULL_GROUP.2 {
            self.open_more();
            let Some(file) = self.open.front_mut() else {
                break;
            };
            let Some(parcel) = file.take_for_group().await else {
                break;
            };
            self.open.pop_front();
            self.loaded += 1;
            let (mut report, offered) = (Report::default(), parcel.rows.len());
            (rows, bytes) = (rows + offered, bytes + parcel.rows.bytes());
            let Rows::Decoded(parts) = parcel.rows else {
                unreachable!("a group's rows are left as they were decoded");
            };
            report.trace = Some(report.note(parcel.findings).1);
            files.push((parcel.origin, parts));
            reports.push((report, offered));
        }
        if files.is_empty() {
            return;
        }
        match self.run.destination.deliver_many(files).await {
            Ok(outcomes) => {
                for ((mut report, offered), delivered) in reports.into_iter().zip(outcomes) {
                    report.count(offered, &delivered);
                    self.grouped.push_back(Ok(report));
                }
            }
            Err(error) => {
                let with_it = || FileError::Input("it shared a commit that failed".into());
                let others = (1..reports.len()).map(|_| with_it());
                (self.grouped).extend([error].into_iter().chain(others).map(Err));
            }
        }
    }

    /// Makes the first file that is not loaded the current one, and opens those after it.
    fn open_more(&mut self) {
        self.queue.move_to(self.loaded);
        let waiting = self.sources.iter().enumerate();
        for (file, source) in waiting.skip(self.loaded + self.open.len()) {
            let at_once = match source.size() {
                _ if self.run.destination.read_ahead_bytes() == 0 => 1,
                Some(..=QUICKLY_READ_BYTES) => MAX_OPEN_FILES,
                _ => rayon::current_num_threads().min(MAX_OPEN_FILES),
            };
            if self.open.len() >= at_once {
                break;
            }
            let (run, ticket) = (self.run.clone(), self.queue.ticket(file));
            (self.open).push_back(Prepared::start(source.clone(), run, ticket));
        }
    }
}

/// Loads one file, as [`Loads::load_next`] does.
pub async fn load(
    source: &Source,
    destination: &Destination,
    options: &LoadOptions,
    report: &mut Report,
    on_progress: impl Fn(&Report),
) -> Result<(), FileError> {
    let mut loads = Loads::new(std::slice::from_ref(source), destination, options);
    loads.load_next(report, on_progress).await
}

async fn deliver(
    parcel: Parcel,
    destination: &Destination,
    report: &mut Report,
) -> Result<(), FileError> {
    let Parcel {
        origin,
        form,
        partition,
        rows,
        findings,
        memory,
        ..
    } = parcel;
    let (rejected, trace) = report.note(findings);
    for rejected in rejected {
        report.rejected += rejected.len() as u64;
        report.describe(&rejected);
        let mut record =
            RejectBatch::new(origin.clone(), destination.stream(), form.clone(), rejected);
        record.partition = partition.clone();
        destination.keep_rejects(record).await?;
    }

    let offered = rows.len();
    let delivered = destination.deliver(&origin, rows).await?;
    drop(memory);
    report.count(offered, &delivered);
    report.trace = Some(trace);
    Ok(())
}
