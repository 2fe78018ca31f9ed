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
use std::time::Duration;

use tokio::time::{Instant, sleep};

use self::choice::Choice;
pub use self::inquiry::Inquiry;
pub use self::question::{Answer, Encoding, Question, Refusal};
use super::session::Shared;

/// Long enough for an index to follow an erasure, or for a process that was paused to read the log.
const PATIENCE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub struct Features(Arc<Shared>);

impl Features {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self(shared)
    }

    pub async fn admit(&self, question: Question) -> Result<Inquiry, Refusal> {
        let table = &self.0.table;
        if !question.table_id.is_empty() && question.table_id != table.id().to_string() {
            return Err(Refusal::Mismatch(format!(
                "this deriver serves the table `{}` with the id {}, and the request is for another",
                table.name(),
                table.id()
            )));
        }
        let (began, mut has_refreshed) = (Instant::now(), false);
        loop {
            match Choice::new(&self.0, &question.columns) {
                Ok(choice) => return Ok(Inquiry::new(self.0.clone(), question, choice)),
                // The caller may know of a schema change before this process does.
                Err(Refusal::Mismatch(_)) if !has_refreshed => {
                    _ = tokio::time::timeout(PATIENCE, table.refresh()).await;
                    has_refreshed = true;
                }
                Err(Refusal::Unavailable(_)) if began.elapsed() < PATIENCE => sleep(POLL).await,
                Err(refusal) => return Err(refusal),
            }
        }
    }
}
