//! Reads a column's pages straight into Arrow's validity, offsets and dictionary keys.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Float32Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType, UInt32Type,
    UInt64Type,
};
use arrow_array::{ArrayRef, ArrowPrimitiveType, BooleanArray, PrimitiveArray, new_null_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use parquet::basic::Encoding;

use super::bits::Input;
use super::levels::{Lists, read_list_levels, read_validity};
use super::simd::Word;
use super::{
    Form, Malformed, OpenPage, Pages, Parsed, Stripped, delta, dictionary, numbers, repeats,
    strings,
};
use crate::{ColumnType, ValueType};

/// Decodes `rows` rows that were written as `stored`, for a reader whose schema says `wanted`.
pub(crate) fn decode_column(
    pages: &Pages<OpenPage>,
    rows: usize,
    stored: ColumnType,
    wanted: ColumnType,
    form: Form,
) -> Parsed<ArrayRef> {
    let mut input = Input(pages.data.bytes);
    let types = Types {
        stored: stored.value_type(),
        wanted: wanted.value_type(),
        form,
    };
    if stored.is_list() {
        let runs = pages.data.runs.as_deref();
        let rows = runs.map_or(Ok(rows), |runs| repeats::count_lists(runs, rows))?;
        let mut lists = Lists::of(read_list_levels(&mut input, rows, pages.data.count)?, rows)?;
        let nulls = lists.item_nulls.take();
        let items = read_slots(pages, input, lists.items(), nulls, types)?;
        let lists = Arc::new(lists.filled_with(items));
        match runs {
            Some(runs) => repeats::spread(lists, runs, form),
            None => Ok(lists),
        }
    } else {
        let nulls = read_validity(&mut input, rows)?;
        read_slots(pages, input, rows, nulls, types)
    }
}

#[derive(Clone, Copy)]
struct Types {
    stored: ValueType,
    wanted: ValueType,
    form: Form,
}

/// Reads the values after the levels into `len` slots.
fn read_slots(
    pages: &Pages<OpenPage>,
    input: Input,
    len: usize,
    nulls: Option<NullBuffer>,
    types: Types,
) -> Parsed<ArrayRef> {
    let count = len - nulls.as_ref().map_or(0, NullBuffer::null_count);
    if count == 0 {
        return Ok(new_null_array(&types.wanted.to_arrow(), len));
    }
    let Some(page) = &pages.dictionary else {
        let values = Values {
            input,
            stripped: pages.data.stripped.as_ref(),
            encoding: pages.data.encoding,
            count,
            nulls,
        };
        return values.read(types);
    };
    let entries = Values {
        input: Input(page.bytes),
        stripped: page.stripped.as_ref(),
        encoding: page.encoding,
        count: page.count,
        nulls: None,
    };
    dictionary::read_keys(input, count, nulls, entries.read(types)?, types.form)
}

/// `count` encoded values, and the slots to put them in.
struct Values<'a> {
    /// The values, unless they are `stripped`.
    input: Input<'a>,
    stripped: Option<&'a Stripped<'a>>,
    encoding: Encoding,
    count: usize,
    nulls: Option<NullBuffer>,
}

impl Values<'_> {
    fn read(
        self,
        Types {
            stored,
            wanted,
            form,
        }: Types,
    ) -> Parsed<ArrayRef> {
        use ValueType::{Int64, String, Timestamp, UInt64};
        if let Some(stripped) = self.stripped
            && (stripped.count != self.count
                || !matches!(stored, Int64 | UInt64 | Timestamp | String))
        {
            return Err(Malformed("a page's values are not as it says"));
        }
        let stays_narrow = form == Form::Compact && self.stripped.is_some() && stored == wanted;
        let values: ArrayRef = match stored {
            Int64 | UInt64 if stays_narrow => Arc::new(self.numbers::<UInt32Type, u32>()?),
            ValueType::Bool => Arc::new(self.booleans()?),
            ValueType::Int32 => Arc::new(self.numbers::<Int32Type, u32>()?),
            Int64 => Arc::new(self.numbers::<Int64Type, u64>()?),
            UInt64 => Arc::new(self.numbers::<UInt64Type, u64>()?),
            ValueType::Float32 => Arc::new(self.numbers::<Float32Type, u32>()?),
            ValueType::Float64 => Arc::new(self.numbers::<Float64Type, u64>()?),
            Timestamp => {
                Arc::new((self.numbers::<TimestampMicrosecondType, u64>()?).with_timezone("UTC"))
            }
            String if self.nulls.is_some() => return Err(Malformed("strings have no dictionary")),
            String => Arc::new(match self.stripped {
                Some(stripped) => strings::read_stripped(stripped)?,
                None => strings::read(self.input, self.count)?,
            }),
        };
        Ok(convert(values, stored, wanted))
    }

    fn numbers<T: ArrowPrimitiveType, W: Word>(mut self) -> Parsed<PrimitiveArray<T>> {
        let nulls = self.nulls.as_ref();
        let words = match (self.encoding, self.stripped) {
            (Encoding::PLAIN, Some(stripped)) => numbers::read_stripped::<W>(stripped, nulls)?,
            (Encoding::PLAIN, None) => {
                numbers::read_plain::<W>(self.input.take(self.count * size_of::<W>())?, nulls)
            }
            (Encoding::DELTA_BINARY_PACKED, None) => {
                numbers::in_slots(delta::decode::<W>(self.input, self.count)?, nulls)
            }
            _ => return Err(Malformed("a page has an unknown encoding")),
        };
        Ok(PrimitiveArray::new(words.into(), self.nulls))
    }

    fn booleans(mut self) -> Parsed<BooleanArray> {
        let bytes = self.input.take(self.count.div_ceil(8))?;
        let mut bits = BooleanBuffer::new(Buffer::from(bytes), 0, self.count);
        if let Some(nulls) = &self.nulls {
            let slots = numbers::in_slots(Vec::from_iter(bits.iter().map(u8::from)), Some(nulls));
            bits = BooleanBuffer::collect_bool(slots.len(), |slot| slots[slot] == 1);
        }
        Ok(BooleanArray::new(bits, self.nulls))
    }
}

/// Bridges a widening that happened between the file's schema and the reader's, in either order.
/// Values that do not fit a reader's older, narrower type stay wide.
fn convert(values: ArrayRef, stored: ValueType, wanted: ValueType) -> ArrayRef {
    use ValueType::{Float32, Float64, Int32, Int64};
    match (stored, wanted) {
        (Int32, Int64) => Arc::new(cast::<Int32Type, Int64Type>(&values, i64::from)),
        (Float32, Float64) => Arc::new(cast::<Float32Type, Float64Type>(&values, f64::from)),
        (Int64, Int32) if all::<Int64Type>(&values, |n| i32::try_from(n).is_ok()) => {
            Arc::new(cast::<Int64Type, Int32Type>(&values, |n| n as i32))
        }
        (Float64, Float32)
            if all::<Float64Type>(&values, |x| x.is_nan() || f64::from(x as f32) == x) =>
        {
            Arc::new(cast::<Float64Type, Float32Type>(&values, |x| x as f32))
        }
        _ => values,
    }
}

fn cast<From: ArrowPrimitiveType, To: ArrowPrimitiveType>(
    values: &ArrayRef,
    convert: impl Fn(From::Native) -> To::Native,
) -> PrimitiveArray<To> {
    values.as_primitive::<From>().unary(convert)
}

fn all<T: ArrowPrimitiveType>(values: &ArrayRef, test: impl Fn(T::Native) -> bool) -> bool {
    values
        .as_primitive::<T>()
        .values()
        .iter()
        .copied()
        .all(test)
}
