//! Copies the row groups of old files into a new one, a few at a time, so that the memory taken does
//! not grow with the files' sizes.
//!
//! An old file's checksum is known only at its end, but always before the new file exists.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use xxhash_rust::xxh3::Xxh3Default;

use super::copier::{Copier, Step};
use super::edit::{BlockValues, NewValues};
use super::replacement::{FILES_READ_AT_ONCE, Replacement};
use crate::log::BlockEdit;
use crate::names::data_path;
use crate::store::Upload;
use crate::whole_file::FilePart;
use crate::{BlockId, BlockReader, DataFile, Keys, Result, Span, Table, TableError, Timestamp};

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
        for span in replacement.old[0].spans() {
            let is_lost = replacement.holes.range(span.ids()).next().is_some();
            let rows = match span.stored_rows() == 0 || is_lost {
                true => RecordBatch::new_empty(copier.schema().to_arrow_stored()),
                false => self.read_rows(reader, &span, copier.schema()).await?,
            };
            let encode = move || -> Result<_> { Ok((copier.add_rows(&span, &rows)?, copier)) };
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
            let spans = replacement.old[index].spans();
            copier = match whole {
                Some(whole) => self.copy_spans(copier, whole, &spans, pipes).await?,
                None => self.copy_in_steps(keys, copier, &spans, pipes).await?,
            };
        }
        Ok(copier)
    }

    /// Copies the old file whose row groups are `spans`.
    async fn copy_in_steps(
        &self,
        keys: &Keys,
        mut copier: Copier,
        spans: &[Span],
        pipes: &mut Pipes<'_, '_>,
    ) -> Result<Copier> {
        let (env, file) = (self.env(), &*spans[0].first().file);
        let footer = env.get_part(file, file.footer_range()).await?;
        let directory = Arc::new(self.directory_of(keys, file, &footer)?);
        let ends = spans.iter().map(|span| directory.locate(span)?.0.end());
        let ends = ends.collect::<Option<Vec<_>>>();
        let ends = ends.ok_or_else(|| env.damaged(&file.path, FilePart::OTHER_BLOCKS))?;

        let mut hasher = Box::new(Xxh3Default::new());
        for (run, range) in steps(&ends, file.bytes, copier.replacement.memory.step()) {
            let bytes = env.get_part(file, range.clone()).await?;
            let hashed = bytes.clone();
            let hash = move || {
                hasher.update(&hashed);
                hasher
            };
            hasher = env.compute(hash).await;
            let (directory, shown_as) = (Arc::clone(&directory), env.locate(&file.path));
            let part = FilePart::new(bytes, range.start, directory, shown_as);
            copier = self.copy_spans(copier, part, &spans[run], pipes).await?;
        }
        self.check_checksum(file, hasher.digest())?;
        Ok(copier)
    }

    /// Copies the old row groups `spans`, which `source` holds.
    async fn copy_spans(
        &self,
        mut copier: Copier,
        source: FilePart,
        spans: &[Span],
        pipes: &mut Pipes<'_, '_>,
    ) -> Result<Copier> {
        for span in spans {
            // New values can be far larger than the old file, so one row group's are held at a time.
            let new = match copier.replacement.edit {
                Some(_) => pipes.values_for(span).await?,
                None => Vec::new(),
            };
            let (source, span) = (source.clone(), span.clone());
            let add = move || -> Result<_> { Ok((copier.add(&source, &span, &new)?, copier)) };
            let mut step;
            (step, copier) = self.env().compute(add).await?;
            while let Step::Sealing = step {
                let seal = move || -> Result<_> { Ok((copier.seal_more()?, copier)) };
                (step, copier) = self.env().compute(seal).await?;
            }
            if let Step::Wrote(bytes) = step {
                pipes.upload.write(bytes).await?;
            }
        }
        Ok(copier)
    }
}

impl Pipes<'_, '_> {
    /// The new values of each block of `span`.
    async fn values_for(&mut self, span: &Span) -> Result<Vec<NewValues>> {
        let too_few = || TableError::Invalid("the new values end before the file does".into());
        let mut values = Vec::new();
        for _ in span.blocks() {
            values.push(self.values.try_next().await?.ok_or_else(too_few)?);
        }
        Ok(values)
    }
}

/// Cuts a file whose row groups end at `ends` into runs of whole ones, each within `step` bytes
/// unless it is one row group. Together they cover every byte, for the checksum.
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
