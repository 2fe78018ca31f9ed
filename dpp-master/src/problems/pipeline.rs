//! What keeps rows from every job.

use headrace_table::stages::{Fault, LakeReport};

use super::{Evidence, Finding, NOTICE};
use crate::status::unix_seconds;
use crate::words::{duration, flag, place};
use crate::{JobState, NodeRole, NodeState, NodeStatus, PipelineStage, StageState, Status};

/// A role has this many seconds to be started again, or to get a slow report through.
pub const RESTART_SECONDS: f64 = 15.0;
/// Rows that are this late on their way to the table are a problem even with no job to miss them.
pub const DELAYED_SECONDS: f64 = 300.0;
/// Faults under which rows still flow.
const HARMLESS_FAULTS: [&str; 3] = [
    "commit_times_ahead",
    "columns_unwatched",
    LakeReport::FILES_REPLACED,
];

pub fn findings(status: &Status, evidence: &Evidence) -> Vec<Finding> {
    let mut found = Vec::from_iter(store(status, evidence));
    // A full disk, say, is why requests are refused.
    let mut faults = Vec::from_iter(&evidence.faults);
    faults.sort_by_key(|fault| (fault.kind == "requests_refused", fault.since));
    let has_full_spool = faults.iter().any(|fault| fault.kind == "spool_full");
    faults.retain(|fault| !(has_full_spool && fault.kind == "requests_refused"));
    found.extend(faults.into_iter().map(reported));
    found.extend(silent_nodes(status));
    found.extend(stopped_ingest(status, evidence));
    found.extend(missing_compactor(status));
    found.extend(missing_workers(status));
    found.extend(silent_outcomes(status));
    found.extend(delayed_rows(status));
    found
}

/// What to do about rows that wait at the stage.
pub fn remedy_at(stage: PipelineStage) -> &'static str {
    match stage {
        PipelineStage::Spool => {
            "Read the ingest node's log: it cannot reach Kafka or the store. If it is not running, \
             start it on the same spool with `headrace ingest`."
        }
        PipelineStage::Kafka => {
            "Read the compactors' logs for a gap or the store's error. If they are only slow, add \
             one with `headrace compact`."
        }
        PipelineStage::Join => {
            "A silent node or topic keeps the join's windows from closing. Bring it back; a node \
             starts on its own spool with `headrace ingest --spool DIR`."
        }
        PipelineStage::Table => {
            "Check the store and the master's credentials with `headrace verify`."
        }
        PipelineStage::Derive => {
            "Read the deriver's log, or start one with `headrace derive`. If it is only slow, \
             give it more cores and memory, or divide the sections among several."
        }
        PipelineStage::Workers => "Add workers with `headrace worker --master URL`.",
        PipelineStage::Trainer => {
            "Batches are ready and the trainer is not taking them. If it is only slow, add ranks \
             with `torchrun --nproc-per-node N`, or sample or filter its rows."
        }
        PipelineStage::Model => {
            "Read the server's log. It must keep calling `follower.refresh()`, and be able to \
             read the checkpoints."
        }
    }
}

fn store(status: &Status, evidence: &Evidence) -> Option<Finding> {
    let (kind, summary, error, remedy) = match (&status.table.error, &evidence.write_error) {
        (Some(error), _) => {
            let remedy = remedy_at(PipelineStage::Table);
            (
                "table_unreadable",
                "The table cannot be read",
                error,
                remedy,
            )
        }
        (None, Some(error)) => {
            let summary = match error.contains("No space left") {
                true => "The table's disk is full",
                false => "The table's store cannot be written",
            };
            let remedy = "Check its free space with `df -h`, and the credentials. Roles go on by \
                          themselves once they can write.";
            ("store_unwritable", summary, error, remedy)
        }
        (None, None) => return None,
    };
    Some(Finding {
        message: Some(format!("{summary}: {error}")),
        ..Finding::new(kind, summary, remedy)
    })
}

pub fn reported(fault: &Fault) -> Finding {
    let grace = match &*fault.kind {
        kind if HARMLESS_FAULTS.contains(&kind) => NOTICE,
        // The follower keeps trying, and one lost request is no outage.
        LakeReport::UNREACHABLE => RESTART_SECONDS,
        _ => 0.0,
    };
    let summary = fault.message.trim_end_matches('.');
    Finding {
        subject: fault.message.clone(),
        since: Some(unix_seconds(fault.since)),
        grace,
        ..Finding::new(&fault.kind, summary, &fault.remedy)
    }
}

fn nodes(status: &Status, role: NodeRole) -> impl Iterator<Item = &NodeStatus> {
    status.nodes.iter().filter(move |node| node.role == role)
}

fn is_down(status: &Status, name: PipelineStage) -> bool {
    (status.stages.iter()).any(|stage| stage.name == name && stage.state == StageState::Down)
}

/// Without Kafka a node and its compactor are one process with one id, and make one problem.
fn silent_nodes(status: &Status) -> impl Iterator<Item = Finding> {
    let silent = status.nodes.iter();
    let silent = silent.filter(|node| node.state == NodeState::Silent);
    silent.map(|node| {
        let (role, start, after) = match node.role {
            NodeRole::Ingest => (
                "An ingest node",
                "on the same spool with `headrace ingest`",
                ", and have producers resend what its spool held",
            ),
            NodeRole::Compactor => ("A compactor", "with `headrace compact`", ""),
            NodeRole::Deriver => ("A deriver", "with `headrace derive`", ""),
        };
        let remedy = format!(
            "Read its log, and start it again {start}. If it is lost for good, run \
             `headrace status {}`{after}.",
            flag("--remove-node", &node.id)
        );
        Finding {
            subject: node.id.clone(),
            detail: format!("Its id is {}.", node.id),
            since: Some(node.last_seen),
            grace: RESTART_SECONDS,
            ..Finding::new("node_silent", format!("{role} stopped reporting"), remedy)
        }
    })
}

fn stopped_ingest(status: &Status, evidence: &Evidence) -> Option<Finding> {
    let all = || nodes(status, NodeRole::Ingest);
    if all().any(|node| node.state != NodeState::Left) {
        return None;
    }
    let departed = evidence.departure.iter();
    let departed = departed.map(|departure| (&departure.id, unix_seconds(departure.time)));
    let left = all().map(|node| (&node.id, node.last_seen)).chain(departed);
    let (id, since) = left.max_by(|a, b| a.1.total_cmp(&b.1))?;
    let remedy = format!(
        "Start one with `headrace ingest`. If the table is fed in other ways from now on, run \
         `headrace status {}`.",
        flag("--remove-node", id)
    );
    let summary = "The last ingest node has stopped";
    Some(Finding {
        detail: "Producers have nowhere to send.".into(),
        since: Some(since),
        grace: RESTART_SECONDS,
        ..Finding::new("ingest_stopped", summary, remedy)
    })
}

fn missing_compactor(status: &Status) -> Option<Finding> {
    let have_all_left = nodes(status, NodeRole::Compactor).all(|c| c.state == NodeState::Left);
    let remedy = "Start one with `headrace compact`.";
    (is_down(status, PipelineStage::Kafka) && have_all_left).then(|| Finding {
        subject: PipelineStage::Kafka.name().into(),
        detail: "Rows stay in Kafka.".into(),
        grace: RESTART_SECONDS,
        ..Finding::new("stage_down", "No compactor is running", remedy)
    })
}

/// A fleet may be scaled to nothing while no job runs.
fn missing_workers(status: &Status) -> Option<Finding> {
    let is_needed = status.jobs.iter().any(|job| job.state == JobState::Running);
    let remedy = "Start one with `headrace worker --master URL`.";
    (is_down(status, PipelineStage::Workers) && is_needed).then(|| Finding {
        subject: PipelineStage::Workers.name().into(),
        detail: "Trainers get no batches.".into(),
        grace: RESTART_SECONDS,
        ..Finding::new("stage_down", "No worker is running", remedy)
    })
}

fn silent_outcomes(status: &Status) -> impl Iterator<Item = Finding> {
    let labels = status.labels.iter().flat_map(|labels| &labels.outcomes);
    labels.filter(|label| label.silent).map(|label| {
        let name = &label.name;
        let summary = format!("Events keep coming, but {name} outcomes have stopped");
        let remedy = "Restart the producer of those outcomes, and check the field's name against \
                      `headrace schema`. Events whose window closes first get the default, so \
                      have trainers skip them.";
        Finding {
            subject: name.clone(),
            ..Finding::new("outcome_silent", summary, remedy)
        }
    })
}

fn delayed_rows(status: &Status) -> impl Iterator<Item = Finding> {
    let writing = status.stages.iter();
    let writing = writing.filter(|s| {
        matches!(
            s.name,
            PipelineStage::Spool | PipelineStage::Kafka | PipelineStage::Join
        )
    });
    let late = writing.filter(|stage| stage.lag_seconds > DELAYED_SECONDS);
    late.map(|stage| {
        let summary = format!("Rows are held up {}", place(stage.name));
        Finding {
            subject: stage.name.name().into(),
            detail: format!("The oldest has waited {}.", duration(stage.lag_seconds)),
            ..Finding::new("rows_delayed", summary, remedy_at(stage.name))
        }
    })
}
