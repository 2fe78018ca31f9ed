//! Random events, and what a rule gives for them, computed by looking at every row each time.

use std::sync::Arc;

use arrow_array::builder::{Int32Builder, ListBuilder, StringBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type};
use arrow_array::*;
use arrow_buffer::OffsetBuffer;
use arrow_cast::cast;
use arrow_ord::ord::make_comparator;
use arrow_schema::{DataType, Field};
use arrow_select::take::take;
use headrace_derive::engine::{Aggregate, Kind, Rows, Rule};
use headrace_table::{ColumnType, Position, ValueType};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

/// Every finite float here is a whole number of these, so that integers can add them exactly.
const FLOAT_UNIT: f64 = 1.0 / (1 << 20) as f64;

/// Event `n` and event `n + positions` are two versions of the row at position `n`.
pub struct Events {
    pub positions: usize,
    keys: Vec<Option<i64>>,
    times: Vec<Option<i64>>,
    passes: Vec<bool>,
    columns: Vec<ArrayRef>,
}

fn nullable<T, A: FromIterator<Option<T>>>(
    random: &mut StdRng,
    count: usize,
    mut value: impl FnMut(&mut StdRng) -> T,
) -> A {
    let values = (0..count).map(|_| random.random_bool(0.9).then(|| value(random)));
    values.collect()
}

fn float(random: &mut StdRng) -> f64 {
    match random.random_range(0..200) {
        0 => f64::NAN,
        1 => f64::INFINITY,
        2 => f64::NEG_INFINITY,
        3..10 => -0.0,
        _ => {
            let scale = (1_u128 << random.random_range(0..90)) as f64;
            f64::from(random.random_range(-999..1000)) * scale * FLOAT_UNIT
        }
    }
}

fn string(random: &mut StdRng) -> String {
    let part = ["a", "b", "\0", "é"].choose(random).unwrap();
    part.repeat(*[0, 1, 2, 8, 15, 16, 40].choose(random).unwrap())
}

fn whole(random: &mut StdRng) -> i64 {
    match random.random_range(0..30) {
        0 => i64::MAX,
        1 => i64::MIN,
        _ => random.random_range(-50..50),
    }
}

fn column(random: &mut StdRng, count: usize, ty: ColumnType) -> ArrayRef {
    let lengths: Vec<Option<usize>> = nullable(random, count, |random| random.random_range(0..4));
    let r = random;
    match ty {
        ColumnType::Single(ValueType::Bool) => {
            Arc::new(nullable::<bool, BooleanArray>(r, count, |r| r.random()))
        }
        ColumnType::Single(ValueType::Int32) => {
            Arc::new(nullable::<i32, Int32Array>(r, count, |r| r.random()))
        }
        ColumnType::Single(ValueType::Int64) => {
            Arc::new(nullable::<_, Int64Array>(r, count, whole))
        }
        ColumnType::Single(ValueType::UInt64) => {
            Arc::new(nullable::<_, UInt64Array>(r, count, |r| {
                whole(r).unsigned_abs()
            }))
        }
        ColumnType::Single(ValueType::Float32) => {
            Arc::new(nullable::<_, Float32Array>(r, count, |r| float(r) as f32))
        }
        ColumnType::Single(ValueType::Float64) => {
            Arc::new(nullable::<_, Float64Array>(r, count, float))
        }
        ColumnType::Single(ValueType::String) => {
            Arc::new(nullable::<_, StringArray>(r, count, string))
        }
        ColumnType::Single(ValueType::Timestamp) => {
            let times: TimestampMicrosecondArray = nullable(r, count, whole);
            Arc::new(times.with_timezone("UTC"))
        }
        ColumnType::List(ValueType::String) => {
            let mut lists = ListBuilder::new(StringBuilder::new());
            lists.extend(
                lengths
                    .iter()
                    .map(|len| len.map(|len| nullable::<_, Vec<_>>(r, len, string))),
            );
            Arc::new(lists.finish())
        }
        ColumnType::List(_) => {
            let mut lists = ListBuilder::new(Int32Builder::new());
            let mut list = |len| nullable::<i32, Vec<_>>(r, len, |r| r.random());
            lists.extend(lengths.iter().map(|len| len.map(&mut list)));
            Arc::new(lists.finish())
        }
    }
}

fn pick(array: &dyn Array, events: impl IntoIterator<Item = Option<usize>>) -> ArrayRef {
    let indices = events
        .into_iter()
        .map(|event| event.map(|event| event as u32));
    take(array, &indices.collect::<UInt32Array>(), None).unwrap()
}

impl Events {
    /// One key has half of the rows. Times tie often, cross zero, and are sometimes far too late.
    pub fn random(random: &mut StdRng, positions: usize, types: &[ColumnType]) -> Self {
        let (count, mut event) = (2 * positions, 0);
        let late_share = *[0.0, 0.1, 0.9].choose(random).unwrap();
        let mut times: Vec<Option<i64>> = nullable(random, count, |random| {
            match random.random_bool(late_share) {
                true => random.random_range(-100..20),
                false => 0,
            }
        });
        for time in &mut times {
            *time = time.map(|lateness| (event % positions) as i64 / 4 - 40 + lateness);
            event += 1;
        }
        Self {
            positions,
            keys: nullable(random, count, |random| random.random_range(-8..8).max(0)),
            times,
            passes: (0..count).map(|_| random.random_bool(0.8)).collect(),
            columns: types.iter().map(|&ty| column(random, count, ty)).collect(),
        }
    }

    /// The arrays are plain or dictionaries, and keys narrow or wide, at random.
    pub fn rows(&self, random: &mut StdRng, events: &[usize]) -> Rows {
        let width = [DataType::Int32, DataType::Int64].choose(random).unwrap();
        let keys = cast(&Int64Array::from(self.keys.clone()), width).unwrap();
        let mut form = |array: &dyn Array| -> ArrayRef {
            if random.random_bool(0.5) {
                return pick(array, events.iter().copied().map(Some));
            }
            let keys = events.iter().map(|&event| event as i32).collect();
            Arc::new(Int32DictionaryArray::new(keys, array.slice(0, array.len())))
        };
        Rows {
            positions: (events
                .iter()
                .map(|event| Position((event % self.positions) as u64)))
            .collect(),
            times: form(&TimestampMicrosecondArray::from(self.times.clone())),
            keys: vec![form(&keys)],
            values: self.columns.iter().map(|column| form(column)).collect(),
            passes_where: Some(events.iter().map(|&event| self.passes[event]).collect()),
        }
    }

    pub fn is_visible_to_any(&self, event: usize) -> bool {
        self.passes[event] && self.keys[event].is_some() && self.times[event].is_some()
    }

    /// Those of `earlier` that the rule uses for `event`, oldest first.
    pub fn seen(&self, rule: &Rule, earlier: &[usize], event: usize) -> Vec<usize> {
        let Some(time) = self.times[event] else {
            return Vec::new();
        };
        let micros = |span: &std::time::Duration| span.as_micros() as i64;
        let horizon = time - micros(&rule.delay);
        let (times, last) = match &rule.kind {
            Kind::History { last, within } => {
                let start = within.map_or(i64::MIN, |within| horizon - micros(&within));
                (start..horizon, *last)
            }
            Kind::Window { over, hop, .. } => {
                let hops = ((horizon - micros(over)) as f64 / micros(hop) as f64).floor();
                (hops as i64 * micros(hop)..horizon, usize::MAX)
            }
            Kind::Lookup { by_time: true } => (i64::MIN..time + 1, 1),
            Kind::Lookup { by_time: false } => (i64::MIN..i64::MAX, 1),
        };
        let mut seen = earlier.to_vec();
        seen.retain(|&other| {
            self.is_visible_to_any(other)
                && self.keys[other] == self.keys[event]
                && times.contains(&self.times[other].unwrap())
        });
        let by_time = rule.kind != Kind::Lookup { by_time: false };
        seen.sort_by_key(|&other| {
            (
                self.times[other].filter(|_| by_time),
                other % self.positions,
            )
        });
        seen.split_off(seen.len().saturating_sub(last))
    }

    /// The rule's columns for rows that have each seen these events.
    pub fn expected(&self, rule: &Rule, seen: &[Vec<usize>]) -> Vec<ArrayRef> {
        let history = |column: &ArrayRef| -> ArrayRef {
            let field = Arc::new(Field::new_list_field(column.data_type().clone(), true));
            let offsets = OffsetBuffer::from_lengths(seen.iter().map(Vec::len));
            let items = pick(column, seen.iter().flatten().copied().map(Some));
            Arc::new(ListArray::new(field, offsets, items, None))
        };
        let lookup = |column: &ArrayRef| pick(column, seen.iter().map(|seen| seen.last().copied()));
        match &rule.kind {
            Kind::History { .. } => self.columns.iter().map(history).collect(),
            Kind::Lookup { .. } => self.columns.iter().map(lookup).collect(),
            Kind::Window { aggregates, .. } => (aggregates.iter())
                .map(|&aggregate| self.aggregate(aggregate, seen))
                .collect(),
        }
    }

    fn aggregate(&self, aggregate: Aggregate, seen: &[Vec<usize>]) -> ArrayRef {
        let count = |events: &Vec<usize>| events.len() as i64;
        let Some(column) = aggregate.column().map(|at| &self.columns[at]) else {
            return Arc::new(Int64Array::from_iter_values(seen.iter().map(count)));
        };
        let mut seen = seen.to_vec();
        (seen.iter_mut()).for_each(|events| events.retain(|&event| column.is_valid(event)));
        let seen = seen.iter();
        let extreme = |is_max: bool| {
            let order = make_comparator(column, column, Default::default()).unwrap();
            let better = |a, b| if order(a, b).is_gt() == is_max { a } else { b };
            pick(
                column,
                seen.clone()
                    .map(|events| events.iter().copied().reduce(better)),
            )
        };
        let is_float = column.data_type().is_floating();
        match aggregate {
            Aggregate::CountRows | Aggregate::Count(_) => {
                Arc::new(Int64Array::from_iter_values(seen.map(count)))
            }
            Aggregate::Min(_) => extreme(false),
            Aggregate::Max(_) => extreme(true),
            Aggregate::Sum(_) if is_float => Arc::new(Float64Array::from_iter_values(
                seen.map(|events| float_sum(column, events)),
            )),
            Aggregate::Sum(_) => {
                let sums = seen.map(|events| i64::try_from(whole_sum(column, events)).ok());
                Arc::new(sums.collect::<Int64Array>())
            }
            Aggregate::Avg(_) => {
                let means = seen.map(|events| {
                    let sum = match is_float {
                        true => float_sum(column, events),
                        false => whole_sum(column, events) as f64,
                    };
                    (!events.is_empty()).then(|| one_nan(sum / events.len() as f64))
                });
                Arc::new(means.collect::<Float64Array>())
            }
        }
    }
}

fn one_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

fn whole_sum(column: &ArrayRef, events: &[usize]) -> i128 {
    let mut values = pick(column, events.iter().copied().map(Some));
    if *values.data_type() == DataType::Boolean {
        values = cast(&values, &DataType::Int32).unwrap();
    }
    let values = cast(&values, &DataType::Decimal128(38, 0)).unwrap();
    values
        .as_primitive::<Decimal128Type>()
        .values()
        .iter()
        .sum()
}

fn float_sum(column: &ArrayRef, events: &[usize]) -> f64 {
    let values = pick(column, events.iter().copied().map(Some));
    let values = cast(&values, &DataType::Float64).unwrap();
    let values = values.as_primitive::<Float64Type>().values().iter();
    match values.clone().all(|value| value.is_finite()) {
        true => {
            values
                .map(|value| (value / FLOAT_UNIT) as i128)
                .sum::<i128>() as f64
                * FLOAT_UNIT
        }
        false => one_nan(values.sum()),
    }
}
