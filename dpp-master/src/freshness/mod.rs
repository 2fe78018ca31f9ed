//! How old each job's data is, and why. Pure: it is given the time. `docs/freshness.md` defines lag.

mod ages;
mod comeback;
mod delays;
mod drought;
mod gap;
mod job;
mod lag;
mod rank;
mod signs;
mod steps;
#[cfg(test)]
mod tests;
mod time_use;

use std::collections::BTreeMap;
use std::time::Duration;

use headrace_proto::v1::{JobSpec, ProgressRequest, RowCounts, RunMember};
use headrace_table::stages::Demand;
use headrace_table::{ColumnId, Position, Timestamp};

pub use self::ages::{Ages, BlockTimes};
pub use self::delays::Delays;
pub use self::job::{Job, SavedJob, Unread};
pub use self::lag::Upstream;
use self::rank::Rank;
pub use self::signs::Signs;
use crate::JobState;

/// Names are metric labels, so both their number and their length are bounded.
const MAX_JOBS: usize = 1000;
const MAX_NAME_BYTES: usize = 256;
const FINISHED_SHOWN_FOR: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Jobs {
    pub by_name: BTreeMap<String, Job>,
}

impl Jobs {
    /// `head` is the position that follows the table's last row.
    pub fn hear(
        &mut self,
        member: &RunMember,
        progress: &ProgressRequest,
        head: Position,
        now: Timestamp,
    ) {
        let name = &progress.job_name;
        let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        let job = self.by_name.entry(name.to_owned());
        job.or_insert_with(|| Job::new(now))
            .hear(member, progress, head, now);
    }

    /// Notes how many rows a reader gets from the blocks that it is given.
    pub fn plan<'a>(
        &mut self,
        reader: &str,
        counts: impl Iterator<Item = &'a RowCounts>,
        now: Timestamp,
    ) {
        if let Some(rank) = self.rank(reader) {
            counts.for_each(|counts| rank.drought.observe(counts, now));
        }
    }

    /// Notes which columns and operators a reader asks for.
    pub fn note_job(&mut self, reader: &str, job: &JobSpec) {
        if let Some(rank) = self.rank(reader) {
            rank.columns.clear();
            (rank.columns).extend(job.columns.iter().map(|&id| ColumnId(id)));
            rank.operators.clone_from(&job.operators);
        }
    }

    /// Notes whether a reader is waiting for a derived column. Call it before [`hear`](Self::hear).
    pub fn note_wait(&mut self, reader: &str, awaits_fill: impl FnOnce(&[ColumnId]) -> bool) {
        if let Some(rank) = self.rank(reader) {
            rank.awaits_fill = awaits_fill(&rank.columns);
        }
    }

    fn rank(&mut self, reader: &str) -> Option<&mut Rank> {
        let mut jobs = self.by_name.values_mut();
        jobs.find_map(|job| job.ranks.get_mut(reader))
    }

    /// Brings back a job that an earlier master knew, unless its ranks have already done so.
    pub fn restore(&mut self, saved: &SavedJob, now: Timestamp) {
        let job = self.by_name.entry(saved.name.clone());
        job.or_insert_with(|| Job::new(now)).restore(saved);
    }

    /// Whether the reader's splits should go ahead of backfills'.
    pub fn is_urgent(&self, reader: &str) -> bool {
        self.by_name.values().any(|job| job.is_urgent(reader))
    }

    /// What the jobs that are waiting for rows ask of the compactors.
    pub fn demand(&self, now: Timestamp) -> Option<Demand> {
        let ranks = self.by_name.values().flat_map(|job| job.live(now));
        (ranks.filter_map(|rank| rank.demand(now))).reduce(Demand::and)
    }

    /// The first row that retention must keep for the jobs that are running.
    pub fn needed_from(&self, now: Timestamp) -> Option<Position> {
        let jobs = self.by_name.values();
        jobs.filter_map(|job| job.needed_from(now)).min()
    }

    /// Drops ranks that others have replaced, and jobs that need no longer be shown.
    pub fn review(&mut self, now: Timestamp) {
        self.by_name.retain(|_, job| {
            job.review(now);
            job.state(now) != JobState::Finished || now.since(job.last_seen()) < FINISHED_SHOWN_FOR
        });
        let excess = self.by_name.len().saturating_sub(MAX_JOBS);
        if excess == 0 {
            return;
        }
        let mut stopped: Vec<_> = (self.by_name.iter())
            .filter(|(_, job)| job.state(now) != JobState::Running)
            .map(|(name, job)| {
                let is_gone = job.state(now) == JobState::Gone;
                (is_gone, job.sla.is_some(), job.last_seen(), name.clone())
            })
            .collect();
        stopped.sort_unstable();
        for (.., name) in stopped.into_iter().take(excess) {
            tracing::warn!("there are over {MAX_JOBS} jobs, so {name:?} is no longer shown");
            self.by_name.remove(&name);
        }
    }
}
