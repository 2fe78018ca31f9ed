//! Comparisons of vectors, and `IN` lists.

use arrow_buffer::{BooleanBuffer, NullBuffer};

use super::types::Comparison;
use super::vector::{Data, Vector, float_order};
use crate::simd;

impl Vector {
    pub fn compare(&self, comparison: Comparison, other: &Self) -> Self {
        let rows = self.len();
        let data = match (&self.data, &other.data) {
            (Data::Int(a), Data::Int(b)) => Data::Bool(compare_slices(a, comparison, b)),
            (Data::Wide(a), Data::Wide(b)) => Data::Bool(compare_slices(a, comparison, b)),
            (Data::Float(a), Data::Float(b)) => Data::Bool(compare_slices(
                &simd::map(a, float_order),
                comparison,
                &simd::map(b, float_order),
            )),
            (Data::Text(..), Data::Text(only, _)) if only.iter().len() == 1 => {
                self.test_texts(|text| comparison.holds(text.cmp(only.get(0))))
                    .data
            }
            (Data::Text(..), _) => Data::Bool(BooleanBuffer::collect_bool(rows, |row| {
                comparison.holds(self.bytes(row).cmp(other.bytes(row)))
            })),
            _ => Data::Bool(BooleanBuffer::collect_bool(rows, |row| {
                comparison.holds(self.integer(row).cmp(&other.integer(row)))
            })),
        };
        Self {
            data,
            nulls: NullBuffer::union(self.nulls.as_ref(), other.nulls.as_ref()),
        }
    }

    /// [`Self::compare`] with one row, which need not be repeated. `None` for all but plain numbers.
    pub fn compare_with_number(&self, comparison: Comparison, constant: &Self) -> Option<Self> {
        let bits = match (&self.data, &constant.data) {
            _ if constant.is_null(0) => return None,
            (Data::Int(a), Data::Int(b)) => compare_each(a, |a| a, comparison, b[0]),
            (Data::Float(a), Data::Float(b)) => {
                compare_each(a, float_order, comparison, float_order(b[0]))
            }
            _ => return None,
        };
        Some(Self {
            data: Data::Bool(bits),
            nulls: self.nulls.clone(),
        })
    }

    /// A number that is equal for equal values of one type.
    fn identity(&self, row: usize) -> i128 {
        match &self.data {
            Data::Float(values) => float_order(values[row]).into(),
            _ => self.integer(row),
        }
    }
}

fn compare_slices<T: Ord + Copy>(a: &[T], comparison: Comparison, b: &[T]) -> BooleanBuffer {
    match comparison {
        Comparison::Equal => simd::test_zip(a, b, |a, b| a == b),
        Comparison::Less => simd::test_zip(a, b, |a, b| a < b),
        Comparison::Greater => compare_slices(b, Comparison::Less, a),
        Comparison::NotEqual => !&compare_slices(a, Comparison::Equal, b),
        Comparison::GreaterOrEqual => !&compare_slices(a, Comparison::Less, b),
        Comparison::LessOrEqual => !&compare_slices(b, Comparison::Less, a),
    }
}

fn compare_each<T: Copy>(
    values: &[T],
    order: impl Fn(T) -> i64,
    comparison: Comparison,
    limit: i64,
) -> BooleanBuffer {
    let equal = || simd::test(values, |value| order(value) == limit);
    let less = || simd::test(values, |value| order(value) < limit);
    let greater = || simd::test(values, |value| order(value) > limit);
    match comparison {
        Comparison::Equal => equal(),
        Comparison::NotEqual => !&equal(),
        Comparison::Less => less(),
        Comparison::GreaterOrEqual => !&less(),
        Comparison::Greater => greater(),
        Comparison::LessOrEqual => !&greater(),
    }
}

/// The constants of an `IN` list.
#[derive(Clone, Debug, Default)]
pub(super) struct Set {
    numbers: foldhash::HashSet<i128>,
    texts: foldhash::HashSet<Vec<u8>>,
    has_null: bool,
}

impl Set {
    pub fn insert(&mut self, constant: &Vector) {
        match constant.data {
            _ if constant.is_null(0) => self.has_null = true,
            Data::Text(..) => self.texts.extend([constant.bytes(0).to_vec()]),
            _ => self.numbers.extend([constant.identity(0)]),
        }
    }

    /// `vector IN (…)`
    pub fn search(&self, vector: &Vector) -> Vector {
        let found = match vector.data {
            Data::Text(..) => vector.test_texts(|text| self.texts.contains(text)),
            _ => {
                let contains = |row| self.numbers.contains(&vector.identity(row));
                let bits = BooleanBuffer::collect_bool(vector.len(), contains);
                Vector {
                    data: Data::Bool(bits),
                    nulls: vector.nulls.clone(),
                }
            }
        };
        if self.has_null {
            Vector::three_valued(found.is(true), &BooleanBuffer::new_unset(vector.len()))
        } else {
            found
        }
    }
}
