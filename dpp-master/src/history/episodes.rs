//! When each problem began and ended. Pure: it is given each status.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::body::DAY_SECONDS;
use crate::{Episode, Problem, Status};

/// Room for a breach of every job, and as many again that are over.
pub const MAX_EPISODES: usize = 2000;
const MAX_MESSAGE_BYTES: usize = 600;
/// A problem that flaps would otherwise crowd out the rest of the day.
const RETURNS_WITHIN_SECONDS: f64 = 60.0;
/// Longer than they are shown, so that a clock that jumps ahead for a moment erases none.
const KEPT_SECONDS: f64 = 3.0 * DAY_SECONDS;
const BREACH: &str = "sla_breached";

#[derive(Default, Serialize, Deserialize)]
pub struct Episodes {
    /// In the order that they were first seen.
    problems: Vec<Episode>,
}

impl Episodes {
    /// Says whether one began or ended.
    pub fn observe(&mut self, status: &Status) -> bool {
        let now = status.time;
        let lags = status.jobs.iter().map(|job| (&job.name, job.lag_seconds));
        let lags: HashMap<_, _> = lags.collect();
        let places = self.problems.iter().enumerate();
        let latest: HashMap<_, _> = places
            .map(|(at, episode)| ((episode.kind.clone(), episode.job.clone()), at))
            .collect();

        let (mut kinds, mut current, mut has_changed) = (HashSet::new(), HashSet::new(), false);
        let failing = status.problems.iter().filter(|problem| problem.fails_check);
        // Problems of one kind, such as two silent nodes, are one episode.
        for problem in failing.filter(|problem| kinds.insert((&problem.kind, &problem.job))) {
            let last = latest.get(&(problem.kind.clone(), problem.job.clone()));
            let at = match last {
                Some(&at) if self.problems[at].goes_on_as(problem, now) => at,
                _ => {
                    let last_ended = last.map_or(0.0, |&at| self.problems[at].until);
                    let since = problem.since.max(last_ended).min(now);
                    self.problems.push(Episode::new(problem, since));
                    self.problems.len() - 1
                }
            };
            let job = problem.job.as_ref().filter(|_| problem.kind == BREACH);
            let episode = &mut self.problems[at];
            has_changed |= !episode.ongoing;
            episode.extend(problem, job.and_then(|job| lags.get(job)).copied(), now);
            current.insert(at);
        }
        for (at, episode) in self.problems.iter_mut().enumerate() {
            if episode.ongoing && !current.contains(&at) {
                (episode.ongoing, has_changed) = (false, true);
            }
        }
        self.trim(now);
        has_changed
    }

    fn trim(&mut self, now: f64) {
        let mut excess = self.problems.len().saturating_sub(MAX_EPISODES);
        self.problems.retain(|episode| {
            let goes = !episode.ongoing && (excess > 0 || now - episode.until > KEPT_SECONDS);
            excess = excess.saturating_sub(goes.into());
            !goes
        });
        self.problems.truncate(MAX_EPISODES);
    }

    pub fn is_any_ongoing(&self) -> bool {
        self.problems.iter().any(|episode| episode.ongoing)
    }

    /// Those that go on, then the others, the latest first.
    pub fn of_the_day(&self, now: f64) -> Vec<&Episode> {
        let mut day = Vec::from_iter(self.problems.iter().rev());
        day.retain(|episode| now - episode.until < DAY_SECONDS);
        day.sort_by(|a, b| (b.ongoing.cmp(&a.ongoing)).then(b.until.total_cmp(&a.until)));
        day
    }
}

impl Episode {
    fn new(problem: &Problem, since: f64) -> Self {
        Self {
            kind: problem.kind.clone(),
            job: problem.job.clone(),
            message: String::new(),
            since,
            until: since,
            ongoing: false,
            times: 0,
            peak_lag_seconds: None,
        }
    }

    /// After a long time with no master, only the problem itself can say that it never stopped.
    fn goes_on_as(&self, problem: &Problem, now: f64) -> bool {
        now - self.until <= RETURNS_WITHIN_SECONDS || (self.ongoing && problem.since <= self.until)
    }

    fn extend(&mut self, problem: &Problem, lag: Option<f64>, now: f64) {
        self.times = self.times.saturating_add((!self.ongoing).into());
        (self.ongoing, self.since, self.until) = (true, self.since.min(now), now);
        if lag >= self.peak_lag_seconds {
            let message = &problem.message;
            self.message = message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned();
            self.peak_lag_seconds = lag;
        }
    }
}
