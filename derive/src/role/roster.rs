//! The sections that a deriver is at work on, as its reports and its answers see them.

use std::collections::BTreeMap;
use std::sync::Arc;

use headrace_table::stages::Fault;
use headrace_table::{BlockId, Section, SectionId, Table};
use parking_lot::Mutex;

use super::followed::Followed;
use crate::definition::Bound;
use crate::engine::Index;

/// One section, bound to one version of the schema.
pub(super) struct Entry {
    pub bound: Bound,
    /// The sections that must be filled before it, or with it.
    pub needs: Vec<SectionId>,
    pub index: Index,
    pub standing: Mutex<Standing>,
}

#[derive(Clone)]
pub(super) struct Standing {
    /// The table that feeds the index. `None` while a lookup's source is not open.
    pub feed: Option<Arc<Followed>>,
    /// The index holds nothing that its feed had lost by this revision.
    pub revision: u64,
    pub readiness: Readiness,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Readiness {
    /// The section is new or rebuilt, and the old rows are not all filled.
    Backfilling,
    /// The index has yet to take in rows that the table has.
    Loading,
    /// The index has been up to date, and now follows.
    Ready,
}

/// How far a section is from done, in positions.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Backlog {
    pub to_fill: u64,
    pub to_load: u64,
}

#[derive(Default)]
pub(super) struct Roster {
    entries: Mutex<BTreeMap<SectionId, Arc<Entry>>>,
    /// By the section's name. They outlast the state's being closed.
    faults: Mutex<BTreeMap<String, Fault>>,
}

impl Entry {
    pub fn id(&self) -> SectionId {
        self.bound.section.id
    }

    pub fn name(&self) -> &str {
        &self.bound.section.name
    }

    pub fn is_lookup(&self) -> bool {
        self.bound.source_table().is_some()
    }
}

impl Roster {
    pub fn entry(&self, id: SectionId) -> Option<Arc<Entry>> {
        self.entries.lock().get(&id).cloned()
    }

    pub fn entries(&self) -> Vec<Arc<Entry>> {
        self.entries.lock().values().cloned().collect()
    }

    pub fn enter(&self, entry: Arc<Entry>) {
        self.entries.lock().insert(entry.id(), entry);
    }

    pub fn remove(&self, id: SectionId) {
        self.entries.lock().remove(&id);
    }

    pub fn clear(&self) {
        self.entries.lock().clear();
    }

    pub fn fault(&self, section: &str) -> Option<Fault> {
        self.faults.lock().get(section).cloned()
    }

    /// The same news at every attempt would drown the log, so only a change is logged.
    pub fn set_fault(&self, section: &str, mut fault: Fault) {
        let mut faults = self.faults.lock();
        let known = faults.get(section);
        if known.is_none_or(|known| known.kind != fault.kind) {
            tracing::error!("{} {}", fault.message, fault.remedy);
        }
        fault.since = known.map_or(fault.since, |known| known.since);
        faults.insert(section.to_owned(), fault);
    }

    pub fn clear_fault(&self, section: &str) {
        if self.faults.lock().remove(section).is_some() {
            tracing::info!("the section `{section}` is no longer held up");
        }
    }

    pub async fn backlog(&self, table: &Table, section: &Section) -> Backlog {
        let Some(frontier) = table.filled_to(section.id) else {
            return Backlog::default();
        };
        let to_fill = rows_from(table, frontier).await;
        let Some(entry) = self.entry(section.id) else {
            return Backlog {
                to_fill,
                to_load: 0,
            };
        };
        let (next, feed) = (entry.index.next_block(), entry.standing.lock().feed.clone());
        let to_load = match feed {
            None => 0,
            Some(source) if entry.is_lookup() => rows_from(&source.table, next).await,
            Some(_) => (rows_from(table, next.min(frontier)).await).saturating_sub(to_fill),
        };
        Backlog { to_fill, to_load }
    }
}

/// Counts every row if the block cannot be found, so that a failure never looks like progress.
async fn rows_from(table: &Table, block: BlockId) -> u64 {
    let head = table.head();
    if block >= head.next_block {
        return 0;
    }
    let found = table.blocks(block.max(head.oldest_block), 1).await;
    let first = found.ok().and_then(|mut blocks| blocks.pop());
    let first = first.map_or(head.oldest_position, |block| block.first);
    head.next_position.0.saturating_sub(first.0)
}
