//! Plans in the form of wire versions 0 and 1, which describe each block in full.

use std::sync::Arc;

use headrace_proto::v1::{BlockInfo, PlannedBlock};
use headrace_table::wire::Wire;
use headrace_table::{Block, ColumnId};

use super::Shared;
use crate::MasterError;
use crate::bulletin::{Notices, Roster};
use crate::scheduler::Posted;

impl Shared {
    /// The blocks of `bulletins`, or None if one has changed since its rows were counted.
    pub(super) async fn spell_out(
        &self,
        bulletins: &[Arc<Posted>],
        roster: &Roster,
        columns: &[ColumnId],
    ) -> Result<Option<Vec<PlannedBlock>>, MasterError> {
        let mut planned = Vec::new();
        for bulletin in bulletins {
            let notices = Notices::read(&bulletin.encoded, bulletin.blocks.start)?;
            let blocks = (self.table).blocks(bulletin.blocks.start, notices.blocks().len());
            let mut blocks = blocks.await?.into_iter();
            for split in notices.splits() {
                for notice in split.blocks {
                    let block = blocks.next().map(|block| block.as_read_by(columns));
                    let Some(block) = block.filter(|block| block.revision <= split.revision) else {
                        return Ok(None);
                    };
                    planned.push(PlannedBlock {
                        block: Some(block.to_message()),
                        counts: Some(notice.counts),
                        worker: roster.address(split.worker)?.to_owned(),
                        ..PlannedBlock::default()
                    });
                }
            }
        }
        Ok(Some(planned))
    }
}

/// Replaces a block's message by its JSON, for a peer of wire version 0.
pub(super) fn downgrade(
    block: &mut Option<BlockInfo>,
    json: &mut String,
) -> Result<(), MasterError> {
    if let Some(block) = block.take() {
        *json = Block::from_message(block)?.to_json();
    }
    Ok(())
}
