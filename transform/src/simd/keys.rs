//! A dictionary's keys, kept as narrow as they came: a vector holds four times as many bytes as words.

use std::ops::{Deref, Range};

use arrow_buffer::{BooleanBuffer, Buffer, ScalarBuffer};
use bytemuck::Pod;

use super::bits::{fill_invalid, test};
use super::lookup::Indices;
use super::loops::{greatest, map};
use super::pick::Pick;

/// Places in a table of values.
#[derive(Clone, Debug)]
pub(crate) enum Keys {
    U8(ScalarBuffer<u8>),
    U16(ScalarBuffer<u16>),
    U32(ScalarBuffer<u32>),
}

/// Compiles `$body` for each width.
macro_rules! at_any_width {
    ($self:expr, $keys:ident => $body:expr) => {
        match $self {
            Keys::U8($keys) => $body,
            Keys::U16($keys) => $body,
            Keys::U32($keys) => $body,
        }
    };
}

fn widen(key: impl Into<u32>) -> u32 {
    key.into()
}

impl Keys {
    /// The bytes that a key needs for a table of `entries`.
    pub fn width_for(entries: usize) -> usize {
        match entries {
            ..=0x100 => 1,
            0x101..=0x1_0000 => 2,
            _ => 4,
        }
    }

    /// The bytes of one key.
    pub fn width(&self) -> usize {
        match self {
            Self::U8(_) => 1,
            Self::U16(_) => 2,
            Self::U32(_) => 4,
        }
    }

    pub fn as_bytes(&self) -> &Buffer {
        at_any_width!(self, keys => keys.inner())
    }

    pub fn len(&self) -> usize {
        at_any_width!(self, keys => keys.len())
    }

    #[inline]
    pub fn get(&self, index: usize) -> usize {
        at_any_width!(self, keys => widen(keys[index]) as usize)
    }

    pub fn widened(&self) -> ScalarBuffer<u32> {
        match self {
            Self::U8(keys) => map(keys, u32::from).into(),
            Self::U16(keys) => map(keys, u32::from).into(),
            Self::U32(keys) => keys.clone(),
        }
    }

    /// The same keys, just wide enough for a table of `entries`, within which they lie.
    pub fn fitted_to(self, entries: usize) -> Self {
        match Self::width_for(entries) {
            width if width == self.width() => self,
            1 => Self::U8(at_any_width!(&self, keys => map(keys, |key| widen(key) as u8)).into()),
            2 => Self::U16(at_any_width!(&self, keys => map(keys, |key| widen(key) as u16)).into()),
            _ => Self::U32(self.widened()),
        }
    }

    /// These keys, with the table's `last` wherever `valid` is false.
    pub fn or_last(self, valid: &BooleanBuffer, last: u32) -> Self {
        match self.fitted_to(last as usize + 1) {
            Self::U8(keys) => Self::U8(fill_invalid(&keys, valid, last as u8).into()),
            Self::U16(keys) => Self::U16(fill_invalid(&keys, valid, last as u16).into()),
            Self::U32(keys) => Self::U32(fill_invalid(&keys, valid, last).into()),
        }
    }

    /// Which keys are not `other`.
    pub fn differ_from(&self, other: u32) -> BooleanBuffer {
        fn differ<K: Copy + Eq + TryFrom<u32>>(keys: &[K], other: u32) -> BooleanBuffer {
            match K::try_from(other) {
                Ok(other) => test(keys, move |key| key != other),
                Err(_) => BooleanBuffer::new_set(keys.len()),
            }
        }
        at_any_width!(self, keys => differ(keys, other))
    }

    /// Which of a table's `entries` the keys of `rows` point at.
    pub fn entries_used(&self, entries: usize, rows: &BooleanBuffer) -> BooleanBuffer {
        let mut is_used = vec![false; entries];
        for (start, end) in rows.set_slices() {
            at_any_width!(self, keys => for &key in &keys[start..end] {
                is_used[widen(key) as usize] = true;
            });
        }
        test(&is_used, |is_used| is_used)
    }

    pub fn pick(self, pick: &Pick) -> Self {
        match self {
            Self::U8(keys) => Self::U8(pick.of(keys)),
            Self::U16(keys) => Self::U16(pick.of(keys)),
            Self::U32(keys) => Self::U32(pick.of(keys)),
        }
    }

    /// `table[key]` for each key.
    pub fn look_up<T: Pod>(&self, table: &[T]) -> Vec<T> {
        let mut out = Vec::with_capacity(self.len());
        CheckedKeys::new(self.clone()).append(&mut out, table, 0..self.len());
        out
    }
}

/// Keys whose greatest is known, so that no lookup needs to read them twice.
#[derive(Clone, Debug)]
pub(crate) struct CheckedKeys {
    keys: Keys,
    reach: usize,
}

impl CheckedKeys {
    pub fn new(keys: Keys) -> Self {
        let greatest = at_any_width!(&keys, keys => greatest(keys).map(widen));
        let reach = greatest.map_or(0, |greatest| greatest as usize + 1);
        Self { keys, reach }
    }

    /// The length of the shortest table that they can index.
    pub fn reach(&self) -> usize {
        self.reach
    }

    /// Appends `table[key]` for each key in `range`.
    pub fn append<T: Pod>(&self, out: &mut Vec<T>, table: &[T], range: Range<usize>) {
        match &self.keys {
            Keys::U8(keys) => self.indices(keys, range).extend_by_permuting(out, table),
            Keys::U16(keys) => self.indices(keys, range).extend(out, table),
            Keys::U32(keys) => self.indices(keys, range).extend(out, table),
        }
    }

    fn indices<'a, K: Copy + Ord + Into<u32>>(
        &self,
        own: &'a [K],
        range: Range<usize>,
    ) -> Indices<'a, K> {
        // SAFETY: `append` passes these keys, which `new` found to be below `reach`.
        unsafe { Indices::below(&own[range], self.reach) }
    }
}

impl Deref for CheckedKeys {
    type Target = Keys;

    fn deref(&self) -> &Keys {
        &self.keys
    }
}
