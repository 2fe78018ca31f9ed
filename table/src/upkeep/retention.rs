//! Expires the oldest files, whole, as far as the config asks and the holds allow.
//!
//! A row's derived columns see the rows that were in the table when it was committed. So rows expire
//! only at a moment when every row has been derived.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Hold, Pass, UpkeepConfig};
use crate::log::State;
use crate::log::index::PageRef;
use crate::{BlockId, DataFile, Expiry, Position, Result, Table, TableError, clock};

/// Bounds the commit, which lists them.
const FILES_PER_EXPIRY: u64 = 1024;
/// A deriver that keeps up has filled a new file well within this.
const PATIENCE_WITH_DERIVERS: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(20);

/// Files from the oldest on, that are all due to expire.
#[derive(Default)]
struct Due {
    layout: Layout,
    end_block: BlockId,
    end: Position,
    expiry: Expiry,
    paths: Vec<String>,
}

/// Where the blocks were when the search for due files began.
#[derive(Default)]
struct Layout {
    oldest: BlockId,
    index: Vec<PageRef>,
    recent: Vec<(BlockId, Arc<DataFile>)>,
}

impl Layout {
    fn of(state: &State) -> Self {
        let recent = state.recent.iter();
        Self {
            oldest: state.head.oldest_block,
            index: state.index.clone(),
            recent: recent.map(|block| (block.id, block.file.clone())).collect(),
        }
    }

    /// Whether it does for the blocks before `end`. Later ones move with every fill.
    fn still_holds(&self, state: &State, end: BlockId) -> bool {
        let then = self.recent.iter().map(|(id, file)| (*id, file));
        let now = state.recent.iter().map(|block| (block.id, &block.file));
        let is_due = |&(id, _): &(BlockId, _)| id < end;
        (self.oldest, &self.index) == (state.head.oldest_block, &state.index)
            && then.take_while(is_due).eq(now.take_while(is_due))
    }
}

impl Table {
    pub(super) async fn expire(&self, config: &UpkeepConfig, pass: &mut Pass) -> Result<()> {
        if self.find_due(config, None, 1).await?.0.paths.is_empty() {
            return Ok(());
        }
        pass.held_by = self.await_fills(Instant::now()).await?;
        if pass.held_by.is_some() {
            return Ok(());
        }
        let oldest_hold = self.holds().await?.into_iter().next();
        let (mut due, is_held) = self
            .find_due(config, oldest_hold.as_ref(), FILES_PER_EXPIRY)
            .await?;
        pass.held_by = oldest_hold.filter(|_| is_held);
        if due.paths.is_empty() {
            return Ok(());
        }
        due.paths.extend(self.pages_before(due.end_block).await?);

        let notice = self.publish(|_, mut commit| {
            commit.expiring = Some(due.end);
            Ok(Some(commit))
        });
        let notice = notice.await?.commit;
        let changed = || TableError::Conflict("the rows to expire have moved or are held".into());
        if (self.holds().await?.iter()).any(|hold| hold.keeps_rows_before(due.end)) {
            return Err(changed());
        }
        // The moment is short on a busy table, so nothing else comes between it and the commit.
        let (began, mut has_expired) = (Instant::now(), false);
        while !has_expired {
            if let Some(deriver) = self.await_fills(began).await? {
                pass.held_by = Some(deriver);
                return Ok(());
            }
            self.publish(|state, mut commit| {
                if state.expiring.0 != notice || !due.layout.still_holds(state, due.end_block) {
                    return Err(changed());
                }
                (commit.oldest_block, commit.oldest_position) = (due.end_block, due.end);
                commit.expiry = Some(due.expiry);
                commit.discards.clone_from(&due.paths);
                has_expired = state.first_underived().is_none();
                Ok(has_expired.then_some(commit))
            })
            .await?;
        }
        pass.rows_expired += due.expiry.rows;
        pass.has_more |= due.expiry.files == FILES_PER_EXPIRY;
        Ok(())
    }

    /// Waits a little for a moment when all rows are derived. Without one, gives a hold that names
    /// the section that is behind.
    async fn await_fills(&self, began: Instant) -> Result<Option<Hold>> {
        loop {
            let underived = (self.state().first_underived())
                .map(|(section, block)| (section.name.clone(), block));
            let Some((section, block)) = underived else {
                return Ok(None);
            };
            let committed = self.blocks(block, 1).await?.pop().map(|b| b.commit_time);
            let age = self.commit_clock().since(committed.unwrap_or_default());
            if age.max(began.elapsed()) > PATIENCE_WITH_DERIVERS {
                return Ok(Some(Hold {
                    holder: format!("the deriver, which has yet to fill `{section}`"),
                    from: self.head().oldest_position,
                    until: None,
                }));
            }
            tokio::time::sleep(POLL).await;
            self.refresh().await?;
        }
    }

    /// Also says whether it was `hold` that ended the search.
    async fn find_due(
        &self,
        config: &UpkeepConfig,
        hold: Option<&Hold>,
        most_files: u64,
    ) -> Result<(Due, bool)> {
        let (layout, usage) = {
            let state = self.state();
            (Layout::of(&state), state.usage)
        };
        let mut due = Due {
            layout,
            ..Due::default()
        };
        // Expiry cannot be undone, so where the store's clock and the host's disagree, the slower counts.
        let now = self.now().saturating_sub(clock::lead_over_slowest());
        let too_old = config.retain_age.map(|age| now.saturating_sub(age.0));
        while (too_old.is_some() || config.retain_size.is_some())
            && due.expiry.files < most_files
            && let Some(file) = self.file_from(due.end_block).await?
        {
            let (last, expiry) = (file.last(), &mut due.expiry);
            let is_too_old = too_old.is_some_and(|time| last.commit_time < time);
            // The newest file stays however large it is, or its rows could never be read.
            let is_too_much = expiry.files + 1 < usage.files
                && (config.retain_size)
                    .is_some_and(|size| usage.bytes.saturating_sub(expiry.bytes) > size.0);
            if !is_too_old && !is_too_much {
                break;
            }
            if hold.is_some_and(|hold| hold.keeps_rows_before(last.end())) {
                return Ok((due, true));
            }
            expiry.files += 1;
            expiry.bytes += file.bytes();
            expiry.rows += file.rows();
            expiry.through = last.commit_time;
            (due.end_block, due.end) = (file.end_block(), last.end());
            due.paths.push(file.path().to_owned());
        }
        Ok((due, false))
    }
}
