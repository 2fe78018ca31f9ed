//! Compares every operator with its reference, through filter, shuffle and batch assembly.

use std::collections::BTreeMap;

use arrow_array::RecordBatch;
use headrace_transform::{Job, Plan};
use proptest::prelude::*;
use serde_json::{Value as Json, json};

use crate::reference::{self, Item};
use crate::table::{self, FIRST_POSITION, Row, Value};

const NUMBERS: &[&str] = &["flag", "i32", "i64", "u64", "f32", "f64"];
const INTEGERS: &[&str] = &["flag", "i32", "i64", "u64", "ids", "more_ids"];
const IDS: &[&str] = &["flag", "i32", "i64", "u64", "text", "time", "ids", "tags"];
const ID_LISTS: &[&str] = &["ids", "more_ids", "tags"];

type Cases = Vec<(&'static [&'static str], Json)>;

fn dense_cases() -> Cases {
    vec![
        (NUMBERS, json!([])),
        (
            NUMBERS,
            json!([{"op": "fill_null", "value": 0}, {"op": "clamp", "min": 0}, {"op": "log1p"}]),
        ),
        (NUMBERS, json!([{"op": "fill_null", "value": 0.25}])),
        (
            NUMBERS,
            json!([{"op": "clamp", "min": -1, "max": 3}, {"op": "fill_null", "value": 9}]),
        ),
        (NUMBERS, json!([{"op": "clamp", "min": 0.5}])),
        (NUMBERS, json!([{"op": "clamp", "max": -2}])),
        (NUMBERS, json!([{"op": "log1p"}])),
        (NUMBERS, json!([{"op": "log"}])),
        (NUMBERS, json!([{"op": "log", "offset": 3}])),
        (NUMBERS, json!([{"op": "logit"}])),
        (NUMBERS, json!([{"op": "logit", "eps": 0}])),
        (
            NUMBERS,
            json!([{"op": "box_cox", "lambda": 0, "offset": 1}]),
        ),
        (NUMBERS, json!([{"op": "box_cox", "lambda": 0.3}])),
        (
            NUMBERS,
            json!([{"op": "box_cox", "lambda": -1.5, "offset": 2}]),
        ),
        (
            NUMBERS,
            json!([{"op": "normalize", "mean": 2.5, "std": 0.3}]),
        ),
        (INTEGERS, json!([{"op": "one_hot", "size": 5}])),
        (&["time"], json!([{"op": "hour"}])),
        (
            &["time"],
            json!([{"op": "hour", "zone": "America/New_York"}]),
        ),
        (
            &["time"],
            json!([{"op": "weekday", "zone": "Asia/Kathmandu"}, {"op": "one_hot", "size": 7}]),
        ),
        (&["ids", "tags", "scores"], json!([{"op": "length"}])),
        (&["ids", "scores"], json!([{"op": "fixed_length", "n": 3}])),
        (
            &["scores"],
            json!([{"op": "first", "n": 1}, {"op": "fixed_length", "n": 1}, {"op": "fill_null", "value": 2}, {"op": "log1p"}]),
        ),
        (&["ids"], json!([{"op": "overlap", "with": "more_ids"}])),
        (
            &["i32"],
            json!([{"op": "overlap", "with": "ids", "score": "any"}]),
        ),
        (
            &["tags"],
            json!([{"op": "overlap", "with": "more_tags", "score": "jaccard"}]),
        ),
        (
            &["ids"],
            json!([{"op": "overlap", "with": "more_ids", "score": "cosine"}]),
        ),
    ]
}

fn sparse_cases() -> Cases {
    let hash = json!({"op": "hash", "buckets": 1_000_003});
    let many_borders: Vec<f64> = (-20..40).map(|i| f64::from(i / 2)).collect();
    let mut cases: Cases = vec![
        (INTEGERS, json!([])),
        (
            IDS,
            json!([{"op": "first", "n": 2}, {"op": "hash", "buckets": 100, "salt": -7}]),
        ),
        (IDS, json!([hash, {"op": "last", "n": 3}])),
        (
            IDS,
            json!([{"op": "hash", "buckets": 5}, {"op": "fill_null", "value": 5}]),
        ),
        (&["time"], json!([{"op": "epoch"}])),
        (INTEGERS, json!([{"op": "fill_null", "value": 4}])),
        (INTEGERS, json!([{"op": "clamp", "min": 0, "max": 5}])),
        (
            &["text", "tags"],
            json!([{"op": "fill_null", "value": "none"}, hash]),
        ),
        (
            NUMBERS,
            json!([{"op": "bucketize", "borders": [-1, 0, 0, 0.5, 2, 2, 2, 500]}]),
        ),
        (
            &["f64", "ids", "scores"],
            json!([{"op": "bucketize", "borders": many_borders}]),
        ),
        (
            &["i64", "ids"],
            json!([{"op": "map_id", "map": {"-1": 3, "2": 0, "5": 3}}]),
        ),
        (
            &["text", "tags"],
            json!([{"op": "map_id", "map": {"a": 1, "": 2, "é": 3}, "default": -1}]),
        ),
        (
            ID_LISTS,
            json!([{"op": "last", "n": 4}, {"op": "enumerate"}]),
        ),
        (ID_LISTS, json!([{"op": "ngram", "n": 1}])),
        (ID_LISTS, json!([{"op": "ngram", "n": 3}, hash])),
        (IDS, json!([{"op": "cross", "with": ["text", "i32"]}, hash])),
        (IDS, json!([{"op": "cross", "with": ["tags", "more_ids"]}])),
        (
            &["i64", "ids"],
            json!([{"op": "intersect", "with": "more_ids"}]),
        ),
        (
            &["tags"],
            json!([{"op": "intersect", "with": "more_tags"}, hash]),
        ),
        (
            &["ids", "i64"],
            json!([{"op": "weights", "from": "scores"}, {"op": "last", "n": 2}, hash]),
        ),
        (
            &["ids", "i32"],
            json!([{"op": "weights", "from": "f64"}, {"op": "intersect", "with": "more_ids"}]),
        ),
        (&["text"], json!([hash, {"op": "weights", "from": "i32"}])),
    ];
    for buckets in [
        1,
        2,
        7,
        1 << 20,
        40_000_000,
        (1 << 31) - 1,
        1 << 31,
        (1 << 32) - 1,
        1 << 32,
        i64::MAX,
    ] {
        cases.push((IDS, json!([{"op": "hash", "buckets": buckets, "salt": 5}])));
        cases.push((INTEGERS, json!([{"op": "modulo", "buckets": buckets}])));
    }
    cases
}

/// One group for each column of each case, named after both.
fn groups(cases: Cases) -> Vec<Json> {
    let group = |column: &str, ops: &Json| json!({"name": format!("{column} {ops}"), "columns": [column], "ops": ops});
    cases
        .iter()
        .flat_map(|(columns, ops)| columns.iter().map(|column| group(column, ops)))
        .collect()
}

pub fn every_operator(shuffle_seed: Option<u64>) -> Json {
    json!({
        "filter": "keep",
        "shuffle_seed": shuffle_seed,
        "dense": groups(dense_cases()),
        "sparse": groups(sparse_cases()),
    })
}

pub fn bind(job: &Json) -> Plan {
    let job = Job::from_json(&job.to_string(), "job.json").unwrap();
    Plan::bind(&job, &table::schema()).unwrap_or_else(|error| panic!("{error}"))
}

fn expected(group: &Json, row: &Row) -> Vec<Item> {
    let input = reference::column(row, group["columns"][0].as_str().unwrap());
    group["ops"]
        .as_array()
        .unwrap()
        .iter()
        .fold(input, |items, op| reference::apply(op, items, row))
}

fn compare(job: &Json, rows: &[Row], block: &RecordBatch) {
    let plan = bind(job);
    let batch = table::run(&plan, block);
    let mut kept: Vec<usize> = (0..rows.len())
        .filter(|&i| rows[i]["keep"] == Some(vec![Some(Value::Int(1))]))
        .collect();
    if let Some(seed) = job["shuffle_seed"].as_u64() {
        kept.sort_by_key(|&i| reference::h(FIRST_POSITION as u64 + i as u64, seed));
    }
    assert_eq!(
        batch.positions,
        kept.iter()
            .map(|&i| FIRST_POSITION + i as i64)
            .collect::<Vec<_>>()
    );

    let mut replaced: BTreeMap<String, u64> = BTreeMap::new();
    let mut finite = |group: &Json, value: f32| {
        if !value.is_finite() {
            *replaced
                .entry(group["name"].as_str().unwrap().to_owned())
                .or_default() += 1;
        }
        if value.is_finite() { value } else { 0.0 }
    };

    let mut dense = batch.dense.iter();
    for &i in &kept {
        for group in job["dense"].as_array().unwrap() {
            for item in expected(group, &rows[i]) {
                let want = finite(group, item.value.map_or(0.0, |value| value.float() as f32));
                let got = *dense.next().unwrap();
                assert!(
                    (want.next_down()..=want.next_up()).contains(&got),
                    "{group} of {:?}: {got}, not {want}",
                    rows[i]
                );
            }
        }
    }
    assert_eq!(dense.next(), None);

    let ids = table::ids(&batch);
    let mut got = ids.iter().copied().zip(batch.weights.clone().unwrap());
    let mut lengths = batch.lengths.iter();
    for (group, feature) in job["sparse"]
        .as_array()
        .unwrap()
        .iter()
        .zip(&plan.layout().sparse)
    {
        for &i in &kept {
            let present = expected(group, &rows[i])
                .into_iter()
                .filter_map(|item| Some((item.value?.int() as i64, item.weight)));
            let want: Vec<_> = present
                .map(|(id, weight)| (id, finite(group, weight)))
                .collect();
            let got: Vec<_> = got
                .by_ref()
                .take(*lengths.next().unwrap() as usize)
                .collect();
            assert_eq!(got, want, "{group} of {:?}", rows[i]);
            assert!(
                got.iter()
                    .all(|&(id, _)| feature.buckets.is_none_or(|buckets| (id as u64) < buckets)),
                "{group}"
            );
        }
    }
    assert_eq!((got.next(), lengths.next()), (None, None));
    assert_eq!(
        BTreeMap::from_iter(table::tensors(&plan, block).replaced().to_vec()),
        replaced
    );
}

proptest! {
    #![proptest_config(table::seeded(96))]

    #[test]
    fn operators_match_their_references(rows in table::rows(), encodings: u64, seed: Option<u64>) {
        compare(&every_operator(seed), &rows, &table::block(&rows, encodings));
    }

    #[test]
    fn encoding_changes_no_bit(rows in table::rows(), encodings: u64) {
        let mut job = every_operator(Some(3));
        job["labels"] = json!([{"columns": ["f32", "flag"]}, {"name": "ratio", "expr": "f64 / f64"}]);
        job["passthrough"] = json!(["*"]);
        job["filter"] = json!("keep OR coalesce(text, 'a') IN ('b', '') OR (i32 > f32 AND tags IS NULL)");
        let plan = bind(&job);
        let [plain, encoded] = [0, encodings].map(|encodings| table::run(&plan, &table::block(&rows, encodings)));
        prop_assert!(table::exactly(&plain) == table::exactly(&encoded));
    }
}

proptest! {
    #![proptest_config(table::seeded(32))]

    #[test]
    fn a_named_feature_is_its_definition_written_out(rows in table::rows(), encodings: u64) {
        let (recent, hash) = (json!({"op": "last", "n": 2}), json!({"op": "hash", "buckets": 7}));
        let named = bind(&json!({
            "filter": "kept",
            "features": [
                {"name": "{}_hashed", "columns": ["tags_recent", "word"], "ops": [hash]},
                {"name": "{}_recent", "columns": ["*tags"], "ops": [recent]},
                {"name": "word", "expr": "nullif(text, 'a')"},
                {"name": "kept", "expr": "keep AND len(tags_recent) > 0"},
                {"name": "filled", "columns": ["u64"], "ops": [{"op": "fill_null", "value": 3}]},
            ],
            "dense": [{"name": "half", "expr": "filled / 2"}],
            "sparse": [{"columns": ["tags_recent_hashed", "word_hashed"]}],
        }));
        let written = bind(&json!({
            "filter": "keep AND len(tags) > 0",
            "dense": [{"name": "half", "expr": "coalesce(u64, 3) / 2"}],
            "sparse": [
                {"columns": ["tags"], "ops": [recent, hash]},
                {"name": "word", "expr": "CASE WHEN text <> 'a' THEN text END", "ops": [hash]},
            ],
        }));
        let block = table::block(&rows, encodings);
        prop_assert_eq!(table::run(&named, &block), table::run(&written, &block));
    }
}
