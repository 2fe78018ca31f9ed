//! What a deriver's parts share: for its whole life, and while one state is open.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use headrace_table::{BlockId, Keys, Table};
use tokio_util::sync::CancellationToken;

use super::followed::Followed;
use super::metrics::Metrics;
use super::options::Options;
use super::parity::Parity;
use super::roster::Roster;
use crate::engine::State;

pub(super) struct Shared {
    pub table: Table,
    pub keys: Arc<Keys>,
    pub options: Options,
    pub roster: Roster,
    pub metrics: Metrics,
    pub parity: Parity,
}

impl Shared {
    /// Whether one of the deriver's sections is not filled up to `end`.
    pub fn has_rows_before(&self, end: BlockId) -> bool {
        let schema = self.table.schema();
        let mut sections = self.options.sections(&schema).into_iter();
        sections.any(|section| self.table.filled_to(section.id).is_some_and(|at| at < end))
    }

    pub fn has_sections(&self) -> bool {
        !self.options.sections(&self.table.schema()).is_empty()
    }
}

/// Lasts while one state is open.
pub(super) struct Session {
    pub shared: Arc<Shared>,
    pub state: State,
    /// The deriver's own table.
    pub own: Arc<Followed>,
    /// When catching up, the block to stop before.
    pub target: Option<BlockId>,
    /// Whether the state's files may hold rows that its indexes no longer do.
    pub has_leftovers: AtomicBool,
    /// Asks fills to end after their current block.
    pub halt: CancellationToken,
}

impl Session {
    /// Whether a section with this frontier has rows to fill now, or will have later.
    pub fn goes_on_from(&self, frontier: BlockId) -> bool {
        self.target.is_none_or(|target| frontier < target)
    }
}
