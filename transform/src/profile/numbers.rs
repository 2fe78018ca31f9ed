//! The distribution of some numbers, from a uniform sample.
//!
//! As in a fit, the sample is the values with the lowest hashes of their place in the table. It is an
//! eighth of a fit's, since a profile has one for each feature and period.

use super::SAMPLE_SIZE;
use super::summary::{Histogram, Quantiles};

const BINS: usize = 32;
/// Two samples of one distribution are further apart than this, in units of `sqrt(1/n + 1/m)`, once
/// in a hundred times.
const KOLMOGOROV_99: f64 = 1.63;

#[derive(Clone, Debug)]
pub(super) struct Numbers {
    sample: Vec<(u32, f32)>,
    /// No value with a higher hash can be in the sample any more.
    highest_hash: u32,
    count: u64,
    sum: f64,
    min: f32,
    max: f32,
}

impl Default for Numbers {
    fn default() -> Self {
        Self {
            sample: Vec::new(),
            highest_hash: u32::MAX,
            count: 0,
            sum: 0.0,
            min: f32::INFINITY,
            max: f32::NEG_INFINITY,
        }
    }
}

impl Numbers {
    pub const MOST_BYTES: usize = 2 * SAMPLE_SIZE * size_of::<(u32, f32)>();

    pub fn bytes(&self) -> usize {
        self.sample.capacity() * size_of::<(u32, f32)>()
    }

    /// `value` is finite.
    pub fn add(&mut self, hash: u32, value: f32) {
        self.count += 1;
        self.sum += f64::from(value);
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
        if hash <= self.highest_hash {
            self.sample.push((hash, value));
            if self.sample.len() == 2 * SAMPLE_SIZE {
                self.trim();
            }
        }
    }

    fn trim(&mut self) {
        if self.sample.len() > SAMPLE_SIZE {
            let (_, last, _) = (self.sample).select_nth_unstable_by_key(SAMPLE_SIZE - 1, |v| v.0);
            self.highest_hash = last.0;
            self.sample.truncate(SAMPLE_SIZE);
        }
    }

    /// The methods below need this first.
    pub fn close(&mut self) {
        self.trim();
        self.sample.sort_unstable_by(|a, b| a.1.total_cmp(&b.1));
    }

    /// Each is the least value with that share of the sample at or below it.
    pub fn quantiles(&self) -> Option<Quantiles> {
        let at = |percent: usize| self.sample[(percent * self.sample.len()).div_ceil(100) - 1].1;
        (self.count > 0).then(|| Quantiles {
            mean: self.sum / self.count as f64,
            min: self.min,
            p1: at(1),
            p25: at(25),
            p50: at(50),
            p75: at(75),
            p99: at(99),
            max: self.max,
        })
    }

    /// The Kolmogorov-Smirnov distance, less what chance explains.
    pub fn drift_from(&self, before: &Self) -> f64 {
        let (ours, theirs) = (&self.sample, &before.sample);
        let (mut i, mut j, mut widest) = (0, 0, 0.0_f64);
        while let (Some(a), Some(b)) = (ours.get(i), theirs.get(j)) {
            let value = a.1.min(b.1);
            i += ours[i..].iter().take_while(|v| v.1 <= value).count();
            j += theirs[j..].iter().take_while(|v| v.1 <= value).count();
            let gap = i as f64 / ours.len() as f64 - j as f64 / theirs.len() as f64;
            widest = widest.max(gap.abs());
        }
        beyond_chance(widest, ours.len() as u64, theirs.len() as u64)
    }

    /// From the lower of the two 1st percentiles to the higher of the 99th. A few whole numbers get a
    /// bin each.
    pub fn histogram(before: &Self, after: &Self, of_lengths: bool) -> Option<Histogram> {
        let both = || [before, after].into_iter().filter_map(Self::quantiles);
        let ends = |ends: fn(Quantiles) -> (f32, f32)| {
            let (from, to) = (both().map(ends)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
            Some((f64::from(from), f64::from(to)))
        };
        let (all, most) = (ends(|q| (q.min, q.max))?, ends(|q| (q.p1, q.p99))?);
        let is_whole = (before.sample.iter().chain(&after.sample)).all(|v| v.1.fract() == 0.0);
        let is_few = |(from, to): (f64, f64)| is_whole && to - from < 2.0 * BINS as f64;
        let (from, to, bins) = match [all, most].into_iter().find(|&ends| is_few(ends)) {
            Some((from, to)) => (from - 0.5, to + 0.5, (to - from) as usize + 1),
            None if most.0 < most.1 => (most.0, most.1, BINS),
            None => (all.0, all.1, if all.0 < all.1 { BINS } else { 1 }),
        };
        let shares = |numbers: &Self| {
            let mut counts = vec![0_u32; bins];
            for &(_, value) in &numbers.sample {
                let bin = (f64::from(value) - from) / (to - from) * bins as f64;
                counts[(bin as usize).min(bins - 1)] += 1;
            }
            let total = numbers.sample.len().max(1) as f32;
            counts.iter().map(|&count| count as f32 / total).collect()
        };
        Some(Histogram {
            of_lengths,
            from,
            to,
            before: shares(before),
            after: shares(after),
        })
    }
}

/// Takes from a `gap` between shares, in samples of `n` and `m`, as much as chance may have put there,
/// and stretches the rest so that 1 stays 1.
pub(super) fn beyond_chance(gap: f64, n: u64, m: u64) -> f64 {
    let chance = KOLMOGOROV_99 * (1.0 / n as f64 + 1.0 / m as f64).sqrt();
    if gap > chance {
        (gap - chance) / (1.0 - chance)
    } else {
        0.0
    }
}
