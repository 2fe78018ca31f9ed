//! The state that the commits add up to, and the rules a new commit must meet. No I/O.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::claims::{Claims, NEVER};
use super::index::PageRef;
use super::{Commit, Head, Identity, block_list, record};
use crate::block::is_zero;
use crate::{
    Block, BlockId, ColumnId, CommitNumber, Format, Position, Progress, Result, Schema, Section,
    SectionId, Source, StagedFile, TableError, Timestamp,
};

/// How much the table holds. Files that wait to be deleted do not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub files: u64,
    pub bytes: u64,
    /// The rows that can be read: all that were committed, less the erased and the expired.
    pub rows: u64,
    pub erased_rows: u64,
    pub expired_rows: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct State {
    pub table: Identity,
    /// As it was created or upgraded. It does not rise with `has_edits`.
    #[serde(default, skip_serializing_if = "Format::is_first")]
    format: Format,
    pub head: Head,
    pub head_id: Uuid,
    /// Indexed by version.
    pub schemas: Vec<Arc<Schema>>,
    pub sources: BTreeMap<String, Source>,
    pub claims: Claims,
    pub cutoff: Timestamp,
    pub usage: Usage,
    /// The last commit that moved or expired a block, or changed the index or the format. Work that
    /// was prepared from the blocks as they were is committed only if this is still the same.
    pub layout: CommitNumber,
    /// No file before this block will be merged again.
    pub settled: BlockId,
    /// The newest notice of expiry, and the commit that gave it.
    pub expiring: (CommitNumber, Position),
    /// The commit time of the newest block that has expired.
    pub expired_through: Option<Timestamp>,
    /// The commits whose discards have yet to be deleted, oldest first.
    pub discarding: VecDeque<(CommitNumber, Timestamp)>,
    /// For each section of the schema, the first block that it lacks.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub filled: BTreeMap<SectionId, BlockId>,
    /// The revision after the last erasure, amendment or repair, if `has_edits`. Derived values that
    /// were computed before it may be wrong. A rebuild does not count: its readers are rebuilt too.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub last_edit: u64,
    /// If `has_edits`, the revisions at which rows were last erased, and each column last changed.
    #[serde(default, skip_serializing_if = "is_zero")]
    last_erasure: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    revised: BTreeMap<ColumnId, u64>,
    /// Whether the table has ever had derived or amended columns.
    #[serde(default, skip_serializing_if = "is_zero")]
    has_edits: bool,
    /// The index covers the oldest blocks, and `recent` all the rest.
    pub(crate) index: Vec<PageRef>,
    #[serde(with = "block_list")]
    pub(crate) recent: VecDeque<Block>,
}

impl State {
    /// The state after commit 0, or `None` if `commit` creates no table.
    pub fn created_by(commit: &Commit) -> Option<Self> {
        let mut state = Self {
            table: commit.table.clone()?,
            format: commit.format.unwrap_or_default(),
            head: commit.head(),
            head_id: commit.id,
            schemas: vec![commit.schema.clone()?],
            sources: BTreeMap::new(),
            claims: Claims::default(),
            cutoff: Timestamp(0),
            usage: Usage::default(),
            layout: commit.number,
            settled: BlockId(0),
            expiring: Default::default(),
            expired_through: None,
            discarding: VecDeque::new(),
            filled: BTreeMap::new(),
            last_edit: 0,
            last_erasure: 0,
            revised: BTreeMap::new(),
            has_edits: false,
            index: Vec::new(),
            recent: VecDeque::new(),
        };
        state.apply_fills(commit);
        Some(state)
    }

    pub fn encode(&self) -> Bytes {
        record::encode_as(self, self.format())
    }

    /// What a program must know to read the whole table.
    pub fn format(&self) -> Format {
        self.format.of_record(self.has_edits)
    }

    /// The least that any new record has.
    pub fn least_format(&self) -> Format {
        self.format
    }

    pub fn schema(&self) -> &Arc<Schema> {
        &self.schemas[self.head.schema_version as usize]
    }

    /// The section that is furthest behind the head, if any is, and the first block that it lacks.
    pub fn first_underived(&self) -> Option<(&Section, BlockId)> {
        let sections = self.schema().derived.iter();
        let marks = sections.filter_map(|section| Some((section, *self.filled.get(&section.id)?)));
        (marks.min_by_key(|&(_, block)| block)).filter(|&(_, block)| block < self.head.next_block)
    }

    /// The revision at which rows were last erased, or any of `columns` last changed.
    pub fn revision_for(&self, columns: impl Iterator<Item = ColumnId>) -> u64 {
        if !self.has_edits {
            return self.head.revision;
        }
        let revisions = columns.filter_map(|id| self.revised.get(&id).copied());
        revisions.fold(self.last_erasure, u64::max)
    }

    /// The next commit, with no changes yet.
    pub(crate) fn draft(&self, id: Uuid, now: Timestamp) -> Commit {
        Commit {
            number: self.head.commit.next(),
            id,
            parent: self.head_id,
            time: now.max(Timestamp(self.head.time.0 + 1)),
            first_block: self.head.next_block,
            first_position: self.head.next_position,
            schema_version: self.head.schema_version,
            oldest_block: self.head.oldest_block,
            oldest_position: self.head.oldest_position,
            revision: self.head.revision,
            ..Commit::default()
        }
    }

    pub(crate) fn has_recent_file(&self, staged: &StagedFile) -> bool {
        let newest_first = self.recent.iter().rev();
        (newest_first.take_while(|block| block.commit_time >= staged.begun))
            .any(|block| block.origin == staged.file.checksum)
    }

    pub fn check_cutoff(&self, path: &str, begun: Timestamp) -> Result<()> {
        if begun < self.cutoff {
            return Err(TableError::Conflict(format!(
                "{path} was begun before the sweep of {}, which may have deleted it",
                self.cutoff
            )));
        }
        Ok(())
    }

    pub(crate) fn check_file(&self, staged: &StagedFile) -> Result<()> {
        let path = staged.path();
        self.check_cutoff(path, staged.begun)?;
        if self.has_recent_file(staged) {
            return Err(TableError::Conflict(format!("{path} is already committed")));
        }
        Ok(())
    }

    pub(crate) fn check_progress(&self, progress: &Progress) -> Result<()> {
        for (name, range) in &progress.offsets {
            if let Some(source) = self.sources.get(name)
                && source.offset != range.start
            {
                return Err(TableError::Conflict(format!(
                    "it continues {name} from offset {}, but the table is at {}",
                    range.start, source.offset
                )));
            }
        }
        let mut claims = progress.claims.iter().chain(&progress.permanent_claims);
        if claims.any(|(&key, numbers)| self.claims.overlaps(key, numbers)) {
            return Err(TableError::Conflict(
                "another writer has committed some of the same rows".into(),
            ));
        }
        Ok(())
    }

    /// Applies the commit after the head.
    pub fn apply(&mut self, commit: &Commit) {
        self.apply_fills(commit);
        self.head = commit.head();
        self.head_id = commit.id;
        self.schemas.extend(commit.schema.clone());
        self.cutoff = self.cutoff.max(commit.cutoff.unwrap_or_default());

        let progress = &commit.progress;
        for (name, range) in &progress.offsets {
            self.sources.entry(name.clone()).or_default().offset = range.end;
        }
        for (name, note) in &progress.notes {
            self.sources.entry(name.clone()).or_default().note = Some(note.clone());
        }
        self.claims.expire(commit.time);
        let expiry = commit.claims_expire.unwrap_or(NEVER);
        self.claims.add(&progress.claims, expiry);
        self.claims.add(&progress.permanent_claims, NEVER);

        self.recent.extend(commit.blocks());
        for file in &commit.files {
            self.usage.files += 1;
            self.usage.bytes += file.bytes();
            self.usage.rows += file.rows();
        }
        self.apply_upkeep(commit);
    }

    /// Call it before the head moves.
    fn apply_fills(&mut self, commit: &Commit) {
        if !self.has_edits && commit.has_edits() {
            (self.has_edits, self.last_erasure) = (true, self.head.revision);
        }
        if self.has_edits && commit.revision > self.head.revision {
            self.apply_revision(commit);
        }
        if let Some(schema) = &commit.schema {
            let mark = |id| self.filled.get(&id).copied().unwrap_or(commit.oldest_block);
            let sections = schema.derived.iter().map(|section| section.id);
            self.filled = sections.map(|id| (id, mark(id))).collect();
        }
        if let Some(rewrite) = &commit.rewrite {
            let end = rewrite.blocks().end;
            (self.filled).extend(rewrite.filled.iter().map(|&section| (section, end)));
        }
    }

    fn apply_revision(&mut self, commit: &Commit) {
        let revision = commit.revision;
        if let Some(schema) = &commit.schema {
            let rebuilt = (schema.derived.iter()).filter(|new| !self.filled.contains_key(&new.id));
            let columns = rebuilt.flat_map(Section::column_ids);
            return self.revised.extend(columns.map(|id| (id, revision)));
        }
        let rewrite = commit.rewrite.as_ref();
        if rewrite.is_none_or(|rewrite| rewrite.filled.is_empty()) {
            self.last_edit = revision;
        }
        if rewrite.is_some_and(|rewrite| rewrite.erased_rows > 0) {
            self.last_erasure = revision;
        }
        for edit in rewrite.iter().flat_map(|rewrite| rewrite.edits.values()) {
            (self.revised).extend(edit.revised.iter().map(|&id| (id, revision)));
        }
    }

    fn apply_upkeep(&mut self, commit: &Commit) {
        if let Some(format) = commit.format {
            // Files that were merged for good can now be regrouped, and merged further.
            (self.format, self.layout, self.settled) = (format, commit.number, BlockId(0));
        }
        if let Some(index) = &commit.index {
            self.index.clone_from(index);
        }
        if let Some(rewrite) = &commit.rewrite {
            self.recent
                .iter_mut()
                .for_each(|block| rewrite.apply(block));
            self.settled = self.settled.max(rewrite.settled);
            self.usage.files += 1;
            self.usage.bytes += rewrite.file.bytes;
            self.usage.erased_rows += rewrite.erased_rows;
            self.usage
                .free(rewrite.old_files, rewrite.old_bytes, rewrite.erased_rows);
        }
        if let Some(expiry) = &commit.expiry {
            self.index
                .retain(|page| page.end_block > commit.oldest_block);
            self.expired_through = Some(expiry.through);
            // A writer that repeats its commit could no longer find its file among the blocks.
            self.cutoff = self.cutoff.max(Timestamp(expiry.through.0 + 1));
            self.usage.expired_rows += expiry.rows;
            self.usage.free(expiry.files, expiry.bytes, expiry.rows);
        }
        if commit.index.is_some() || commit.rewrite.is_some() || commit.expiry.is_some() {
            self.layout = commit.number;
            let first = (self.index.last()).map_or(commit.oldest_block, |page| page.end_block);
            self.recent.retain(|block| block.id >= first);
        }
        if let Some(position) = commit.expiring {
            self.expiring = (commit.number, position);
        }
        if let Some(deleted) = commit.deleted_through {
            self.discarding.retain(|&(number, _)| number > deleted);
        }
        if !commit.discards.is_empty() {
            self.discarding.push_back((commit.number, commit.time));
        }
    }
}

impl Usage {
    fn free(&mut self, files: u64, bytes: u64, rows: u64) {
        self.files = self.files.saturating_sub(files);
        self.bytes = self.bytes.saturating_sub(bytes);
        self.rows = self.rows.saturating_sub(rows);
    }
}
