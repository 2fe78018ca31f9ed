//! Fitted operators, against counts and statistics computed plainly.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema};
use headrace_transform::{Artifact, Fitter, Job, Plan, Transform};
use proptest::prelude::*;

use crate::reference::{self, h};
use crate::table::{self, Row, Value};

const PLENTY: usize = 1 << 30;

/// Also returns the number of passes.
fn fit(job: &str, blocks: &[RecordBatch], memory: usize) -> (Artifact, usize) {
    let fitter = Fitter::new(&table::job(job), &blocks[0].schema(), memory);
    run(fitter.unwrap(), blocks)
}

fn run(mut fitter: Fitter, blocks: &[RecordBatch]) -> (Artifact, usize) {
    let mut passes = 0;
    while !fitter.is_done() {
        for block in blocks {
            let indices: Vec<_> = fitter
                .columns()
                .iter()
                .map(|name| block.schema().index_of(name).unwrap())
                .collect();
            fitter.add(&block.project(&indices).unwrap()).unwrap();
        }
        fitter.end_pass().unwrap();
        passes += 1;
    }
    (fitter.finish(&[7; 32]), passes)
}

fn pinned(job: &str, artifact: &Artifact) -> Job {
    table::job(&artifact.pin(job, "job.toml").unwrap())
}

fn fitted_plan(job: &str, block: &RecordBatch) -> Plan {
    let (artifact, _) = fit(job, std::slice::from_ref(block), PLENTY);
    Plan::bind(&pinned(job, &artifact), &block.schema())
        .unwrap()
        .with_artifact(&artifact.bytes)
        .unwrap()
}

/// The values of `columns` in the rows that the filter `keep` passes.
fn kept_values(rows: &[Row], columns: &[&str]) -> Vec<Value> {
    let kept = || {
        rows.iter()
            .filter(|row| row["keep"] == Some(vec![Some(Value::Int(1))]))
    };
    let items = columns
        .iter()
        .flat_map(|name| kept().flat_map(|row| reference::column(row, name)));
    items.filter_map(|item| item.value).collect()
}

fn numbers(values: impl IntoIterator<Item = i64>) -> RecordBatch {
    table::with_positions(
        vec![("x", Arc::new(Int64Array::from_iter_values(values)))],
        0,
    )
}

proptest! {
    #![proptest_config(table::seeded(48))]

    #[test]
    fn a_shared_vocabulary_matches_its_reference(rows in table::rows(), encodings: u64, min_count in 1..4u64, max_size in 1..40usize, oov in 0..4i64) {
        let job = format!(
            "filter = 'keep'\n[[sparse]]\ncolumns = ['text', 'tags']\ntable = 'words'\n\
             ops = [{{ op = 'vocabulary', min_count = {min_count}, max_size = {max_size}, oov_buckets = {oov} }}]"
        );
        let ids: Vec<i64> = kept_values(&rows, &["text", "tags"]).iter().map(|value| reference::id(value) as i64).collect();
        let mut counts: BTreeMap<i64, u64> = BTreeMap::new();
        ids.iter().for_each(|&id| *counts.entry(id).or_default() += 1);
        let mut ranked: Vec<i64> = counts.keys().copied().filter(|id| counts[id] >= min_count).collect();
        ranked.sort_by_key(|id| Reverse(counts[id]));
        ranked.truncate(max_size);
        let expected = ids.iter().filter_map(|id| match ranked.iter().position(|known| known == id) {
            Some(rank) => Some(oov + rank as i64),
            None => (h(*id as u64, 0) as i64).checked_rem_euclid(oov),
        });

        let block = table::block(&rows, encodings);
        let plan = fitted_plan(&job, &block);
        prop_assert_eq!(table::ids(&table::run(&plan, &block)), expected.collect::<Vec<_>>());
        prop_assert_eq!(plan.layout().sparse[1].buckets, Some((oov as u64 + ranked.len() as u64).max(1)));
    }

    #[test]
    fn means_and_borders_match_their_references(rows in table::rows(), encodings: u64, quantiles in 2..30usize) {
        let mut values: Vec<f64> = kept_values(&rows, &["f32"]).iter().map(Value::float).filter(|x| x.is_finite()).collect();
        prop_assume!(!values.is_empty());
        values.sort_by(f64::total_cmp);
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let std = (values.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / count).sqrt();
        let border = |i: usize| values[(0..).find(|at| (at + 1) * quantiles >= i * values.len()).unwrap()];
        let borders: Vec<f64> = (1..quantiles).map(border).collect();

        let job = |normalize: &str, bucketize: &str| format!(
            "filter = 'keep'\ndense = [{{ columns = ['f32'], ops = [{{ op = 'normalize'{normalize} }}] }}]\n\
             sparse = [{{ columns = ['f32'], ops = [{{ op = 'bucketize', {bucketize} }}] }}]"
        );
        let block = table::block(&rows, encodings);
        let fitted = table::run(&fitted_plan(&job("", &format!("quantiles = {quantiles}")), &block), &block);
        let written = job(&format!(", mean = {mean:?}, std = {:?}", if std > 0.0 { std } else { 1.0 }), &format!("borders = {borders:?}"));
        let expected = table::run(&table::plan(&written, &block.schema()), &block);
        prop_assert_eq!(fitted.values, expected.values);
        prop_assert!(fitted.dense.iter().zip(expected.dense).all(|(got, want)| (got - want).abs() <= 1e-5 * want.abs().max(1.0)));
    }
}

#[test]
fn less_memory_takes_more_passes_to_the_same_artifact() {
    let job = "sparse = [{ columns = ['x'], ops = [{ op = 'vocabulary', min_count = 2, max_size = 3000 }] }]";
    let block = numbers((0..20_000).map(|i| (h(i, 0) % 9000) as i64));
    let blocks: Vec<_> = (0..20).map(|i| block.slice(i * 1000, 1000)).collect();
    let ((roomy, one), (tight, many)) = (fit(job, &blocks, PLENTY), fit(job, &blocks, 64 << 10));
    assert_eq!(one, 1);
    assert!(many >= 8, "{many}");
    assert_eq!((roomy.bytes, roomy.sizes["x"]), (tight.bytes, 3001));
}

#[test]
fn sampled_quantiles_are_even() {
    let block = numbers(0..400_000);
    let plan = fitted_plan(
        "sparse = [{ columns = ['x'], ops = [{ op = 'bucketize', quantiles = 10 }] }]",
        &block,
    );
    let mut counts = [0; 10];
    table::ids(&table::run(&plan, &block))
        .iter()
        .for_each(|&id| counts[id as usize] += 1);
    assert!(
        counts.iter().all(|count| (39_000..41_000).contains(count)),
        "{counts:?}"
    );
}

#[test]
fn a_fit_of_a_fit_takes_a_second_pass() {
    let job = "dense = [{ columns = ['x'], ops = [{ op = 'vocabulary' }, { op = 'normalize' }] }]";
    let block = numbers([50, 70, 70, 50]);
    assert_eq!(fit(job, std::slice::from_ref(&block), PLENTY).1, 2);
    assert_eq!(
        table::run(&fitted_plan(job, &block), &block).dense,
        [-1.0, 1.0, 1.0, -1.0]
    );
}

#[test]
fn a_job_runs_only_with_its_own_artifact() {
    let job = "sparse = [{ columns = ['x'], ops = [{ op = 'vocabulary', min_count = 1 }] }]";
    let blocks = [numbers([5, 6, 6])];
    let schema = blocks[0].schema();
    let ((artifact, _), (other, _)) = (
        fit(job, &blocks, PLENTY),
        fit(job, &[numbers([8, 9])], PLENTY),
    );
    let error = |job: &Job, bytes: Option<&[u8]>| {
        Transform::new(job, &schema, bytes).unwrap_err().to_string()
    };
    let good = pinned(job, &artifact);

    let served = Transform::new(&good, &schema, Some(&artifact.bytes))
        .unwrap()
        .apply(&numbers([6, 5, 7]))
        .unwrap();
    assert_eq!(table::ids(&served), [1, 2, 0]);
    assert!(error(&good, None).contains("--export"));
    assert!(error(&good, Some(&other.bytes)).contains("artifact.hash"));
    assert!(
        error(
            &pinned(&job.replace("= 1", "= 2"), &artifact),
            Some(&artifact.bytes)
        )
        .contains("changed since")
    );
    let resized = Artifact {
        sizes: [("x".into(), 2)].into(),
        ..artifact.clone()
    };
    assert!(error(&pinned(job, &resized), Some(&artifact.bytes)).contains("has 3 ids"));

    let mut newer = artifact.clone();
    newer.bytes[7] = 2;
    newer.hash = blake3::hash(&newer.bytes).to_string();
    assert!(error(&pinned(job, &newer), Some(&newer.bytes)).contains("artifact format 2"));

    let digests = |artifact| {
        Plan::bind(&pinned(job, artifact), &schema)
            .unwrap()
            .feature_digests()
    };
    assert_ne!(digests(&artifact), digests(&other));
}

#[test]
fn pinning_replaces_the_old_pin_and_keeps_the_rest() {
    let artifact = |digit: &str, name: &str| Artifact {
        bytes: Vec::new(),
        hash: digit.repeat(64),
        sizes: [(name.into(), 3)].into(),
    };
    let (old, new) = (artifact("a", "gone"), artifact("b", "user \"id\""));
    let (head, tail) = (
        "# Mine\nname = 'ctr'  # too\n",
        "# Dense\n[[dense]]\ncolumns = ['x']\n",
    );
    let expected = new.pin(&format!("{head}{tail}"), "job.toml").unwrap();
    assert!(expected.starts_with(&format!("{head}{tail}\n[artifact]\nhash = \"bbbb")));

    let repin = |text: String| new.pin(&text, "job.toml").unwrap();
    assert_eq!(repin(old.pin(&expected, "job.toml").unwrap()), expected);
    assert_eq!(repin(old.pin(head, "job.toml").unwrap() + tail), expected);
    assert_eq!(
        repin(format!(
            "{head}artifact = {{ hash = '{}' }}\n{tail}",
            old.hash
        )),
        expected
    );
    assert_eq!(
        repin(expected.replace('\n', "\r\n")),
        expected.replace('\n', "\r\n")
    );
    let quoted = format!("{head}['artifact']\nhash = '{}'\n{tail}", old.hash);
    assert_eq!(repin(quoted), expected);

    let remarked = expected.replace("\n[artifact]", "\n# Fitted in May\n[artifact]");
    let repinned = repin(remarked);
    assert_eq!(
        repinned,
        expected.replace("\n[artifact]", "\n# Fitted in May\n\n[artifact]")
    );
    assert_eq!(repin(repinned.clone()), repinned);

    let mixed = "filter = '''x > 0\nAND x < 9'''\r\nsplit.key = 'x'\nname = 'ctr'\nsplit.part = 'train'\n\
                 split.holdout = 0.1\ndense = [{ columns = ['x'] }]";
    let dotted = format!("artifact.hash = '{}'\n{mixed}", old.hash);
    assert!(repin(dotted).starts_with(mixed));
}

#[test]
fn later_fits_see_a_vocabularys_real_size() {
    let job = "dense = [{ columns = ['x'], ops = [{ op = 'vocabulary', oov_buckets = 0 }, { op = 'one_hot' }, { op = 'normalize' }] }]";
    let block = numbers([50, 70]);
    assert_eq!(
        table::run(&fitted_plan(job, &block), &block).dense,
        [1.0, -1.0, -1.0, 1.0]
    );

    let shared = "sparse = [
        { name = 'a', columns = ['x'], table = 't', ops = [{ op = 'vocabulary' }] },
        { name = 'b', columns = ['x'], table = 't', ops = [{ op = 'vocabulary' }, { op = 'fill_null', value = 2 }] },
    ]";
    assert_eq!(
        fitted_plan(shared, &block).layout().sparse[1].buckets,
        Some(3)
    );
}

#[test]
fn a_fit_that_no_worker_could_run_is_refused() {
    let error = |ops: &str| {
        let block = numbers(0..5000);
        let job = table::job(&format!(
            "dense = [{{ name = 'y', expr = 'x', ops = [{ops}] }}]"
        ));
        let mut fitter = Fitter::new(&job, &block.schema(), PLENTY).unwrap();
        fitter.add(&block).unwrap();
        fitter.end_pass().unwrap_err().to_string()
    };
    assert!(error("{ op = 'vocabulary' }, { op = 'one_hot' }").contains("4096 buckets"));
    assert!(
        error("{ op = 'normalize', mean = 0, std = 1e-200 }, { op = 'normalize' }")
            .contains("too large")
    );
}

#[test]
fn an_extension_appends_the_most_frequent_new_ids_in_any_memory() {
    let job = "sparse = [{ columns = ['x'], ops = [{ op = 'vocabulary', min_count = 2, max_size = 3000 }] }]";
    let early = numbers((0..3000).map(|i| (h(i, 1) % 2000) as i64));
    let late: Vec<i64> = (0..20_000).map(|i| (h(i, 0) % 9000) as i64).collect();
    let blocks: Vec<_> = late.chunks(1000).map(|ids| numbers(ids.to_vec())).collect();
    let (schema, (first, _)) = (early.schema(), fit(job, &[early], PLENTY));
    let extend = |memory| {
        let fitter = Fitter::extending(&pinned(job, &first), &schema, memory, &first.bytes);
        run(fitter.unwrap(), &blocks)
    };
    let ((roomy, _), (tight, passes)) = (extend(PLENTY), extend(64 << 10));
    assert!(passes > 4 && roomy.bytes == tight.bytes);

    let ids = |artifact: &Artifact| {
        let transform = Transform::new(&pinned(job, artifact), &schema, Some(&artifact.bytes));
        table::ids(&transform.unwrap().apply(&numbers(0..9000)).unwrap())
    };
    let (mut expected, mut counts) = (ids(&first), vec![0; 9000]);
    late.iter().for_each(|&id| counts[id as usize] += 1);
    let is_new = |&id: &usize| expected[id] == 0 && counts[id] >= 2;
    let mut new: Vec<usize> = (0..9000).filter(is_new).collect();
    new.sort_by_key(|&id| Reverse(counts[id]));
    for (id, number) in new.into_iter().zip(first.sizes["x"] as i64..=3000) {
        expected[id] = number;
    }
    assert_eq!((ids(&roomy), roomy.sizes["x"]), (expected, 3001));
}

/// As the first release wrote it, without the notes, which come last under a key of zeros.
fn without_notes(mut artifact: Artifact) -> Artifact {
    let notes = artifact
        .bytes
        .windows(33)
        .rposition(|bytes| bytes[..32] == [0; 32] && bytes[32] == 3);
    artifact.bytes.truncate(notes.unwrap());
    artifact.hash = blake3::hash(&artifact.bytes).to_string();
    artifact
}

#[test]
fn the_ids_of_an_artifact_without_notes_give_away_a_wrong_type() {
    use DataType::{Int32, Int64, Utf8};
    let job = "sparse = [{ columns = ['x'], ops = [{ op = 'vocabulary' }] }]";
    let integers = |ids: Vec<i64>| Arc::new(Int64Array::from(ids)) as ArrayRef;
    let strings = |prefix: &str| {
        let names = (0..200).map(|id| format!("{prefix}{id}"));
        Arc::new(StringArray::from_iter_values(names)) as ArrayRef
    };
    let random = |shift: u32| integers((0..200).map(|i| (h(i, 0) >> shift) as i64).collect());
    for (values, accepted, refused) in [
        (integers(vec![5]), vec![Int32, Int64], vec![Utf8]),
        (random(1), vec![Int64], vec![Utf8]),
        (random(0), vec![Int64], vec![Int32]),
        (strings(""), vec![Utf8], vec![Int32, Int64]),
        (strings("sku-"), vec![Utf8], vec![Int32]),
    ] {
        let block = table::with_positions(vec![("x", values)], 0);
        let artifact = without_notes(fit(job, &[block], PLENTY).0);
        let serve = |ty: DataType| {
            let schema = Schema::new(vec![Field::new("x", ty, true)]);
            Transform::new(&pinned(job, &artifact), &schema, Some(&artifact.bytes))
        };
        accepted.into_iter().for_each(|ty| drop(serve(ty).unwrap()));
        for ty in refused {
            let error = serve(ty).unwrap_err().to_string();
            assert!(error.contains("out of vocabulary"), "{error}");
        }
    }
}

#[test]
fn a_schema_is_refused_where_sql_or_a_glob_would_read_it_otherwise() {
    let job = "dense = [{ columns = ['x?'], ops = [{ op = 'normalize' }] }, { name = 'half', expr = 'x1 // 2' }]";
    let column = |name| (name, numbers([1, 2]).column_by_name("x").unwrap().clone());
    let block = table::with_positions(vec![column("x1"), column("x2")], 0);
    let (artifact, _) = fit(job, &[block], PLENTY);
    let serve = |columns: [(&str, DataType); 2]| {
        let schema = Schema::new(
            columns
                .map(|(name, ty)| Field::new(name, ty, true))
                .to_vec(),
        );
        Transform::new(&pinned(job, &artifact), &schema, Some(&artifact.bytes))
            .map_err(|error| error.to_string())
    };
    use DataType::{Float32, Float64, Int64};
    assert!(serve([("x1", Int64), ("x2", Float64)]).is_ok());
    for (columns, message) in [
        ([("x1", Float64), ("x2", Int64)], "`x1` as int64"),
        ([("x1", Int64), ("x2", Float32)], "`x2` as int64"),
        ([("x2", Int64), ("x1", Int64)], "has `x2` before `x1`"),
    ] {
        assert!(serve(columns).unwrap_err().contains(message), "{message}");
    }
}
