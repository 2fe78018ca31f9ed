//! The edges of the meanings, and bad input.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::{
    ArrayRef, Float32Array, Float64Array, Int32Array, Int32DictionaryArray, StringArray,
    UInt64Array,
};
use headrace_derive::engine::Aggregate::{Avg, CountRows, Max, Min, Sum};
use headrace_derive::engine::{EngineError, KeyHasher, Kind, Limits, MAX_LAST, Rows, Rule, State};
use headrace_table::BlockId;

use crate::fixtures::{KEY, history, ints, open, rows, rule, shown, tiny, window};

const DAY: Duration = Duration::from_secs(86_400);

fn derived(rule: &Rule, rows: &Rows) -> Vec<Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    let index = open(folder.path()).index(1, rule).unwrap();
    (index
        .advance(BlockId(0), 0, rows)
        .unwrap()
        .iter()
        .map(shown))
    .collect()
}

#[test]
fn a_row_sees_neither_its_own_time_nor_a_later_row() {
    let folder = tempfile::tempdir().unwrap();
    let index = open(folder.path()).index(1, &history(2, "int64")).unwrap();
    let lists = index.advance(BlockId(0), 0, &rows(0, [10, 30, 30, 20, 31], ints(0..5)));
    assert_eq!(
        shown(&lists.unwrap()[0]),
        ["[]", "[0]", "[0]", "[0]", "[1, 2]"]
    );
    assert_eq!(index.late_rows(), 1);
}

#[test]
fn a_row_counts_as_late_only_past_the_delay() {
    let (folder, mut rule) = (tempfile::tempdir().unwrap(), history(2, "int64"));
    rule.delay = Duration::from_micros(10);
    let index = open(folder.path()).index(1, &rule).unwrap();
    let rows = rows(0, [30, 29, 20, 19, 30, 0], ints(0..6));
    index.advance(BlockId(0), 0, &rows).unwrap();
    assert_eq!(index.late_rows(), 2);
}

#[test]
fn extreme_times_and_spans_do_not_overflow() {
    let rows = rows(0, [i64::MIN, i64::MIN + 1, 0, i64::MAX], ints(0..4));
    let mut rule = window(Duration::MAX, Duration::MAX, &[CountRows], "int64");
    assert_eq!(derived(&rule, &rows), [["0", "1", "2", "3"]]);
    rule.delay = Duration::from_micros(u64::MAX - 1);
    assert_eq!(derived(&rule, &rows), [["0", "0", "0", "1"]]);
    rule.delay = Duration::MAX;
    assert_eq!(derived(&rule, &rows), [["0", "0", "0", "0"]]);
    let rule = window(DAY, DAY, &[CountRows], "int64");
    assert_eq!(derived(&rule, &rows), [["0", "1", "0", "0"]]);
}

#[test]
fn a_sum_that_does_not_fit_is_null_until_it_fits_again() {
    let rows = rows(0, 0..4, ints([i64::MAX, 1, -2, 0]));
    let sums = derived(&window(DAY, DAY, &[Sum(0)], "int64"), &rows);
    assert_eq!(
        sums,
        [["0", "9223372036854775807", "null", "9223372036854775806"]]
    );
}

#[test]
fn floats_are_added_exactly_and_nan_is_greatest() {
    let values = [1e300, 1.0, -1e300, f64::INFINITY, -f64::NAN, 0.0];
    let rows = rows(0, 0..6, Arc::new(Float64Array::from_iter_values(values)));
    let rule = window(DAY, DAY, &[Sum(0), Avg(0), Min(0), Max(0)], "float64");
    let expected = [
        ["0.0", "1e300", "1e300", "1.0", "inf", "NaN"],
        ["null", "1e300", "5e299", "0.3333333333333333", "inf", "NaN"],
        ["null", "1e300", "1.0", "-1e300", "-1e300", "-1e300"],
        ["null", "1e300", "1e300", "1e300", "inf", "NaN"],
    ];
    assert_eq!(derived(&rule, &rows), expected);
}

#[test]
fn narrower_values_are_widened() {
    let whole = rows(0, 0..2, Arc::new(Int32Array::from(vec![-5, 0])));
    assert_eq!(derived(&history(1, "int64"), &whole), [["[]", "[-5]"]]);
    let floats = rows(0, 0..2, Arc::new(Float32Array::from(vec![0.5, 0.0])));
    assert_eq!(derived(&history(1, "float64"), &floats), [["[]", "[0.5]"]]);
}

#[test]
fn keys_are_equal_when_their_values_are() {
    let hasher = KeyHasher::new(&KEY);
    let hash = |columns: &[ArrayRef]| hasher.hash(columns).unwrap();
    let unsigned = hash(&[Arc::new(UInt64Array::from(vec![3, u64::MAX]))]);
    let signed = hash(&[ints([3, -1])]);
    assert!(unsigned[0] == signed[0] && unsigned[1] != signed[1]);
    assert_ne!(
        KeyHasher::new(&[8; 32]).hash(&[ints([3, -1])]).unwrap(),
        signed
    );
    assert_eq!(
        hash(&[Arc::new(Float32Array::from(vec![0.0, f32::NAN, 1.5]))]),
        hash(&[Arc::new(Float64Array::from(vec![-0.0, -f64::NAN, 1.5]))])
    );

    let texts = [Some("ab"), Some("a"), None, Some("ab")];
    let plain: ArrayRef = Arc::new(StringArray::from_iter(texts));
    let coded: ArrayRef = Arc::new(Int32DictionaryArray::from_iter(texts));
    assert_eq!(hash(&[coded]), hash(std::slice::from_ref(&plain)));
    let pairs = hash(&[
        plain,
        Arc::new(StringArray::from(vec!["c", "bc", "c", "c"])),
    ]);
    assert!(pairs[0] != pairs[1] && pairs[2].is_none() && pairs[0] == pairs[3]);
}

#[test]
fn bad_rules_are_refused() {
    let wide = rule(history(MAX_LAST, "bool").kind, &["bool"; 5]);
    for (rule, reason) in [
        (history(0, "int64"), "must be 1 to 1024"),
        (history(MAX_LAST + 1, "int64"), "must be 1 to 1024"),
        (wide, "at most 4096"),
        (history(1, "list<int64>"), "no lists of lists"),
        (window(DAY, Duration::ZERO, &[], "int64"), "`hop`"),
        (window(DAY, DAY, &[Sum(0)], "string"), "not a string"),
        (window(DAY, DAY, &[Avg(0)], "timestamp"), "not a timestamp"),
        (window(DAY, DAY, &[Max(0)], "list<int64>"), "only count"),
        (window(DAY, DAY, &[Max(1)], "int64"), "no value column 1"),
    ] {
        let error = rule.output_types().unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn bad_rows_are_refused_and_change_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let state = open(folder.path());
    let index = state.index(1, &history(5, "int32")).unwrap();
    let good = rows(0, 0..2, Arc::new(Int32Array::from(vec![4, 5])));
    let spoilers: [fn(&mut Rows); 7] = [
        |rows| rows.positions.reverse(),
        |rows| rows.keys.clear(),
        |rows| rows.keys = vec![ints([1])],
        |rows| rows.times = ints([1, 2]),
        |rows| rows.values.clear(),
        |rows| rows.values = vec![ints([1, 2])],
        |rows| rows.passes_where = Some(vec![true].into()),
    ];
    let is_refused = |outcome| matches!(outcome, Err(EngineError::Invalid(_)));
    for spoil in spoilers {
        let mut bad = good.clone();
        spoil(&mut bad);
        assert!(is_refused(index.advance(BlockId(0), 0, &bad)));
    }
    index.advance(BlockId(0), 0, &good).unwrap();
    assert!(is_refused(index.advance(BlockId(0), 0, &good)));
    assert_eq!(index.rows(), 2);
    let lookup = state.index(2, &rule(Kind::Lookup { by_time: true }, &["int32"]));
    assert!(is_refused(lookup.unwrap().advance(BlockId(0), 0, &good)));
}

#[test]
fn a_block_whose_values_are_too_large_leaves_no_trace() {
    let folder = tempfile::tempdir().unwrap();
    let limits = Limits {
        output_bytes: 2_000,
        ..tiny()
    };
    let state = State::open_with(folder.path(), &KEY, limits).unwrap();
    let index = state.index(1, &history(10, "string")).unwrap();
    let strings = |count| Arc::new(StringArray::from(vec!["x".repeat(100); count]));
    let refused = index.advance(BlockId(0), 0, &rows(0, 0..10, strings(10)));
    assert!(matches!(
        refused,
        Err(EngineError::TooLarge { rows: 10, .. })
    ));
    assert_eq!((index.rows(), index.next_block()), (0, BlockId(0)));
    let lists = index.advance(BlockId(0), 0, &rows(0, [50], strings(1)));
    assert_eq!(shown(&lists.unwrap()[0]), ["[]"]);
}
