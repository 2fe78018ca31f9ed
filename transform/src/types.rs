//! What is known about a feature before any row is read.

use std::fmt;

use arrow_schema::{DataType, TimeUnit};

/// The table's value types.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Bool,
    Int32,
    Int64,
    UInt64,
    Float32,
    Float64,
    Text,
    Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Shape {
    Single,
    List,
    /// This many items in every row.
    Fixed(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Type {
    pub kind: Kind,
    pub shape: Shape,
    /// Every value is an integer from 0 to below this.
    pub buckets: Option<u64>,
    pub is_weighted: bool,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::UInt64 => "uint64",
            Self::Float32 => "float32",
            Self::Float64 => "float64",
            Self::Text => "string",
            Self::Time => "timestamp",
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float32 | Self::Float64)
    }

    pub fn is_integer(self) -> bool {
        !self.is_float() && self != Self::Text
    }

    pub fn to_arrow(self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::UInt64 => DataType::UInt64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Text => DataType::Utf8,
            Self::Time => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        }
    }

    fn of(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Boolean => Self::Bool,
            DataType::Int32 => Self::Int32,
            DataType::Int64 => Self::Int64,
            DataType::UInt64 => Self::UInt64,
            DataType::Float32 => Self::Float32,
            DataType::Float64 => Self::Float64,
            DataType::Utf8 => Self::Text,
            DataType::Timestamp(TimeUnit::Microsecond, _) => Self::Time,
            DataType::Dictionary(key, value) if is_key(key) => match **value {
                DataType::Dictionary(..) => return None,
                _ => Self::of(value)?,
            },
            _ => return None,
        })
    }
}

fn is_key(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::UInt8 | DataType::UInt16 | DataType::Int32
    )
}

impl Type {
    pub fn new(kind: Kind, shape: Shape) -> Self {
        Self {
            kind,
            shape,
            buckets: (kind == Kind::Bool).then_some(2),
            is_weighted: false,
        }
    }

    /// The type of a column, whether or not it is dictionary-encoded. `None` if no table has it.
    pub fn of(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::List(item) => Self::new(Kind::of(item.data_type())?, Shape::List),
            single => Self::new(Kind::of(single)?, Shape::Single),
        })
    }

    /// The plain Arrow type that holds this. It says nothing of buckets, weights or a fixed width.
    pub fn to_arrow(self) -> DataType {
        match self.shape {
            Shape::Single => self.kind.to_arrow(),
            Shape::List | Shape::Fixed(_) => DataType::new_list(self.kind.to_arrow(), true),
        }
    }

    /// Whether a column bound as this type may arrive as `found`: it may be widened under a running job.
    pub fn admits(self, found: Self) -> bool {
        let is_widened = matches!(
            (self.kind, found.kind),
            (Kind::Int32, Kind::Int64) | (Kind::Float32, Kind::Float64)
        );
        self.shape == found.shape && (self.kind == found.kind || is_widened)
    }

    /// Whether a reader may hand this column over as `found`, with integers narrowed to `UInt32`.
    pub fn admits_narrowed(self, found: &DataType) -> bool {
        let (shape, items) = match found {
            DataType::List(item) => (Shape::List, item.data_type()),
            single => (Shape::Single, single),
        };
        let values = match items {
            DataType::Dictionary(key, values) if is_key(key) => values,
            plain => plain,
        };
        let is_integer = matches!(self.kind, Kind::Int32 | Kind::Int64 | Kind::UInt64);
        is_integer && self.shape == shape && *values == DataType::UInt32
    }

    /// The same shape, holding floats.
    pub fn floats(self) -> Self {
        Self {
            kind: Kind::Float64,
            buckets: None,
            ..self
        }
    }

    /// The same shape, holding ids.
    pub fn ids(self, buckets: Option<u64>) -> Self {
        Self {
            kind: Kind::Int64,
            buckets,
            ..self
        }
    }

    pub fn with_shape(self, shape: Shape) -> Self {
        Self { shape, ..self }
    }

    /// The items in each row, if all rows have the same number.
    pub fn width(self) -> Option<usize> {
        match self.shape {
            Shape::Single => Some(1),
            Shape::Fixed(width) => Some(width),
            Shape::List => None,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.shape {
            Shape::Single => f.write_str(self.kind.name()),
            Shape::List | Shape::Fixed(_) => write!(f, "list<{}>", self.kind.name()),
        }
    }
}
