//! The pipeline's stages and nodes, as the status shows them.

use std::time::Duration;

use headrace_table::stages::{self, Label, Process, RejectReason, Role, WritePath};

use crate::freshness::Upstream;
use crate::status::unix_seconds;
use crate::{
    BacklogUnit, JobState, JobStatus, LabelStatus, LabelsStatus, LagByStage, NodeRole, NodeState,
    NodeStatus, PipelineStage, RejectStatus, StageState, StageStatus,
};

/// What the master itself knows.
pub struct ReadPath<'a> {
    pub is_table_down: bool,
    pub committed_per_second: f64,
    pub computed_per_second: f64,
    pub has_workers: bool,
    pub pending_splits: u64,
    pub jobs: &'a [JobStatus],
}

pub fn stages(write: &WritePath, upstream: Upstream, read: &ReadPath) -> Vec<StageStatus> {
    let of_role = |role| write.processes.iter().filter(move |p| p.role == role);
    let has_ingest = of_role(Role::Ingest).next().is_some();
    let is_ingest_down = of_role(Role::Ingest).any(|node| node.silent);
    let is_compactor_down = of_role(Role::Compactor).any(|compactor| compactor.silent)
        || of_role(Role::Compactor).all(|compactor| compactor.left);
    let written = |stage: Option<stages::Stage>, is_down| match stage {
        Some(stage) => (state(is_down), stage.events_per_second, stage.backlog),
        None => (StageState::Unused, 0.0, 0),
    };
    let follower = LagByStage::split(upstream, Duration::ZERO, 0.0);
    let status = |name| {
        let (state, rows_per_second, backlog) = match name {
            PipelineStage::Spool => written(has_ingest.then_some(write.spool), is_ingest_down),
            PipelineStage::Kafka => written(write.kafka, is_compactor_down),
            PipelineStage::Join => written(write.join, is_compactor_down),
            PipelineStage::Table => (state(read.is_table_down), read.committed_per_second, 0),
            PipelineStage::Workers => {
                let state = state(!read.has_workers);
                (state, read.computed_per_second, read.pending_splits)
            }
            PipelineStage::Trainer => trainers(read.jobs),
        };
        let lags = read.jobs.iter().map(|job| job.lag_by_stage.of(name));
        StageStatus {
            name,
            state,
            rows_per_second,
            backlog,
            backlog_unit: match name {
                PipelineStage::Workers => BacklogUnit::Splits,
                _ => BacklogUnit::Rows,
            },
            lag_seconds: lags.fold(follower.of(name), f64::max),
        }
    };
    PipelineStage::ALL.map(status).into()
}

fn state(is_down: bool) -> StageState {
    match is_down {
        true => StageState::Down,
        false => StageState::Up,
    }
}

fn trainers(jobs: &[JobStatus]) -> (StageState, f64, u64) {
    let is_missed = |job: &JobStatus| job.state == JobState::Gone && job.sla.is_some();
    let is_running = |job: &JobStatus| job.state == JobState::Running;
    let state = match (jobs.iter().any(is_missed), jobs.iter().any(is_running)) {
        (false, false) => StageState::Unused,
        (is_down, _) => state(is_down),
    };
    let rate = jobs.iter().fold(0.0, |sum, job| sum + job.rows_per_second);
    let backlog = jobs.iter().map(|job| job.rows_behind).max();
    (state, rate, backlog.unwrap_or_default())
}

pub fn nodes(write: &WritePath) -> Vec<NodeStatus> {
    let status = |process: &Process| NodeStatus {
        id: process.id.clone(),
        role: match process.role {
            Role::Ingest => NodeRole::Ingest,
            Role::Compactor | Role::Deriver => NodeRole::Compactor,
        },
        state: match (process.left, process.silent) {
            (true, _) => NodeState::Left,
            (false, true) => NodeState::Silent,
            (false, false) => NodeState::Up,
        },
        last_seen: unix_seconds(process.last_report),
    };
    write.processes.iter().map(status).collect()
}

pub fn rejects(write: &WritePath) -> Vec<RejectStatus> {
    let status = |reason: &RejectReason| RejectStatus {
        column: reason.column.clone(),
        reason: reason.kind.clone(),
        count: reason.rows,
        last_seen: unix_seconds(reason.last),
    };
    write.rejects.iter().map(status).collect()
}

pub fn labels(write: &WritePath) -> Option<LabelsStatus> {
    let status = |label: &Label| LabelStatus {
        name: label.name.clone(),
        rate: label.rate,
        silent: label.silent,
    };
    write.labels.as_ref().map(|labels| LabelsStatus {
        outcomes_per_second: labels.outcomes_per_second,
        match_rate: labels.match_rate,
        outcomes: labels.outcomes.iter().map(status).collect(),
        hottest_keys: labels.hottest_keys.clone(),
    })
}
