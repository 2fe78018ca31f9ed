//! Runs an operator on plain Arrow arrays. Its code is not ours, so all that it does is checked.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BinaryArray, UInt32Array, new_null_array};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_select::take::take;

use super::fast_path::{Binding, Kernel};
use super::operator::{Operator, OperatorError};
use crate::series::Series;
use crate::simd::Keys;
use crate::types::{Kind, Shape, Type};

/// An error reaches a trainer in a gRPC header, which holds 16 KiB and may triple the text's size.
const MAX_CAUSE_BYTES: usize = 3500;

pub(super) fn bind(operator: Arc<dyn Operator>, inputs: &[Type]) -> Result<Binding, String> {
    let title = format!(
        "the operator `{}` (version {})",
        operator.name(),
        operator.version()
    );
    if inputs[0].is_weighted {
        return Err(format!(
            "{title} would lose the ids' weights; move `weights` after it"
        ));
    }
    let arrow_types: Vec<_> = inputs.iter().map(|input| input.to_arrow()).collect();
    let declared = guarded(|| operator.returns(&arrow_types)).map_err(|cause| {
        let given: Vec<_> = inputs.iter().map(Type::to_string).collect();
        format!("{title} refused ({}): {cause}", given.join(", "))
    })?;
    let output = Type::of(&declared).ok_or_else(|| {
        format!("{title} returns {declared}, which no table holds; make it return a column's type")
    })?;
    // After a panic the block fails, and nothing reads what the operator left half done.
    let call = AssertUnwindSafe(CheckedCall {
        operator,
        inputs: inputs.to_vec(),
        output,
    });
    let kernel = Kernel::new(move |input, operands, matters| {
        call.run(input, operands, matters)
            .map_err(|problem| format!("{title} {problem}"))
    });
    Ok(kernel.giving(output))
}

struct CheckedCall {
    operator: Arc<dyn Operator>,
    inputs: Vec<Type>,
    output: Type,
}

impl CheckedCall {
    fn run(
        &self,
        mut input: Series,
        operands: Vec<Series>,
        matters: &BooleanBuffer,
    ) -> Result<Series, String> {
        let is_one_value_a_row = operands.is_empty() && input.offsets.is_none();
        match input.keys.take_if(|_| is_one_value_a_row) {
            Some(keys) => self.on_dictionary(input, keys, matters),
            None => {
                (self.on_rows([input].into_iter().chain(operands), matters)).map(Series::from_arrow)
            }
        }
    }

    /// A row's result depends on that row alone, so each distinct value need be computed only once.
    fn on_dictionary(
        &self,
        entries: Series,
        keys: Keys,
        matters: &BooleanBuffer,
    ) -> Result<Series, String> {
        let used = keys.entries_used(entries.rows(), matters);
        let results = self.on_rows([entries].into_iter(), &used)?;
        match self.output.shape {
            Shape::Single => Ok(Series::from_arrow(results).unpacked().with_keys(keys)),
            _ => spread(&results, &UInt32Array::new(keys.widened(), None)).map(Series::from_arrow),
        }
    }

    /// The operator sees only the rows that matter, since it might fail on one that the job leaves out.
    fn on_rows(
        &self,
        inputs: impl Iterator<Item = Series>,
        matters: &BooleanBuffer,
    ) -> Result<ArrayRef, String> {
        let rows = matters.count_set_bits();
        if rows == 0 {
            return Ok(new_null_array(&self.output.to_arrow(), matters.len()));
        }
        let is_every_row = rows == matters.len();
        let mut arrays = Vec::new();
        for (series, &ty) in inputs.zip(&self.inputs) {
            let series = if is_every_row {
                series
            } else {
                series.keep_rows(matters)
            };
            arrays.push(
                series
                    .into_arrow(ty)
                    .map_err(|cause| format!("cannot be given its input: {cause}"))?,
            );
        }
        let result = self.apply(&arrays, rows)?;
        match is_every_row {
            true => Ok(result),
            false => spread(&result, &places(matters)),
        }
    }

    fn apply(&self, arrays: &[ArrayRef], rows: usize) -> Result<ArrayRef, String> {
        let result =
            guarded(|| self.operator.apply(arrays)).map_err(|cause| format!("failed: {cause}"))?;
        if result.len() != rows {
            return Err(format!(
                "returned {} values for {rows} rows; it must return one for each",
                result.len()
            ));
        }
        let is_text = (self.output.kind, self.output.shape) == (Kind::Text, Shape::Single);
        if let Some(strings) = result.as_binary_opt().filter(|_| is_text) {
            return match is_utf8(strings) {
                true => Ok(result),
                false => Err("returned a string that is not UTF-8".into()),
            };
        }
        if Type::of(result.data_type()) != Some(self.output) {
            return Err(format!(
                "returned {}, but declared {}",
                result.data_type(),
                self.output.to_arrow()
            ));
        }
        Ok(result)
    }
}

/// Several times as fast as Arrow's check, which can cost as much as the operator itself.
fn is_utf8(strings: &BinaryArray) -> bool {
    let (offsets, bytes) = (strings.value_offsets(), strings.value_data());
    let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    simdutf8::basic::from_utf8(&bytes[first..last]).is_ok_and(|text| {
        (offsets.iter()).all(|&offset| text.is_char_boundary(offset as usize - first))
    })
}

fn spread(results: &ArrayRef, places: &UInt32Array) -> Result<ArrayRef, String> {
    take(results, places, None).map_err(|cause| format!("returned an unusable array: {cause}"))
}

/// Each row's place among those that matter, or null.
fn places(matters: &BooleanBuffer) -> UInt32Array {
    let mut places = vec![0; matters.len()];
    for (row, place) in matters.set_indices().zip(0..) {
        places[row] = place;
    }
    UInt32Array::new(places.into(), Some(NullBuffer::new(matters.clone())))
}

/// Turns the operator's error, or its panic, into text.
fn guarded<T>(call: impl FnOnce() -> Result<T, OperatorError>) -> Result<T, String> {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        call().map_err(|error| error.to_string())
    }));
    let outcome = outcome.unwrap_or_else(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or_else(|| panic.downcast_ref::<&str>().copied());
        Err(format!(
            "it panicked: {}",
            message.unwrap_or("with no message")
        ))
    });
    outcome.map_err(shortened)
}

/// Keeps both ends, since a traceback names its cause last.
fn shortened(cause: String) -> String {
    if cause.len() <= MAX_CAUSE_BYTES {
        return cause;
    }
    let head = cause.floor_char_boundary(MAX_CAUSE_BYTES / 2);
    let tail = cause.ceil_char_boundary(cause.len() - MAX_CAUSE_BYTES / 2);
    format!("{}\n[…]\n{}", &cause[..head], &cause[tail..])
}
