//! A bad job gets a message with the file, the line or key, and the remedy.

use std::sync::Arc;

use arrow_array::types::Int64Type;
use arrow_array::{ListArray, UInt64Array};
use headrace_transform::{Job, Plan};

use crate::table;

#[track_caller]
fn refused(job: &str, parts: &[&str]) {
    let bound = Job::from_toml(job, "job.toml").and_then(|job| Plan::bind(&job, &table::schema()));
    let error = bound.map(|_| ()).expect_err(job).to_string();
    for part in ["job.toml"].iter().chain(parts) {
        assert!(error.contains(part), "{error:?} lacks {part:?}");
    }
}

fn group(section: &str, column: &str, ops: &str) -> String {
    format!("[[{section}]]\ncolumns = ['{column}']\nops = [{ops}]\n")
}

#[test]
fn misspellings_get_the_near_miss() {
    refused(
        "name = 'a'\nbatchsize = 1",
        &["2", "batchsize", "batch_size"],
    );
    refused(&group("dense", "f32", "{ op = 'log1' }"), &["3", "log1p"]);
    refused(
        &group("sparse", "text", "{ op = 'hash', bucket = 5 }"),
        &["3", "buckets"],
    );
    refused(
        &group("dense", "scors", ""),
        &["dense[0].columns", "did you mean `scores`"],
    );
    refused(
        &group("dense", "I*", ""),
        &["dense[0].columns", "no column matches `I*`"],
    );
    refused(
        &group("dense", "time", "{ op = 'hour', zone = 'Europe/Berlln' }"),
        &["Europe/Berlin"],
    );
    refused("filter = 'txet = 1'", &["filter", "did you mean `text`"]);
    refused(
        "filter = 'coalese(i32, 1) = 1'",
        &["filter", "did you mean `coalesce`"],
    );
    refused("passthrough = ['_positon']", &["passthrough", "_position"]);
}

#[test]
fn wrong_shapes_are_shown_the_right_one() {
    refused(
        "[sparse]\ncolumns = ['i32']",
        &["line 1", "double brackets"],
    );
    refused(
        "labels = ['flag']",
        &["labels[0]", "a table with `columns`"],
    );
    refused("sample = 0.1", &["{ rate = 0.1 }"]);
    refused(
        &group("dense", "f32", "'log1p'"),
        &["dense[0].ops[0]", r#"{ op = "log1p" }"#],
    );
    refused("filter = 'text = de'", &["single quotes"]);
}

#[test]
fn settings_out_of_range_are_refused() {
    refused("batch_size = 0", &["batch_size", "from 1"]);
    refused("start = 'yesterday'", &["RFC 3339"]);
    refused(
        &group("dense", "i32", "{ op = 'one_hot', size = 5000 }"),
        &["1 to 4096"],
    );
    refused("start = 9\nend = 3", &["end", "before `start`"]);
    refused("sample = { rate = 10 }", &["sample.rate", "at most 1"]);
    refused(
        "downsample = { rate = 0.1 }",
        &["downsample.label", "0 labels"],
    );
    refused(
        "artifact = { hash = '../keys.toml' }",
        &["artifact.hash", "64 hex digits"],
    );
    refused(
        &group("sparse", "text", "{ op = 'hash', buckets = 0 }"),
        &["sparse[0].ops[0]", "from 1"],
    );
    refused(
        &group("sparse", "text", "{ op = 'hash', buckets = -1 }"),
        &["positive integer"],
    );
    refused(
        &group("sparse", "f32", "{ op = 'bucketize', borders = [2, 1] }"),
        &["sort them"],
    );
    refused(
        &group("dense", "f32", "{ op = 'clamp', min = 2, max = 1 }"),
        &["swap them"],
    );
    refused(
        &group("dense", "f32", "{ op = 'fill_null', value = nan }"),
        &["finite"],
    );
    refused(
        &group("sparse", "i??", "{ op = 'hash', buckets = [5] }"),
        &["1 counts for 3 columns"],
    );
    refused(
        "sparse = [{ name = 'a', expr = 'i32', ops = [{ op = 'hash', buckets = [] }] }]",
        &["one number of `buckets`"],
    );
    refused(
        &group(
            "sparse",
            "i[0-9]?",
            "{ op = 'hash', buckets = { i32 = 5 } }",
        ),
        &["no count for `i64`"],
    );
    refused(
        &format!(
            "id_type = 'int32'\n{}",
            group("sparse", "i64", "{ op = 'hash', buckets = 3000000000 }")
        ),
        &["too many"],
    );
}

#[test]
fn type_errors_are_found_before_any_row() {
    refused(&group("dense", "text", ""), &["dense[0]", "[[sparse]]"]);
    refused(&group("dense", "scores", ""), &["dense[0]", "fixed_length"]);
    refused(&group("sparse", "text", ""), &["sparse[0]", "hash"]);
    refused(&group("sparse", "f32", ""), &["sparse[0]", "bucketize"]);
    refused(&group("labels", "ids", ""), &["labels[0]", "list<int64>"]);
    refused(
        &group("dense", "text", "{ op = 'log1p' }"),
        &["dense[0].ops[0] (`log1p` of `text`)", "numbers"],
    );
    refused(
        &group("sparse", "f64", "{ op = 'hash', buckets = 5 }"),
        &["bucketize"],
    );
    refused(
        &group("sparse", "text", "{ op = 'fill_null', value = 0 }"),
        &["quote it"],
    );
    refused(&group("dense", "i64", "{ op = 'hour' }"), &["timestamp"]);
    refused(&group("dense", "i64", "{ op = 'one_hot' }"), &["`size`"]);
    refused(
        &group("sparse", "ids", "{ op = 'intersect', with = 'tags' }"),
        &["never match"],
    );
    refused(
        &group("sparse", "text", "{ op = 'vocabulary' }"),
        &["headrace fit job.toml"],
    );
    refused(
        "split = { key = 'f32', holdout = 0.1, part = 'train' }",
        &["split.key", "user id"],
    );
}

#[test]
fn sql_errors_say_where_and_what() {
    refused("filter = 'i32 > > 1'", &["filter", "`>` at character 7"]);
    refused("filter = 'i32 >'", &["the expression ends"]);
    refused("filter = 'i32 > 1; DROP TABLE t'", &["`;` at character 8"]);
    refused(
        "filter = 'text > 1'",
        &["cannot mix string and int32", "quote"],
    );
    refused("filter = 'text = \"de\"'", &["single quotes"]);
    refused(
        "filter = \"time > '31/01/2025'\"",
        &["not a valid timestamp", "2025-01-31"],
    );
    refused("filter = 'time > now()'", &["must never change"]);
    refused("filter = '0 < i32 < 9'", &["AND"]);
    refused("filter = 'text'", &["expected a condition"]);
    refused("filter = 'ids = 1'", &["len("]);
}

#[test]
fn names_must_be_clear() {
    refused(
        "[[dense]]\nexpr = 'i32 + 1'",
        &["dense[0]", "needs a `name`"],
    );
    refused(
        "[[dense]]\nname = 'a'\ncolumns = ['f32', 'f64']",
        &["dense[0].name", "{}_a"],
    );
    refused(
        &group("dense", "f32", "").repeat(2),
        &["dense[1]", "dense[0] already"],
    );
    refused("features = [{ name = 'f32', expr = '1' }]", &["would hide"]);
    refused(
        "features = [{ name = 'a', expr = 'b + 1' }, { name = 'b', columns = ['a'] }]",
        &["built from itself"],
    );
    let shared = "[[sparse]]\ncolumns = ['i32', 'i64']\ntable = 't'\nops = [{ op = 'hash', buckets = [5, 6] }]";
    refused(shared, &["share the table `t`"]);
    let chain: String = (0..100)
        .map(|i| format!("[[features]]\nname = 'a{i}'\nexpr = 'a{}'\n", i + 1))
        .collect();
    refused(&chain, &["more than 64 deep"]);
}

#[test]
fn values_that_cannot_be_computed_name_the_feature() {
    let long = ListArray::from_iter_primitive::<Int64Type, _, _>([Some((0..300).map(Some))]);
    let block = table::with_positions(
        vec![
            ("long", Arc::new(long)),
            ("big", Arc::new(UInt64Array::from(vec![u64::MAX]))),
        ],
        0,
    );
    let error = |job: &str| {
        let plan = table::plan(job, &block.schema());
        plan.apply(&block, &plan.select(&block).unwrap())
            .unwrap_err()
            .to_string()
    };
    assert!(
        error("id_type = 'int32'\nsparse = [{ columns = ['big'] }]")
            .contains("`big` has an id that does not fit")
    );
    assert!(
        error(&group("sparse", "long", "{ op = 'cross', with = 'long' }"))
            .contains("of `long`): a row would cross into 90000")
    );
}
