//! Notices what a compaction leaves: loaded files are gone, and newer ones have added rows.

use foldhash::HashSet;

use super::ledger::Entries;
use crate::files::data_set::Trace;

/// What one pass has found out about where loaded rows are now.
#[derive(Default)]
pub struct Whereabouts {
    /// The hashes of the files that it read, and of what they had grown from.
    contents: HashSet<[u8; 32]>,
    /// Those of loaded files that have other content now.
    overwritten: Vec<[u8; 32]>,
}

impl Whereabouts {
    pub fn found(&mut self, trace: &Trace) {
        self.contents.insert(trace.hash);
    }

    pub fn overwritten(&mut self, trace: &Trace) {
        self.overwritten.push(trace.hash);
    }

    /// How many loaded files have vanished while others appeared. Each is counted only once.
    pub fn replaced_files(self, entries: &mut Entries) -> usize {
        let (mut moved, mut vanished, mut last_appeared) = (Vec::new(), Vec::new(), None);
        for (path, entry) in entries.iter() {
            match &entry.trace {
                _ if entry.vanished.is_none() => {
                    last_appeared = last_appeared.max(Some(entry.appeared));
                }
                Some(trace) if self.contents.contains(&trace.hash) => moved.push(path),
                _ if entry.rows > 0 && !entry.was_reported => vanished.push((path, entry.appeared)),
                _ => {}
            }
        }
        moved.into_iter().for_each(|path| entries.set(path, None));
        vanished.retain(|&(_, appeared)| Some(appeared) < last_appeared);
        for &(path, _) in &vanished {
            entries.change(path, |entry| entry.was_reported = true);
        }
        let overwritten = self.overwritten.iter();
        vanished.len()
            + overwritten
                .filter(|&it| !self.contents.contains(it))
                .count()
    }
}
