//! A column that stays as compact as its pages, for a reader that decodes it elsewhere, as on a GPU.
//!
//! Rows hold *items*, and items point at *values*. A null, and a null list, simply have no item.
//! Every part can be read at any place, and every index is within what it points at.

mod cells;
mod limit;
mod read;
mod regular;
mod repeats;
mod shape;
mod take;

use arrow_array::{Array, BinaryArray};

pub use self::cells::{Cells, Picks};
pub(crate) use self::read::read_column;
pub use self::shape::Shape;

/// Cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct PackedColumn {
    lists: Option<Cells>,
    shape: Shape,
    keys: Option<Cells>,
    values: Values,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Values {
    Cells(CellKind, Cells),
    /// Strings of several lengths. None is null.
    Texts(BinaryArray),
}

/// What a cell's bits mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CellKind {
    /// An integer: this base plus the bits, wrapping. They are up to 32, or 64.
    Above(i64),
    Int32,
    Float32,
    Float64,
    /// A string's bytes.
    Text,
    /// A string of up to 64 characters from this alphabet, at four bits each. A byte has the
    /// earlier of its two in its high half.
    Digits([u8; 16]),
}

/// What a column's pages say of its rows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Census {
    pub rows: usize,
    pub nulls: usize,
    pub items: usize,
}

impl PackedColumn {
    /// Fails, with the reason, unless the parts fit each other.
    pub fn new(
        lists: Option<Cells>,
        shape: Shape,
        keys: Option<Cells>,
        values: Values,
    ) -> Result<Self, &'static str> {
        let items = shape.items().ok_or("a column has too many items")?;
        if items != keys.as_ref().map_or(values.len(), Cells::len) {
            return Err("a column's rows and values disagree");
        }
        if !values.has_usable_width() {
            return Err("a column's values have an unknown width");
        }
        if lists
            .as_ref()
            .is_some_and(|all| !all.are_below(shape.rows()))
        {
            return Err("a row repeats a list that is not there");
        }
        if keys
            .as_ref()
            .is_some_and(|all| !all.are_below(values.len()))
        {
            return Err("an index is past its dictionary");
        }
        Ok(Self {
            lists,
            shape,
            keys,
            values,
        })
    }

    pub(crate) fn of_nulls(rows: usize) -> Self {
        Self {
            lists: None,
            shape: Shape::Even { rows, length: 0 },
            keys: None,
            values: Values::none(),
        }
    }

    pub fn rows(&self) -> usize {
        self.lists.as_ref().map_or(self.shape.rows(), Cells::len)
    }

    /// Each row's place in the [`shape`](Self::shape), where rows have lists in common.
    pub fn lists(&self) -> Option<&Cells> {
        self.lists.as_ref()
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Each item's place among the [`values`](Self::values). `None`: item `i` has value `i`.
    pub fn keys(&self) -> Option<&Cells> {
        self.keys.as_ref()
    }

    pub fn values(&self) -> &Values {
        &self.values
    }

    /// The items that are stored. A list that rows have in common counts once.
    pub fn items(&self) -> usize {
        self.keys.as_ref().map_or(self.values.len(), Cells::len)
    }

    pub fn byte_size(&self) -> usize {
        let indices = self.lists.iter().chain(&self.keys).map(Cells::byte_size);
        indices.sum::<usize>() + self.shape.byte_size() + self.values.byte_size()
    }
}

impl Values {
    fn none() -> Self {
        Self::Cells(CellKind::Above(0), Cells::zeros(0))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Cells(_, cells) => cells.len(),
            Self::Texts(texts) => texts.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn byte_size(&self) -> usize {
        match self {
            Self::Cells(_, cells) => cells.byte_size(),
            Self::Texts(texts) => size_of_val(texts.value_offsets()) + texts.value_data().len(),
        }
    }

    fn has_usable_width(&self) -> bool {
        let Self::Cells(kind, cells) = self else {
            return true;
        };
        match (kind, cells.width()) {
            (CellKind::Above(_), ..=32 | 64)
            | (CellKind::Int32 | CellKind::Float32, 32)
            | (CellKind::Float64, 64) => true,
            (CellKind::Text, width) => width.is_multiple_of(8),
            (CellKind::Digits(_), width @ 32..=256) => width.is_multiple_of(32),
            _ => false,
        }
    }
}
