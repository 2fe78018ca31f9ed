//! Values in a job that may be written in more than one way.
//!
//! Each has one canonical form, so that `0` and `0.0` give a feature the same digest.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{SeqAccess, Visitor, value::SeqAccessDeserializer};
use serde::{Deserialize, Deserializer, Serialize};

/// A finite number. Whole numbers are always `Int`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, try_from = "Literal")]
pub(crate) enum Number {
    Int(i64),
    Float(f64),
}

impl Number {
    pub fn get(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    pub fn whole(self) -> Option<i64> {
        match self {
            Self::Int(value) => Some(value),
            Self::Float(_) => None,
        }
    }
}

impl TryFrom<Literal> for Number {
    type Error = String;

    fn try_from(literal: Literal) -> Result<Self, String> {
        match literal {
            Literal::Number(number) => Ok(number),
            Literal::Text(text) => Err(format!("expected a number, not the string {text:?}")),
        }
    }
}

/// A number or a string. `true` and `false` are 1 and 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, try_from = "Written")]
pub(crate) enum Literal {
    Number(Number),
    Text(String),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number, a string, true or false")]
enum Written {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
}

impl TryFrom<Written> for Literal {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;
        Ok(Self::Number(match written {
            Written::Text(text) => return Ok(Self::Text(text)),
            Written::Bool(value) => Number::Int(value.into()),
            Written::Int(value) => Number::Int(value),
            Written::Float(value) if !value.is_finite() => {
                return Err(format!("expected a finite number, not {value}"));
            }
            Written::Float(value) if value.fract() == 0.0 && value.abs() <= EXACT_INTEGERS => {
                Number::Int(value as i64)
            }
            Written::Float(value) => Number::Float(value),
        }))
    }
}

/// A list of names. One name may stand without brackets.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "OneOrMany")]
pub(crate) struct Names(pub Vec<String>);

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = r#"expected a list of names, such as ["a", "b"]"#
)]
enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl From<OneOrMany> for Names {
    fn from(written: OneOrMany) -> Self {
        match written {
            OneOrMany::One(name) => Self(vec![name]),
            OneOrMany::Many(names) => Self(names),
        }
    }
}

/// The bucket counts of a group's columns.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "`buckets` must be a positive integer, a list of them, or a table of them by column"
)]
pub(crate) enum Buckets {
    All(u64),
    InOrder(Vec<u64>),
    ByName(BTreeMap<String, u64>),
}

impl Buckets {
    pub fn counts(&self) -> Vec<u64> {
        match self {
            Self::All(count) => vec![*count],
            Self::InOrder(counts) => counts.clone(),
            Self::ByName(counts) => counts.values().copied().collect(),
        }
    }

    /// The count for `columns[index]`.
    pub fn of(&self, columns: &[String], index: usize) -> Result<u64, String> {
        match self {
            Self::All(count) => Ok(*count),
            _ if columns.is_empty() => Err("an `expr` takes one number of `buckets`".into()),
            Self::InOrder(counts) if counts.len() == columns.len() => Ok(counts[index]),
            Self::InOrder(counts) => Err(format!(
                "`buckets` has {} counts for {} columns; give one for each",
                counts.len(),
                columns.len()
            )),
            Self::ByName(counts) => {
                let column = &columns[index];
                if let Some(stray) = counts
                    .keys()
                    .find(|name| index == 0 && !columns.contains(name))
                {
                    let known: Vec<&str> = columns.iter().map(String::as_str).collect();
                    return Err(crate::error::unknown_name(
                        "column of this group",
                        stray,
                        &known,
                    ));
                }
                let missing = || format!("`buckets` has no count for `{column}`; add one");
                counts.get(column).copied().ok_or_else(missing)
            }
        }
    }
}

/// Any 64 bits, written signed or unsigned.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(from = "SignedOrNot")]
pub(crate) struct Salt(pub u64);

#[derive(Deserialize)]
#[serde(untagged, expecting = "a salt or seed must be a 64-bit integer")]
enum SignedOrNot {
    Unsigned(u64),
    Signed(i64),
}

impl From<SignedOrNot> for Salt {
    fn from(written: SignedOrNot) -> Self {
        match written {
            SignedOrNot::Unsigned(salt) => Self(salt),
            SignedOrNot::Signed(salt) => Self(salt as u64),
        }
    }
}

pub(crate) fn optional_seed<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    Ok(Option::<Salt>::deserialize(from)?.map(|salt| salt.0))
}

/// A list of tables. Forgetting its second pair of brackets is common, so the error says how.
pub(crate) fn tables<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    struct Tables<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Tables<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a list; write `[[key]]` with double brackets, or `key = [{ … }]`")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(items))
        }
    }

    from.deserialize_seq(Tables(PhantomData))
}
