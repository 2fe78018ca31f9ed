//! All that is kept of one feature in one set of rows.

use super::distinct::{Collisions, Distinct};
use super::feature::{Feature, Observed};
use super::frequencies::Frequencies;
use super::numbers::{Numbers, beyond_chance};
use super::summary::{Histogram, Summary};
use crate::ops::hash::mix;

/// The parts that its feature does not need stay empty.
#[derive(Clone, Debug, Default)]
pub(super) struct Sketch {
    rows: u64,
    null_rows: u64,
    numbers: Numbers,
    lengths: Numbers,
    ids: Distinct,
    frequencies: Frequencies,
    looked_up: u64,
    unknown: u64,
    collisions: Collisions,
}

impl Sketch {
    pub fn most_bytes(feature: &Feature) -> usize {
        let parts = [
            (feature.has_numbers(), Numbers::MOST_BYTES),
            (feature.has_lengths, Numbers::MOST_BYTES),
            (feature.has_ids(), Distinct::<()>::MOST_BYTES),
            (feature.has_ids(), Frequencies::MOST_BYTES),
            (feature.is_hashed(), Collisions::MOST_BYTES),
        ];
        let needed = parts.into_iter().filter(|(is_needed, _)| *is_needed);
        size_of::<Self>() + needed.map(|(_, bytes)| bytes).sum::<usize>()
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.numbers.bytes()
            + self.lengths.bytes()
            + self.ids.bytes()
            + self.frequencies.bytes()
            + self.collisions.bytes()
    }

    /// Adds `rows` of a block. `row_hashes` has a hash of each of the block's positions.
    pub fn add(&mut self, feature: &Feature, block: &Observed, rows: &[u32], row_hashes: &[u64]) {
        self.rows += rows.len() as u64;
        for row in rows.iter().map(|&row| row as usize) {
            let items = block.items(row);
            let hash = |place: usize| (mix(row_hashes[row], place as u64) >> 32) as u32;
            let mut has_value = false;
            if let Some(numbers) = &block.numbers {
                let numbers = numbers[items.clone()].iter().enumerate();
                for (place, &number) in numbers.filter(|(_, number)| number.is_finite()) {
                    self.numbers.add(hash(place), number);
                    has_value = true;
                }
            }
            if let Some(ids) = &block.ids {
                for &id in &ids[items.clone()] {
                    self.ids.add(id);
                    self.frequencies.add(id);
                    has_value = true;
                }
            }
            self.null_rows += u64::from(!has_value);
            if feature.has_lengths {
                self.lengths.add(hash(0), items.len() as f32);
            }
            if let Some((vocabulary, first_known)) = &block.vocabulary {
                for (_, found) in vocabulary.pairs(row) {
                    self.looked_up += 1;
                    self.unknown += u64::from(found.is_none_or(|id| id < *first_known));
                }
            }
            for (id, bucket) in block.hash.iter().flat_map(|hash| hash.pairs(row)) {
                self.collisions.add(id, bucket.unwrap_or_default());
            }
        }
    }

    /// The methods below need this first.
    pub fn close(&mut self) {
        self.numbers.close();
        self.lengths.close();
    }

    pub fn summary(&self, feature: &Feature, before: Option<&Self>) -> Summary {
        Summary {
            rows: self.rows,
            null_share: share(self.null_rows, self.rows),
            quantiles: self.numbers.quantiles().filter(|_| !feature.has_ids()),
            distinct_ids: feature.has_ids().then(|| self.ids.count().round() as u64),
            list_lengths: self.lengths.quantiles(),
            oov_rate: share(self.unknown, self.looked_up),
            collision_rate: self.collisions.rate(),
            drift: before.and_then(|before| self.drift_from(before, feature)),
        }
    }

    /// The largest of the differences in null share, in values and in lists' lengths.
    pub fn drift_from(&self, before: &Self, feature: &Feature) -> Option<f64> {
        let nulls = share(self.null_rows, self.rows)? - share(before.null_rows, before.rows)?;
        let values = match feature.has_ids() {
            true => self.frequencies.drift_from(&before.frequencies),
            false => self.numbers.drift_from(&before.numbers),
        };
        let nulls = beyond_chance(nulls.abs(), self.rows, before.rows);
        Some(
            nulls
                .max(values)
                .max(self.lengths.drift_from(&before.lengths)),
        )
    }

    pub fn histogram(&self, before: &Self) -> Option<Histogram> {
        Numbers::histogram(&before.lengths, &self.lengths, true)
            .or_else(|| Numbers::histogram(&before.numbers, &self.numbers, false))
    }
}

fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}
