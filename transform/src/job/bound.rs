//! A job's `start` and `end`.

use std::fmt;
use std::str::FromStr;

use serde::de::{self, Deserializer, MapAccess, Visitor, value::MapAccessDeserializer};
use serde::{Deserialize, Serialize, Serializer, ser};

/// Likely names of a time column that SQL may read as something else.
const SQL_WORDS: [&str; 6] = ["date", "end", "interval", "time", "timestamp", "when"];

/// A place in the table's stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Earliest,
    Latest,
    Position(u64),
    /// A commit time, in microseconds since the Unix epoch.
    Time(i64),
}

impl Bound {
    /// What to tell a user whose `start` and `end` were meant as times of `column`.
    #[doc(hidden)]
    pub fn event_time_warning(start: Option<Self>, end: Option<Self>, column: &str) -> String {
        // Quoting always is right, but a plain name reads better.
        let is_plain = column.starts_with(|first: char| first.is_ascii_alphabetic())
            && column
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !SQL_WORDS
                .iter()
                .any(|word| word.eq_ignore_ascii_case(column));
        let name = match is_plain {
            true => column.to_owned(),
            false => format!("\"{}\"", column.replace('"', "\"\"")),
        };
        let conditions = [(start, ">="), (end, "<")]
            .into_iter()
            .filter_map(|(bound, sign)| {
                let Some(Self::Time(micros)) = bound else {
                    return None;
                };
                let time = jiff::Timestamp::from_microsecond(micros).ok()?;
                Some(format!("{name} {sign} '{time}'"))
            });
        let filter = serde_json::Value::from(Vec::from_iter(conditions).join(" AND "));
        format!(
            "`start` and `end` are commit times, when rows entered the table, and all its rows were \
             committed after the time given. To choose rows by event time, leave them out, and write \
             this in the job, joined by AND to any filter that it has: filter = {filter}"
        )
    }
}

impl FromStr for Bound {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(position) => Ok(Self::Position(position)),
            Err(_) => BoundVisitor
                .visit_str(text)
                .map_err(|error: de::value::Error| error.to_string()),
        }
    }
}

impl Serialize for Bound {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Earliest => serializer.serialize_str("earliest"),
            Self::Latest => serializer.serialize_str("latest"),
            Self::Position(position) => serializer.serialize_u64(position),
            Self::Time(micros) => {
                let time = jiff::Timestamp::from_microsecond(micros).map_err(ser::Error::custom)?;
                serializer.collect_str(&time)
            }
        }
    }
}

impl<'de> Deserialize<'de> for Bound {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(BoundVisitor)
    }
}

struct BoundVisitor;

impl<'de> Visitor<'de> for BoundVisitor {
    type Value = Bound;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(
            r#""earliest", "latest", a position, or an RFC 3339 time such as "2025-01-31T00:00:00Z""#,
        )
    }

    fn visit_u64<E: de::Error>(self, position: u64) -> Result<Bound, E> {
        Ok(Bound::Position(position))
    }

    fn visit_i64<E: de::Error>(self, position: i64) -> Result<Bound, E> {
        u64::try_from(position)
            .map(Bound::Position)
            .map_err(|_| E::invalid_value(de::Unexpected::Signed(position), &self))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Bound, E> {
        match text {
            "earliest" => Ok(Bound::Earliest),
            "latest" => Ok(Bound::Latest),
            _ => text
                .parse::<jiff::Timestamp>()
                .map(|time| Bound::Time(time.as_microsecond()))
                .map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self)),
        }
    }

    /// TOML hands over an unquoted time as a map.
    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Bound, A::Error> {
        let time = toml::value::Datetime::deserialize(MapAccessDeserializer::new(map))
            .map_err(|_| de::Error::invalid_type(de::Unexpected::Map, &self))?;
        self.visit_str(&time.to_string())
    }
}
