//! The part of the status that describes derived columns.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeriveStatus {
    /// In the schema's order.
    pub sections: Vec<SectionStatus>,
    /// Stored rows that running derivers have yet to take into their state.
    pub rows_to_load: u64,
    /// Rows derived lately, and the share that came after a row that should have seen them.
    pub recent_rows: u64,
    pub out_of_order_share: Option<f64>,
    /// Rows that were lately served and then stored, and the share whose values differed.
    pub recent_served: u64,
    pub served_differently_share: Option<f64>,
}

/// One history, window or lookup.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SectionStatus {
    pub name: String,
    /// The running derivers that fill it.
    pub derivers: u32,
    /// Whether a fault keeps all of them from doing so. A problem then names it.
    pub blocked: bool,
    /// The committed rows that lack it.
    pub rows_behind: u64,
    /// How long ago the first of them was committed, leaving out rows older than the section.
    pub lag_seconds: f64,
    /// Whether it is minutes behind, and neither of those two figures is falling.
    pub losing_ground: bool,
    /// The share of those older rows that is filled. None once all of them are.
    pub backfill: Option<f64>,
    /// For how long rows have waited with none filled, and no state loaded.
    pub stalled_seconds: f64,
    pub rows_per_second: f64,
}

impl SectionStatus {
    /// Whether a deriver is at work on it, and knows of no obstacle.
    pub fn can_advance(&self) -> bool {
        self.derivers > 0 && !self.blocked
    }

    /// Whether rows lack it, and nothing is running that would fill them.
    pub fn is_unattended(&self) -> bool {
        self.rows_behind > 0 && self.derivers == 0
    }
}
