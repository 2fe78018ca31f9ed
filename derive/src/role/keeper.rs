//! Saves the state now and then, and clears its files of erased rows before that is reported.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use headrace_table::TableId;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::blocking::blocking;
use super::error::Result;
use super::roster::Standing;
use super::session::Session;

/// A restart loads again what was derived since the last one.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);
/// An erasure makes many commits, and a scrub rewrites the whole state. So it waits for a pause.
const PAUSE: Duration = Duration::from_millis(250);

/// The revisions by which the state holds nothing that its tables had lost.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Revisions {
    pub own: u64,
    pub sources: BTreeMap<TableId, u64>,
}

pub(super) struct Keeper<'a> {
    session: &'a Session,
    /// What is true of the state's files too.
    confirmed: watch::Sender<Revisions>,
    /// Stays set if a scrub is cut short.
    owes_scrub: bool,
}

impl<'a> Keeper<'a> {
    pub fn new(session: &'a Session, confirmed: watch::Sender<Revisions>) -> Self {
        Self {
            session,
            confirmed,
            owes_scrub: false,
        }
    }

    /// Ends only by failing.
    pub async fn run(&mut self) -> Result<()> {
        let (mut earlier, mut saved) = (None, Instant::now());
        loop {
            sleep(PAUSE).await;
            let followed = self.followed();
            let is_due = saved.elapsed() >= CHECKPOINT_INTERVAL;
            if is_due || followed == earlier {
                self.confirm(followed.clone()).await?;
            }
            if is_due {
                self.checkpoint().await?;
                saved = Instant::now();
            }
            earlier = followed;
        }
    }

    pub async fn finish(&mut self) -> Result<()> {
        self.confirm(self.followed()).await?;
        self.checkpoint().await
    }

    /// How far the indexes have followed. `None` while the state may have one that is not open.
    fn followed(&self) -> Option<Revisions> {
        let shared = &self.session.shared;
        let (schema, last_edit) = (shared.table.schema(), shared.table.last_edit());
        for section in shared.options.sections(&schema) {
            shared.roster.entry(section.id)?;
        }
        let mut followed = Revisions {
            own: last_edit,
            sources: BTreeMap::new(),
        };
        let confirmed = self.confirmed.borrow().clone();
        for entry in shared.roster.entries() {
            let Standing { revision, feed, .. } = entry.standing.lock().clone();
            match entry.bound.source_table() {
                None if revision < last_edit => return None,
                None => {}
                Some(source) => {
                    // Until its source is open, the index is as it was when it was last confirmed.
                    let earlier = confirmed.sources.get(&source).filter(|_| feed.is_none());
                    let revision = revision.max(earlier.copied().unwrap_or(0));
                    let least = followed.sources.entry(source).or_insert(revision);
                    *least = revision.min(*least);
                }
            }
        }
        Some(followed)
    }

    async fn confirm(&mut self, followed: Option<Revisions>) -> Result<()> {
        let Some(followed) = followed.filter(|it| *it != *self.confirmed.borrow()) else {
            return Ok(());
        };
        self.owes_scrub |= self.session.has_leftovers.swap(false, Ordering::SeqCst);
        if self.owes_scrub {
            let state = self.session.state.clone();
            blocking(move || state.scrub()).await?;
            self.owes_scrub = false;
        }
        self.confirmed.send_replace(followed);
        Ok(())
    }

    async fn checkpoint(&self) -> Result<()> {
        let state = self.session.state.clone();
        Ok(blocking(move || state.checkpoint()).await?)
    }
}
