//! Stages a file: rows in, one encrypted Parquet object out, with columns encoded in parallel.
//! [`EncodedRows`] seals and stores what is encoded here.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::ArrowError;
use arrow_select::concat::concat;
use rayon::prelude::*;

use crate::cut::{Cut, cut_into_blocks, row_groups};
use crate::encoded::{EncodedGroup, Failure};
use crate::encoding::encode_column;
use crate::file::CompressedChunk;
use crate::{
    BlockSummary, Column, ColumnType, EncodedRows, Format, Keys, Result, Schema, StagedFile, Table,
    TableError, Timestamp, ValueType,
};

/// Parquet's encryption numbers row groups with 15 bits.
const MAX_BLOCKS_PER_FILE: usize = i16::MAX as usize;

impl Table {
    /// Writes `batches`, which have the columns of [`Schema::to_arrow_stored`], to a new file.
    ///
    /// A column may be run-end encoded, with 32-bit ends. It is expanded one block at a time.
    /// `schema` may be any version of the table's. With no rows, nothing is written, and
    /// committing the result adds nothing.
    pub async fn write_file(
        &self,
        keys: &Keys,
        schema: &Schema,
        batches: Vec<RecordBatch>,
    ) -> Result<StagedFile> {
        self.check_keys(keys)?;
        let rows = self.encode_rows(schema, batches).await?;
        rows.write(keys, false).await
    }

    /// Does the part of [`write_file`](Self::write_file) that takes the time, and writes nothing.
    pub async fn encode_rows(
        &self,
        schema: &Schema,
        batches: Vec<RecordBatch>,
    ) -> Result<EncodedRows> {
        let schema = self.known_schema(schema).await?;
        for batch in &batches {
            check_batch(batch, &schema)?;
        }
        let format = self.format();
        let encoder = Encoder {
            event_time: (schema.columns.iter())
                .position(|column| Some(&*column.name) == self.event_time_column()),
            schema: schema.clone(),
            format,
        };
        let groups = self.env().compute(move || encoder.encode(&batches)).await;
        Ok(EncodedRows {
            table: self.clone(),
            schema,
            format,
            groups: groups.map_err(TableError::cannot_encode)?.into(),
        })
    }

    /// The time for a new file's name. A writer whose clock is behind the sweeper's must still be
    /// able to commit.
    pub(crate) fn begin(&self) -> Timestamp {
        self.now().max(self.state().cutoff)
    }

    async fn known_schema(&self, schema: &Schema) -> Result<Arc<Schema>> {
        if schema.version > self.head().schema_version {
            self.refresh().await?;
        }
        let known = self.schema_at(schema.version);
        known.filter(|known| **known == *schema).ok_or_else(|| {
            TableError::Invalid("the rows' schema is not one of this table's versions".into())
        })
    }
}

fn check_batch(batch: &RecordBatch, schema: &Schema) -> Result<()> {
    let invalid = |reason: String| Err(TableError::Invalid(format!("cannot write rows {reason}")));
    let (found, needed) = (batch.num_columns(), schema.stored_columns().count());
    if found != needed {
        return invalid(format!("of {found} columns where {needed} are stored"));
    }
    let arrays = batch.schema_ref().fields().iter().zip(batch.columns());
    for ((field, array), column) in arrays.zip(schema.stored_columns()) {
        let values = (array.as_run_opt::<Int32Type>()).map_or(array, |runs| runs.values());
        if *field.name() != column.name
            || !values.data_type().equals_datatype(&column.ty.to_arrow())
        {
            return invalid(format!(
                "with {:?} ({}) in the place of {:?} ({})",
                field.name(),
                field.data_type(),
                column.name,
                column.ty
            ));
        }
    }
    Ok(())
}

struct Encoder {
    schema: Arc<Schema>,
    format: Format,
    event_time: Option<usize>,
}

impl Encoder {
    fn encode(&self, batches: &[RecordBatch]) -> Result<Vec<EncodedGroup>, Failure> {
        let cuts = cut_into_blocks(batches);
        if cuts.len() > MAX_BLOCKS_PER_FILE {
            return Err(format!("a file holds at most {MAX_BLOCKS_PER_FILE} blocks").into());
        }
        let groups = row_groups(&cuts, self.format).into_par_iter();
        groups.map(|blocks| self.encode_group(blocks)).collect()
    }

    fn encode_group(&self, blocks: &[Cut]) -> Result<EncodedGroup, Failure> {
        let columns: Vec<&Column> = self.schema.stored_columns().collect();
        let chunks = columns.par_iter().enumerate().map(|(index, column)| {
            let mut parts = Vec::new();
            for cut in blocks {
                parts.extend(plain_parts(cut, index, column.ty)?);
            }
            let parts: Vec<&dyn Array> = parts.iter().map(|part| &**part).collect();
            let pages = encode_column(&concat(&parts)?, column.ty, self.format)?;
            Ok(CompressedChunk::new(&pages, self.format)?)
        });
        let summaries = blocks.iter().map(|cut| self.summarise(cut));
        Ok(EncodedGroup {
            blocks: summaries.collect::<Result<_, _>>()?,
            chunks: chunks.collect::<Result<_, Failure>>()?,
        })
    }

    fn summarise(&self, cut: &Cut) -> Result<BlockSummary, Failure> {
        let accept_time = self.schema.columns.len();
        Ok(BlockSummary {
            rows: cut.rows as u32,
            decoded_bytes: cut.decoded_bytes as u64,
            accept_times: time_range(cut, accept_time)?.ok_or("they have no accept time")?,
            event_times: match self.event_time {
                Some(column) => time_range(cut, column)?,
                None => None,
            },
        })
    }
}

fn plain_parts(cut: &Cut, column: usize, ty: ColumnType) -> Result<Vec<ArrayRef>, ArrowError> {
    let parts = cut.parts.iter();
    parts.map(|part| ty.plain(part.column(column))).collect()
}

fn time_range(cut: &Cut, column: usize) -> Result<Option<(Timestamp, Timestamp)>, ArrowError> {
    let parts = plain_parts(cut, column, ColumnType::Single(ValueType::Timestamp))?;
    let times = (parts.iter()).flat_map(|array| array.as_primitive::<TimestampMicrosecondType>());
    let ranges = times
        .flatten()
        .map(|time| (Timestamp(time), Timestamp(time)));
    Ok(ranges.reduce(|(min, max), (time, _)| (min.min(time), max.max(time))))
}
