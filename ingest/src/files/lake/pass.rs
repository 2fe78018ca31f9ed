//! One pass over a lake: list it, note what is about to be loaded, load it, and note the outcome.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_table::{Keys, Table};

use super::books::{Books, Outcome};
use super::compaction::Whereabouts;
use super::ledger::Ledger;
use super::plan::{Failure, Planner, Task};
use super::progress::{Progress, reason_of};
use super::run::Announcer;
use super::steps::Steps;
use super::{Event, LakeOptions, Observer, Passed};
use crate::files::data_set::{Listing, Writer, passed_over_note};
use crate::files::delta::{DeltaReader, refuse_part_of_table, refuse_tables_within};
use crate::files::{DataSet, Destination, FileError, Loads, Report, Source};

/// How often a long pass saves the ledger and brings its report up to date.
const SAVE_EVERY: Duration = Duration::from_secs(2);

/// A data set, and the table that is kept up with it.
pub struct Lake {
    set: DataSet,
    pub(super) table: Table,
    keys: Arc<Keys>,
    options: LakeOptions,
    /// With the version of the table's schema that it was made for.
    destination: (Destination, u32),
    pub(super) ledger: Ledger,
    pub(super) planner: Planner,
    pub(super) progress: Progress,
    pub(super) listing_took: Duration,
    /// What the last listing left out, so that each path is mentioned once.
    passed_over: BTreeSet<String>,
    unlisted: Vec<String>,
    /// Once it has been found to be a Delta table.
    delta: Option<DeltaReader>,
    has_been_listed: bool,
}

impl Lake {
    /// Does no I/O but to resolve the path.
    pub fn new(
        set: DataSet,
        table: Table,
        keys: Arc<Keys>,
        options: LakeOptions,
    ) -> Result<Self, FileError> {
        let only = set.only().map(|name| name.to_string_lossy());
        let address = format!("{}{}", set.url(), only.unwrap_or_default());
        let id = hex::encode(&keys.keyed_hash("lake", address.as_bytes())[..8]);
        Ok(Self {
            destination: (options.destination(&table, &keys)?, table.schema().version),
            ledger: Ledger::new(table.clone(), keys.clone(), &id),
            planner: Planner::default(),
            progress: Progress::new(id, &set, table.now()),
            listing_took: Duration::ZERO,
            passed_over: BTreeSet::new(),
            unlisted: Vec::new(),
            delta: None,
            has_been_listed: false,
            set,
            table,
            keys,
            options,
        })
    }

    /// Loads what is new. A file's own failure is told to `observe`, and is not an error here.
    pub async fn pass(&mut self, observe: Observer<'_>) -> Result<Passed, FileError> {
        let (progress, table) = (self.progress.clone(), self.table.clone());
        let observe: Observer = &|event| {
            if matches!(
                event,
                Event::Progress(..) | Event::Sorting { .. } | Event::Loaded(.., None)
            ) {
                progress.lock().details.last_progress = table.now();
            }
            observe(event);
        };
        self.take_up_schema().await?;
        let LakeOptions {
            load,
            delta,
            resources,
            ..
        } = &self.options;
        let (set, destination) = (&self.set, &self.destination.0);
        if self.delta.is_none() {
            self.delta = DeltaReader::open(set, destination, load, delta, resources).await?;
        }
        let steps = Steps {
            set,
            destination,
            options: load,
            progress: &progress,
            is_followed: self.is_followed(),
        };
        match &mut self.delta {
            Some(delta) => steps.take(delta, observe).await,
            None => self.pass_over_files(observe).await,
        }
    }

    async fn pass_over_files(&mut self, observe: Observer<'_>) -> Result<Passed, FileError> {
        loop {
            if let Some(passed) = self.try_pass(observe).await? {
                return Ok(passed);
            }
        }
    }

    /// `None` if another process wrote to the ledger before this one could begin.
    async fn try_pass(&mut self, observe: Observer<'_>) -> Result<Option<Passed>, FileError> {
        // Another process may have loaded more of a file than an older listing would show.
        self.ledger.refresh().await?;
        let listing = self.list(observe).await?;
        let (entries, is_whole) = (&mut self.ledger.entries, listing.unreadable.is_empty());
        let plan = (self.planner).plan(&listing.files, is_whole, entries, self.table.now());
        let set = self.set.clone();
        let sources = self.books().begin(&set, &plan.tasks)?;
        if !self.ledger.save_if_current().await? {
            return Ok(None);
        }
        if !self.is_followed() {
            for (file, rows) in plan.unchanged {
                let file = self.set.show(&file.path);
                observe(Event::Unchanged { file, rows });
            }
        }
        let mut whereabouts = Whereabouts::default();
        let passed = self.load(&plan.tasks, &sources, &mut whereabouts, observe);
        let passed = passed.await?;
        let replaced = whereabouts.replaced_files(&mut self.ledger.entries);
        if replaced > 0 && self.options.dedupe_on.is_empty() {
            self.progress.files_replaced(self.table.now());
            observe(Event::Warning(format!(
                "{}: files that were loaded have vanished or been rewritten ({replaced}), and \
                 others have appeared. If the lake was compacted, the table now has those rows \
                 twice; --dedupe-on COLUMNS prevents that",
                self.set
            )));
        }
        self.save().await?;
        Ok(Some(passed))
    }

    fn is_followed(&self) -> bool {
        self.planner.settle.is_some()
    }

    /// A follower outlives changes to the schema, and one may be what a stuck file needed.
    async fn take_up_schema(&mut self) -> Result<(), FileError> {
        self.table.refresh().await?;
        let version = self.table.schema().version;
        if version != self.destination.1 {
            self.destination = (self.options.destination(&self.table, &self.keys)?, version);
            self.delta = None;
            (self.planner.waiting.values_mut()).for_each(|file| file.failure = None);
        }
        Ok(())
    }

    async fn list(&mut self, observe: Observer<'_>) -> Result<Listing, FileError> {
        let began = Instant::now();
        let mut listing = self.set.list().await?;
        self.listing_took = began.elapsed();
        refuse_tables_within(&self.set, &listing)?;
        if !self.has_been_listed && !listing.files.is_empty() {
            refuse_part_of_table(&self.set).await?;
            if let Some(flag) = self.options.delta.flag_in_use() {
                let unused = format!("{}: {flag} does nothing, as it is no Delta table", self.set);
                observe(Event::Warning(unused));
            }
            self.has_been_listed = true;
        }
        if !self.is_followed() {
            self.set.check(&listing)?;
        }
        let before = std::mem::replace(
            &mut self.passed_over,
            std::mem::take(&mut listing.passed_over),
        );
        if let Some(note) = passed_over_note(self.passed_over.difference(&before)) {
            observe(Event::Note(format!("{}: {note}", self.set)));
        }
        let before = BTreeSet::from_iter(std::mem::take(&mut self.unlisted));
        for (path, cause) in &listing.unreadable {
            let text = path.to_string_lossy().into_owned();
            if !before.contains(&text) {
                observe(Event::Warning(format!("{}: {cause}", self.set.show(path))));
            }
            self.unlisted.push(text);
        }
        self.progress.lock().details.files = listing.files.len() as u64;
        Ok(listing)
    }

    async fn load(
        &mut self,
        tasks: &[Task<'_>],
        sources: &[Source],
        whereabouts: &mut Whereabouts,
        observe: Observer<'_>,
    ) -> Result<Passed, FileError> {
        if tasks.is_empty() {
            return Ok(Passed::Through);
        }
        let (destination, options) = (self.destination.0.clone(), self.options.load.clone());
        let mut announcer = Announcer::new(&destination, observe);
        let mut loads = Loads::new(sources, &destination, &options);
        self.books().introduce(loads.peers());
        self.review();

        let (began, mut saved) = (self.table.now(), Instant::now());
        let (mut outcomes, mut passed) = (Vec::new(), Passed::Through);
        for (index, (task, source)) in tasks.iter().zip(sources).enumerate() {
            let (report, error) = self.load_next(&mut loads, source, observe).await?;
            let failure = error.as_ref().map(|error| Failure {
                time: self.table.now(),
                reason: reason_of(error),
                was_too_early: task.writer == Writer::MayBeActive
                    && matches!(error, FileError::Unfinished),
            });
            // After a failure of the store, rows may have landed that the report does not know of.
            if error.as_ref().is_none_or(is_own) {
                outcomes.push(Outcome {
                    task,
                    source,
                    report: report.without_details(),
                    failure,
                });
            }
            announcer.loaded(source, report, error.as_ref());
            if failure.is_some() && !self.is_followed() {
                let files_left = tasks.len() - index - 1;
                passed = Passed::Stopped { files_left };
                break;
            }
            if destination.holds_rows_back() {
                continue;
            }
            (outcomes.drain(..)).for_each(|it| self.books().record(it, began, whereabouts));
            if saved.elapsed() >= SAVE_EVERY {
                self.save().await?;
                saved = Instant::now();
            }
        }
        drop(loads);
        match passed {
            Passed::Through => announcer.finish().await?,
            Passed::Stopped { .. } if destination.holds_rows_back() => outcomes.clear(),
            Passed::Stopped { .. } => {}
        }
        (outcomes.into_iter()).for_each(|it| self.books().record(it, began, whereabouts));
        Ok(passed)
    }

    /// Also returns the error, if it is the file's own. Any other ends the pass.
    async fn load_next(
        &self,
        loads: &mut Loads<'_>,
        source: &Source,
        observe: Observer<'_>,
    ) -> Result<(Report, Option<FileError>), FileError> {
        let mut report = Report::default();
        let on_progress = |report: &Report| observe(Event::Progress(source, report));
        let error = loads.load_next(&mut report, on_progress).await.err();
        match error {
            Some(error) if self.is_followed() && !is_own(&error) => Err(error),
            error => Ok((report, error)),
        }
    }

    fn books(&mut self) -> Books<'_> {
        Books {
            table: &self.table,
            ledger: &mut self.ledger,
            planner: &mut self.planner,
        }
    }

    fn review(&self) {
        (self.progress).review(&self.planner, &self.unlisted, self.table.now());
    }

    async fn save(&mut self) -> Result<(), FileError> {
        self.review();
        Ok(self.ledger.save().await?)
    }
}

/// Whether `error` lies in the file that was being loaded.
fn is_own(error: &FileError) -> bool {
    !matches!(error, FileError::Table(_) | FileError::Unreachable(_))
}
