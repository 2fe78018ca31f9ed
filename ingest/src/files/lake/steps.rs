//! One pass over a lake that is a Delta table, whose log says what to load.

use super::progress::{Progress, reason_of};
use super::run::first_failure;
use super::{Event, Observer, Passed};
use crate::files::delta::DeltaReader;
use crate::files::{DataSet, Destination, FileError, FileOptions};

pub(super) struct Steps<'a> {
    pub set: &'a DataSet,
    pub destination: &'a Destination,
    pub options: &'a FileOptions,
    pub progress: &'a Progress,
    pub is_followed: bool,
}

impl Steps<'_> {
    /// A file that fails holds up all after it, since the table's place in the log is one number.
    pub async fn take(
        &self,
        delta: &mut DeltaReader,
        observe: Observer<'_>,
    ) -> Result<Passed, FileError> {
        delta.begin_pass().await?;
        while let Some(step) = delta.next_step().await? {
            for note in &step.notes {
                observe(Event::Note(format!("{}: {note}", self.set)));
            }
            (self.progress).waiting(step.parts.len(), Some(step.waiting_since));
            match first_failure(&step.parts, self.destination, self.options, observe).await? {
                None => delta.finish(step).await?,
                Some((index, _)) if !self.is_followed => {
                    let files_left = step.parts.len() - index - 1;
                    return Ok(Passed::Stopped { files_left });
                }
                Some((_, error @ (FileError::Table(_) | FileError::Unreachable(_)))) => {
                    return Err(error);
                }
                Some((index, error)) => {
                    let (file, reason) = (&step.parts[index], reason_of(&error));
                    return Err(FileError::Input(format!("{file} {reason}")));
                }
            }
        }
        self.progress.waiting(0, None);
        Ok(Passed::Through)
    }
}
