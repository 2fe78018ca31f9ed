//! Chooses a block's rows and puts them in stream order.
//!
//! Rules apply in this order: filter, split, sample, missing labels, down-sampling. A row that is
//! left out is counted under the first that it fails.

use arrow_array::RecordBatch;
use arrow_buffer::{BooleanBuffer, ScalarBuffer};
use serde::{Deserialize, Serialize};

use super::{Plan, order};
use crate::graph::{self, glob::POSITION};
use crate::job::SplitPart;
use crate::literal::Salt;
use crate::ops::hash::mix;
use crate::output::{PickedRows, dense};
use crate::types::{Kind, Shape, Type};
use crate::{TransformError, simd};

/// The rows of one block that a job keeps.
#[derive(Clone, Debug)]
pub struct Selection {
    /// One bit for each row of the block.
    pub(crate) kept: BooleanBuffer,
    /// The kept rows, in stream order.
    pub(super) rows: ScalarBuffer<u32>,
    pub(super) is_shuffled: bool,
    pub(super) positions: ScalarBuffer<i64>,
    pub(super) sample_weights: ScalarBuffer<f32>,
    counts: RowCounts,
}

/// The rows that were left out, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowCounts {
    pub filtered: u64,
    pub unlabelled: u64,
    /// By `split`, `sample` or `downsample`.
    pub sampled_out: u64,
}

impl Selection {
    /// Every row in order, with its number for a position.
    pub(crate) fn all(rows: usize) -> Self {
        Self {
            kept: BooleanBuffer::new_set(rows),
            rows: (0..rows as u32).collect(),
            is_shuffled: false,
            positions: (0..rows as i64).collect(),
            sample_weights: Vec::new().into(),
            counts: RowCounts::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The kept rows' positions, in stream order.
    pub fn positions(&self) -> &[i64] {
        &self.positions
    }

    pub fn counts(&self) -> RowCounts {
        self.counts
    }
}

/// Each kind of draw has its own salt, so that one seed used twice, or for the shuffle too, gives
/// independent choices.
#[derive(Clone, Copy)]
enum Draw {
    Sample = 1,
    Downsample = 2,
    Split = 3,
}

impl Draw {
    /// Which of `ids` fall within `share` of all ids.
    fn within(self, ids: &[i64], share: f64, seed: Salt) -> BooleanBuffer {
        let salt = mix(seed.0, self as u64);
        let limit = (share * (1u64 << 53) as f64) as u64;
        simd::test(
            ids,
            #[inline(always)]
            move |id| mix(id as u64, salt) >> 11 < limit,
        )
    }
}

/// Keeps only the rows that `pass`, and returns how many that left out.
fn narrow(kept: &mut BooleanBuffer, pass: &BooleanBuffer) -> u64 {
    let before = kept.count_set_bits();
    *kept &= pass;
    (before - kept.count_set_bits()) as u64
}

pub(crate) fn positions(batch: &RecordBatch) -> Result<ScalarBuffer<i64>, TransformError> {
    let column = graph::column_named(batch, POSITION)?;
    Ok(graph::read(column, POSITION, Type::new(Kind::Int64, Shape::Single))?.item_ids())
}

impl Plan {
    /// Chooses among the rows of one block, which has [`select_columns`](Self::select_columns) and
    /// is in position order.
    pub fn select(&self, block: &RecordBatch) -> Result<Selection, TransformError> {
        let (job, rules, graph) = (&self.job, &self.rules, &self.graph);
        let positions = positions(block)?;
        let mut kept = BooleanBuffer::new_set(block.num_rows());
        let mut counts = RowCounts::default();

        if let Some(filter) = &rules.filter {
            let inputs = graph.collect(block, &kept, &filter.inputs)?;
            let passed = (filter.condition.holds(&inputs, kept.len()))
                .map_err(|overflow| TransformError::Value(format!("filter: {overflow}")))?;
            counts.filtered = narrow(&mut kept, &passed);
        }
        if let (Some(split), Some(step)) = (&job.split, rules.split_key) {
            let key = graph.collect(block, &kept, &[step])?.remove(0);
            let mut held_out = Draw::Split.within(&key.item_ids(), split.holdout, split.seed);
            if let Some(nulls) = key.item_nulls() {
                held_out &= nulls.inner();
            }
            let wanted = if split.part == SplitPart::Holdout {
                held_out
            } else {
                !&held_out
            };
            counts.sampled_out += narrow(&mut kept, &wanted);
        }
        if let Some(sample) = job.sample {
            counts.sampled_out += narrow(
                &mut kept,
                &Draw::Sample.within(&positions, sample.rate, sample.seed),
            );
        }
        let labels = graph.collect(block, &kept, &rules.labels)?;
        let labels: Vec<_> = labels
            .into_iter()
            .map(|label| dense::labels(label, &PickedRows::new(None)))
            .collect();
        let present = labels
            .iter()
            .map(|label| simd::test(label, |value| !value.is_nan()));
        if let Some(labelled) = present.reduce(|a, b| &a | &b) {
            counts.unlabelled = narrow(&mut kept, &labelled);
        }
        let negatives = job
            .downsample
            .as_ref()
            .zip(rules.negatives_by.map(|label| &labels[label]));
        if let Some((downsample, label)) = negatives {
            let drawn = Draw::Downsample.within(&positions, downsample.rate, downsample.seed);
            counts.sampled_out += narrow(
                &mut kept,
                &(&drawn | &simd::test(label, |value| value != 0.0)),
            );
        }

        let mut rows = Vec::with_capacity(kept.count_set_bits());
        rows.extend(kept.set_indices_u32());
        if let Some(seed) = job.shuffle_seed {
            rows = order::shuffle(&rows, &positions, seed);
        }
        let rate = job.sample.map_or(1.0, |sample| sample.rate);
        let weight = |&row: &u32| match negatives {
            Some((downsample, label)) if label[row as usize] == 0.0 => {
                (1.0 / (rate * downsample.rate)) as f32
            }
            _ => (1.0 / rate) as f32,
        };
        Ok(Selection {
            positions: simd::gather(&positions, &rows).into(),
            sample_weights: if self.layout.sampled {
                rows.iter().map(weight).collect()
            } else {
                Vec::new().into()
            },
            is_shuffled: job.shuffle_seed.is_some(),
            kept,
            rows: rows.into(),
            counts,
        })
    }
}
