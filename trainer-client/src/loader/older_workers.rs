//! Gets a block's description for a worker that turns out not to know names.
//!
//! A master with such a worker describes blocks unasked. So this is needed only for what was planned
//! before the worker came, as in a rollback.

use headrace_proto::Link;
use headrace_proto::v1::PlanRequest;
use headrace_proto::v1::master_client::MasterClient;
use headrace_table::wire::Wire;
use headrace_table::{Block, TableError};
use tonic::Status;

use super::planned::Planned;

/// Asks for a plan of `planned`'s first block alone, in the form that masters of every version give.
pub async fn describe(mut master: MasterClient<Link>, planned: &Planned) -> Result<Block, Status> {
    let request = PlanRequest {
        reader_id: uuid::Uuid::new_v4().to_string(),
        job: Some(planned.stretch.job.spec.clone()),
        from_block: planned.name.first_block,
        end_position: Some(planned.first_position().0.saturating_add(1)),
        known_time: i64::MAX,
        wire_version: 1,
        ..PlanRequest::default()
    };
    let reply = master.plan(request).await?.into_inner();
    let Some(first) = reply.blocks.into_iter().next() else {
        return Err(Status::unavailable(
            "it is of an older release, and the master has yet to describe the block for it",
        ));
    };
    let block = Block::from_either(first.block, &first.block_json)
        .map_err(|error| Status::failed_precondition(error.to_string()))?;
    match block.revision == planned.name.revision {
        true => Ok(block),
        false => Err(Status::aborted(
            TableError::Erased { block: block.id }.to_string(),
        )),
    }
}
