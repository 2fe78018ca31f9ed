//! What must stay the same for ever: published values, digests, and the job's own text.
//!
//! The digests and the checksum here are those of the first release. If one changes, users' cursors
//! or features change with it: mend the code, not the number.

use std::sync::Arc;

use arrow_array::{Float64Array, Int32Array, Int64Array, StringArray};
use arrow_schema::{DataType, Field, Schema};
use headrace_transform::{Bound, Job};
use xxhash_rust::xxh3::xxh3_64;

use crate::reference::h;
use crate::table;

const JOB: &str = r#"
    name = "ctr"
    batch_size = 256
    follow = true
    start = 2025-01-31T01:00:00+01:00
    end = "latest"
    filter = "f32 > 0 AND text IN ('de', 'fr')"
    shuffle_seed = 7
    max_wait = "2s"
    freshness_sla = "5s"
    id_type = "int32"
    passthrough = ["text"]

    [[labels]]
    name = "liked"
    expr = "f32 >= 4"

    [[features]]
    name = "{}_band"
    columns = ["f[0-9]*"]
    ops = [{ op = "bucketize", borders = [0, 2.5] }]

    [[dense]]
    columns = ["i[!d]?"]
    ops = [{ op = "fill_null", value = 0 }, { op = "clamp", min = 0 }, { op = "log1p" }]

    [[dense]]
    columns = ["f32_band"]
    ops = [{ op = "one_hot" }]

    [[sparse]]
    columns = ["*tags"]
    table = "tag"
    ops = [{ op = "first", n = 50 }, { op = "hash", buckets = 1000003, salt = 0 }]

    [[sparse]]
    columns = ["i64", "text"]
    ops = [{ op = "cross", with = ["f64_band"] }, { op = "hash", buckets = { text = 10, i64 = 20 } }]
"#;

#[test]
fn hash_and_bucketize_give_torcharrows_published_values() {
    let block = table::with_positions(
        vec![("x", Arc::new(Int64Array::from_iter_values(0..17)))],
        0,
    );
    let ids = |op: &str| {
        table::ids(&table::run(
            &table::plan(
                &format!("sparse = [{{ columns = ['x'], ops = [{op}] }}]"),
                &block.schema(),
            ),
            &block,
        ))
    };
    assert_eq!(
        ids("{ op = 'hash', buckets = 100 }"),
        [
            6, 60, 54, 54, 9, 4, 91, 11, 67, 79, 2, 25, 92, 98, 83, 66, 2
        ]
    );
    assert_eq!(
        ids("{ op = 'bucketize', borders = [0, 2, 3, 5, 500, 1000] }")[1..7],
        [1, 1, 2, 3, 3, 4]
    );
}

#[test]
fn strings_of_one_length_hash_as_any_others_do() {
    let texts: Vec<String> = (0..100).map(|i| format!("{:08x}", i * 40_503)).collect();
    let block = table::with_positions(vec![("x", Arc::new(StringArray::from(texts.clone())))], 0)
        .slice(3, 97);
    let plan = table::plan(
        "sparse = [{ columns = ['x'], ops = [{ op = 'hash', buckets = 1000003 }] }]",
        &block.schema(),
    );
    let bucket = |text: &String| (h(xxh3_64(text.as_bytes()), 0) as i64).rem_euclid(1_000_003);
    assert_eq!(
        table::ids(&table::run(&plan, &block)),
        texts[3..].iter().map(bucket).collect::<Vec<_>>()
    );
}

#[test]
fn the_layout_follows_the_job() {
    let plan = table::plan(JOB, &table::schema());
    let layout = plan.layout();
    assert_eq!(layout.label_names, ["liked"]);
    assert_eq!(
        layout.dense_names,
        ["i32", "i64", "f32_band[0]", "f32_band[1]", "f32_band[2]"]
    );
    let sparse: Vec<_> = layout
        .sparse
        .iter()
        .map(|f| (&*f.name, &*f.table, f.buckets.unwrap()))
        .collect();
    assert_eq!(
        sparse,
        [
            ("tags", "tag", 1_000_003),
            ("more_tags", "tag", 1_000_003),
            ("i64", "i64", 20),
            ("text", "text", 10)
        ]
    );
    assert_eq!(plan.select_columns(), ["f32", "text", "_position"]);
    assert_eq!(
        plan.value_columns(),
        ["f32", "text", "i32", "i64", "tags", "more_tags", "f64"]
    );
    assert!(
        !table::plan("passthrough = ['*']", &table::schema())
            .value_columns()
            .contains(&"_position".into())
    );
}

#[test]
fn a_job_survives_json() {
    let job = table::job(JOB);
    assert_eq!(job.start, Some(Bound::Time(1_738_281_600_000_000)));
    let again = Job::from_json(&job.to_json(), "copy").unwrap();
    assert_eq!(again.to_json(), job.to_json());
    let digest = |job| {
        headrace_transform::Plan::bind(job, &table::schema())
            .unwrap()
            .digest()
    };
    assert_eq!(digest(&again), digest(&job));
}

#[test]
fn feature_digests_never_change() {
    let digests = table::plan(JOB, &table::schema()).feature_digests();
    let digests: Vec<_> = digests
        .iter()
        .map(|(name, digest)| (name.as_str(), *digest))
        .collect();
    assert_eq!(
        digests,
        [
            ("labels.liked", 3462177811),
            ("dense.i32", 842062512),
            ("dense.i64", 3360792951),
            ("dense.f32_band", 3844746587),
            ("sparse.tags", 2552693738),
            ("sparse.more_tags", 2067236120),
            ("sparse.i64", 1424042356),
            ("sparse.text", 1141272319)
        ]
    );
}

#[test]
fn digests_change_with_meaning_alone() {
    let digests = |job: &str| {
        let plan = table::plan(job, &table::schema());
        (plan.digest(), plan.feature_digests())
    };
    let (plan, features) = digests(JOB);
    for (from, to, same_plan, same_features) in [
        ("\"ctr\"", "\"other\"", true, true),
        ("256", "512", true, true),
        ("\"latest\"", "900", true, true),
        (", salt = 0", "", true, true),
        ("min = 0", "min = 0.0", true, true),
        ("f32 >= 4", "F32>=4 -- stars", true, true),
        ("'de'", "'DE'", false, true),
        ("seed = 7", "seed = -7", false, true),
        ("\"int32\"", "\"int64\"", false, true),
        ("passthrough = [\"text\"]", "", false, true),
        ("follow = true", "sample = { rate = 0.5 }", false, true),
        ("salt = 0", "salt = 1", false, false),
        ("2.5", "2.6", false, false),
        (">= 4", "> 4", false, false),
    ] {
        assert!(JOB.contains(from), "{from}");
        let changed = digests(&JOB.replace(from, to));
        assert_eq!(
            (changed.0 == plan, changed.1 == features),
            (same_plan, same_features),
            "{from} to {to}"
        );
    }
}

#[test]
fn widening_a_column_keeps_features_and_running_jobs() {
    let job =
        "filter = 'x > 0'\nsparse = [{ columns = ['x'], ops = [{ op = 'hash', buckets = 100 }] }]";
    let plan = |ty| {
        table::plan(
            job,
            &Schema::new(vec![
                Field::new("x", ty, true),
                Field::new("_position", DataType::Int64, true),
            ]),
        )
    };
    let (narrow, wide) = (plan(DataType::Int32), plan(DataType::Int64));
    assert_eq!(narrow.feature_digests(), wide.feature_digests());

    let old = table::with_positions(vec![("x", Arc::new(Int32Array::from(vec![1, -1])))], 0);
    let new = table::with_positions(
        vec![("x", Arc::new(Int64Array::from(vec![1, -1, 1 << 40])))],
        0,
    );
    assert_eq!(table::ids(&table::run(&narrow, &old)), [60]);
    assert_eq!(table::run(&narrow, &new), table::run(&wide, &new));
}

#[test]
fn logarithms_give_the_same_bits_everywhere() {
    let values = (1..20_000).map(|i| f64::from_bits(0x3e00_0000_0000_0000 + i * 0x1234_5678_9abd));
    let block = table::with_positions(
        vec![("x", Arc::new(Float64Array::from_iter_values(values)))],
        0,
    );
    let job = r#"dense = [
        { name = "a", columns = ["x"], ops = [{ op = "log1p" }] },
        { name = "b", columns = ["x"], ops = [{ op = "log" }] },
        { name = "c", columns = ["x"], ops = [{ op = "logit" }] },
        { name = "d", columns = ["x"], ops = [{ op = "box_cox", lambda = 0.3 }] },
    ]"#;
    let dense = table::run(&table::plan(job, &block.schema()), &block).dense;
    let bytes: Vec<u8> = dense.iter().flat_map(|value| value.to_le_bytes()).collect();
    assert_eq!(xxh3_64(&bytes), 18413599105539249501);
}

#[test]
fn widening_a_float_changes_the_digest_of_sql_alone() {
    let job = "dense = [{ columns = ['x'] }, { name = 'dear', expr = 'x > 0.1' }]";
    let [narrow, wide] = [DataType::Float32, DataType::Float64].map(|ty| {
        table::plan(job, &Schema::new(vec![Field::new("x", ty, true)])).feature_digests()
    });
    assert_eq!(narrow[0], wide[0]);
    assert_ne!(narrow[1], wide[1]);
}
