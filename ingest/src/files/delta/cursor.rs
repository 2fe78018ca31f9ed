//! How far a table has read a Delta table. It is kept in the table's own log, as an offset, so of
//! two importers that take the same step only one can move it.
//!
//! It moves only after a step's rows are committed. Taking a step again adds nothing, since the
//! rows are claimed.

use std::sync::Arc;

use headrace_table::{Keys, Position, Progress, RangeSet, Table, TableError};

use super::actions::{Commit, Version};
use crate::files::data_set::DataSet;
use crate::files::retries::with_retries;
use crate::files::{FileError, claim_key, order};

/// The source whose offset is the table's next position when it first read any Delta table.
const FIRST_IMPORT: &str = "delta";

/// What is to be done next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cursor {
    /// Load all the files of this version.
    Snapshot(Version),
    /// Take this commit, once there is one.
    Commit(Version),
    /// Add this commit's new rows. Those that it took out are erased, and erasing by their keys
    /// again would hit the rows that replace them.
    Erased(Version),
}

impl Cursor {
    const KINDS: u64 = 4;

    pub fn version(self) -> Version {
        let (Self::Snapshot(version) | Self::Commit(version) | Self::Erased(version)) = self;
        version
    }

    /// The latest version that the Delta table is known to have had.
    pub fn last_version_seen(self) -> Option<Version> {
        match self {
            Self::Commit(next) => next.checked_sub(1),
            Self::Snapshot(version) | Self::Erased(version) => Some(version),
        }
    }

    fn to_offset(self) -> u64 {
        let kind = match self {
            Self::Snapshot(_) => 1,
            Self::Commit(_) => 2,
            Self::Erased(_) => 3,
        };
        self.version()
            .saturating_mul(Self::KINDS)
            .saturating_add(kind)
    }

    fn from_offset(offset: u64) -> Self {
        let version = offset / Self::KINDS;
        match offset % Self::KINDS {
            1 => Self::Snapshot(version),
            2 => Self::Commit(version),
            _ => Self::Erased(version),
        }
    }
}

/// What the table's log records of the Delta tables at one location. It names them by keyed hashes.
#[derive(Clone)]
pub(super) struct Ledger {
    pub table: Table,
    pub keys: Arc<Keys>,
    /// The source whose note says which Delta table was last read at the location.
    location: String,
}

/// A change of the cursor.
pub(super) struct Move {
    pub from: Option<Cursor>,
    pub to: Cursor,
    /// The [digest](Commit::digest) of the last commit that is taken by then, if it is known.
    pub last_commit: Option<[u8; 32]>,
    /// Files that nobody may load from now on. The move fails if somebody has begun to.
    pub closed: Vec<[u8; 32]>,
}

impl Move {
    pub fn new(from: Option<Cursor>, to: Cursor) -> Self {
        Self {
            from,
            to,
            last_commit: None,
            closed: Vec::new(),
        }
    }
}

impl Ledger {
    pub fn new(table: &Table, keys: &Arc<Keys>, set: &DataSet) -> Self {
        Self {
            location: format!("delta-at/{}", name(keys, set.url().as_str().as_bytes())),
            table: table.clone(),
            keys: keys.clone(),
        }
    }

    pub async fn refresh(&self) -> Result<(), FileError> {
        Ok(with_retries(|| self.table.refresh()).await.map(drop)?)
    }

    pub fn cursor(&self, table_id: &str) -> Option<Cursor> {
        let offset = self.table.offset(&self.source(table_id));
        offset.map(Cursor::from_offset)
    }

    /// No row before this came through a Delta log.
    pub fn first_import(&self) -> Position {
        let position = self.table.offset(FIRST_IMPORT).map(Position);
        position.unwrap_or(self.table.head().next_position)
    }

    /// Whether any Delta table has been read at this location.
    pub fn knows_location(&self) -> bool {
        self.note(&self.location).is_some()
    }

    /// Whether the last commit that was taken is known, and is not `commit`.
    pub fn contradicts(&self, table_id: &str, commit: &Commit) -> bool {
        let taken = self.note(&self.source(table_id));
        taken.is_some_and(|taken| taken != name(&self.keys, &commit.digest()))
    }

    pub fn has_begun(&self, id: &[u8; 32]) -> bool {
        !self.table.claimed(claim_key(&self.keys, id)).is_empty()
    }

    /// Whether the table has all of a file's `rows`, so that the file need not be read, or exist.
    pub fn has_all(&self, id: &[u8; 32], rows: Option<u64>) -> bool {
        let claimed = self.table.claimed(claim_key(&self.keys, id)).len();
        rows.is_some_and(|rows| claimed >= rows)
            && order::owed_rows(&self.table, &self.keys, id).is_empty()
    }

    /// Does nothing if somebody else has moved the cursor first, so read it again afterwards.
    pub async fn record(&self, table_id: &str, step: Move) -> Result<(), FileError> {
        let source = self.source(table_id);
        let last_commit = (step.last_commit).map(|digest| name(&self.keys, &digest));
        let mut progress = Progress::default();
        // No cursor has the offset 0, so that stands for none.
        let from = step.from.map_or(0, Cursor::to_offset);
        (progress.offsets).insert(source.clone(), from..step.to.to_offset());
        (progress.notes).insert(self.location.clone(), source.clone());
        (progress.notes).insert(source, last_commit.unwrap_or_default());
        if self.table.offset(FIRST_IMPORT).is_none() {
            (progress.offsets).insert(FIRST_IMPORT.into(), 0..self.first_import().0);
        }
        for id in &step.closed {
            let key = claim_key(&self.keys, id).into();
            (progress.permanent_claims).insert(key, RangeSet::from(0..u64::MAX));
        }
        self.commit(progress).await
    }

    pub async fn forget_location(&self) -> Result<(), FileError> {
        let mut progress = Progress::default();
        (progress.notes).insert(self.location.clone(), String::new());
        self.commit(progress).await
    }

    async fn commit(&self, progress: Progress) -> Result<(), FileError> {
        match with_retries(|| self.table.commit(Vec::new(), progress.clone())).await {
            Ok(_) | Err(TableError::Conflict(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn source(&self, table_id: &str) -> String {
        format!("delta/{}", name(&self.keys, table_id.as_bytes()))
    }

    fn note(&self, source: &str) -> Option<String> {
        let note = self.table.sources().remove(source)?.note;
        note.filter(|note| !note.is_empty())
    }
}

fn name(keys: &Keys, bytes: &[u8]) -> String {
    hex::encode(&keys.keyed_hash("delta", bytes)[..16])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_offsets_keep_their_meaning() {
        use Cursor::{Commit, Erased, Snapshot};
        for (cursor, offset) in [(Snapshot(0), 1), (Commit(7), 30), (Erased(7), 31)] {
            assert_eq!(cursor.to_offset(), offset);
            assert_eq!(Cursor::from_offset(offset), cursor);
        }
    }
}
