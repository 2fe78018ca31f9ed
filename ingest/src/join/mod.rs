//! The join of events with outcomes that arrive later.
//!
//! Its caller hands it each [`Arrival`], and regularly lets it release into a [`Draft`] the events
//! whose windows have closed. A window closes only when the [`Watermarks`] show that every outcome
//! it could hold has been read.
//!
//! The rows that wait are kept in a scratch RocksDB. That is rebuilt at every start by reading the
//! sources again from the oldest record that was still waiting, so a lost disk is no different from
//! a restart.

mod checkpoint;
mod float_sum;
mod hot_keys;
mod matcher;
mod outcome_monitor;
mod roster;
mod rules;
mod state;
mod summary;
mod watermarks;
mod windows;
mod written;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use headrace_table::{Progress, Table, Timestamp};
use tokio::time::Instant;

use self::checkpoint::{Checkpoint, CommittedSources};
pub(crate) use self::checkpoint::{checkpoints_made, forget_what_was_read};
use self::matcher::Matcher;
pub(crate) use self::roster::AnnouncedRun;
pub(crate) use self::rules::{check, check_layout};
use self::watermarks::Watermarks;
use crate::JoinConfig;
use crate::arrival::{Arrival, Sequence};
use crate::blocking::blocking;
use crate::budget::Budget;
use crate::draft::Draft;
use crate::entry::{Kind, LARGEST_SOUND_LEAD};
use crate::error::{Gap, Result};
use crate::metrics::JoinMetrics;
use crate::shape::Shapes;
use crate::source::{Offsets, Share, Source};

/// A window is tracked in about this many stretches, whatever it holds.
const STRETCHES_PER_WINDOW: u32 = 1_000;
/// A backlog can span any number of windows, so beyond this its stretches get longer.
const MOST_STRETCHES: usize = 8_000;

/// Records of one source from `offset` on, up to the next stretch, all due by `due`.
struct Stretch {
    offset: u64,
    /// When its first record is due.
    first_due: Timestamp,
    due: Timestamp,
}

fn merge_pairs(stretches: &mut VecDeque<Stretch>) {
    let pairs = stretches.make_contiguous().chunks(2).map(|pair| Stretch {
        due: pair[pair.len() - 1].due,
        ..pair[0]
    });
    *stretches = pairs.collect();
}

/// All that a join needs from the process that runs it.
pub(crate) struct JoinInputs<'a> {
    pub table: &'a Table,
    pub config: &'a JoinConfig,
    pub share: &'a Share,
    /// Where its rows will come from.
    pub sources: &'a [Arc<dyn Source>],
    pub budget: Budget,
    /// How often it releases the events that are due.
    pub interval: Duration,
    pub metrics: &'a JoinMetrics,
}

pub(crate) struct Join {
    pub watermarks: Watermarks,
    config: JoinConfig,
    shapes: Shapes,
    matcher: Matcher,
    checkpoint: Checkpoint,
    held: BTreeMap<Arc<str>, VecDeque<Stretch>>,
    /// The first events held whose accept time was in the future: when they are due, and when
    /// they would have been with a sound clock.
    postdated: Option<(Timestamp, Timestamp)>,
    /// The node runs that were announced when the store was last listed.
    roster: Vec<AnnouncedRun>,
    interval: Duration,
    draft_bytes: usize,
    last_release: Instant,
    next_release: Instant,
}

impl Join {
    /// Goes on from the checkpoint in `committed`, which is [`Table::sources`] as of the commit
    /// from which the caller will read.
    pub fn resume(inputs: JoinInputs<'_>, committed: &CommittedSources) -> Result<Self> {
        let JoinInputs {
            table,
            config,
            share,
            sources,
            budget,
            interval,
            metrics,
        } = inputs;
        let shards = share.shards(config.shards);
        let (checkpoint, lanes) = Checkpoint::load(committed, share, &shards)?;
        let is_read = |name: &str| sources.iter().any(|source| source.covers(name));
        if let Some((name, _)) = checkpoint::held(committed).find(|(name, _)| !is_read(name)) {
            return Err(Gap::SourceNotRead { name }.into());
        }
        let topics = sources.iter().flat_map(|source| source.watermark_names());
        Ok(Self {
            watermarks: Watermarks::new(shards, lanes, topics),
            config: config.clone(),
            shapes: Shapes::new(table, Some(config))?,
            matcher: Matcher::new(table, config, budget, metrics, checkpoint.latest_emitted())?,
            checkpoint,
            held: BTreeMap::new(),
            postdated: None,
            roster: Vec::new(),
            interval,
            draft_bytes: budget.rows,
            last_release: Instant::now(),
            next_release: Instant::now(),
        })
    }

    /// Keeps an arrival, read at `offset` of `source`, until it is due.
    pub fn hold(&mut self, source: &Arc<str>, offset: u64, arrival: Arrival) -> Result<()> {
        let now = self.matcher.table.now();
        let is_postdated =
            arrival.kind == Some(Kind::Events) && arrival.time.since(now) > LARGEST_SOUND_LEAD;
        let due = self.matcher.hold(&*self.shapes.current()?, arrival)?;
        if is_postdated {
            (self.postdated).get_or_insert((due, now.saturating_add(self.config.window.0)));
        }
        let stretches = self.held.entry(Arc::clone(source)).or_default();
        if stretches.back().is_none_or(|last| due > last.due) {
            let (first_due, due) = (
                due,
                due.saturating_add(self.config.window.0 / STRETCHES_PER_WINDOW),
            );
            stretches.push_back(Stretch {
                offset,
                first_due,
                due,
            });
            if stretches.len() > MOST_STRETCHES {
                merge_pairs(stretches);
            }
        }
        // An entry in parts can begin ahead of others that were complete before it.
        let later = stretches
            .iter_mut()
            .rev()
            .take_while(|s| s.offset >= offset);
        later.for_each(|stretch| stretch.offset = offset);
        Ok(())
    }

    /// If it holds a copy of this request that was accepted after `time`, drops that copy's rows and
    /// its claim to `sequence`, and says so. The caller must then hand over the earlier copy.
    ///
    /// Of a request that two nodes accepted, the earlier copy counts, whichever is read first. No
    /// window that either could affect has closed yet, since the watermark waits for both nodes,
    /// unless one has been stuck for longer than `max_stall`.
    pub fn drop_later_copy(&mut self, sequence: Sequence, time: Timestamp) -> Result<bool> {
        self.matcher.drop_later_copy(sequence, time)
    }

    /// The offset from which `source` must be read to get back all that is held.
    pub fn first_held(&self, source: &str) -> Option<u64> {
        Some(self.held.get(source)?.front()?.offset)
    }

    /// No event held from `source` was accepted earlier.
    pub fn oldest_held(&self, source: &str) -> Option<Timestamp> {
        let first_due = self.held.get(source)?.front()?.first_due;
        Some(first_due.saturating_sub(self.config.window.0))
    }

    /// Whether records that the last checkpoint held are still to be read again.
    pub fn is_rebuilding(&self, read: &Offsets) -> bool {
        self.checkpoint.is_rebuilding(read)
    }

    /// When [`Self::release`] should next be called.
    pub fn due(&self) -> Instant {
        self.next_release
    }

    /// Moves events whose windows have closed into `draft`. `read` is how far each source is read.
    pub async fn release(&mut self, read: &Offsets, draft: &mut Draft) -> Result<()> {
        let began = Instant::now();
        let listened = (began - self.last_release).min(2 * self.interval);
        (self.last_release, self.next_release) = (began, began + self.interval);
        (self.matcher.hot_keys).publish(&self.matcher.metrics.hot_keys);
        if self.is_rebuilding(read) {
            return Ok(());
        }
        let Some(watermark) = self.find_watermark(listened).await? else {
            return Ok(());
        };
        let shape = self.shapes.current()?;
        let through =
            blocking(|| (self.matcher).release(&shape, watermark, draft, self.draft_bytes))?;
        if through < watermark {
            self.next_release = began;
        }
        for stretches in self.held.values_mut() {
            while stretches
                .pop_front_if(|first| first.due <= through)
                .is_some()
            {}
        }
        self.postdated.take_if(|(due, _)| *due <= through);
        let expired = through.saturating_sub(self.config.window.0.saturating_mul(2));
        self.watermarks.forget_closed(expired, &self.roster);
        self.checkpoint.emitted(through);
        Ok(())
    }

    /// `None` while the store fails, since the roster must be read first.
    async fn find_watermark(&mut self, listened: Duration) -> Result<Option<Timestamp>> {
        let Matcher {
            table,
            metrics,
            monitor,
            ..
        } = &self.matcher;
        let now = table.now();
        self.roster = match AnnouncedRun::list(table).await {
            Err(error) if error.is_retryable() => return Ok(None),
            listed => listed?,
        };
        for run in &self.roster {
            self.watermarks.expect(run);
        }
        for silent in self.watermarks.listened(listened, self.config.max_stall.0) {
            metrics.stalls_given_up.inc();
            tracing::error!(
                "the join has heard nothing from {silent} for max_stall and goes on without it; \
                 outcomes held up there will miss their events"
            );
        }
        let watermark = self.watermarks.watermark(now);
        let overdue = (self.postdated).map_or(Duration::ZERO, |(_, due)| now.since(due));
        metrics.overdue.set(overdue.as_secs() as i64);
        (metrics.lag_seconds).set(now.since(watermark).max(overdue).as_secs() as i64);
        for (column, label) in metrics.labels.iter().enumerate() {
            let is_silent = monitor.is_silent(column, watermark);
            if label.silent.set(is_silent.into()) == 0 && is_silent {
                tracing::error!(
                    "events keep coming, but the outcome {:?} has stopped; check its producer",
                    label.outcome
                );
            }
        }
        Ok(Some(watermark))
    }

    /// Adds the join's checkpoint to a commit that moves the sources to `replay_from`.
    pub fn record(&mut self, read: Offsets, replay_from: &Offsets, progress: &mut Progress) {
        let lanes = self.watermarks.lanes();
        self.checkpoint.record(&lanes, read, replay_from, progress);
    }

    /// Follows each commit that [`Self::record`] added to.
    pub async fn committed(&mut self) {
        if self.roster.is_empty() {
            return;
        }
        let (table, shards) = (&self.matcher.table, self.config.shards.get());
        for run in checkpoint::recorded(&table.sources(), shards, &self.roster) {
            // One that stays is listed again, and withdrawn after the next commit.
            _ = run.withdraw(table).await;
        }
    }
}

/// The shards may go to another compactor, so this one must stop reporting their gauges.
impl Drop for Join {
    fn drop(&mut self) {
        let metrics = &self.matcher.metrics;
        let silent = metrics.labels.iter().map(|label| &label.silent);
        let lags = [&metrics.lag_seconds, &metrics.overdue];
        for gauge in silent.chain(lags).chain([&metrics.waiting_events]) {
            gauge.set(0);
        }
        metrics.hot_keys.set(0, Vec::new());
    }
}
