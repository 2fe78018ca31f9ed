//! Makes Arrow arrays of the values that a [`Column`] has gathered.

use std::mem::take;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, Decimal256Array, DictionaryArray, Float32Array, Float64Array,
    Int32Array, Int64Array, ListArray, MapArray, NullArray, StringArray, StructArray,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_cast::cast;
use arrow_schema::{ArrowError, DataType, Field};

use super::{Column, Values};

impl Column {
    fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let (rows, nulls) = (self.nulls.len(), self.nulls.finish());
        Ok(match (&mut self.values, &self.data_type) {
            (Values::Bool(values), _) => Arc::new(BooleanArray::new(take(values).into(), nulls)),
            (Values::Float(values), _) => Arc::new(Float32Array::new(take(values).into(), nulls)),
            (Values::Double(values), _) => Arc::new(Float64Array::new(take(values).into(), nulls)),
            (Values::Long(values), data_type) => {
                let longs = Int64Array::new(take(values).into(), nulls);
                // A cast makes null of what does not fit, so then the values stay as they are.
                let narrow = cast(&longs, data_type)?;
                if narrow.null_count() == longs.null_count() {
                    narrow
                } else {
                    Arc::new(longs)
                }
            }
            (
                Values::Decimal(values, _),
                DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale),
            ) => {
                let digits = Decimal256Array::new(take(values).into(), nulls);
                Arc::new(digits.with_precision_and_scale(76, *scale)?)
            }
            (Values::Text(values, ..), _) => {
                let bytes = values.finish();
                match StringArray::try_from_binary(bytes.clone()) {
                    Ok(text) => Arc::new(text),
                    Err(_) => Arc::new(bytes),
                }
            }
            (Values::Enum(keys, symbols), _) => {
                let keys = Int32Array::new(take(keys).into(), nulls);
                Arc::new(DictionaryArray::try_new(keys, symbols.clone())?)
            }
            (Values::List(lengths, items), data_type) => {
                let (offsets, items) = (OffsetBuffer::from_lengths(take(lengths)), items.finish()?);
                let field = Field::new_list_field(items.data_type().clone(), true);
                match data_type {
                    DataType::Map(..) => map_of(offsets, &items, nulls)?,
                    _ => Arc::new(ListArray::try_new(field.into(), offsets, items, nulls)?),
                }
            }
            (Values::Record(columns), DataType::Struct(declared)) => {
                let arrays = finish_all(columns)?;
                let fields = declared.iter().zip(&arrays);
                let fields =
                    fields.map(|(f, array)| Field::new(f.name(), array.data_type().clone(), true));
                Arc::new(StructArray::try_new_with_length(
                    fields.collect(),
                    arrays,
                    nulls,
                    rows,
                )?)
            }
            (Values::Union(picks, branches), data_type) => {
                unite(finish_all(branches)?, &take(picks), data_type)?
            }
            _ => Arc::new(NullArray::new(rows)),
        })
    }
}

pub(in crate::avro) fn finish_all(columns: &mut [Column]) -> Result<Vec<ArrayRef>, ArrowError> {
    columns.iter_mut().map(Column::finish).collect()
}

fn map_of(
    offsets: OffsetBuffer<i32>,
    entries: &ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    // Arrow wants a map's entries and keys to be declared as never null.
    let (fields, arrays, _) = entries.as_struct().clone().into_parts();
    let fields = vec![
        Field::clone(&fields[0]).with_nullable(false),
        Field::clone(&fields[1]),
    ];
    let entries = StructArray::try_new(fields.into(), arrays, None)?;
    let field = Field::new("entries", entries.data_type().clone(), false);
    Ok(Arc::new(MapArray::try_new(
        field.into(),
        offsets,
        entries,
        nulls,
        false,
    )?))
}

/// The picked values of a union's branches, as one array.
fn unite(
    branches: Vec<ArrayRef>,
    picks: &[(usize, usize)],
    data_type: &DataType,
) -> Result<ArrayRef, ArrowError> {
    if let [only] = &branches[..] {
        return Ok(only.clone());
    }
    let has_bytes = branches
        .iter()
        .any(|branch| branch.data_type() == &DataType::Binary);
    let common = |branch: &ArrayRef| match (has_bytes, branch.data_type()) {
        (true, DataType::Binary) => Ok(branch.clone()),
        (true, _) => cast(&cast(branch, data_type)?, &DataType::Binary),
        (false, _) => cast(branch, data_type),
    };
    let branches = branches.iter().map(common).collect::<Result<Vec<_>, _>>()?;
    arrow_select::interleave::interleave(&Vec::from_iter(branches.iter().map(AsRef::as_ref)), picks)
}
