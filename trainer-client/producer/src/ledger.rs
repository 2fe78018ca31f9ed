//! What has become of each row that a producer was given.

use std::collections::BTreeSet;
use std::time::Duration;

use headrace_proto::sender::Refusal;
use headrace_proto::v1::SendReply;
use serde::Serialize;

use crate::error::ProducerErrorCause;

/// The most rejected rows, and the most unknown fields, that a receipt lists.
const MAX_LISTED: usize = 1_000;

/// Counts of rows since the producer began. Every row is in exactly one of the first five.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ProducerStats {
    /// Not yet answered.
    pub queued: u64,
    pub accepted: u64,
    /// Did not fit the table, and are among its rejects.
    pub rejected: u64,
    /// In requests that a node refused as a whole.
    pub refused: u64,
    /// Dropped by [`crate::Producer::try_send`].
    pub overflowed: u64,
    /// Attempts that failed and were made again.
    pub retries: u64,
}

/// What the nodes answered between two flushes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Receipt {
    pub accepted: u64,
    /// The first 1,000.
    pub rejected: Vec<RejectedRow>,
    pub rejected_count: u64,
    pub overflowed: u64,
    /// Fields that name no column. Their values were not kept.
    pub unknown_fields: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RejectedRow {
    /// Its place, from 0, among all the rows that the producer has queued.
    pub row: u64,
    pub column: Option<String>,
    pub reason: String,
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub stats: ProducerStats,
    pub receipt: Receipt,
    /// How many pieces and rows have ever been queued.
    pub pieces: u64,
    rows: u64,
    /// The rows refused since the last report, and the first cause.
    refusal: Option<(u64, Box<Refusal>)>,
    last_failure: Option<String>,
    /// Why the nodes refuse the credentials, until one takes a request.
    pub denial: Option<String>,
}

impl Ledger {
    /// Returns the place of the piece's first row.
    pub fn queued(&mut self, rows: u64) -> u64 {
        self.pieces += 1;
        self.stats.queued += rows;
        self.rows += rows;
        self.rows - rows
    }

    pub fn overflowed(&mut self, rows: u64) {
        self.stats.overflowed += rows;
        self.receipt.overflowed += rows;
    }

    pub fn failed(&mut self, cause: String) {
        self.stats.retries += 1;
        self.last_failure = Some(cause);
    }

    pub fn answered(&mut self, first_row: u64, rows: u64, answer: Result<SendReply, Box<Refusal>>) {
        self.stats.queued -= rows;
        (self.last_failure, self.denial) = (None, None);
        let reply = match answer {
            Ok(reply) => reply,
            Err(refusal) => {
                self.stats.refused += rows;
                let in_doubt = refusal.in_doubt;
                let (count, first) = self.refusal.get_or_insert((0, refusal));
                *count += rows;
                first.in_doubt |= in_doubt;
                return;
            }
        };
        self.stats.accepted += reply.accepted;
        self.stats.rejected += reply.rejected_count;
        let receipt = &mut self.receipt;
        receipt.accepted += reply.accepted;
        receipt.rejected_count += reply.rejected_count;
        let rejected = reply.rejected.into_iter().map(|rejected| RejectedRow {
            row: first_row + rejected.line.saturating_sub(1),
            column: Some(rejected.column).filter(|column| !column.is_empty()),
            reason: rejected.reason,
        });
        let room = MAX_LISTED - receipt.rejected.len();
        receipt.rejected.extend(rejected.take(room));
        let room = MAX_LISTED - receipt.unknown_fields.len();
        (receipt.unknown_fields).extend(reply.unknown_fields.into_iter().take(room));
    }

    pub fn take_refusal(&mut self) -> Result<(), ProducerErrorCause> {
        let Some((rows, refusal)) = self.refusal.take() else {
            return Ok(());
        };
        let cause = refusal.failure.to_string();
        Err(match refusal.in_doubt {
            true => ProducerErrorCause::RefusedInDoubt { rows, cause },
            false => ProducerErrorCause::Refused { rows, cause },
        })
    }

    pub fn check_access(&self) -> Result<(), ProducerErrorCause> {
        let queued = self.stats.queued;
        (self.denial.clone()).map_or(Ok(()), |cause| {
            Err(ProducerErrorCause::Denied { queued, cause })
        })
    }

    pub fn timed_out(&self, waited: Duration) -> ProducerErrorCause {
        let cause = self.last_failure.as_deref().unwrap_or("no answer yet");
        ProducerErrorCause::TimedOut {
            waited,
            queued: self.stats.queued,
            cause: cause.to_owned(),
        }
    }
}
