//! Appends to the log: check against the head, create the next record, and start over if another
//! writer created it first.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::{Commit, Head, State, claims, read_commit, record};
use crate::{
    BlockId, Environment, Progress, Result, Schema, SchemaChange, StagedFile, Table, sabotaged,
};

const PUT_ATTEMPTS: u32 = 4;
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(20);

impl Table {
    /// Publishes `files`, in order, together with `progress`. With neither, it is a heartbeat.
    ///
    /// After [`TableError::Conflict`] nothing was published, and the table's offsets and claims
    /// are up to date. After a retryable error the commit may or may not have landed: repeat the
    /// same call, which succeeds if the files are already in.
    pub async fn commit(&self, mut files: Vec<StagedFile>, progress: Progress) -> Result<Head> {
        files.retain(|file| !file.blocks.is_empty());
        if self.has_indexed(&files).await? {
            return Ok(self.head());
        }
        self.publish(|state, mut commit| {
            if !files.is_empty() && files.iter().all(|file| state.has_recent_file(file)) {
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
            Ok(Some(commit))
        })
        .await
    }

    /// Whether an earlier try landed so long ago that the files' blocks have left memory.
    async fn has_indexed(&self, files: &[StagedFile]) -> Result<bool> {
        let Some(first) = files.first() else {
            return Ok(false);
        };
        self.refresh().await?;
        let newest_indexed = self.state().pages.last().map(|page| page.last_time);
        if newest_indexed < Some(first.begun) {
            return Ok(false);
        }
        let mut paths = files.iter().map(|file| file.path().into()).collect();
        self.remove_committed(&mut paths, BlockId(0)).await?;
        Ok(paths.is_empty())
    }

    /// Makes the table's columns those of `wanted`, matched by name, and returns what changed.
    pub async fn change_schema(&self, wanted: &Schema) -> Result<Vec<SchemaChange>> {
        wanted.validate(self.event_time_column())?;
        let mut changes = Vec::new();
        self.publish(|state, mut commit| {
            changes = state.schema().changes_to(wanted)?;
            if changes.is_empty() {
                return Ok(None);
            }
            let next = (state.schema()).followed_by(wanted, state.first_unused_column_id());
            commit.schema_version = next.version;
            commit.schema = Some(Arc::new(next));
            Ok(Some(commit))
        })
        .await?;
        Ok(changes)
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
        loop {
            self.refresh().await?;
            let pages = self.write_index_pages().await?;
            let commit = {
                let state = self.state();
                let mut draft = state.draft(Uuid::from_u128(env.host.unique_id()), self.now());
                if state.is_continued_by(&pages) {
                    draft.index_pages = pages;
                }
                match decide(&state, draft)? {
                    Some(commit) => commit,
                    None => return Ok(state.head),
                }
            };
            if !create_commit(env, &commit).await? {
                continue;
            }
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
            _ => Err(self.replaced(number)),
        }
    }
}

/// Says whether `commit` took its number.
///
/// A put can land and still report failure, or land after it was given up. So the same bytes are
/// offered again until the number is taken, and the id there says by whom.
pub(crate) async fn create_commit(env: &Environment, commit: &Commit) -> Result<bool> {
    let (path, bytes) = (commit.number.path(), record::encode(commit));
    let mut failures = 0;
    loop {
        let outcome = match env.create(&path, bytes.clone()).await {
            Ok(true) => return Ok(true),
            Ok(false) => read_commit(env, commit.number).await,
            Err(error) => Err(error),
        };
        match outcome {
            Ok(Some(winner)) => return Ok(winner.id == commit.id),
            Ok(None) => return Err(env.damaged(&path, "it can be neither created nor read")),
            Err(error) if error.is_retryable() && failures + 1 < PUT_ATTEMPTS => {
                tokio::time::sleep(FIRST_RETRY_DELAY * (1 << failures)).await;
                failures += 1;
            }
            Err(error) => return Err(error),
        }
    }
}
