//! Takes some of a packed column's rows, with little more than they need.

use arrow_array::cast::AsArray;
use arrow_array::{BinaryArray, UInt32Array};
use arrow_select::take::take;

use super::{Cells, PackedColumn, Picks, Values};

/// Most of a column's rows need most of its dictionary and its lists, so those then go whole.
fn is_most(part: usize, all: usize) -> bool {
    3 * part > 2 * all
}

impl PackedColumn {
    /// Each of `rows` must be one of the column's, and come once.
    #[must_use]
    pub fn take(&self, rows: &Picks) -> Self {
        if matches!(rows, Picks::Runs(runs) if runs.len() == 1 && runs[0].len() == self.rows()) {
            return self.clone();
        }
        let Some(lists) = &self.lists else {
            return self.take_lists(rows);
        };
        let lists = lists.take(rows);
        if is_most(lists.len(), self.rows()) {
            return Self {
                lists: Some(lists),
                ..self.clone()
            };
        }
        const UNUSED: u32 = u32::MAX;
        let (mut numbers, mut used) = (vec![UNUSED; self.shape.rows()], Vec::new());
        let mut lists = lists.unpack();
        for list in &mut lists {
            let number = &mut numbers[*list as usize];
            if *number == UNUSED {
                *number = used.len() as u32;
                used.push(*list);
            }
            *list = *number;
        }
        Self {
            lists: (used.len() < lists.len()).then(|| Cells::of_numbers(&lists)),
            ..self.take_lists(&Picks::Places(used))
        }
    }

    /// Takes rows of the shape.
    pub(super) fn take_lists(&self, rows: &Picks) -> Self {
        let (shape, items) = self.shape.take(rows);
        let (keys, values) = match self.keys.as_ref().map(|keys| keys.take(&items)) {
            None => (None, self.values.take(&items)),
            Some(keys)
                if !is_most(keys.len(), self.items())
                    && self.values.are_smaller_looked_up(&keys) =>
            {
                (None, self.values.take(&Picks::Places(keys.unpack())))
            }
            keys => (keys, self.values.clone()),
        };
        Self {
            lists: None,
            shape,
            keys,
            values,
        }
    }
}

impl Values {
    fn are_smaller_looked_up(&self, keys: &Cells) -> bool {
        let as_they_are = self.byte_size() + keys.byte_size();
        match self {
            Self::Cells(_, cells) => keys.len() * cells.width() as usize / 8 < as_they_are,
            // An average would not do, since all the keys may be those of one long string.
            Self::Texts(texts) if keys.len() < self.len() => {
                let size = |key: u32| size_of::<i32>() + texts.value_length(key as usize) as usize;
                keys.unpack().into_iter().map(size).sum::<usize>() < as_they_are
            }
            Self::Texts(_) => false,
        }
    }

    fn take(&self, picks: &Picks) -> Self {
        match self {
            Self::Cells(kind, cells) => Self::Cells(*kind, cells.take(picks)),
            Self::Texts(texts) => {
                let taken = take(texts, &UInt32Array::from(picks.places()), None);
                let taken = taken.expect("fewer bytes are taken than there are");
                Self::Texts(BinaryArray::clone(taken.as_binary()))
            }
        }
    }
}
