//! The first step: all the files of one version.
//!
//! The version is recorded before any row is loaded, because a later one may hold the same rows in
//! other files. An interrupted import goes back to that version, unless all that it has loaded is
//! in the latest too.

use std::collections::HashSet;

use delta_kernel::snapshot::SnapshotRef;

use super::actions::{Commit, DataFile};
use super::adoption::EarlierImport;
use super::cursor::{Cursor, Move};
use super::layout::Layout;
use super::step::{Context, RESTART, Step};
use crate::files::FileError;

/// `None` if another importer has moved the cursor meanwhile.
pub(super) async fn step(
    context: &Context,
    latest: &SnapshotRef,
    cursor: Option<Cursor>,
) -> Result<Option<Step>, FileError> {
    let Context { log, ledger, .. } = context;
    let layout = Layout::of(latest);
    let earlier = EarlierImport::find(log, ledger, &layout).await?;
    let files = log.files(latest).await?;
    let mut pin = Move::new(cursor, Cursor::Snapshot(latest.version()));

    if let Some(begun) = cursor.filter(|&cursor| cursor != pin.to) {
        let version = begun.version();
        let Some(snapshot) = log.snapshot_at(version).await? else {
            let cause = format!(
                "the import of version {version} was interrupted, and its log has been cleaned up since"
            );
            return Err(context.stop(&cause, RESTART));
        };
        let current =
            HashSet::<[u8; 32]>::from_iter(files.iter().map(|file| layout.id(file, None)));
        let old_files = log.files(&snapshot).await?;
        let (mut replaced, mut must_go_back) = (Vec::new(), false);
        for file in &old_files {
            let id = layout.id(file, None);
            if !current.contains(&id) {
                must_go_back |= ledger.has_begun(&id) || earlier.has_loaded(file).await?;
                replaced.push((file, id));
            }
        }
        if must_go_back {
            for (file, id) in replaced {
                if !ledger.has_all(&id, file.rows()) && !earlier.has_loaded(file).await? {
                    context.require(file, version).await?;
                }
            }
            let step = step_of(context, &snapshot, &old_files, cursor, Some(&earlier));
            return step.await.map(Some);
        }
        pin.closed = replaced.into_iter().map(|(_, id)| id).collect();
    }

    let (pinned, mut note) = (Some(pin.to), None);
    if cursor != pinned {
        note = earlier.check(latest.version(), &files).await?;
        ledger.record(&layout.table_id, pin).await?;
        if ledger.cursor(&layout.table_id) != pinned {
            return Ok(None);
        }
    }
    let mut step = step_of(context, latest, &files, pinned, Some(&earlier)).await?;
    step.notes.extend(note);
    Ok(Some(step))
}

/// For `--again`, which gives every file a new id as it is loaded.
pub(super) async fn again(
    context: &Context,
    latest: &SnapshotRef,
    cursor: Option<Cursor>,
) -> Result<Step, FileError> {
    let files = context.log.files(latest).await?;
    step_of(context, latest, &files, cursor, None).await
}

/// With no `earlier` to ask, no file is left out.
async fn step_of(
    context: &Context,
    snapshot: &SnapshotRef,
    files: &[DataFile],
    cursor: Option<Cursor>,
    earlier: Option<&EarlierImport<'_>>,
) -> Result<Step, FileError> {
    let Context { log, ledger, .. } = context;
    let (layout, mut parts) = (Layout::of(snapshot), Vec::new());
    for file in files {
        let id = layout.id(file, None);
        let id = match earlier {
            Some(_) if ledger.has_all(&id, file.rows()) => continue,
            Some(earlier) if earlier.has_loaded(file).await? => None,
            _ => Some(id),
        };
        let mut part = layout.part(log, file, id).await?;
        if id.is_none() {
            // It is known by its partition as its folders spell it: `01` where the log has `1`.
            let by_path = log.set.part(part.path.as_ref(), part.size)?.partition;
            if by_path.0.len() >= part.partition.0.len() {
                part.partition = by_path;
            }
        }
        parts.push(part.into());
    }
    let last_commit = log.commit(snapshot.version()).await?;
    Ok(Step {
        parts,
        notes: Vec::new(),
        waiting_since: ledger.table.now(),
        table_id: layout.table_id,
        then: Move {
            last_commit: last_commit.as_ref().map(Commit::digest),
            ..Move::new(cursor, Cursor::Commit(snapshot.version() + 1))
        },
    })
}
