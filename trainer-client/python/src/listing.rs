//! What `headrace.dataset` needs to hand the table's files to pyarrow: their list, and their keys.

use std::future::ready;
use std::path::{Path, PathBuf};

use arrow_pyarrow::PyArrowType;
use futures::TryStreamExt;
use headrace_settings::{parse_config, read_text};
use headrace_table::{
    Block, BlockId, CommitNumber, FooterKey, Keys, Schema, Table, TableConfig, TableError,
    TableFile, Timestamp,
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

#[derive(IntoPyObject)]
struct ListedFile {
    path: String,
    bytes: u64,
    row_groups: Vec<u32>,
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
    let files = table
        .files(end_block(&table, commit, as_of_micros).await?)
        .try_filter(|file| ready(file.rows() > 0))
        .map_ok(|file| describe(&table, &keys, &schema, file))
        .try_buffered(KEYS_READ_AT_ONCE);
    Ok(Listing {
        store: config.store.to_string_lossy().into_owned(),
        files: files.try_collect().await?,
        schema: PyArrowType(schema.to_arrow_stored().as_ref().clone()),
    })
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
) -> Result<ListedFile, TableError> {
    let FooterKey { key, aad_prefix } = table.footer_key(keys, &file).await?;
    let written_with = table.schema_at(file.schema_version());
    let is_held = |id| {
        written_with
            .as_ref()
            .is_some_and(|old| old.column(id).is_some())
    };
    let absent = match file.schema_version() == schema.version {
        true => Vec::new(),
        false => (schema.columns.iter())
            .filter(|column| !is_held(column.id))
            .map(|column| column.name.clone())
            .collect(),
    };
    let has_rows = |block: &&Block| block.stored_rows() > 0;
    Ok(ListedFile {
        path: file.path().to_owned(),
        bytes: file.bytes(),
        row_groups: (file.blocks.iter().filter(has_rows))
            .map(|block| block.row_group().into())
            .collect(),
        absent,
        key: key.to_vec(),
        aad_prefix,
    })
}

fn raise(error: TableError) -> PyErr {
    match error {
        TableError::Invalid(message) => invalid(message),
        TableError::Expired { .. } => ExpiredError::new_err(error.to_string()),
        other => HeadraceError::new_err(other.to_string()),
    }
}
