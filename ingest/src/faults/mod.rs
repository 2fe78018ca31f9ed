//! The faults that a role has now. A *fault* keeps rows from the table until someone mends it, and
//! comes with a remedy. The role's stage report takes its faults to the master's status.

mod refusals;
mod rejections;
mod repeats;
mod streaks;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use headrace_table::Timestamp;
use headrace_table::stages::{Fault, RejectReason};
use parking_lot::Mutex;

pub(crate) use self::refusals::Refusal;
use self::refusals::Refusals;
pub(crate) use self::rejections::RejectSource;
use self::rejections::Rejections;
use self::repeats::Repeats;

/// A fault's kind, and what has it: a topic or a node, say, or "" if there is only one.
type Key = (&'static str, String);

/// Clones share the list. Whoever raises a fault also clears it.
#[derive(Clone, Default)]
pub(crate) struct Faults {
    raised: Arc<Mutex<BTreeMap<Key, Fault>>>,
    // These three are given counts of what was kept and lost, and work out their own faults.
    pub refusals: Refusals,
    pub rejections: Rejections,
    pub repeats: Repeats,
}

impl Faults {
    /// Raising a fault again updates its texts, and keeps the time at which it began.
    pub fn raise(&self, kind: &'static str, subject: &str, message: String, remedy: String) {
        let (mut faults, key) = (self.raised.lock(), (kind, subject.to_owned()));
        let since = faults.get(&key).map_or_else(Timestamp::now, |f| f.since);
        let fault = Fault {
            kind: kind.into(),
            message,
            remedy,
            since,
        };
        faults.insert(key, fault);
    }

    pub fn clear(&self, kind: &'static str, subject: &str) {
        self.raised.lock().remove(&(kind, subject.to_owned()));
    }

    pub fn current(&self) -> Vec<Fault> {
        self.raised.lock().values().cloned().collect()
    }

    /// Those that were raised, and those that the counts show. `reasons` says why the role has
    /// rejected rows lately.
    pub fn to_report(&self, reasons: &[RejectReason], now: Timestamp) -> Vec<Fault> {
        let mut faults = self.current();
        faults.extend(headrace_table::clock::fault());
        faults.extend(self.refusals.fault(now));
        faults.extend(self.rejections.fault(reasons, now));
        faults.extend(self.repeats.fault(now));
        faults
    }
}

impl fmt::Debug for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.current()).finish()
    }
}
