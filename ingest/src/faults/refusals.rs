//! Notices an ingest node that refuses every request.

use std::sync::Arc;

use headrace_table::Timestamp;
use headrace_table::stages::Fault;
use parking_lot::Mutex;

use super::streaks::Streaks;

const MANY_REQUESTS: u64 = 10;

/// Why nothing of a request was kept.
#[derive(Clone, Copy)]
pub(crate) enum Refusal {
    Invalid,
    TooLarge,
    Busy,
    Unavailable,
    /// It never reached the service.
    NoAccess,
}

impl Refusal {
    pub fn name(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::TooLarge => "too_large",
            Self::Busy => "busy",
            Self::Unavailable => "unavailable",
            Self::NoAccess => "no_access",
        }
    }

    /// The refusal's own text may quote a value, so the report has these instead.
    fn cause_and_remedy(self) -> (&'static str, &'static str) {
        match self {
            Self::Invalid => (
                "as invalid",
                "Each reply says what is wrong with the body, headers or query. Mend the \
                 producer and send the rows again, since none was kept. \
                 `headrace send FILE --to URL` tries a sample.",
            ),
            Self::TooLarge => (
                "as too large",
                "Send the rows again, fewer at a time, since none was kept. \
                 `headrace send FILE --to URL` splits a file by itself.",
            ),
            Self::Busy => (
                "because its spool or memory is full",
                "Clear the stage after the spool, raise spool_limit or memory under [ingest], or \
                 add a node with `headrace ingest --spool DIR`.",
            ),
            Self::Unavailable => (
                "because its disk, the store or the connection is failing",
                "The replies and the node's log give the error. Check the spool's disk with \
                 `df -h`, and the store with `headrace verify`.",
            ),
            Self::NoAccess => (
                "for a missing or wrong token, or for coming from a web page",
                "Make a token with `headrace tokens add NAME --role produce`, and give it to the \
                 producer in HEADRACE_TOKEN. The node's headrace_access_refused_total counts each \
                 reason.",
            ),
        }
    }
}

/// Clones share it. A refused request may not say who sent it, so all senders count as one.
#[derive(Clone)]
pub(crate) struct Refusals(Arc<Mutex<(Streaks<()>, Option<Refusal>)>>);

impl Default for Refusals {
    fn default() -> Self {
        Self(Arc::new((Streaks::new(MANY_REQUESTS), None).into()))
    }
}

impl Refusals {
    pub fn count_taken(&self) {
        self.0.lock().0.observe((), 0, 1, Timestamp::now());
    }

    pub fn count(&self, refusal: Refusal, requests: u64) {
        if requests > 0 {
            let (streaks, latest) = &mut *self.0.lock();
            streaks.observe((), requests, 0, Timestamp::now());
            *latest = Some(refusal);
        }
    }

    pub fn fault(&self, now: Timestamp) -> Option<Fault> {
        let (streaks, latest) = &mut *self.0.lock();
        let (_, streak) = streaks.alarming(now).next()?;
        let (cause, remedy) = (*latest)?.cause_and_remedy();
        let every = streak.extent();
        Some(Fault {
            kind: "requests_refused".into(),
            message: format!("{every} request to an ingest node is refused {cause}."),
            remedy: remedy.into(),
            since: streak.since,
        })
    }
}
