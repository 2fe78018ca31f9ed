//! Splits a lag among the stages.
//!
//! A stage's part is what it adds: the age of the oldest event that has not passed it, less the same
//! for the stage before. So the parts add up to the lag, and a stuck stage's part is the one that grows.

use std::time::Duration;

use headrace_table::Timestamp;

use crate::{LagByStage, PipelineStage};

/// The age of the oldest event that each stage keeps from the table.
#[derive(Clone, Copy, Debug, Default)]
pub struct Upstream {
    pub spool: Duration,
    pub kafka: Duration,
    pub join: Duration,
    /// For how long the table has been unreadable. The others are as they were before that.
    pub unreadable: Duration,
    /// When the newest event was accepted.
    pub last_event: Option<Timestamp>,
}

impl LagByStage {
    /// `unread` is the age of the oldest committed row that the job has yet to pass, and `underived`
    /// of the oldest of those that lacks one of its derived columns. What `unread` adds is the
    /// trainer's, but for `workers_share` of it.
    pub(crate) fn split(
        upstream: Upstream,
        underived: Duration,
        unread: Duration,
        workers_share: f64,
    ) -> Self {
        let past_kafka = upstream.spool.max(upstream.kafka);
        let past_join = past_kafka.max(upstream.join);
        let past_table = past_join + upstream.unreadable;
        let reading = unread.saturating_sub(past_table.max(underived));
        Self {
            spool: upstream.spool.as_secs_f64(),
            kafka: (past_kafka - upstream.spool).as_secs_f64(),
            join: (past_join - past_kafka).as_secs_f64(),
            table: upstream.unreadable.as_secs_f64(),
            derive: underived.saturating_sub(past_table).as_secs_f64(),
            workers: reading.as_secs_f64() * workers_share,
            trainer: reading.as_secs_f64() * (1.0 - workers_share),
        }
    }

    pub(crate) fn slowest(&self) -> Option<PipelineStage> {
        let lagging = PipelineStage::ALL
            .into_iter()
            .filter(|&stage| self.of(stage) > 0.0);
        lagging.max_by(|&a, &b| self.of(a).total_cmp(&self.of(b)))
    }
}
