//! Turns fetched tensors into batches, on a thread of its own, so that the trainer finds one ready.

use std::sync::Arc;

use headrace_table::{BlockId, Position};
use headrace_transform::Batch;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::LoaderError;
use super::connection::Connection;
use super::feed::{Hold, LeftOut, Prefetch};
use super::fetch::{Fetched, Planned, Ready};
use super::stalls::LoaderPhase;

/// Batches are wider than tensors, and are outside the feed's budget, so only these few are made ahead.
const BATCHES_AHEAD: usize = 2;

pub struct Assembled {
    pub batch: Batch,
    /// The step's last row, and its block.
    pub last: Position,
    pub planned: Arc<Planned>,
    _place: OwnedSemaphorePermit,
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
    Idle,
    /// Comes after them, and ends the prefetch's charge.
    Passed {
        left_over: u64,
        hold: Hold,
    },
    End(Result<(), LoaderError>),
}

pub struct Assembler {
    connection: Arc<Connection>,
    /// Bounded by the charges and places that its items hold.
    items: mpsc::UnboundedSender<Item>,
    places: Arc<Semaphore>,
    /// The first block whose replaced values have not been counted.
    uncounted: BlockId,
}

impl Assembler {
    pub fn new(
        connection: Arc<Connection>,
        uncounted: BlockId,
        items: mpsc::UnboundedSender<Item>,
    ) -> Self {
        Self {
            connection,
            items,
            places: Arc::new(Semaphore::new(BATCHES_AHEAD)),
            uncounted,
        }
    }

    /// Blocks until the stream ends or fails, or no one is left to read it.
    pub fn run(
        mut self,
        mut prefetches: mpsc::UnboundedReceiver<Prefetch>,
        feed: impl Future<Output = Result<(), LoaderError>>,
    ) {
        let items = self.items.clone();
        let work = async {
            let stalls = self.connection.waits.stalls.clone();
            stalls.next_batch_awaits(LoaderPhase::Plan);
            while let Some(prefetch) = prefetches.recv().await {
                stalls.next_batch_awaits(LoaderPhase::Fetch);
                self.unpack(prefetch).await?;
                stalls.next_batch_awaits(LoaderPhase::Plan);
            }
            feed.await
        };
        futures::executor::block_on(async {
            tokio::select! {
                () = items.closed() => {}
                outcome = work => drop(items.send(Item::End(outcome))),
            }
        });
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
        stalls.next_batch_awaits(LoaderPhase::Assembly);
        let mut replaced = Vec::new();
        for (block, tensors) in tensors.range(self.uncounted..) {
            self.uncounted = BlockId(block.0 + 1);
            replaced.extend_from_slice(tensors.replaced());
        }
        self.send(Item::Counts {
            left_out,
            replaced,
            uncounted: self.uncounted,
        });
        if let (Some(engine), Some(Ready::Step { last, .. })) =
            (&self.connection.engine, cuts.last())
        {
            engine.discard_before(last.0.block.id);
        }
        for cut in cuts {
            let Ready::Step {
                parts,
                last: (planned, last),
            } = cut
            else {
                self.send(Item::Idle);
                continue;
            };
            let _place = self
                .places
                .clone()
                .acquire_owned()
                .await
                .expect("the semaphore is never closed");
            let parts: Vec<_> = parts
                .iter()
                .map(|(tensors, rows)| (&**tensors, rows.clone()))
                .collect();
            let batch = Batch::assemble(planned.stretch.job.plan.layout(), &parts)?;
            self.send(Item::Step(Box::new(Assembled {
                batch,
                last,
                planned,
                _place,
            })));
        }
        self.send(Item::Passed { left_over, hold });
        Ok(())
    }

    fn send(&self, item: Item) {
        // If the inbox has gone, `run` notices at its next wait.
        let _ = self.items.send(item);
    }
}
