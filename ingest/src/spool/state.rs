//! The one record that says what the spool holds. Every write replaces it.

use headrace_table::{TableId, Timestamp};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Epoch;
use crate::entry::{SpoolId, Stamper};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct State {
    pub stamper: Stamper,
    /// The spool holds the offsets `first..next`.
    pub first: u64,
    pub next: u64,
    /// Running totals. Each entry is stored behind the total before it.
    pub bytes_released: u64,
    pub bytes_appended: u64,
    /// How many of the topic's partitions this spool spreads over.
    pub partitions: Option<u32>,
    #[serde(default)]
    pub epochs: Vec<Epoch>,
    /// No entry held was accepted earlier than `oldest`, or later than `newest`.
    #[serde(default)]
    pub oldest: Option<Timestamp>,
    #[serde(default)]
    pub newest: Option<Timestamp>,
    /// Whether the folder must have a high-water mark. The first version wrote none.
    #[serde(default)]
    pub has_high_water: bool,
}

impl State {
    pub fn new(table: TableId) -> Self {
        Self {
            stamper: Stamper::new(table, SpoolId(Uuid::new_v4())),
            first: 0,
            next: 0,
            bytes_released: 0,
            bytes_appended: 0,
            partitions: None,
            epochs: Vec::new(),
            oldest: None,
            newest: None,
            has_high_water: false,
        }
    }

    pub fn entries_held(&self) -> u64 {
        self.next - self.first
    }

    pub fn bytes_held(&self) -> u64 {
        self.bytes_appended - self.bytes_released
    }
}
