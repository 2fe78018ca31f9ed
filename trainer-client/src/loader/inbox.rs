//! The trainer's end of the stream: takes steps in order, and keeps the counts.
//!
//! A wait may be cancelled at any point. A failure is final: going on would skip rows.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::assembler::{Assembled, Assembler, Item};
use super::connection::Connection;
use super::cutter::Shape;
use super::feed::{Feed, News};
use super::presence::Presence;
use super::stretch::Stretch;
use super::{LoaderError, LoaderStats, Notice};

pub enum Arrival {
    Step(Box<Assembled>),
    Idle,
    End,
}

/// Dropping it stops the assembler, which stops the feed.
pub struct Inbox {
    connection: Arc<Connection>,
    items: mpsc::UnboundedReceiver<Item>,
    ended: Option<Result<(), LoaderError>>,
}

impl Inbox {
    pub fn start(
        connection: Arc<Connection>,
        reader_id: String,
        shape: Shape,
        stretches: Vec<Stretch>,
    ) -> Result<Self, LoaderError> {
        let (parcel_sender, parcels) = mpsc::unbounded_channel();
        let (item_sender, items) = mpsc::unbounded_channel();
        let feed = Feed::new(connection.clone(), reader_id, shape, parcel_sender);
        let feed = AbortOnDropHandle::new(tokio::spawn(feed.run(stretches)));
        let assembler = Assembler::new(connection.engine.clone(), item_sender);
        std::thread::Builder::new()
            .name("headrace-batches".into())
            .spawn(move || assembler.run(parcels, async { feed.await? }))
            .map_err(|error| LoaderError::Failed(format!("cannot start a thread: {error}")))?;
        Ok(Self {
            connection,
            items,
            ended: None,
        })
    }

    pub async fn next(
        &mut self,
        stats: &mut LoaderStats,
        presence: &Presence,
    ) -> Result<Arrival, LoaderError> {
        loop {
            if let Some(outcome) = &self.ended {
                return outcome.clone().map(|()| Arrival::End);
            }
            match self.items.recv().await {
                Some(Item::Step(step)) => return Ok(Arrival::Step(step)),
                Some(Item::Idle) => return Ok(Arrival::Idle),
                Some(Item::Counts { left_out, replaced }) => {
                    stats.filtered += left_out.filtered;
                    stats.unlabelled += left_out.unlabelled;
                    stats.sampled_out += left_out.sampled_out;
                    self.count_replaced(replaced, stats);
                }
                Some(Item::Passed { news, .. }) => self.pass(&news, stats, presence),
                Some(Item::End(outcome)) => self.ended = Some(outcome),
                None => {
                    let crashed =
                        "the loader crashed while making a batch; please report this as a bug";
                    self.ended = Some(Err(LoaderError::Failed(crashed.into())));
                }
            }
        }
    }

    fn count_replaced(&self, replaced: Vec<(String, u64)>, stats: &mut LoaderStats) {
        for (feature, count) in replaced {
            if !stats.replaced.contains_key(&feature) {
                self.warn(format!(
                    "the feature `{feature}` has values that are NaN or infinite, which became 0; \
                     clamp or filter its input"
                ));
            }
            *stats.replaced.entry(feature).or_default() += count;
        }
    }

    fn pass(&self, news: &News, stats: &mut LoaderStats, presence: &Presence) {
        if let Some(passed) = news.passed {
            presence.move_to(passed);
        }
        if news.left_over > 0 {
            stats.left_over += news.left_over as u64;
            self.warn(format!(
                "the run's last rows ({}) were too few for every rank to have one; they stay ahead of the cursor",
                news.left_over
            ));
        }
    }

    fn warn(&self, text: String) {
        (self.connection.waits.notify)(Notice::Data(text));
    }
}
