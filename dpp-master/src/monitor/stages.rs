//! The pipeline's stages and nodes, as the status shows them.

use std::time::Duration;

use headrace_table::stages::{self, Label, Process, RejectReason, Role, WritePath};

use crate::freshness::Upstream;
use crate::status::unix_seconds;
use crate::{
    BacklogUnit, DeriveStatus, JobState, JobStatus, LabelStatus, LabelsStatus, LagByStage,
    ModelStatus, NodeRole, NodeState, NodeStatus, PipelineStage, RejectStatus, SectionStatus,
    StageState, StageStatus,
};

/// What the master itself knows.
pub struct ReadPath<'a> {
    pub is_table_down: bool,
    pub committed_per_second: f64,
    pub computed_per_second: f64,
    pub has_workers: bool,
    pub pending_splits: u64,
    pub jobs: &'a [JobStatus],
    pub derive: Option<&'a DeriveStatus>,
    pub models: &'a [ModelStatus],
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
    let sections = read.derive.map_or(&[][..], |derive| &derive.sections);
    let underived = sections.iter().map(|section| section.lag_seconds);
    let underived = Duration::from_secs_f64(underived.fold(0.0, f64::max));
    let at_head = LagByStage::split(upstream, underived, Duration::ZERO, 0.0);
    let models = || read.models.iter();
    let status = |name| {
        let (state, rows_per_second, backlog) = match name {
            PipelineStage::Spool => written(has_ingest.then_some(write.spool), is_ingest_down),
            PipelineStage::Kafka => written(write.kafka, is_compactor_down),
            PipelineStage::Join => written(write.join, is_compactor_down),
            PipelineStage::Table => (state(read.is_table_down), read.committed_per_second, 0),
            PipelineStage::Derive => derivers(
                sections,
                of_role(Role::Deriver).any(|deriver| deriver.silent),
            ),
            PipelineStage::Workers => {
                let state = state(!read.has_workers);
                (state, read.computed_per_second, read.pending_splits)
            }
            PipelineStage::Trainer => trainers(read.jobs),
            PipelineStage::Model => servers(read),
        };
        let served = || models().filter(|_| name == PipelineStage::Model);
        let lags = read.jobs.iter().map(|job| job.lag_by_stage.of(name));
        let lags = lags.chain(served().map(|model| model.lag_seconds));
        StageStatus {
            name,
            state,
            rows_per_second,
            backlog,
            backlog_unit: match name {
                PipelineStage::Workers => BacklogUnit::Splits,
                _ => BacklogUnit::Rows,
            },
            lag_seconds: lags.fold(at_head.of(name), f64::max),
            age_seconds: (served().filter_map(|model| model.age_seconds)).reduce(f64::max),
        }
    };
    let listed = PipelineStage::ALL.into_iter().filter(|name| match name {
        PipelineStage::Derive => read.derive.is_some(),
        PipelineStage::Model => !read.models.is_empty(),
        _ => true,
    });
    listed.map(status).collect()
}

fn state(is_down: bool) -> StageState {
    match is_down {
        true => StageState::Down,
        false => StageState::Up,
    }
}

/// Its rate and backlog are those of the section that is furthest behind.
fn derivers(sections: &[SectionStatus], has_silent_deriver: bool) -> (StageState, f64, u64) {
    let is_down = has_silent_deriver || sections.iter().any(SectionStatus::is_unattended);
    let state = match (is_down, sections.iter().any(|section| section.derivers > 0)) {
        (false, false) => StageState::Unused,
        _ => state(is_down),
    };
    let hindmost = sections.iter().max_by_key(|section| section.rows_behind);
    let (rate, backlog) = hindmost.map_or((0.0, 0), |s| (s.rows_per_second, s.rows_behind));
    (state, rate, backlog)
}

/// Its rate is that of the jobs whose weights are being served.
fn servers(read: &ReadPath) -> (StageState, f64, u64) {
    let models = || read.models.iter();
    let is_missed = |model: &ModelStatus| model.sla.is_some() && model.running_followers() == 0;
    let is_served = |job: &&JobStatus| {
        models().any(|model| model.job.as_ref() == Some(&job.name) && model.running_followers() > 0)
    };
    let rates = read.jobs.iter().filter(is_served);
    let rate = rates.fold(0.0, |sum, job| sum + job.rows_per_second);
    let backlog = models().map(|model| model.rows_behind).max();
    (
        state(models().any(is_missed)),
        rate,
        backlog.unwrap_or_default(),
    )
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
    let status = |process: &Process| {
        Some(NodeStatus {
            id: process.id.clone(),
            role: match process.role {
                Role::Ingest => NodeRole::Ingest,
                Role::Compactor => NodeRole::Compactor,
                Role::Deriver => NodeRole::Deriver,
                Role::Lake => return None,
            },
            state: match (process.left, process.silent) {
                (true, _) => NodeState::Left,
                (false, true) => NodeState::Silent,
                (false, false) => NodeState::Up,
            },
            last_seen: unix_seconds(process.last_report),
        })
    };
    write.processes.iter().filter_map(status).collect()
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
