//! The master's hold: a record beside the log that keeps retention from a position and all after it.

use std::time::{Duration, Instant};

use headrace_table::{Position, Table};
use parking_lot::Mutex;

const HOLD_LASTS: Duration = Duration::from_secs(600);
/// Reading goes on without a hold rather than wait for the store any longer.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Hold {
    holder: String,
    /// Where runs that are opening begin, and when the first of those places was looked up.
    pub opening: Mutex<Option<(Position, Instant)>>,
    pub stored: tokio::sync::Mutex<Stored>,
}

#[derive(Default)]
pub struct Stored {
    pub from: Option<(Position, Instant)>,
    pub failed: Option<Instant>,
}

impl Hold {
    pub fn new() -> Self {
        Self {
            holder: format!("running jobs of master {}", uuid::Uuid::new_v4()),
            opening: Mutex::default(),
            stored: tokio::sync::Mutex::default(),
        }
    }

    pub async fn store(&self, table: &Table, from: Option<Position>) -> Result<(), String> {
        let write = async {
            match from {
                Some(from) => table.hold(&self.holder, from, Some(HOLD_LASTS)).await,
                None => table.release(&self.holder).await,
            }
        };
        let written = tokio::time::timeout(PATIENCE, write).await;
        let written = written.map_err(|_| "the store is not answering")?;
        written.map_err(|error| error.to_string())
    }
}
