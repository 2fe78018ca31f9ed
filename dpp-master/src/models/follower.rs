//! What one follower last said of itself. It is stored as it stands, to outlive the master.

use std::time::Duration;

use headrace_proto::v1::ReportModelRequest;
use headrace_table::{Position, Timestamp};
use serde::{Deserialize, Serialize};

use crate::NodeState;
use crate::recent::plausible;

pub const SILENCE: Duration = Duration::from_secs(5);
const MAX_JOB_NAME_BYTES: usize = 256;
const MAX_ERROR_BYTES: usize = 400;
/// Keeps a figure from outside far from the ends of a timestamp's range.
const LONGEST_WAIT: Duration = Duration::from_secs(10 * 366 * 86_400);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Follower {
    pub id: String,
    pub(super) sla: Option<Duration>,
    pub(super) weights: Option<Weights>,
    pub(super) refreshed: Timestamp,
    /// It matters only while the follower runs, and then comes again with each report.
    #[serde(skip)]
    pub(super) error: Option<String>,
    pub(super) first_seen: Timestamp,
    pub(super) seen: Timestamp,
    pub(super) has_left: bool,
    /// Whether it has taken the place of one that stopped.
    pub(super) has_replaced: bool,
    /// As of when it was saved.
    pub was_running: bool,
    /// When this master read of it, if it was running and has yet to report to this master.
    #[serde(skip)]
    pub(super) restored: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Weights {
    /// Empty if the checkpoint does not say.
    pub job: String,
    pub checkpoint: u64,
    pub position: Option<Position>,
    pub saved_at: Timestamp,
}

impl Follower {
    pub(super) fn new(report: &ReportModelRequest, now: Timestamp) -> Self {
        let mut follower = Self {
            id: report.follower.clone(),
            first_seen: now,
            ..Self::default()
        };
        follower.hear(report, now);
        follower
    }

    pub(super) fn hear(&mut self, report: &ReportModelRequest, now: Timestamp) {
        let cut = |text: &str, bytes| text[..text.floor_char_boundary(bytes)].to_owned();
        let sla = report.freshness_sla_seconds;
        self.sla = sla.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        self.weights = report.weights.as_ref().map(|weights| {
            let mut saved_at = Timestamp(weights.saved_at.max(0));
            // A trainer's fast clock must not make old weights look ever new.
            if saved_at > now {
                let known = self.weights.as_ref();
                let same = known.filter(|known| known.checkpoint == weights.checkpoint);
                saved_at = same.map_or(now, |same| same.saved_at);
            }
            Weights {
                job: cut(&weights.job_name, MAX_JOB_NAME_BYTES),
                checkpoint: weights.checkpoint,
                position: weights.position.map(Position),
                saved_at,
            }
        });
        let since_refresh = Duration::from_secs_f64(plausible(report.seconds_since_refresh));
        self.refreshed = now.saturating_sub(since_refresh.min(LONGEST_WAIT));
        self.error = (!report.error.is_empty()).then(|| cut(&report.error, MAX_ERROR_BYTES));
        (self.seen, self.has_left, self.restored) = (now, report.leaving, None);
    }

    pub(super) fn restored(self, now: Timestamp) -> Self {
        Self {
            restored: self.was_running.then_some(now),
            ..self
        }
    }

    /// Takes what only an earlier master could know of it.
    pub(super) fn recall(&mut self, saved: &Self) {
        (self.first_seen, self.has_replaced) = (saved.first_seen, saved.has_replaced);
    }

    /// After a restart of the master, a follower gets as long to find it as it may be silent.
    pub(super) fn is_running(&self, now: Timestamp) -> bool {
        !self.has_left && now.since(self.restored.unwrap_or(self.seen)) <= SILENCE
    }

    pub(super) fn state(&self, now: Timestamp) -> NodeState {
        match (self.has_left, self.is_running(now)) {
            (true, _) => NodeState::Left,
            (false, true) => NodeState::Up,
            (false, false) => NodeState::Silent,
        }
    }

    pub(super) fn position(&self) -> Option<Position> {
        self.weights.as_ref()?.position
    }

    pub(super) fn job(&self) -> Option<&str> {
        Some(self.weights.as_ref()?.job.as_str()).filter(|job| !job.is_empty())
    }
}
