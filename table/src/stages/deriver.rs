//! What a deriver says of itself. How far each section is filled is in the log, not here.
//!
//! `erase` reads these reports too, also those of derivers that have stopped. So [`Stages::tidy`]
//! leaves them, and derivers delete the old ones.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Details, Report, Role, Stages};
use crate::{TableId, Timestamp};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeriverReport {
    /// The names of the sections that it fills.
    pub sections: Vec<String>,
    /// Those of `sections` that its faults hold up. It goes on filling the others.
    #[serde(default)]
    pub blocked: Vec<String>,
    /// The section that each of the report's faults is about, in their order.
    #[serde(default)]
    pub fault_sections: Vec<String>,
    /// Its state holds nothing that the table had lost by this [revision](crate::Head::revision).
    pub revision: u64,
    /// The same for each table that its lookups read, by that table's id.
    #[serde(default)]
    pub source_revisions: BTreeMap<TableId, u64>,
    /// Stored rows that its state has yet to take in, as after a start with none.
    pub rows_to_load: u64,
    /// Rows derived lately, and those of them that came after a row that should have seen them.
    pub recent_rows: u64,
    pub recent_out_of_order: u64,
    /// Rows that were lately served and then stored, and those of them whose values differed.
    pub recent_served: u64,
    pub recent_served_differently: u64,
}

impl Details for DeriverReport {
    const ROLE: Role = Role::Deriver;
}

impl Stages {
    /// The derivers that the status shows. A table with no derived columns has none.
    pub(super) fn current_derivers(
        &self,
        now: Timestamp,
    ) -> impl Iterator<Item = &Report<DeriverReport>> {
        let has_sections = !self.table.schema().derived.is_empty();
        let derivers = self.derivers.iter();
        derivers.filter(move |deriver| has_sections && !self.is_superseded(deriver, now))
    }

    /// Whether it has stopped in good order, or is silent while others fill all of its sections.
    fn is_superseded(&self, deriver: &Report<DeriverReport>, now: Timestamp) -> bool {
        let schema = self.table.schema();
        let is_covered = |name: &String| {
            let mut live = self.derivers.iter().filter(|other| other.is_live(now));
            schema.section(name).is_none() || live.any(|live| live.details.sections.contains(name))
        };
        deriver.left || (deriver.is_silent(now) && deriver.details.sections.iter().all(is_covered))
    }
}
