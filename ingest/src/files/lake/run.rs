//! Tells an observer of each file once its rows are in the table, which with `--order-by` is only
//! after the last file has been read.

use super::{Event, Observer, Passed};
use crate::files::{Destination, FileError, FileOptions, Loads, Report, Source};

pub(super) struct Announcer<'a> {
    destination: &'a Destination,
    observe: Observer<'a>,
    /// The files whose rows the destination holds back.
    held: Vec<(&'a Source, Report)>,
}

impl<'a> Announcer<'a> {
    pub fn new(destination: &'a Destination, observe: Observer<'a>) -> Self {
        let held = Vec::new();
        Self {
            destination,
            observe,
            held,
        }
    }

    pub fn loaded(&mut self, source: &'a Source, mut report: Report, error: Option<&FileError>) {
        if self.destination.holds_rows_back() {
            if error.is_none() {
                return self.held.push((source, report));
            }
            report.added = 0;
        }
        (self.observe)(Event::Loaded(source, &report, error));
    }

    /// Commits the rows that are held back. They are forgotten if this is never called.
    pub async fn finish(mut self) -> Result<(), FileError> {
        let on_progress = |done, rows| (self.observe)(Event::Sorting { done, rows });
        let mut withheld = self.destination.finish(&on_progress).await?;
        for (source, mut report) in std::mem::take(&mut self.held) {
            let id = report.trace.as_ref().map(|trace| trace.id);
            if let Some(withheld) = id.and_then(|id| withheld.remove(&id)) {
                let rows = withheld.already_there + withheld.duplicates;
                report.added = report.added.saturating_sub(rows);
                report.already_there += withheld.already_there;
                report.duplicates += withheld.duplicates;
            }
            (self.observe)(Event::Loaded(source, &report, None));
        }
        Ok(())
    }
}

impl Drop for Announcer<'_> {
    fn drop(&mut self) {
        self.destination.discard();
    }
}

/// Stops at the first file that cannot be read, so that running again keeps the files' order. That
/// file's failure is told to `observe`, and is not an error here.
pub async fn load_in_order(
    sources: &[Source],
    destination: &Destination,
    options: &FileOptions,
    observe: Observer<'_>,
) -> Result<Passed, FileError> {
    let failure = first_failure(sources, destination, options, observe).await?;
    Ok(
        failure.map_or(Passed::Through, |(index, _)| Passed::Stopped {
            files_left: sources.len() - index - 1,
        }),
    )
}

/// As [`load_in_order`], with the place and the error of the file that failed.
pub(super) async fn first_failure(
    sources: &[Source],
    destination: &Destination,
    options: &FileOptions,
    observe: Observer<'_>,
) -> Result<Option<(usize, FileError)>, FileError> {
    let mut announcer = Announcer::new(destination, observe);
    let mut loads = Loads::new(sources, destination, options);
    for (index, source) in sources.iter().enumerate() {
        let mut report = Report::default();
        let show = |report: &Report| observe(Event::Progress(source, report));
        let error = loads.load_next(&mut report, show).await.err();
        announcer.loaded(source, report, error.as_ref());
        if let Some(error) = error {
            return Ok(Some((index, error)));
        }
    }
    announcer.finish().await.map(|()| None)
}
