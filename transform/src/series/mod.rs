//! A feature's values for every row of a block, between one operator and the next.
//!
//! A series has three levels: rows hold items, and items point at values. Operators on values never
//! touch the levels above, so on a dictionary they see each distinct value once. Operators on lists
//! rearrange items and never touch values.

mod values;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, UInt8Type, UInt16Type};
use arrow_array::{Array, ArrayRef, ListArray};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_schema::{ArrowError, DataType, Field};

pub(crate) use values::{Texts, Values, fits_narrow, owned, reinterpret};

use crate::simd::{self, Keys, Mask, Pick};
use crate::types::{Shape, Type};

#[derive(Clone, Debug)]
pub(crate) struct Series {
    /// Each row's items, starting at 0. `None`: one item a row. A null list has no items.
    pub offsets: Option<ScalarBuffer<i32>>,
    /// Which lists are null rather than empty. Only SQL tells them apart.
    pub null_lists: Option<NullBuffer>,
    /// Each item's place in `values`. `None`: item `i` has value `i`.
    pub keys: Option<Keys>,
    pub values: Values,
    /// Which of `values` are null.
    pub nulls: Option<NullBuffer>,
    /// One for each item.
    pub weights: Option<ScalarBuffer<f32>>,
}

impl Series {
    /// One value for each row.
    pub fn single(values: Values, nulls: Option<NullBuffer>) -> Self {
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        Self {
            offsets: None,
            null_lists: None,
            keys: None,
            values,
            nulls,
            weights: None,
        }
    }

    /// Lists with no nulls.
    pub fn lists(offsets: Vec<i32>, values: Values) -> Self {
        Self {
            offsets: Some(offsets.into()),
            ..Self::single(values, None)
        }
    }

    /// Reads a column of a table type. It, or its items, may be a dictionary.
    pub fn from_arrow(array: ArrayRef) -> Self {
        if let Some(list) = array.as_list_opt::<i32>() {
            let (offsets, null_lists) = (list.offsets().clone(), list.nulls().cloned());
            let (first, last) = (offsets[0], offsets[list.len()]);
            let items = list.values().slice(first as usize, (last - first) as usize);
            // Arrow lets a null list cover items.
            let has_hidden_items = null_lists.as_ref().is_some_and(|nulls| {
                let is_empty = simd::test_zip(&offsets[1..], &offsets, |end, start| end == start);
                (&is_empty | nulls.inner()).count_set_bits() < list.len()
            });
            let offsets = match first {
                0 => offsets.into_inner(),
                _ => simd::map(&offsets, |offset| offset - first).into(),
            };
            let series = Self {
                offsets: Some(offsets),
                null_lists: null_lists.clone(),
                ..Self::from_arrow(items)
            };
            return match null_lists.filter(|_| has_hidden_items) {
                Some(nulls) => {
                    series.keep_ranges(|row, items| if nulls.is_valid(row) { items } else { 0..0 })
                }
                None => series,
            };
        }
        let (keys, values) = match array.data_type() {
            DataType::Dictionary(key, _) if **key == DataType::UInt8 => {
                let array = array.as_dictionary::<UInt8Type>();
                (Keys::U8(array.keys().values().clone()), array.values())
            }
            DataType::Dictionary(key, _) if **key == DataType::UInt16 => {
                let array = array.as_dictionary::<UInt16Type>();
                (Keys::U16(array.keys().values().clone()), array.values())
            }
            DataType::Dictionary(..) => {
                let array = array.as_dictionary::<Int32Type>();
                (
                    Keys::U32(reinterpret(array.keys().values())),
                    array.values(),
                )
            }
            _ => return Self::single(Values::from_arrow(&array), array.nulls().cloned()),
        };
        let series = Self::from_arrow(values.clone());
        match array.nulls().filter(|nulls| nulls.null_count() > 0) {
            None => series.with_keys(keys),
            Some(nulls) => {
                let (series, null_key) = series.with_null_value();
                series.with_keys(keys.or_last(nulls.inner(), null_key))
            }
        }
    }

    /// A plain array of `ty`, the type that the series was bound to. Weights are left behind.
    pub fn into_arrow(self, ty: Type) -> Result<ArrayRef, ArrowError> {
        let offsets = (ty.shape != Shape::Single).then(|| OffsetBuffer::new(self.offsets()));
        let series = self.unpacked();
        let items = series.values.into_arrow(ty.kind, series.nulls)?;
        let Some(offsets) = offsets else {
            return Ok(items);
        };
        let field = Arc::new(Field::new_list_field(ty.kind.to_arrow(), true));
        Ok(Arc::new(ListArray::try_new(
            field,
            offsets,
            items,
            series.null_lists,
        )?))
    }

    /// Adds a null to the values, and returns its place. The caller must then set `keys`.
    pub fn with_null_value(mut self) -> (Self, u32) {
        let len = self.values.len();
        let mut valid = BooleanBufferBuilder::new(len + 1);
        match &self.nulls {
            Some(nulls) => valid.append_buffer(nulls.inner()),
            None => valid.append_n(len, true),
        }
        valid.append(false);
        self.nulls = Some(valid.finish().into());
        self.values = self.values.with_spare();
        (self, len as u32)
    }

    /// Points the items at values. A dictionary larger than its use is unpacked.
    pub fn with_keys(mut self, keys: Keys) -> Self {
        let is_wasteful = keys.len() < self.values.len();
        self.keys = Some(keys);
        if is_wasteful { self.unpacked() } else { self }
    }

    /// Gives each item a value of its own.
    pub fn unpacked(mut self) -> Self {
        self.nulls = self.item_nulls();
        if let Some(keys) = self.keys.take() {
            self.values = self.values.look_up(&keys);
        }
        self
    }

    pub fn rows(&self) -> usize {
        self.offsets
            .as_ref()
            .map_or(self.items(), |offsets| offsets.len() - 1)
    }

    pub fn items(&self) -> usize {
        self.keys.as_ref().map_or(self.values.len(), Keys::len)
    }

    /// Each row's items, whether or not the rows are lists.
    pub fn offsets(&self) -> ScalarBuffer<i32> {
        (self.offsets.clone()).unwrap_or_else(|| Vec::from_iter(0..self.items() as i32 + 1).into())
    }

    /// Which items are null, if any is.
    pub fn item_nulls(&self) -> Option<NullBuffer> {
        let nulls = self.nulls.as_ref()?;
        let nulls = match &self.keys {
            Some(keys) => match nulls.null_count() {
                1 => {
                    let null = (!nulls.inner()).set_indices_u32().next()?;
                    keys.differ_from(null).into()
                }
                _ => {
                    let mut valid = Vec::<u32>::new();
                    simd::extend_bits(&mut valid, nulls.inner());
                    simd::test(&keys.look_up(&valid), |valid| valid != 0).into()
                }
            },
            None => nulls.clone(),
        };
        (nulls.null_count() > 0).then_some(nulls)
    }

    /// Each item's 64-bit id; a null's is arbitrary.
    pub fn item_ids(&self) -> ScalarBuffer<i64> {
        let ids = self.values.ids();
        match &self.keys {
            Some(keys) => keys.look_up(&ids).into(),
            None => ids,
        }
    }

    /// Each item's number; a null's is arbitrary.
    pub fn item_floats(&self) -> Vec<f64> {
        let floats = self.values.clone().into_floats();
        match &self.keys {
            Some(keys) => keys.look_up(&floats),
            None => floats,
        }
    }

    /// The same rows and items with other values.
    pub fn map_values(self, map: impl FnOnce(Values) -> Values) -> Self {
        Self {
            values: map(self.values),
            ..self
        }
    }

    /// Also makes null each value for which `valid` is false.
    pub fn null_unless(mut self, valid: BooleanBuffer) -> Self {
        let nulls = NullBuffer::union(self.nulls.as_ref(), Some(&valid.into()));
        self.nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        self
    }

    /// Leaves out null items, which makes lists of single values if there are any.
    pub fn without_nulls(mut self) -> Self {
        if let Some(nulls) = self.item_nulls() {
            self.nulls = None;
            self = self.keep_set_items(nulls.inner());
        }
        Self {
            nulls: None,
            ..self
        }
    }

    /// Keeps the items for which `keep(row, item)` holds. It is asked in order.
    pub fn keep_items(self, mut keep: impl FnMut(usize, usize) -> bool) -> Self {
        let mut kept = Vec::with_capacity(self.items());
        for (row, items) in ranges(&self.offsets()).enumerate() {
            kept.extend(items.map(|item| keep(row, item)));
        }
        self.keep_set_items(&simd::test(&kept, |is_kept| is_kept))
    }

    fn keep_set_items(self, kept: &BooleanBuffer) -> Self {
        let items = Mask::new(kept);
        let offsets = items.counts_before(&self.offsets());
        self.regrouped(Some(offsets), items)
    }

    /// Keeps `part(row, items)` of each row's items.
    pub fn keep_ranges(self, part: impl Fn(usize, Range<usize>) -> Range<usize>) -> Self {
        let (all, mut total) = (self.offsets(), 0);
        let mut offsets = Vec::with_capacity(all.len());
        offsets.push(0);
        let parts = ranges(&all).enumerate().map(|(row, items)| {
            let kept = part(row, items);
            total += kept.len() as i32;
            offsets.push(total);
            kept
        });
        let items = Mask::of_ranges(self.items(), parts);
        self.regrouped(Some(offsets), items)
    }

    /// Leaves out the rows that are not `kept`.
    pub fn keep_rows(mut self, kept: &BooleanBuffer) -> Self {
        let rows = Mask::new(kept);
        let Some(all) = self.offsets.clone() else {
            return self.regrouped(None, rows);
        };
        let items = |rows: Range<usize>| all[rows.start] as usize..all[rows.end] as usize;
        let items = Mask::of_ranges(self.items(), rows.runs().into_iter().map(items));
        let mut starts = rows.keep(&all[..kept.len()]);
        starts.push(all[kept.len()]);
        let rows = Pick::kept(rows);
        self.null_lists = self
            .null_lists
            .map(|nulls| rows.of_bits(nulls.inner()).into());
        self.regrouped(Some(items.counts_before(&starts)), items)
    }

    /// The kept `items`, in rows that start at `offsets`.
    fn regrouped(mut self, offsets: Option<Vec<i32>>, items: Mask) -> Self {
        let null_lists = self.null_lists.take();
        let mut series = Self {
            offsets: offsets.map(Into::into),
            null_lists,
            ..self.flattened(&Pick::kept(items))
        };
        match series.keys.take() {
            Some(keys) => series.with_keys(keys),
            None => series,
        }
    }

    /// The picked items, each in a row of its own.
    pub fn flattened(self, items: &Pick) -> Self {
        let series = match self.keys {
            Some(keys) => Self {
                keys: Some(keys.pick(items)),
                ..Self::single(self.values, self.nulls)
            },
            None => {
                let nulls = self.nulls.map(|nulls| items.of_bits(nulls.inner()).into());
                Self::single(self.values.pick(items), nulls)
            }
        };
        Self {
            weights: self.weights.map(|weights| items.of(weights)),
            ..series
        }
    }
}

/// Each row's items.
pub(crate) fn ranges(offsets: &[i32]) -> impl ExactSizeIterator<Item = Range<usize>> + '_ {
    offsets
        .windows(2)
        .map(|ends| ends[0] as usize..ends[1] as usize)
}
