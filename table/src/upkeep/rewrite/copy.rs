//! Copies the blocks of old files into a new one, a few at a time, so that the memory taken does
//! not grow with the files' sizes.
//!
//! An old file's checksum is known only at its end, but always before the new file exists.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use xxhash_rust::xxh3::Xxh3Default;

use super::replacement::{FILES_READ_AT_ONCE, Replacement};
use crate::file::{Assembler, FileKey};
use crate::names::data_path;
use crate::store::Upload;
use crate::whole_file::{FilePart, seal_rows};
use crate::{BlockReader, DataFile, Keys, Result, Schema, Table, TableError, Timestamp};

/// The new file so far. It moves to a CPU thread for each step.
struct Copier {
    replacement: Arc<Replacement>,
    schema: Arc<Schema>,
    key: FileKey,
    assembler: Assembler,
}

impl Table {
    pub(super) async fn write_replacement(
        &self,
        keys: &Keys,
        replacement: &Arc<Replacement>,
        begun: Timestamp,
    ) -> Result<DataFile> {
        let env = self.env();
        let path = data_path(begun, env.host.unique_id(), Some(replacement.first_block()));
        let schema = self.schema_of(replacement.old[0].data())?;
        let copier = Copier {
            replacement: Arc::clone(replacement),
            key: FileKey::generate(keys, self.id(), &path),
            assembler: Assembler::new(path.clone(), &schema, &replacement.order),
            schema,
        };
        let mut upload = Upload::new(env, path, replacement.memory.step());
        let written = match self.fill(keys, copier, &mut upload).await {
            Ok(file) => upload.finish().await.map(|()| file),
            failure => failure,
        };
        upload.abandon().await;
        written
    }

    /// Writes the blocks, and then the footer.
    async fn fill(&self, keys: &Keys, copier: Copier, upload: &mut Upload<'_>) -> Result<DataFile> {
        let copier = match copier.replacement.damaged_file_reader.clone() {
            None => self.copy_files(keys, copier, upload).await?,
            Some(reader) => self.copy_readable_blocks(&reader, copier, upload).await?,
        };
        let finish = move || copier.assembler.finish(&copier.schema, &copier.key);
        let finished = self.env().compute(finish).await;
        let (footer, file) = finished.map_err(TableError::cannot_encode)?;
        upload.write(footer).await?;
        Ok(file)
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
            let encode = move || -> Result<_> {
                let group = seal_rows(&rows, &copier.schema, &copier.key, row_group)?;
                Ok((copier.assembler.add(group), copier))
            };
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
        upload: &mut Upload<'_>,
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
                    self.copy_blocks(copier, whole, index, blocks, upload)
                        .await?
                }
                None => self.copy_in_steps(keys, copier, index, upload).await?,
            };
        }
        Ok(copier)
    }

    async fn copy_in_steps(
        &self,
        keys: &Keys,
        mut copier: Copier,
        index: usize,
        upload: &mut Upload<'_>,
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
            copier = self
                .copy_blocks(copier, part, index, blocks, upload)
                .await?;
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
        upload: &mut Upload<'_>,
    ) -> Result<Copier> {
        let copy = move || -> Result<_> {
            let (replacement, mut copied) = (&copier.replacement, Vec::new());
            for block in &replacement.old[index].blocks[blocks] {
                let row_group = (block.id.0 - replacement.first_block().0) as u16;
                let holes = replacement.holes.get(&block.id);
                let group = source.copy(block, holes, row_group, &copier.schema, &copier.key)?;
                copied.push(copier.assembler.add(group));
            }
            Ok((copier, copied))
        };
        let (copier, copied) = self.env().compute(copy).await?;
        for bytes in copied {
            upload.write(bytes).await?;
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
