//! Counters that several parts of the write path add to, for `/metrics` and the stage reports.
//! They start at zero with the process, and clones share them.

mod compactor;
mod join;
mod partitions;
mod tally;

use prometheus_client::metrics::family::Family;

pub(crate) use self::compactor::CompactorMetrics;
pub(crate) use self::join::{HOT_KEYS_SHOWN, HotKeyMetrics, JoinMetrics};
pub(crate) use self::partitions::Partitions;
pub(crate) use self::tally::{KEYLESS, Tally};

/// A metric with one label. Its values come from the config, so they are few.
type By<Metric> = Family<[(&'static str, String); 1], Metric>;
