//! A feature's finished values, which stay a dictionary for as long as that is smaller.

use std::ops::Range;

use arrow_buffer::{ArrowNativeType, Buffer, ScalarBuffer};
use bytemuck::Pod;

use crate::simd::{self, CheckedKeys, Keys};

/// Every batch that is cut from a block reads the whole table again, so one whose entries are used
/// less often than this is looked up at once, while it is in cache.
const LEAST_USES: usize = 8;
/// Values that must be converted are looked up this many at a time, to stay in the first-level cache.
const CHUNK: usize = 2048;

#[derive(Clone, Debug)]
pub(crate) struct Column<T: ArrowNativeType> {
    /// With `keys`, these may include values that no row has.
    pub(super) values: ScalarBuffer<T>,
    /// Each item's place in `values`, as narrow as those allow. `None`: item `i` has value `i`.
    pub(super) keys: Option<CheckedKeys>,
}

impl<T: ArrowNativeType + Pod> Column<T> {
    pub(super) fn new(values: ScalarBuffer<T>, keys: Option<Keys>) -> Self {
        let entries = values.len();
        match keys {
            None => Self::plain(values),
            Some(keys) if entries * LEAST_USES > keys.len() || Keys::width_for(entries) > 2 => {
                Self::plain(keys.look_up(&values).into())
            }
            Some(keys) => Self {
                keys: Some(CheckedKeys::new(keys.fitted_to(entries))),
                values,
            },
        }
    }

    pub(super) fn plain(values: ScalarBuffer<T>) -> Self {
        Self { values, keys: None }
    }

    /// Each item's value.
    pub fn expanded(&self) -> ScalarBuffer<T> {
        match &self.keys {
            Some(keys) => keys.look_up(&self.values).into(),
            None => self.values.clone(),
        }
    }

    /// How many items pass `test`, which seldom holds.
    pub(super) fn count(&self, test: impl Fn(T) -> bool + Copy) -> usize {
        match simd::any(&self.values, test) {
            true => simd::test(&self.expanded(), test).count_set_bits(),
            false => 0,
        }
    }

    /// Appends the bits of `items`, as a type of the same size.
    pub(super) fn append<U: Pod>(&self, out: &mut Vec<U>, items: Range<usize>) {
        const { assert!(size_of::<T>() == size_of::<U>()) };
        let values = bytemuck::cast_slice(&self.values);
        match &self.keys {
            Some(keys) => keys.append(out, values, items),
            None => simd::extend(out, &values[items], |value| value),
        }
    }

    pub(super) fn append_converted<U>(
        &self,
        out: &mut Vec<U>,
        items: Range<usize>,
        convert: impl Fn(T) -> U + Copy,
    ) {
        let Some(keys) = &self.keys else {
            return simd::extend(out, &self.values[items], convert);
        };
        let mut chunk = Vec::new();
        for start in items.clone().step_by(CHUNK) {
            chunk.clear();
            keys.append(
                &mut chunk,
                &self.values,
                start..items.end.min(start + CHUNK),
            );
            simd::extend(out, &chunk, convert);
        }
    }

    pub(super) fn byte_size(&self) -> usize {
        let keys = self.keys.as_ref().map(|keys| held_bytes(keys.as_bytes()));
        held_bytes(self.values.inner()) + keys.unwrap_or(0)
    }

    /// Starts to bring `items` into cache, or as many of them as there are.
    pub(super) fn prefetch(&self, items: Range<usize>) {
        let (bytes, width) = match &self.keys {
            Some(keys) => (keys.as_bytes(), keys.width()),
            None => (self.values.inner(), size_of::<T>()),
        };
        let [start, end] = [items.start, items.end].map(|item| bytes.len().min(item * width));
        simd::prefetch(&bytes[start..end]);
    }
}

/// An array that was filtered where it lay keeps all of its memory. One within a message has only its part.
pub(super) fn held_bytes(array: &Buffer) -> usize {
    match array.ptr_offset() {
        0 => array.capacity().max(array.len()),
        _ => array.len(),
    }
}

/// By the items' values, however they are held.
impl<T: ArrowNativeType + Pod> PartialEq for Column<T> {
    fn eq(&self, other: &Self) -> bool {
        *self.expanded() == *other.expanded()
    }
}
