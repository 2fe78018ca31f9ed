//! Snapshots of the state, so that opening a table replays few commits. Any may be deleted.

use super::{State, list_numbers, read_floor, record, state_at_floor};
use crate::{CommitNumber, Environment, Result, Table, TableError};

pub(crate) const CHECKPOINTS: &str = "checkpoints";
const KEPT: usize = 2;

/// The newest checkpoint, else the state at the floor, else `None`.
pub(crate) async fn load_state(env: &Environment) -> Result<Option<State>> {
    let floor = read_floor(env).await?;
    let numbers = list_numbers(env, CHECKPOINTS).await?;
    for &number in numbers.iter().rev().filter(|&&number| number >= floor) {
        match read_state(env, CHECKPOINTS, number).await {
            Ok(None) => {}
            Err(error @ TableError::Damaged { .. }) => {
                tracing::warn!(%error, "passing over a checkpoint");
            }
            found => return found,
        }
    }
    state_at_floor(env).await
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

impl Table {
    pub(super) async fn write_checkpoint(&self) -> Result<()> {
        let (number, bytes) = {
            let state = self.state();
            (state.head.commit, record::encode(&*state))
        };
        let env = self.env();
        env.create(&number.path_in(CHECKPOINTS), bytes).await?;
        for old in list_numbers(env, CHECKPOINTS)
            .await?
            .iter()
            .rev()
            .skip(KEPT)
        {
            env.delete(&old.path_in(CHECKPOINTS)).await?;
        }
        Ok(())
    }
}
