//! Estimates how much new sections will add to a table's files, from a sample of its blocks.
//!
//! A copied value is taken to cost what it costs where it is stored now, and every history to be
//! full. So the estimate errs on the high side.

use std::collections::{BTreeMap, HashMap};

use headrace_table::{BlockId, BlockReader, ColumnId, Result, Schema, TableError};

use super::source::Source;
use super::stored::{Definition, Kind};

const BLOCKS_SAMPLED: u64 = 4;
/// For an aggregate, or a column that no file has yet.
const USUAL_VALUE_BYTES: f64 = 4.0;
/// Above this a sample shows the overhead of tiny blocks rather than the size of a number.
const WIDEST_NUMBER_BYTES: f64 = 8.0;

pub(super) async fn estimate(
    own: &Source,
    wanted: &Schema,
    sources: &BTreeMap<String, Source>,
    sections: &[String],
) -> Result<u64> {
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
    let (mut bytes, mut rows) = (0, 0);
    for id in ids.step_by(step as usize) {
        let blocks = match table.blocks(BlockId(id), 1).await {
            Err(TableError::Expired { .. }) => continue,
            blocks => blocks?,
        };
        for block in &blocks {
            // The first fetch reads only the file's footer, so that the second does not count it.
            let footer = reader.fetch_latest(block, &schema, &[ColumnId::POSITION]);
            footer.await?;
            let fetched = reader.fetch_latest(block, &schema, &[column.id]).await?;
            bytes += fetched.bytes_read();
            rows += u64::from(block.stored_rows());
        }
    }
    if bytes == 0 || rows == 0 {
        return Ok(USUAL_VALUE_BYTES);
    }
    let measured = bytes as f64 / rows as f64;
    let is_number = !column.ty.is_list() && column.ty.to_arrow().is_primitive();
    Ok(match is_number {
        true => measured.min(WIDEST_NUMBER_BYTES),
        false => measured,
    })
}
