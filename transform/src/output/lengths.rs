//! How many ids each row of a sparse feature has, in the fewest bits that do.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::{BooleanBuffer, ScalarBuffer};

use crate::simd::{self, Pick};

/// Where a row's ids start is noted for one row in this many, and counted from there for the others.
const STRIDE: usize = 64;

#[derive(Clone, Debug)]
pub(super) enum Counts {
    Same {
        length: u32,
        rows: usize,
    },
    /// One id or none.
    Flags(BooleanBuffer),
    Short(ScalarBuffer<u8>),
    Long(ScalarBuffer<u32>),
}

#[derive(Clone, Debug)]
pub(super) struct Lengths {
    counts: Counts,
    /// The ids before each `STRIDE`th row. Not used if all lengths are the same.
    starts: Arc<[usize]>,
}

impl Counts {
    /// The lengths of the picked lists.
    pub fn of_lists(offsets: &[i32], rows: &Pick) -> Self {
        let mut lengths = Vec::new();
        simd::extend_zip(&mut lengths, offsets, &offsets[1..], |start, end| {
            (end - start) as u32
        });
        let longest = simd::greatest(&lengths).unwrap_or(0);
        match longest {
            _ if offsets[lengths.len()] as usize == longest as usize * lengths.len() => {
                Self::Same {
                    length: longest,
                    rows: rows.count(lengths.len()),
                }
            }
            ..=0xff => {
                let short = rows.of(simd::map(&lengths, |length| length as u8).into());
                match longest {
                    1 => Self::Flags(simd::test(&short, |length| length != 0)),
                    _ => Self::Short(short),
                }
            }
            _ => Self::Long(rows.of(lengths.into())),
        }
    }
}

impl From<Counts> for Lengths {
    fn from(counts: Counts) -> Self {
        let mut starts = match &counts {
            Counts::Same { .. } => Vec::new(),
            Counts::Flags(flags) => {
                let words = Vec::from_iter(flags.bit_chunks());
                simd::map(&words, |word| word.count_ones() as usize)
            }
            Counts::Short(lengths) => simd::map(lengths.as_chunks::<STRIDE>().0, |stride| {
                stride.iter().map(|&length| u32::from(length)).sum::<u32>() as usize
            }),
            Counts::Long(lengths) => {
                simd::map(lengths.as_chunks::<STRIDE>().0, |stride| sum(&stride))
            }
        };
        starts.push(0);
        let mut total = 0;
        for start in &mut starts {
            total += std::mem::replace(start, total);
        }
        Self {
            counts,
            starts: starts.into(),
        }
    }
}

#[inline(always)]
fn sum<T: Copy + Into<u32>>(lengths: &[T]) -> usize {
    lengths.iter().map(|&length| length.into() as usize).sum()
}

impl Lengths {
    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    fn rows(&self) -> usize {
        match &self.counts {
            Counts::Same { rows, .. } => *rows,
            Counts::Flags(flags) => flags.len(),
            Counts::Short(lengths) => lengths.len(),
            Counts::Long(lengths) => lengths.len(),
        }
    }

    /// How many ids the rows before `row` have.
    pub fn start(&self, row: usize) -> usize {
        let noted = row - row % STRIDE;
        let since = match &self.counts {
            Counts::Same { length, .. } => return *length as usize * row,
            Counts::Flags(flags) => flags
                .inner()
                .count_set_bits_offset(flags.offset() + noted, row - noted),
            Counts::Short(lengths) => sum(&lengths[noted..row]),
            Counts::Long(lengths) => sum(&lengths[noted..row]),
        };
        self.starts[row / STRIDE] + since
    }

    pub fn append(&self, out: &mut Vec<i32>, rows: Range<usize>) {
        match &self.counts {
            Counts::Same { length, .. } => simd::extend_repeat(out, *length as i32, rows.len()),
            Counts::Flags(flags) => simd::extend_bits(out, &flags.slice(rows.start, rows.len())),
            Counts::Short(lengths) => simd::extend(out, &lengths[rows], i32::from),
            Counts::Long(lengths) => simd::extend(out, &lengths[rows], u32::cast_signed),
        }
    }

    pub fn byte_size(&self) -> usize {
        size_of_val(&*self.starts)
            + match &self.counts {
                Counts::Same { .. } => 0,
                Counts::Flags(flags) => flags.inner().len(),
                Counts::Short(lengths) => lengths.inner().len(),
                Counts::Long(lengths) => lengths.inner().len(),
            }
    }
}

/// By the rows' lengths, however they are held.
impl PartialEq for Lengths {
    fn eq(&self, other: &Self) -> bool {
        let [mine, theirs] = [self, other].map(|lengths| {
            let mut all = Vec::new();
            lengths.append(&mut all, 0..lengths.rows());
            all
        });
        mine == theirs
    }
}
