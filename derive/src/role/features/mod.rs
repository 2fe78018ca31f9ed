//! Answers for rows that are being served: the values that each would get as the table's next row.
//!
//! A [`Question`] is first admitted, which chooses the sections and may wait for them. The
//! resulting [`Inquiry`] then computes the [`Answer`] on a thread that may block.

mod choice;
mod inquiry;
mod json;
mod question;
mod reply;
mod request;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use self::choice::Choice;
pub use self::inquiry::Inquiry;
pub use self::question::{Answer, Encoding, Question, Refusal};
use super::session::Shared;

/// Long enough for a small state to load, for an index to follow an erasure, or for a process that
/// was paused to read the log.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub struct Features {
    shared: Arc<Shared>,
    /// Whether the last question waited in vain. The next ones are then refused at once.
    is_down: Arc<AtomicBool>,
}

impl Features {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            is_down: Arc::default(),
        }
    }

    pub async fn admit(&self, question: Question) -> Result<Inquiry, Refusal> {
        let table = &self.shared.table;
        if !question.table_id.is_empty() && question.table_id != table.id().to_string() {
            return Err(Refusal::Mismatch(format!(
                "this deriver serves the table `{}` with the id {}, and the request is for another",
                table.name(),
                table.id()
            )));
        }
        let (began, mut has_refreshed) = (Instant::now(), false);
        loop {
            match Choice::new(&self.shared, &question.columns) {
                Ok(choice) => {
                    self.is_down.store(false, Ordering::Relaxed);
                    return Ok(Inquiry::new(self.shared.clone(), question, choice));
                }
                // The caller may know of a schema change before this process does.
                Err(Refusal::Mismatch(_)) if !has_refreshed => {
                    _ = tokio::time::timeout(PATIENCE, table.refresh()).await;
                    has_refreshed = true;
                }
                Err(refusal @ Refusal::Unavailable(_)) => {
                    if began.elapsed() >= PATIENCE || self.is_down.load(Ordering::Relaxed) {
                        self.is_down.store(true, Ordering::Relaxed);
                        return Err(refusal);
                    }
                    sleep(POLL).await;
                }
                Err(refusal) => return Err(refusal),
            }
        }
    }
}
