//! Keeps a long list once for the rows that have it.
//!
//! A page does that only for lists that repeat often. It stores others again for each row, or leaves
//! them to zstd.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::{CellKind, Cells, PackedColumn, Picks, Shape, Values};

/// Shorter lists cost more to look for than to copy.
const LEAST_LIST_BYTES: usize = 32;
/// Lists that hardly repeat among this many rows will not repeat enough later.
const TRIAL_ROWS: usize = 2048;

struct DistinctLists {
    /// The first row with each.
    firsts: Picks,
    /// Each row's.
    lists: Cells,
    /// Their items, end to end.
    bytes: Vec<u8>,
}

impl PackedColumn {
    /// It has no `lists` yet.
    pub(super) fn with_lists_in_common(self) -> Self {
        let cells = match (&self.keys, &self.values) {
            (Some(cells), _) | (None, Values::Cells(_, cells)) => cells,
            (None, Values::Texts(_)) => return self,
        };
        let among = |cells: &Cells| {
            let size = cells.width() as usize / 8;
            find(&self.shape, &[cells.bytes().as_slice()], size)
        };
        let found = match cells.width() {
            _ if cells.byte_size() < LEAST_LIST_BYTES * self.rows() => None,
            width if width.is_multiple_of(8) => among(cells),
            _ => among(&Cells::of_array(cells.unpack().into())),
        };
        match found {
            Some(found) => Self {
                lists: Some(found.lists),
                ..self.take_lists(&found.firsts)
            },
            None => self,
        }
    }

    /// The same for integers of `size` bytes that are still in `parts` of a page, so that only the
    /// distinct lists are ever copied. The parts have a value for each of the shape's items.
    pub(super) fn of_distinct_lists(shape: &Shape, parts: &[&[u8]], size: usize) -> Option<Self> {
        let is_long = shape.items()? * size >= LEAST_LIST_BYTES * shape.rows();
        let found = is_long.then(|| find(shape, parts, size))??;
        let items = found.bytes.len() / size;
        let cells = Cells::new(found.bytes.into(), 8 * size as u32, items)?;
        let values = Values::Cells(CellKind::Above(0), cells);
        Self::new(Some(found.lists), shape.take(&found.firsts).0, None, values).ok()
    }
}

/// A row is compared with one earlier row at most, so no data can make this slow; it can only leave a
/// list in twice.
fn find(shape: &Shape, parts: &[&[u8]], size: usize) -> Option<DistinctLists> {
    const NONE: u32 = u32::MAX;
    let repeat_little = |distinct: usize, rows: usize| distinct > rows - rows / 8;
    let rows = shape.rows();
    let mut latest = vec![NONE; (2 * rows).next_power_of_two()];
    let (mut firsts, mut lists) = (Vec::new(), Vec::with_capacity(rows));
    let (mut bytes, mut starts) = (Vec::with_capacity(shape.items()? * size / 2), vec![0]);
    let (mut parts, mut part, mut joined) = (parts.iter(), &[][..], Vec::new());
    let mask = latest.len() - 1;
    for row in 0..rows {
        if row == TRIAL_ROWS && repeat_little(firsts.len(), row) {
            return None;
        }
        let len = shape.length_of(row) * size;
        let list = match part.split_off(..len) {
            Some(list) => list,
            None => {
                joined.clear();
                while joined.len() + part.len() < len {
                    joined.extend_from_slice(part);
                    part = parts.next()?;
                }
                joined.extend_from_slice(part.split_off(..len - joined.len())?);
                &joined[..]
            }
        };
        let slot = &mut latest[glance(list) as usize & mask];
        let known = *slot as usize;
        if *slot == NONE || &bytes[starts[known]..starts[known + 1]] != list {
            *slot = firsts.len() as u32;
            firsts.push(row as u32);
            bytes.extend_from_slice(list);
            starts.push(bytes.len());
        }
        lists.push(*slot);
    }
    // A cache counts only the bytes that are used.
    if bytes.len() < bytes.capacity() / 2 {
        bytes.shrink_to_fit();
    }
    (!repeat_little(firsts.len(), rows)).then(|| DistinctLists {
        firsts: Picks::Places(firsts),
        lists: Cells::of_numbers(&lists),
        bytes,
    })
}

/// A hash of its length and its two ends.
fn glance(list: &[u8]) -> u64 {
    let word = |end: Option<&[u8; 8]>| end.copied().map_or(0, u64::from_le_bytes);
    let ends = (word(list.first_chunk()), word(list.last_chunk()));
    FixedState::default().hash_one((ends, list.len()))
}
