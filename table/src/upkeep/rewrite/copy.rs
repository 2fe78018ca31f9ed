//! Copies the blocks of old files into a new one, a few at a time, so that the memory taken does
//! not grow with the files' sizes.
//!
//! An old file's checksum is known only at its end, but always before the new file exists.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use xxhash_rust::xxh3::Xxh3Default;

use super::copier::Copier;
use super::edit::BlockValues;
use super::replacement::{FILES_READ_AT_ONCE, Replacement};
use crate::log::BlockEdit;
use crate::names::data_path;
use crate::store::Upload;
use crate::whole_file::FilePart;
use crate::{BlockId, BlockReader, DataFile, Keys, Result, Table, TableError, Timestamp};

/// Where the new file's bytes go, and where its new values come from.
struct Pipes<'a, 'b> {
    upload: Upload<'a>,
    values: BlockValues<'b>,
}

impl Table {
    pub(super) async fn write_replacement(
        &self,
        keys: &Keys,
        replacement: &Arc<Replacement>,
        values: BlockValues<'_>,
        begun: Timestamp,
    ) -> Result<(DataFile, BTreeMap<BlockId, BlockEdit>)> {
        let env = self.env();
        let path = data_path(begun, env.host.unique_id(), Some(replacement.first_block()));
        let copier = Copier::new(self, keys, replacement, &path)?;
        let upload = Upload::new(env, path, replacement.memory.step());
        let mut pipes = Pipes { upload, values };
        let written = match self.write_blocks(keys, copier, &mut pipes).await {
            Ok(file) => pipes.upload.finish().await.map(|()| file),
            failure => failure,
        };
        pipes.upload.abandon().await;
        written
    }

    /// Writes the blocks, and then the footer.
    async fn write_blocks(
        &self,
        keys: &Keys,
        copier: Copier,
        pipes: &mut Pipes<'_, '_>,
    ) -> Result<(DataFile, BTreeMap<BlockId, BlockEdit>)> {
        let copier = match copier.replacement.damaged_file_reader.clone() {
            None => self.copy_files(keys, copier, pipes).await?,
            Some(reader) => (self.copy_readable_blocks(&reader, copier, &mut pipes.upload)).await?,
        };
        let (footer, file, edits) = self.env().compute(move || copier.finish()).await?;
        pipes.upload.write(footer).await?;
        Ok((file, edits))
    }

    async fn copy_readable_blocks(
        &self,
        reader: &BlockReader,
        mut copier: Copier,
        upload: &mut Upload<'_>,
    ) -> Result<Copier> {
        let replacement = Arc::clone(&copier.replacement);
        for block in &replacement.old[0].blocks {
            let rows = match block.stored_rows() == 0 || replacement.holes.contains_key(&block.id) {
                true => RecordBatch::new_empty(copier.schema.to_arrow_stored()),
                false => self.read_rows(reader, block, &copier.schema).await?,
            };
            let row_group = block.row_group();
            let encode = move || -> Result<_> { Ok((copier.add_rows(&rows, row_group)?, copier)) };
            let bytes;
            (bytes, copier) = self.env().compute(encode).await?;
            upload.write(bytes).await?;
        }
        Ok(copier)
    }

    async fn copy_files(
        &self,
        keys: &Keys,
        mut copier: Copier,
        pipes: &mut Pipes<'_, '_>,
    ) -> Result<Copier> {
        let replacement = &Arc::clone(&copier.replacement);
        let reads = stream::iter(0..replacement.old.len()).map(|index| async move {
            let file = replacement.old[index].data();
            match file.bytes <= replacement.memory.small_file() {
                true => Ok((index, Some(self.read_whole(keys, file).await?))),
                false => Ok::<_, TableError>((index, None)),
            }
        });
        let mut reads = reads.buffered(FILES_READ_AT_ONCE);
        while let Some((index, whole)) = reads.try_next().await? {
            let blocks = 0..replacement.old[index].blocks.len();
            copier = match whole {
                Some(whole) => {
                    self.copy_blocks(copier, whole, index, blocks, pipes)
                        .await?
                }
                None => self.copy_in_steps(keys, copier, index, pipes).await?,
            };
        }
        Ok(copier)
    }

    async fn copy_in_steps(
        &self,
        keys: &Keys,
        mut copier: Copier,
        index: usize,
        pipes: &mut Pipes<'_, '_>,
    ) -> Result<Copier> {
        let replacement = Arc::clone(&copier.replacement);
        let (env, old) = (self.env(), &replacement.old[index]);
        let file = old.data();
        let footer = env.get_part(file, file.footer_range()).await?;
        let directory = Arc::new(self.directory_of(keys, file, &footer)?);
        let ends = (old.blocks.iter()).map(|block| directory.end_of(block.row_group));
        let ends = ends.collect::<Option<Vec<_>>>();
        let ends = ends.ok_or_else(|| env.damaged(&file.path, FilePart::OTHER_BLOCKS))?;

        let mut hasher = Box::new(Xxh3Default::new());
        for (blocks, range) in steps(&ends, file.bytes, replacement.memory.step()) {
            let bytes = env.get_part(file, range.clone()).await?;
            let hashed = bytes.clone();
            let hash = move || {
                hasher.update(&hashed);
                hasher
            };
            hasher = env.compute(hash).await;
            let (directory, shown_as) = (Arc::clone(&directory), env.locate(&file.path));
            let part = FilePart::new(bytes, range.start, directory, shown_as);
            copier = self.copy_blocks(copier, part, index, blocks, pipes).await?;
        }
        self.check_checksum(file, hasher.digest())?;
        Ok(copier)
    }

    /// Copies `blocks` of the old file at `index`, which `source` holds.
    async fn copy_blocks(
        &self,
        mut copier: Copier,
        source: FilePart,
        index: usize,
        blocks: Range<usize>,
        pipes: &mut Pipes<'_, '_>,
    ) -> Result<Copier> {
        // New values can be far larger than the old file, so one block's are held at a time.
        let is_edit = copier.replacement.edit.is_some();
        let at_once = if is_edit { 1 } else { blocks.len().max(1) };
        for first in blocks.clone().step_by(at_once) {
            let new = match is_edit {
                true => (pipes.values.try_next().await?).ok_or_else(|| {
                    TableError::Invalid("the new values end before the file does".into())
                })?,
                false => Vec::new(),
            };
            let source = source.clone();
            let copy = move || -> Result<_> {
                let replacement = Arc::clone(&copier.replacement);
                let blocks = replacement.old[index].blocks[first..][..at_once].iter();
                let copied = blocks.map(|block| copier.add_block(&source, block, &new));
                Ok((copied.collect::<Result<Vec<_>>>()?, copier))
            };
            let copied;
            (copied, copier) = self.env().compute(copy).await?;
            for bytes in copied {
                pipes.upload.write(bytes).await?;
            }
        }
        Ok(copier)
    }
}

/// Cuts a file whose blocks end at `ends` into runs of whole blocks, each within `step` bytes
/// unless it is one block. Together they cover every byte, for the checksum.
fn steps(ends: &[u64], file_bytes: u64, step: u64) -> Vec<(Range<usize>, Range<u64>)> {
    let (mut steps, mut first, mut start) = (Vec::new(), 0, 0);
    while first < ends.len() {
        let fitting = ends[first..].partition_point(|&end| end <= start + step);
        let after = first + fitting.max(1);
        let end = if after < ends.len() {
            ends[after - 1]
        } else {
            file_bytes
        };
        steps.push((first..after, start..end));
        (first, start) = (after, end);
    }
    steps
}
