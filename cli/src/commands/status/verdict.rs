//! What the person on call needs first: the worst thing that is true, and its causes.

use headrace_master::{JobState, JobStatus, NodeState, Sla, StageState, Status};

use super::words::{counted, duration, place, visible};

pub fn breached(status: &Status) -> impl Iterator<Item = &JobStatus> {
    let jobs = status.jobs.iter();
    jobs.filter(|job| job.sla == Some(Sla::Breached))
}

pub fn blame(job: &JobStatus) -> String {
    let cause = match (job.state, job.slowest_stage) {
        (JobState::Gone, _) => " Its trainer has gone.".to_owned(),
        (_, Some(stage)) => format!(" The longest wait is {}.", place(stage)),
        (_, None) => String::new(),
    };
    format!(
        "{} is {} behind, with an SLA of {}.{cause}",
        visible(&job.name),
        duration(job.lag_seconds),
        duration(job.sla_seconds.unwrap_or_default())
    )
}

pub fn headline(status: &Status) -> String {
    let is_fresh = |job: &JobStatus| job.sla == Some(Sla::Ok);
    match (breached(status).count(), status.jobs.len()) {
        (1, 1) => "The job is not getting fresh data".into(),
        (1, all) => format!("1 of {all} jobs is not getting fresh data"),
        (late @ 2.., all) => format!("{late} of {all} jobs are not getting fresh data"),
        _ if !causes(status).is_empty() => "Part of the pipeline is down".into(),
        (_, 0) => "No job is reading this table".into(),
        _ if status.jobs.iter().all(is_fresh) => "Every job is getting fresh data".into(),
        _ => "No job is in breach of its SLA".into(),
    }
}

/// Empty when nothing is wrong.
pub fn causes(status: &Status) -> Vec<String> {
    let mut causes = Vec::new();
    if let Some(error) = &status.table.error {
        causes.push(format!("The table cannot be read: {}", visible(error)));
    }
    causes.extend(breached(status).map(blame));
    let stages = status.stages.iter();
    let down = stages.filter(|stage| stage.state == StageState::Down);
    let down: Vec<_> = down.map(|stage| stage.name.name()).collect();
    if !down.is_empty() {
        causes.push(format!("Down: {}.", down.join(", ")));
    }
    let nodes = status.nodes.iter();
    let silent = nodes.filter(|node| node.state == NodeState::Silent).count() as u64;
    if silent > 0 {
        causes.push(format!("{} stopped reporting.", counted(silent, "nodes")));
    }
    let labels = status.labels.iter().flat_map(|labels| &labels.outcomes);
    causes.extend(labels.filter(|label| label.silent).map(|label| {
        let name = visible(&label.name);
        format!("Events keep coming, but {name} outcomes have stopped.")
    }));
    causes
}
