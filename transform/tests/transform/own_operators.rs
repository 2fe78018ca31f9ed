//! Operators that a program registers. The registry is the process's, so each test has its own names.

use std::sync::{Arc, LazyLock};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{
    ArrayRef, BinaryArray, DictionaryArray, Float64Array, Int32Array, Int64Array, RecordBatch,
    StringArray,
};
use arrow_schema::{DataType, Field, Schema};
use headrace_transform::{Operator, OperatorError, Plan, built_in_operator, register_operator};
use proptest::prelude::*;
use serde_json::{Value as Json, json};

use crate::{operators, table};

type Outcome<T> = Result<T, OperatorError>;
type Returns = dyn Fn(&[DataType]) -> Outcome<DataType> + Send + Sync;
type Apply = dyn Fn(&[ArrayRef]) -> Outcome<ArrayRef> + Send + Sync;

struct Own {
    name: String,
    version: &'static str,
    returns: Box<Returns>,
    apply: Box<Apply>,
}

impl Operator for Own {
    fn name(&self) -> &str {
        &self.name
    }

    fn version(&self) -> &str {
        self.version
    }

    fn returns(&self, inputs: &[DataType]) -> Outcome<DataType> {
        (self.returns)(inputs)
    }

    fn apply(&self, inputs: &[ArrayRef]) -> Outcome<ArrayRef> {
        (self.apply)(inputs)
    }
}

/// An operator that says it returns its first input's type.
fn own(name: &str, apply: fn(&[ArrayRef]) -> Outcome<ArrayRef>) -> Own {
    Own {
        name: name.to_owned(),
        version: "1",
        returns: Box::new(|inputs| Ok(inputs[0].clone())),
        apply: Box::new(apply),
    }
}

fn identity(name: &str) -> Own {
    own(name, |inputs| Ok(inputs[0].clone()))
}

fn calling(name: &str) -> String {
    format!("dense = [{{ columns = ['x'], ops = [{{ op = 'call', name = '{name}' }}] }}]")
}

fn block_of(x: impl arrow_array::Array + 'static) -> RecordBatch {
    table::with_positions(vec![("x", Arc::new(x))], 0)
}

fn failure(plan: &Plan, block: &RecordBatch) -> String {
    plan.apply(block, &plan.select(block).unwrap())
        .map(drop)
        .unwrap_err()
        .to_string()
}

fn refusal(job: &str, schema: &Schema) -> String {
    Plan::bind(&table::job(job), schema)
        .map(drop)
        .unwrap_err()
        .to_string()
}

#[track_caller]
fn assert_has(error: &str, parts: &[&str]) {
    for part in parts {
        assert!(error.contains(part), "{error:?} lacks {part:?}");
    }
}

/// Registers the built-in `op` as a program's own, so that it runs on plain arrays, and calls it.
fn as_call(op: &Json, name: String) -> Json {
    let built_in = built_in_operator(&toml::Value::try_from(op).unwrap().to_string()).unwrap();
    assert_eq!(
        (built_in.name(), built_in.version()),
        (op["op"].as_str().unwrap(), "1")
    );
    let call = json!({"op": "call", "name": name, "with": op.get("with").unwrap_or(&json!([]))});
    let typing = built_in.clone();
    let returns = Box::new(move |inputs: &[DataType]| typing.returns(inputs));
    let apply = Box::new(move |inputs: &[ArrayRef]| {
        for input in inputs {
            input.to_data().validate_full()?;
            assert!(!format!("{:?}", input.data_type()).contains("Dictionary"));
        }
        built_in.apply(inputs)
    });
    register_operator(Own {
        name,
        version: "1",
        returns,
        apply,
    })
    .unwrap();
    call
}

/// The job of every operator, with each called through the public trait.
static THROUGH_ARROW: LazyLock<Json> = LazyLock::new(|| {
    let (mut job, mut calls) = (operators::every_operator(None), 0);
    for section in ["dense", "sparse"] {
        for group in job[section].as_array_mut().unwrap() {
            let (mut ops, mut width, mut is_weighted) = (Vec::new(), None, false);
            for op in group["ops"].as_array().unwrap() {
                is_weighted |= op["op"] == "weights";
                calls += 1;
                ops.push(if is_weighted {
                    op.clone()
                } else {
                    as_call(op, format!("built in {calls}"))
                });
                match op["op"].as_str().unwrap() {
                    "one_hot" => width = op.get("size"),
                    "fixed_length" => width = op.get("n"),
                    _ => {}
                }
            }
            // An Arrow list has no fixed width.
            ops.extend(width.map(|n| json!({"op": "fixed_length", "n": n})));
            group["ops"] = ops.into();
        }
    }
    job
});

proptest! {
    #![proptest_config(table::seeded(16))]

    #[test]
    fn built_in_operators_give_the_same_bits_on_plain_arrays(rows in table::rows(), encodings: u64, seed: Option<u64>) {
        let block = table::block(&rows, encodings);
        let mut job = THROUGH_ARROW.clone();
        job["shuffle_seed"] = json!(seed);
        let plain = table::run(&operators::bind(&job), &block);
        let fast = table::run(&operators::bind(&operators::every_operator(seed)), &block);
        prop_assert!(plain.dense.iter().map(|x| x.to_bits()).eq(fast.dense.iter().map(|x| x.to_bits())));
        prop_assert!(plain.values == fast.values && plain.lengths == fast.lengths && plain.weights == fast.weights);
    }
}

#[test]
fn every_way_to_fail_names_the_operator() {
    let block = block_of(Int64Array::from(vec![1, 2, 3]));
    let cases = [
        (own("errs", |_| Err("no luck".into())), "failed: no luck"),
        (own("panics", |_| panic!("oh no")), "it panicked: oh no"),
        (
            own("overruns", |inputs| Ok(inputs[inputs.len()].clone())),
            "it panicked: index out of bounds",
        ),
        (
            own("short", |inputs| Ok(inputs[0].slice(0, 2))),
            "returned 2 values for 3 rows",
        ),
        (
            own("mistyped", |_| Ok(Arc::new(Int32Array::from(vec![0; 3])))),
            "returned Int32, but declared Int64",
        ),
    ];
    for (operator, cause) in cases {
        let name = operator.name.clone();
        register_operator(operator).unwrap();
        let error = failure(&table::plan(&calling(&name), &block.schema()), &block);
        assert_has(
            &error,
            &["dense[0].ops[0]", &format!("`{name}` (version 1)"), cause],
        );
    }
}

#[test]
fn mistakes_are_found_when_the_job_is_bound() {
    let schema = block_of(Int64Array::from(vec![1])).schema();
    let cases: [(&str, Box<Returns>, &str); 3] = [
        (
            "picky",
            Box::new(|_| Err("it takes strings".into())),
            "refused (int64): it takes strings",
        ),
        (
            "unsure",
            Box::new(|_| panic!("no idea")),
            "it panicked: no idea",
        ),
        (
            "exotic",
            Box::new(|_| Ok(DataType::Binary)),
            "returns Binary, which no table holds",
        ),
    ];
    for (name, returns, cause) in cases {
        register_operator(Own {
            returns,
            ..identity(name)
        })
        .unwrap();
        assert_has(
            &refusal(&calling(name), &schema),
            &["job.toml", &format!("`{name}`"), cause],
        );
    }

    register_operator(identity("geohash")).unwrap();
    assert_has(
        &refusal(&calling("geohsah"), &schema),
        &[
            "dense[0].ops[0]",
            "no registered operator is named `geohsah`",
            "did you mean `geohash`",
            "register_operator",
        ],
    );
    let weighted = "sparse = [{ columns = ['x'], ops = [{ op = 'weights', from = 'x' }, { op = 'call', name = 'geohash' }] }]";
    assert_has(
        &refusal(weighted, &schema),
        &["`geohash`", "lose the ids' weights"],
    );
}

#[test]
fn a_name_is_registered_once() {
    register_operator(identity("taken")).unwrap();
    let again = register_operator(Own {
        version: "2",
        ..identity("taken")
    });
    assert_has(
        &again.unwrap_err().to_string(),
        &["`taken` is registered already"],
    );
    assert!(register_operator(identity("")).is_err());
    assert!(
        register_operator(Own {
            version: "",
            ..identity("unversioned")
        })
        .is_err()
    );
}

#[test]
fn a_row_that_the_filter_drops_never_reaches_the_operator() {
    register_operator(own("inverse", |inputs| {
        let divisors = inputs[0].as_primitive::<Int64Type>().iter();
        Ok(Arc::new(Int64Array::from_iter(
            divisors.map(|x| Some(12 / x?)),
        )))
    }))
    .unwrap();
    let block = block_of(Int64Array::from(vec![0, 1, 2, 0, 3, 4]));
    // Most rows, few and none take different paths.
    for (filter, expected) in [
        ("x > 0", &[12.0, 6.0, 4.0, 3.0][..]),
        ("x = 3", &[4.0]),
        ("x < 0", &[]),
    ] {
        let plan = table::plan(
            &format!("filter = '{filter}'\n{}", calling("inverse")),
            &block.schema(),
        );
        assert_eq!(table::run(&plan, &block).dense, expected);
    }
}

#[test]
fn a_value_that_repeats_is_computed_once_unless_the_filter_drops_it() {
    register_operator(own("once", |inputs| {
        assert_eq!(inputs[0].as_primitive::<Int64Type>().values(), &[7, 9]);
        Ok(Arc::new(Int64Array::from(vec![70, 90])))
    }))
    .unwrap();
    let keys = Int32Array::from(vec![2, 1, 0, 1, 1, 2]);
    let values = Arc::new(Int64Array::from(vec![0, 7, 9]));
    let block = block_of(DictionaryArray::new(keys, values));
    let job = format!("filter = 'x > 0'\n{}", calling("once"));
    let batch = table::run(&table::plan(&job, &block.schema()), &block);
    assert_eq!(batch.dense, [90.0, 70.0, 70.0, 70.0, 90.0]);
}

#[test]
fn strings_given_as_bytes_must_each_be_utf8() {
    let block = block_of(StringArray::from(vec!["é", "e"]));
    let plan = |ops: &str| {
        let hash = "{ op = 'hash', buckets = 1000 }";
        let job = format!("sparse = [{{ columns = ['x'], ops = [{ops}{hash}] }}]");
        table::plan(&job, &block.schema())
    };
    let giving = |name: &str, strings: [&'static [u8]; 2]| {
        let apply = move |_: &[ArrayRef]| Ok(Arc::new(BinaryArray::from(strings.to_vec())) as _);
        register_operator(Own {
            apply: Box::new(apply),
            ..identity(name)
        })
        .unwrap();
        plan(&format!("{{ op = 'call', name = '{name}' }}, "))
    };
    let whole = giving("whole", ["é".as_bytes(), b"e"]);
    assert!(table::run(&whole, &block).values == table::run(&plan(""), &block).values);
    for (name, strings) in [("latin", [b"\xe9", b"e"]), ("cut", [b"\xc3", b"\xa9"])] {
        let plan = giving(name, strings.map(|bytes| &bytes[..]));
        assert_has(&failure(&plan, &block), &[name, "not UTF-8"]);
    }
}

#[test]
fn a_column_widened_under_the_job_is_never_truncated() {
    register_operator(identity("narrow")).unwrap();
    let cases = [
        (
            DataType::Int32,
            block_of(Int64Array::from(vec![5])),
            block_of(Int64Array::from(vec![1 << 40])),
        ),
        (
            DataType::Float32,
            block_of(Float64Array::from(vec![5.0])),
            block_of(Float64Array::from(vec![0.1])),
        ),
    ];
    for (bound_as, fits, too_wide) in cases {
        let schema = Schema::new(vec![Field::new("x", bound_as, true)]);
        let plan = table::plan(&calling("narrow"), &schema);
        assert_eq!(table::run(&plan, &fits).dense, [5.0]);
        assert_has(
            &failure(&plan, &too_wide),
            &["`narrow`", "widened under the running job"],
        );
    }
}

/// Cursors keep these digests, so they are worked out here from what each must cover.
#[test]
fn the_digest_covers_name_version_and_input_types() {
    let digest = |step: &str| {
        let column = blake3::hash(blake3::hash(b"column x").as_bytes());
        let step = [
            *blake3::hash(step.as_bytes()).as_bytes(),
            *column.as_bytes(),
        ];
        let hash = blake3::hash(blake3::hash(step.as_flattened()).as_bytes());
        vec![(
            "dense.x".to_owned(),
            u32::from_le_bytes(*hash.as_bytes().first_chunk().unwrap()),
        )]
    };
    register_operator(identity("original")).unwrap();
    register_operator(Own {
        version: "2b",
        ..identity("revised")
    })
    .unwrap();
    for (name, ty, step) in [
        (
            "original",
            DataType::Int32,
            r#"op {"op":"call","name":"original"} int32"#,
        ),
        (
            "original",
            DataType::Int64,
            r#"op {"op":"call","name":"original"} int64"#,
        ),
        (
            "revised",
            DataType::Int64,
            r#"op {"op":"call","name":"revised"} version "2b" int64"#,
        ),
    ] {
        let plan = table::plan(
            &calling(name),
            &Schema::new(vec![Field::new("x", ty, true)]),
        );
        assert_eq!(plan.feature_digests(), digest(step), "{step}");
    }
}

#[test]
fn a_job_that_calls_an_unknown_operator_can_still_be_read_and_stored() {
    let job = table::job(
        "dense = [{ columns = ['x'], ops = [{ op = 'call', name = 'elsewhere', with = 'y' }] }]",
    );
    assert_has(
        &job.to_json(),
        &[r#"{"op":"call","name":"elsewhere","with":["y"]}"#],
    );
}

#[test]
fn a_built_in_operator_refuses_what_it_cannot_do_alone() {
    let ids = |len| Arc::new(Int64Array::from(vec![1; len])) as ArrayRef;
    let cross = "{ op = 'cross', with = 'other' }";
    for (text, inputs, cause) in [
        ("{ op = 'vocabulary' }", vec![ids(1)], "must be fitted"),
        (
            "{ op = 'weights', from = 'w' }",
            vec![ids(1), ids(1)],
            "weights",
        ),
        (cross, vec![], "takes 2 inputs, not 0"),
        (cross, vec![ids(1), ids(2)], "differ in length"),
    ] {
        let error = built_in_operator(text).unwrap().apply(&inputs).unwrap_err();
        assert_has(&error.to_string(), &[cause]);
    }
    for text in [
        "{ op = 'hash', buckets = 0 }",
        "{ op = 'hash', buckets = [] }",
        "{ op = 'call', name = 'a' }",
        "hash",
    ] {
        assert!(built_in_operator(text).is_err(), "{text}");
    }
}
