//! Finds the share of recent rows that the most common keys have, in fixed memory.
//!
//! This is the Misra-Gries summary: a key that finds no free counter takes one off every count
//! instead. So no count is too high, and none is too low by more than 0.1% of the rows. Only the
//! counts leave this file, since reports and metrics are in the clear.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::join_key::JoinKey;
use crate::metrics::{HOT_KEYS_SHOWN, HotKeyMetrics};

const COUNTERS: usize = 1_000;
/// A key is hot if it has this many rows, and one in a hundred.
const FEWEST_HOT_ROWS: u64 = 20;
/// Rows count half as much after this time.
const HALF_LIFE: Duration = Duration::from_secs(60);

pub(super) struct HotKeys {
    counts: HashMap<JoinKey, u64, foldhash::fast::RandomState>,
    rows: u64,
    last_halved: Instant,
}

impl HotKeys {
    pub fn new() -> Self {
        Self {
            counts: HashMap::default(),
            rows: 0,
            last_halved: Instant::now(),
        }
    }

    /// Counts an event or an outcome. One with a null in its key shares it with none.
    pub fn add(&mut self, key: Option<JoinKey>) {
        self.rows += 1;
        let Some(key) = key else { return };
        *self.counts.entry(key).or_default() += 1;
        if self.counts.len() > COUNTERS {
            self.lower_counts(|count| count - 1);
        }
    }

    pub fn publish(&mut self, metrics: &HotKeyMetrics) {
        if self.last_halved.elapsed() >= HALF_LIFE {
            (self.last_halved, self.rows) = (Instant::now(), self.rows / 2);
            self.lower_counts(|count| count / 2);
        }
        let fewest = FEWEST_HOT_ROWS.max(self.rows / 100);
        let mut hottest = Vec::from_iter(self.counts.values().copied().filter(|&n| n >= fewest));
        hottest.sort_unstable_by(|a, b| b.cmp(a));
        hottest.truncate(HOT_KEYS_SHOWN);
        metrics.set(self.rows, hottest);
    }

    fn lower_counts(&mut self, lower: impl Fn(u64) -> u64) {
        self.counts.retain(|_, count| {
            *count = lower(*count);
            *count > 0
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn hot_keys_stand_out_from_any_number_of_others_and_then_fade() {
        let (mut keys, metrics) = (HotKeys::new(), HotKeyMetrics::default());
        for row in 0..100_000_u128 {
            let key = match row % 10 {
                0..3 => 0,
                3 => 1,
                _ => row,
            };
            keys.add(Some(JoinKey(key.to_le_bytes())));
            assert!(keys.counts.len() <= COUNTERS);
        }
        keys.publish(&metrics);
        let (rows, hottest) = metrics.latest();
        assert_eq!((rows, hottest.len()), (100_000, 2));
        assert!((29_900..=30_000).contains(&hottest[0]) && (9_900..=10_000).contains(&hottest[1]));

        for _ in 0..11 {
            tokio::time::advance(HALF_LIFE).await;
            keys.publish(&metrics);
        }
        assert!(metrics.latest().1.is_empty());
    }
}
