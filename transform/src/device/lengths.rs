//! How many ids each chosen row will get, worked out from its columns' shapes alone.

use std::ops::Range;

use arrow_buffer::{BooleanBuffer, ScalarBuffer};
use headrace_table::packed::{PackedColumn, Shape};

use super::features::Chain;
use crate::simd::{self, Pick};

/// Of some rows, in the order in which they were picked.
pub(super) enum RowLengths {
    Even(u32),
    /// That length for each row whose flag is set, and 0 for the others.
    Flagged(BooleanBuffer, u32),
    Each(ScalarBuffer<u32>),
}

impl RowLengths {
    pub fn of(column: &PackedColumn, rows: &Pick) -> Self {
        let lengths = match column.shape() {
            Shape::Even { length, .. } => Self::Even(*length as u32),
            Shape::Flagged { flags, length } => Self::Flagged(flags.clone(), *length as u32),
            Shape::Jagged(offsets) => {
                let mut lengths = Vec::new();
                simd::extend_zip(&mut lengths, offsets, &offsets[1..], |start, end| {
                    (end - start) as u32
                });
                Self::Each(lengths.into())
            }
        };
        match (column.lists(), &lengths) {
            (_, Self::Even(_)) => lengths,
            (Some(lists), _) => {
                let lists = rows.of(lists.unpack().into());
                lengths.picked(&Pick::Places(simd::Indices::new(&lists)))
            }
            (None, _) => lengths.picked(rows),
        }
    }

    fn picked(self, rows: &Pick) -> Self {
        match self {
            Self::Even(_) => self,
            Self::Flagged(flags, length) => Self::Flagged(rows.of_bits(&flags), length),
            Self::Each(lengths) => Self::Each(rows.of(lengths)),
        }
    }

    pub fn through(self, chain: &Chain) -> Self {
        let most = u32::try_from(chain.keep.unsigned_abs()).unwrap_or(u32::MAX);
        match self {
            _ if chain.fills => Self::Even(1),
            _ if most == 0 => self,
            _ => self.map(|length| length.min(most)),
        }
    }

    /// `map` must leave 0 as it is.
    fn map(self, map: impl Fn(u32) -> u32) -> Self {
        match self {
            Self::Even(length) => Self::Even(map(length)),
            Self::Flagged(flags, length) => Self::Flagged(flags, map(length)),
            Self::Each(lengths) => Self::Each(simd::map(&lengths, map).into()),
        }
    }

    /// The lengths of a cross. They saturate.
    pub fn times(self, other: Self) -> Self {
        match (self, other) {
            (Self::Even(by), other) | (other, Self::Even(by)) => {
                other.map(|length| length.saturating_mul(by))
            }
            (Self::Flagged(a, a_length), Self::Flagged(b, b_length)) => {
                Self::Flagged(&a & &b, a_length.saturating_mul(b_length))
            }
            (Self::Each(lengths), Self::Flagged(flags, by))
            | (Self::Flagged(flags, by), Self::Each(lengths)) => {
                let lengths = simd::fill_invalid(&lengths, &flags, 0);
                match Self::Each(lengths.into()) {
                    masked if by == 1 => masked,
                    masked => masked.times(Self::Even(by)),
                }
            }
            (Self::Each(a), Self::Each(b)) => {
                let mut products = Vec::new();
                simd::extend_zip(&mut products, &a, &b, u32::saturating_mul);
                Self::Each(products.into())
            }
        }
    }

    /// No row's is above this.
    pub fn longest(&self) -> usize {
        match self {
            Self::Even(length) | Self::Flagged(_, length) => *length as usize,
            Self::Each(lengths) => simd::greatest(lengths).unwrap_or(0) as usize,
        }
    }

    pub fn total(&self, rows: Range<usize>) -> usize {
        match self {
            Self::Even(length) => rows.len() * *length as usize,
            Self::Flagged(flags, length) => {
                let (bits, start) = (flags.inner(), flags.offset() + rows.start);
                bits.count_set_bits_offset(start, rows.len()) * *length as usize
            }
            Self::Each(lengths) => lengths[rows].iter().map(|&length| length as usize).sum(),
        }
    }
}
