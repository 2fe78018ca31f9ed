//! All jobs that have one digest: their runs, and the splits that those share.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_proto::v1::JobSpec;

use super::demand::Reading;
use super::run::Run;
use super::splits::Splits;
use super::window::Window;
use crate::RunEnd;

pub struct Stream {
    pub job: Arc<JobSpec>,
    /// Each has at least one rank.
    pub runs: HashMap<RunKey, Run>,
    pub splits: Splits,
    /// The workers' time that it has had, on each of the scheduler's fair-share clocks.
    pub served: [Duration; 2],
}

/// The legs of a replay have one run's name, and different ends.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RunKey {
    pub run: u64,
    pub end: RunEnd,
}

impl From<&Reading<'_>> for RunKey {
    fn from(&Reading { run, end, .. }: &Reading) -> Self {
        Self { run, end }
    }
}

impl Stream {
    pub fn new(job: JobSpec) -> Self {
        Self {
            job: Arc::new(job),
            runs: HashMap::new(),
            splits: Splits::default(),
            served: [Duration::ZERO; 2],
        }
    }

    pub fn windows(&self) -> impl Iterator<Item = (&RunKey, &Window)> {
        let runs = self.runs.iter();
        runs.flat_map(|(key, run)| run.windows.values().map(move |window| (key, window)))
    }

    pub fn remove_reader(&mut self, id: &str) {
        (self.runs.values_mut()).for_each(|run| _ = run.ranks.remove(id));
        self.close_empty_runs();
    }

    /// Makes the changes that time alone brings: silent readers go, and splits come back on offer.
    pub fn review(&mut self, is_renumbered: bool, now: Instant) {
        for run in self.runs.values_mut() {
            run.review(&mut self.splits, is_renumbered, now);
        }
        self.close_empty_runs();
        self.splits.review(now);
    }

    fn close_empty_runs(&mut self) {
        let empty = self.runs.extract_if(|_, run| run.ranks.is_empty());
        empty.for_each(|(_, run)| run.close(&mut self.splits));
    }
}
