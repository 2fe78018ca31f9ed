//! Deletes old rejects. They may not parse, so no erasure can find a person's rows among them.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use headrace_table::Timestamp;
use prometheus_client::metrics::counter::Counter;

use super::{FOLDER, RejectStore};
use crate::files::{FileError, claim_key};

const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);

/// When each record was stored, so that it is opened twice in its life and not at every sweep.
type Times = HashMap<String, Timestamp>;

impl RejectStore {
    pub(crate) async fn keep_expiring(&self, retention: Duration, expired: &Counter) -> Infallible {
        let mut times = Times::new();
        loop {
            let cutoff = self.table.now().saturating_sub(retention);
            if let Err(error) = self.expire(cutoff, &mut times, expired).await {
                tracing::warn!("cannot delete all old rejects: {error}");
            }
            tokio::time::sleep((retention / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    /// One record that cannot be read does not keep the others.
    async fn expire(
        &self,
        cutoff: Timestamp,
        times: &mut Times,
        expired: &Counter,
    ) -> Result<(), FileError> {
        let paths = self.table.list_side(FOLDER).await?;
        let (known, mut outcome) = (std::mem::take(times), Ok(()));
        for path in paths {
            let kept = match known.get(&path) {
                Some(&time) if time >= cutoff => Ok(Some(time)),
                _ => self.expire_record(&path, cutoff, expired).await,
            };
            match kept {
                Ok(kept) => times.extend(kept.map(|time| (path, time))),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// Returns the record's time if it stays.
    async fn expire_record(
        &self,
        path: &str,
        cutoff: Timestamp,
        expired: &Counter,
    ) -> Result<Option<Timestamp>, FileError> {
        let record = match self.get(path).await? {
            Some(record) if record.time < cutoff => record,
            young => return Ok(young.map(|record| record.time)),
        };
        self.table.delete_side(path).await?;
        let arrived = self.table.claimed(claim_key(&self.keys, &record.origin.id));
        let lost = record.rows.iter().filter(|row| !arrived.contains(row.row));
        expired.inc_by(lost.count() as u64);
        Ok(None)
    }
}
