//! Describes the rows that a hand-over has of one span, feature by feature.

use std::ops::Range;

use headrace_table::packed::{CellKind, PackedColumn, Picks, Shape, Values};

use super::arrays::Arrays;
use super::format::{ABSENT, Feature, Input, Target};
use crate::device::features::{self, Chain, DevicePlan, Register};
use crate::device::lengths::RowLengths;
use crate::output::{ChosenRows, Unfinished, packed_numbers};
use crate::simd::Pick;
use crate::{Layout, Tensors, TransformError, types};

/// The tables that all parts add to.
pub(super) struct Tables {
    pub arrays: Arrays,
    pub features: Vec<Feature>,
    pub inputs: Vec<Input>,
}

/// What a part's tiles need of it.
pub(super) struct Part {
    /// Its `rows_bit` and `rows_width`.
    pub rows: (i64, i64),
    /// For each sparse feature.
    counters: Vec<Counter>,
    chosen: Option<ChosenRows>,
}

/// Counts a sparse feature's ids.
enum Counter {
    InStreamOrder(RowLengths),
    /// With 0 for each row that is not chosen. Without a shuffle, that spares picking the others.
    AsStored(RowLengths),
}

impl Part {
    /// How many ids `rows` have for the sparse feature `key`. There is at least one row.
    pub fn ids(&self, key: usize, rows: Range<usize>) -> usize {
        match (&self.counters[key], &self.chosen) {
            (Counter::AsStored(lengths), Some(chosen)) => lengths.total(chosen.around(&rows)),
            (Counter::AsStored(lengths) | Counter::InStreamOrder(lengths), _) => {
                lengths.total(rows)
            }
        }
    }
}

/// Where a feature's results go.
#[derive(Clone, Copy)]
struct Slot {
    target: Target,
    column: usize,
    width: usize,
}

struct Describer<'a> {
    tables: &'a mut Tables,
    /// The part's rows, among the tensors'.
    rows: Picks,
    columns: &'a [Option<PackedColumn>],
    /// Each of those that has been placed.
    placed: Vec<Option<Input>>,
    chosen: Option<&'a ChosenRows>,
    /// The chosen rows if they are shuffled, and else all that are stored.
    counted: Pick<'a>,
}

fn other_job() -> TransformError {
    TransformError::Input("these tensors belong to another job".into())
}

impl Tables {
    pub fn add_part(
        &mut self,
        layout: &Layout,
        (tensors, plan): (&Tensors, &DevicePlan),
        ranges: &[Range<usize>],
    ) -> Result<Part, TransformError> {
        let unfinished = tensors.unfinished.as_ref().map(|all| all.cut(ranges));
        let (is_unfinished, columns, chosen) = match &unfinished {
            Some(Unfinished {
                features,
                columns,
                chosen,
            }) => (&features[..], &columns[..], Some(chosen)),
            None => (&[][..], &[][..], None),
        };
        let fits = plan.features.len() == layout.dense_widths.len() + layout.sparse.len();
        if !fits || tensors.labels.len() != layout.label_names.len() {
            return Err(other_job());
        }
        let rows = match chosen.filter(|chosen| !chosen.are_all_in_order()) {
            Some(chosen) => self.arrays.place_numbers(chosen.rows()),
            None => (ABSENT, 0),
        };
        let shuffled = chosen.filter(|chosen| chosen.kept().is_none());
        let mut part = Describer {
            tables: self,
            rows: Picks::of_runs(ranges.iter().cloned()),
            columns,
            placed: vec![None; columns.len()],
            chosen,
            counted: shuffled.map_or(Pick::All, ChosenRows::pick),
        };
        let formula = |index: usize| match (is_unfinished.get(index), &plan.features[index]) {
            (Some(true), Some(feature)) => Ok(Some(&feature.formula)),
            (Some(true), None) => Err(other_job()),
            _ => Ok(None),
        };
        let slot = |target, column, width| Slot {
            target,
            column,
            width,
        };

        for (column, labels) in tensors.labels.iter().enumerate() {
            part.add_finished(
                slot(Target::Label, column, 1),
                &packed_numbers(labels),
                None,
            );
        }
        let (mut finished, mut column) = (tensors.dense.iter(), 0);
        for (index, &width) in layout.dense_widths.iter().enumerate() {
            let slot = slot(Target::Dense, column, width);
            if let Some(formula) = formula(index)? {
                part.add_unfinished(slot, formula)?;
            } else {
                let floats = finished.next().ok_or_else(other_job)?;
                part.add_finished(slot, &floats.packed_floats(tensors.len(), width), None);
            }
            column += width;
        }
        if layout.sampled {
            let weights = packed_numbers(&tensors.sample_weights);
            part.add_finished(slot(Target::SampleWeight, 0, 1), &weights, None);
        }
        let (mut finished, mut counters) = (tensors.sparse.iter(), Vec::new());
        for column in 0..layout.sparse.len() {
            let slot = slot(Target::Sparse, column, 1);
            counters.push(match formula(layout.dense_widths.len() + column)? {
                Some(formula) => {
                    part.add_unfinished(slot, formula)?;
                    part.counter_of(formula)?
                }
                None => {
                    let (ids, weights) = finished.next().ok_or_else(other_job)?.to_packed();
                    let own = part.add_finished(slot, &ids, weights);
                    Counter::InStreamOrder(RowLengths::of(&own, &Pick::All))
                }
            });
        }
        Ok(Part {
            rows,
            counters,
            chosen: chosen.cloned(),
        })
    }
}

impl<'a> Describer<'a> {
    /// Returns the part's rows of `all`.
    fn add_finished(
        &mut self,
        slot: Slot,
        all: &PackedColumn,
        weights: Option<PackedColumn>,
    ) -> PackedColumn {
        let (column, arrays) = (all.take(&self.rows), &mut self.tables.arrays);
        let mut input = Input {
            arranged: 1,
            ..arrays.place_column(&column)
        };
        if let Some(weights) = weights.map(|all| all.take(&self.rows))
            && let Values::Cells(_, weights) = weights.values()
        {
            input.weights_at = arrays.place_cells(Some(weights)).0 / 8;
        }
        let result = match column.values() {
            Values::Cells(CellKind::Float32, _) => Register::Float,
            _ => Register::Signed,
        };
        self.add(slot, vec![input], &Chain::default(), result);
        column
    }

    fn add_unfinished(
        &mut self,
        slot: Slot,
        formula: &features::Formula,
    ) -> Result<(), TransformError> {
        let mut inputs = Vec::new();
        for input in &formula.inputs {
            let (column, chain) = (self.column_of(input)?, &input.chain);
            let place = || self.tables.arrays.place_column(column);
            inputs.push(Input {
                keep: chain.keep,
                fills: chain.fills.into(),
                first_instruction: chain.first_word as i64,
                instructions: chain.instructions.len() as i64,
                ..*self.placed[input.column].get_or_insert_with(place)
            });
        }
        self.add(slot, inputs, &formula.chain, formula.result());
        Ok(())
    }

    fn add(&mut self, slot: Slot, inputs: Vec<Input>, chain: &Chain, result: Register) {
        self.tables.features.push(Feature {
            target: slot.target as i64,
            column: slot.column as i64,
            width: slot.width as i64,
            first_input: self.tables.inputs.len() as i64,
            inputs: inputs.len() as i64,
            keep: chain.keep,
            fills: chain.fills.into(),
            first_instruction: chain.first_word as i64,
            instructions: chain.instructions.len() as i64,
            result: result as i64,
        });
        self.tables.inputs.extend(inputs);
    }

    /// A message may have any column in its place, and the kernels rely on its shape.
    fn column_of(&self, input: &features::Input) -> Result<&'a PackedColumn, TransformError> {
        let fits = |column: &&PackedColumn| {
            let is_single = matches!(
                column.shape(),
                Shape::Even { length: ..=1, .. } | Shape::Flagged { length: ..=1, .. }
            );
            is_single || input.ty.shape != types::Shape::Single
        };
        let column = self.columns.get(input.column).and_then(Option::as_ref);
        column.filter(fits).ok_or_else(other_job)
    }

    fn counter_of(&self, formula: &features::Formula) -> Result<Counter, TransformError> {
        let mut crossed: Option<RowLengths> = None;
        for input in &formula.inputs {
            let own = RowLengths::of(self.column_of(input)?, &self.counted).through(&input.chain);
            crossed = Some(match crossed {
                Some(before) => before.times(own),
                None => own,
            });
        }
        let lengths = crossed.ok_or_else(other_job)?.through(&formula.chain);
        Ok(match (self.chosen.and_then(ChosenRows::kept), lengths) {
            (None, lengths) | (_, lengths @ RowLengths::Even(_)) => Counter::InStreamOrder(lengths),
            (Some(kept), all) => Counter::AsStored(all.times(RowLengths::Flagged(kept.clone(), 1))),
        })
    }
}
