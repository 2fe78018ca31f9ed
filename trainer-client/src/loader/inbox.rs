//! The trainer's end of the stream: takes steps in order, and keeps the counts.
//!
//! A wait may be cancelled at any point. A failure is final: going on would skip rows.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use headrace_table::BlockId;
use headrace_transform::BoundJob;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::assembler::{Assembled, Assembler, Item};
use super::connection::Connection;
use super::device::Handover;
use super::feed::{Feed, FeedSpec, LeftOut};
use super::presence::SharedTrail;
use super::stretch::Stretch;
use super::{LoaderError, LoaderStats, Notice, Transport};

pub enum Arrival {
    Step(Box<Assembled>),
    Idle,
    End,
    Failed(LoaderError),
}

/// A loader's counts, and how far into the stream they reach.
#[derive(Default)]
pub struct Tally {
    pub stats: LoaderStats,
    left_out_from: BlockId,
    replaced_from: BlockId,
}

impl Tally {
    /// The first block whose rows left out have not been counted.
    pub fn uncounted(&self) -> BlockId {
        self.left_out_from
    }

    /// After a resume, whatever is read counts.
    pub fn count_every_block(&mut self) {
        (self.left_out_from, self.replaced_from) = Default::default();
    }

    fn count(&mut self, left_out: &LeftOut) {
        self.stats.filtered += left_out.filtered;
        self.stats.unlabelled += left_out.unlabelled;
        self.stats.sampled_out += left_out.sampled_out;
        self.stats.erased += left_out.erased;
        if let Some(block) = left_out.last_block {
            self.left_out_from = BlockId(block.0 + 1);
        }
    }
}

/// Dropping it stops the assembler, which stops the feed.
pub struct Inbox {
    connection: Arc<Connection>,
    trail: SharedTrail,
    jobs: Vec<Arc<BoundJob>>,
    assembler: Assembler,
    /// What is left of the steps that came with one hand-over.
    steps: VecDeque<Assembled>,
    ended: Option<Result<(), LoaderError>>,
}

impl Inbox {
    pub fn start(
        connection: Arc<Connection>,
        spec: FeedSpec,
        stretches: Vec<Stretch>,
        tally: &Tally,
    ) -> Result<Self, LoaderError> {
        let (prefetch_sender, prefetches) = mpsc::unbounded_channel();
        let trail = spec.trail.clone();
        let jobs = Vec::from_iter(stretches.iter().map(|stretch| stretch.job.clone()));
        let feed = Feed::new(connection.clone(), spec, prefetch_sender);
        let feed = AbortOnDropHandle::new(tokio::spawn(feed.run(stretches)));
        Ok(Self {
            assembler: Assembler::start(connection.clone(), tally.replaced_from, prefetches, feed)?,
            connection,
            trail,
            jobs,
            steps: VecDeque::new(),
            ended: None,
        })
    }

    /// What has arrived already, if anything has.
    pub fn try_next(&mut self, tally: &mut Tally) -> Option<Arrival> {
        loop {
            if let Some(step) = self.steps.pop_front() {
                return Some(Arrival::Step(Box::new(step)));
            }
            if let Some(outcome) = self.ended.clone() {
                return Some(outcome.map_or_else(Arrival::Failed, |()| Arrival::End));
            }
            let item = self.assembler.conveyor.try_take()?;
            if let Some(arrival) = self.open(item, tally) {
                return Some(arrival);
            }
        }
    }

    pub async fn next(&mut self, tally: &mut Tally) -> Arrival {
        loop {
            if let Some(arrival) = self.try_next(tally) {
                return arrival;
            }
            poll_fn(|context| self.assembler.conveyor.poll_item(context)).await;
        }
    }

    pub fn block_for(&self, patience: Duration) {
        self.assembler.conveyor.wait_for_item(patience);
    }

    /// What `look` makes of the next `count` steps, or of as many as have been assembled.
    pub fn upcoming<T>(&self, count: usize, look: impl Fn(&Assembled) -> Option<T>) -> Vec<T> {
        self.assembler.conveyor.look_ahead(|items| {
            let steps = items.filter_map(|item| match item {
                Item::Step(step) => Some(&**step),
                _ => None,
            });
            steps.take(count).filter_map(look).collect()
        })
    }

    /// Those that have been made, and none of whose steps has been taken.
    pub fn upcoming_handovers(&self) -> Vec<Arc<Handover>> {
        self.assembler.conveyor.look_ahead(|items| {
            let handover = |item: &Item| match item {
                Item::Steps(steps) => Some(steps.first()?.handover.as_ref()?.0.clone()),
                _ => None,
            };
            items.filter_map(handover).collect()
        })
    }

    fn open(&mut self, item: Item, tally: &mut Tally) -> Option<Arrival> {
        match item {
            Item::Step(step) => return Some(Arrival::Step(step)),
            Item::Steps(steps) => self.steps = steps.into(),
            Item::Idle => return Some(Arrival::Idle),
            Item::Counts {
                left_out,
                replaced,
                uncounted,
            } => {
                tally.count(&left_out);
                tally.replaced_from = uncounted;
                self.count_replaced(replaced, &mut tally.stats);
                self.count_traffic(&mut tally.stats);
            }
            Item::Passed {
                left_over,
                buffered_bytes,
                ..
            } => {
                self.trail.lock().buffered_bytes -= buffered_bytes;
                self.count_left_over(left_over, &mut tally.stats);
            }
            Item::End(outcome) => self.ended = Some(outcome),
        }
        None
    }

    fn count_traffic(&self, stats: &mut LoaderStats) {
        let traffic = *self.connection.traffic.lock();
        let in_process = self
            .connection
            .engine
            .as_ref()
            .map(|_| Transport::InProcess);
        stats.transport = in_process.or(traffic.last);
        stats.bytes_fetched = traffic.bytes;
        stats.bytes_through_shared_memory = traffic.shared_bytes;
    }

    fn count_replaced(&self, replaced: Vec<(String, u64)>, stats: &mut LoaderStats) {
        for (feature, count) in replaced {
            if !stats.replaced.contains_key(&feature) {
                let mut plans = self.jobs.iter().map(|job| &job.plan);
                self.warn(
                    match plans.find_map(|plan| plan.length_check_of(&feature)) {
                        Some(operator) => format!(
                            "the feature `{feature}` has lists of the wrong length for its \
                         `{operator}`, or else values that are not finite, and they became 0; \
                         check the lengths of its input"
                        ),
                        None => format!(
                            "the feature `{feature}` has values that are NaN or infinite, which \
                         became 0; clamp or filter its input"
                        ),
                    },
                );
            }
            *stats.replaced.entry(feature).or_default() += count;
        }
    }

    fn count_left_over(&self, rows: u64, stats: &mut LoaderStats) {
        if rows > 0 {
            stats.left_over += rows;
            self.warn(format!(
                "the run's last rows ({rows}) were too few for every rank to have one; they stay ahead of the cursor"
            ));
        }
    }

    fn warn(&self, text: String) {
        (self.connection.waits.notify)(Notice::Data(text));
    }
}
