//! Delta tables: first a snapshot, and then each commit's new rows.
//!
//! `delta_kernel` reads the log. The data files that it names are loaded as any other Parquet
//! files are, in *steps*: the snapshot, a run of appends, or one [change](changes). A
//! [cursor](cursor) in the table's own log says which step is next. Where it is not sure that a
//! step adds each row once, the import stops.

mod actions;
mod adoption;
mod changes;
mod commits;
mod cursor;
mod erase;
mod foreign;
mod layout;
mod log;
mod snapshot;
mod step;

use delta_kernel::snapshot::SnapshotRef;
use object_store::ObjectMeta;

use self::actions::Version;
use self::commits::Commits;
use self::cursor::{Cursor, Ledger};
pub(super) use self::foreign::{refuse_part_of_table, refuse_tables_within};
use self::layout::Layout;
use self::log::Log;
pub(super) use self::step::Step;
use self::step::{Context, RESTART};
pub use self::step::{DeltaOptions, Erase, OnChange, Resources};
use super::data_set::DataSet;
use super::destination::Destination;
use super::{FileError, FileOptions, Source};

/// Reads one location for as long as the command runs.
pub(super) struct DeltaReader {
    context: Context,
    /// The latest version when this pass began, and its table's id.
    latest: Option<(SnapshotRef, String)>,
    commits: Commits,
    /// Whether the next step is to be the latest snapshot, whatever the table has had.
    again: bool,
    /// The last commit of the last pass that caught up. While it is the same, and has none after
    /// it, the log is not read.
    caught_up: Option<(Version, ObjectMeta)>,
}

pub async fn is_delta_table(set: &DataSet) -> Result<bool, FileError> {
    set.holds(log::FOLDER).await
}

/// The parts of `set`'s latest snapshot, if it is a Delta table.
pub(super) async fn snapshot_parts(set: &DataSet) -> Result<Option<Vec<Source>>, FileError> {
    if !is_delta_table(set).await? {
        return Ok(None);
    }
    let log = Log::new(set);
    let latest = log.latest().await?.ok_or_else(|| no_commit(set))?;
    let (layout, mut parts) = (Layout::of(&latest), Vec::new());
    for file in log.files(&latest).await? {
        let id = layout.id(&file, None);
        parts.push(layout.part(&log, &file, Some(id)).await?.into());
    }
    match parts.is_empty() {
        true => Err(FileError::Input(format!(
            "{set}: the Delta table has no rows"
        ))),
        false => Ok(Some(parts)),
    }
}

impl DeltaReader {
    /// `None` if `set` is no Delta table, or if `destination` is a service.
    pub async fn open(
        set: &DataSet,
        destination: &Destination,
        load: &FileOptions,
        options: &DeltaOptions,
        resources: &Resources,
    ) -> Result<Option<Self>, FileError> {
        let Some(importer) = destination.importer().filter(|_| set.only().is_none()) else {
            return Ok(None);
        };
        let ledger = Ledger::new(&importer.table, &importer.keys, set);
        if !is_delta_table(set).await? {
            match ledger.knows_location() {
                true if load.again => ledger.forget_location().await?,
                true => return Err(log_is_gone(set)),
                false => {}
            }
            return Ok(None);
        }
        Ok(Some(Self {
            context: Context::new(
                Log::new(set),
                ledger,
                importer,
                &load.format,
                options,
                resources,
            )?,
            latest: None,
            commits: Commits::default(),
            again: load.again,
            caught_up: None,
        }))
    }

    /// Fixes the version up to which [`next_step`](Self::next_step) goes.
    pub async fn begin_pass(&mut self) -> Result<(), FileError> {
        let Context { log, ledger, .. } = &self.context;
        (self.latest, self.commits) = (None, Commits::default());
        if let Some((version, stat)) = &self.caught_up
            && log.stat_commit(version + 1).await?.is_none()
            && log.stat_commit(*version).await?.as_ref() == Some(stat)
        {
            return Ok(());
        }
        self.caught_up = None;
        ledger.refresh().await?;
        let latest = match log.latest().await? {
            Some(latest) => latest,
            None if ledger.knows_location() => return Err(log_is_gone(&log.set)),
            None => return Err(no_commit(&log.set)),
        };
        let table_id = Layout::of(&latest).table_id;
        self.latest = Some((latest, table_id));
        Ok(())
    }

    /// `None` once the pass has caught up. Load the step's parts, and then [`finish`](Self::finish) it.
    pub async fn next_step(&mut self) -> Result<Option<Step>, FileError> {
        while let Some((latest, table_id)) = self.latest.clone() {
            let context = &self.context;
            let Context { log, ledger, .. } = context;
            ledger.refresh().await?;
            // Taken first, so that no row before it came from the commit at the cursor.
            let end = ledger.table.head().next_position;
            let cursor = ledger.cursor(&table_id);
            if self.again {
                return snapshot::again(context, &latest, cursor).await.map(Some);
            }
            if context
                .skip_ahead(&table_id, cursor, latest.version())
                .await?
            {
                continue;
            }
            let step = match cursor {
                None if ledger.knows_location() => {
                    let cause = "it is not the Delta table that was imported from here, which must \
                                 have been dropped";
                    return Err(context.stop(cause, RESTART));
                }
                Some(cursor) if cursor.last_version_seen() > Some(latest.version()) => {
                    self.look_again(cursor).await?;
                    continue;
                }
                None | Some(Cursor::Snapshot(_)) => {
                    snapshot::step(context, &latest, cursor).await?
                }
                Some(cursor) => {
                    self.commits.read(context, &latest, cursor).await?;
                    if self.commits.is_empty() {
                        let stat = log.stat_commit(latest.version()).await?;
                        self.caught_up = stat.map(|stat| (latest.version(), stat));
                        self.latest = None;
                        break;
                    }
                    Some(self.commits.step(context, &latest, cursor, end).await?)
                }
            };
            if step.is_some() {
                return Ok(step);
            }
        }
        Ok(None)
    }

    pub async fn finish(&mut self, step: Step) -> Result<(), FileError> {
        (self.context.ledger.record(&step.table_id, step.then)).await?;
        self.again = false;
        Ok(())
    }

    /// The cursor is past the pass's end. Either another importer has seen later commits, or they
    /// are no longer there.
    async fn look_again(&mut self, cursor: Cursor) -> Result<(), FileError> {
        self.begin_pass().await?;
        let latest = self.latest.as_ref().map(|(latest, _)| latest.version());
        match (latest, cursor.last_version_seen()) {
            (Some(latest), Some(seen)) if latest < seen => {
                let cause = format!(
                    "it is at version {latest}, but version {seen} has been imported, so an older \
                     copy must have been put in its place"
                );
                Err(self.context.stop(&cause, RESTART))
            }
            _ => Ok(()),
        }
    }
}

fn no_commit(set: &DataSet) -> FileError {
    FileError::Unreachable(format!("{set}: its Delta log has no commit yet"))
}

fn log_is_gone(set: &DataSet) -> FileError {
    FileError::Input(format!(
        "{set}: the Delta table that was imported from here is gone, or has lost its log. {RESTART}"
    ))
}
