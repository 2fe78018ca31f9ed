//! The matcher against a reference that looks at every outcome for every event.

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use headrace_table::{Environment, Schema, TableConfig};
use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use super::*;
use crate::Combine;

const WINDOW: i64 = 1_000;
const SECTION: &str = r#"
    key = "key"
    window = "1ms"
    [outcomes]
    a = { type = "int64", combine = "first" }
    b = { type = "string", combine = "first" }
    c = { type = "int64", combine = "max" }
    d = { type = "float64", combine = "max" }
    e = { type = "string", combine = "max" }
    f = { type = "int64", combine = "sum" }
    g = { type = "float64", combine = "sum" }
"#;

/// A key, and for an outcome its values.
type Row = (Option<i64>, Vec<Value>);

struct Rig {
    matcher: Matcher,
    shape: Shape,
    /// The reference's events and outcomes, each with its accept time, in order of arrival.
    events: Vec<(i64, i64, Option<i64>)>,
    outcomes: Vec<(i64, Row, bool)>,
    events_sent: i64,
    matched_events: u64,
    matched_outcomes: u64,
    _folder: TempDir,
}

impl Rig {
    async fn new(window_bytes: usize) -> Self {
        let folder = (tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir())).unwrap();
        let mut join: JoinConfig = headrace_settings::parse_toml(SECTION, "[join]").unwrap();
        join.resolve(folder.path());
        let own = ["id", "key"].map(|name| (name.into(), "int64".parse().unwrap()));
        let schema = Schema::from_columns(own.into_iter().chain(join.columns()));
        let env = Environment::simulated(Arc::new(InMemory::new()), 0);
        let (config, keys) = (TableConfig::new("join"), Keys::generate());
        let table = Table::create_in(env, &config, schema, &keys).await.unwrap();
        let (budget, metrics) = (Budget::new(Budget::SMALLEST), JoinMetrics::default());
        let mut matcher = Matcher::new(&table, &join, budget, &metrics, Timestamp(0)).unwrap();
        let rules = matcher.rules.iter().map(|rule| rule.combine);
        matcher.windows = Windows::new(rules.collect(), window_bytes);
        Self {
            shape: Shape::new(table.schema(), Some(&join)).unwrap(),
            matcher,
            events: Vec::new(),
            outcomes: Vec::new(),
            events_sent: 0,
            matched_events: 0,
            matched_outcomes: 0,
            _folder: folder,
        }
    }

    fn hold(&mut self, kind: Kind, time: i64, rows: Vec<Vec<Value>>) {
        let schema = self.shape.of(kind).unwrap();
        let skipped = usize::from(kind == Kind::Outcomes);
        let columns = self.shape.schema.columns.iter().skip(skipped);
        let arrays = (0..schema.fields().len()).zip(columns).map(|(at, column)| {
            Value::to_array(
                &Vec::from_iter(rows.iter().map(|r| r[at].clone())),
                column.ty,
            )
        });
        let rows = Rows {
            kind,
            schema_version: 0,
            producer: String::new(),
            batch: RecordBatch::try_new(Arc::clone(schema), arrays.collect()).unwrap(),
            places: Vec::new(),
        };
        let arrival = Arrival {
            time: Timestamp(time),
            kind: Some(kind),
            run: None,
            rows: Some(rows),
            claims: Vec::new(),
        };
        self.matcher.hold(&self.shape, arrival).unwrap();
    }

    fn send_events(&mut self, time: i64, keys: Vec<Option<i64>>) {
        let events = Vec::from_iter((self.events_sent..).zip(keys));
        self.events_sent += events.len() as i64;
        (self.events).extend(events.iter().map(|&(id, key)| (time, id, key)));
        let row = |(id, key)| vec![integer(Some(id)), integer(key)];
        self.hold(Kind::Events, time, events.into_iter().map(row).collect());
    }

    fn send_outcomes(&mut self, time: i64, rows: Vec<Row>) {
        (self.outcomes).extend(rows.iter().map(|row| (time, row.clone(), false)));
        let row = |(key, values): Row| [vec![integer(key)], values].concat();
        self.hold(Kind::Outcomes, time, rows.into_iter().map(row).collect());
    }

    /// Each written event's id and outcomes. A draft is full at `max_bytes`.
    fn release(&mut self, watermark: i64, max_bytes: usize) -> Vec<(i64, Vec<Value>)> {
        let (mut written, watermark) = (Vec::new(), Timestamp(watermark));
        loop {
            let mut draft = Draft::default();
            let through = (self.matcher).release(&self.shape, watermark, &mut draft, max_bytes);
            let batches = draft.take_batches(&self.matcher.table, &self.shape.schema);
            for batch in batches.unwrap() {
                let ids = batch.column(0).as_primitive::<Int64Type>().values();
                let outcomes = &batch.columns()[2..2 + self.matcher.rules.len()];
                let values = |row| outcomes.iter().map(|c| Value::at(c, row)).collect();
                written.extend((0..).zip(ids).map(|(row, &id)| (id, values(row))));
            }
            if through.unwrap() == watermark {
                return written;
            }
        }
    }

    fn release_naively(&mut self, watermark: i64) -> Vec<(i64, Vec<Value>)> {
        self.events.sort_by_key(|&(time, ..)| time);
        self.outcomes.sort_by_key(|&(time, ..)| time);
        let due = (self.events).partition_point(|(time, ..)| time + WINDOW <= watermark);
        let mut written = Vec::new();
        for (time, id, key) in self.events.drain(..due) {
            let mut met = Vec::new();
            for (at, (other, values), is_matched) in &mut self.outcomes {
                if key.is_some() && *other == key && (*at - time).abs() <= WINDOW {
                    *is_matched = true;
                    met.push(&*values);
                }
            }
            self.matched_events += u64::from(!met.is_empty());
            let column = |(at, rule): (usize, &Rule)| {
                let values = met.iter().map(|row| row[at].clone());
                let values = values.filter(|value| *value != Value::Null);
                (values.reduce(|a, b| fold(rule.combine, a, b))).unwrap_or_default()
            };
            written.push((
                id,
                self.matcher.rules.iter().enumerate().map(column).collect(),
            ));
        }
        let due = (self.outcomes).partition_point(|(time, ..)| time + 2 * WINDOW <= watermark);
        let matched = self.outcomes.drain(..due).filter(|outcome| outcome.2);
        self.matched_outcomes += matched.count() as u64;
        written
    }
}

fn fold(rule: Combine, a: Value, b: Value) -> Value {
    match (rule, a, b) {
        (Combine::Sum, Value::Integer(a), Value::Integer(b)) => Value::Integer(a + b),
        (Combine::Sum, Value::Float(a), Value::Float(b)) => Value::Float(a + b),
        (Combine::Max, Value::Float(a), Value::Float(b)) => Value::Float(a.max(b)),
        (Combine::Max, a, b) if b > a => b,
        (_, a, _) => a,
    }
}

fn integer(value: Option<i64>) -> Value {
    value.map_or(Value::Null, |value| Value::Integer(value.into()))
}

/// A value for each of the [`SECTION`]'s outcomes.
fn values(number: i64, float: f64) -> Vec<Value> {
    let (text, number) = (Value::Text(format!("{number:09}")), integer(Some(number)));
    let float = Value::Float(float);
    [&number, &text, &number, &float, &text, &number, &float]
        .map(Value::clone)
        .into()
}

fn random_key(random: &mut StdRng) -> Option<i64> {
    match random.random_range(0..20) {
        0 => None,
        1..12 => Some(0),
        12..18 => Some(random.random_range(1..4)),
        _ => Some(random.random_range(4..50)),
    }
}

#[tokio::test]
async fn every_event_gets_what_a_search_of_all_outcomes_finds() {
    for seed in 0..24 {
        let random = &mut StdRng::seed_from_u64(seed);
        // The smaller sizes drop windows, running sums, and the candidates for a maximum.
        let mut rig = Rig::new([1 << 20, 8_000, 100][seed as usize % 3]).await;
        let (is_falling, nulls) = (seed % 2 == 0, [0.0, 0.3, 0.97, 0.3][seed as usize / 6]);
        let (mut now, mut outcomes_sent) = (10 * WINDOW, 0);
        for step in (0..300).rev() {
            // Multiples of 50 meet the window's edges exactly.
            now += [0, 1, 49, 50, 50, 100][random.random_range(0..6)];
            now += 3 * WINDOW * i64::from(random.random_bool(0.01));
            // As from a node that was given up on.
            let held_up = random.random_range(0..60) * 50 * i64::from(random.random_bool(0.05));
            let keys = Vec::from_iter((0..random.random_range(1..6)).map(|_| random_key(random)));
            if random.random_bool(0.5) {
                rig.send_events(now - held_up, keys);
            } else {
                outcomes_sent += keys.len() as u64;
                let rows = keys.into_iter().map(|key| {
                    let number = random.random_range(0..4) + i64::from(is_falling) * 2 * step;
                    let float = match random.random_range(0..400) {
                        0 => f64::NAN,
                        1 => f64::INFINITY,
                        2..10 => -1e17,
                        _ => number as f64 + random.random::<f64>(),
                    };
                    let values = values(number, float).into_iter();
                    let some = values.map(|v| {
                        if random.random_bool(nulls) {
                            Value::Null
                        } else {
                            v
                        }
                    });
                    (key, some.collect())
                });
                rig.send_outcomes(now - held_up, rows.collect());
            }
            if step == 0 || random.random_bool(0.3) {
                let watermark = if step == 0 {
                    now + 2 * WINDOW
                } else {
                    now - held_up
                };
                let written = rig.release(watermark, random.random_range(1..20_000));
                // As text, in which NaN equals itself and a float shows every bit.
                let expected = format!("{:?}", rig.release_naively(watermark));
                assert_eq!(format!("{written:?}"), expected, "seed {seed}");
            }
        }
        let metrics = &rig.matcher.metrics;
        let unmet = metrics.late_outcomes.get() + metrics.unmatched_outcomes.get();
        assert_eq!(
            metrics.matched_events.get(),
            rig.matched_events,
            "seed {seed}"
        );
        assert_eq!(
            metrics.matched_outcomes.get(),
            rig.matched_outcomes,
            "seed {seed}"
        );
        assert_eq!(unmet, outcomes_sent - rig.matched_outcomes, "seed {seed}");
        assert_eq!(rig.matcher.windows.bytes(), 0, "seed {seed}");
    }
}

#[tokio::test]
async fn a_float_sum_is_added_in_order_over_thousands_of_accept_times() {
    const TIMES: i64 = 6_000;
    // Room for 500 running sums.
    let mut rig = Rig::new(64_000).await;
    rig.matcher.window = Duration::from_micros(TIMES as u64);
    let spent = |time: i64| 1.0 / time as f64;
    for time in 1..=TIMES {
        let row = (Some(0), values(time, spent(time)));
        rig.send_outcomes(TIMES + time, vec![row]);
    }
    let starts = [1, 2, 500, 501, 502, 1_500];
    for start in starts {
        rig.send_events(2 * TIMES + start, vec![Some(0)]);
    }
    let written = rig.release(10 * TIMES, 1 << 20);
    let sums = Vec::from_iter(written.iter().map(|(_, values)| values[6].clone()));
    let in_order = |start| Value::Float((start..=TIMES).fold(0.0, |sum, time| sum + spent(time)));
    assert_eq!(sums, starts.map(in_order));
}

#[tokio::test]
async fn a_hot_key_has_each_outcome_read_a_few_times_however_it_is_spread() {
    const ROWS: i64 = SLICE_ROWS as i64 + 616;
    for requests in [1, 500] {
        let (mut rig, size) = (Rig::new(1 << 20).await, ROWS / requests);
        for request in 0..requests {
            let time = 10 * WINDOW + request * 10;
            let row = |row| (Some(0), values(ROWS - request * size - row, 0.5));
            rig.send_events(time, vec![Some(0); size as usize]);
            rig.send_outcomes(time, (0..size).map(row).collect());
        }
        let written = rig.release(100 * WINDOW, 1 << 20);
        let met = size * requests.min(WINDOW / 10 + 1);
        assert_eq!(written.len() as i64, ROWS);
        assert_eq!(written[ROWS as usize - 1].1[0], integer(Some(met)));
        assert_eq!(
            written[ROWS as usize - 1].1[6],
            Value::Float(met as f64 / 2.0)
        );
        assert_eq!(rig.matcher.metrics.matched_outcomes.get(), ROWS as u64);
        assert!(rig.matcher.state.reads.get() < 3 * ROWS as u64);
    }
}
