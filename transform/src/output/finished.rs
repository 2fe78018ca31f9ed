//! Finished features as packed columns, which is how they travel to a device with the others.

use arrow_buffer::{ArrowNativeType, OffsetBuffer, ScalarBuffer};
use headrace_table::packed::{CellKind, Cells, PackedColumn, Shape, Values};

use super::column::Column;
use super::lengths::Counts;
use super::sparse::{SparseColumn, StoredIds};
use crate::simd;

impl<T: ArrowNativeType> Column<T> {
    fn to_packed(&self, shape: Shape, kind: CellKind) -> PackedColumn {
        let keys = self.keys.as_ref().and_then(|keys| {
            Cells::new(keys.as_bytes().clone(), 8 * keys.width() as u32, keys.len())
        });
        packed(shape, keys, kind, Cells::of_array(self.values.clone()))
    }
}

impl Column<f32> {
    pub fn packed_floats(&self, rows: usize, width: usize) -> PackedColumn {
        let length = width;
        self.to_packed(Shape::Even { rows, length }, CellKind::Float32)
    }
}

impl SparseColumn {
    /// Its ids, and its weights if it has any.
    pub fn to_packed(&self) -> (PackedColumn, Option<PackedColumn>) {
        let jagged = |lengths: &mut dyn Iterator<Item = usize>| {
            Shape::Jagged(OffsetBuffer::from_lengths(lengths))
        };
        let shape = match self.lengths.counts() {
            &Counts::Same { length, rows } => Shape::Even {
                rows,
                length: length as usize,
            },
            Counts::Flags(flags) => Shape::Flagged {
                flags: flags.clone(),
                length: 1,
            },
            Counts::Short(lengths) => jagged(&mut lengths.iter().map(|&length| length.into())),
            Counts::Long(lengths) => jagged(&mut lengths.iter().map(|&length| length as usize)),
        };
        let weights = self.weights.clone().map(Column::plain);
        let weights = weights.map(|weights| weights.to_packed(shape.clone(), CellKind::Float32));
        let ids = match &self.ids {
            StoredIds::Narrow(ids) => ids.to_packed(shape, CellKind::Above(0)),
            StoredIds::Wide(ids) => ids.to_packed(shape, CellKind::Above(0)),
        };
        (ids, weights)
    }
}

/// One for each row. Most labels are 0 or 1, and then take a bit each.
pub(crate) fn packed_numbers(numbers: &ScalarBuffer<f32>) -> PackedColumn {
    let (rows, length) = (numbers.len(), 1);
    let (kind, cells) = match simd::any(numbers, |number| number.to_bits() != 0 && number != 1.0) {
        true => (CellKind::Float32, Cells::of_array(numbers.clone())),
        false => {
            let bits = simd::test(numbers, |number| number == 1.0);
            (CellKind::Above(0), Cells::of_bits(&bits))
        }
    };
    packed(Shape::Even { rows, length }, None, kind, cells)
}

fn packed(shape: Shape, keys: Option<Cells>, kind: CellKind, cells: Cells) -> PackedColumn {
    PackedColumn::new(None, shape, keys, Values::Cells(kind, cells))
        .expect("a finished feature has a value for each item")
}
