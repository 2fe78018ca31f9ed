//! Events and files in, table commits out.

mod config;
pub mod decode;
pub mod files;

pub use config::{Combine, IngestConfig, JoinConfig, KafkaConfig, OutcomeConfig};
