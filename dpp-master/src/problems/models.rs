//! What is wrong with a model that is being served.

use super::pipeline::{RESTART_SECONDS, remedy_at};
use super::{Finding, NOTICE};
use crate::words::{counted, duration, flag, place};
use crate::{
    FollowerStatus, JobState, JobStatus, ModelDelay, ModelStatus, NodeState, PipelineStage, Sla,
    Status,
};

/// A follower with no SLA that has not refreshed for this many seconds is worth a notice.
const UNREFRESHED_SECONDS: f64 = 600.0;
/// So is one that has found no checkpoint at all in twice a checkpointer's default `min_interval`.
const NO_CHECKPOINT_SECONDS: f64 = 120.0;
/// So are rows that stay unsaved for this many SLAs, but at least a minute, or for ten with no SLA.
const UNSAVED_SLAS: f64 = 3.0;
const LEAST_UNSAVED_SECONDS: f64 = 60.0;
const USUAL_UNSAVED_SECONDS: f64 = 600.0;
const SHARE_A_FOLDER: &str = "Start the trainer, and give it and the follower the same folder.";

pub fn findings(status: &Status) -> Vec<Finding> {
    let mut found = Vec::new();
    for model in &status.models {
        let job = (status.jobs.iter()).find(|job| Some(&job.name) == model.job.as_ref());
        // One finding of each kind, so that a large fleet does not bury all else.
        let of_model = [
            gone(model),
            stuck(model, status.time),
            stale(model, job, status.time),
            unsupplied(model),
        ];
        found.extend(of_model.into_iter().flatten().map(|finding| Finding {
            job: job.map(|job| job.name.clone()),
            subject: model.name.clone(),
            ..finding
        }));
    }
    found
}

/// Such as "The follower web-1:7 of ctr, and 2 more,".
fn naming(followers: &[&FollowerStatus], model: &ModelStatus) -> String {
    let (first, name) = (&followers[0].id, &model.name);
    match followers.len() - 1 {
        0 => format!("The follower {first} of {name}"),
        more => format!("The follower {first} of {name}, and {more} more,"),
    }
}

fn restart_or_remove(model: &ModelStatus) -> String {
    let removal = flag("--remove-model", &model.name);
    format!("Start the server again, or if it will not return, run `headrace status {removal}`.")
}

/// While others serve, the model may just have been scaled down.
fn gone(model: &ModelStatus) -> Option<Finding> {
    let stopped = Vec::from_iter(model.followers.iter().filter(|f| f.state != NodeState::Up));
    let (first, is_served) = (*stopped.first()?, model.running_followers() > 0);
    let how = match first.state {
        NodeState::Left => "shut down",
        _ => "stopped reporting",
    };
    let summary = format!("{} {how}", naming(&stopped, model));
    let (detail, grace) = match (is_served, model.sla) {
        (true, _) => ("Others are still running.", NOTICE),
        (false, None) => ("No other is running.", NOTICE),
        (false, Some(_)) => ("No other is running.", RESTART_SECONDS),
    };
    Some(Finding {
        detail: detail.into(),
        since: Some(first.last_seen),
        grace,
        ..Finding::new("follower_gone", summary, restart_or_remove(model))
    })
}

/// One that merely does not look fails the check once its weights are stale.
fn stuck(model: &ModelStatus, now: f64) -> Option<Finding> {
    let running = || model.followers.iter().filter(|f| f.state == NodeState::Up);
    let failing = Vec::from_iter(running().filter(|follower| follower.error.is_some()));
    if let Some(error) = failing.first().and_then(|follower| follower.error.as_ref()) {
        let summary = format!("{} cannot refresh", naming(&failing, model));
        return Some(Finding {
            message: Some(format!("{summary}: {error}")),
            grace: RESTART_SECONDS,
            ..Finding::new("follower_failing", summary, remedy_at(PipelineStage::Model))
        });
    }
    let patience = model.sla_seconds.unwrap_or(UNREFRESHED_SECONDS);
    let patience = patience.max(RESTART_SECONDS);
    let idle = Vec::from_iter(running().filter(|f| f.last_seen - f.last_refresh > patience));
    let since = idle.first()?.last_refresh;
    let summary = format!("{} stopped refreshing", naming(&idle, model));
    Some(Finding {
        detail: format!("Its last refresh was {} ago.", duration(now - since)),
        since: Some(since),
        grace: NOTICE,
        ..Finding::new("follower_idle", summary, remedy_at(PipelineStage::Model))
    })
}

/// Checkpoints that do not come, where no breach says so: there is no SLA, or the stream is quiet.
fn unsupplied(model: &ModelStatus) -> Option<Finding> {
    if (model.sla, model.cause) == (Some(Sla::Breached), Some(ModelDelay::Saving)) {
        return None;
    }
    let waiting = |has_weights: bool, patience: f64| {
        Vec::from_iter(model.followers.iter().filter(|f| {
            f.state == NodeState::Up
                && f.checkpoint.is_some() == has_weights
                && f.unsaved_seconds > patience
        }))
    };
    let empty = waiting(false, NO_CHECKPOINT_SECONDS);
    if let Some(first) = empty.first() {
        let summary = format!("{} found no checkpoint", naming(&empty, model));
        return Some(Finding {
            detail: format!("It has run for {}.", duration(first.unsaved_seconds)),
            grace: NOTICE,
            ..Finding::new("checkpoint_missing", summary, SHARE_A_FOLDER)
        });
    }
    let patience = (model.sla_seconds).map_or(USUAL_UNSAVED_SECONDS, |sla| UNSAVED_SLAS * sla);
    let first = *waiting(true, patience.max(LEAST_UNSAVED_SECONDS)).first()?;
    let (id, time) = (&first.id, duration(first.unsaved_seconds));
    let rows = counted(first.rows_behind, "rows");
    let summary = format!("The served model {} lacks {rows}", model.name);
    let remedy = "A trainer saves only at a step, so call `checkpointer.save()` when the stream \
                  pauses. Check that it saves to the follower's folder.";
    Some(Finding {
        detail: format!("The follower {id} has found no newer checkpoint for {time}."),
        grace: NOTICE,
        ..Finding::new("model_unsaved", summary, remedy)
    })
}

fn stale(model: &ModelStatus, job: Option<&JobStatus>, now: f64) -> Option<Finding> {
    let sla = (model.sla_seconds).filter(|_| model.sla == Some(Sla::Breached))?;
    let (lag, sla) = (duration(model.lag_seconds), duration(sla));
    let summary = format!(
        "The served model {} is {lag} behind, with an SLA of {sla}",
        model.name
    );
    let follower = model.followers.first()?;
    let (detail, remedy) = match model.cause? {
        _ if follower.state != NodeState::Up => {
            ("No follower is running.".into(), restart_or_remove(model))
        }
        ModelDelay::Refreshing => {
            let (id, time) = (&follower.id, duration(now - follower.last_refresh));
            let detail = format!("The follower {id} has not refreshed for {time}.");
            (detail, remedy_at(PipelineStage::Model).into())
        }
        ModelDelay::Saving => unsaved(follower, job, now),
        ModelDelay::Training => untrained(job),
    };
    Some(Finding {
        detail,
        ..Finding::new("model_stale", summary, remedy)
    })
}

fn unsaved(follower: &FollowerStatus, job: Option<&JobStatus>, now: f64) -> (String, String) {
    let id = &follower.id;
    let Some(saved_at) = follower.saved_at else {
        let detail = format!("The follower {id} has found no checkpoint.");
        return (detail, SHARE_A_FOLDER.into());
    };
    let who = match job {
        Some(job) => format!("The trainer of {} is not saving", job.name),
        None => "Its trainer is not saving, or is not running".into(),
    };
    let age = duration(now - saved_at);
    let remedy = "Read the trainer's log. It must call `checkpointer.step(batch.cursor)` after each \
                  batch, with a min_interval below the SLA, and save to the follower's folder.";
    let detail = format!("{who}: the newest checkpoint that {id} finds is {age} old.");
    (detail, remedy.into())
}

fn untrained(job: Option<&JobStatus>) -> (String, String) {
    let Some(job) = job else {
        let remedy = "See which stage has the lag with `headrace status`.";
        return ("Events are not reaching the table.".into(), remedy.into());
    };
    let (name, stage) = (&job.name, job.slowest_stage);
    let stage = stage.unwrap_or(PipelineStage::Trainer);
    let (detail, remedy) = match job.state {
        JobState::Running => (
            format!("Its job {name} is behind, most {}.", place(stage)),
            remedy_at(stage),
        ),
        JobState::Gone => (
            format!("The trainer of {name} has gone."),
            "Start the trainer again.",
        ),
        JobState::Finished => (
            format!("Its job {name} has finished, and more rows have come."),
            "Run the trainer again, with `follow = true` in its job if it should go on.",
        ),
    };
    (detail, remedy.into())
}
