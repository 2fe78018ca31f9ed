//! How stale one follower's weights are, and whose doing that is.
//!
//! An event gets into served weights in three moves: the trainer reads it, the trainer saves, and
//! the follower refreshes. The lag is the job's own, plus the time that the other two have taken.

use std::collections::BTreeMap;
use std::time::Duration;

use headrace_table::{Position, Timestamp};

use super::follower::Follower;
use crate::freshness::Jobs;
use crate::status::unix_seconds;
use crate::{FollowerStatus, JobState, JobStatus, ModelDelay, Sla};

/// Stands in for the SLA of a model that has none, where a trainer is given time to save.
const USUAL_PATIENCE: Duration = Duration::from_secs(60);

/// What the table says of weights that were trained up to some row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rows {
    /// When that row was accepted.
    pub newest_held: Option<Timestamp>,
    /// When the oldest of the later rows began to age.
    pub oldest_lacking: Option<Timestamp>,
    pub lacking: u64,
}

/// The rest of the pipeline, at one moment.
pub struct Pipeline<'a> {
    /// By the weights' last row.
    pub rows: &'a BTreeMap<Option<Position>, Rows>,
    pub jobs: &'a Jobs,
    /// Of `jobs`, in the order of their names.
    pub statuses: &'a [JobStatus],
    pub head: Position,
    pub last_event: Option<Timestamp>,
    /// The age of the oldest event that is not yet in the table.
    pub upstream: Duration,
}

pub(super) struct Staleness {
    rows: Rows,
    pub lag: Duration,
    cause: Option<ModelDelay>,
    /// None if the model has no SLA.
    pub sla: Option<Sla>,
    /// The `saving` part of the lag, plus the trainer's pause since.
    unsaved_for: Duration,
}

impl Pipeline<'_> {
    pub(super) fn staleness(
        &self,
        follower: &Follower,
        sla: Option<Duration>,
        now: Timestamp,
    ) -> Staleness {
        let rows = (self.rows.get(&follower.position()).copied()).unwrap_or_default();
        let mut lacking_since = rows.oldest_lacking.unwrap_or(now);
        if follower.weights.is_none() {
            lacking_since = lacking_since.max(follower.first_seen);
        }
        let waited = now.since(lacking_since);
        let job = follower.job().and_then(|name| {
            let at = (self.statuses).binary_search_by(|status| status.name.as_str().cmp(name));
            Some(&self.statuses[at.ok()?])
        });
        let training = match job {
            Some(job) if job.state != JobState::Finished => {
                Duration::try_from_secs_f64(job.lag_seconds).unwrap_or_default()
            }
            Some(finished) if finished.position < self.head => waited,
            _ => self.upstream,
        };
        let patience = sla.unwrap_or(USUAL_PATIENCE);
        let (unsaved, paused) = self.unsaved(follower, lacking_since, patience, now);
        let refreshing = now.since(follower.refreshed).min(waited);
        // While a follower does not look, nobody knows whether there is a checkpoint to find.
        let saving = unsaved.saturating_sub(refreshing);
        let lag = (training.saturating_add(saving + refreshing)).min(waited.max(training));
        // A backfill excuses only the training. Its lag would otherwise hide the other two parts.
        let is_backfill = job.is_some_and(|job| job.sla == Some(Sla::CatchingUp));
        let is_held_up = sla.is_some_and(|sla| saving + refreshing > sla);
        let blamed_training = match is_backfill && is_held_up {
            true => Duration::ZERO,
            false => training,
        };
        let judge = |sla| {
            if lag <= sla {
                Sla::Ok
            } else if is_backfill && !is_held_up && follower.is_running(now) {
                Sla::CatchingUp
            } else {
                Sla::Breached
            }
        };
        let parts = [
            (refreshing, ModelDelay::Refreshing),
            (saving, ModelDelay::Saving),
            (blamed_training, ModelDelay::Training),
        ];
        let largest = parts.into_iter().max_by_key(|&(part, _)| part);
        Staleness {
            rows,
            lag,
            cause: largest.map(|(_, cause)| cause).filter(|_| !lag.is_zero()),
            sla: sla.map(judge),
            unsaved_for: match follower.weights {
                Some(_) if rows.lacking == 0 => Duration::ZERO,
                Some(_) => {
                    saving + paused.map_or(Duration::ZERO, |at| follower.refreshed.since(at))
                }
                None => now.since(follower.first_seen),
            },
        }
    }

    /// For how long the trainer has been learning rows that the follower's weights lack, and when
    /// it last did so, if that figure stops there.
    fn unsaved(
        &self,
        follower: &Follower,
        lacking_since: Timestamp,
        patience: Duration,
        now: Timestamp,
    ) -> (Duration, Option<Timestamp>) {
        let Some(weights) = &follower.weights else {
            return (now.since(lacking_since), None);
        };
        let Some(job) = follower.job().and_then(|name| self.jobs.by_name.get(name)) else {
            // With no trainer to watch, the stream is taken to be quiet if it paused about when the
            // weights were saved.
            let last_event = self.last_event.unwrap_or(now);
            return match last_event.since(weights.saved_at) <= patience {
                true => (
                    last_event.since(lacking_since),
                    Some(last_event.max(weights.saved_at)),
                ),
                false => (now.since(lacking_since), None),
            };
        };
        let first_lacking = weights.position.map_or(0, |last| last.0.saturating_add(1));
        if job.cursor().0 <= first_lacking {
            return (Duration::ZERO, None);
        }
        let from = weights.saved_at.max(lacking_since);
        let paused = job.steps.last().unwrap_or(from).max(from);
        (job.steps.span_after(from, patience, now), Some(paused))
    }
}

impl Staleness {
    pub fn status(&self, follower: &Follower, now: Timestamp) -> FollowerStatus {
        let weights = follower.weights.as_ref();
        FollowerStatus {
            id: follower.id.clone(),
            state: follower.state(now),
            checkpoint: weights.map(|weights| weights.checkpoint),
            saved_at: weights.map(|weights| unix_seconds(weights.saved_at)),
            position: follower.position(),
            age_seconds: (self.rows.newest_held).map(|time| now.since(time).as_secs_f64()),
            lag_seconds: self.lag.as_secs_f64(),
            cause: self.cause,
            rows_behind: self.rows.lacking,
            unsaved_seconds: self.unsaved_for.as_secs_f64(),
            last_refresh: unix_seconds(follower.refreshed),
            error: follower.error.clone(),
            last_seen: unix_seconds(follower.seen),
        }
    }
}
