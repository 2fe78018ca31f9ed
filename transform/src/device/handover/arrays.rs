//! Gives each array its place in a hand-over, and copies none until the buffer is there.

use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer};
use headrace_table::packed::{CellKind, Cells, PackedColumn, Shape, Values};

use super::format::{ABSENT, Input, ShapeCode, ValueCode};
use crate::simd;

const ALIGNMENT: usize = 16;
/// A kernel may read whole words past an array's end.
const SPARE_BYTES: usize = 16;
/// How many rows count from one base.
const STRIDE: usize = 64;

#[derive(Debug)]
pub(super) struct Arrays {
    placed: Vec<(usize, Buffer)>,
    end: usize,
}

impl Arrays {
    /// The first array is set last.
    pub fn after(header_bytes: usize) -> Self {
        Self {
            placed: vec![(0, Buffer::default())],
            end: header_bytes,
        }
    }

    pub fn set_header(&mut self, header: Vec<i64>) {
        self.placed[0].1 = header.into();
    }

    pub fn bytes(&self) -> usize {
        self.end.next_multiple_of(ALIGNMENT) + SPARE_BYTES
    }

    /// `out` has [`bytes`](Self::bytes) of them.
    pub fn write(&self, out: &mut [u8]) {
        let mut written = 0;
        for (at, array) in &self.placed {
            out[written..*at].fill(0);
            written = at + array.len();
            out[*at..written].copy_from_slice(array);
        }
        out[written..].fill(0);
    }

    fn place(&mut self, array: Buffer) -> i64 {
        let at = self.end.next_multiple_of(ALIGNMENT);
        self.end = at + array.len();
        self.placed.push((at, array));
        at as i64
    }

    /// Returns its byte offset.
    pub fn place_vec<T: ArrowNativeType>(&mut self, array: Vec<T>) -> i64 {
        self.place(Buffer::from_vec(array))
    }

    /// Returns their bit offset and width.
    pub fn place_cells(&mut self, cells: Option<&Cells>) -> (i64, i64) {
        cells.map_or((ABSENT, 0), |cells| {
            (8 * self.place(cells.bytes().clone()), cells.width().into())
        })
    }

    /// The same, in 16 bits each if that will do.
    pub fn place_numbers(&mut self, numbers: &[u32]) -> (i64, i64) {
        match simd::greatest(numbers).unwrap_or(0) {
            ..=0xffff => (8 * self.place_vec(simd::map(numbers, |n| n as u16)), 16),
            _ => (8 * self.place_vec(numbers.to_vec()), 32),
        }
    }

    /// An input that reads `column`, and has no instructions yet.
    pub fn place_column(&mut self, column: &PackedColumn) -> Input {
        let mut input = Input {
            rows: column.rows() as i64,
            shape_rows: column.shape().rows() as i64,
            items: column.items() as i64,
            entries: column.values().len() as i64,
            flags_at: ABSENT,
            bases_at: ABSENT,
            offsets_bit: ABSENT,
            text_offsets_at: ABSENT,
            weights_at: ABSENT,
            ..Input::default()
        };
        (input.lists_bit, input.lists_width) = self.place_cells(column.lists());
        self.place_shape(column.shape(), &mut input);
        (input.keys_bit, input.keys_width) = self.place_cells(column.keys());
        self.place_values(column.values(), &mut input);
        input
    }

    fn place_shape(&mut self, shape: &Shape, input: &mut Input) {
        match shape {
            Shape::Even { length, .. } => {
                (input.shape, input.length) = (ShapeCode::Even as i64, *length as i64);
            }
            Shape::Flagged { flags, length } => {
                (input.shape, input.length) = (ShapeCode::Flagged as i64, *length as i64);
                self.place_flags(flags, input);
            }
            Shape::Jagged(offsets) => {
                let (mut bases, mut distances) = (Vec::new(), Vec::with_capacity(offsets.len()));
                for stride in offsets.chunks(STRIDE) {
                    bases.push(stride[0]);
                    distances.extend(stride.iter().map(|offset| (offset - stride[0]) as u32));
                }
                input.shape = ShapeCode::Jagged as i64;
                input.bases_at = self.place_vec(bases);
                (input.offsets_bit, input.offsets_width) = self.place_numbers(&distances);
            }
        }
    }

    fn place_flags(&mut self, flags: &BooleanBuffer, input: &mut Input) {
        let words = Vec::from_iter(flags.bit_chunks().iter_padded());
        let (mut bases, mut total) = (simd::map(&words, u64::count_ones), 0);
        for base in &mut bases {
            total += std::mem::replace(base, total);
        }
        (input.flags_at, input.bases_at) = (self.place_vec(words), self.place_vec(bases));
    }

    fn place_values(&mut self, values: &Values, input: &mut Input) {
        let (kind, cells) = match values {
            Values::Cells(kind, cells) => (kind, cells),
            Values::Texts(texts) => {
                input.kind = ValueCode::Text as i64;
                input.text_offsets_at = self.place(texts.offsets().inner().inner().clone());
                input.text_bytes = texts.values().len() as i64;
                input.values_bit = 8 * self.place(texts.values().clone());
                return;
            }
        };
        (input.values_bit, input.values_width) = self.place_cells(Some(cells));
        input.kind = match kind {
            CellKind::Above(base) => {
                input.base = *base;
                ValueCode::Bits
            }
            CellKind::Int32 => ValueCode::Int32,
            CellKind::Float32 => ValueCode::Float32,
            CellKind::Float64 => ValueCode::Float64,
            CellKind::Text => {
                (input.values_width, input.text_bytes) =
                    (input.values_width / 8, cells.bytes().len() as i64);
                ValueCode::Text
            }
            CellKind::Digits(alphabet) => {
                (input.values_width, input.text_bytes) =
                    (input.values_width / 4, cells.bytes().len() as i64);
                [input.alphabet_low, input.alphabet_high] = bytemuck::cast(*alphabet);
                ValueCode::Digits
            }
        } as i64;
    }
}
