//! How much a counter has risen lately. Pure: it takes readings and their times.

use std::collections::VecDeque;
use std::time::Duration;

use headrace_table::Timestamp;

pub(super) struct Recent {
    span: Duration,
    readings: VecDeque<(Timestamp, u64)>,
}

/// For rates, which should follow the traffic within seconds.
impl Default for Recent {
    fn default() -> Self {
        Self::over(Duration::from_secs(5))
    }
}

impl Recent {
    pub fn over(span: Duration) -> Self {
        Self {
            span,
            readings: VecDeque::new(),
        }
    }

    /// The rise since the last reading that is at least the span old, or else since the first.
    pub fn rise(&mut self, now: Timestamp, total: u64) -> u64 {
        // After the clock has stepped back, later readings would never grow old.
        self.readings.retain(|&(time, _)| time < now);
        self.readings.push_back((now, total));
        while (self.readings.get(1)).is_some_and(|&(time, _)| now.since(time) >= self.span) {
            self.readings.pop_front();
        }
        total - self.readings[0].1
    }

    pub fn per_second(&mut self, now: Timestamp, total: u64) -> f64 {
        match self.rise(now, total) {
            0 => 0.0,
            rise => rise as f64 / now.since(self.readings[0].0).as_secs_f64(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_counts_until_it_is_older_than_the_span() {
        let mut recent = Recent::over(Duration::from_secs(2));
        let readings = [(0, 5), (1, 105), (2, 105), (3, 105), (1, 105)];
        let rates = readings.map(|(s, total)| recent.per_second(Timestamp(s * 1_000_000), total));
        assert_eq!(rates, [0.0, 100.0, 50.0, 0.0, 0.0]);
    }
}
