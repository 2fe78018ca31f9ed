//! Rows between encoding, which is most of the work of writing them, and the file that they end in.
//!
//! They are compressed, but not tied to a key, a path or a time. So a writer can encode many files'
//! rows at once, in little memory, and still store and accept them in their order.

use std::error::Error;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, TimestampMicrosecondArray};
use arrow_select::concat::concat;
use bytes::Bytes;
use object_store::PutPayload;
use rayon::prelude::*;

use crate::encoding::{Form, Malformed, decode_column, encode_column};
use crate::file::{ChunkPlace, CompressedChunk, FileKey, RowGroup, assemble};
use crate::names::data_path;
use crate::{
    BlockSummary, ColumnOrder, ColumnType, Format, Keys, Result, Schema, StagedFile, Table,
    TableError, Timestamp, ValueType,
};

pub(crate) type Failure = Box<dyn Error + Send + Sync>;

/// What [`Table::encode_rows`] gives. Clones share the rows.
#[derive(Clone)]
pub struct EncodedRows {
    pub(crate) table: Table,
    pub(crate) schema: Arc<Schema>,
    pub(crate) format: Format,
    pub(crate) groups: Arc<[EncodedGroup]>,
}

/// A row group.
pub(crate) struct EncodedGroup {
    pub blocks: Vec<BlockSummary>,
    /// In the order of the schema's stored columns.
    pub chunks: Vec<CompressedChunk>,
}

impl EncodedGroup {
    fn rows(&self) -> usize {
        self.blocks.iter().map(|block| block.rows as usize).sum()
    }
}

impl EncodedRows {
    /// The memory that they take.
    pub fn bytes(&self) -> usize {
        let chunks = self.groups.iter().flat_map(|group| &group.chunks);
        chunks.map(CompressedChunk::bytes).sum()
    }

    /// Writes the rows to a new file, with the present as their accept time.
    pub async fn accept(&self, keys: &Keys) -> Result<StagedFile> {
        self.write(keys, true).await
    }

    /// The rows again, with the columns of [`Schema::to_arrow`].
    pub async fn decode(&self) -> Result<RecordBatch> {
        let rows = self.clone();
        let decoded = self.table.env().compute(move || rows.decode_all()).await;
        decoded.map_err(TableError::cannot_encode)
    }

    pub(crate) async fn write(&self, keys: &Keys, accepts_now: bool) -> Result<StagedFile> {
        let (rows, table, env) = (self.clone(), &self.table, self.table.env());
        table.check_keys(keys)?;
        table.check_clock().await;
        let begun = table.begin();
        let path = data_path(begun, env.host.unique_id(), None);
        let key = FileKey::generate(keys, table.id(), &path);
        let sealed = env.compute(move || rows.seal(path, &key, begun, accepts_now));
        let (staged, parts) = sealed.await.map_err(TableError::cannot_encode)?;
        if !staged.blocks.is_empty() {
            env.put(staged.path(), PutPayload::from_iter(parts)).await?;
        }
        Ok(staged)
    }

    fn seal(
        &self,
        path: String,
        key: &FileKey,
        begun: Timestamp,
        accepts_now: bool,
    ) -> Result<(StagedFile, Vec<Bytes>), Failure> {
        let (mut blocks, mut groups) = (Vec::new(), Vec::new());
        for (row_group, group) in (0..).zip(&*self.groups) {
            let (mut summaries, mut chunks) = (group.blocks.clone(), Vec::from_iter(&group.chunks));
            let accept_times;
            if accepts_now {
                let now = self.table.now();
                accept_times = self.times_at(now, group.rows())?;
                chunks[self.schema.columns.len()] = &accept_times;
                for block in &mut summaries {
                    block.accept_times = (now, now);
                }
            }
            // Sealing a few small chunks takes less time than waking another thread.
            let chunks = chunks.par_iter().enumerate().with_min_len(8);
            let chunks = chunks.map(|(column, chunk)| {
                let column = column as u16;
                chunk.seal(&key.cipher, ChunkPlace { row_group, column })
            });
            groups.push(RowGroup {
                block_rows: summaries.iter().map(|block| block.rows).collect(),
                chunks: chunks.collect(),
            });
            blocks.extend(summaries);
        }
        let order = ColumnOrder::default();
        let (parts, file) = assemble(path, &self.schema, groups, &order, key, self.format)?;
        let file = Arc::new(file);
        Ok((
            StagedFile {
                file,
                begun,
                blocks,
            },
            parts,
        ))
    }

    fn times_at(&self, time: Timestamp, rows: usize) -> Result<CompressedChunk, Failure> {
        let times = TimestampMicrosecondArray::from_value(time.0, rows).with_timezone("UTC");
        let (times, ty): (ArrayRef, _) =
            (Arc::new(times), ColumnType::Single(ValueType::Timestamp));
        Ok(CompressedChunk::new(
            &encode_column(&times, ty, self.format)?,
            self.format,
        )?)
    }

    fn decode_all(&self) -> Result<RecordBatch, Failure> {
        if self.groups.is_empty() {
            return Ok(RecordBatch::new_empty(self.schema.to_arrow()));
        }
        let mut columns = Vec::new();
        for (index, column) in self.schema.columns.iter().enumerate() {
            let mut parts = Vec::new();
            for group in &*self.groups {
                let (rows, ty) = (group.rows(), column.ty);
                let part = group.chunks[index]
                    .open(|pages| decode_column(pages, rows, ty, ty, Form::Arrow));
                parts.push(ty.plain(&part.map_err(|Malformed(reason)| reason)?)?);
            }
            columns.push(concat(&Vec::<&dyn Array>::from_iter(
                parts.iter().map(|part| &**part),
            ))?);
        }
        Ok(RecordBatch::try_new(self.schema.to_arrow(), columns)?)
    }
}
