//! Turns fetched tensors into batches, on threads of its own, so that the trainer finds one ready.
//!
//! One task puts the steps on a [`Conveyor`] in order, and any thread makes any step's batch.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures::FutureExt;
use headrace_host::allocator::note_reading;
use headrace_host::{Duty, give_way_to_trainer};
use headrace_table::{BlockId, Position};
use headrace_transform::{Batch, Packing};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::LoaderError;
use super::connection::Connection;
use super::conveyor::{Conveyor, Entry, Load};
use super::device::{self, Handover};
use super::error::LoaderErrorCause;
use super::feed::{Hold, LeftOut, Prefetch};
use super::fetch::{Fetched, Part, Ready};
use super::lent::{LentBuffers, Packed};
use super::planned::Planned;
use super::stalls::{Assembling, LoaderPhase};

/// More would wait for memory, and not for a core.
const MOST_THREADS: usize = 32;
const BATCHES_AHEAD_A_THREAD: usize = 4;

pub struct Assembled {
    pub batch: Batch,
    pub packed: Option<Packed>,
    pub handover: Option<(Arc<Handover>, usize)>,
    /// The step's last row, and its span.
    pub last: Position,
    pub planned: Arc<Planned>,
}

/// What reaches the trainer's thread, in order.
pub enum Item {
    /// Comes before the steps that it concerns.
    Counts {
        left_out: LeftOut,
        replaced: Vec<(String, u64)>,
        /// The first block whose replaced values are yet to come.
        uncounted: BlockId,
    },
    Step(Box<Assembled>),
    /// Those of one hand-over.
    Steps(Vec<Assembled>),
    Idle,
    /// Comes after them.
    Passed {
        left_over: u64,
        buffered_bytes: u64,
        /// Of a prefetch that has no steps, or that is to be alone.
        _hold: Option<Arc<Hold>>,
    },
    End(Result<(), LoaderError>),
}

/// For one batch, or for a hand-over's.
pub struct Order {
    /// Never empty.
    steps: Vec<OrderedStep>,
    /// The hand-over's.
    serial: Option<u64>,
    /// These end with the prefetch's last order, as its tensors do. So it is never the trainer's
    /// thread that wakes the feed, which would then take its core.
    _prefetch: (Arc<Hold>, Arc<Assembling>),
}

struct OrderedStep {
    parts: Vec<Part>,
    last: (Arc<Planned>, Position),
}

/// Dropping it stops its task and threads, and the feed.
pub struct Assembler {
    pub conveyor: Arc<Conveyor<Order, Item>>,
    _task: AbortOnDropHandle<()>,
}

impl Assembler {
    pub fn start(
        connection: Arc<Connection>,
        uncounted: BlockId,
        prefetches: mpsc::UnboundedReceiver<Prefetch>,
        feed: AbortOnDropHandle<Result<(), LoaderError>>,
    ) -> Result<Self, LoaderError> {
        let threads = connection.threads.min(MOST_THREADS);
        let conveyor = Arc::new(Conveyor::new(Load {
            items: BATCHES_AHEAD_A_THREAD * threads,
            bytes: connection.prefetch_bytes / 2,
        }));
        let lent = connection.lent.clone();
        let unpacker = Unpacker {
            connection,
            conveyor: conveyor.clone(),
            uncounted,
        };
        let assembler = Self {
            conveyor,
            _task: AbortOnDropHandle::new(tokio::spawn(unpacker.run(prefetches, feed))),
        };
        for _ in 0..threads {
            let (conveyor, lent) = (assembler.conveyor.clone(), lent.clone());
            std::thread::Builder::new()
                .name("headrace-batch".into())
                .spawn(move || make_batches(&conveyor, &lent))
                .map_err(LoaderErrorCause::NoThread)?;
        }
        Ok(assembler)
    }
}

impl Drop for Assembler {
    fn drop(&mut self) {
        self.conveyor.close();
        note_reading();
    }
}

fn make_batches(conveyor: &Conveyor<Order, Item>, lent: &LentBuffers) {
    give_way_to_trainer(Duty::Batches);
    while let Some((ticket, order)) = conveyor.claim() {
        let made = catch_unwind(AssertUnwindSafe(|| order.assemble(lent)));
        let made = made.unwrap_or_else(|_| Err(LoaderErrorCause::AssemblerPanicked.into()));
        conveyor.finish(ticket, made.unwrap_or_else(|error| Item::End(Err(error))));
    }
}

impl Order {
    fn assemble(self, lent: &LentBuffers) -> Result<Item, LoaderError> {
        note_reading();
        let first = &self.steps[0];
        let layout = first.last.0.stretch.job.plan.layout();
        let Some(serial) = self.serial else {
            let parts = (first.parts.iter()).map(|part| (&*part.tensors, part.rows.clone()));
            let parts = Vec::from_iter(parts);
            let step = if lent.is_packing() {
                let (batch, packing, buffer) = Packing::assemble(layout, &parts, |n| lent.take(n))?;
                Assembled {
                    packed: Some(Packed { packing, buffer }),
                    ..first.with(batch)
                }
            } else {
                first.with(Batch::assemble(layout, &parts)?)
            };
            return Ok(Item::Step(Box::new(step)));
        };
        let parts = self.steps.iter().map(|step| &*step.parts);
        let (handover, batches) = Handover::assemble(serial, layout, parts, lent)?;
        let (handover, steps) = (Arc::new(handover), self.steps.iter().zip(batches));
        let steps = steps.enumerate().map(|(index, (step, batch))| Assembled {
            handover: Some((handover.clone(), index)),
            ..step.with(batch)
        });
        Ok(Item::Steps(steps.collect()))
    }
}

impl OrderedStep {
    fn with(&self, batch: Batch) -> Assembled {
        Assembled {
            batch,
            packed: None,
            handover: None,
            last: self.last.1,
            planned: self.last.0.clone(),
        }
    }

    /// About what its batch, or its share of a hand-over, will take.
    fn bytes(&self) -> u64 {
        let bytes = |Part { tensors, rows, .. }: &Part| {
            rows.len() * tensors.expanded_size().div_ceil(tensors.len().max(1))
        };
        self.parts.iter().map(bytes).sum::<usize>() as u64
    }
}

struct Unpacker {
    connection: Arc<Connection>,
    conveyor: Arc<Conveyor<Order, Item>>,
    /// The first block whose replaced values have not been counted.
    uncounted: BlockId,
}

impl Unpacker {
    async fn run(
        mut self,
        mut prefetches: mpsc::UnboundedReceiver<Prefetch>,
        feed: AbortOnDropHandle<Result<(), LoaderError>>,
    ) {
        let stalls = self.connection.waits.stalls.clone();
        let work = async {
            stalls.next_batch_awaits(LoaderPhase::Plan);
            while let Some(prefetch) = prefetches.recv().await {
                stalls.next_batch_awaits(LoaderPhase::Fetch);
                self.unpack(prefetch).await?;
                stalls.next_batch_awaits(LoaderPhase::Plan);
            }
            feed.await?
        };
        let outcome = AssertUnwindSafe(work).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|_| Err(LoaderErrorCause::AssemblerPanicked.into()));
        if let Some(engine) = &self.connection.engine {
            engine.discard_before(BlockId(u64::MAX));
        }
        self.conveyor.extend([Entry::Made(Item::End(outcome))]);
    }

    async fn unpack(&mut self, prefetch: Prefetch) -> Result<(), LoaderError> {
        let Prefetch {
            fetching,
            left_out,
            hold,
        } = prefetch;
        let Fetched {
            cuts,
            tensors,
            causes,
        } = fetching.await??;
        let (stalls, left_over) = (&self.connection.waits.stalls, left_out.left_over);
        if let Some(causes) = causes {
            stalls.blame(LoaderPhase::Fetch, causes);
        }
        let mut replaced = Vec::new();
        for (block, tensors) in tensors.range(self.uncounted..) {
            self.uncounted = BlockId(block.0 + 1);
            replaced.extend_from_slice(tensors.replaced());
        }
        if let (Some(engine), Some(Ready::Step { last, .. })) =
            (&self.connection.engine, cuts.last())
        {
            engine.discard_before(last.0.ids().start);
        }
        let mut entries: Vec<Entry<Order, Item>> = vec![Entry::Made(Item::Counts {
            left_out,
            replaced,
            uncounted: self.uncounted,
        })];
        let prefetch = (Arc::new(hold), Arc::new(stalls.assembling()));
        let has_steps = cuts.iter().any(|cut| matches!(cut, Ready::Step { .. }));
        for cut in cuts {
            let Ready::Step { parts, last } = cut else {
                entries.push(Entry::Made(Item::Idle));
                continue;
            };
            let is_for_device = last.0.stretch.device.is_some();
            let step = OrderedStep { parts, last };
            let bytes = step.bytes();
            match entries.last_mut() {
                Some(Entry::Ordered(order, total)) if is_for_device => {
                    order.steps.push(step);
                    *total += bytes;
                }
                _ => {
                    let order = Order {
                        steps: vec![step],
                        serial: is_for_device.then(device::next_serial),
                        _prefetch: prefetch.clone(),
                    };
                    entries.push(Entry::Ordered(order, bytes));
                }
            }
        }
        let (hold, assembling) = prefetch;
        drop(assembling);
        let is_alone = hold.bytes > self.connection.prefetch_bytes;
        entries.push(Entry::Made(Item::Passed {
            left_over,
            buffered_bytes: hold.bytes,
            _hold: Some(hold).filter(|_| is_alone || !has_steps),
        }));
        self.conveyor.extend(entries);
        Ok(())
    }
}
