//! What is wrong with one job.

use super::pipeline::{RESTART_SECONDS, remedy_at};
use super::{Evidence, Finding, NOTICE, no_new_events};
use crate::freshness::Signs;
use crate::operators::WORKER_COMMAND;
use crate::words::{batch_wait, counted, duration, flag, place};
use crate::{Bottleneck, JobState, JobStatus, PipelineStage, Sla, Status};

pub const SLA_BREACHED: &str = "sla_breached";

/// Each rank that turns up gives the others this many seconds more.
const RANKS_SECONDS: f64 = 20.0;
/// Rows that wait this long for a batch, or for the job's SLA, are worth a notice.
const BATCH_WAIT_SECONDS: f64 = 30.0;

type Rule = fn(&JobStatus, &Signs) -> Option<Finding>;

const RULES: [Rule; 7] = [
    unlabelled,
    missing_ranks,
    idle,
    breach,
    gone,
    filtered_out,
    awaiting_batch,
];

pub fn findings(status: &Status, evidence: &Evidence) -> Vec<Finding> {
    let mut found = Vec::from_iter(evidence.operator_shortages.iter().map(missing_operator));
    for rule in RULES {
        found.extend(status.jobs.iter().filter_map(|job| {
            let signs = evidence.signs.get(&job.name).copied().unwrap_or_default();
            Some(Finding {
                job: Some(job.name.clone()),
                ..rule(job, &signs)?
            })
        }));
    }
    found
}

fn missing_operator((job, shortage): (&String, &String)) -> Finding {
    let summary = format!("{job} gets no batches, because {shortage}");
    let remedy = format!(
        "Start one with `{WORKER_COMMAND}`, where MODULE defines the job's operators at the \
         trainer's versions."
    );
    Finding {
        job: Some(job.clone()),
        grace: RESTART_SECONDS,
        ..Finding::new("operator_missing", summary, remedy)
    }
}

fn unlabelled(job: &JobStatus, signs: &Signs) -> Option<Finding> {
    let rows = counted(signs.unlabelled_rows?, "rows");
    let summary = format!("{} gets no rows, because none has its label", job.name);
    let remedy = "A producer has probably renamed or dropped the label's field; the ingest node's \
                  log names a field that the table lacks. Send it under the name that \
                  `headrace schema` shows.";
    Some(Finding {
        detail: format!("It has passed over the last {rows}."),
        ..Finding::new("label_missing", summary, remedy)
    })
}

fn missing_ranks(job: &JobStatus, signs: &Signs) -> Option<Finding> {
    let (present, all) = signs.short_of_ranks?;
    let are = if present == 1 { "is" } else { "are" };
    let summary = format!(
        "Only {present} of {all} ranks of {} {are} running",
        job.name
    );
    let remedy = format!(
        "Read the missing ranks' logs, and start all {all} from one cursor, as with \
         `torchrun --nproc-per-node {all}`. Or give the loaders the true world_size."
    );
    Some(Finding {
        progress: present,
        detail: "Nobody trains on the others' rows.".into(),
        grace: RANKS_SECONDS,
        ..Finding::new("ranks_missing", summary, remedy)
    })
}

fn idle(job: &JobStatus, signs: &Signs) -> Option<Finding> {
    let (idle, allowed) = (signs.idle_too_long?, duration(job.max_idle_seconds?));
    let remedy = "Check the producers; `headrace log` shows the last commits. If such a pause is \
                  normal, raise the job's max_idle.";
    Some(Finding {
        detail: format!("{} has a max_idle of {allowed}.", job.name),
        ..Finding::new("stream_idle", no_new_events(idle.as_secs_f64()), remedy)
    })
}

fn breach(job: &JobStatus, _: &Signs) -> Option<Finding> {
    let is_late = |&sla: &f64| job.sla == Some(Sla::Breached) && job.lag_seconds > sla;
    let sla = duration(job.sla_seconds.filter(is_late)?);
    let stage = job.slowest_stage.unwrap_or(PipelineStage::Trainer);
    let (detail, remedy) = match job.state {
        JobState::Gone => ("Its trainer has gone.".into(), restart_or_remove(job)),
        _ => (
            format!("The longest wait is {}.", place(stage)),
            remedy_at(stage).into(),
        ),
    };
    let lag = duration(job.lag_seconds);
    let summary = format!("{} is {lag} behind, with an SLA of {sla}", job.name);
    Some(Finding {
        detail,
        ..Finding::new(SLA_BREACHED, summary, remedy)
    })
}

/// It becomes a breach when the SLA runs out.
fn gone(job: &JobStatus, _: &Signs) -> Option<Finding> {
    let is_missed = job.state == JobState::Gone && job.sla.is_some_and(|sla| sla != Sla::Breached);
    is_missed.then(|| {
        let summary = format!("The trainer of {} has gone", job.name);
        Finding {
            since: Some(job.last_seen),
            grace: NOTICE,
            ..Finding::new("trainer_gone", summary, restart_or_remove(job))
        }
    })
}

fn restart_or_remove(job: &JobStatus) -> String {
    let removal = flag("--remove-job", &job.name);
    format!("Start the trainer again, or if it will not return, run `headrace status {removal}`.")
}

/// A filter may be meant to keep next to nothing, so this never fails the check.
fn filtered_out(job: &JobStatus, signs: &Signs) -> Option<Finding> {
    let rows = counted(signs.filtered_rows?, "rows");
    let summary = format!(
        "The filter of {} has kept none of the last {rows}",
        job.name
    );
    let remedy = "If it should have, see whether a producer has changed a field that it reads, \
                  with `headrace sql QUERY`.";
    Some(Finding {
        grace: NOTICE,
        ..Finding::new("rows_filtered", summary, remedy)
    })
}

fn awaiting_batch(job: &JobStatus, _: &Signs) -> Option<Finding> {
    let patience = job.sla_seconds.unwrap_or(f64::INFINITY);
    let is_long = job.batch_wait_seconds > patience.min(BATCH_WAIT_SECONDS);
    // The rest of the batch may be in the table, waiting to be derived.
    let is_underived = job.bottleneck == Some(Bottleneck::Derive);
    (job.rows_awaiting_batch > 0 && is_long && !is_underived).then(|| {
        let wait = batch_wait(job.rows_awaiting_batch, job.batch_wait_seconds);
        let remedy = "To get short batches sooner, give the job a max_wait, such as \
                      `max_wait = \"5s\"`, or a smaller batch_size.";
        Finding {
            grace: NOTICE,
            ..Finding::new("batch_waiting", format!("{wait} of {}", job.name), remedy)
        }
    })
}
