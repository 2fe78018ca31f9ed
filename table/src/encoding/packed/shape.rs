//! Which items each row has.

use std::ops::Range;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, OffsetBuffer};

use super::cells::Picks;

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    /// Each row has `length` items.
    Even { rows: usize, length: usize },
    /// A row whose flag is set has `length` items, and any other has none.
    Flagged { flags: BooleanBuffer, length: usize },
    /// Where each row's items start, from 0, and where the last row's end.
    Jagged(OffsetBuffer<i32>),
}

impl Shape {
    /// The smallest form that says what `offsets` do.
    pub(super) fn of_offsets(offsets: OffsetBuffer<i32>) -> Self {
        let (starts, ends) = (&offsets[..offsets.len() - 1], &offsets[1..]);
        let lengths = || ends.iter().zip(starts).map(|(end, start)| end - start);
        let (rows, first) = (starts.len(), lengths().find(|&length| length > 0));
        let (first, length) = (first.unwrap_or(0), first.unwrap_or(0) as usize);
        // Without a branch, so that it vectorises.
        if lengths().fold(false, |found, own| found | ((own != 0) & (own != first))) {
            Self::Jagged(offsets)
        } else if offsets[rows] as usize == rows * length {
            Self::Even { rows, length }
        } else {
            let flags = BooleanBuffer::collect_bool(rows, |row| ends[row] > starts[row]);
            Self::Flagged { flags, length }
        }
    }

    pub fn rows(&self) -> usize {
        match self {
            Self::Even { rows, .. } => *rows,
            Self::Flagged { flags, .. } => flags.len(),
            Self::Jagged(offsets) => offsets.len() - 1,
        }
    }

    pub(super) fn length_of(&self, row: usize) -> usize {
        match self {
            Self::Even { length, .. } => *length,
            Self::Flagged { flags, length } => usize::from(flags.value(row)) * length,
            Self::Jagged(offsets) => (offsets[row + 1] - offsets[row]) as usize,
        }
    }

    /// `None` if an `i32` cannot count them, or the offsets do not start at 0.
    pub(super) fn items(&self) -> Option<usize> {
        let (rows, length) = match self {
            Self::Even { rows, length } => (*rows, *length),
            Self::Flagged { flags, length } => (flags.count_set_bits(), *length),
            Self::Jagged(offsets) if offsets[0] != 0 => return None,
            Self::Jagged(offsets) => (1, offsets[offsets.len() - 1] as usize),
        };
        let items = rows.checked_mul(length)?;
        (items.max(length) <= i32::MAX as usize).then_some(items)
    }

    pub(super) fn byte_size(&self) -> usize {
        match self {
            Self::Even { .. } => 0,
            Self::Flagged { flags, .. } => flags.len().div_ceil(8),
            Self::Jagged(offsets) => size_of_val(&**offsets),
        }
    }

    /// The shape of `rows`, and their items.
    pub(super) fn take(&self, rows: &Picks) -> (Self, Picks) {
        match *self {
            Self::Even { length, .. } => {
                let shape = Self::Even {
                    rows: rows.count(),
                    length,
                };
                (shape, times(rows, length))
            }
            Self::Flagged { ref flags, length } => {
                let (flags, present) = take_flags(flags, rows);
                (Self::Flagged { flags, length }, times(&present, length))
            }
            Self::Jagged(ref offsets) => {
                let runs = match rows {
                    Picks::Runs(runs) => runs.clone(),
                    Picks::Places(places) => Picks::joined(places.iter().copied().map(one_row)),
                };
                let mut taken = Vec::with_capacity(rows.count() + 1);
                taken.push(0);
                for run in &runs {
                    let shift = taken[taken.len() - 1] - offsets[run.start];
                    let ends = &offsets[run.start + 1..=run.end];
                    taken.extend(ends.iter().map(|end| end + shift));
                }
                let items =
                    |run: &Range<usize>| offsets[run.start] as usize..offsets[run.end] as usize;
                let shape = Self::Jagged(OffsetBuffer::new(taken.into()));
                (shape, Picks::of_runs(runs.iter().map(items)))
            }
        }
    }
}

fn one_row(row: u32) -> Range<usize> {
    row as usize..row as usize + 1
}

/// The items of `rows` that have `length` each.
fn times(rows: &Picks, length: usize) -> Picks {
    let items = |rows: Range<usize>| rows.start * length..rows.end * length;
    match rows {
        Picks::Runs(runs) => Picks::of_runs(runs.iter().cloned().map(items)),
        Picks::Places(_) if length == 1 => rows.clone(),
        Picks::Places(places) => Picks::of_runs(places.iter().copied().map(one_row).map(items)),
    }
}

/// The flags of `rows`, and the places of those that are set among all that are.
fn take_flags(flags: &BooleanBuffer, rows: &Picks) -> (BooleanBuffer, Picks) {
    let mut total = 0;
    let counted = flags.bit_chunks().iter_padded().map(|word| {
        total += word.count_ones();
        (word, total - word.count_ones())
    });
    let words = Vec::from_iter(counted);
    let set_before = |row: usize| match words.get(row / 64) {
        Some((word, before)) => before + (word & ((1 << (row % 64)) - 1)).count_ones(),
        None => total,
    };
    match rows {
        Picks::Runs(runs) => {
            let mut taken = BooleanBufferBuilder::new(rows.count());
            for run in runs {
                taken.append_buffer(&flags.slice(run.start, run.len()));
            }
            let set =
                |run: &Range<usize>| set_before(run.start) as usize..set_before(run.end) as usize;
            (taken.finish(), Picks::of_runs(runs.iter().map(set)))
        }
        Picks::Places(places) => {
            let is_set = |row: u32| words[row as usize / 64].0 >> (row % 64) & 1 == 1;
            let taken = BooleanBuffer::collect_bool(places.len(), |at| is_set(places[at]));
            let set = taken
                .set_indices()
                .map(|at| set_before(places[at] as usize));
            let set = Picks::Places(set.collect());
            (taken, set)
        }
    }
}
