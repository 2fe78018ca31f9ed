//! When a job's trainer was taking steps. A model is judged by these, and not by the clock, because
//! a trainer saves only at a step: on a quiet stream its last few stay unsaved through no fault.

use std::time::Duration;

use headrace_table::Timestamp;

/// Steps this far apart belong to different bursts.
const PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default)]
pub struct Steps {
    /// The first and the last step of the latest burst.
    burst: Option<(Timestamp, Timestamp)>,
    /// The last step before it.
    earlier: Option<Timestamp>,
}

impl Steps {
    /// Takes `time` for the last step before those that this master has heard of, if none is known.
    pub fn assume(&mut self, time: Timestamp) {
        self.earlier.get_or_insert(time);
    }

    pub fn observe(&mut self, now: Timestamp) {
        match &mut self.burst {
            Some((_, last)) if now.since(*last) < PAUSE => *last = now,
            burst => {
                let ended = burst.replace((now, now));
                self.earlier = ended.map(|(_, last)| last).or(self.earlier);
            }
        }
    }

    pub fn last(&self) -> Option<Timestamp> {
        self.burst.map(|(_, last)| last).or(self.earlier)
    }

    /// For how long after `from` the trainer went on taking steps.
    ///
    /// A trainer that takes up work again has `patience` to save, before its pause counts too.
    pub fn span_after(&self, from: Timestamp, patience: Duration, now: Timestamp) -> Duration {
        let before = self.earlier.unwrap_or(from).since(from);
        match self.burst {
            None => before,
            Some((first, last)) if now.since(first) > patience => last.since(from),
            Some((first, last)) => (before + last.since(first)).min(last.since(from)),
        }
    }
}
