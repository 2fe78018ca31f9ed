//! Rows accepted from each producer, in a bounded number of series.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use crate::entry::Kind;

const MAX_SERIES: usize = 100;
const OTHERS: &str = "(other)";
/// A series that has not moved for this long may give its place to a new producer.
const IDLE: Duration = Duration::from_secs(3600);

type Labels = [(&'static str, String); 2];

#[derive(Clone, Default)]
pub(super) struct Producers {
    pub rows: Family<Labels, Counter>,
    last_heard: Arc<Mutex<HashMap<Labels, Instant>>>,
}

impl Producers {
    pub fn count(&self, kind: Kind, producer: &str, rows: u64, now: Instant) {
        let named = |name: &str| [("kind", kind.name().into()), ("producer", name.into())];
        // A client that is given no id makes up a new UUID at every start.
        let is_made_up = uuid::Uuid::try_parse(producer).is_ok();
        let mut labels = named(if is_made_up { "" } else { producer });

        let mut last_heard = self.last_heard.lock();
        if last_heard.len() >= MAX_SERIES && !last_heard.contains_key(&labels) {
            let idle = last_heard.extract_if(|_, heard| now.duration_since(*heard) >= IDLE);
            idle.for_each(|(labels, _)| _ = self.rows.remove(&labels));
        }
        if last_heard.len() < MAX_SERIES || last_heard.contains_key(&labels) {
            last_heard.insert(labels.clone(), now);
        } else {
            labels = named(OTHERS);
        }
        self.rows.get_or_create(&labels).inc_by(rows);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_bounded_and_idle_ones_make_room() {
        let (producers, start) = (Producers::default(), Instant::now());
        let rows = |name: &str| {
            let labels = [("kind", "events".into()), ("producer", name.into())];
            producers.rows.get(&labels).map(|rows| rows.get())
        };
        for _ in 0..3 {
            producers.count(Kind::Events, &uuid::Uuid::new_v4().to_string(), 1, start);
        }
        for number in 0..500 {
            producers.count(Kind::Events, &format!("web-{number}"), 2, start);
        }
        assert_eq!((rows("web-98"), rows("web-99")), (Some(2), None));
        assert_eq!((rows(""), rows(OTHERS)), (Some(3), Some(802)));

        producers.count(Kind::Events, "web-0", 2, start + IDLE / 2);
        producers.count(Kind::Events, "new", 7, start + IDLE);
        let found = ["web-0", "web-1", "new"].map(rows);
        assert_eq!(found, [Some(4), None, Some(7)]);
    }
}
