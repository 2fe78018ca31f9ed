//! An expression's values for every row, and how they compare.

use arrow_buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};

use super::types::{Comparison, SqlType};
use crate::series::{Series, Texts, Values, ranges};
use crate::simd::{self, Keys};

#[derive(Clone, Debug)]
pub(super) struct Vector {
    pub data: Data,
    pub nulls: Option<NullBuffer>,
}

/// What lies under a null is arbitrary.
#[derive(Clone, Debug)]
pub(super) enum Data {
    Bool(BooleanBuffer),
    Int(ScalarBuffer<i64>),
    Wide(Vec<i128>),
    /// A float32 is held widened, and rounded again after each operation.
    Float(Vec<f64>),
    /// Distinct strings, and each row's place among them.
    Text(Texts, ScalarBuffer<u32>),
}

/// An integer that sorts as DuckDB sorts floats: -0 equals 0, and NaN equals itself and is greatest.
fn float_order(value: f64) -> i64 {
    let magnitude = value.abs().to_bits() as i64;
    match value {
        _ if value.is_nan() => i64::MAX,
        _ if value < 0.0 => -magnitude,
        _ => magnitude,
    }
}

impl Vector {
    pub fn new(data: Data) -> Self {
        Self { data, nulls: None }
    }

    /// One null row.
    pub fn null(ty: SqlType) -> Self {
        let data = match ty {
            SqlType::Bool => Data::Bool(BooleanBuffer::new_unset(1)),
            SqlType::Text => Self::text("").data,
            _ if ty.is_float() => Data::Float(vec![0.0]),
            _ if ty.is_wide() => Data::Wide(vec![0]),
            _ => Data::Int(vec![0].into()),
        };
        Self {
            data,
            nulls: Some(NullBuffer::new_null(1)),
        }
    }

    /// One row.
    pub fn text(text: &str) -> Self {
        Self::new(Data::Text(
            [text.as_bytes()].into_iter().collect(),
            vec![0].into(),
        ))
    }

    /// Integers that `ty` holds, or the digits of decimals.
    pub fn integers(ty: SqlType, values: Vec<i128>) -> Data {
        if ty.is_wide() {
            Data::Wide(values)
        } else {
            Data::Int(simd::map(&values, |v| v as i64).into())
        }
    }

    pub fn from_series(series: &Series, ty: SqlType) -> Self {
        if ty == SqlType::List {
            let lengths = ranges(&series.offsets())
                .map(|items| items.len() as i64)
                .collect();
            return Self {
                data: Data::Int(lengths),
                nulls: series.null_lists.clone(),
            };
        }
        let data = match &series.values {
            Values::Text(texts) => {
                let each_its_own = || (0..series.items() as u32).collect();
                Data::Text(
                    texts.clone(),
                    series
                        .keys
                        .as_ref()
                        .map_or_else(each_its_own, Keys::widened),
                )
            }
            _ if ty.is_float() => Data::Float(series.item_floats()),
            _ if ty == SqlType::UInt64 => {
                Data::Wide(simd::map(&series.item_ids(), |id| (id as u64).into()))
            }
            _ if ty == SqlType::Bool => Data::Bool(simd::test(&series.item_ids(), |id| id != 0)),
            _ => Data::Int(series.item_ids()),
        };
        Self {
            data,
            nulls: series.item_nulls(),
        }
    }

    /// Wide values must be of type uint64.
    pub fn into_series(self) -> Series {
        let values = match self.data {
            Data::Bool(bits) => Values::Narrow(bits.iter().map(u32::from).collect()),
            Data::Int(values) => Values::Int(values),
            Data::Wide(values) => Values::Unsigned(simd::map(&values, |v| v as u64).into()),
            Data::Float(values) => Values::Float(values.into()),
            Data::Text(texts, keys) => {
                let (series, null_key) =
                    Series::single(Values::Text(texts), None).with_null_value();
                return series.with_keys(Keys::U32(Values::filled(
                    keys,
                    self.nulls.as_ref(),
                    null_key,
                )));
            }
        };
        Series::single(values, self.nulls)
    }

    pub fn len(&self) -> usize {
        match &self.data {
            Data::Bool(bits) => bits.len(),
            Data::Int(values) => values.len(),
            Data::Wide(values) => values.len(),
            Data::Float(values) => values.len(),
            Data::Text(_, keys) => keys.len(),
        }
    }

    /// The first row, `rows` times.
    pub fn repeat(&self, rows: usize) -> Self {
        let data = match &self.data {
            Data::Bool(bits) if bits.value(0) => Data::Bool(BooleanBuffer::new_set(rows)),
            Data::Bool(_) => Data::Bool(BooleanBuffer::new_unset(rows)),
            Data::Int(values) => Data::Int(vec![values[0]; rows].into()),
            Data::Wide(values) => Data::Wide(vec![values[0]; rows]),
            Data::Float(values) => Data::Float(vec![values[0]; rows]),
            Data::Text(texts, keys) => Data::Text(texts.clone(), vec![keys[0]; rows].into()),
        };
        Self {
            data,
            nulls: self.is_null(0).then(|| NullBuffer::new_null(rows)),
        }
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    pub fn valid(&self) -> BooleanBuffer {
        match &self.nulls {
            Some(nulls) => nulls.inner().clone(),
            None => BooleanBuffer::new_set(self.len()),
        }
    }

    /// The rows of a bool that are `wanted`, and so not null.
    pub fn is(&self, wanted: bool) -> BooleanBuffer {
        let Data::Bool(bits) = &self.data else {
            unreachable!("a condition is cast to bool")
        };
        if wanted {
            bits & &self.valid()
        } else {
            &!bits & &self.valid()
        }
    }

    /// A bool that is null where it is neither true nor false.
    pub fn three_valued(is_true: BooleanBuffer, is_false: &BooleanBuffer) -> Self {
        Self {
            nulls: Some((&is_true | is_false).into()),
            data: Data::Bool(is_true),
        }
    }

    /// An integer's value or a decimal's digits.
    pub fn integer(&self, row: usize) -> i128 {
        match &self.data {
            Data::Bool(bits) => bits.value(row).into(),
            Data::Int(values) => values[row].into(),
            Data::Wide(values) => values[row],
            Data::Float(_) | Data::Text(..) => unreachable!("typing lets only integers through"),
        }
    }

    pub fn bytes(&self, row: usize) -> &[u8] {
        let Data::Text(texts, keys) = &self.data else {
            unreachable!("typing lets only strings through")
        };
        texts.get(keys[row] as usize)
    }

    /// Applies `f` to each distinct string, and gives each row its result.
    pub fn map_texts<T: Copy>(&self, f: impl FnMut(&[u8]) -> T) -> Vec<T> {
        let Data::Text(texts, keys) = &self.data else {
            unreachable!("typing lets only strings through")
        };
        simd::gather(&texts.iter().map(f).collect::<Vec<_>>(), keys)
    }

    pub fn test_texts(&self, test: impl FnMut(&[u8]) -> bool) -> Self {
        let bits = simd::test(&self.map_texts(test), |holds| holds);
        Self {
            data: Data::Bool(bits),
            nulls: self.nulls.clone(),
        }
    }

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

    /// This vector's rows where `mine` is set, and the other's elsewhere.
    pub fn or_else(&self, mine: &BooleanBuffer, other: &Self) -> Self {
        fn pick<T: Copy>(mine: &BooleanBuffer, a: &[T], b: &[T]) -> Vec<T> {
            (mine.iter().zip(a).zip(b))
                .map(|((mine, &a), &b)| if mine { a } else { b })
                .collect()
        }
        let pick_bits = |a: &BooleanBuffer, b: &BooleanBuffer| &(mine & a) | &(&!mine & b);
        let data = match (&self.data, &other.data) {
            (Data::Bool(a), Data::Bool(b)) => Data::Bool(pick_bits(a, b)),
            (Data::Int(a), Data::Int(b)) => Data::Int(pick(mine, a, b).into()),
            (Data::Wide(a), Data::Wide(b)) => Data::Wide(pick(mine, a, b)),
            (Data::Float(a), Data::Float(b)) => Data::Float(pick(mine, a, b)),
            (Data::Text(a, a_keys), Data::Text(b, b_keys)) => {
                let b_keys = simd::map(b_keys, |key| key + a.iter().len() as u32);
                Data::Text(
                    a.iter().chain(b.iter()).collect(),
                    pick(mine, a_keys, &b_keys).into(),
                )
            }
            _ => unreachable!("both sides are cast to one type"),
        };
        Self {
            data,
            nulls: Some(pick_bits(&self.valid(), &other.valid()).into()),
        }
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
