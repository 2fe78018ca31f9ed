//! The state that the commits add up to, and the rules a new commit must meet. No I/O.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::claims::{Claims, NEVER};
use super::index::PageRef;
use super::{Commit, Identity};
use crate::{
    Block, BlockId, ColumnId, CommitNumber, Position, Progress, Result, Schema, Source, StagedFile,
    TableError, Timestamp,
};

/// The end of the table as of one commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub commit: CommitNumber,
    /// The commit's time. Every later commit has a later one.
    pub time: Timestamp,
    pub next_block: BlockId,
    pub next_position: Position,
    pub schema_version: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct State {
    pub table: Identity,
    pub head: Head,
    pub head_id: Uuid,
    /// Indexed by version.
    pub schemas: Vec<Arc<Schema>>,
    pub sources: BTreeMap<String, Source>,
    pub claims: Claims,
    pub cutoff: Timestamp,
    /// The index pages cover the oldest blocks, and `recent` all the rest.
    pub(super) pages: Vec<PageRef>,
    pub(super) recent: VecDeque<Block>,
}

impl State {
    /// The state after commit 0, or `None` if `commit` creates no table.
    pub fn created_by(commit: &Commit) -> Option<Self> {
        Some(Self {
            table: commit.table.clone()?,
            head: commit.head(),
            head_id: commit.id,
            schemas: vec![commit.schema.clone()?],
            sources: BTreeMap::new(),
            claims: Claims::default(),
            cutoff: Timestamp(0),
            pages: Vec::new(),
            recent: VecDeque::new(),
        })
    }

    pub fn schema(&self) -> &Arc<Schema> {
        &self.schemas[self.head.schema_version as usize]
    }

    pub fn first_unused_column_id(&self) -> ColumnId {
        let columns = self.schemas.iter().flat_map(|schema| &schema.columns);
        ColumnId(columns.map(|column| column.id.0).max().unwrap_or(0) + 1)
    }

    /// The next commit, with no changes yet.
    pub(super) fn draft(&self, id: Uuid, now: Timestamp) -> Commit {
        Commit {
            number: self.head.commit.next(),
            id,
            parent: self.head_id,
            time: now.max(Timestamp(self.head.time.0 + 1)),
            first_block: self.head.next_block,
            first_position: self.head.next_position,
            schema_version: self.head.schema_version,
            ..Commit::default()
        }
    }

    /// Whether `pages` begin where the index ends, as they do unless another writer extended it.
    pub(super) fn is_continued_by(&self, pages: &[PageRef]) -> bool {
        pages.first().map(|page| page.first_block) == self.recent.front().map(|block| block.id)
    }

    pub(super) fn has_recent_file(&self, staged: &StagedFile) -> bool {
        self.recent.iter().any(|block| block.file == staged.file)
    }

    pub(super) fn check_file(&self, staged: &StagedFile) -> Result<()> {
        let path = staged.path();
        if staged.begun < self.cutoff {
            return Err(TableError::Conflict(format!(
                "{path} was begun before the sweep of {}, which may have deleted it",
                self.cutoff
            )));
        }
        if self.has_recent_file(staged) {
            return Err(TableError::Conflict(format!("{path} is already committed")));
        }
        Ok(())
    }

    pub(super) fn check_progress(&self, progress: &Progress) -> Result<()> {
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
        for page in &commit.index_pages {
            self.recent.retain(|block| block.id >= page.end_block);
            self.pages.push(*page);
        }
    }
}
