//! Events and files in, table commits out.
//!
//! ```text
//! service ─► spool ─┬─► relay ─► Kafka ─┬─► compactor (dedupe, join) ─► table
//!                   └───── embedded ────┘       ▲                         ▲
//!                                         source topics             files::import
//! ```
//!
//! [`Pipeline`] starts the two roles. [`decode`] turns outside bytes into rows on every path.
//!
//! The modules form layers, and none uses a layer that is listed after its own:
//!
//! | Layer | Modules |
//! |---|---|
//! | Basics | `config`, `error`, `budget`, `blocking`, `pulse`, `purger`, `value`, `join_key` |
//! | Rows on their way | `entry`, `shape`, `source`, `arrival`, `draft` |
//! | What the roles report | `faults`, `metrics` |
//! | Ways in | `spool`, `kafka`, `avro`, `files`, `service`, `topics` |
//! | The way to the table | `join`, then `compactor` |
//! | The roles | `reporting`, `in_flight`, `pipeline` |

mod arrival;
mod avro;
mod blocking;
mod budget;
mod compactor;
mod config;
pub mod decode;
mod draft;
mod entry;
mod error;
mod faults;
pub mod files;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod in_flight;
mod join;
mod join_key;
mod kafka;
mod metrics;
mod pipeline;
mod pulse;
mod purger;
mod reporting;
mod service;
mod shape;
mod source;
mod spool;
mod topics;
mod value;

pub use config::{
    Combine, IngestConfig, JoinConfig, KafkaConfig, OutcomeConfig, SourceConfig, SourceFormat,
    SourceRows, SourceStart,
};
pub use error::PipelineError;
pub use in_flight::InFlight;
pub use pipeline::{Pipeline, RoleTask};

/// How a request waits for memory. `/v1/features` takes rows as the ingest service does.
pub mod admission {
    pub use crate::service::{Allowance, Share, is_grpc, read_body};
}
