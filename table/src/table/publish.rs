//! Appends to the log: check against the head, create the next record, and start over if another
//! writer created it first.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use headrace_retry::Policy;
use uuid::Uuid;

use super::Target;
use crate::log::{Commit, Head, State, claims, read_commit, read_floor};
use crate::{
    CommitNumber, Environment, Format, Progress, Result, Schema, SchemaChange, StagedFile, Table,
    TableError, sabotaged,
};

const PUT_RETRIES: Policy =
    Policy::doubling(Duration::from_millis(40), Duration::from_millis(160)).attempts(4);

impl Table {
    /// Publishes `files`, in order, together with `progress`. With neither, it is a heartbeat.
    ///
    /// After [`TableError::Conflict`] nothing was published, and the table's offsets and claims
    /// are up to date. After a retryable error the commit may or may not have landed: repeat the
    /// same call, which succeeds if the files are already in.
    pub async fn commit(&self, mut files: Vec<StagedFile>, progress: Progress) -> Result<Head> {
        files.retain(|file| !file.blocks.is_empty());
        loop {
            self.refresh().await?;
            let layout = self.state().layout;
            if self.has_indexed(&files).await? {
                return Ok(self.head());
            }
            let extended = self.extend_index().await?;
            let mut must_search_again = false;
            let head = self.publish(|state, mut commit| {
                if !files.is_empty() && files.iter().all(|file| state.has_recent_file(file)) {
                    return Ok(None);
                }
                if state.layout != layout && may_have_indexed(state, &files) {
                    must_search_again = true;
                    return Ok(None);
                }
                for file in &files {
                    state.check_file(file)?;
                    // The sweep relies on this, even if the clock has stepped back since.
                    commit.time = commit.time.max(file.begun);
                }
                if !sabotaged("fencing") {
                    state.check_progress(&progress)?;
                }
                commit.claims_expire = (!progress.claims.is_empty())
                    .then(|| claims::expiry(commit.time, self.dedupe_window()));
                commit.files = files.clone();
                commit.progress = progress.clone();
                if let Some(edit) = extended.as_ref().filter(|edit| edit.fits(state)) {
                    edit.add_to(&mut commit);
                }
                Ok(Some(commit))
            });
            let head = head.await?;
            if !must_search_again {
                return Ok(head);
            }
        }
    }

    /// Whether an earlier try landed so long ago that the files' blocks have left memory.
    async fn has_indexed(&self, files: &[StagedFile]) -> Result<bool> {
        if !may_have_indexed(&self.state(), files) {
            return Ok(false);
        }
        let mut unseen: BTreeSet<u64> = files.iter().map(|staged| staged.file.checksum).collect();
        self.visit_blocks(Target::Time(files[0].begun), |block| {
            unseen.remove(&block.origin);
            !unseen.is_empty()
        })
        .await?;
        Ok(unseen.is_empty())
    }

    /// Makes the table's columns and sections those of `wanted`, matched by name, and returns what
    /// changed. It refuses to change a section, since that would change stored values.
    pub async fn change_schema(&self, wanted: &Schema) -> Result<Vec<SchemaChange>> {
        self.change_schema_rebuilding(wanted, &[]).await
    }

    /// The same, but the sections named in `rebuilt` may change, and are computed again if they do not.
    pub async fn change_schema_rebuilding(
        &self,
        wanted: &Schema,
        rebuilt: &[String],
    ) -> Result<Vec<SchemaChange>> {
        wanted.validate(self.event_time_column())?;
        let mut changes = Vec::new();
        self.publish(|state, mut commit| {
            changes = state.schema().changes_rebuilding(wanted, rebuilt)?;
            if changes.is_empty() {
                return Ok(None);
            }
            let next = Schema::following(&state.schemas, wanted, rebuilt, state.head.next_block);
            // Masters must drop what they have planned from the old values.
            let is_rebuild = |change: &SchemaChange| matches!(change, SchemaChange::Rebuild { .. });
            commit.revision += u64::from(changes.iter().any(is_rebuild));
            commit.schema_version = next.version;
            commit.schema = Some(Arc::new(next));
            Ok(Some(commit))
        })
        .await?;
        Ok(changes)
    }

    /// Raises the table to the latest format, and says whether it had an older one. From then on,
    /// programs that do not know that format refuse the table.
    pub async fn upgrade(&self) -> Result<bool> {
        let mut was_older = false;
        self.publish(|state, mut commit| {
            was_older = state.format() < Format::LATEST;
            commit.format = Some(Format::LATEST);
            Ok(was_older.then_some(commit))
        })
        .await?;
        Ok(was_older)
    }

    /// Commits what `decide` makes of an empty draft, asking again whenever the head has moved.
    /// `None` means that there is nothing to do.
    pub(crate) async fn publish(
        &self,
        mut decide: impl FnMut(&State, Commit) -> Result<Option<Commit>>,
    ) -> Result<Head> {
        let _turn = self.writers_turn().await;
        let env = self.env();
        self.check_head_is_stored().await?;
        self.check_clock().await;
        loop {
            self.refresh().await?;
            let (commit, format) = {
                let state = self.state();
                let time = self.commit_time_after(state.head.time);
                let draft = state.draft(Uuid::from_u128(env.host.unique_id()), time);
                match decide(&state, draft)? {
                    Some(commit) => (commit, state.least_format()),
                    None => return Ok(state.head),
                }
            };
            if !create_commit(env, &commit, format).await? {
                continue;
            }
            self.check_above_floor(commit.number).await?;
            self.advance(&commit)?;
            if commit.number.0 % env.commits_per_checkpoint == 0
                && let Err(error) = self.write_checkpoint().await
            {
                tracing::warn!(%error, "no checkpoint this time; the commit stands");
            }
            return Ok(commit.head());
        }
    }

    /// Keeps a writer whose table was deleted and recreated from adding to the new one's log.
    async fn check_head_is_stored(&self) -> Result<()> {
        let (number, id) = {
            let state = self.state();
            (state.head.commit, state.head_id)
        };
        match read_commit(self.env(), number).await? {
            Some(stored) if stored.id == id => Ok(()),
            _ if read_floor(self.env()).await? > number => self.catch_up().await.map(drop),
            _ => Err(self.replaced(number)),
        }
    }

    /// A trimmed number can be created again, by a writer that slept through the trimming. That
    /// record is no commit, but looks the same as one that was trimmed just after it was made.
    async fn check_above_floor(&self, number: CommitNumber) -> Result<()> {
        if read_floor(self.env()).await? <= number {
            return Ok(());
        }
        self.env().delete(&number.path()).await?;
        self.catch_up().await?;
        let path = self.env().locate(&number.path());
        Err(TableError::Overtaken { path })
    }
}

/// A file is never committed before it was begun.
fn may_have_indexed(state: &State, files: &[StagedFile]) -> bool {
    let newest = state.index.last().zip(files.first());
    newest.is_some_and(|(page, file)| page.last_time >= file.begun)
}

/// Says whether `commit` took its number.
///
/// A put can land and still report failure, or land after it was given up. So the same bytes are
/// offered again until the number is taken, and the id there says by whom.
pub(super) async fn create_commit(
    env: &Environment,
    commit: &Commit,
    format: Format,
) -> Result<bool> {
    let bytes = commit.encode(format);
    let path = commit.number.path();
    // The id comes from the host, so a simulation decides the delays too.
    let (high, low) = commit.id.as_u64_pair();
    let mut backoff = PUT_RETRIES.seeded(high ^ low).backoff();
    let mut has_failed = false;
    loop {
        let outcome = match env.create(&path, bytes.clone()).await {
            Ok(true) => return Ok(true),
            Ok(false) => read_commit(env, commit.number).await,
            Err(error) => Err(error),
        };
        match outcome {
            Ok(Some(winner)) if winner.id == commit.id => return Ok(true),
            Ok(Some(_)) if !has_failed || read_floor(env).await? <= commit.number => {
                return Ok(false);
            }
            Ok(None) if read_floor(env).await? <= commit.number => {
                return Err(env.damaged(&path, "it can be neither created nor read"));
            }
            Ok(_) => {
                let path = env.locate(&path);
                return Err(TableError::Overtaken { path });
            }
            Err(error) if error.is_retryable() && backoff.wait().await => has_failed = true,
            Err(error) => return Err(error),
        }
    }
}
