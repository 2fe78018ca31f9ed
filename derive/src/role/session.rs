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
