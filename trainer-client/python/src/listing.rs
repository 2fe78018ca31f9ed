//! What `headrace.dataset` needs to hand the table's files to pyarrow: their list, and their keys.

use std::future::ready;
use std::path::{Path, PathBuf};
use std::time::Duration;

use arrow_pyarrow::PyArrowType;
use futures::TryStreamExt;
use headrace_settings::{parse_config, read_text};
use headrace_table::{
    BlockId, Column, CommitNumber, FooterKey, Keys, Schema, Section, Span, Table, TableConfig,
    TableError, TableFile, Timestamp,
};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::errors::{ExpiredError, HeadraceError, invalid};
use crate::waiting::Background;

/// The part of the config that listing needs. The `headrace` binary checks the rest.
#[derive(Deserialize)]
struct Config {
    table: TableConfig,
}

const KEYS_READ_AT_ONCE: usize = 32;
const PATIENCE_WITH_DERIVERS: Duration = Duration::from_secs(5);

/// Some row groups of a file.
#[derive(Clone, IntoPyObject)]
struct ListedFile {
    path: String,
    bytes: u64,
    row_groups: Vec<u32>,
    /// The first row and the number of rows, if only a part of one row group is listed.
    part: Option<(usize, usize)>,
    /// Columns added since the file was written. It may hold a retired column of the same name.
    absent: Vec<String>,
    key: Vec<u8>,
    aad_prefix: String,
}

#[derive(IntoPyObject)]
pub struct Listing {
    store: String,
    files: Vec<ListedFile>,
    schema: PyArrowType<arrow_schema::Schema>,
    /// Why some rows lack their derived columns, if any do.
    warning: Option<String>,
}

#[pyfunction]
pub fn list_table(
    py: Python<'_>,
    config: PathBuf,
    commit: Option<u64>,
    as_of_micros: Option<i64>,
) -> PyResult<Listing> {
    let text = read_text(&config).map_err(invalid)?;
    let Config { mut table } =
        parse_config(&text, &config.display().to_string()).map_err(invalid)?;
    // The dataset outlives a change of the working folder.
    let config = std::path::absolute(config)?;
    table.resolve(config.parent().unwrap_or(Path::new("/")));
    let listing = list(&table, commit.map(CommitNumber), as_of_micros);
    Background::new()?.wait(py, listing)?.map_err(raise)
}

async fn list(
    config: &TableConfig,
    commit: Option<CommitNumber>,
    as_of_micros: Option<i64>,
) -> Result<Listing, TableError> {
    let table = Table::open(config).await?;
    let keys = Keys::load(&config.keys)?;
    table.check_keys(&keys)?;
    let schema = table.schema();
    let end = end_block(&table, commit, as_of_micros).await?;
    let warning = await_derived(&table, &schema, end).await?;
    let files = table
        .files(end)
        .try_filter(|file| ready(file.rows() > 0))
        .map_ok(|file| describe(&table, &keys, &schema, file))
        .try_buffered(KEYS_READ_AT_ONCE);
    Ok(Listing {
        store: config.store.to_string_lossy().into_owned(),
        files: files.try_concat().await?,
        schema: PyArrowType(schema.flattened().to_arrow_stored().as_ref().clone()),
        warning,
    })
}

/// Gives a deriver a moment to fill the newest rows. A query may well need none of the derived
/// columns, so where they are still missing it is told, and not refused.
async fn await_derived(
    table: &Table,
    schema: &Schema,
    end: BlockId,
) -> Result<Option<String>, TableError> {
    let columns = Vec::from_iter(schema.derived.iter().flat_map(Section::column_ids));
    let waited = tokio::time::timeout(PATIENCE_WITH_DERIVERS, table.await_derived(&columns, end));
    let cause = match waited.await {
        Ok(Err(TableError::Underived { cause, .. })) => cause,
        Ok(outcome) => return outcome.map(|_| None),
        Err(_) => "a deriver is still filling them".into(),
    };
    let Some((section, block)) = table.underived_from(&columns).filter(|(_, at)| *at < end) else {
        return Ok(None);
    };
    let first = table.blocks(block, 1).await?.pop();
    let first = first.map(|block| block.first).unwrap_or_default();
    Ok(Some(format!(
        "the columns of `{section}` are not derived from position {first} on, and read as null \
         there: {cause}"
    )))
}

async fn end_block(
    table: &Table,
    commit: Option<CommitNumber>,
    as_of_micros: Option<i64>,
) -> Result<BlockId, TableError> {
    let head = table.head();
    Ok(match (commit, as_of_micros) {
        (Some(commit), _) => table.head_at(commit).await?.next_block,
        (None, Some(micros)) => {
            let later = table.first_block_since(Timestamp(micros + 1)).await?;
            later.map_or(head.next_block, |block| block.id)
        }
        (None, None) => head.next_block,
    })
}

async fn describe(
    table: &Table,
    keys: &Keys,
    schema: &Schema,
    file: TableFile,
) -> Result<Vec<ListedFile>, TableError> {
    let FooterKey { key, aad_prefix } = table.footer_key(keys, &file).await?;
    let held = table.columns_in(&file)?;
    // Until a rebuild reaches a file, it has the column's earlier generation.
    let is_held = |column: &&Column| {
        (held.column(column.id)).is_some_and(|held| held.generation == column.generation)
    };
    let absent = schema.readable_columns().filter(|column| !is_held(column));
    let absent = absent.map(|column| column.name.clone()).collect();
    let unlisted = ListedFile {
        path: file.path().to_owned(),
        bytes: file.bytes(),
        row_groups: Vec::new(),
        part: None,
        absent,
        key: key.to_vec(),
        aad_prefix,
    };
    let mut spans = file.spans();
    spans.retain(|span| span.stored_rows() > 0);
    let mut listed = Vec::new();
    let runs = Vec::from_iter(spans.chunk_by(|span, next| span.is_whole() && next.is_whole()));
    for run in runs {
        let part = match run[0].is_whole() {
            true => None,
            false => Some(table.rows_in_row_group(keys, &run[0]).await?),
        };
        let row_group = |span: &Span| u32::from(span.first().row_group());
        listed.push(ListedFile {
            row_groups: run.iter().map(row_group).collect(),
            part: part.map(|rows| (rows.start, rows.len())),
            ..unlisted.clone()
        });
    }
    Ok(listed)
}

fn raise(error: TableError) -> PyErr {
    match error {
        TableError::Invalid(message) => invalid(message),
        TableError::Expired { .. } => ExpiredError::new_err(error.to_string()),
        other => HeadraceError::new_err(other.to_string()),
    }
}
