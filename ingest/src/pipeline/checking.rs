//! The write path's part in `headrace verify`: its side objects, and a node's spool.

use std::path::Path;

use headrace_table::{Keys, Table, Verification};

use super::Pipeline;
use crate::blocking::blocking;
use crate::error::Result;
use crate::{join, kafka, spool};

impl Pipeline {
    /// Continues a [`Table::verify`] with what the join and Kafka keep beside the log.
    pub async fn verify_side(table: &Table, report: &mut Verification) -> Result<()> {
        (table.verify_side(report, "join/layout.json", join::check_layout)).await?;
        (table.verify_side(report, "join/runs", join::AnnouncedRun::check_stored)).await?;
        (table.verify_side(report, "join/topics", kafka::check_spread)).await?;
        Ok(())
    }

    /// Reads all of the spool in `folder`, which may be in use, and changes nothing. Returns how
    /// many entries it holds, or `None` if there is no spool. With `keys`, each is authenticated.
    pub fn verify_spool(folder: &Path, table: &Table, keys: Option<&Keys>) -> Result<Option<u64>> {
        blocking(|| spool::verify(folder, table, keys))
    }
}
