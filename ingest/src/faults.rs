//! The faults that a role has now. Its stage report takes them to the master's status.

use std::collections::BTreeMap;
use std::sync::Arc;

use headrace_table::Timestamp;
use headrace_table::stages::Fault;
use parking_lot::Mutex;

/// A fault's kind, and what has it: a topic or a node, say, or "" if there is only one.
type Key = (&'static str, String);

/// Clones share the list. Whoever raises a fault also clears it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Faults(Arc<Mutex<BTreeMap<Key, Fault>>>);

impl Faults {
    /// Raising a fault again updates its texts, and keeps the time at which it began.
    pub fn raise(&self, kind: &'static str, subject: &str, message: String, remedy: String) {
        let (mut faults, key) = (self.0.lock(), (kind, subject.to_owned()));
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
        self.0.lock().remove(&(kind, subject.to_owned()));
    }

    pub fn current(&self) -> Vec<Fault> {
        self.0.lock().values().cloned().collect()
    }
}
