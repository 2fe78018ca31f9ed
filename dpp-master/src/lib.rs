//! Plans jobs' streams, leases their splits to workers, and says how fresh each job's data is.
//!
//! The master holds no keys and sees no rows. All its state is soft: after a restart, trainers and
//! workers bring back what it needs. Decisions are made by pure types that are given the time
//! (`scheduler`, `freshness`, `filling`, `models`, `problems`, `scaling`, `pins`, `revisions`).
//! `service` and `monitor` do the waiting and the I/O around them.

pub mod bulletin;
mod error;
mod event_times;
mod filling;
mod freshness;
mod history;
mod lineage;
mod models;
mod monitor;
mod operators;
mod pins;
mod problems;
mod recent;
mod revisions;
mod run_end;
mod scaling;
mod scheduler;
mod service;
mod status;
pub mod words;

pub use error::MasterError;
pub use event_times::event_time_meant;
pub use headrace_transform::{Edge, Leg};
pub use history::{History, Series, check_history};
pub use lineage::Mark;
pub use models::check_model_names;
pub use monitor::{Monitor, Removal};
use run_end::RunEnd;
pub use service::Master;
pub use status::{
    BacklogUnit, Bottleneck, DeriveStatus, Episode, FollowerStatus, JobState, JobStatus,
    LabelStatus, LabelsStatus, LagByStage, LakeStatus, ModelDelay, ModelStatus, NodeRole,
    NodeState, NodeStatus, OperatorStatus, PipelineStage, Problem, RejectStatus, SectionStatus,
    Sla, StageState, StageStatus, Status, TableStatus, WorkerStatus,
};

/// The earlier name of [`PipelineStage`].
pub use status::PipelineStage as Stage;
