//! Small rules and rows for the tests that spell out their cases.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::{ArrayRef, Int64Array, TimestampMicrosecondArray};
use headrace_derive::engine::{Aggregate, Kind, Limits, Rows, Rule, State};
use headrace_table::Position;

pub const KEY: [u8; 32] = [7; 32];

/// A few rows make deep trees, and nothing stays in the cache.
pub fn tiny() -> Limits {
    Limits {
        cache_bytes: 0,
        leaf_rows: 3,
        leaf_heap_bytes: 64,
        fanout: 3,
        ..Limits::within(0)
    }
}

pub fn open(folder: &Path) -> State {
    State::open_with(folder, &KEY, tiny()).unwrap()
}

pub fn rule(kind: Kind, types: &[&str]) -> Rule {
    Rule {
        kind,
        delay: Duration::ZERO,
        values: types.iter().map(|ty| ty.parse().unwrap()).collect(),
    }
}

pub fn history(last: usize, ty: &str) -> Rule {
    rule(Kind::History { last, within: None }, &[ty])
}

pub fn window(over: Duration, hop: Duration, aggregates: &[Aggregate], ty: &str) -> Rule {
    let aggregates = aggregates.to_vec();
    rule(
        Kind::Window {
            over,
            hop,
            aggregates,
        },
        &[ty],
    )
}

/// Rows of one key, at positions from `first` on.
pub fn rows(first: u64, times: impl IntoIterator<Item = i64>, values: ArrayRef) -> Rows {
    let times = TimestampMicrosecondArray::from_iter_values(times);
    Rows {
        positions: (first..).take(times.len()).map(Position).collect(),
        keys: vec![ints(vec![1; times.len()])],
        times: Arc::new(times),
        values: vec![values],
        passes_where: None,
    }
}

pub fn ints(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

/// Each row as text.
pub fn shown(array: &ArrayRef) -> Vec<String> {
    use arrow_cast::display::{ArrayFormatter, FormatOptions};
    let formatter =
        ArrayFormatter::try_new(array, &FormatOptions::new().with_null("null")).unwrap();
    (0..array.len())
        .map(|row| formatter.value(row).to_string())
        .collect()
}
