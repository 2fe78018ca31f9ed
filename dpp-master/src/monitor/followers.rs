//! Saves the followers beside the log, so that one that has died is still missed after a restart.

use std::time::{Duration, Instant};

use headrace_table::TableError;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OnceCell};

use super::register::{Removal, encode, parse};
use crate::models::ByModel;
use crate::service::Shared;

const PATH: &str = "watched-models/followers.json";
/// Followers that have only moved on to other weights are saved this often.
const INTERVAL: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct FollowerRegister {
    restored: OnceCell<()>,
    /// What the store holds, and when this master wrote it.
    saved: Mutex<(ByModel, Option<Instant>)>,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    models: ByModel,
}

impl FollowerRegister {
    /// Brings back the saved followers, unless that has been done.
    pub async fn restore(&self, master: &Shared) -> Result<(), TableError> {
        let restored = self.restored.get_or_try_init(|| self.load(master));
        restored.await.copied()
    }

    async fn load(&self, master: &Shared) -> Result<(), TableError> {
        let Some(json) = master.table.get_side(PATH).await? else {
            return Ok(());
        };
        let Stored { models } = parse(&json).unwrap_or_else(|problem| {
            tracing::error!("followers that have stopped are not shown: side/{PATH} {problem}");
            Stored::default()
        });
        self.saved.lock().await.0 = models.clone();
        master.models.lock().restore(models, master.table.now());
        Ok(())
    }

    /// With `is_last`, even the smallest change is saved.
    pub async fn save(&self, master: &Shared, is_last: bool) -> Result<(), TableError> {
        self.restore(master).await?;
        let (table, mut saved) = (&master.table, self.saved.lock().await);
        let models = master.models.lock().saved(table.now());
        let is_time = is_last || saved.1.is_none_or(|at| at.elapsed() >= INTERVAL);
        if standing(&models).eq(standing(&saved.0)) && !(is_time && models != saved.0) {
            return Ok(());
        }
        let stored = Stored { models };
        match stored.models.is_empty() {
            true => table.delete_side(PATH).await?,
            false => table.put_side(PATH, encode(&stored)).await?,
        }
        *saved = (stored.models, Some(Instant::now()));
        Ok(())
    }

    pub async fn remove(&self, master: &Shared, model: &str) -> Result<Removal, TableError> {
        self.restore(master).await?;
        let now = master.table.now();
        let removed = master.models.lock().remove_stopped(model, now);
        match removed {
            None => Ok(Removal::Unknown),
            Some(0) => Ok(Removal::StillRunning),
            Some(_) => self.save(master, true).await.map(|()| Removal::Done),
        }
    }
}

/// Who is there, and who is running.
fn standing(models: &ByModel) -> impl Iterator<Item = (&String, &String, bool)> {
    models.iter().flat_map(|(model, followers)| {
        (followers.iter()).map(move |follower| (model, &follower.id, follower.was_running))
    })
}

pub fn check_saved_followers(json: &[u8]) -> Result<(), String> {
    let parsed = parse::<Stored>(json);
    parsed.map(drop).map_err(|problem| format!("it {problem}"))
}
