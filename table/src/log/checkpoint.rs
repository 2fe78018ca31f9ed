//! Snapshots of the state, so that opening a table replays few commits. Any may be deleted.

use super::{State, read_commit, record};
use crate::{CommitNumber, Environment, Result, Table};

const FOLDER: &str = "checkpoints";
const KEPT: usize = 2;

/// The newest checkpoint, else the state after commit 0, else `None`.
pub(crate) async fn load_state(env: &Environment) -> Result<Option<State>> {
    for path in list(env).await?.iter().rev() {
        match record::read(env, path).await {
            Ok(Some(state)) => return Ok(Some(state)),
            Ok(None) => {}
            Err(error @ crate::TableError::Damaged { .. }) => {
                tracing::warn!(%error, "passing over a checkpoint");
            }
            Err(error) => return Err(error),
        }
    }
    let first = CommitNumber(0);
    let Some(commit) = read_commit(env, first).await? else {
        return Ok(None);
    };
    let state = State::created_by(&commit);
    (state.map(Some)).ok_or_else(|| env.damaged(&first.path(), "it creates no table"))
}

impl Table {
    pub(super) async fn write_checkpoint(&self) -> Result<()> {
        let (number, bytes) = {
            let state = self.state();
            (state.head.commit, record::encode(&*state))
        };
        let env = self.env();
        let path = format!("{FOLDER}/{:020}.json", number.0);
        env.create(&path, bytes).await?;
        for old in list(env).await?.iter().rev().skip(KEPT) {
            env.delete(old).await?;
        }
        Ok(())
    }
}

async fn list(env: &Environment) -> Result<Vec<String>> {
    let mut paths = env.list(FOLDER).await?;
    paths.retain(|path| path.ends_with(".json"));
    Ok(paths)
}
