//! Events and files in, table commits out.
//!
//! ```text
//! service ─► spool ─┬─► relay ─► Kafka ─┬─► compactor (dedupe, join) ─► table
//!                   └───── embedded ────┘       ▲                         ▲
//!                                        others' topics            files::import
//! ```
//!
//! [`Pipeline`] starts the two roles. [`decode`] turns outside bytes into rows on every path.

mod budget;
mod compactor;
mod config;
pub mod decode;
mod entry;
mod error;
mod faults;
pub mod files;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod in_flight;
mod join;
mod kafka;
mod log;
mod pipeline;
mod purger;
mod reporting;
mod service;
mod shape;
mod spool;
mod topics;

pub use config::{
    Combine, IngestConfig, JoinConfig, KafkaConfig, OutcomeConfig, SourceConfig, SourceFormat,
    SourceRows, SourceStart,
};
pub use error::PipelineError;
pub use in_flight::InFlight;
pub use pipeline::{Pipeline, RoleTask};
