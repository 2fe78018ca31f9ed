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

use headrace_formats::ExactSum;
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
    exact: ExactSum,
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
        ExactSum::MAX_HEAP_BYTES + self.running.capacity() * size_of::<f64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
