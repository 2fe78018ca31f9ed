//! Chooses the rows of one block or several, and puts them in stream order.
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
use crate::output::{ChosenRows, PickedRows, dense};
use crate::simd::{Mask, Pick};
use crate::types::{Kind, Shape, Type};
use crate::{TransformError, simd};

/// The rows that a job keeps, of one block or of several consecutive ones.
#[derive(Clone, Debug)]
pub struct Selection {
    /// One bit for each row of the blocks.
    pub(crate) kept: BooleanBuffer,
    /// The kept rows, in stream order.
    pub(super) rows: ScalarBuffer<u32>,
    pub(super) is_shuffled: bool,
    pub(super) positions: ScalarBuffer<i64>,
    pub(super) sample_weights: ScalarBuffer<f32>,
    /// For each block, how many rows it keeps, and those that it leaves out.
    blocks: Vec<(usize, RowCounts)>,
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
            blocks: vec![(rows, RowCounts::default())],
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

    pub(crate) fn chosen(&self) -> ChosenRows {
        ChosenRows::new(self.rows.clone(), &self.kept, self.is_shuffled)
    }

    pub fn counts(&self) -> RowCounts {
        let add = |sum: RowCounts, (_, block): &(usize, RowCounts)| RowCounts {
            filtered: sum.filtered + block.filtered,
            unlabelled: sum.unlabelled + block.unlabelled,
            sampled_out: sum.sampled_out + block.sampled_out,
        };
        self.blocks.iter().fold(RowCounts::default(), add)
    }

    /// For each block, how many rows it keeps, and those that it leaves out.
    pub fn blocks(&self) -> &[(usize, RowCounts)] {
        &self.blocks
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

/// The rows that have passed every rule so far.
struct Sieve<'a> {
    kept: BooleanBuffer,
    block_rows: &'a [usize],
    blocks: Vec<(usize, RowCounts)>,
}

impl<'a> Sieve<'a> {
    fn new(rows: usize, block_rows: &'a [usize]) -> Self {
        let whole = |&rows| (rows, RowCounts::default());
        Self {
            kept: BooleanBuffer::new_set(rows),
            block_rows,
            blocks: block_rows.iter().map(whole).collect(),
        }
    }

    /// Keeps only the rows that `pass`, and counts the others under `cause`.
    fn narrow(&mut self, pass: &BooleanBuffer, cause: fn(&mut RowCounts) -> &mut u64) {
        if pass.count_set_bits() == pass.len() {
            return;
        }
        self.kept &= pass;
        let mut start = self.kept.offset();
        for (&rows, (kept, left_out)) in self.block_rows.iter().zip(&mut self.blocks) {
            let left = self.kept.inner().count_set_bits_offset(start, rows);
            *cause(left_out) += (*kept - left) as u64;
            (*kept, start) = (left, start + rows);
        }
    }
}

pub(crate) fn positions(batch: &RecordBatch) -> Result<ScalarBuffer<i64>, TransformError> {
    let column = graph::column_named(batch, POSITION)?;
    Ok(graph::read(column, POSITION, Type::new(Kind::Int64, Shape::Single))?.item_ids())
}

impl Plan {
    /// Chooses among the rows of one block, which has [`select_columns`](Self::select_columns) and
    /// is in position order.
    pub fn select(&self, block: &RecordBatch) -> Result<Selection, TransformError> {
        self.select_blocks(block, &[block.num_rows()])
    }

    /// As [`select`](Self::select) on each of several blocks, which lie one after another in `batch`
    /// and have `block_rows` rows. A shuffle stays within each.
    pub fn select_blocks(
        &self,
        batch: &RecordBatch,
        block_rows: &[usize],
    ) -> Result<Selection, TransformError> {
        let (job, rules, graph) = (&self.job, &self.rules, &self.graph);
        let total = (block_rows.iter()).try_fold(0usize, |sum, &rows| sum.checked_add(rows));
        if total != Some(batch.num_rows()) {
            return Err(TransformError::Input(format!(
                "the blocks' rows do not add up to the {} that were given",
                batch.num_rows()
            )));
        }
        let positions = positions(batch)?;
        let mut sieve = Sieve::new(batch.num_rows(), block_rows);

        if let Some(filter) = &rules.filter {
            let inputs = graph.collect(batch, &sieve.kept, &filter.inputs)?;
            let passed = (filter.condition.holds(&inputs, batch.num_rows()))
                .map_err(|overflow| TransformError::Value(format!("filter: {overflow}")))?;
            sieve.narrow(&passed, |counts| &mut counts.filtered);
        }
        if let (Some(split), Some(step)) = (&job.split, rules.split_key) {
            let key = graph.collect(batch, &sieve.kept, &[step])?.remove(0);
            let mut held_out = Draw::Split.within(&key.item_ids(), split.holdout, split.seed);
            if let Some(nulls) = key.item_nulls() {
                held_out &= nulls.inner();
            }
            let wanted = if split.part == SplitPart::Holdout {
                held_out
            } else {
                !&held_out
            };
            sieve.narrow(&wanted, |counts| &mut counts.sampled_out);
        }
        if let Some(sample) = job.sample {
            let drawn = Draw::Sample.within(&positions, sample.rate, sample.seed);
            sieve.narrow(&drawn, |counts| &mut counts.sampled_out);
        }
        let labels = graph.collect(batch, &sieve.kept, &rules.labels)?;
        let labels: Vec<_> = labels
            .into_iter()
            .map(|label| dense::labels(label, &PickedRows::new(None)))
            .collect();
        let present = labels
            .iter()
            .map(|label| simd::test(label, |value| !value.is_nan()));
        if let Some(labelled) = present.reduce(|a, b| &a | &b) {
            sieve.narrow(&labelled, |counts| &mut counts.unlabelled);
        }
        let negatives = job
            .downsample
            .as_ref()
            .zip(rules.negatives_by.map(|label| &labels[label]));
        if let Some((downsample, label)) = negatives {
            let drawn = Draw::Downsample.within(&positions, downsample.rate, downsample.seed);
            let wanted = &drawn | &simd::test(label, |value| value != 0.0);
            sieve.narrow(&wanted, |counts| &mut counts.sampled_out);
        }

        let Sieve { kept, blocks, .. } = sieve;
        let in_order = Pick::kept(Mask::new(&kept));
        let mut rows = in_order.of(Vec::from_iter(0..kept.len() as u32).into());
        let positions = match job.shuffle_seed {
            Some(seed) => {
                let counts = blocks.iter().map(|block| block.0);
                rows = order::shuffle(&rows, counts, &positions, seed).into();
                simd::gather(&positions, &rows).into()
            }
            None => in_order.of(positions),
        };
        let rate = job.sample.map_or(1.0, |sample| sample.rate);
        let weight = |&row: &u32| match negatives {
            Some((downsample, label)) if label[row as usize] == 0.0 => {
                (1.0 / (rate * downsample.rate)) as f32
            }
            _ => (1.0 / rate) as f32,
        };
        Ok(Selection {
            positions,
            sample_weights: if self.layout.sampled {
                rows.iter().map(weight).collect()
            } else {
                Vec::new().into()
            },
            is_shuffled: job.shuffle_seed.is_some(),
            kept,
            rows,
            blocks,
        })
    }
}
