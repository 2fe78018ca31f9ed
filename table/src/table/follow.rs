//! Reads the commits that others have made.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::log::{Commit, Head, load_state, read_commit, read_floor};
use crate::{CommitNumber, Result, Table, TableError};

const COMMITS_PER_FLOOR_CHECK: usize = 64;
/// A trimmed commit looks like the end of the log, so an idle follower must see the floor too.
const IDLE_FLOOR_CHECK: Duration = Duration::from_secs(1);

impl Table {
    /// Reads the commits that others have made since. With none, it costs one failed read, and a
    /// short listing once a second.
    pub async fn refresh(&self) -> Result<Head> {
        let checked = self.floor_checked().load(Ordering::Relaxed);
        let elapsed = Duration::from_micros(self.now().0.abs_diff(checked));
        self.check_doubted_clock().await;
        self.follow(elapsed >= IDLE_FLOOR_CHECK).await
    }

    /// As [`refresh`](Self::refresh), but sure to see every commit that was made before the call.
    pub async fn catch_up(&self) -> Result<Head> {
        self.follow(true).await
    }

    async fn follow(&self, must_check_floor: bool) -> Result<Head> {
        loop {
            let next = self.head().commit.next();
            let mut commits = Vec::new();
            let outcome = self.read_from(next, &mut commits).await;
            if commits.is_empty() && (outcome.is_err() || !must_check_floor) {
                return outcome.map(|()| self.head());
            }
            let now = self.now();
            if read_floor(self.env()).await? > next {
                let state = load_state(self.env()).await?;
                self.skip_to(state.ok_or_else(|| self.replaced(next))?)?;
                continue;
            }
            self.floor_checked().store(now.0, Ordering::Relaxed);
            commits.iter().try_for_each(|commit| self.advance(commit))?;
            outcome?;
            if commits.len() < COMMITS_PER_FLOOR_CHECK {
                return Ok(self.head());
            }
        }
    }

    /// What it has read is in `commits` even after an error.
    async fn read_from(&self, mut next: CommitNumber, commits: &mut Vec<Commit>) -> Result<()> {
        while commits.len() < COMMITS_PER_FLOOR_CHECK
            && let Some(commit) = read_commit(self.env(), next).await?
        {
            commits.push(commit);
            next = next.next();
        }
        Ok(())
    }

    /// The commits in `range`, as far as the head, less those that have been trimmed.
    pub async fn commits(&self, range: Range<CommitNumber>) -> Result<Vec<Commit>> {
        let env = self.env();
        let start = range.start.max(read_floor(env).await?);
        let end = range.end.min(self.head().commit.next());
        let mut found = Vec::new();
        for number in (start.0..end.0).map(CommitNumber) {
            found.push((number, read_commit(env, number).await?));
        }
        let floor = read_floor(env).await?;
        let kept = found.into_iter().filter(|&(number, _)| number >= floor);
        kept.map(|(number, commit)| {
            commit.ok_or_else(|| env.damaged(&number.path(), "it is missing"))
        })
        .collect()
    }

    /// The head just after commit `number`, which must still be in the log.
    pub async fn head_at(&self, number: CommitNumber) -> Result<Head> {
        let end = CommitNumber(number.0.saturating_add(1));
        if let Some(commit) = self.commits(number..end).await?.pop() {
            return Ok(commit.head());
        }
        Err(TableError::Invalid(format!(
            "commit {number} is not in the log, which holds commits {} to {}; name one of those, \
             or a time",
            read_floor(self.env()).await?,
            self.head().commit
        )))
    }
}
