//! Unseals entries, and tells one that is damaged from one whose key has yet to reach this process.

use headrace_table::stages::{SILENCE, Stages};
use headrace_table::{Keys, Table, TableError};
use tokio::time::Instant;

use super::retries;
use crate::blocking::blocking;
use crate::entry::{Body, SealedEntry};
use crate::error::PipelineError;

pub(super) enum Seal {
    Open(Body),
    Broken,
    /// It names a master key that this process lacks.
    Locked(TableError),
}

pub(super) struct Opener<'a> {
    table: &'a Table,
    keys: &'a Keys,
    /// The last key id that no ingest node knew of.
    disowned: Option<String>,
}

impl<'a> Opener<'a> {
    pub fn new(table: &'a Table, keys: &'a Keys) -> Self {
        Self {
            table,
            keys,
            disowned: None,
        }
    }

    pub fn open(&self, entry: &SealedEntry) -> Seal {
        match entry.open(self.keys) {
            Ok(body) => Seal::Open(body),
            Err(PipelineError::Table(error @ TableError::Keys(_))) => Seal::Locked(error),
            Err(_) => Seal::Broken,
        }
    }

    /// Waits for as long as an ingest node says that it used the key. Otherwise the id itself was
    /// altered, and this returns `None`.
    pub async fn wait_for_key(&mut self, entry: &SealedEntry) -> Option<Body> {
        let (id, began, mut tries) = (entry.key_id()?, Instant::now(), 0_u32);
        let mut backoff = retries(self.table).backoff();
        while self.disowned.as_ref() != Some(&id) {
            tries += 1;
            match blocking(|| self.open(entry)) {
                Seal::Open(body) => return Some(body),
                Seal::Broken => return None,
                Seal::Locked(error) if tries.is_power_of_two() => {
                    tracing::warn!("{error}; waiting for that key");
                }
                Seal::Locked(_) => {}
            }
            if began.elapsed() >= SILENCE
                && (Stages::read(self.table).await).is_ok_and(|s| !s.vouches_for_key(&id))
            {
                self.disowned = Some(id.clone());
            }
            backoff.wait().await;
        }
        None
    }
}
