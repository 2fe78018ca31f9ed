//! An expression's values for every row.

mod value;

use std::sync::Arc;

use arrow_buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};

use self::value::check_item_count;
pub(super) use self::value::{Value, VectorBuilder, check_text_size};
use super::types::{Fault, SqlType};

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
    /// Items, and where each row's start and end among them. Rows may share items.
    List(Arc<Vector>, Vec<[u32; 2]>),
}

/// An integer that sorts as DuckDB sorts floats: -0 equals 0, and NaN equals itself and is greatest.
pub(super) fn float_order(value: f64) -> i64 {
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
            SqlType::List(kind) => Data::List(
                Arc::new(VectorBuilder::new(kind.into()).finish()),
                vec![[0; 2]],
            ),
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

    pub fn lengths(lists: &Series) -> Self {
        Self {
            data: Data::Int(
                ranges(&lists.offsets())
                    .map(|items| items.len() as i64)
                    .collect(),
            ),
            nulls: lists.null_lists.clone(),
        }
    }

    /// Where `ty` is no list, each of the series' items is a row.
    pub fn from_series(series: &Series, ty: SqlType) -> Self {
        if let Some(item) = ty.item() {
            let offsets = series.offsets();
            let bounds = ranges(&offsets).map(|items| [items.start as u32, items.end as u32]);
            return Self {
                data: Data::List(Arc::new(Self::from_series(series, item)), bounds.collect()),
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
    pub fn into_series(self) -> Result<Series, Fault> {
        let values = match self.data {
            Data::List(ref items, _) => {
                let (mut offsets, mut order) = (vec![0], Vec::new());
                for row in 0..self.len() {
                    order.extend(self.list(row).1.map(|item| item as u32));
                    check_item_count(order.len())?;
                    offsets.push(order.len() as i32);
                }
                return Ok(Series {
                    offsets: Some(offsets.into()),
                    null_lists: self.nulls.filter(|nulls| nulls.null_count() > 0),
                    ..items.take(&order).into_series()?
                });
            }
            Data::Bool(bits) => Values::Narrow(bits.iter().map(u32::from).collect()),
            Data::Int(values) => Values::Int(values),
            Data::Wide(values) => Values::Unsigned(simd::map(&values, |v| v as u64).into()),
            Data::Float(values) => Values::Float(values.into()),
            Data::Text(texts, keys) => {
                let (series, null_key) =
                    Series::single(Values::Text(texts), None).with_null_value();
                let keys = Values::filled(keys, self.nulls.as_ref(), null_key);
                return Ok(series.with_keys(Keys::U32(keys)));
            }
        };
        Ok(Series::single(values, self.nulls))
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        let bits = |bits: &BooleanBuffer| {
            BooleanBuffer::collect_bool(rows.len(), |place| bits.value(rows[place] as usize))
        };
        fn each<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
            rows.iter().map(|&row| values[row as usize]).collect()
        }
        let data = match &self.data {
            Data::Bool(values) => Data::Bool(bits(values)),
            Data::Int(values) => Data::Int(each(values, rows).into()),
            Data::Wide(values) => Data::Wide(each(values, rows)),
            Data::Float(values) => Data::Float(each(values, rows)),
            Data::Text(texts, keys) => Data::Text(texts.clone(), each(keys, rows).into()),
            Data::List(items, bounds) => Data::List(items.clone(), each(bounds, rows)),
        };
        let nulls = (self.nulls.as_ref()).map(|nulls| bits(nulls.inner()).into());
        Self { data, nulls }
    }

    /// This vector's rows, and then the other's. Neither is of lists.
    fn followed_by(&self, other: &Self) -> Self {
        let (mine, all) = (self.len(), self.len() + other.len());
        if mine == 0 || mine == all {
            return if mine == 0 { other } else { self }.clone();
        }
        let first = Vec::from_iter((0..all).map(|row| row.min(mine - 1) as u32));
        let second = Vec::from_iter((0..all).map(|row| row.saturating_sub(mine) as u32));
        let is_mine = BooleanBuffer::collect_bool(all, |row| row < mine);
        self.take(&first).or_else(&is_mine, &other.take(&second))
    }

    pub fn len(&self) -> usize {
        match &self.data {
            Data::Bool(bits) => bits.len(),
            Data::Int(values) => values.len(),
            Data::Wide(values) => values.len(),
            Data::Float(values) => values.len(),
            Data::Text(_, keys) => keys.len(),
            Data::List(_, bounds) => bounds.len(),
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
            Data::List(items, bounds) => Data::List(items.clone(), vec![bounds[0]; rows]),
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
            _ => unreachable!("typing lets only integers through"),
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
            (Data::List(a, a_bounds), Data::List(b, b_bounds)) => {
                let moved = |bounds: &[u32; 2]| bounds.map(|item| item + a.len() as u32);
                let b_bounds = Vec::from_iter(b_bounds.iter().map(moved));
                Data::List(Arc::new(a.followed_by(b)), pick(mine, a_bounds, &b_bounds))
            }
            _ => unreachable!("both sides are cast to one type"),
        };
        Self {
            data,
            nulls: Some(pick_bits(&self.valid(), &other.valid()).into()),
        }
    }
}

/// One operation on float32s, done in float64 and rounded, equals that operation done in float32.
pub(super) fn rounded(mut values: Vec<f64>, ty: SqlType) -> Data {
    if ty == SqlType::Float32 {
        simd::update(&mut values, |value| f64::from(value as f32));
    }
    Data::Float(values)
}
