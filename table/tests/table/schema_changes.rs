//! Adding, retiring and widening columns while older writers and readers go on.

use std::sync::Arc;

use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::*;
use headrace_table::*;

use crate::fixture::{Fixture, schema, stored};

fn int32(value: Option<i32>) -> ArrayRef {
    Arc::new(Int32Array::from(vec![value]))
}

fn int64(value: i64) -> ArrayRef {
    Arc::new(Int64Array::from(vec![value]))
}

fn list<T: ArrowPrimitiveType>(item: T::Native) -> ArrayRef {
    let rows = [Some([Some(item), None])];
    Arc::new(ListArray::from_iter_primitive::<T, _, _>(rows))
}

async fn column(fixture: &Fixture, schema: &Schema, name: &str) -> Vec<ArrayRef> {
    let batches = fixture.read(schema, &[name]).await.unwrap();
    batches
        .iter()
        .map(|batch| batch.column(0).clone())
        .collect()
}

#[tokio::test]
async fn added_and_retired_columns_read_as_null_where_a_file_lacks_them() {
    let old = schema(&[("kept", "int32"), ("gone", "int32")]);
    let fixture = Fixture::on_disk(old.clone()).await;
    let old_rows = stored(&old, vec![int32(Some(1)), int32(Some(2))]);
    let staged = fixture
        .table
        .write_file(&fixture.keys, &old, vec![old_rows])
        .await
        .unwrap();

    let admin = fixture.reopen().await.unwrap();
    let wanted = schema(&[("added", "int32"), ("kept", "int32")]);
    let changes = admin.change_schema(&wanted).await.unwrap();
    let changes: Vec<String> = changes.iter().map(ToString::to_string).collect();
    assert_eq!(changes, ["add \"added\" as int32", "retire \"gone\""]);
    assert_eq!(admin.change_schema(&wanted).await.unwrap(), []);
    let new = admin.schema();

    fixture
        .table
        .commit(vec![staged], Progress::default())
        .await
        .unwrap();
    fixture
        .append(
            &new,
            vec![stored(&new, vec![int32(Some(3)), int32(Some(4))])],
        )
        .await;
    assert_eq!(*fixture.table.schema_at(0).unwrap(), old);
    assert_eq!(
        column(&fixture, &new, "kept").await,
        [Some(1), Some(4)].map(int32)
    );
    assert_eq!(
        column(&fixture, &new, "added").await,
        [None, Some(3)].map(int32)
    );
    assert_eq!(
        column(&fixture, &old, "gone").await,
        [Some(2), None].map(int32)
    );

    // The same name later is another column.
    admin.change_schema(&old).await.unwrap();
    assert_eq!(
        column(&fixture, &admin.schema(), "gone").await,
        [None, None].map(int32)
    );
}

#[tokio::test]
async fn widening_changes_no_value_for_old_or_new_readers() {
    let old = schema(&[("id", "int32"), ("scores", "list<float32>")]);
    let fixture = Fixture::on_disk(old.clone()).await;
    let (narrow, wide) = (list::<Float32Type>, list::<Float64Type>);
    fixture
        .append(&old, vec![stored(&old, vec![int32(Some(-1)), narrow(0.5)])])
        .await;
    let wanted = schema(&[("id", "int64"), ("scores", "list<float64>")]);
    fixture.table.change_schema(&wanted).await.unwrap();
    let new = fixture.table.schema();
    for (id, score) in [(2, 0.25), (1 << 40, 0.1)] {
        fixture
            .append(&new, vec![stored(&new, vec![int64(id), wide(score)])])
            .await;
    }

    assert_eq!(
        column(&fixture, &new, "id").await,
        [-1, 2, 1 << 40].map(int64)
    );
    assert_eq!(
        column(&fixture, &new, "scores").await,
        [0.5, 0.25, 0.1].map(wide)
    );
    let ids = [int32(Some(-1)), int32(Some(2)), int64(1 << 40)];
    assert_eq!(column(&fixture, &old, "id").await, ids);
    assert_eq!(
        column(&fixture, &old, "scores").await,
        [narrow(0.5), narrow(0.25), wide(0.1)]
    );
}

#[tokio::test]
async fn any_other_change_is_refused_with_the_reason() {
    let mut config = TableConfig::new("clicks");
    config.event_time = Some("ts".into());
    let (ts, id) = (("ts", "timestamp"), ("id", "int64"));
    let table = &Fixture::configured(config, schema(&[ts, id])).await.table;
    for (columns, reason) in [
        (
            &[ts, ("id", "int32")][..],
            "\"id\" cannot change from int64 to int32",
        ),
        (
            &[ts, ("id", "uint64")],
            "cannot change from int64 to uint64",
        ),
        (
            &[ts, ("id", "list<int64>")],
            "cannot change from int64 to list<int64>",
        ),
        (&[id, ts], "\"id\" cannot move before \"ts\""),
        (&[id], "event_time names \"ts\""),
        (&[("TS", "timestamp"), id], "did you mean \"TS\"?"),
        (&[ts, id, id], "listed twice"),
        (&[ts, id, ("_position", "int64")], "adds to every row"),
    ] {
        let error = table.change_schema(&schema(columns)).await.unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
    assert_eq!(table.head().commit, CommitNumber(0));
}
