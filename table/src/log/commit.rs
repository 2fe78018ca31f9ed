//! One commit: its place in the log and the changes it makes, all or none.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::index::PageRef;
use super::{Expiry, Rewrite, record};
use crate::block::is_zero;
use crate::{
    Block, BlockId, CommitNumber, Environment, Format, Position, Progress, RangeSet, Result,
    Schema, StagedFile, TableId, Timestamp,
};

pub(crate) const LOG: &str = "log";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Commit {
    pub number: CommitNumber,
    /// Lets a writer recognise its own commit after a write that reported failure.
    pub id: Uuid,
    /// The previous commit's id.
    pub(crate) parent: Uuid,
    pub time: Timestamp,
    pub first_block: BlockId,
    pub first_position: Position,
    pub schema_version: u32,
    /// These three are as in the [`Head`] after this commit.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) oldest_block: BlockId,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) oldest_position: Position,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) revision: u64,

    /// Only in commit 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) table: Option<Identity>,
    /// The table's format from here on, in commit 0 and in an upgrade.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Arc<Schema>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<StagedFile>,
    #[serde(default, skip_serializing_if = "Progress::is_empty")]
    pub progress: Progress,
    /// When `progress.claims` are forgotten. It is stored so that replay needs no config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) claims_expire: Option<Timestamp>,
    /// From here on, files begun before this time are refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cutoff: Option<Timestamp>,
    /// The index's top pages from here on, already written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) index: Option<Vec<PageRef>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rewrite: Option<Rewrite>,
    /// Gives notice that the rows before this position are about to expire. Zero withdraws it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) expiring: Option<Position>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expiry: Option<Expiry>,
    /// Files and pages that the table no longer uses, to be deleted when readers are done.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) discards: Vec<String>,
    /// The discards of the commits up to this one have been deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) deleted_through: Option<CommitNumber>,
}

/// The end of the table as of one commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub commit: CommitNumber,
    /// The commit's time. Every later commit has a later one.
    pub time: Timestamp,
    pub next_block: BlockId,
    pub next_position: Position,
    pub schema_version: u32,
    /// All before this block, which begins at `oldest_position`, have expired.
    pub oldest_block: BlockId,
    pub oldest_position: Position,
    /// Rises with each commit that erases rows or changes stored values.
    pub revision: u64,
}

/// What is fixed when a table is created.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub id: TableId,
    pub name: String,
    pub event_time: Option<String>,
    /// The keys' public ids, to tell a wrong key file from damage.
    pub identity_key: String,
    pub master_key: String,
}

impl Commit {
    /// The positions of the rows that this commit added.
    pub fn positions(&self) -> Range<Position> {
        let rows: u64 = self.files.iter().map(StagedFile::rows).sum();
        self.first_position..Position(self.first_position.0 + rows)
    }

    /// Whether it changes no row, file, schema, format or source, and so shows only that time has passed.
    pub fn is_heartbeat(&self) -> bool {
        let progress = &self.progress;
        self.files.is_empty()
            && self.schema.is_none()
            && self.format.is_none()
            && self.cutoff.is_none()
            && self.rewrite.is_none()
            && self.expiry.is_none()
            && progress
                .offsets
                .values()
                .all(|range| range.start == range.end)
            && progress.claims.is_empty()
            && progress.permanent_claims.is_empty()
    }

    /// Whether it has to do with derived or amended columns, which format 1 lacks.
    pub(crate) fn has_edits(&self) -> bool {
        (self.schema.as_ref()).is_some_and(|schema| !schema.derived.is_empty())
            || (self.rewrite.as_ref()).is_some_and(Rewrite::has_edits)
    }

    /// As it is stored in a table that had `format` before it.
    pub(crate) fn encode(&self, format: Format) -> Bytes {
        let format = self.format.unwrap_or(format);
        record::encode_as(self, format.of_record(self.has_edits()))
    }

    /// The table's head just after this commit.
    pub fn head(&self) -> Head {
        let blocks: usize = self.files.iter().map(|file| file.blocks.len()).sum();
        Head {
            commit: self.number,
            time: self.time,
            next_block: BlockId(self.first_block.0 + blocks as u64),
            next_position: self.positions().end,
            schema_version: self.schema_version,
            oldest_block: self.oldest_block,
            oldest_position: self.oldest_position,
            revision: self.revision,
        }
    }

    pub(crate) fn blocks(&self) -> Vec<Block> {
        let mut blocks: Vec<Block> = Vec::new();
        for staged in &self.files {
            for (place, summary) in (0..).zip(&staged.blocks) {
                blocks.push(Block {
                    id: BlockId(self.first_block.0 + blocks.len() as u64),
                    first: blocks.last().map_or(self.first_position, Block::end),
                    rows: summary.rows,
                    commit_time: self.time,
                    decoded_bytes: summary.decoded_bytes,
                    accept_times: summary.accept_times,
                    event_times: summary.event_times,
                    revision: 0,
                    edits: Default::default(),
                    holes: RangeSet::default(),
                    origin: staged.file.checksum,
                    file: staged.file.clone(),
                    place,
                });
            }
        }
        blocks
    }
}

impl CommitNumber {
    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }

    pub(crate) fn path(self) -> String {
        self.path_in(LOG)
    }

    pub(crate) fn path_in(self, folder: &str) -> String {
        format!("{folder}/{:020}.json", self.0)
    }
}

/// The numbers of the records in `folder`, in order.
pub(crate) async fn list_numbers(env: &Environment, folder: &str) -> Result<Vec<CommitNumber>> {
    let number_of = |path: &String| {
        let name = path.rsplit('/').next()?.strip_suffix(".json")?;
        let number = CommitNumber(name.parse().ok()?);
        (number.path_in(folder) == *path).then_some(number)
    };
    Ok(env
        .list(folder)
        .await?
        .iter()
        .filter_map(number_of)
        .collect())
}

pub(crate) async fn read_commit(env: &Environment, number: CommitNumber) -> Result<Option<Commit>> {
    match record::read::<Commit>(env, &number.path()).await? {
        Some(commit) if commit.number != number => {
            Err(env.damaged(&number.path(), format!("it holds commit {}", commit.number)))
        }
        found => Ok(found),
    }
}
