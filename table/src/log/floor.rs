//! Trims the log. The floor is a stored state that stands for all the commits before it.
//!
//! The floor is raised before any commit is deleted, and never falls. A record below it proves
//! nothing, since a deleted number can be created again. So whoever reads or writes a commit looks
//! at the floor afterwards, and only then believes it.

use futures::{StreamExt, TryStreamExt, stream};

use super::{LOG, State, list_numbers, read_commit, read_state, record};
use crate::{CommitNumber, Environment, Result, Table};

pub(crate) const FLOOR: &str = "floor";
/// Old floors stay a while, so that a listing that overlaps a trim still finds a recent one.
const FLOORS_KEPT: usize = 4;
const REQUESTS_AT_ONCE: usize = 16;

/// The oldest commit in the log.
pub(crate) async fn read_floor(env: &Environment) -> Result<CommitNumber> {
    Ok(list_numbers(env, FLOOR).await?.pop().unwrap_or_default())
}

/// The state after the oldest commit in the log, or `None` if there is no table.
pub(crate) async fn state_at_floor(env: &Environment) -> Result<Option<State>> {
    let mut floor = read_floor(env).await?;
    loop {
        let (path, state) = match floor {
            CommitNumber(0) => (floor.path(), first_state(env).await?),
            _ => (floor.path_in(FLOOR), read_state(env, FLOOR, floor).await?),
        };
        if state.is_some() {
            return Ok(state);
        }
        let has_log = list_numbers(env, LOG).await?.last() > Some(&CommitNumber(0));
        match read_floor(env).await? {
            raised if raised > floor => floor = raised,
            CommitNumber(0) if !has_log => return Ok(None),
            CommitNumber(0) => {
                return Err(env.damaged(&path, "it is missing, and so is the `floor` folder"));
            }
            _ => return Err(env.damaged(&path, "it is missing")),
        }
    }
}

async fn first_state(env: &Environment) -> Result<Option<State>> {
    let first = CommitNumber(0);
    let Some(commit) = read_commit(env, first).await? else {
        return Ok(None);
    };
    let state = State::created_by(&commit);
    (state.map(Some)).ok_or_else(|| env.damaged(&first.path(), "it creates no table"))
}

impl Table {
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
        let bytes = record::encode(&state);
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
