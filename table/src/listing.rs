//! The table as a list of files.

use std::collections::{BTreeMap, BTreeSet};

use futures::{Stream, stream};
use xxhash_rust::xxh3::xxh3_64;

use crate::encoding::Input;
use crate::table::Target;
use crate::{Block, BlockId, DataFile, FooterKey, Head, Keys, Result, Span, Table, TableError};

/// Past this, reading the index costs less than reading the commits.
const MOST_COMMITS_SEARCHED: u64 = 256;

/// A file that the table uses, with its blocks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableFile {
    /// In order, and never empty.
    pub blocks: Vec<Block>,
}

impl TableFile {
    /// The path within the store.
    pub fn path(&self) -> &str {
        &self.data().path
    }

    pub fn bytes(&self) -> u64 {
        self.data().bytes
    }

    pub fn schema_version(&self) -> u32 {
        self.data().schema_version
    }

    /// The rows in the listed blocks that have not been erased.
    pub fn rows(&self) -> u64 {
        (self.blocks.iter().map(|b| u64::from(b.stored_rows()))).sum()
    }

    /// The listed blocks, by row group.
    pub fn spans(&self) -> Vec<Span> {
        Span::cut(self.blocks.iter().cloned())
    }

    /// The same, borrowed.
    pub(crate) fn row_groups(&self) -> impl Iterator<Item = &[Block]> {
        self.blocks.chunk_by(Block::adjoins)
    }

    pub(crate) fn data(&self) -> &DataFile {
        &self.first().file
    }

    pub fn first(&self) -> &Block {
        &self.blocks[0]
    }

    pub fn last(&self) -> &Block {
        &self.blocks[self.blocks.len() - 1]
    }

    pub fn end_block(&self) -> BlockId {
        BlockId(self.last().id.0 + 1)
    }
}

impl Table {
    /// The files that hold the unexpired blocks before `end`, in position order.
    ///
    /// Each block is listed once. A file may have blocks that are not listed with it: those
    /// from `end` on, and those that were merged into it after they had been listed.
    pub fn files(&self, end: BlockId) -> impl Stream<Item = Result<TableFile>> + Send + use<> {
        stream::try_unfold((self.clone(), None), move |(table, next)| async move {
            let from = next.unwrap_or_default();
            let file = if from < end {
                table.file_from(from).await?
            } else {
                None
            };
            let head = table.head();
            if next.is_some() && from < head.oldest_block.min(end) {
                let oldest = head.oldest_position;
                return Err(TableError::Expired { oldest });
            }
            let Some(mut file) = file else {
                return Ok(None);
            };
            let next = Some(file.end_block());
            file.blocks.retain(|block| (from..end).contains(&block.id));
            Ok((!file.blocks.is_empty()).then_some((file, (table, next))))
        })
    }

    /// Unwraps the key of `file`, for a reader that is not ours.
    pub async fn footer_key(&self, keys: &Keys, file: &TableFile) -> Result<FooterKey> {
        let (env, data) = (self.env(), file.data());
        let range = [data.footer_range()];
        let footer = env.get_ranges(&data.path, data.bytes, &range).await?;
        let mut after_directory = Input(&footer[0]);
        if xxh3_64(&footer[0]) != data.footer_checksum || after_directory.length_prefixed().is_err()
        {
            return Err(env.damaged(&data.path, "its footer was altered, or is another file's"));
        }
        Ok(FooterKey::read(&mut after_directory, keys, self.id(), &data.path)?.0)
    }

    /// How many of the table's files each master key opens. The log itself needs no key.
    pub async fn master_keys_in_use(&self) -> Result<BTreeMap<String, u64>> {
        self.catch_up().await?;
        let (mut counts, mut last) = (BTreeMap::new(), None);
        self.visit_blocks(Target::Block(BlockId(0)), |block| {
            if last.replace(block.file.checksum) != Some(block.file.checksum) {
                *counts.entry(block.master_key().to_owned()).or_default() += 1;
            }
            true
        })
        .await?;
        Ok(counts)
    }

    /// The blocks that have lost rows, or had values changed, since `earlier`, as they now are.
    pub async fn blocks_revised_since(&self, earlier: &Head) -> Result<Vec<Block>> {
        let (head, mut revised) = (self.head(), Vec::new());
        if head.revision <= earlier.revision {
            return Ok(revised);
        }
        let mut note = |block: &Block| {
            revised.extend((block.latest_revision() > earlier.revision).then(|| block.clone()));
            true
        };
        let missed = head.commit.0.saturating_sub(earlier.commit.0);
        let commits = match missed <= MOST_COMMITS_SEARCHED {
            true => (self.commits(earlier.commit.next()..head.commit.next())).await?,
            false => Vec::new(),
        };
        if commits.len() as u64 != missed {
            (self.visit_blocks(Target::Block(BlockId(0)), note)).await?;
            return Ok(revised);
        }
        let rewrites = commits.iter().filter_map(|commit| commit.rewrite.as_ref());
        for id in BTreeSet::from_iter(rewrites.flat_map(|rewrite| rewrite.revised_blocks())) {
            match self.blocks(id, 1).await {
                Err(TableError::Expired { .. }) => {}
                found => found?.iter().for_each(|block| _ = note(block)),
            }
        }
        Ok(revised)
    }

    /// The whole of the file that holds block `id`, or of the oldest if that has expired.
    pub async fn file_from(&self, id: BlockId) -> Result<Option<TableFile>> {
        loop {
            let layout = self.state().layout;
            let Some(block) = self.search_unexpired(Target::Block(id), 1).await?.pop() else {
                return Ok(None);
            };
            let first = block.first_in_file();
            let blocks = match self.blocks(first, block.file.blocks.into()).await {
                Err(TableError::Expired { .. }) => Vec::new(),
                outcome => outcome?,
            };
            if !blocks.is_empty() && blocks.iter().all(|other| other.file == block.file) {
                return Ok(Some(TableFile { blocks }));
            }
            if self.state().layout == layout {
                return Err(
                    (self.env()).damaged(block.file(), "its blocks are not those in the log")
                );
            }
        }
    }
}
