//! Plans jobs' streams and leases their splits to workers.
//!
//! The master holds no keys and sees no rows. All its state is soft: after a restart, trainers and
//! workers bring back what it needs. Decisions are made by pure types that are given the time
//! (`scheduler`, `pins`, `jobs`); `service` does the waiting and the I/O around them.

mod error;
mod jobs;
mod lineage;
mod pins;
mod scheduler;
mod service;
#[cfg(test)]
mod simulation;
mod status;

pub use error::MasterError;
pub use lineage::{Edge, Leg, Mark};
pub use service::Master;
pub use status::{JobStatus, Sla, Status, TableStatus, WorkerStatus};
