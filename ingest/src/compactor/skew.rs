//! Reports accept times and commit times that a wrong clock has left in the future.

use std::time::Duration;

use headrace_table::{Table, Timestamp, clock};

use crate::entry::{Header, LARGEST_SOUND_LEAD, SpoolId};
use crate::metrics::CompactorMetrics;

const ACCEPT_TIMES: (&str, &str) = ("clock_skew", "accept times");
const COMMIT_TIMES: (&str, &str) = ("commit_times_ahead", "");

pub(super) struct Skew<'a> {
    metrics: &'a CompactorMetrics,
    /// The latest accept time that has been read, and the spool that gave it.
    latest: Option<(Timestamp, SpoolId)>,
}

impl<'a> Skew<'a> {
    pub fn new(metrics: &'a CompactorMetrics) -> Self {
        Self {
            metrics,
            latest: None,
        }
    }

    pub fn heard(&mut self, header: &Header) {
        self.latest = self.latest.max(Some((header.stamp.time, header.spool)));
    }

    pub fn report(&self, table: &Table) {
        let now = table.now();
        let lead = |time: Timestamp| Some(time.since(now)).filter(|l| *l > LARGEST_SOUND_LEAD);
        let accept_times = self.latest.and_then(|(time, spool)| {
            let lead = lead(time)?;
            let size = clock::rounded(lead);
            Some(Finding {
                lead,
                message: format!("Ingest node {spool} has accept times {size} in the future"),
                remedy: "Put that host's clock right. Its accept times then run slow until the \
                         clock has caught up. Meanwhile its rows miss other nodes' and topics' in a \
                         join: if there are any, stop it and start it with a new spool, as in \
                         `headrace ingest --spool NEW_FOLDER`.",
            })
        });
        let commit_times = lead(table.head().time).map(|lead| Finding {
            lead,
            message: format!("Commit times are {} in the future", clock::rounded(lead)),
            remedy: "A writer's clock was fast: check NTP on the hosts that import or compact. Rows \
                     keep flowing, and commit times run slow until the clock has caught up.",
        });
        self.show(accept_times, commit_times);
    }

    fn show(&self, accept_times: Option<Finding>, commit_times: Option<Finding>) {
        let metrics = self.metrics;
        for ((kind, subject), gauge, finding) in [
            (ACCEPT_TIMES, &metrics.accept_time_lead, accept_times),
            (COMMIT_TIMES, &metrics.commit_time_lead, commit_times),
        ] {
            let seconds = finding.as_ref().map_or(0, |found| found.lead.as_secs());
            let is_news = gauge.set(seconds as i64) == 0;
            match finding {
                None => metrics.faults.clear(kind, subject),
                Some(found) => {
                    if is_news {
                        tracing::warn!("clock skew: {}. {}", found.message, found.remedy);
                    }
                    (metrics.faults).raise(kind, subject, found.message, found.remedy.into());
                }
            }
        }
    }
}

/// A compactor that stands by makes no more commits, so nothing else would end its faults.
impl Drop for Skew<'_> {
    fn drop(&mut self) {
        self.show(None, None);
    }
}

struct Finding {
    lead: Duration,
    message: String,
    remedy: &'static str,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_faults_end_with_the_session() {
        let metrics = CompactorMetrics::default();
        let finding = || Finding {
            lead: Duration::from_secs(60),
            message: String::new(),
            remedy: "",
        };
        let skew = Skew::new(&metrics);
        skew.show(Some(finding()), Some(finding()));
        assert_eq!(metrics.faults.current().len(), 2);
        drop(skew);
        assert!(metrics.faults.current().is_empty());
        assert_eq!(metrics.accept_time_lead.get(), 0);
    }
}
