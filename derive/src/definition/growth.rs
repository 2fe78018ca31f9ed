//! Estimates how much new sections will add to a table's files, from a sample of its row groups.
//!
//! What a column takes now says little: its values may be sorted or in runs, and their copies will
//! not be. So a copy is taken to cost its place in a dictionary and its part of that dictionary, and
//! every history to be full. Compression is not counted, so the estimate errs on the high side.

use std::collections::{BTreeMap, HashMap, HashSet};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use headrace_table::{BlockId, BlockReader, Result, Schema, TableError};

use super::source::Source;
use super::stored::{Definition, Kind};
use crate::engine::{KeyHash, KeyHasher};

const BLOCKS_SAMPLED: u64 = 4;
/// For an aggregate, or a column that no file has yet.
const USUAL_VALUE_BYTES: f64 = 4.0;

pub(super) async fn estimate(
    own: &Source,
    wanted: &Schema,
    sources: &BTreeMap<String, Source>,
    sections: &[String],
) -> Result<u64> {
    if sections.is_empty() {
        return Ok(0);
    }
    let rows = own.table.usage().rows as f64;
    // The bytes that a row takes in each derived column, for the sections that read it.
    let mut derived: HashMap<&str, f64> = HashMap::new();
    let mut total = 0.0;
    for section in &wanted.derived {
        let definition = Definition::of(section)?;
        let names = definition.value_names();
        for (at, column) in section.columns.iter().enumerate() {
            let bytes = match (&definition.kind, sources.get(&section.name)) {
                (Kind::History { last, .. }, _) => {
                    let item = match derived.get(names[at]) {
                        Some(&bytes) => bytes,
                        None => bytes_per_value(own, names[at]).await?,
                    };
                    item * (*last as f64).min(rows / 2.0)
                }
                (Kind::Lookup { .. }, Some(source)) => bytes_per_value(source, names[at]).await?,
                _ => USUAL_VALUE_BYTES,
            };
            derived.insert(&column.name, bytes);
            if sections.contains(&section.name) {
                total += bytes * rows;
            }
        }
    }
    Ok(total as u64)
}

async fn bytes_per_value(Source { table, keys }: &Source, name: &str) -> Result<f64> {
    let (schema, head) = (table.schema(), table.head());
    let Some(column) = schema.column_id(name).and_then(|id| schema.column(id)) else {
        return Ok(USUAL_VALUE_BYTES);
    };
    let reader = BlockReader::new(table.clone(), keys.clone());
    let ids = head.oldest_block.0..head.next_block.0;
    let step = (ids.end - ids.start).div_ceil(BLOCKS_SAMPLED).max(1);
    let (mut bytes, mut rows) = (0.0, 0);
    for id in ids.step_by(step as usize) {
        let span = match table.span_of(BlockId(id)).await {
            Err(TableError::Expired { .. }) => continue,
            span => span?,
        };
        if let Some(span) = &span {
            let fetched = reader
                .fetch_span_latest(span, &schema, &[column.id])
                .await?;
            let array = fetched.decode(&[column.id])?.column(0).clone();
            let array = column.ty.plain(&array).map_err(unmeasurable)?;
            bytes += bytes_in_any_order(&array)?;
            rows += array.len();
        }
    }
    Ok(match bytes > 0.0 {
        true => bytes / rows as f64,
        false => USUAL_VALUE_BYTES,
    })
}

/// What the values of a plain array would take in a file, whatever their order. Nulls take nothing.
fn bytes_in_any_order(array: &ArrayRef) -> Result<f64> {
    if let Some(lists) = array.as_list_opt::<i32>() {
        return Ok(lists.len() as f64 + bytes_in_any_order(lists.values())?);
    }
    let hashes = KeyHasher::new(&[0; 32]).hash(std::slice::from_ref(array));
    let hashes = hashes.map_err(unmeasurable)?.into_iter().flatten();
    let distinct = HashSet::<KeyHash>::from_iter(hashes).len() as f64;
    let values = (array.len() - array.null_count()) as f64;
    let plain = array.to_data().get_slice_memory_size();
    let plain = plain.map_err(unmeasurable)? as f64;
    let in_dictionary = values * (distinct + 1.0).log2() / 8.0 + plain * distinct / values.max(1.0);
    Ok(plain.min(in_dictionary))
}

fn unmeasurable(error: impl std::fmt::Display) -> TableError {
    TableError::Invalid(format!("cannot estimate the table's growth: {error}"))
}
