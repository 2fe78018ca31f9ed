//! The body of `GET /v1/status`.

use std::time::Duration;

use headrace_table::{Position, Table, TableError};
use serde::{Deserialize, Serialize};

use crate::jobs::Rank;

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub table: TableStatus,
    pub jobs: Vec<JobStatus>,
    pub workers: Vec<WorkerStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TableStatus {
    pub name: String,
    pub rows: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobStatus {
    pub name: String,
    pub position: Position,
    /// The age of the oldest committed row that the slowest rank has yet to reach.
    pub lag_seconds: f64,
    pub sla: Option<Sla>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sla {
    Ok,
    CatchingUp,
    Breached,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WorkerStatus {
    /// None for the worker that shares the master's port.
    pub address: Option<String>,
    pub threads: u32,
}

impl JobStatus {
    pub(crate) async fn of(slowest: Rank, table: &Table) -> Result<Self, TableError> {
        let next = table.block_at(slowest.position).await?;
        let lag = next.map_or(Duration::ZERO, |block| {
            table.now().since(block.accept_times.0)
        });
        let sla = slowest
            .sla
            .map(|allowed| match (lag <= allowed, slowest.has_caught_up) {
                (true, _) => Sla::Ok,
                (false, true) => Sla::Breached,
                (false, false) => Sla::CatchingUp,
            });
        Ok(Self {
            name: slowest.job_name,
            position: slowest.position,
            lag_seconds: lag.as_secs_f64(),
            sla,
        })
    }
}
