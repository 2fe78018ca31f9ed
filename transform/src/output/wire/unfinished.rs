//! What tensor format 3 has in front of format 2, whose features are then only the finished ones.
//!
//! ```text
//! features  a byte for each dense and each unshared sparse feature: 1 if it is unfinished
//! rows      stored rows (word), form (word), then as cells a bit for each, or the shuffled rows
//! columns   their number (word), and for each a flag (word), and if that is set:
//!           its lists if flagged, its shape, its keys if flagged, and its values
//! cells     width (word), number (word), bytes
//! shape     form (word), then rows and length (words); or length (word) and flags; or the lengths
//! values    form (word), then a base or an alphabet if it has one, and cells; or offsets and text
//! ```

use std::slice;

use arrow_array::BinaryArray;
use arrow_buffer::{BooleanBuffer, Buffer, OffsetBuffer};
use headrace_table::packed::{CellKind, Cells, PackedColumn, Shape, Values};

use super::framing::{Reader, Writer, damaged};
use crate::TransformError;
use crate::output::layout::Layout;
use crate::output::unfinished::{ChosenRows, Unfinished};
use crate::simd;

/// Far more than a span has. Rows can take no bytes, so a message's size does not bound them.
const MOST_ROWS: usize = 1 << 20;

const IN_ORDER: u32 = 0;
const SHUFFLED: u32 = 1;

const EVEN: u32 = 0;
const FLAGGED: u32 = 1;
const JAGGED: u32 = 2;

const ABOVE: u32 = 0;
const INT32: u32 = 1;
const FLOAT32: u32 = 2;
const FLOAT64: u32 = 3;
const TEXT: u32 = 4;
const DIGITS: u32 = 5;
const TEXTS: u32 = 6;

impl Writer {
    pub fn unfinished(&mut self, unfinished: &Unfinished) {
        let Unfinished {
            features,
            chosen,
            columns,
        } = unfinished;
        self.array(&simd::map(features, u8::from));
        self.word(chosen.stored() as u32);
        self.word(chosen.kept().map_or(SHUFFLED, |_| IN_ORDER));
        self.cells(&match chosen.kept() {
            Some(kept) => Cells::of_bits(kept),
            None => Cells::of_numbers(chosen.rows()),
        });
        self.word(columns.len() as u32);
        for column in columns {
            self.optional(column.as_ref(), |out, column| {
                out.optional(column.lists(), Self::cells);
                out.shape(column.shape());
                out.optional(column.keys(), Self::cells);
                out.values(column.values());
            });
        }
    }

    fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.word(value.is_some().into());
        if let Some(value) = value {
            write(self, value);
        }
    }

    fn lent(&mut self, bytes: &Buffer) {
        let all = 0..bytes.len();
        self.rows::<u8>(&bytes.clone().into(), 1, slice::from_ref(&all));
    }

    fn cells(&mut self, cells: &Cells) {
        self.word(cells.width());
        self.word(cells.len() as u32);
        self.lent(cells.bytes());
    }

    fn shape(&mut self, shape: &Shape) {
        match shape {
            Shape::Even { rows, length } => {
                for word in [EVEN, *rows as u32, *length as u32] {
                    self.word(word);
                }
            }
            Shape::Flagged { flags, length } => {
                self.word(FLAGGED);
                self.word(*length as u32);
                self.cells(&Cells::of_bits(flags));
            }
            Shape::Jagged(offsets) => {
                self.word(JAGGED);
                self.lengths_of(offsets);
            }
        }
    }

    fn lengths_of(&mut self, offsets: &[i32]) {
        let mut lengths = Vec::new();
        simd::extend_zip(&mut lengths, offsets, &offsets[1..], |start, end| {
            (end - start) as u32
        });
        self.cells(&Cells::of_numbers(&lengths));
    }

    fn values(&mut self, values: &Values) {
        let (kind, cells) = match values {
            Values::Cells(kind, cells) => (kind, cells),
            Values::Texts(texts) => {
                let offsets = texts.value_offsets();
                let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
                self.word(TEXTS);
                self.lengths_of(offsets);
                return self.lent(&texts.values().slice_with_length(start, end - start));
            }
        };
        self.word(match kind {
            CellKind::Above(_) => ABOVE,
            CellKind::Int32 => INT32,
            CellKind::Float32 => FLOAT32,
            CellKind::Float64 => FLOAT64,
            CellKind::Text => TEXT,
            CellKind::Digits(_) => DIGITS,
        });
        match kind {
            CellKind::Above(base) => self.array(&[*base]),
            CellKind::Digits(alphabet) => self.array(alphabet),
            _ => {}
        }
        self.cells(cells);
    }
}

impl Reader {
    pub fn unfinished(
        &mut self,
        layout: &Layout,
        rows: usize,
    ) -> Result<Unfinished, TransformError> {
        let features = self.array::<u8>(layout.dense_widths.len() + layout.sparse.len())?;
        let stored = self.rows()?;
        let chosen = match self.word()? {
            IN_ORDER => Some(ChosenRows::in_order(self.flags()?)),
            SHUFFLED => ChosenRows::shuffled(self.numbers()?.into(), stored),
            _ => None,
        };
        let fits = |chosen: &ChosenRows| (chosen.rows().len(), chosen.stored()) == (rows, stored);
        let chosen = (chosen.filter(fits)).ok_or_else(|| damaged("chosen rows are not there"))?;
        let columns = (0..self.word()?).map(|_| self.optional(|input| input.packed(stored)));
        Ok(Unfinished {
            features: features.iter().map(|&flag| flag != 0).collect(),
            chosen,
            columns: columns.collect::<Result<_, _>>()?,
        })
    }

    fn packed(&mut self, rows: usize) -> Result<PackedColumn, TransformError> {
        let (lists, shape) = (self.optional(Self::cells)?, self.shape()?);
        let (keys, values) = (self.optional(Self::cells)?, self.values()?);
        match PackedColumn::new(lists, shape, keys, values).map_err(damaged)? {
            column if column.rows() == rows => Ok(column),
            _ => Err(damaged("a column has the wrong number of rows")),
        }
    }

    fn optional<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, TransformError>,
    ) -> Result<Option<T>, TransformError> {
        (self.word()? != 0).then(|| read(self)).transpose()
    }

    fn rows(&mut self) -> Result<usize, TransformError> {
        let rows = Some(self.word()? as usize).filter(|&rows| rows <= MOST_ROWS);
        rows.ok_or_else(|| damaged("there are too many rows"))
    }

    fn cells(&mut self) -> Result<Cells, TransformError> {
        let (width, len) = (self.word()?, self.word()? as usize);
        let bytes = self.array::<u8>(len.saturating_mul(width as usize).div_ceil(8))?;
        Cells::new(bytes.into_inner(), width, len).ok_or_else(|| damaged("an array is too long"))
    }

    fn flags(&mut self) -> Result<BooleanBuffer, TransformError> {
        match self.cells()? {
            bits if bits.width() == 1 => {
                Ok(BooleanBuffer::new(bits.bytes().clone(), 0, bits.len()))
            }
            _ => Err(damaged("flags are not single bits")),
        }
    }

    fn numbers(&mut self) -> Result<Vec<u32>, TransformError> {
        match self.cells()? {
            cells if matches!(cells.width(), 8 | 16 | 24 | 32) => Ok(cells.unpack()),
            _ => Err(damaged("numbers have an unknown width")),
        }
    }

    fn offsets(&mut self) -> Result<OffsetBuffer<i32>, TransformError> {
        let lengths = self.numbers()?;
        match lengths.iter().map(|&length| u64::from(length)).sum::<u64>() {
            total if total > i32::MAX as u64 => Err(damaged("a column has too many items")),
            _ => Ok(OffsetBuffer::from_lengths(
                lengths.iter().map(|&length| length as usize),
            )),
        }
    }

    fn shape(&mut self) -> Result<Shape, TransformError> {
        match self.word()? {
            EVEN => Ok(Shape::Even {
                rows: self.rows()?,
                length: self.word()? as usize,
            }),
            FLAGGED => Ok(Shape::Flagged {
                length: self.word()? as usize,
                flags: self.flags()?,
            }),
            JAGGED => self.offsets().map(Shape::Jagged),
            _ => Err(damaged("a column has an unknown shape")),
        }
    }

    fn values(&mut self) -> Result<Values, TransformError> {
        let kind = match self.word()? {
            ABOVE => CellKind::Above(self.array(1)?[0]),
            INT32 => CellKind::Int32,
            FLOAT32 => CellKind::Float32,
            FLOAT64 => CellKind::Float64,
            TEXT => CellKind::Text,
            DIGITS => CellKind::Digits(bytemuck::pod_read_unaligned(&self.array::<u8>(16)?)),
            TEXTS => {
                let offsets = self.offsets()?;
                let text = self.array::<u8>(offsets[offsets.len() - 1] as usize)?;
                let texts = BinaryArray::try_new(offsets, text.into_inner(), None);
                return texts.map(Values::Texts).map_err(damaged);
            }
            _ => return Err(damaged("a column's values are of an unknown kind")),
        };
        Ok(Values::Cells(kind, self.cells()?))
    }
}
