//! What a comparison with DuckDB cannot show: limits, hostile text, guards and block skipping.

use std::sync::Arc;

use arrow_array::{Int32Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use headrace_transform::{Job, JobError, Plan};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use crate::table;

fn block() -> RecordBatch {
    let times = TimestampMicrosecondArray::from(vec![
        Some(10_000_000),
        None,
        Some(15_000_000),
        Some(20_000_000),
    ]);
    table::with_positions(
        vec![
            (
                "x",
                Arc::new(Int32Array::from(vec![
                    Some(1),
                    Some(2),
                    None,
                    Some(i32::MAX),
                ])),
            ),
            (
                "s",
                Arc::new(StringArray::from(vec![
                    Some("a"),
                    None,
                    Some("é"),
                    Some(""),
                ])),
            ),
            ("ts", Arc::new(times)),
        ],
        0,
    )
}

fn bind(filter: &str) -> Result<Plan, JobError> {
    Plan::bind(
        &Job::from_json(&json!({"filter": filter}).to_string(), "job")?,
        &block().schema(),
    )
}

fn kept(filter: &str) -> Vec<i64> {
    bind(filter)
        .unwrap()
        .select(&block())
        .unwrap()
        .positions()
        .to_vec()
}

#[test]
fn long_chains_need_no_stack() {
    const TERMS: usize = 20_000;
    assert_eq!(kept(&format!("{} x = 2", "x = 0 OR ".repeat(TERMS))), [1]);
    assert_eq!(
        kept(&format!(
            "x::bigint {} = {}",
            "+ 1 ".repeat(TERMS),
            TERMS + 1
        )),
        [0]
    );
    assert_eq!(kept(&format!("x IN ({} 2)", "0, ".repeat(TERMS))), [1]);
    assert_eq!(
        kept(&format!("coalesce({} 2) = 2", "x, ".repeat(TERMS))),
        [1, 2]
    );
    assert_eq!(
        kept(&format!(
            "CASE {} ELSE true END",
            "WHEN x > 1 THEN false ".repeat(TERMS)
        )),
        [0, 2]
    );
    assert!(bind(&"x = 0 OR ".repeat(TERMS)).is_err());
}

#[test]
fn nesting_stops_at_64_levels() {
    for (open, close) in [
        ("(", ")"),
        ("NOT ", ""),
        ("- ", ""),
        ("abs(", ")"),
        ("false OR true AND 1 = 0 + 1 * (", ")::int"),
    ] {
        let nested = |depth| format!("{}x{}", open.repeat(depth), close.repeat(depth));
        assert!(!kept(&nested(64)).is_empty());
        for depth in [65, 50_000] {
            let error = bind(&nested(depth)).unwrap_err().to_string();
            assert!(error.contains("more than 64 levels"), "{error}");
        }
    }
}

#[test]
fn overflow_is_an_error_only_in_rows_that_reach_it() {
    let error = bind("x + 1 > 2")
        .unwrap()
        .select(&block())
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("filter: a result is out of range for int32"),
        "{error}"
    );
    assert_eq!(kept("x < 9 AND x + 1 > 2"), [1]);
    assert_eq!(kept("x > 9 OR x + 1 > 2"), [1, 3]);
    assert_eq!(kept("CASE WHEN x < 9 THEN x * 2 = 2 END"), [0]);

    let plan = table::plan(
        "filter = 'x < 9'\ndense = [{ name = 'y', expr = 'x + 1' }]",
        &block().schema(),
    );
    assert_eq!(table::run(&plan, &block()).dense, [2.0, 3.0]);
}

#[test]
fn every_function_takes_or_refuses_every_argument_without_a_panic() {
    let docs = include_str!("../../../docs/expressions.md");
    let (_, table) = docs.split_once("| Of | Functions |").unwrap();
    let names = table
        .split("\n\n")
        .next()
        .unwrap()
        .split('`')
        .skip(1)
        .step_by(2);
    let values = "x s ts NULL 'é' 'day' -9223372036854775808 1e400 0.5 x::ubigint [x] [s] [] ts-ts \
        ts::date 170141183460469231731687303715884105727 epoch_ms(9000000000000000)";
    let values = Vec::from_iter(values.split(' '));
    for name in names.filter(|name| !["pi", "extract"].contains(name)) {
        let mut has_bound = false;
        let mut call = |arguments: String| {
            if let Ok(plan) = bind(&format!("{name}({arguments}) IS NULL")) {
                has_bound = true;
                assert!(
                    plan.select(&block())
                        .ok()
                        .is_none_or(|kept| kept.len() <= 4)
                );
            }
        };
        for (i, a) in values.iter().enumerate() {
            call(a.to_string());
            for b in &values {
                call(format!("{a}, {b}"));
                for c in [b, &values[(i + 3) % values.len()], &"'é'"] {
                    call(format!("{a}, {b}, {c}"));
                }
            }
        }
        call("'UTC', ts".into());
        assert!(has_bound, "{name} is in the manual, but took nothing");
    }
}

#[test]
fn a_like_pattern_cannot_take_exponential_time() {
    let (text, pattern) = ("a".repeat(2000), "%a".repeat(500));
    assert_eq!(
        kept(&format!("x = 1 AND '{text}' NOT LIKE '{pattern}b'")),
        [0]
    );
}

#[test]
fn blocks_outside_the_filters_times_are_skipped() {
    let may_match = |filter: &str| {
        bind(filter)
            .unwrap()
            .may_match("ts", 10_000_000, 20_000_000)
    };
    assert!(!may_match("ts > '1970-01-01 00:00:20' AND x > 0"));
    assert!(!may_match("'1970-01-01 00:00:10' > TS"));
    assert!(!may_match(
        "ts NOT BETWEEN '1970-01-01' AND DATE '1970-01-01' + INTERVAL 1 MINUTE"
    ));
    assert!(may_match("ts >= '1970-01-01 00:00:20'"));
    assert!(may_match("ts > '1970-01-02' OR x > 0"));
    assert!(may_match("ts IS NULL"));
}

fn time_filter() -> impl Strategy<Value = String> {
    let time = || (9..22).prop_map(|second| format!("'1970-01-01 00:00:{second:02}'"));
    let leaf = prop_oneof![
        4 => (select(vec!["<", "<=", "=", "!=", ">=", ">"]), time()).prop_map(|(op, time)| format!("ts {op} {time}")),
        2 => (time(), time()).prop_map(|(low, high)| format!("ts BETWEEN {low} AND {high}")),
        1 => select(vec!["x > 1", "ts IS NULL", "NULL"]).prop_map(String::from),
    ];
    leaf.prop_recursive(3, 8, 2, |inner| {
        let joints = select(vec![
            "AND",
            "OR",
            "AND NOT",
            "OR NOT",
            "IS DISTINCT FROM",
            "=",
        ]);
        (inner.clone(), joints, inner).prop_map(|(a, joint, b)| format!("({a}) {joint} ({b})"))
    })
}

const WORDS: &str = "x s ts X \"x\" 0 1 -1 0.5 1e400 2147483648 99999999999999999999999999999999999999 \
    0.00000000000000000000000000000000000001 'a' '%' '1970-01-01' NULL TRUE + - * / // % = < >= ( ) ( ) , . :: \
    int float double AND OR NOT IS IN LIKE ESCAPE BETWEEN CASE WHEN THEN ELSE END INTERVAL DAY CAST AS \
    coalesce( nullif( abs( len( epoch( [ ] [ ] : [] [x] || ** & varchar date int[] TRY_CAST( substr( repeat( round( \
    string_split( regexp_extract( list_sum( list_contains( least( date_trunc( 'day' to_timestamp( DISTINCT FROM ' \" -- /*";

proptest! {
    #![proptest_config(table::seeded(4000))]

    #[test]
    fn a_skipped_block_has_no_matching_row(filter in time_filter()) {
        prop_assert!(bind(&filter).unwrap().may_match("ts", 10_000_000, 20_000_000) || kept(&filter).is_empty());
    }

    #[test]
    fn no_text_panics(words in vec(select(WORDS.split(' ').collect::<Vec<_>>()), 1..12), noise in ".{0,12}") {
        // Few whole strings parse, so every run of words within them is tried too.
        let runs = (0..words.len()).flat_map(|from| (from..words.len()).map(move |to| from..to + 1));
        for text in runs.map(|run| words[run].join(" ")).chain([noise]) {
            if let Ok(plan) = bind(&format!("({text}) IS NULL")) {
                prop_assert!(plan.select(&block()).ok().is_none_or(|selection| selection.len() <= 4));
            }
        }
    }
}
