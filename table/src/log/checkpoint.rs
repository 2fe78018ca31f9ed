//! Snapshots of the state, so that opening a table replays few commits. Any may be deleted.

use super::{State, list_numbers, read_floor, read_state, state_at_floor};
use crate::{Environment, Result, TableError};

pub(crate) const CHECKPOINTS: &str = "checkpoints";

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
