//! The counts, sample or sums from which one result is fitted, and how they share memory.

use arrow_buffer::BooleanBuffer;

use super::moments::Moments;
use super::quantiles::Quantiles;
use super::request::FitRequest;
use super::vocabulary::{BYTES_PER_COUNT, Vocabulary};
use crate::ops::Op;
use crate::ops::hash::mix;
use crate::series::{Series, ranges};

#[derive(Debug)]
pub(super) enum Learner {
    Moments(Moments),
    Quantiles(Quantiles),
    Vocabulary(Vocabulary),
}

/// Halves the largest vocabulary until all fit in the memory that samples leave.
pub(super) fn make_room(running: &mut [(FitRequest, Learner)], memory: usize) {
    let samples = running
        .iter()
        .filter(|(_, learner)| matches!(learner, Learner::Quantiles(_)))
        .count();
    let most_counts = memory
        .saturating_sub(samples * Quantiles::BYTES)
        .max(memory / 2)
        / BYTES_PER_COUNT;
    let mut vocabularies: Vec<&mut Vocabulary> = (running.iter_mut())
        .filter_map(|(_, learner)| match learner {
            Learner::Vocabulary(vocabulary) => Some(vocabulary),
            _ => None,
        })
        .collect();
    while vocabularies
        .iter()
        .map(|vocabulary| vocabulary.len())
        .sum::<usize>()
        > most_counts
    {
        match vocabularies
            .iter_mut()
            .max_by_key(|vocabulary| vocabulary.len())
        {
            Some(largest) if largest.len() > 1 => largest.halve(),
            _ => return,
        }
    }
}

impl Learner {
    /// `earlier` has the ids that a vocabulary begins with.
    pub fn new(op: &Op, earlier: Vec<i64>) -> Self {
        match op {
            Op::Vocabulary(options) => Self::Vocabulary(Vocabulary::new(
                options.min_count.unwrap_or(1),
                options.max_size.map_or(usize::MAX, |size| size as usize),
                earlier,
            )),
            Op::Bucketize(options) => {
                let buckets = options
                    .quantiles
                    .expect("borders that are given are not fitted");
                Self::Quantiles(Quantiles::new(buckets))
            }
            _ => Self::Moments(Moments::default()),
        }
    }

    /// Nulls, and numbers that are not finite, teach nothing.
    pub fn add(&mut self, series: Series, kept: &BooleanBuffer, positions: &[i64]) {
        let series = series.without_nulls();
        let offsets = series.offsets();
        let rows = ranges(&offsets)
            .zip(positions)
            .zip(kept)
            .filter_map(|(row, is_kept)| is_kept.then_some(row));
        if let Self::Vocabulary(vocabulary) = self {
            let mut counts = vec![0; series.values.len()];
            for item in rows.flat_map(|(items, _)| items) {
                counts[series.keys.as_ref().map_or(item, |keys| keys.get(item))] += 1;
            }
            let ids = series.values.ids();
            let counted = ids.iter().zip(counts).filter(|&(_, count)| count > 0);
            return counted.for_each(|(&id, count)| vocabulary.add(id, count));
        }
        let values = series.item_floats();
        for (items, &position) in rows {
            for (place, &value) in values[items]
                .iter()
                .enumerate()
                .filter(|(_, value)| value.is_finite())
            {
                match self {
                    // Hashed twice, so as not to follow the job's own sampling of positions.
                    Self::Quantiles(quantiles) => {
                        quantiles.add(mix(mix(position as u64, 0), place as u64), value)
                    }
                    Self::Moments(moments) => moments.add(value),
                    Self::Vocabulary(_) => unreachable!("handled above"),
                }
            }
        }
    }
}
