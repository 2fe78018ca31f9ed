//! The trainer's end of the feed: opens parcels in order, and keeps the counts.
//!
//! All progress lives in fields, so that a wait may be cancelled at any point. A failure is final.

use std::sync::Arc;

use headrace_table::BlockId;
use headrace_worker::Charge;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::cutter::Shape;
use super::feed::{Feed, News, Parcel};
use super::fetch::{Fetched, Ready};
use super::presence::Presence;
use super::stretch::Stretch;
use super::{LoaderError, LoaderStats, Notice};

pub struct Inbox {
    connection: Arc<Connection>,
    /// None once it has ended.
    feed: Option<AbortOnDropHandle<Result<(), LoaderError>>>,
    /// Bounded by the feed's budget.
    parcels: mpsc::UnboundedReceiver<Parcel>,
    arriving: Option<Parcel>,
    open: Option<OpenParcel>,
    /// The first block whose replaced values have not been counted.
    uncounted: BlockId,
    failure: Option<LoaderError>,
}

struct OpenParcel {
    cuts: std::vec::IntoIter<Ready>,
    news: News,
    _budget: Charge,
}

impl Inbox {
    pub fn start(
        connection: Arc<Connection>,
        reader_id: String,
        shape: Shape,
        stretches: Vec<Stretch>,
    ) -> Self {
        let (sender, parcels) = mpsc::unbounded_channel();
        let feed = Feed::new(connection.clone(), reader_id, shape, sender);
        Self {
            connection,
            feed: Some(AbortOnDropHandle::new(tokio::spawn(feed.run(stretches)))),
            parcels,
            arriving: None,
            open: None,
            uncounted: BlockId(0),
            failure: None,
        }
    }

    /// The next cut, or None at the end of the run.
    pub async fn next(
        &mut self,
        stats: &mut LoaderStats,
        presence: &Presence,
    ) -> Result<Option<Ready>, LoaderError> {
        loop {
            if let Some(failure) = &self.failure {
                return Err(failure.clone());
            }
            if let Some(cut) = self.open.as_mut().and_then(|parcel| parcel.cuts.next()) {
                return Ok(Some(cut));
            }
            if let Some(parcel) = self.open.take() {
                self.finish(&parcel.news, stats, presence);
            }
            match self.open_next_parcel(stats).await {
                Ok(true) => {}
                Ok(false) => return Ok(None),
                Err(error) => return Err(self.fail(error)),
            }
        }
    }

    /// Stops the stream here. Going on would skip the rows that could not be read.
    pub fn fail(&mut self, error: LoaderError) -> LoaderError {
        (self.feed, self.arriving) = (None, None);
        self.failure.insert(error).clone()
    }

    /// False if there are no more.
    async fn open_next_parcel(&mut self, stats: &mut LoaderStats) -> Result<bool, LoaderError> {
        if self.arriving.is_none() {
            self.arriving = self.parcels.recv().await;
        }
        let Some(parcel) = &mut self.arriving else {
            if let Some(feed) = &mut self.feed {
                feed.await??;
                self.feed = None;
            }
            return Ok(false);
        };
        let fetched = (&mut parcel.fetching).await??;
        if let Some(Parcel { news, budget, .. }) = self.arriving.take() {
            self.count(&fetched, &news, stats);
            if let (Some(engine), Some(Ready::Step { last, .. })) =
                (&self.connection.engine, fetched.cuts.last())
            {
                engine.discard_before(last.0.block.id);
            }
            self.open = Some(OpenParcel {
                cuts: fetched.cuts.into_iter(),
                news,
                _budget: budget,
            });
        }
        Ok(true)
    }

    fn count(&mut self, fetched: &Fetched, news: &News, stats: &mut LoaderStats) {
        stats.filtered += news.counts.filtered;
        stats.unlabelled += news.counts.unlabelled;
        stats.sampled_out += news.counts.sampled_out;
        for (block, tensors) in fetched.tensors.range(self.uncounted..) {
            self.uncounted = BlockId(block.0 + 1);
            for (feature, count) in tensors.replaced() {
                if !stats.replaced.contains_key(feature) {
                    self.warn(format!(
                        "the feature `{feature}` has values that are NaN or infinite, which became 0; \
                         clamp or filter its input"
                    ));
                }
                *stats.replaced.entry(feature.clone()).or_default() += count;
            }
        }
    }

    /// Acts on what is true only once a parcel's steps have been taken.
    fn finish(&self, news: &News, stats: &mut LoaderStats, presence: &Presence) {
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
