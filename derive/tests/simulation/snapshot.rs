//! What a reader would have found in a table just after each of its commits.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_cast::cast;
use arrow_schema::DataType;
use headrace_table::{BlockId, BlockReader, ColumnId, Commit, CommitNumber, Environment, Table};

use crate::model::{Event, Row, Value};
use crate::site::Site;

pub struct Snapshot {
    pub commit: Commit,
    pub rows: Vec<Row>,
}

/// Indexed by commit number. It takes the store's copies, so call it once.
pub async fn snapshots(site: &Site) -> Vec<Snapshot> {
    let stores = site.store.at_each_commit.lock().take().unwrap();
    let (mut snapshots, mut decoded) = (Vec::new(), HashMap::new());
    for store in stores {
        let env = Environment::simulated(Arc::new(store), 0);
        let table = Table::open_in(env, &site.config).await.unwrap();
        let number = table.head().commit;
        // A process that was paused may write a commit whose place has since been trimmed.
        if (number.0 as usize) < snapshots.len() {
            continue;
        }
        assert_eq!(number.0 as usize, snapshots.len());
        let (schema, mut rows) = (table.schema(), Vec::new());
        let reader = BlockReader::new(table.clone(), site.keys.clone());
        let blocks = table.blocks(table.head().oldest_block, usize::MAX);
        for block in blocks.await.unwrap() {
            let columns = readable_columns(&table, block.id);
            let key = (block.file().to_owned(), block.id, columns.clone());
            if !decoded.contains_key(&key) {
                let fetched = reader.fetch(&block, &schema, &columns).await.unwrap();
                decoded.insert(key.clone(), rows_in(&fetched.decode(&columns).unwrap()));
            }
            rows.extend_from_slice(&decoded[&key]);
        }
        let commits = table.commits(number..CommitNumber(number.0 + 1));
        let commit = commits.await.unwrap().remove(0);
        snapshots.push(Snapshot { commit, rows });
    }
    snapshots
}

fn readable_columns(table: &Table, block: BlockId) -> Vec<ColumnId> {
    let schema = table.schema();
    let filled = (schema.derived.iter()).filter(|it| table.filled_to(it.id) > Some(block));
    let own = schema.columns.iter().map(|column| column.id);
    let columns = own.chain(filled.flat_map(|section| section.column_ids()));
    columns.chain([ColumnId::POSITION]).collect()
}

fn rows_in(batch: &RecordBatch) -> Vec<Row> {
    let row = |row| {
        let value = |name: &str| value_at(&batch[name], row);
        assert_eq!(value("n"), value("_position"));
        let names = batch.schema_ref().fields().iter().map(|field| field.name());
        let derived = names.filter(|name| name.contains('.'));
        Row {
            event: Event {
                n: value("n")[0].unwrap(),
                ts: value("ts")[0],
                user: value("user")[0],
                mark: value("mark")[0].unwrap(),
            },
            derived: derived.map(|name| (name.clone(), value(name))).collect(),
        }
    };
    (0..batch.num_rows()).map(row).collect()
}

fn value_at(column: &ArrayRef, row: usize) -> Value {
    let items = match column.as_list_opt::<i32>() {
        Some(lists) => lists.value(row),
        None => column.slice(row, 1),
    };
    let numbers = cast(&items, &DataType::Int64).unwrap();
    numbers.as_primitive::<Int64Type>().iter().collect()
}
