//! Keeps retention from the rows that this master's running jobs have yet to read.
//!
//! One hold covers them all. It lapses if the master dies, but late enough for the next to take over.

use std::time::{Duration, Instant};

use headrace_table::Position;

use super::Shared;

const RENEWAL: Duration = Duration::from_secs(60);
const BETWEEN_ADVANCES: Duration = Duration::from_secs(5);
/// From a rank's look-up of its first block until its first report.
const OPENING: Duration = Duration::from_secs(3);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

impl Shared {
    /// Returns whether the stored hold had to change.
    pub(super) async fn hold_for_opening(&self, from: Position) -> bool {
        {
            let mut opening = self.hold.opening.lock();
            if opening.is_none_or(|(first, at)| from <= first || at.elapsed() > OPENING) {
                *opening = Some((from, Instant::now()));
            }
        }
        self.update_hold().await
    }

    /// A process that has closed its last loader may exit at once.
    pub(super) async fn hold_after_leaving(&self) {
        if self.jobs.lock().needed_from(self.table.now()).is_none() {
            self.hold.opening.lock().take();
            self.update_hold().await;
        }
    }

    pub(super) async fn update_hold(&self) -> bool {
        let mut stored = self.hold.stored.lock().await;
        let opening = (*self.hold.opening.lock()).filter(|(_, at)| at.elapsed() <= OPENING);
        let running = self.jobs.lock().needed_from(self.table.now());
        let needed = running.into_iter().chain(opening.map(|(from, _)| from));
        let needed = needed.min();
        let is_due = match (stored.from, needed) {
            (Some((from, at)), Some(needed)) if needed == from => at.elapsed() >= RENEWAL,
            (Some((from, at)), Some(needed)) if needed > from => at.elapsed() >= BETWEEN_ADVANCES,
            (from, needed) => from.is_some() || needed.is_some(),
        };
        let is_paused = (stored.failed).is_some_and(|at| at.elapsed() < PAUSE_AFTER_FAILURE);
        if !is_due || is_paused {
            return false;
        }
        match self.hold.store(&self.table, needed).await {
            Ok(()) => (stored.from, stored.failed) = (needed.map(|p| (p, Instant::now())), None),
            Err(cause) if stored.failed.replace(Instant::now()).is_none() => {
                tracing::warn!("retention does not know of the jobs that are running: {cause}");
            }
            Err(_) => {}
        }
        true
    }
}
