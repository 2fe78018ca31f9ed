//! Which files to merge. No I/O.
//!
//! Consecutive small files gather in a group until the next would not fit; the group is then
//! merged. The last group is still growing, so only its newer files are merged, and only once
//! together they outweigh the one before. A row is thus copied a few times, not at every pass, and is
//! encoded again only until its row group is full.
//!
//! Row groups are never split, so two of 40,000 rows would stay apart for good. To fill them instead,
//! the files of one row group are merged as soon as the next file does not fit into it, and are not
//! merged with newer ones until those have filled a row group too.

use std::time::Duration;

use super::UpkeepConfig;
use super::packing::Packing;
use crate::{BlockId, TableFile};

/// Bounds the commit, which lists them.
const MOST_FILES: usize = 2048;
const MOST_ROW_GROUPS: usize = 2048;
/// Bounds the listing of a file, and the index pages that its rewrite replaces.
const MOST_BLOCKS: usize = 8192;
/// Bounds the footer, which has an entry for each column of each row group.
const MOST_CHUNKS: usize = 65_536;
const LONGEST_SPAN: Duration = Duration::from_secs(24 * 60 * 60);
/// Files expire whole, so a merged one covers no more than this part of what is retained.
const FILES_PER_RETENTION: u32 = 8;
const FEWEST_IN_A_GROWING_MERGE: usize = 4;

pub(super) struct Group {
    pub files: Vec<TableFile>,
    /// For each file, whether its first row group would join the one before.
    joins: Vec<bool>,
    bytes: u64,
    blocks: usize,
    /// `None` if the table's format has no row group of several blocks.
    packing: Option<Packing>,
    most_bytes: u64,
    most_chunks: usize,
    longest_span: Duration,
}

impl Group {
    /// `most_chunks` is how many there is memory for.
    pub fn new(config: &UpkeepConfig, most_chunks: usize, packing: Option<Packing>) -> Self {
        let retained_bytes = config.retain_size.map_or(u64::MAX, |size| size.0);
        let retained_span = config.retain_age.map_or(Duration::MAX, |age| age.0);
        Self {
            files: Vec::new(),
            joins: Vec::new(),
            bytes: 0,
            blocks: 0,
            packing,
            most_bytes: (config.file_size.0).min(retained_bytes / u64::from(FILES_PER_RETENTION)),
            most_chunks: most_chunks.min(MOST_CHUNKS),
            longest_span: LONGEST_SPAN.min(retained_span / FILES_PER_RETENTION),
        }
    }

    /// Whether `file`, which has `columns` columns, may be merged with the files so far.
    pub fn has_room_for(&self, file: &TableFile, columns: usize) -> bool {
        let (Some(first), Some(last)) = (self.files.first(), self.files.last()) else {
            return true;
        };
        let is_small = |file: &TableFile| file.bytes() <= self.most_bytes / 2;
        let span = file.last().commit_time.since(first.first().commit_time);
        let blocks = self.blocks + file.blocks.len();
        let row_groups = (self.packing).map_or(blocks, |packing| packing.with(file).row_groups());
        last.end_block() == file.first().id
            && first.schema_version() == file.schema_version()
            && first.data().later == file.data().later
            && is_small(file)
            && self.bytes + file.bytes() <= self.most_bytes
            && self.files.len() < MOST_FILES
            && blocks <= MOST_BLOCKS
            && row_groups <= MOST_ROW_GROUPS.min(self.most_chunks / columns)
            && span <= self.longest_span
            && is_small(first)
    }

    /// Whether `file` is kept out only until its derived columns are filled. No section lacked a
    /// block before `underived`.
    pub fn awaits_fill_of(&self, file: &TableFile, underived: BlockId) -> bool {
        let sections = &file.data().later.sections;
        file.first().id >= underived
            && (self.files.last()).is_some_and(|last| last.data().later.sections != *sections)
    }

    pub fn push(&mut self, file: TableFile) {
        self.bytes += file.bytes();
        self.blocks += file.blocks.len();
        let joins = self
            .packing
            .is_some_and(|packing| packing.would_join(&file));
        self.joins.push(joins);
        self.packing = self.packing.map(|packing| packing.with(&file));
        self.files.push(file);
    }

    /// The files to merge now, if more may yet join them.
    pub fn worth_merging_early(mut self) -> Vec<TableFile> {
        let last_border = self.joins.iter().rposition(|&joins| !joins);
        let growing = last_border.filter(|_| self.packing.is_some()).unwrap_or(0);
        let newest = self.files.split_off(growing);
        let unjoined = self.joins[..growing]
            .iter()
            .skip(1)
            .position(|&joins| joins);
        let (mut files, first) = match unjoined.into_iter().chain(outweighed(&self.files)).min() {
            Some(first) => (self.files, first),
            None => {
                let first = outweighed(&newest).unwrap_or(newest.len());
                (newest, first)
            }
        };
        files.split_off(first)
    }
}

/// The first of `files` that is no larger than those after it together, if that makes enough of them.
fn outweighed(files: &[TableFile]) -> Option<usize> {
    let mut later: u64 = files.iter().map(TableFile::bytes).sum();
    let first = files.iter().position(|file| {
        later -= file.bytes();
        file.bytes() <= later
    });
    first.filter(|first| files.len() - first >= FEWEST_IN_A_GROWING_MERGE)
}
