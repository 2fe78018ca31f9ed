//! What each commit records of the join, so that its state can be rebuilt from the log.

use std::collections::BTreeMap;

use headrace_table::{Progress, Source, Table, Timestamp};
use serde::{Deserialize, Serialize};

use super::watermarks::{Lane, LaneId};
use crate::error::{PipelineError, Result};
use crate::log::Offsets;

/// Its offset counts checkpoints, which fences the note that holds the newest.
const SOURCE: &str = "join";
const FORMAT: u8 = 1;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    format: u8,
    /// Every window that closed by this time has been written.
    pub emitted_through: Timestamp,
    /// How far the lanes' times are backed by records. A rebuild reads to here before it releases
    /// anything. Sources with nothing to read again are left out.
    pub read_through: Offsets,
    pub lanes: Vec<(LaneId, Lane)>,
    #[serde(skip)]
    number: u64,
}

impl Checkpoint {
    pub fn load(sources: &BTreeMap<String, Source>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u8,
        }
        let Some(source) = sources.get(SOURCE) else {
            return Ok(Self::default());
        };
        let damaged =
            |error| PipelineError::Damaged(format!("the join's checkpoint is damaged: {error}"));
        let note = source.note.as_deref().unwrap_or_default();
        let Versioned { format } = serde_json::from_str(note).map_err(damaged)?;
        PipelineError::check_format("the join's checkpoint", format, FORMAT)?;
        Ok(Self {
            number: source.offset,
            ..serde_json::from_str(note).map_err(damaged)?
        })
    }

    pub fn record(&mut self, progress: &mut Progress) {
        self.format = FORMAT;
        let note = serde_json::to_string(self).expect("a checkpoint is plain data");
        progress.notes.insert(SOURCE.into(), note);
        (progress.offsets).insert(SOURCE.into(), self.number..self.number + 1);
        self.number += 1;
    }
}

/// Rises with every commit of a compactor that is running the join.
pub(crate) fn checkpoints_made(table: &Table) -> u64 {
    table.offset(SOURCE).unwrap_or(0)
}

/// After a gap, the records behind a checkpoint may be gone or elsewhere. This makes the join stop
/// looking for them at their old offsets, and wait to hear each open lane afresh.
pub(crate) fn forget_what_was_read(
    sources: &BTreeMap<String, Source>,
    progress: &mut Progress,
) -> Result<()> {
    if sources.contains_key(SOURCE) {
        let mut checkpoint = Checkpoint::load(sources)?;
        checkpoint.read_through.clear();
        for (_, lane) in checkpoint.lanes.iter_mut().filter(|(_, lane)| lane.open) {
            lane.time = lane.time.min(checkpoint.emitted_through);
        }
        checkpoint.record(progress);
    }
    Ok(())
}
