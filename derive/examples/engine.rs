//! Measures the engine alone, with no table: a history of 50, a window and a lookup.
//!
//! Settings are given as `NAME=NUMBER`, such as `rows=5000000 users=1000000 hot=50 memory=256`.
//! `hot` and `late` are percentages of the rows, and `memory` is in MiB.

use std::collections::HashMap;
use std::error::Error;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::{ArrayRef, BooleanArray, Int64Array, StringArray, TimestampMicrosecondArray};
use headrace_derive::engine::{Aggregate, Kind, Rows, Rule, State};
use headrace_table::{BlockId, Position};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const MICROS_PER_ROW: i64 = 10_000;

struct Settings(HashMap<String, i64>);

impl Settings {
    fn parse() -> Result<Self, Box<dyn Error>> {
        let defaults = "rows=2000000 block=65536 users=20000 items=20000 hot=0 late=0 memory=1024";
        let mut settings = HashMap::new();
        for setting in (defaults.split(' ').map(String::from)).chain(std::env::args().skip(1)) {
            let known = |(name, _): &(&str, &str)| defaults.split([' ', '=']).any(|n| n == *name);
            let pair = setting.split_once('=').filter(known);
            let (name, number) = pair.ok_or(format!("give settings such as {defaults}"))?;
            settings.insert(name.into(), number.parse()?);
        }
        Ok(Self(settings))
    }

    /// Columns of the user, the item, the time and the click.
    fn events(&self, random: &mut StdRng, positions: Range<i64>) -> [ArrayRef; 4] {
        let mut ids = |name: &str| -> ArrayRef {
            let (hot, count) = (self.0["hot"], self.0[name]);
            let ids = positions
                .clone()
                .map(|_| match random.random_range(0..100) < hot {
                    true => 0,
                    false => random.random_range(0..count),
                });
            Arc::new(Int64Array::from_iter_values(ids))
        };
        let (users, items, late) = (ids("users"), ids("items"), self.0["late"]);
        let times = positions
            .clone()
            .map(|position| match random.random_range(0..100) < late {
                true => random.random_range(0..=position) * MICROS_PER_ROW,
                false => position * MICROS_PER_ROW,
            });
        let times = Arc::new(TimestampMicrosecondArray::from_iter_values(times));
        let clicks: BooleanArray = positions.map(|_| Some(random.random_bool(0.1))).collect();
        [users, items, times, Arc::new(clicks)]
    }
}

fn rows(positions: &Range<i64>, times: &ArrayRef, key: &ArrayRef, values: &[&ArrayRef]) -> Rows {
    Rows {
        positions: positions.clone().map(|at| Position(at as u64)).collect(),
        times: times.clone(),
        keys: vec![key.clone()],
        values: values.iter().copied().cloned().collect(),
        passes_where: None,
    }
}

fn rule(kind: Kind, types: &[&str]) -> Result<Rule, String> {
    Ok(Rule {
        kind,
        delay: Duration::ZERO,
        values: types
            .iter()
            .map(|ty| ty.parse())
            .collect::<Result<_, _>>()?,
    })
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let outcome = work();
    *total += began.elapsed();
    outcome
}

fn main() -> Result<(), Box<dyn Error>> {
    let (settings, mut random) = (Settings::parse()?, StdRng::seed_from_u64(1));
    let [total, block, catalogue] = ["rows", "block", "items"].map(|name| settings.0[name].max(1));
    let folder = tempfile::tempdir()?;
    let state = State::open(
        folder.path(),
        &[7; 32],
        (settings.0["memory"] as usize) << 20,
    )?;
    let kind = Kind::History {
        last: 50,
        within: None,
    };
    let history = state.index(1, &rule(kind, &["int64", "string", "timestamp"])?)?;
    let kind = Kind::Window {
        over: Duration::from_secs(3600),
        hop: Duration::from_secs(300),
        aggregates: vec![Aggregate::CountRows, Aggregate::Sum(0)],
    };
    let window = state.index(2, &rule(kind, &["bool"])?)?;
    let lookup = state.index(3, &rule(Kind::Lookup { by_time: false }, &["string"])?)?;

    let spans = |count: i64| {
        (0..count)
            .step_by(block as usize)
            .map(move |at| at..count.min(at + block))
    };
    for span in spans(catalogue) {
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(span.clone()));
        let times: ArrayRef = Arc::new(TimestampMicrosecondArray::from_value(0, ids.len()));
        let names = span.clone().map(|id| format!("category {}", id % 100));
        let names: ArrayRef = Arc::new(StringArray::from_iter_values(names));
        lookup.absorb(
            lookup.next_block(),
            0,
            &rows(&span, &times, &ids, &[&names]),
        )?;
    }

    let mut spent = [Duration::ZERO; 4];
    for (span, block) in spans(total).zip((0..).map(BlockId)) {
        let [users, items, times, clicks] = settings.events(&mut random, span.clone());
        let by_item = rows(&span, &times, &items, &[&clicks]);
        let categories = timed(&mut spent[0], || lookup.ask(&by_item))?;
        timed(&mut spent[1], || window.advance(block, 0, &by_item))?;
        let by_user = rows(&span, &times, &users, &[&items, &categories[0], &times]);
        timed(&mut spent[2], || history.advance(block, 0, &by_user))?;
    }
    timed(&mut spent[3], || state.checkpoint())?;
    for (name, spent) in ["lookup", "window", "history", "checkpoint"]
        .iter()
        .zip(spent)
    {
        println!("{name}: {} ns a row", spent.as_nanos() / total as u128);
    }

    let mut waits = [Duration::ZERO; 1000];
    for wait in &mut waits {
        let span = total..total + 100;
        let [users, items, times, _] = settings.events(&mut random, span.clone());
        let user = arrow_select::take::take(&users, &Int64Array::from(vec![0; 100]), None)?;
        let (by_item, by_user) = (
            rows(&span, &times, &items, &[]),
            rows(&span, &times, &user, &[]),
        );
        timed(wait, || {
            (lookup.ask(&by_item))
                .and(window.ask(&by_item))
                .and(history.ask(&by_user))
        })?;
    }
    waits.sort();
    println!(
        "one user and 100 items: p50 {:?}, p99 {:?}",
        waits[500], waits[990]
    );
    println!("{:?}", state.usage());
    Ok(())
}
