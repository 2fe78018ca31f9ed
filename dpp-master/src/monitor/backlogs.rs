//! Looks up the committed rows that each job has yet to pass: how many, and how old.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use headrace_table::{Block, BlockId, Head, Position, Section, Table, TableError, Timestamp};
use parking_lot::Mutex;

use crate::RunEnd;
use crate::freshness::{Ages, BlockTimes, Unread};
use crate::service::Shared;

/// How far back a master that has just started looks for blocks that came late.
const BLOCKS_RECALLED: u64 = 4096;
const BLOCKS_PER_LISTING: usize = 1024;

type Reading = (Position, RunEnd);

pub struct Backlogs {
    /// With the first block that it has not been given.
    ages: Mutex<(Ages, Option<BlockId>)>,
    /// Last time's answers, so that jobs that stand still do not load old index pages again.
    known: Mutex<HashMap<Reading, Ahead>>,
    join_window: Duration,
    last_event: Mutex<Option<Timestamp>>,
}

#[derive(Clone, Copy)]
struct Ahead {
    next: BlockTimes,
    /// Where a run that ends at a time does so, once that is known.
    until: Option<Position>,
}

impl Backlogs {
    pub fn new(join_window: Duration) -> Self {
        Self {
            ages: Mutex::new((Ages::new(join_window), None)),
            known: Mutex::default(),
            join_window,
            last_event: Mutex::default(),
        }
    }

    /// When the table's newest event came in.
    pub fn last_event(&self) -> Option<Timestamp> {
        *self.last_event.lock()
    }

    /// An old topic's records are new when they are read, and a fast clock must not hide a pause.
    fn note_arrival(&self, block: &Block, now: Timestamp) {
        let read = block.commit_time.saturating_sub(self.join_window);
        let mut last = self.last_event.lock();
        *last = (*last).max(Some(block.accept_times.1.max(read).min(now)));
    }

    /// When the oldest row in `block` and those after it, as far as `end`, began to age.
    pub fn oldest_from(&self, block: &Block, end: RunEnd) -> Timestamp {
        self.ages.lock().0.oldest_from(&block.into(), end)
    }

    /// Gives each job the age of its oldest unread row that lacks a derived column of the job.
    /// `frontiers` has each section's columns, and the first block that lacks them.
    pub fn note_underived(&self, master: &Shared, frontiers: &[(&Section, Block)]) {
        let ages = self.ages.lock();
        for job in master.jobs.lock().by_name.values_mut() {
            let is_read = |section: &Section| {
                (section.column_ids()).any(|id| job.columns().binary_search(&id).is_ok())
            };
            let read = frontiers.iter().filter(|(section, _)| is_read(section));
            let block = read.map(|(_, block)| block).min_by_key(|block| block.id);
            job.unread.underived_since = match (block, job.reading(), job.unread.since) {
                (Some(block), Some((_, end)), Some(unread))
                    if !end.excludes(block.first, block.commit_time) =>
                {
                    // The rank may be past the frontier, as when old rows are being filled.
                    Some(ages.0.oldest_from(&block.into(), end).max(unread))
                }
                _ => None,
            };
        }
    }

    pub async fn update(&self, master: &Shared) -> Result<(), TableError> {
        let (table, head) = (&master.table, master.table.head());
        let readings = || -> Vec<Reading> {
            let jobs = master.jobs.lock();
            (jobs.by_name.values().filter_map(|job| job.reading())).collect()
        };
        let hindmost = readings().into_iter().map(|(position, _)| position).min();
        self.follow(table, head, hindmost.unwrap_or_default())
            .await?;
        let mut found = HashMap::new();
        // The second round is for ranks that reported while the first waited for the store.
        for _ in 0..2 {
            for reading in readings() {
                if let Entry::Vacant(entry) = found.entry(reading) {
                    entry.insert(self.look_up(table, head, reading).await?);
                }
            }
        }
        let ages = self.ages.lock();
        for job in master.jobs.lock().by_name.values_mut() {
            let Some(reading) = job.reading() else {
                job.unread = Unread::default();
                continue;
            };
            if let Some(&ahead) = found.get(&reading) {
                job.unread = Unread {
                    // Another status may be assessed before `note_underived` has run again.
                    underived_since: job.unread.underived_since,
                    ..unread(reading, ahead, head, &ages.0)
                };
            }
        }
        let found = found.into_iter();
        *self.known.lock() = (found.filter_map(|(at, ahead)| Some((at, ahead?)))).collect();
        Ok(())
    }

    async fn follow(
        &self,
        table: &Table,
        head: Head,
        hindmost: Position,
    ) -> Result<(), TableError> {
        let recalled = BlockId(head.next_block.0.saturating_sub(BLOCKS_RECALLED));
        loop {
            let from = self.ages.lock().1.unwrap_or(recalled);
            let from = from.max(table.head().oldest_block);
            if from >= head.next_block {
                return Ok(());
            }
            let blocks = table.blocks(from, BLOCKS_PER_LISTING).await?;
            let (ages, next) = &mut *self.ages.lock();
            for block in &blocks {
                if Some(block.id) >= *next {
                    ages.push(block.into(), hindmost);
                    self.note_arrival(block, table.now());
                    *next = Some(BlockId(block.id.0 + 1));
                }
            }
        }
    }

    async fn look_up(
        &self,
        table: &Table,
        head: Head,
        reading @ (position, end): Reading,
    ) -> Result<Option<Ahead>, TableError> {
        let known = self.known.lock().get(&reading).copied();
        let next = match known {
            Some(known) => Some(known.next),
            None => {
                let block = table.block_at(position.max(table.head().oldest_position));
                block.await?.as_ref().map(BlockTimes::from)
            }
        };
        let Some(next) = next else { return Ok(None) };
        let mut until = known.and_then(|known| known.until);
        if let (None, Some(time)) = (until, end.commit_time)
            && time <= head.time
        {
            until = match table.first_block_since(time).await {
                Err(TableError::Expired { .. }) => Some(position),
                block => Some(block?.map_or(head.next_position, |block| block.first)),
            };
        }
        Ok(Some(Ahead { next, until }))
    }
}

fn unread((position, end): Reading, ahead: Option<Ahead>, head: Head, ages: &Ages) -> Unread {
    let ends = [end.position, ahead.and_then(|ahead| ahead.until)];
    let until = ends
        .into_iter()
        .flatten()
        .fold(head.next_position, Ord::min);
    let rows = until.0.saturating_sub(position.max(head.oldest_position).0);
    Unread {
        rows,
        since: (ahead.filter(|_| rows > 0)).map(|ahead| ages.oldest_from(&ahead.next, end)),
        underived_since: None,
        is_all: end.excludes(head.next_position, head.time),
    }
}
