//! What a deriver says of itself. How far each section is filled is in the log, not here.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Details, Role};
use crate::TableId;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeriverReport {
    /// The names of the sections that it fills.
    pub sections: Vec<String>,
    /// Its state holds nothing that the table had lost by this [revision](crate::Head::revision).
    pub revision: u64,
    /// The same for each table that its lookups read, by that table's id.
    #[serde(default)]
    pub source_revisions: BTreeMap<TableId, u64>,
    /// Stored rows that its state has yet to take in, as after a start with none.
    pub rows_to_load: u64,
    /// Rows derived lately, and those of them that came before a row that they should have seen.
    pub recent_rows: u64,
    pub recent_out_of_order: u64,
    /// Rows that were lately served and then stored, and those of them whose values differed.
    pub recent_served: u64,
    pub recent_served_differently: u64,
}

impl Details for DeriverReport {
    const ROLE: Role = Role::Deriver;
}
