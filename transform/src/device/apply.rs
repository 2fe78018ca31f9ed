//! Computes a span's tensors, but for the features that can be left to the device.

use std::sync::Arc;

use arrow_array::ArrayRef;
use headrace_table::packed::{PackedColumn, Values};

use super::bounds::Bounds;
use super::features::{DevicePlan, Formula, Register};
use super::lengths::RowLengths;
use crate::ops::built_in::cross::{MAX_CROSS, MAX_CROSS_PER_BLOCK};
use crate::output::{ChosenRows, Unfinished};
use crate::plan::{Plan, Selection};
use crate::{IdType, Tensors, TransformError};

/// Who computes a feature of one span.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Device,
    /// The CPU does too, to count the values that are replaced, or to refuse an id that is too wide.
    Both,
    /// Its lengths depend on its values, or it will fail.
    Cpu,
}

impl DevicePlan {
    /// As [`Plan::apply_with`], for the `plan` that this one was made from. `packed` gives a column
    /// as it is stored, if it can. Only a [`Handover`](super::Handover) can be made of the tensors.
    pub fn apply_with<E: From<TransformError>>(
        &self,
        plan: &Plan,
        selection: &Selection,
        mut packed: impl FnMut(&str) -> Result<Option<PackedColumn>, E>,
        decoded: impl FnMut(&str) -> Result<ArrayRef, E>,
    ) -> Result<Tensors, E> {
        let chosen = selection.chosen();
        let mut columns = vec![None; self.columns.len()];
        for column in self.columns_of(|_| true) {
            let found = packed(&self.columns[column])?;
            columns[column] = found.filter(|found| found.rows() == chosen.stored());
        }
        let place = |index: usize| match &self.features[index] {
            Some(feature) => feature
                .formula
                .place(&columns, &chosen, limits(plan, index)),
            None => Place::Cpu,
        };
        let places = Vec::from_iter((0..self.features.len()).map(place));

        let is_skipped = Vec::from_iter(places.iter().map(|&place| place == Place::Device));
        let tensors = plan.apply_without(&is_skipped, selection, decoded)?;
        let computed = places.iter().filter(|&&place| place != Place::Device);
        let tensors = tensors.without(&Vec::from_iter(computed.map(|&p| p == Place::Both)));

        let mut needed = vec![None; columns.len()];
        for column in self.columns_of(|index| places[index] != Place::Cpu) {
            needed[column] = columns[column].take();
        }
        let unfinished = Unfinished {
            features: places.iter().map(|&place| place != Place::Cpu).collect(),
            chosen,
            columns: needed,
        };
        let all = 0..selection.len();
        Ok(Tensors {
            unfinished: Some(Arc::new(unfinished.cut(&[all]))),
            ..tensors
        })
    }

    /// The columns that some of the features read, each once.
    fn columns_of(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<usize> {
        let features = self.features.iter().enumerate();
        let wanted =
            features.filter_map(|(index, feature)| feature.as_ref().filter(|_| is_wanted(index)));
        let inputs = wanted.flat_map(|feature| &feature.formula.inputs);
        let mut columns = Vec::from_iter(inputs.map(|input| input.column));
        columns.sort_unstable();
        columns.dedup();
        columns
    }
}

/// What a feature's results must lie within for the CPU to have nothing to say of them.
fn limits(plan: &Plan, index: usize) -> Option<(f64, f64)> {
    let layout = plan.layout();
    match index.checked_sub(plan.dense.len()) {
        None => Some((f32::MIN.into(), f32::MAX.into())),
        Some(sparse) if layout.id_type == IdType::Int32 && !layout.sparse[sparse].is_narrow() => {
            Some((i32::MIN.into(), i32::MAX.into()))
        }
        Some(_) => None,
    }
}

impl Formula {
    fn place(
        &self,
        columns: &[Option<PackedColumn>],
        chosen: &ChosenRows,
        limits: Option<(f64, f64)>,
    ) -> Place {
        let own = self
            .inputs
            .iter()
            .map(|input| columns[input.column].as_ref());
        let own = own.collect::<Option<Vec<_>>>();
        let Some(own) = own.filter(|own| self.crosses_within_limits(own, chosen)) else {
            return Place::Cpu;
        };
        let place = |measure| match self.bounds(&own, measure) {
            Some(bounds) if limits.is_none_or(|(low, high)| bounds.lie_within(low, high)) => {
                Place::Device
            }
            Some(_) => Place::Both,
            None => Place::Cpu,
        };
        match place(Bounds::by_kind) {
            Place::Device => Place::Device,
            _ => place(Bounds::by_value),
        }
    }

    fn bounds(
        &self,
        columns: &[&PackedColumn],
        measure: fn(&Values, Register) -> Bounds,
    ) -> Option<Bounds> {
        let inputs = self.inputs.iter().zip(columns).map(|(input, column)| {
            measure(column.values(), Register::of(input.ty.kind)).through(&input.chain)
        });
        match inputs.collect::<Option<Vec<_>>>()?[..] {
            [only] => Some(only),
            _ => Bounds::ANY_ID.through(&self.chain),
        }
    }

    fn crosses_within_limits(&self, columns: &[&PackedColumn], chosen: &ChosenRows) -> bool {
        if self.inputs.len() == 1 {
            return true;
        }
        let (pick, rows) = (chosen.pick(), chosen.rows().len());
        let lengths = (self.inputs.iter().zip(columns))
            .map(|(input, column)| RowLengths::of(column, &pick).through(&input.chain));
        let mut crossed = RowLengths::Even(1);
        for lengths in lengths {
            crossed = crossed.times(lengths);
            if crossed.longest() > MAX_CROSS || crossed.total(0..rows) > MAX_CROSS_PER_BLOCK {
                return false;
            }
        }
        true
    }
}
