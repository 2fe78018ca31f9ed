//! Keeps the table small: expires old rows, merges small files, deletes what those leave behind and
//! trims the log. Merges, erasures, edits, rekeying and write-offs all replace files through `rewrite`.
//!
//! Every step writes its files first and then makes one commit, which is refused if the blocks have
//! changed meanwhile. So any number of processes may do upkeep, and any may die at any point.

mod columns_read;
mod config;
mod discards;
mod erase;
mod holds;
mod merge;
mod merge_plan;
mod packing;
mod refile;
mod retention;
mod rewrite;
mod write_off;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::columns_read::{ColumnsRead, READS};
pub use self::config::UpkeepConfig;
pub use self::erase::Erasure;
pub(crate) use self::holds::HOLDS;
pub use self::holds::Hold;
use self::rewrite::RewriteMemory;
pub use self::rewrite::{Edit, NewValues};
pub use self::write_off::WriteOff;
use crate::{BlockId, Format, Keys, Result, Table, TableError, Timestamp};

const TIDYING_INTERVAL: Duration = Duration::from_secs(60 * 60);

pub struct Upkeep {
    table: Table,
    keys: Arc<Keys>,
    config: UpkeepConfig,
    memory: RewriteMemory,
    is_eager: bool,
    /// Like the log's own mark, but it also passes over stretches with nothing to merge.
    settled: BlockId,
    /// The table's, when those files were passed.
    format: Format,
    /// Files that merges go around.
    damaged: HashSet<String>,
    /// When side objects that had lapsed were last deleted.
    tidied: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    Expire,
    Merge,
    Delete,
    Trim,
}

impl Task {
    pub const ALL: [Self; 4] = [Self::Expire, Self::Merge, Self::Delete, Self::Trim];

    pub fn name(self) -> &'static str {
        match self {
            Self::Expire => "expire",
            Self::Merge => "merge",
            Self::Delete => "delete",
            Self::Trim => "trim",
        }
    }
}

/// What one pass did.
#[derive(Debug, Default)]
pub struct Pass {
    pub rows_expired: u64,
    /// The hold that keeps rows that would otherwise expire.
    pub held_by: Option<Hold>,
    pub files_merged: u64,
    pub files_written: u64,
    pub files_deleted: u64,
    pub commits_trimmed: u64,
    /// Whether another pass would find work at once.
    pub has_more: bool,
    pub failures: Vec<(Task, TableError)>,
}

impl Pass {
    /// Adds what a later pass did.
    pub fn add(&mut self, later: Self) {
        self.rows_expired += later.rows_expired;
        self.files_merged += later.files_merged;
        self.files_written += later.files_written;
        self.files_deleted += later.files_deleted;
        self.commits_trimmed += later.commits_trimmed;
        (self.held_by, self.has_more) = (later.held_by, later.has_more);
        for (task, error) in later.failures {
            if !(self.failures.iter()).any(|(_, known)| known.to_string() == error.to_string()) {
                self.failures.push((task, error));
            }
        }
    }
}

impl Upkeep {
    pub fn new(table: Table, keys: Arc<Keys>, config: UpkeepConfig) -> Result<Self> {
        config.check()?;
        table.check_keys(&keys)?;
        Ok(Self {
            format: table.format(),
            table,
            keys,
            config,
            memory: RewriteMemory::default(),
            is_eager: false,
            settled: BlockId(0),
            damaged: HashSet::new(),
            tidied: Timestamp::default(),
        })
    }

    /// Merges all that can be merged, where it would otherwise wait for more files to come.
    #[must_use]
    pub fn eager(self) -> Self {
        Self {
            is_eager: true,
            ..self
        }
    }

    /// Makes passes until there is no more to do.
    pub async fn finish(&mut self) -> Pass {
        let mut total = self.pass().await;
        while total.has_more {
            total.add(self.pass().await);
        }
        total
    }

    /// Does a bounded amount of each task. One that fails does not stop the others.
    pub async fn pass(&mut self) -> Pass {
        let mut pass = Pass::default();
        for task in Task::ALL {
            match self.run(task, &mut pass).await {
                Ok(()) => {}
                // Another process changed the same blocks first.
                Err(TableError::Conflict(_)) => pass.has_more = true,
                Err(error) => pass.failures.push((task, error)),
            }
        }
        pass
    }

    async fn run(&mut self, task: Task, pass: &mut Pass) -> Result<()> {
        let (table, config) = (&self.table, &self.config);
        table.refresh().await?;
        table.check_clock().await;
        match task {
            Task::Expire => table.expire(config, pass).await?,
            Task::Merge => self.merge(pass).await?,
            Task::Delete => {
                let through = table.commit_clock().saturating_sub(config.delete_after.0);
                let all = config.delete_after.0.is_zero();
                pass.files_deleted = table.delete_discards((!all).then_some(through)).await?;
                if table.now().since(self.tidied) >= TIDYING_INTERVAL {
                    table.delete_lapsed_holds().await?;
                    table.forget_old_reads().await?;
                    self.tidied = table.now();
                }
            }
            Task::Trim => pass.commits_trimmed = table.trim_log(config.keep_commits).await?,
        }
        Ok(())
    }
}
