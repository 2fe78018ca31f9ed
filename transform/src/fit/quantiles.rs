//! Quantile borders from a uniform sample of fixed size.
//!
//! The sample is the values with the lowest hashes of their place in the table, so it is the same on
//! every run. It is every value, and the borders exact, up to [`SAMPLE_SIZE`] values.

use super::artifact::Fitted;

const SAMPLE_SIZE: usize = 1 << 17;

#[derive(Debug)]
pub(super) struct Quantiles {
    buckets: usize,
    sample: Vec<(u64, f64)>,
    /// No value with a higher hash can be in the sample any more.
    highest: u64,
}

impl Quantiles {
    /// The most memory that one of these takes.
    pub const BYTES: usize = 2 * SAMPLE_SIZE * size_of::<(u64, f64)>();

    pub fn new(buckets: usize) -> Self {
        Self {
            buckets,
            sample: Vec::new(),
            highest: u64::MAX,
        }
    }

    pub fn add(&mut self, hash: u64, value: f64) {
        if hash <= self.highest {
            self.sample.push((hash, value));
            if self.sample.len() == 2 * SAMPLE_SIZE {
                self.trim();
            }
        }
    }

    fn trim(&mut self) {
        if self.sample.len() > SAMPLE_SIZE {
            self.highest = self
                .sample
                .select_nth_unstable_by_key(SAMPLE_SIZE - 1, |&(hash, _)| hash)
                .1
                .0;
            self.sample.truncate(SAMPLE_SIZE);
        }
    }

    /// Border i is the least value with i / buckets of the sample at or below it.
    pub fn finish(&mut self) -> Option<Fitted> {
        self.trim();
        self.sample.sort_unstable_by(|a, b| a.1.total_cmp(&b.1));
        let border = |i: usize| self.sample[(i * self.sample.len()).div_ceil(self.buckets) - 1].1;
        (!self.sample.is_empty()).then(|| Fitted::Borders((1..self.buckets).map(border).collect()))
    }
}
