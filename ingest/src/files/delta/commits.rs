//! The steps after the snapshot: a run of commits that only append or compact, or one change.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use delta_kernel::snapshot::SnapshotRef;
use headrace_table::Position;
use tokio::task::spawn_blocking;

use super::actions::{Commit, DataFile, Version};
use super::changes::Comparison;
use super::cursor::{Cursor, Move};
use super::erase::Erasing;
use super::layout::Layout;
use super::step::{Context, OnChange, RESTART, Step};
use crate::files::FileError;
use crate::files::data_set::Part;

/// The commits that a pass has yet to take.
#[derive(Default)]
pub(super) struct Commits {
    waiting: VecDeque<Commit>,
    is_read: bool,
    /// The digest of the commit before those.
    last_taken: Option<[u8; 32]>,
    /// The paths that they remove. Only such a file can have been vacuumed.
    removed: HashSet<String>,
    /// The versions that may have changed the schema, in order.
    new_layouts: Vec<Version>,
    /// By the last version that has it.
    layouts: parking_lot::Mutex<HashMap<Version, Arc<Layout>>>,
}

impl Commits {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Makes them those from `cursor` to `latest`.
    pub async fn read(
        &mut self,
        context: &Context,
        latest: &SnapshotRef,
        cursor: Cursor,
    ) -> Result<(), FileError> {
        let next = cursor.version();
        let is_first = !std::mem::replace(&mut self.is_read, true);
        if is_first {
            let versions = next.saturating_sub(1)..=latest.version();
            self.waiting = context.log.commits(versions).await?.into();
            let removed = self.waiting.iter().flat_map(|commit| &commit.removed);
            self.removed = removed.map(|file| file.path.clone()).collect();
            let with_metadata = self.waiting.iter().filter(|commit| commit.changes_metadata);
            self.new_layouts = with_metadata.map(|commit| commit.version).collect();
        }
        while let Some(taken) = self.waiting.pop_front_if(|commit| commit.version < next) {
            self.last_taken = Some(taken.digest());
            if is_first && (context.ledger).contradicts(&Layout::of(latest).table_id, &taken) {
                let cause = format!(
                    "its version {} is not the one that was imported, so another copy of the \
                     Delta table must have been put in its place",
                    taken.version
                );
                return Err(context.stop(&cause, RESTART));
            }
        }
        let first = (self.waiting.front()).map_or(latest.version() + 1, |commit| commit.version);
        match first == next {
            true => Ok(()),
            false => Err(cleaned_up(context, next)),
        }
    }

    /// There must be a commit left. No row from `end` on came before it.
    pub async fn step(
        &self,
        context: &Context,
        latest: &SnapshotRef,
        cursor: Cursor,
        end: Position,
    ) -> Result<Step, FileError> {
        // A change whose old rows are erased must get its new ones, whatever the flags now say.
        let is_half_done = matches!(cursor, Cursor::Erased(_));
        let ignores = matches!(context.options.on_change, OnChange::Ignore) && !is_half_done;
        let is_plain =
            |commit: &&Commit| !commit.is_change() || ignores && commit.inserts_nothing();
        let run = Vec::from_iter(self.waiting.iter().take_while(is_plain));
        let last = run.last().copied().unwrap_or(&self.waiting[0]);
        let mut step = Step {
            parts: Vec::new(),
            notes: Vec::new(),
            waiting_since: self.waiting[0].time,
            table_id: Layout::of(latest).table_id,
            then: Move {
                last_commit: Some(last.digest()),
                ..Move::new(Some(cursor), Cursor::Commit(last.version + 1))
            },
        };
        if run.is_empty() {
            self.take_change(context, latest, cursor, end, &mut step)
                .await?;
        }
        for commit in run {
            if commit.is_change() {
                step.notes.push(format!("ignored {}", commit.describe()));
                continue;
            }
            let layout = self.layout_at(context, latest, commit.version).await?;
            for file in commit.data_added() {
                let id = layout.id(&file, None);
                if !context.ledger.has_all(&id, file.rows()) {
                    let part = self.part(context, &layout, &file, commit, Some(id));
                    step.parts.push(part.await?.into());
                }
            }
        }
        Ok(step)
    }

    /// Erases what the first commit took out, if that is wanted, and gives `step` its new rows.
    async fn take_change(
        &self,
        context: &Context,
        latest: &SnapshotRef,
        cursor: Cursor,
        end: Position,
        step: &mut Step,
    ) -> Result<(), FileError> {
        let commit = &self.waiting[0];
        let (version, change) = (commit.version, commit.describe());
        let erases = match &context.options.on_change {
            _ if cursor == Cursor::Erased(version) => false,
            OnChange::Erase(_) => true,
            OnChange::Ignore => false,
            OnChange::Stop => {
                return Err(context.stop(
                    &format!("{change} deleted or changed rows, so the import stopped before it"),
                    "Go on with --erase-by COLUMNS to erase those rows here too, or with \
                     --ignore-changes to keep them",
                ));
            }
        };

        let layout = self.layout_at(context, latest, version).await?;
        let (files, mut added) = (commit.data_added(), Vec::new());
        for file in &files {
            added.push(self.part(context, &layout, file, commit, None).await?);
        }
        let removed = self.removed_parts(context, latest, commit).await?;
        let (compared, reading) = (added.clone(), context.reading.clone());
        let comparing = spawn_blocking(move || Comparison::new(removed, compared, &reading));
        let mut comparison = comparing.await.expect("comparing does not panic")?;
        let mut erasing = Erasing {
            context,
            commit,
            end,
            erased: 0,
            spared: 0,
        };
        loop {
            let gone;
            let comparing = spawn_blocking(move || (comparison.next_gone(), comparison));
            (gone, comparison) = comparing.await.expect("comparing does not panic");
            let Some(gone) = gone? else { break };
            if erases {
                erasing.erase(gone).await?;
            }
        }

        for ((file, mut part), carried) in files.iter().zip(added).zip(comparison.carried) {
            if file.rows() != Some(carried.len()) {
                part.id = Some(layout.id(file, Some(version)));
                part.deleted_rows |= carried;
                step.parts.push(part.into());
            }
        }
        if erases {
            let Erasing { erased, spared, .. } = erasing;
            let rows = if erased == 1 { "row" } else { "rows" };
            step.notes
                .push(format!("erased {erased} {rows} for {change}"));
            if spared > 0 {
                step.notes.push(format!(
                    "rows that stay, since {change} took out only a duplicate of each: {spared}"
                ));
            }
            if erased > 0 && !step.parts.is_empty() && !context.dedupe_key.is_empty() {
                step.notes.push(format!("if {change} updated rows, the table now lacks them: --dedupe-on drops their new values, since erased keys never return"));
            }
            let done = Move {
                last_commit: self.last_taken,
                ..Move::new(Some(cursor), Cursor::Erased(version))
            };
            step.then.from = Some(done.to);
            context.ledger.record(&step.table_id, done).await?;
        } else if cursor != Cursor::Erased(version) {
            step.notes
                .push(format!("took only the new rows of {change}"));
        }
        Ok(())
    }

    async fn removed_parts(
        &self,
        context: &Context,
        latest: &SnapshotRef,
        commit: &Commit,
    ) -> Result<Vec<Part>, FileError> {
        let before = commit.version.saturating_sub(1);
        let layout = self.layout_at(context, latest, before).await?;
        let mut files = commit.data_removed();
        // Some writers give only a removed file's path.
        if !files.iter().all(|file| layout.describes(file)) {
            let paths = HashSet::<String>::from_iter(files.into_iter().map(|file| file.path));
            files = (context.log.files(&snapshot_at(context, before).await?)).await?;
            files.retain(|file| paths.contains(&file.path));
        }
        let mut parts = Vec::new();
        for file in &files {
            parts.push(self.part(context, &layout, file, commit, None).await?);
        }
        Ok(parts)
    }

    async fn part(
        &self,
        context: &Context,
        layout: &Layout,
        file: &DataFile,
        commit: &Commit,
        id: Option<[u8; 32]>,
    ) -> Result<Part, FileError> {
        if self.removed.contains(&file.path) {
            context.require(file, commit.version).await?;
        }
        layout.part(&context.log, file, id).await
    }

    async fn layout_at(
        &self,
        context: &Context,
        latest: &SnapshotRef,
        version: Version,
    ) -> Result<Arc<Layout>, FileError> {
        let later = self.new_layouts.partition_point(|&first| first <= version);
        let last = (self.new_layouts.get(later)).map_or(latest.version(), |first| first - 1);
        if let Some(known) = self.layouts.lock().get(&last) {
            return Ok(known.clone());
        }
        let layout = Arc::new(match last == latest.version() {
            true => Layout::of(latest),
            false => Layout::of(&*snapshot_at(context, last).await?),
        });
        self.layouts.lock().insert(last, layout.clone());
        Ok(layout)
    }
}

async fn snapshot_at(context: &Context, version: Version) -> Result<SnapshotRef, FileError> {
    let snapshot = context.log.snapshot_at(version).await?;
    snapshot.ok_or_else(|| cleaned_up(context, version))
}

fn cleaned_up(context: &Context, version: Version) -> FileError {
    let cause = format!(
        "its log has been cleaned up past version {version}, so nothing says which rows are new, \
         or were deleted"
    );
    context.stop(&cause, RESTART)
}
