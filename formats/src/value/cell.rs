//! A value of any format, on its way into a column.

use arrow_schema::DataType;

use crate::excerpt::quote;

/// From these on, a float of that width stands for more than one integer: as a float32, 2^24 + 1
/// becomes 2^24.
pub(crate) const EXACT_FLOAT16: f64 = (1 << 11) as f64;
pub(crate) const EXACT_FLOAT32: f64 = (1 << 24) as f64;
pub(crate) const EXACT_FLOAT64: f64 = (1_u64 << 53) as f64;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Cell<'a> {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    /// A float too large for its own width to tell it from the integers beside it.
    Rounded(f64),
    /// A number as JSON writes it, kept as text so that no digit is lost.
    Number(&'a [u8]),
    /// UTF-8 text, to be read as its column's type.
    Text(&'a [u8]),
    /// Bytes that are not UTF-8, which no column takes.
    Binary(&'a [u8]),
    /// Microseconds since 1970.
    Time(i64),
    /// A day, as the time at which it starts.
    Date(i64),
}

impl<'a> Cell<'a> {
    /// `exact_below` is the constant for the float's width, such as [`EXACT_FLOAT32`].
    #[inline]
    pub(crate) fn from_float(value: f64, exact_below: f64) -> Self {
        match value.is_finite() && value.abs() >= exact_below {
            true => Self::Rounded(value),
            false => Self::Float(value),
        }
    }

    #[inline]
    pub(crate) fn from_bytes(bytes: &'a [u8]) -> Self {
        match simdutf8::basic::from_utf8(bytes) {
            Ok(_) => Self::Text(bytes),
            Err(_) => Self::Binary(bytes),
        }
    }

    /// The value as a message shows it.
    pub(crate) fn show(self) -> String {
        match self {
            Self::Null => "null".into(),
            Self::Bool(value) => value.to_string(),
            Self::Int(value) => value.to_string(),
            Self::Float(value) | Self::Rounded(value) => format!("{value:?}"),
            Self::Number(text) => quote(text).replace('"', ""),
            Self::Text(text) => quote(text),
            Self::Binary(bytes) => Cell::Binary(&bytes[..bytes.len().min(32)]).json(None),
            Self::Time(_) | Self::Date(_) => "a time".into(),
        }
    }

    /// A time in RFC 3339, or a day as `2024-01-31`. `None` outside the years -9999 to 9999.
    pub(crate) fn time_as_text(self) -> Option<String> {
        // `jiff::Timestamp` ends a day before 9999-12-31, which warehouses use for "never".
        let start = jiff::civil::DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
        let time = |micros| {
            start
                .checked_add(jiff::SignedDuration::from_micros(micros))
                .ok()
        };
        match self {
            Self::Time(micros) => Some(format!("{}Z", time(micros)?)),
            Self::Date(micros) => Some(time(micros)?.date().to_string()),
            _ => None,
        }
    }

    /// JSON that gives a column of type `target` the same value, or fails there too. What must
    /// fail is written as an object.
    pub(crate) fn json(self, target: Option<&DataType>) -> String {
        let target = match target {
            Some(DataType::List(item)) => Some(item.data_type()),
            other => other,
        };
        let is_string = target == Some(&DataType::Utf8);
        let needs_digits = is_string || target.is_none_or(DataType::is_integer);
        match self {
            Self::Float(value) if value.is_infinite() => {
                let text = if value > 0.0 { "Infinity" } else { "-Infinity" };
                if is_string {
                    format!("{{\"float\":\"{text}\"}}")
                } else {
                    text.into()
                }
            }
            Self::Float(value) if is_string && value.fract() == 0.0 => (value as i64).to_string(),
            Self::Float(value) if is_string && !value.is_nan() => {
                format!("{{\"float\":{value:?}}}")
            }
            Self::Rounded(value) if needs_digits => format!("{{\"rounded\":{value:?}}}"),
            Self::Number(text) => String::from_utf8_lossy(text).into(),
            Self::Text(text) => json_string(&String::from_utf8_lossy(text)),
            Self::Binary(bytes) => format!("{{\"hex\":\"{}\"}}", hex::encode(bytes)),
            Self::Time(micros) | Self::Date(micros) => match self.time_as_text() {
                Some(text) => json_string(&text),
                None => format!("{{\"unix_us\":{micros}}}"),
            },
            _ => self.show(),
        }
    }
}

pub(crate) fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
