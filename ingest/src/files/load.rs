//! Loads files in their order. The next few are [prepared](super::prepare) on other threads, so
//! all that is left for a file's turn is to store its rows.

use std::collections::{BTreeMap, VecDeque};

use super::destination::Destination;
use super::prepare::{Message, Parcel, Prepared};
use super::queue::Queue;
use super::{FileError, LoadOptions, RejectBatch, Source};
use crate::decode::Rejected;

/// How many bad rows a report describes. All of them are counted and stored.
const REJECTS_REPORTED: usize = 100;
/// More would only hold descriptors and wait for memory.
const MAX_OPEN_FILES: usize = 16;

/// What became of a file's rows.
#[derive(Debug, Default)]
pub struct Report {
    /// Rows committed, or acknowledged by the service.
    pub added: u64,
    /// Rows passed over because the table had them.
    pub already_there: u64,
    pub rejected: u64,
    /// The first rejected rows, without their text.
    pub first_rejected: Vec<Rejected>,
    pub unknown_fields: BTreeMap<String, u64>,
    /// What was assumed about the file.
    pub notes: Vec<String>,
    /// How much of the file is done, from 0 to 1.
    pub share_done: f64,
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
}

/// Files to be loaded one after another. Dropping it stops the work on those that are left.
pub struct Loads<'a> {
    sources: &'a [Source],
    destination: &'a Destination,
    options: &'a LoadOptions,
    queue: Queue,
    loaded: usize,
    /// The files after those that are loaded.
    open: VecDeque<Prepared>,
}

impl<'a> Loads<'a> {
    pub fn new(
        sources: &'a [Source],
        destination: &'a Destination,
        options: &'a LoadOptions,
    ) -> Self {
        Self {
            sources,
            destination,
            options,
            queue: Queue::new(sources.len(), destination.read_ahead_bytes()),
            loaded: 0,
            open: VecDeque::new(),
        }
    }

    /// Loads the next file's rows, if a file is left, in their order. `report` is kept up to date,
    /// so it also tells what was done before an error, and `on_progress` is shown it after each
    /// delivery.
    pub async fn load_next(
        &mut self,
        report: &mut Report,
        on_progress: impl Fn(&Report),
    ) -> Result<(), FileError> {
        self.queue.move_to(self.loaded);
        self.open_more();
        let Some(mut file) = self.open.pop_front() else {
            return Ok(());
        };
        self.loaded += 1;
        while let Some(message) = file.messages.recv().await {
            match message {
                Message::Notes(notes) => report.notes = notes,
                Message::Parcel(parcel) => deliver(*parcel, self.destination, report).await?,
            }
            if report.rejected > self.options.max_rejects {
                return Err(FileError::Input(format!(
                    "stopped after more than {} bad rows; deal with their cause or raise \
                     --max-rejects, then repeat the command, which adds only what is missing",
                    self.options.max_rejects
                )));
            }
            on_progress(report);
        }
        file.task.await.expect("preparing a file does not panic")?;
        if report.added + report.already_there + report.rejected == 0 {
            report.notes = vec!["it has no rows".into()];
        }
        Ok(())
    }

    fn open_more(&mut self) {
        let at_once = match self.destination.read_ahead_bytes() {
            0 => 1,
            _ => rayon::current_num_threads().min(MAX_OPEN_FILES),
        };
        let wanted = self.sources.iter().enumerate().take(self.loaded + at_once);
        for (file, source) in wanted.skip(self.loaded + self.open.len()) {
            let (destination, options) = (self.destination.clone(), self.options.clone());
            let ticket = self.queue.ticket(file);
            (self.open).push_back(Prepared::start(
                source.clone(),
                destination,
                options,
                ticket,
            ));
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
        rows,
        findings,
        memory,
    } = parcel;
    report.already_there += findings.already_there;
    (report.share_done, report.notes) = (findings.share_read, findings.notes);
    for (name, count) in findings.unknown_fields {
        *report.unknown_fields.entry(name).or_default() += count;
    }
    for rejected in findings.rejected {
        report.rejected += rejected.len() as u64;
        report.describe(&rejected);
        let record = RejectBatch::new(origin.clone(), destination.stream(), form.clone(), rejected);
        destination.keep_rejects(record).await?;
    }

    let offered = rows.len();
    let delivered = destination.deliver(&origin, rows).await?;
    drop(memory);
    report.added += delivered.added;
    report.already_there += offered.saturating_sub(delivered.added + delivered.refused);
    report.rejected += delivered.refused;
    report.describe(&delivered.first_refused);
    Ok(())
}
