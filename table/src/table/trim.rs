//! Keeps the log quick to open and short: writes checkpoints, and deletes commits below the floor.

use futures::{StreamExt, TryStreamExt, stream};

use crate::log::{
    CHECKPOINTS, FLOOR, LOG, State, list_numbers, read_commit, read_floor, state_at_floor,
};
use crate::{CommitNumber, Environment, Result, Table};

const CHECKPOINTS_KEPT: usize = 2;
/// Old floors stay a while, so that a listing that overlaps a trim still finds a recent one.
const FLOORS_KEPT: usize = 4;
const REQUESTS_AT_ONCE: usize = 16;

impl Table {
    pub(super) async fn write_checkpoint(&self) -> Result<()> {
        let (number, bytes) = {
            let state = self.state();
            (state.head.commit, state.encode())
        };
        let env = self.env();
        env.create(&number.path_in(CHECKPOINTS), bytes).await?;
        for old in list_numbers(env, CHECKPOINTS)
            .await?
            .iter()
            .rev()
            .skip(CHECKPOINTS_KEPT)
        {
            env.delete(&old.path_in(CHECKPOINTS)).await?;
        }
        Ok(())
    }

    /// Deletes all but the newest `keep` commits, and counts them. It waits until there are a
    /// quarter as many again, since each trim writes out the whole state.
    pub(crate) async fn trim_log(&self, keep: u64) -> Result<u64> {
        let env = self.env();
        let wanted = {
            let state = self.state();
            let oldest_kept = CommitNumber((state.head.commit.0 + 1).saturating_sub(keep.max(1)));
            // These commits say what has yet to be deleted.
            let needed = state.discarding.front().map(|&(number, _)| number);
            needed.map_or(oldest_kept, |needed| needed.min(oldest_kept))
        };
        if wanted.0 <= read_floor(env).await?.0 + keep / 4 || !self.raise_floor(wanted).await? {
            return Ok(0);
        }
        let mut commits = list_numbers(env, LOG).await?;
        commits.retain(|&number| number < wanted);
        let floors = list_numbers(env, FLOOR).await?;
        let floors = &floors[..floors.len().saturating_sub(FLOORS_KEPT)];

        let mut paths: Vec<String> = commits.iter().map(|number| number.path()).collect();
        paths.extend(floors.iter().map(|number| number.path_in(FLOOR)));
        self.delete_all(paths).await?;
        Ok(commits.len() as u64)
    }

    /// Says whether it did. It does not if another process raises the floor meanwhile.
    async fn raise_floor(&self, wanted: CommitNumber) -> Result<bool> {
        let env = self.env();
        let state = state_at_floor(env).await?;
        let mut state = (state.filter(|state| state.table.id == self.id()))
            .ok_or_else(|| self.replaced(self.head().commit))?;
        let floor = state.head.commit;
        let replayed = replay(env, &mut state, wanted).await;
        if floor >= wanted || read_floor(env).await? != floor {
            return Ok(false);
        }
        replayed?;
        let bytes = state.encode();
        env.create(&wanted.path_in(FLOOR), bytes).await?;
        Ok(true)
    }

    pub(crate) async fn delete_all(&self, paths: Vec<String>) -> Result<()> {
        let env = self.env();
        let deletions = stream::iter(paths).map(|path| async move { env.delete(&path).await });
        deletions.buffered(REQUESTS_AT_ONCE).try_collect().await
    }
}

async fn replay(env: &Environment, state: &mut State, last: CommitNumber) -> Result<()> {
    let numbers = stream::iter(state.head.commit.0 + 1..=last.0);
    let reads = numbers.map(|number| read_commit(env, CommitNumber(number)));
    let mut commits = reads.buffered(REQUESTS_AT_ONCE);
    while let Some(commit) = commits.try_next().await? {
        let path = || state.head.commit.next().path();
        let commit = commit.ok_or_else(|| env.damaged(&path(), "it is missing"))?;
        if commit.parent != state.head_id {
            return Err(env.damaged(&path(), "it does not follow the commit before it"));
        }
        state.apply(&commit);
    }
    Ok(())
}
