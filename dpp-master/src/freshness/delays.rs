//! A histogram of how long rows took to reach a trainer.

use crate::recent::plausible;

/// In seconds.
#[rustfmt::skip]
const BOUNDS: [f64; 20] = [
    0.05, 0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.5, 5.0, 10.0, 30.0, 60.0, 150.0, 300.0, 600.0, 1800.0,
    3600.0, 21_600.0, 86_400.0, f64::INFINITY,
];

#[derive(Clone, Debug, Default)]
pub struct Delays {
    pub sum: f64,
    counts: [u64; BOUNDS.len()],
}

impl Delays {
    pub fn observe(&mut self, seconds: f64) {
        let seconds = plausible(seconds);
        self.sum += seconds;
        self.counts[BOUNDS.partition_point(|&bound| bound < seconds)] += 1;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Each bucket's upper bound, and the count in it alone.
    pub fn buckets(&self) -> Vec<(f64, u64)> {
        BOUNDS.into_iter().zip(self.counts).collect()
    }
}
