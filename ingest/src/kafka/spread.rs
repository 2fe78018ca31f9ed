//! Which partition holds which of the join's shards.
//!
//! All entries of a shard must reach one compactor, from every node and for good. So the count of
//! partitions is fixed in the table's store by whoever first sees the topic.

use std::num::NonZero;

use headrace_table::Table;
use serde::{Deserialize, Serialize};

use crate::error::{PipelineError, Result};

const FORMAT: u8 = 1;

#[derive(Serialize, Deserialize)]
struct Spread {
    format: u8,
    partitions: Option<NonZero<u32>>,
}

pub(super) fn shard_partition(shard: u16, partitions: u32) -> i32 {
    (u32::from(shard) % partitions) as i32
}

/// How many partitions the shards are spread over, of a topic that has `available`.
pub(super) async fn spread(table: &Table, topic: &str, available: u32) -> Result<u32> {
    let path = format!("join/topics/{topic}.json");
    let proposed = Spread {
        format: FORMAT,
        partitions: NonZero::new(available),
    };
    let json = serde_json::to_vec(&proposed).expect("a spread is plain data");
    table.create_side(&path, json.into()).await?;

    let damaged = |cause: &dyn std::fmt::Display| {
        PipelineError::Damaged(format!("{path} in the table's store: {cause}"))
    };
    let fixed = table.get_side(&path).await?.unwrap_or_default();
    let fixed: Spread = serde_json::from_slice(&fixed).map_err(|error| damaged(&error))?;
    PipelineError::check_format("the join's spread over partitions", fixed.format, FORMAT)?;
    let partitions = fixed
        .partitions
        .ok_or_else(|| damaged(&"it has no count"))?;
    Ok(partitions.get())
}

/// For `headrace verify`.
pub(crate) fn check_spread(_path: &str, json: &[u8]) -> Result<(), String> {
    let spread: Spread = serde_json::from_slice(json).map_err(|error| error.to_string())?;
    PipelineError::check_format("it", spread.format, FORMAT).map_err(|e| e.to_string())?;
    let count = spread.partitions.map(drop);
    count.ok_or_else(|| "it has no count".into())
}
