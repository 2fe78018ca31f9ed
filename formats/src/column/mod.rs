//! Builds one column of a batch from cells. Unlike Arrow's builders it can take rows back, so a
//! row is written as it is parsed and undone if a later cell is bad.

mod bulk;
mod convert;
mod gaps;
mod items;

use std::sync::Arc;

use arrow_array::{ArrayRef, ListArray};
use arrow_schema::{DataType, Field, FieldRef};

use crate::value::{self, Cell, Misfit, Spelling, list};
use crate::{DecodeError, MAX_LIST_ITEMS};
use gaps::Gaps;
use items::{Items, take_nulls, take_offsets};

pub(super) struct Column {
    /// The values, or for a list column the items of all its lists.
    items: Items,
    lists: Option<Lists>,
    gaps: Gaps,
}

struct Lists {
    item: FieldRef,
    /// Starts with 0. Items past the last offset belong to the list being written.
    offsets: Vec<i32>,
    valid: Vec<bool>,
}

impl Column {
    pub(super) fn new(field: &Field) -> Result<Self, DecodeError> {
        let (item_type, lists) = match field.data_type() {
            DataType::List(item) => {
                let lists = Lists {
                    item: item.clone(),
                    offsets: vec![0],
                    valid: Vec::new(),
                };
                (item.data_type(), Some(lists))
            }
            other => (other, None),
        };
        let items = Items::new(item_type).ok_or_else(|| DecodeError::Column {
            column: field.name().clone(),
            reason: format!("this version has no column type {item_type}; upgrade Headrace"),
        })?;
        Ok(Self {
            items,
            lists,
            gaps: Gaps::default(),
        })
    }

    /// With `is_on`, a column of strings reads `123.0` as `123`.
    pub(super) fn with_float_ids(mut self, is_on: bool) -> Self {
        self.items.has_float_ids = is_on && self.items.is_string();
        self
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.stored_rows() + self.gaps.rows_left_out
    }

    #[inline]
    fn stored_rows(&self) -> usize {
        self.lists
            .as_ref()
            .map_or(self.items.len(), |lists| lists.valid.len())
    }

    /// The memory that the rows so far take.
    pub(super) fn bytes(&self) -> usize {
        let lists = self.lists.as_ref().map_or(0, |lists| lists.valid.len());
        self.items.bytes() + lists * (size_of::<i32>() + 1) + self.gaps.bytes()
    }

    #[inline]
    pub(super) fn is_list(&self) -> bool {
        self.lists.is_some()
    }

    /// The column's type, as the config writes it.
    pub(super) fn type_name(&self) -> String {
        let item = self.items.type_name();
        if self.is_list() {
            format!("list<{item}>")
        } else {
            item.into()
        }
    }

    /// Adds a row. For a list column, text is a list written in a cell and a number is a list of one.
    #[inline(always)]
    pub(super) fn push(&mut self, cell: Cell, spelling: &Spelling) -> Result<(), Misfit> {
        if self.is_list() {
            self.push_list(cell, spelling)
        } else {
            self.items.push(cell, spelling)
        }
    }

    fn push_list(&mut self, cell: Cell, spelling: &Spelling) -> Result<(), Misfit> {
        let of_strings = self.items.is_string();
        let valid = match cell {
            Cell::Null | Cell::Number(b"NaN") => false,
            Cell::Float(value) if value.is_nan() && of_strings => false,
            Cell::Text(text) if spelling.marks_null(text) => false,
            Cell::Text(text) if !of_strings && value::is_null(value::trim(text)) => false,
            Cell::Text(text) => {
                let separator = spelling.list_separator.as_deref();
                list::split(text, separator, of_strings, |item| {
                    self.push_item(item, spelling)
                })?;
                true
            }
            _ => self.push_item(cell, spelling).map(|()| true)?,
        };
        self.end_list(valid);
        Ok(())
    }

    /// How many items the list being written has.
    #[inline]
    pub(super) fn open_items(&self) -> usize {
        let closed = self.lists.as_ref().and_then(|lists| lists.offsets.last());
        self.items.len() - closed.map_or(0, |&offset| offset as usize)
    }

    /// Adds an item to the list being written.
    #[inline]
    pub(super) fn push_item(&mut self, cell: Cell, spelling: &Spelling) -> Result<(), Misfit> {
        if self.open_items() == MAX_LIST_ITEMS {
            return Err(Misfit::TooManyItems);
        }
        self.items.push(cell, spelling)
    }

    #[inline]
    pub(super) fn end_list(&mut self, valid: bool) {
        if let Some(lists) = &mut self.lists {
            lists.offsets.push(self.items.len() as i32);
            lists.valid.push(valid);
        }
    }

    #[inline]
    pub(super) fn push_null(&mut self) {
        if self.is_list() {
            self.end_list(false)
        } else {
            self.items.push_null()
        }
    }

    /// Removes all but the first `rows` rows, and any list being written. Every gap must end within
    /// those rows.
    pub(super) fn truncate(&mut self, rows: usize) {
        let rows = (rows - self.gaps.rows_left_out).min(self.stored_rows());
        let mut items = rows;
        if let Some(lists) = &mut self.lists {
            lists.offsets.truncate(rows + 1);
            lists.valid.truncate(rows);
            items = lists.offsets[rows] as usize;
        }
        self.items.truncate(items);
    }

    /// Hands over the rows so far, and starts afresh.
    pub(super) fn finish(&mut self) -> ArrayRef {
        let stored = self.take_stored();
        std::mem::take(&mut self.gaps).restore(stored)
    }

    fn take_stored(&mut self) -> ArrayRef {
        let items = self.items.finish();
        let Some(lists) = &mut self.lists else {
            return items;
        };
        let offsets = take_offsets(&mut lists.offsets);
        Arc::new(ListArray::new(
            lists.item.clone(),
            offsets,
            items,
            take_nulls(&mut lists.valid),
        ))
    }
}
