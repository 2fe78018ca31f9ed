//! The *floor* is a stored state that stands for all the commits before it, which may be deleted.
//!
//! The floor is raised before any commit is deleted, and never falls. A record below it proves
//! nothing, since a deleted number can be created again. So whoever reads or writes a commit looks
//! at the floor afterwards, and only then believes it.

use super::{LOG, State, list_numbers, read_commit, record};
use crate::{CommitNumber, Environment, Result};

pub(crate) const FLOOR: &str = "floor";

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

/// Reads the state after commit `number` from `folder`.
pub(crate) async fn read_state(
    env: &Environment,
    folder: &str,
    number: CommitNumber,
) -> Result<Option<State>> {
    let path = number.path_in(folder);
    match record::read::<State>(env, &path).await? {
        Some(State { head, .. }) if head.commit != number => {
            Err(env.damaged(&path, format!("it is for commit {}", head.commit)))
        }
        found => Ok(found),
    }
}
