//! Serving gets the workers' features from ordinary Arrow rows.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use arrow_schema::{DataType, TimeUnit};
use headrace_transform::{Job, Transform};
use proptest::prelude::*;

use crate::{operators, table};

/// The same values in the types that other Arrow producers use.
fn recast(block: &RecordBatch) -> RecordBatch {
    let schema = block.schema();
    let columns = schema
        .fields()
        .iter()
        .zip(block.columns())
        .rev()
        .map(|(field, column)| {
            let to = match field.data_type() {
                DataType::Int32 => DataType::Int64,
                DataType::Float32 => DataType::Float64,
                DataType::Utf8 => {
                    DataType::Dictionary(Box::new(DataType::UInt16), Box::new(DataType::LargeUtf8))
                }
                DataType::Timestamp(..) => {
                    DataType::Timestamp(TimeUnit::Nanosecond, Some("+05:00".into()))
                }
                DataType::List(item) if *item.data_type() == DataType::Utf8 => {
                    DataType::new_large_list(DataType::Utf8View, true)
                }
                same => same.clone(),
            };
            (field.name(), arrow_cast::cast(column, &to).unwrap())
        });
    RecordBatch::try_from_iter(columns).unwrap()
}

proptest! {
    #![proptest_config(table::seeded(24))]

    #[test]
    fn serving_matches_training_bit_for_bit(rows in table::rows(), encodings: u64) {
        let mut job = operators::every_operator(None);
        job["filter"] = "true".into();
        let mut trained = table::run(&operators::bind(&job), &table::block(&rows, encodings));
        trained.positions = (0..rows.len() as i64).collect();

        job["filter"] = "no_such_column".into();
        job["labels"] = serde_json::json!([{"columns": ["click"]}]);
        job["sample"] = serde_json::json!({"rate": 0.1});
        let transform = Transform::new(&Job::from_json(&job.to_string(), "job").unwrap(), &table::schema(), None).unwrap();
        let served = transform.apply(&recast(&table::block(&rows, 0))).unwrap();
        prop_assert!(table::exactly(&served) == table::exactly(&trained));
    }
}

#[test]
fn a_value_is_never_truncated_to_fit() {
    let transform = Transform::new(
        &table::job("sparse = [{ columns = ['i32'] }]"),
        &table::schema(),
        None,
    )
    .unwrap();
    let error = |name, array: ArrayRef| {
        transform
            .apply(&RecordBatch::try_from_iter([(name, array)]).unwrap())
            .unwrap_err()
            .to_string()
    };
    assert!(
        error("i32", Arc::new(Float64Array::from(vec![1.5]))).contains("column `i32` is Float64")
    );
    assert!(error("i32", Arc::new(Int64Array::from(vec![1 << 40]))).contains("1099511627776"));
    assert!(error("other", Arc::new(Int64Array::from(vec![1]))).contains("no column `i32`"));
}
