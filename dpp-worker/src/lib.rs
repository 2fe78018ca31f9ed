//! Turns blocks of the table into tensors.
//!
//! A worker is a pure function from (job, blocks) to tensors, with a cache in front. It keeps nothing
//! that it cannot compute again, so it may be started, drained or killed at any moment.

mod budget;
mod config;
mod engine;
mod erasures;
mod error;
mod features;
mod job;
mod known;
mod leasing;
mod load;
mod metrics;
mod older_loaders;
mod reply;
mod results;
mod service;
mod sharing;
mod spans;

pub use budget::{Budget, Charge};
pub use config::WorkerConfig;
pub use engine::Engine;
pub use error::WorkerError;
pub use job::WorkerJob;
pub use leasing::work_for;
pub use results::{Depth, SplitResult};

/// The earlier name of [`WorkerJob`].
pub use job::WorkerJob as BoundJob;
