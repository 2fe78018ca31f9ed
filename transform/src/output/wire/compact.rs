//! Tensor format 2: features travel as the worker holds them, and the trainer expands them.
//!
//! ```text
//! positions  width (word), the least (two words), each one's distance from it in `width` bytes
//! column     entries (word); if 0 the values, else that many values and keys of 1 or 2 bytes
//! lengths    form (word), then one length for all (word), or a bit, a byte or 4 bytes for each row
//! sparse     lengths, ids as a column, weights (if weighted)
//! shared     sets (word), each row's set in 4 bytes, each feature as sparse, with a row for each set
//! ```

use std::ops::Range;

use arrow_buffer::{ArrowNativeType, BooleanBuffer, BooleanBufferBuilder, ScalarBuffer};
use bytemuck::Pod;

use super::framing::{Reader, Writer, damaged};
use crate::TransformError;
use crate::output::column::Column;
use crate::output::layout::SparseFeature;
use crate::output::lengths::{Counts, Lengths};
use crate::output::shared::SharedRows;
use crate::output::sparse::{SparseColumn, StoredIds};
use crate::simd::{self, CheckedKeys, Keys};

/// The forms of lengths.
const SAME: u32 = 0;
const FLAGS: u32 = 1;
const SHORT: u32 = 2;
const LONG: u32 = 3;

impl Writer {
    pub fn positions(&mut self, positions: &ScalarBuffer<i64>, ranges: &[Range<usize>]) {
        let slices = || ranges.iter().map(|rows| &positions[rows.clone()]);
        let least = slices().filter_map(simd::least).min().unwrap_or(0);
        let greatest = slices().filter_map(simd::greatest).max().unwrap_or(0);
        let width = match greatest.abs_diff(least) {
            ..=0xffff => 2,
            0x1_0000..=0xffff_ffff => 4,
            _ => 8,
        };
        for word in [width, least as u32, (least >> 32) as u32] {
            self.word(word);
        }
        let distance = move |position: i64| position.wrapping_sub(least);
        match width {
            2 => self.mapped(slices(), move |position| distance(position) as u16),
            4 => self.mapped(slices(), move |position| distance(position) as u32),
            _ => self.mapped(slices(), distance),
        }
    }

    fn mapped<'a, T: ArrowNativeType>(
        &mut self,
        slices: impl Iterator<Item = &'a [i64]>,
        map: impl Fn(i64) -> T + Copy,
    ) {
        let mut all = Vec::new();
        slices.for_each(|slice| simd::extend(&mut all, slice, map));
        self.array(&all);
    }

    /// A rank that gets few of a block's rows is sent their values, rather than the whole table.
    pub fn column<T: ArrowNativeType + Pod>(&mut self, column: &Column<T>, items: &[Range<usize>]) {
        let count: usize = items.iter().map(Range::len).sum();
        let size = |keys: &Keys| column.values.inner().len() + count * keys.width();
        let Some(keys) = column
            .keys
            .as_ref()
            .filter(|keys| size(keys) < count * size_of::<T>())
        else {
            self.word(0);
            return self.expanded(column, items);
        };
        self.word(column.values.len() as u32);
        self.array(&column.values);
        self.rows::<u8>(&keys.as_bytes().clone().into(), keys.width(), items);
    }

    /// One array of the values of `items`.
    pub(super) fn expanded<T: ArrowNativeType + Pod>(
        &mut self,
        column: &Column<T>,
        items: &[Range<usize>],
    ) {
        if column.keys.is_none() {
            return self.rows(&column.values, 1, items);
        }
        let mut values = Vec::<T>::with_capacity(items.iter().map(Range::len).sum());
        for items in items {
            column.append(&mut values, items.clone());
        }
        let all = 0..values.len();
        self.rows(&values.into(), 1, &[all]);
    }

    pub fn sparse(&mut self, column: &SparseColumn, ranges: &[Range<usize>]) {
        self.lengths(&column.lengths, ranges);
        let items: Vec<_> = ranges.iter().map(|rows| column.items(rows)).collect();
        match &column.ids {
            StoredIds::Narrow(ids) => self.column(ids, &items),
            StoredIds::Wide(ids) => self.column(ids, &items),
        }
        if let Some(weights) = &column.weights {
            self.rows(weights, 1, &items);
        }
    }

    /// Sends only the sets that these rows are in.
    pub fn shared(&mut self, shared: &SharedRows, ranges: &[Range<usize>]) {
        let used = shared.used_by(ranges);
        self.word(used.count as u32);
        self.array(&used.numbers);
        for column in shared.columns.iter() {
            self.sparse(column, &used.ranges);
        }
    }

    fn lengths(&mut self, lengths: &Lengths, ranges: &[Range<usize>]) {
        match lengths.counts() {
            Counts::Same { length, .. } => {
                self.word(SAME);
                self.word(*length);
            }
            Counts::Flags(flags) => {
                let mut joined = BooleanBufferBuilder::new(ranges.iter().map(Range::len).sum());
                for rows in ranges {
                    joined.append_buffer(&flags.slice(rows.start, rows.len()));
                }
                self.word(FLAGS);
                self.array(&joined.as_slice()[..joined.len().div_ceil(8)]);
            }
            Counts::Short(lengths) => {
                self.word(SHORT);
                self.rows(lengths, 1, ranges);
            }
            Counts::Long(lengths) => {
                self.word(LONG);
                self.rows(lengths, 1, ranges);
            }
        }
    }
}

impl Reader {
    pub fn positions(&mut self, rows: usize) -> Result<ScalarBuffer<i64>, TransformError> {
        let (width, low, high) = (self.word()?, self.word()?, self.word()?);
        let least = i64::from(high) << 32 | i64::from(low);
        let positions = match width {
            2 => simd::map(&self.array::<u16>(rows)?, move |far| {
                least.wrapping_add(far.into())
            }),
            4 => simd::map(&self.array::<u32>(rows)?, move |far| {
                least.wrapping_add(far.into())
            }),
            8 => simd::map(&self.array::<i64>(rows)?, move |far| {
                least.wrapping_add(far)
            }),
            _ => return Err(damaged("positions have an unknown width")),
        };
        Ok(positions.into())
    }

    pub fn column<T: ArrowNativeType + Pod>(
        &mut self,
        items: usize,
    ) -> Result<Column<T>, TransformError> {
        let entries = self.word()? as usize;
        if entries == 0 {
            return Ok(Column::plain(self.array(items)?));
        }
        let values = self.array(entries)?;
        let keys = match Keys::width_for(entries) {
            1 => Keys::U8(self.array(items)?),
            2 => Keys::U16(self.array(items)?),
            _ => return Err(damaged("a table of values is too long")),
        };
        let keys = CheckedKeys::new(keys);
        if keys.reach() > entries {
            return Err(damaged("a key is past its table of values"));
        }
        let keys = Some(keys);
        Ok(Column { values, keys })
    }

    pub fn shared(
        &mut self,
        features: &[SparseFeature],
        rows: usize,
    ) -> Result<SharedRows, TransformError> {
        let (count, sets) = (self.word()?, self.array::<u32>(rows)?);
        if count as usize > rows || simd::any(&sets, |set| set >= count) {
            return Err(damaged("a row's shared features are not there"));
        }
        let columns = features
            .iter()
            .map(|feature| self.sparse(feature, count as usize));
        let columns = columns.collect::<Result<_, _>>()?;
        Ok(SharedRows { columns, sets })
    }

    pub fn sparse(
        &mut self,
        feature: &SparseFeature,
        rows: usize,
    ) -> Result<SparseColumn, TransformError> {
        let unfit = || damaged(format!("the lengths of `{}` do not fit it", feature.name));
        let lengths = Lengths::from(match (self.word()?, feature.is_jagged()) {
            (SAME, is_jagged) => {
                let length = Some(self.word()?).filter(|&length| is_jagged || length <= 1);
                let length = length.ok_or_else(unfit)?;
                Counts::Same { length, rows }
            }
            (FLAGS, _) => {
                let bytes = self.array::<u8>(rows.div_ceil(8))?;
                Counts::Flags(BooleanBuffer::new(bytes.into_inner(), 0, rows))
            }
            (SHORT, true) => Counts::Short(self.array(rows)?),
            (LONG, true) => Counts::Long(self.array(rows)?),
            _ => return Err(unfit()),
        });
        let items = lengths.start(rows);
        if i32::try_from(items).is_err() {
            return Err(unfit());
        }
        let ids = match feature.is_narrow() {
            true => StoredIds::Narrow(self.column(items)?),
            false => StoredIds::Wide(self.column(items)?),
        };
        let weights = feature.is_weighted.then(|| self.array(items)).transpose()?;
        Ok(SparseColumn {
            lengths,
            ids,
            weights,
        })
    }
}
