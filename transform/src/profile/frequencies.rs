//! Compares how often each id occurs in two sets of rows, in memory that does not grow with the ids.
//!
//! It is a count sketch: an id adds 1 or -1 to one bin, both chosen by its hash. Sums of squares over
//! the bins then estimate those over the ids.

use crate::ops::hash::mix;

const BINS: usize = 4096;
const SALT: u64 = 0x6672_6571_7565_6e74;
/// The bins take as much room as this many waiting ids, so a short period never needs them.
const MOST_WAITING: usize = 4 * BINS;
/// How many standard errors of the squared distance are put down to chance.
const CHANCE_ERRORS: f64 = 4.0;

#[derive(Clone, Debug, Default)]
pub(super) struct Frequencies {
    /// Each id's bin, and its sign in the lowest bit.
    waiting: Vec<u16>,
    bins: Vec<i64>,
    count: u64,
}

impl Frequencies {
    pub const MOST_BYTES: usize = 2 * MOST_WAITING + 8 * BINS;

    pub fn bytes(&self) -> usize {
        2 * self.waiting.capacity() + 8 * self.bins.capacity()
    }

    pub fn add(&mut self, id: i64) {
        self.count += 1;
        let code = (mix(id as u64, SALT) >> 32) % (2 * BINS as u64);
        self.waiting.push(code as u16);
        if self.waiting.len() == MOST_WAITING {
            self.bins = self.all_bins();
            self.waiting.clear();
        }
    }

    fn all_bins(&self) -> Vec<i64> {
        let mut bins = self.bins.clone();
        bins.resize(BINS, 0);
        for &code in &self.waiting {
            bins[usize::from(code >> 1)] += i64::from(code & 1) * 2 - 1;
        }
        bins
    }

    /// With p and q the ids' shares, `|p - q| / sqrt(|p|² + |q|²)`, less what chance explains.
    pub fn drift_from(&self, before: &Self) -> f64 {
        if self.count.min(before.count) < 2 {
            return 0.0;
        }
        let (n, m) = (self.count as f64, before.count as f64);
        let (mut ours, mut theirs, mut distance) = (0.0, 0.0, 0.0);
        for (a, b) in self.all_bins().into_iter().zip(before.all_bins()) {
            let (p, q) = (a as f64 / n, b as f64 / m);
            ours += p * p;
            theirs += q * q;
            distance += (p - q) * (p - q);
        }
        // A sample of n adds about 1/n to each sum of squares, which is all of it if no id repeats.
        let unbiased = |squares: f64, n: f64| ((squares * n - 1.0) / (n - 1.0)).clamp(0.0, 1.0);
        let (ours, theirs) = (unbiased(ours, n), unbiased(theirs, m));
        let bias = (1.0 - ours) / n + (1.0 - theirs) / m;
        let error = (1.0 / n + 1.0 / m) * (ours + theirs + 2.0 / BINS as f64).sqrt();
        let chance = CHANCE_ERRORS * error;
        match distance - bias - chance {
            ..=0.0 => 0.0,
            excess => (excess / (ours + theirs - chance).max(chance))
                .min(1.0)
                .sqrt(),
        }
    }
}
