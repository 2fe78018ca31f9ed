//! Sums in which the past fades, so that a ratio of two of them describes the last few seconds.

use std::time::Duration;

/// What happened this long ago counts for 1/e.
const MEMORY: Duration = Duration::from_secs(5);

/// The weight that is left to the past once `elapsed` has gone by.
pub fn fade(elapsed: Duration) -> f64 {
    (-elapsed.div_duration_f64(MEMORY)).exp()
}

/// `part / whole`, or 0 of nothing.
pub fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// A figure from outside, made safe to add up.
pub fn plausible(figure: f64) -> f64 {
    if figure.is_finite() {
        figure.clamp(0.0, 1e15)
    } else {
        0.0
    }
}

/// How fast a counter has been rising.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rate {
    last: Option<f64>,
    rise: f64,
    seconds: f64,
}

impl Rate {
    /// Takes the counter's value, `elapsed` after the last. One that fell has started again.
    pub fn observe(&mut self, counter: f64, elapsed: Duration) {
        if let Some(last) = self.last.replace(counter) {
            self.rise = self.rise * fade(elapsed) + (counter - last).max(0.0);
            self.seconds = self.seconds * fade(elapsed) + elapsed.as_secs_f64();
        }
    }

    pub fn per_second(&self) -> f64 {
        ratio(self.rise, self.seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_right_at_once_and_fades_when_the_counter_stops_or_restarts() {
        let (mut rate, second) = (Rate::default(), Duration::from_secs(1));
        rate.observe(1000.0, second);
        assert_eq!(rate.per_second(), 0.0);
        rate.observe(1050.0, second);
        assert_eq!(rate.per_second(), 50.0);
        (0..30).for_each(|_| rate.observe(0.0, second));
        assert!((0.0..0.1).contains(&rate.per_second()));
    }
}
