//! Reads everything that the table is made of, and reports all that is damaged.

mod inventory;
mod side;

use std::collections::BTreeSet;

use futures::{StreamExt, stream};

use crate::log::{
    CHECKPOINTS, FLOOR, LOG, State, list_numbers, read_commit, read_floor, read_state, record,
    state_at_floor,
};
use crate::table::Target;
use crate::{Block, BlockId, CommitNumber, Keys, Result, Table, TableError};

const FILES_CHECKED_AT_ONCE: usize = 4;

#[derive(Debug, Default)]
pub struct Verification {
    pub commits: u64,
    pub files: u64,
    pub bytes: u64,
    pub side_objects: u64,
    /// The paths in the store that no check has covered. See [`Table::verify_side`].
    pub unchecked: BTreeSet<String>,
    /// Each names a file.
    pub problems: Vec<TableError>,
}

impl Verification {
    /// For a table that is too damaged to open.
    pub fn stopped_by(damage: TableError) -> Self {
        Self {
            problems: vec![damage],
            ..Self::default()
        }
    }

    /// Keeps a problem with a file for the report. A store that does not answer ends the check.
    fn note<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.is_retryable() => Err(error),
            Err(error) => {
                self.problems.push(error);
                Ok(None)
            }
        }
    }
}

impl Table {
    /// Checks the log, the checkpoints, the index, this crate's side objects and every data file's
    /// checksum. With `keys`, it also decodes every page and opens every sealed side object.
    /// `progress` is told the bytes checked.
    ///
    /// The table may be in use. Call it on a handle that has just been opened, and so has no pages
    /// in its cache.
    pub async fn verify(
        &self,
        keys: Option<&Keys>,
        progress: impl Fn(u64),
    ) -> Result<Verification> {
        keys.map_or(Ok(()), |keys| self.check_keys(keys))?;
        let env = self.env();
        let mut report = loop {
            let (floor, mut report) = (read_floor(env).await?, Verification::default());
            self.verify_log(floor, &mut report).await?;
            // A trim would have looked like missing commits.
            if report.problems.is_empty() || read_floor(env).await? == floor {
                break report;
            }
        };
        report.unchecked = inventory::beside_the_log(env).await?;
        self.verify_own_side(keys, &mut report).await?;
        self.verify_files(keys, &mut report, progress).await?;
        Ok(report)
    }

    async fn verify_log(&self, floor: CommitNumber, report: &mut Verification) -> Result<()> {
        let env = self.env();
        let mut checkpoints = Vec::new();
        for number in list_numbers(env, CHECKPOINTS).await? {
            let state = report.note(read_state(env, CHECKPOINTS, number).await)?;
            checkpoints.extend(state.flatten());
        }
        for number in list_numbers(env, FLOOR)
            .await?
            .into_iter()
            .filter(|&n| n < floor)
        {
            report.note(read_state(env, FLOOR, number).await)?;
        }
        // The first commit is read again below, so a problem with it is noted there.
        let mut state = match state_at_floor(env).await {
            Err(TableError::Damaged { .. }) if floor == CommitNumber(0) => None,
            outcome => report.note(outcome)?.flatten(),
        };
        let last = list_numbers(env, LOG).await?.pop().unwrap_or_default();
        for number in (floor.0..=last.max(self.head().commit).0).map(CommitNumber) {
            let damaged = |reason| env.damaged(&number.path(), reason);
            let commit = read_commit(env, number).await.and_then(|commit| {
                let commit = commit.ok_or_else(|| damaged("it is missing"))?;
                let follows = |state: &State| match number == floor {
                    true => commit.id == state.head_id,
                    false => commit.parent == state.head_id,
                };
                match state.as_ref().is_none_or(follows) {
                    true => Ok(commit),
                    false => Err(damaged("it does not follow the commit before it")),
                }
            });
            report.commits += 1;
            match (report.note(commit)?, &mut state) {
                (Some(commit), Some(state)) if number > floor => state.apply(&commit),
                (Some(_), _) => {}
                (None, _) => state = None,
            }
            if let Some(state) = &state
                && let Some(stored) = checkpoints.iter().find(|s| s.head.commit == number)
                && record::encode(stored) != record::encode(state)
            {
                let path = number.path_in(CHECKPOINTS);
                report
                    .problems
                    .push(env.damaged(&path, "it does not agree with the log"));
            }
        }
        Ok(())
    }

    /// Names the file in an error from the keys, which do not know where an envelope was found.
    fn blame(&self, path: &str, error: TableError) -> TableError {
        let path = self.env().locate(path);
        match error {
            TableError::Keys(why) => TableError::Keys(format!("{path}: {why}")),
            TableError::Damaged { reason, .. } => TableError::Damaged { path, reason },
            TableError::NewerFormat {
                found, supported, ..
            } => TableError::NewerFormat {
                what: path,
                found,
                supported,
            },
            other => other,
        }
    }

    async fn verify_files(
        &self,
        keys: Option<&Keys>,
        report: &mut Verification,
        progress: impl Fn(u64),
    ) -> Result<()> {
        let (mut next, end, mut last_file) = (BlockId(0), self.head().next_block, None);
        while next < end {
            next = next.max(self.head().oldest_block);
            let listed = self.search_unexpired(Target::Block(next), usize::MAX).await;
            let Some(mut blocks) = report.note(listed)? else {
                next = self.end_of_bad_page(next).await.unwrap_or(end);
                continue;
            };
            next = blocks.last().map_or(end, |last| BlockId(last.id.0 + 1));
            blocks.retain(|b| last_file.replace(b.file.clone()).as_ref() != Some(&b.file));
            let checks = stream::iter(blocks).map(|block| self.verify_file(keys, block));
            let mut checks = checks.buffered(FILES_CHECKED_AT_ONCE);
            while let Some(outcome) = checks.next().await {
                report.files += 1;
                report.bytes += report.note(outcome)?.unwrap_or(0);
                progress(report.bytes);
            }
        }
        Ok(())
    }

    /// Checks whichever file now holds `block`, and returns its size.
    async fn verify_file(&self, keys: Option<&Keys>, mut block: Block) -> Result<u64> {
        loop {
            let damage = match self.check_file(keys, &block).await {
                Err(damage @ TableError::Damaged { .. }) => damage,
                outcome => return outcome.map(|()| block.file_bytes()),
            };
            match self.current(&block).await {
                Ok(current) if current.file != block.file => block = current,
                Err(TableError::Expired { .. }) => return Ok(0),
                _ => return Err(damage),
            }
        }
    }

    async fn check_file(&self, keys: Option<&Keys>, block: &Block) -> Result<()> {
        let Some(keys) = keys else {
            return self.read_checked(&block.file).await.map(drop);
        };
        let whole = self.read_whole(keys, &block.file).await;
        let whole = whole.map_err(|error| self.blame(block.file(), error))?;
        let schema = self.schema_of(&block.file)?;
        self.env().compute(move || whole.check(&schema)).await
    }
}
