//! The body of `GET /v1/status`. `docs/freshness.md` describes each field.
//!
//! Times are seconds since the Unix epoch, and shares run from 0 to 1.

mod derive;
mod lake;
mod model;

use std::collections::BTreeSet;

use headrace_proto::v1::OperatorVersion;
use headrace_table::{Position, Timestamp};
use serde::{Deserialize, Serialize};

pub use self::derive::{DeriveStatus, SectionStatus};
pub use self::lake::LakeStatus;
pub use self::model::{FollowerStatus, ModelDelay, ModelStatus};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub time: f64,
    /// The worst thing that is true, in one line.
    #[serde(default)]
    pub headline: String,
    /// Worst first.
    #[serde(default)]
    pub problems: Vec<Problem>,
    /// Some that are over, the latest first.
    #[serde(default)]
    pub past_problems: Vec<Episode>,
    /// When the newest event was accepted.
    #[serde(default)]
    pub last_event: Option<f64>,
    pub table: TableStatus,
    /// In the order that rows pass them. `derive` and `model` are listed only where they are used,
    /// so that programs that know just the other six can read the status of any other pipeline.
    pub stages: Vec<StageStatus>,
    pub nodes: Vec<NodeStatus>,
    pub jobs: Vec<JobStatus>,
    pub workers: Vec<WorkerStatus>,
    pub workers_wanted: u32,
    /// Newest first.
    pub rejects: Vec<RejectStatus>,
    /// None without a running join.
    pub labels: Option<LabelsStatus>,
    /// None without derived columns.
    #[serde(default)]
    pub derive: Option<DeriveStatus>,
    #[serde(default)]
    pub models: Vec<ModelStatus>,
    /// Those that are followed, or were.
    #[serde(default)]
    pub lakes: Vec<LakeStatus>,
}

/// A stretch of time in which a problem failed the check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    pub kind: String,
    pub job: Option<String>,
    /// As it read at the highest lag of a breach, and otherwise last.
    pub message: String,
    pub since: f64,
    /// When it was last seen.
    pub until: f64,
    pub ongoing: bool,
    /// How often it began. A problem that returns within a minute goes on with its episode.
    pub times: u32,
    /// Only for a breach.
    pub peak_lag_seconds: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    /// A fixed name, such as `rows_rejected`. Newer versions may add more.
    pub kind: String,
    /// Names the cause, as a headline would.
    pub summary: String,
    /// The same in full sentences.
    pub message: String,
    /// What mends it, with commands in backticks.
    pub remedy: String,
    pub since: f64,
    /// None if it concerns the whole pipeline.
    pub job: Option<String>,
    /// Otherwise it is only a notice, or is too young to count.
    pub fails_check: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableStatus {
    pub name: String,
    pub rows: u64,
    /// 0 from a master that does not say.
    #[serde(default)]
    pub format: u32,
    /// A step that would help, though nothing is wrong. Commands are in backticks.
    #[serde(default)]
    pub advice: Option<String>,
    /// Why the log or the nodes' reports cannot be read.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PipelineStage {
    Spool,
    Kafka,
    Join,
    Table,
    Derive,
    Workers,
    Trainer,
    Model,
}

impl PipelineStage {
    pub const ALL: [Self; 8] = [
        Self::Spool,
        Self::Kafka,
        Self::Join,
        Self::Table,
        Self::Derive,
        Self::Workers,
        Self::Trainer,
        Self::Model,
    ];

    /// Those that a job's lag is divided among: all but the last.
    pub fn up_to_trainer() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|&stage| stage != Self::Model)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Spool => "spool",
            Self::Kafka => "kafka",
            Self::Join => "join",
            Self::Table => "table",
            Self::Derive => "derive",
            Self::Workers => "workers",
            Self::Trainer => "trainer",
            Self::Model => "model",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageStatus {
    pub name: PipelineStage,
    pub state: StageState,
    pub rows_per_second: f64,
    pub backlog: u64,
    pub backlog_unit: BacklogUnit,
    /// The most that this stage adds to any job's lag, or would add to one that followed the head.
    /// For `model`, the highest lag of a model.
    pub lag_seconds: f64,
    /// Only for `model`: the highest age of the newest event in a model's weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub age_seconds: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StageState {
    Up,
    /// A process that it needs is silent or missing.
    Down,
    /// It is not configured, or nothing has started it.
    Unused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BacklogUnit {
    Rows,
    Splits,
}

/// An ingest node, a compactor or a deriver.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub id: String,
    pub role: NodeRole,
    pub state: NodeState,
    pub last_seen: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeRole {
    Ingest,
    Compactor,
    Deriver,
}

impl NodeRole {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ingest => "ingest",
            Self::Compactor => "compactor",
            Self::Deriver => "deriver",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    Up,
    Silent,
    Left,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobStatus {
    pub name: String,
    pub state: JobState,
    /// The slowest rank's.
    pub position: Position,
    /// The committed rows of its run that lie ahead of that position.
    pub rows_behind: u64,
    /// The age of the oldest accepted event that the slowest rank has not yielded or passed over.
    pub lag_seconds: f64,
    pub lag_by_stage: LagByStage,
    /// The stage with the largest part of the lag. None without lag.
    pub slowest_stage: Option<PipelineStage>,
    pub sla: Option<Sla>,
    pub sla_seconds: Option<f64>,
    #[serde(default)]
    pub max_idle_seconds: Option<f64>,
    /// Rows at the head that are too few for a step. The lag leaves them out.
    #[serde(default)]
    pub rows_awaiting_batch: u64,
    /// How long ago the first of them was committed.
    #[serde(default)]
    pub batch_wait_seconds: f64,
    /// The ranks that are reporting.
    pub ranks: u32,
    pub world_size: u32,
    pub rows_per_second: f64,
    /// Of recent time, the share that the ranks waited for a step.
    pub stall_share: f64,
    /// None unless it is running and has asked for a step.
    pub bottleneck: Option<Bottleneck>,
    pub last_seen: f64,
    /// A time, the highest lag in the five seconds from then, and its slowest stage. Oldest first.
    pub lag_history: Vec<(f64, f64, Option<PipelineStage>)>,
    /// The user's own, that it calls while it runs.
    #[serde(default)]
    pub operators: Vec<OperatorStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Running,
    /// Its ranks closed their loaders, or fell silent, before the end of the run.
    Gone,
    Finished,
}

/// Seconds, which add up to the lag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LagByStage {
    pub spool: f64,
    pub kafka: f64,
    pub join: f64,
    pub table: f64,
    #[serde(default)]
    pub derive: f64,
    pub workers: f64,
    pub trainer: f64,
}

impl LagByStage {
    pub fn total(&self) -> f64 {
        self.spool + self.kafka + self.join + self.table + self.derive + self.workers + self.trainer
    }

    pub fn of(&self, stage: PipelineStage) -> f64 {
        match stage {
            PipelineStage::Spool => self.spool,
            PipelineStage::Kafka => self.kafka,
            PipelineStage::Join => self.join,
            PipelineStage::Table => self.table,
            PipelineStage::Derive => self.derive,
            PipelineStage::Workers => self.workers,
            PipelineStage::Trainer => self.trainer,
            PipelineStage::Model => 0.0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sla {
    Ok,
    CatchingUp,
    Breached,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bottleneck {
    NoNewData,
    Storage,
    WorkerCpu,
    Network,
    Trainer,
    /// The next rows are in the table, and lack a derived column that the job reads.
    Derive,
}

impl Bottleneck {
    pub const ALL: [Self; 6] = [
        Self::NoNewData,
        Self::Storage,
        Self::WorkerCpu,
        Self::Network,
        Self::Trainer,
        Self::Derive,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::NoNewData => "no_new_data",
            Self::Storage => "storage",
            Self::WorkerCpu => "worker_cpu",
            Self::Network => "network",
            Self::Trainer => "trainer",
            Self::Derive => "derive",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerStatus {
    /// None for the worker that shares the master's port.
    pub address: Option<String>,
    pub threads: u32,
    /// The share of its capacity that was in use of late.
    pub load: f64,
    pub splits_done: u64,
    /// The user's own, that it has.
    #[serde(default)]
    pub operators: Vec<OperatorStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OperatorStatus {
    pub name: String,
    pub version: String,
}

impl OperatorStatus {
    /// Each once, in order.
    pub(crate) fn of<'a>(operators: impl IntoIterator<Item = &'a OperatorVersion>) -> Vec<Self> {
        let pairs = operators.into_iter().map(|it| (&it.name, &it.version));
        let status = |(name, version): (&String, &String)| Self {
            name: name.clone(),
            version: version.clone(),
        };
        BTreeSet::from_iter(pairs).into_iter().map(status).collect()
    }
}

/// Rows that were rejected for one reason. It never holds a value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RejectStatus {
    pub column: Option<String>,
    pub reason: String,
    pub count: u64,
    pub last_seen: f64,
}

/// The join's results over the last minute. A rate is None if no event was written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LabelsStatus {
    pub outcomes_per_second: f64,
    /// The share of events that met an outcome.
    pub match_rate: Option<f64>,
    pub outcomes: Vec<LabelStatus>,
    /// The share of recent events and outcomes that each of the most common keys has, highest first.
    #[serde(default)]
    pub hottest_keys: Vec<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LabelStatus {
    pub name: String,
    /// The share of events whose value is not the default.
    pub rate: Option<f64>,
    /// Events keep coming, but values for this column have stopped.
    pub silent: bool,
}

pub(crate) fn unix_seconds(time: Timestamp) -> f64 {
    time.0 as f64 / 1e6
}
