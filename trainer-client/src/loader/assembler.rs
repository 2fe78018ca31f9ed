//! Turns fetched tensors into batches, on a thread of its own, so that the trainer finds one ready.

use std::sync::Arc;

use headrace_proto::v1::RowCounts;
use headrace_table::{BlockId, Position};
use headrace_transform::Batch;
use headrace_worker::{Charge, Engine};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::LoaderError;
use super::feed::{News, Parcel};
use super::fetch::{Fetched, Planned, Ready};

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
        left_out: RowCounts,
        replaced: Vec<(String, u64)>,
    },
    Step(Box<Assembled>),
    Idle,
    /// Comes after them, and ends the parcel's charge.
    Passed {
        news: News,
        _budget: Charge,
    },
    End(Result<(), LoaderError>),
}

pub struct Assembler {
    engine: Option<Arc<Engine>>,
    /// Bounded by the charges and places that its items hold.
    items: mpsc::UnboundedSender<Item>,
    places: Arc<Semaphore>,
    /// The first block whose replaced values have not been counted.
    uncounted: BlockId,
}

impl Assembler {
    pub fn new(engine: Option<Arc<Engine>>, items: mpsc::UnboundedSender<Item>) -> Self {
        Self {
            engine,
            items,
            places: Arc::new(Semaphore::new(BATCHES_AHEAD)),
            uncounted: BlockId(0),
        }
    }

    /// Blocks until the stream ends or fails, or no one is left to read it.
    pub fn run(
        mut self,
        mut parcels: mpsc::UnboundedReceiver<Parcel>,
        feed: impl Future<Output = Result<(), LoaderError>>,
    ) {
        let items = self.items.clone();
        let work = async {
            while let Some(parcel) = parcels.recv().await {
                self.unpack(parcel).await?;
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

    async fn unpack(&mut self, parcel: Parcel) -> Result<(), LoaderError> {
        let Parcel {
            fetching,
            news,
            budget,
        } = parcel;
        let Fetched { cuts, tensors } = fetching.await??;
        let mut replaced = Vec::new();
        for (block, tensors) in tensors.range(self.uncounted..) {
            self.uncounted = BlockId(block.0 + 1);
            replaced.extend_from_slice(tensors.replaced());
        }
        self.send(Item::Counts {
            left_out: news.counts,
            replaced,
        });
        if let (Some(engine), Some(Ready::Step { last, .. })) = (&self.engine, cuts.last()) {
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
        self.send(Item::Passed {
            news,
            _budget: budget,
        });
        Ok(())
    }

    fn send(&self, item: Item) {
        // If the inbox has gone, `run` notices at its next wait.
        let _ = self.items.send(item);
    }
}
