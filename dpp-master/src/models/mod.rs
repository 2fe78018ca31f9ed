//! The weights that servers are using, and how stale they are. Pure: it is given the time.
//!
//! A *follower* is one server process that applies a trainer's checkpoints, and a *model* is the
//! followers that report under one name. `docs/freshness.md` defines a model's age and lag.

mod follower;
mod staleness;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use headrace_proto::v1::ReportModelRequest;
use headrace_table::{Position, Timestamp};

pub use self::follower::Follower;
use self::follower::SILENCE;
use self::staleness::Staleness;
pub use self::staleness::{Pipeline, Rows};
use crate::{ModelStatus, Sla};

/// Names are metric labels and are stored, so both their number and their length are bounded.
const MAX_MODELS: usize = 100;
const MAX_FOLLOWERS: usize = 1000;
const MAX_NAME_BYTES: usize = 200;
/// How long a silent follower is shown, unless it was the last of a model with an SLA.
const SILENT_SHOWN_FOR: Duration = Duration::from_secs(600);

/// Says why the master would refuse a follower with these names.
#[doc(hidden)]
pub fn check_model_names(model: &str, follower: &str) -> Result<(), String> {
    for (what, name) in [("a model's name", model), ("a follower's id", follower)] {
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            return Err(format!(
                "{what} must have 1 to {MAX_NAME_BYTES} bytes, with no control characters"
            ));
        }
    }
    Ok(())
}

/// Each model's followers. None of the lists is empty.
pub type ByModel = BTreeMap<String, Vec<Follower>>;

#[derive(Default)]
pub struct Models {
    by_name: ByModel,
}

impl Models {
    pub fn hear(&mut self, report: &ReportModelRequest, now: Timestamp) -> Result<(), String> {
        check_model_names(&report.model, &report.follower)?;
        let mut known = self.by_name.get_mut(&report.model).into_iter().flatten();
        match known.find(|follower| follower.id == report.follower) {
            Some(follower) => follower.hear(report, now),
            None => {
                self.make_room(&report.model, now)?;
                let followers = self.by_name.entry(report.model.clone()).or_default();
                followers.push(Follower::new(report, now));
            }
        }
        Ok(())
    }

    /// Brings back the followers that an earlier master knew, unless they have reported since.
    pub fn restore(&mut self, saved: ByModel, now: Timestamp) {
        for (model, followers) in saved {
            for follower in followers {
                let mut known = self.by_name.get_mut(&model).into_iter().flatten();
                if let Some(known) = known.find(|known| known.id == follower.id) {
                    known.recall(&follower);
                } else if self.make_room(&model, now).is_ok() {
                    let followers = self.by_name.entry(model.clone()).or_default();
                    followers.push(follower.restored(now));
                }
            }
        }
    }

    /// What a later master needs to go on showing followers that have died.
    pub fn saved(&self, now: Timestamp) -> ByModel {
        let mut saved = self.by_name.clone();
        for follower in saved.values_mut().flatten() {
            follower.was_running = follower.is_running(now);
        }
        saved
    }

    /// Forgets the model's followers that are not running. Returns how many those were, or None if
    /// there is no such model.
    pub fn remove_stopped(&mut self, model: &str, now: Timestamp) -> Option<usize> {
        let followers = self.by_name.get_mut(model)?;
        let removed = followers.extract_if(.., |follower| !follower.is_running(now));
        let removed = removed.count();
        self.by_name.retain(|_, followers| !followers.is_empty());
        Some(removed)
    }

    /// The last rows of the weights in use, for which [`Pipeline::rows`] is needed.
    pub fn positions(&self) -> BTreeSet<Option<Position>> {
        let followers = self.by_name.values().flatten();
        followers.map(Follower::position).collect()
    }

    /// Drops the followers that need no longer be shown.
    pub fn review(&mut self, now: Timestamp) {
        self.by_name.retain(|_, followers| {
            drop_replaced(followers, now);
            // A model with an SLA must not look healthy because nothing serves it any more.
            let is_served = followers.iter().any(|follower| follower.is_running(now));
            let last = followers.iter().max_by_key(|follower| follower.seen);
            let missed = last.filter(|last| !is_served && last.sla.is_some());
            let missed = missed.map(|follower| follower.id.clone());
            followers.retain(|follower| {
                let is_recent = !follower.has_left && now.since(follower.seen) < SILENT_SHOWN_FOR;
                follower.is_running(now) || is_recent || missed.as_ref() == Some(&follower.id)
            });
            !followers.is_empty()
        });
    }

    pub fn assess(&self, pipeline: &Pipeline, now: Timestamp) -> Vec<ModelStatus> {
        let models = self.by_name.iter();
        let assessed =
            models.filter_map(|(name, followers)| assess(name, followers, pipeline, now));
        assessed.collect()
    }

    /// Followers that have stopped give way to a new one of `model`, the longest stopped first.
    fn make_room(&mut self, model: &str, now: Timestamp) -> Result<(), String> {
        loop {
            let is_new = !self.by_name.contains_key(model);
            let has_too_many_models = is_new && self.by_name.len() >= MAX_MODELS;
            let count: usize = self.by_name.values().map(Vec::len).sum();
            if !has_too_many_models && count < MAX_FOLLOWERS {
                return Ok(());
            }
            let stopped = self.by_name.iter().flat_map(|(name, followers)| {
                let stopped = followers.iter().enumerate();
                let stopped = stopped.filter(|(_, follower)| !follower.is_running(now));
                stopped.map(move |(at, follower)| (follower.seen, name, at))
            });
            let Some((_, name, at)) = stopped.min() else {
                return Err(format!(
                    "a master shows at most {MAX_MODELS} models and {MAX_FOLLOWERS} followers, and \
                     that many are running; give replicas one name, or let only some report"
                ));
            };
            let name = name.clone();
            let followers = self.by_name.get_mut(&name).expect("it was just found");
            let gone = followers.swap_remove(at);
            tracing::warn!("to make room, {:?} of {name:?} is no longer shown", gone.id);
            self.by_name.retain(|_, followers| !followers.is_empty());
        }
    }
}

/// A server that restarts gets a new id. So each follower stands in for one that was last heard
/// before it began.
fn drop_replaced(followers: &mut Vec<Follower>, now: Timestamp) {
    let stopped = followers.iter().filter(|one| !one.is_running(now));
    let mut stopped = Vec::from_iter(stopped.map(|one| (one.seen, one.id.clone())));
    stopped.sort_unstable();
    for (seen, id) in stopped.into_iter().rev() {
        let mut others = followers.iter_mut();
        let successor = others
            .find(|other| other.is_running(now) && !other.has_replaced && other.first_seen >= seen);
        if let Some(successor) = successor {
            successor.has_replaced = true;
            followers.retain(|follower| follower.id != id);
        }
    }
}

fn assess(
    name: &str,
    followers: &[Follower],
    pipeline: &Pipeline,
    now: Timestamp,
) -> Option<ModelStatus> {
    // What an earlier master saved of a running follower is out of date, and would be a false alarm.
    let is_awaited = |one: &Follower| one.restored.is_some_and(|at| now.since(at) <= SILENCE);
    let is_served = followers.iter().any(|follower| follower.is_running(now));
    let counts = |follower: &Follower| follower.is_running(now) || !is_served;
    let deciding = followers.iter().filter(|follower| counts(follower));
    let sla = deciding.filter_map(|follower| follower.sla).min();
    let shown = followers.iter().filter(|follower| !is_awaited(follower));
    let mut shown = Vec::from_iter(shown.map(|one| (one, pipeline.staleness(one, sla, now))));
    // During a backfill, a follower that is stuck may have no more lag than the others.
    let badness = |of: &Staleness| (of.sla == Some(Sla::Breached), of.lag);
    shown.sort_by(|(a, of_a), (b, of_b)| {
        let worst_first = match is_served {
            true => badness(of_b).cmp(&badness(of_a)),
            false => b.seen.cmp(&a.seen),
        };
        counts(b).cmp(&counts(a)).then(worst_first)
    });
    let (leading, staleness) = shown.first().filter(|(follower, _)| counts(follower))?;
    let followers = Vec::from_iter(shown.iter().map(|(one, of)| of.status(one, now)));
    let first = &followers[0];
    Some(ModelStatus {
        name: name.to_owned(),
        job: leading.job().map(str::to_owned),
        age_seconds: first.age_seconds,
        lag_seconds: first.lag_seconds,
        cause: first.cause,
        rows_behind: first.rows_behind,
        sla: staleness.sla,
        sla_seconds: sla.map(|sla| sla.as_secs_f64()),
        followers,
    })
}
