//! The rules on made-up columns, through the real tallies and samples.

use std::f64::consts::TAU;

use arrow_array::{Array, Float64Array, Int64Array};
use headrace_table::{ColumnType, Schema};

use super::*;
use crate::counting::count;
use crate::samples::Samples;

const SECOND: i64 = 1_000_000;
const DAY_SECONDS: f64 = 86_400.0;

/// SplitMix64.
struct Random(u64);

impl Random {
    fn uniform(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (((z ^ z >> 31) >> 11) as f64 + 0.5) / (1_u64 << 53) as f64
    }

    fn log_normal(&mut self, sigma: f64) -> f64 {
        let normal = (-2.0 * self.uniform().ln()).sqrt() * (TAU * self.uniform()).cos();
        (3.0 + sigma * normal).exp()
    }
}

/// Gives a row's value from its position.
type Values<'a> = &'a dyn Fn(&mut Random, f64) -> Option<f64>;

fn column(name: &str, ty: ColumnType) -> Column {
    Schema::from_columns([(name.into(), ty)]).columns.remove(0)
}

struct Stream {
    column: Column,
    samples: Samples,
    random: Random,
    position: u64,
    time: Timestamp,
    commit_interval: i64,
}

impl Stream {
    fn new(ty: ValueType, seed: u64) -> Self {
        Self {
            column: column("x", ColumnType::Single(ty)),
            samples: Samples::default(),
            random: Random(seed),
            position: 0,
            time: Timestamp(1_800_000_000 * SECOND),
            commit_interval: SECOND,
        }
    }

    /// Commits `blocks` of `rows` each, and returns the shift that is not over after each.
    fn commit(&mut self, blocks: u64, rows: u64, value: Values) -> Vec<Option<Change>> {
        let ty = self.column.ty.value_type();
        let commit = |_| {
            let positions = self.position..self.position + rows;
            let values = positions
                .clone()
                .map(|at| value(&mut self.random, at as f64));
            let array: Box<dyn Array> = match ty {
                ValueType::Float64 => Box::new(Float64Array::from_iter(values)),
                _ => Box::new(Int64Array::from_iter(values.map(|v| Some(v? as i64)))),
            };
            (self.position, self.time.0) = (positions.end, self.time.0 + self.commit_interval);
            let sample = Sample {
                positions,
                positions_read: rows,
                first_commit: self.time,
                last_commit: self.time,
                columns: count(&*array, ty, std::slice::from_ref(&(0..array.len()))),
            };
            self.samples.add(sample, &[]);
            let samples = self.samples.as_slice();
            let shift = latest(samples, 0, &self.column, &DriftConfig::default())?;
            shift.until.is_none().then_some(shift.change)
        };
        (0..blocks).map(commit).collect()
    }

    fn stays_quiet(&mut self, blocks: u64, rows: u64, value: Values) -> bool {
        self.commit(blocks, rows, value).iter().all(Option::is_none)
    }

    fn ends_with(&mut self, blocks: u64, rows: u64, value: Values) -> Option<Change> {
        self.commit(blocks, rows, value).pop().flatten()
    }
}

const PRICES: [(&str, Values); 7] = [
    ("log-normal", &|r, _| Some(r.log_normal(1.0))),
    ("heavy", &|r, _| Some(r.log_normal(2.5))),
    ("uniform", &|r, _| Some(1.0 + 999.0 * r.uniform())),
    ("constant", &|_, _| Some(9.99)),
    ("sawtooth", &|_, at| Some(1.0 + at % 100.0)),
    ("rising", &|_, at| Some(1.0 + at)),
    ("often null", &|r, _| {
        (r.uniform() < 0.4).then(|| r.log_normal(1.0))
    }),
];

#[test]
fn a_price_that_turns_null_or_changes_unit_is_found_and_so_is_its_return() {
    for (name, price) in PRICES {
        for (seed, rows) in [(1, 1), (2, 7), (3, 100), (4, 600)] {
            let (mut stream, blocks) = (Stream::new(ValueType::Float64, seed), 600 / rows);
            let case = format!("{name}, {rows} rows a block");
            assert!(stream.stays_quiet(blocks, rows, price), "{case}");
            let change = stream.ends_with(blocks, rows, &|_, _| None);
            assert!(matches!(change, Some(Change::Null { .. })), "{case}");
            assert_eq!(stream.ends_with(blocks, rows, price), None, "{case}");
            for unit in [1000.0, 1e-4] {
                let scaled = |r: &mut Random, at| Some(price(r, at)? * unit);
                let Some(Change::Scale { factor }) = stream.ends_with(blocks, rows, &scaled) else {
                    panic!("{case}: no shift by {unit}");
                };
                assert!((0.2..8.0).contains(&(factor / unit)), "{case}: {factor}");
                assert_eq!(stream.ends_with(blocks, rows, price), None, "{case}");
            }
        }
    }
}

#[test]
fn ordinary_columns_raise_no_alarm() {
    let cycle = |at: f64| (TAU * at / 4000.0).sin();
    let floats: [(&str, Values); 7] = [
        ("pareto", &|r, _| Some(r.uniform().powf(-1.0 / 0.7))),
        ("very heavy", &|r, _| Some(r.log_normal(4.0))),
        ("about zero", &|r, _| Some(r.uniform() - 0.5)),
        ("100-fold cycle", &|r, at| {
            Some(r.log_normal(0.5) * 10_f64.powf(cycle(at)))
        }),
        ("cycle of nulls", &|r, at| {
            (r.uniform() > 0.35 + 0.25 * cycle(at)).then_some(1.0)
        }),
        ("rare", &|r, _| {
            (r.uniform() < 0.01).then(|| r.log_normal(2.0))
        }),
        ("new", &|r, at| (at > 3010.0).then(|| r.log_normal(1.0))),
    ];
    let integers: [(&str, Values); 6] = [
        ("counter", &|_, at| Some(at)),
        ("shuffled counter", &|r, at| Some(at + 5.0 * r.uniform())),
        ("counter that restarts", &|_, at| Some(at % 7000.0)),
        ("hour", &|_, at| Some((at / 400.0 + 22.0).floor() % 24.0)),
        ("rare label", &|r, _| Some((r.uniform() + 0.01).floor())),
        ("seconds", &|_, at| Some(1.8e9 + at)),
    ];
    let floats = floats.map(|case| (ValueType::Float64, case));
    let integers = integers.map(|case| (ValueType::Int64, case));
    for (ty, (name, value)) in floats.into_iter().chain(integers) {
        for rows in [10, 60, 500] {
            let quiet = Stream::new(ty, rows).stays_quiet(9000 / rows, rows, value);
            assert!(quiet, "{name}, {rows} rows a block");
        }
    }
}

#[test]
fn a_counter_may_leap_over_unread_rows_but_seconds_may_not_become_milliseconds() {
    let mut ids = Stream::new(ValueType::Int64, 0);
    assert!(ids.stays_quiet(1, 200, &|_, at| Some(at)));
    assert!(ids.stays_quiet(1, 60_000, &|_, at| Some(at)));
    ids.position += 1_000_000_000;
    assert!(ids.stays_quiet(5, 100, &|_, at| Some(at)));

    for (before, after) in [(1.0, 1000.0), (1000.0, 1.0)] {
        let mut times = Stream::new(ValueType::Int64, 0);
        assert!(times.stays_quiet(5, 100, &|_, at| Some((1.8e9 + at * 1e4) * before)));
        let change = times.ends_with(1, 100, &|_, at| Some((1.8e9 + at * 1e4) * after));
        let factor = after / before;
        assert_eq!(change, Some(Change::Scale { factor }));
    }
}

#[test]
fn a_few_rows_prove_nothing() {
    let price = PRICES[0].1;
    let mut stream = Stream::new(ValueType::Float64, 0);
    assert!(stream.stays_quiet(1, 30, price));
    assert!(stream.stays_quiet(1, 500, &|r, at| Some(price(r, at)? * 1000.0)));

    let mut stream = Stream::new(ValueType::Float64, 0);
    for odd in [None, Some(1e9), Some(0.0)] {
        assert!(stream.stays_quiet(1, 1000, price));
        assert!(stream.stays_quiet(1, 30, &|_, _| odd));
    }
    assert!(stream.stays_quiet(1, 1000, price));
    assert_eq!(
        stream.ends_with(1, 300, &|_, _| Some(0.0)),
        Some(Change::Zero)
    );
}

#[test]
fn nulls_that_come_in_runs_need_a_long_one() {
    let guests = |_: &mut Random, at: f64| (at % 100.0 < 40.0 || at % 100.0 >= 60.0).then_some(1.0);
    let mut stream = Stream::new(ValueType::Float64, 0);
    assert!(stream.stays_quiet(10, 200, &guests));
    assert!(stream.stays_quiet(10, 200, &|_, _| None));
    assert!(stream.ends_with(20, 200, &|_, _| None).is_some());
}

#[test]
fn a_gradual_rollout_of_a_new_unit_is_found() {
    let mut stream = Stream::new(ValueType::Float64, 0);
    let rollout = |r: &mut Random, at: f64| {
        let is_new = r.uniform() < (at - 2000.0) / 10_000.0;
        Some(r.log_normal(1.0) * if is_new { 1000.0 } else { 1.0 })
    };
    assert!(stream.ends_with(130, 100, &rollout).is_some());
}

#[test]
fn a_shift_outlasts_the_merging_of_samples_and_is_normal_after_a_day() {
    let price = PRICES[0].1;
    let mut stream = Stream::new(ValueType::Float64, 0);
    stream.commit_interval = 120 * SECOND;
    assert!(stream.stays_quiet(2, 100, price));
    let changes = stream.commit(DAY_SECONDS as u64 / 120, 100, &|r, at| {
        Some(price(r, at)? * 1000.0)
    });
    let minutes_reported = 2 * changes.iter().take_while(|change| change.is_some()).count();
    assert_eq!(minutes_reported, 23 * 60);
    assert_eq!(changes.last(), Some(&None));
}

#[test]
fn only_integers_that_are_named_as_ids_have_no_scale() {
    let has = |name: &str, ty: &str| has_scale(&column(name, ty.parse().unwrap()));
    for name in [
        "id",
        "user_id",
        "item.id",
        "movieId",
        "CustomerID",
        "seen_ids",
    ] {
        assert!(!has(name, "int64") && has(name, "float32"), "{name}");
    }
    assert!(
        ["paid", "bids", "price"]
            .iter()
            .all(|name| has(name, "int64"))
    );
}
