//! The sum of the floats in a window that slides. Pure.
//!
//! Floats are added in the order in which they were accepted. Rounding makes that sum depend on
//! where it starts, so a value cannot be taken out again: there is a running sum for each of the
//! next accept times at which a window may start. When those are used up, the window is read again.
//!
//! That work grows with the square of the accept times, so a window with too many gets the exact
//! sum, rounded once. Either way the result depends on the window's values alone, so a rebuild
//! repeats it.

use std::collections::VecDeque;

use headrace_table::Timestamp;

/// The most accept times that a window may have for its values to be added in order.
const MOST_TIMES_IN_ORDER: usize = 200_000;
/// Each value is added to every running sum, so they should fit the processor's cache.
const MOST_RUNNING_SUMS: usize = 8_192;

#[derive(Default)]
pub(super) struct FloatSum {
    /// The sum from each of the window's first accept times on.
    running: VecDeque<f64>,
    /// How many accept times the window has.
    times: usize,
    last_added: Option<Timestamp>,
    last_removed: Option<Timestamp>,
    exact: Box<ExactSum>,
}

impl FloatSum {
    /// `max_bytes` limits the running sums.
    pub fn add(&mut self, time: Timestamp, value: f64, max_bytes: usize) {
        self.exact.add(value, 1);
        let (older, newer) = self.running.as_mut_slices();
        for sums in [older, newer] {
            sums.iter_mut().for_each(|sum| *sum += value);
        }
        if self.last_added.replace(time) != Some(time) {
            let room = (max_bytes / size_of::<f64>()).clamp(1, MOST_RUNNING_SUMS);
            if self.running.len() == self.times && self.times < room {
                self.running.push_back(value);
            }
            self.times += 1;
        }
    }

    /// Takes out one of the oldest values. All of that time must go before the next [`Self::sum`].
    pub fn remove(&mut self, time: Timestamp, value: f64) {
        self.exact.add(value, -1);
        if self.last_removed.replace(time) != Some(time) {
            self.running.pop_front();
            self.times -= 1;
        }
    }

    /// Whether it has run out of the running sums that it needs.
    pub fn is_spent(&self) -> bool {
        self.running.is_empty() && (1..=MOST_TIMES_IN_ORDER).contains(&self.times)
    }

    pub fn sum(&self) -> Option<f64> {
        match self.times > MOST_TIMES_IN_ORDER {
            true => Some(self.exact.rounded()),
            false => self.running.front().copied(),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<ExactSum>() + self.running.capacity() * size_of::<f64>()
    }
}

/// Every finite `f64` is a multiple of two to this power.
const LEAST_EXPONENT: i32 = -1_074;
const FRACTION_BITS: u32 = 52;
/// Enough 64-bit digits for the largest `f64` in those units, and one more for carries.
const DIGITS: usize = 34;

/// A fixed-point number that is wide enough to add floats without rounding.
struct ExactSum {
    /// Least significant first. Each has room to spare, so carries wait until the sum is read.
    digits: [i128; DIGITS],
    /// How many times it holds each of [`NOT_FINITE`].
    not_finite: [i64; 3],
}

const NOT_FINITE: [f64; 3] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

impl Default for ExactSum {
    fn default() -> Self {
        Self {
            digits: [0; DIGITS],
            not_finite: [0; 3],
        }
    }
}

impl ExactSum {
    fn add(&mut self, value: f64, times: i64) {
        if !value.is_finite() {
            // NaN equals nothing, and comes first.
            let kind = NOT_FINITE.iter().position(|&kind| kind == value);
            self.not_finite[kind.unwrap_or(0)] += times;
            return;
        }
        let (bits, leading_one) = (value.abs().to_bits(), 1 << FRACTION_BITS);
        let (mantissa, shift) = match (bits >> FRACTION_BITS) as usize {
            0 => (bits, 0),
            exponent => (bits % leading_one + leading_one, exponent - 1),
        };
        let shifted = u128::from(mantissa) << (shift % 64);
        let times = i128::from(if value < 0.0 { -times } else { times });
        self.digits[shift / 64] += times * i128::from(shifted as u64);
        self.digits[shift / 64 + 1] += times * (shifted >> 64) as i128;
    }

    /// The nearest `f64`.
    fn rounded(&self) -> f64 {
        let held = NOT_FINITE.into_iter().zip(self.not_finite);
        let held = held.filter_map(|(value, count)| (count > 0).then_some(value));
        if let Some(sum) = held.reduce(|sum, value| sum + value) {
            return sum;
        }
        let (sign, digits) = match self.carried(1) {
            (digits, false) => (1.0, digits),
            (_, true) => (-1.0, self.carried(-1).0),
        };
        let top = digits.iter().rposition(|&digit| digit > 0).unwrap_or(0);
        let low = top.saturating_sub(1);
        // The two top digits hold more bits than a float. The rest can only break a tie.
        let rest = digits[..low].iter().any(|&digit| digit > 0);
        let leading =
            u128::from(digits[low + 1]) << 64 | u128::from(digits[low]) | u128::from(rest);
        // In two steps, since the power itself may be too small for a normal float.
        let half_power = (64 * low as i32 + LEAST_EXPONENT) / 2;
        let half_scale = f64::from_bits(((half_power + 1_023) as u64) << FRACTION_BITS);
        sign * leading as f64 * half_scale * half_scale
    }

    /// The digits of `sign` times the sum, and whether that is negative.
    fn carried(&self, sign: i128) -> ([u64; DIGITS], bool) {
        let mut carry = 0;
        let digits = self.digits.map(|digit| {
            let sum = sign * digit + carry;
            carry = sum >> 64;
            sum as u64
        });
        (digits, carry < 0)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn exact(values: &[f64]) -> f64 {
        let mut sum = ExactSum::default();
        values.iter().for_each(|&value| sum.add(value, 1));
        sum.rounded()
    }

    #[test]
    fn the_exact_sum_of_two_floats_is_what_the_processor_gives() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            // Exponents that are close together, so that the mantissas overlap.
            let a: u64 = random.random::<u64>() >> (random.random_range(0..2) * 11);
            let b = a ^ (random.random::<u64>() & (1 << 63 | u64::MAX >> 6));
            let (a, b) = (f64::from_bits(a), f64::from_bits(b));
            let sum = exact(&[1e300, a, -1e300, b]);
            assert!(
                sum == a + b || sum.is_nan() && (a + b).is_nan(),
                "{a:e} + {b:e}"
            );
        }
        let half_step = f64::EPSILON / 2.0;
        assert_eq!(exact(&[1.0, half_step]), 1.0);
        assert_eq!(exact(&[1.0, half_step, 1e-300]), 1.0 + f64::EPSILON);
        assert_eq!(exact(&[f64::MAX, f64::MAX]), f64::INFINITY);
        assert_eq!(exact(&[f64::NEG_INFINITY, 1.0]), f64::NEG_INFINITY);
        assert!(exact(&[f64::NEG_INFINITY, f64::INFINITY]).is_nan());
    }

    #[test]
    fn a_window_is_added_in_order_unless_it_has_too_many_accept_times() {
        let most = MOST_TIMES_IN_ORDER;
        let values = [&[f64::NAN][..], &vec![0.1; most + 1]].concat();
        let in_order = |values: &[f64]| values.iter().fold(0.0, |sum, value| sum + value);
        let mut sum = FloatSum::default();
        for (time, &value) in (0..).zip(&values) {
            sum.add(Timestamp(time), value, 3 * size_of::<f64>());
        }
        assert!(sum.sum().unwrap().is_nan());
        sum.remove(Timestamp(0), values[0]);
        assert_eq!(sum.sum(), Some(0.1 * (most + 1) as f64));
        assert_ne!(sum.sum(), Some(in_order(&values[1..])));
        sum.remove(Timestamp(1), values[1]);
        assert_eq!(sum.sum(), Some(in_order(&values[2..])));
        assert!(!sum.is_spent());
        sum.remove(Timestamp(2), values[2]);
        assert!(sum.is_spent());
    }
}
