//! Keeps a long list once for the rows that have it.
//!
//! A page does that only for lists that repeat often, and otherwise leaves them to zstd. Decompressed,
//! such a column can be several times its stored size.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::{Cells, PackedColumn, Picks, Values};

/// Shorter lists cost more to look for than to copy.
const LEAST_LIST_BYTES: usize = 32;
/// Lists that hardly repeat among this many rows will not repeat enough later.
const TRIAL_ROWS: usize = 2048;
/// How much of each end of a list is hashed.
const GLANCE_BYTES: usize = 8;

impl PackedColumn {
    /// `offsets` are those of its rows. It has no `lists` yet.
    pub(super) fn with_lists_in_common(self, offsets: &[i32]) -> Self {
        let cells = match (&self.keys, &self.values) {
            (Some(cells), _) | (None, Values::Cells(_, cells)) => cells,
            (None, Values::Texts(_)) => return self,
        };
        let found = match cells.width() {
            _ if cells.byte_size() < LEAST_LIST_BYTES * self.rows() => None,
            width if width.is_multiple_of(8) => find(cells, offsets),
            _ => find(&Cells::of_array(cells.unpack().into()), offsets),
        };
        match found {
            Some((firsts, lists)) => Self {
                lists: Some(Cells::of_numbers(&lists)),
                ..self.take_lists(&Picks::Places(firsts))
            },
            None => self,
        }
    }
}

/// The first row with each list, and each row's list. A row is compared with one earlier row at most,
/// so no data can make this slow; it can only leave a list in twice.
fn find(cells: &Cells, offsets: &[i32]) -> Option<(Vec<u32>, Vec<u32>)> {
    const NONE: u32 = u32::MAX;
    let (bytes, size) = (cells.bytes().as_slice(), cells.width() as usize / 8);
    let list_of =
        |row: usize| &bytes[offsets[row] as usize * size..offsets[row + 1] as usize * size];
    let rows = offsets.len() - 1;
    let mut latest = vec![NONE; (2 * rows).next_power_of_two()];
    let (mut firsts, mut lists) = (Vec::<u32>::new(), Vec::with_capacity(rows));
    let repeat_little = |distinct: usize, rows: usize| distinct > rows - rows / 8;
    let mask = latest.len() - 1;
    for row in 0..rows {
        if row == TRIAL_ROWS && repeat_little(firsts.len(), row) {
            return None;
        }
        let list = list_of(row);
        let word = |end: Option<&[u8; GLANCE_BYTES]>| end.copied().map_or(0, u64::from_le_bytes);
        let glance = (
            word(list.first_chunk()),
            word(list.last_chunk()),
            list.len(),
        );
        let slot = &mut latest[FixedState::default().hash_one(glance) as usize & mask];
        if *slot == NONE || list_of(firsts[*slot as usize] as usize) != list {
            *slot = firsts.len() as u32;
            firsts.push(row as u32);
        }
        lists.push(*slot);
    }
    (!repeat_little(firsts.len(), rows)).then_some((firsts, lists))
}
