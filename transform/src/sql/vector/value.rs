//! One row's value, for functions that work a row at a time, and vectors made from such values.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::{BooleanBuffer, NullBufferBuilder};

use super::{Data, Vector, float_order, rounded};
use crate::series::Texts;
use crate::sql::types::{Fault, SqlType};

const MAX_TEXT_BYTES: usize = 1 << 20;
/// These two are for one function's results in a whole block.
const MAX_BLOCK_TEXT_BYTES: usize = 256 << 20;
const MAX_BLOCK_ITEMS: usize = 1 << 25;

#[derive(Clone, Debug)]
pub(in crate::sql) enum Value<'a> {
    /// A bool, an integer, a decimal's digits or microseconds.
    Exact(i128),
    Float(f64),
    Text(Cow<'a, str>),
    List(Vec<Self>),
    Null,
}

/// As SQL sorts values of one type, with nulls last.
impl Ord for Value<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Exact(a), Self::Exact(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => float_order(*a).cmp(&float_order(*b)),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::List(a), Self::List(b)) => a.cmp(b),
            _ => self.is_null().cmp(&other.is_null()),
        }
    }
}

impl PartialOrd for Value<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value<'_> {}

impl Value<'_> {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl<'a> From<$source> for Value<'a> {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(bool => Exact, i64 => Exact, i128 => Exact, f64 => Float, &'a str => Text, String => Text);

impl From<usize> for Value<'_> {
    fn from(count: usize) -> Self {
        Self::Exact(count as i128)
    }
}

impl<T: Into<Self>> From<Option<T>> for Value<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, T::into)
    }
}

impl<T: Into<Self>> FromIterator<T> for Value<'_> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(T::into).collect())
    }
}

impl Vector {
    pub fn str(&self, row: usize) -> &str {
        str::from_utf8(self.bytes(row)).expect("strings are checked when they are read")
    }

    pub fn value(&self, row: usize) -> Value<'_> {
        match &self.data {
            _ if self.is_null(row) => Value::Null,
            Data::Float(values) => values[row].into(),
            Data::Text(..) => self.str(row).into(),
            Data::List(..) => self.items(row).collect(),
            _ => self.integer(row).into(),
        }
    }

    /// A list's items. A null list has none.
    pub fn items(
        &self,
        row: usize,
    ) -> impl DoubleEndedIterator<Item = Value<'_>> + ExactSizeIterator {
        let (items, range) = self.list(row);
        range.map(|item| items.value(item))
    }

    /// The vector that holds a list's items, and where.
    pub fn list(&self, row: usize) -> (&Self, Range<usize>) {
        let Data::List(items, bounds) = &self.data else {
            unreachable!("typing lets only lists through")
        };
        let [start, end] = if self.is_null(row) {
            [0; 2]
        } else {
            bounds[row]
        };
        (items, start as usize..end as usize)
    }
}

/// Refuses a string before it is made.
pub(in crate::sql) fn check_text_size(bytes: usize) -> Result<(), Fault> {
    match bytes {
        ..=MAX_TEXT_BYTES => Ok(()),
        _ => Err(Fault::TooLarge("a string would be over 1 MiB")),
    }
}

pub(super) fn check_item_count(items: usize) -> Result<(), Fault> {
    match items {
        ..=MAX_BLOCK_ITEMS => Ok(()),
        _ => Err(Fault::TooLarge(
            "a block's lists would have over 33 million items",
        )),
    }
}

pub(in crate::sql) struct VectorBuilder {
    ty: SqlType,
    nulls: NullBufferBuilder,
    exact: Vec<i128>,
    floats: Vec<f64>,
    text: Vec<u8>,
    items: Option<Box<Self>>,
    /// Where each string or list ends, after a zero.
    ends: Vec<i32>,
}

impl VectorBuilder {
    pub fn new(ty: SqlType) -> Self {
        Self {
            ty,
            nulls: NullBufferBuilder::new(0),
            exact: Vec::new(),
            floats: Vec::new(),
            text: Vec::new(),
            items: ty.item().map(|item| Box::new(Self::new(item))),
            ends: vec![0],
        }
    }

    pub fn push(&mut self, value: Value) -> Result<(), Fault> {
        self.nulls.append(!value.is_null());
        match (value, &mut self.items) {
            (Value::Exact(value), _) if !self.ty.holds(value) => {
                return Err(Fault::Overflow(self.ty));
            }
            (Value::Exact(value), _) => self.exact.push(value),
            (Value::Float(value), _) => self.floats.push(value),
            (Value::Text(text), _) => {
                check_text_size(text.len())?;
                if self.text.len() > MAX_BLOCK_TEXT_BYTES {
                    return Err(Fault::TooLarge("a block's strings would be over 256 MiB"));
                }
                self.text.extend(text.as_bytes());
                self.ends.push(self.text.len() as i32);
            }
            (Value::List(values), Some(items)) => {
                check_item_count(items.nulls.len() + values.len())?;
                values.into_iter().try_for_each(|item| items.push(item))?;
                self.ends.push(items.nulls.len() as i32);
            }
            _ if self.ty.is_float() => self.floats.push(0.0),
            (_, None) if self.ty != SqlType::Text => self.exact.push(0),
            _ => self.ends.push(self.ends[self.ends.len() - 1]),
        }
        Ok(())
    }

    pub fn finish(mut self) -> Vector {
        let rows = self.nulls.len();
        let data = match (self.ty, self.items) {
            (_, Some(items)) => {
                let bounds = (self.ends.windows(2)).map(|ends| [ends[0] as u32, ends[1] as u32]);
                Data::List(Arc::new(items.finish()), bounds.collect())
            }
            (SqlType::Text, _) => {
                Data::Text(Texts::new(self.ends, self.text), (0..rows as u32).collect())
            }
            (SqlType::Bool, _) => Data::Bool(BooleanBuffer::collect_bool(rows, |row| {
                self.exact[row] != 0
            })),
            (ty, _) if ty.is_float() => rounded(self.floats, ty),
            (ty, _) => Vector::integers(ty, self.exact),
        };
        let nulls = self.nulls.finish();
        Vector { data, nulls }
    }
}
