//! The day's series and episodes, and which of their objects are due to be stored. Pure.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::History;
use super::episodes::Episodes;
use super::series::{Period, Tier};
use crate::{JobState, JobStatus, PipelineStage, Sla, Status};

pub const FOLDER: &str = "history";
const EPISODES: &str = "history/problems.json";
/// An object that format 1 can hold is written in that, so that older versions go on reading it.
const FORMAT: u32 = 2;
/// How far back the fine tier is shown.
const FINE_SECONDS: f64 = 900.0;
/// The fine tier outlasts this, so a master that is killed can work out what it had not stored.
const COARSE_SAVE_SECONDS: f64 = 300.0;
const ONGOING_SAVE_SECONDS: f64 = 30.0;
/// Two requests may finish their statuses out of order. A longer step back is the clock's.
const OVERTAKEN_SECONDS: f64 = 5.0;
const MAX_JOBS_AT_ONCE: usize = 50;
const MAX_PAST_PROBLEMS: usize = 20;

/// Objects to write, or with `None` to delete, by path. In that order the coarse tier comes first,
/// so it is stored before the fine periods that it was made from are deleted.
pub type Writes = BTreeMap<String, Option<Bytes>>;

pub struct Day {
    fine: Tier,
    coarse: Tier,
    episodes: Episodes,
    have_episodes_changed: bool,
    /// The time of the latest status, and how pressing its jobs were.
    now: f64,
    urgency: HashMap<String, (u8, bool)>,
    /// The models in that status.
    models: Vec<String>,
    /// When each part was last stored.
    fine_saved: f64,
    coarse_saved: f64,
    episodes_saved: f64,
    /// Names an object of a newer format. Nothing is then stored, so as not to overwrite any.
    pub too_new: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

impl Day {
    /// A damaged object is logged and taken as empty: it must not hide the others.
    pub fn restore(objects: impl IntoIterator<Item = (String, Bytes)>) -> Self {
        let (mut tiers, mut episodes) = ([Tier::fine(), Tier::coarse()], Episodes::default());
        let mut too_new = None;
        for (path, json) in objects {
            if path == EPISODES {
                episodes = decode(&path, &json, &mut too_new);
            }
            for tier in &mut tiers {
                if let Some(start) = start_in(&path, tier) {
                    (tier.periods).insert(start, decode(&path, &json, &mut too_new));
                }
            }
        }
        let [fine, mut coarse] = tiers;
        for (&start, period) in &fine.periods {
            coarse.summarise(start, period);
        }
        Self {
            fine,
            coarse,
            episodes,
            have_episodes_changed: false,
            now: 0.0,
            urgency: HashMap::new(),
            models: Vec::new(),
            fine_saved: 0.0,
            coarse_saved: 0.0,
            episodes_saved: 0.0,
            too_new,
        }
    }

    pub fn observe(&mut self, status: &Status) {
        if status.time < self.now && self.now - status.time < OVERTAKEN_SECONDS {
            return;
        }
        self.now = status.time;
        let start = self.fine.observe(status);
        self.coarse.summarise(start, &self.fine.periods[&start]);
        self.fine.trim(status);
        self.coarse.trim(status);
        self.have_episodes_changed |= self.episodes.observe(status);
        let jobs = status.jobs.iter();
        self.urgency = jobs.map(|job| (job.name.clone(), urgency(job))).collect();
        self.models = Vec::from_iter(status.models.iter().map(|model| model.name.clone()));
    }

    /// Adds the problems that are over, and the lags that earlier masters saw.
    pub fn complete(&self, status: &mut Status) {
        let now = status.time;
        let episodes = self.episodes.of_the_day(now).into_iter();
        let past = episodes.filter(|episode| !episode.ongoing);
        status.past_problems = past.take(MAX_PAST_PROBLEMS).cloned().collect();
        for job in &mut status.jobs {
            let first = job.lag_history.first().map_or(now, |point| point.0);
            if first <= now - FINE_SECONDS + self.fine.step as f64 {
                continue;
            }
            let earlier = self
                .fine
                .of_job(&job.name, now - FINE_SECONDS, first)
                .points;
            let mut earlier = Vec::from_iter(earlier.iter().map(|p| (p.0, p.1, p.2)));
            // Both masters may have seen a part of one step.
            if let Some(own) = job.lag_history.first_mut()
                && let Some(shared) = earlier.pop_if(|point| point.0 == own.0)
                && shared.1 > own.1
            {
                *own = shared;
            }
            job.lag_history.splice(..0, earlier);
        }
    }

    /// The last `seconds`, with the series of `job`, or else of the most pressing jobs.
    pub fn history(&self, now: f64, seconds: f64, job: Option<&str>) -> History {
        let tier = match seconds <= FINE_SECONDS {
            true => &self.fine,
            false => &self.coarse,
        };
        let after = now - seconds;
        let mut names = Vec::from_iter(tier.job_names(after));
        names.retain(|name| job.is_none_or(|job| job == *name));
        names.sort_by_key(|&name| self.urgency.get(name).unwrap_or(&(u8::MAX, true)));
        let jobs = names.iter().take(MAX_JOBS_AT_ONCE);
        let mut jobs = Vec::from_iter(jobs.map(|name| tier.of_job(name, after, now)));
        let mut stages =
            Vec::from(PipelineStage::ALL.map(|stage| tier.of_stage(stage, after, now)));
        jobs.retain(|series| !series.points.is_empty());
        stages.retain(|series| !series.points.is_empty());
        History {
            time: now,
            step_seconds: tier.step as f64,
            stages,
            jobs,
            jobs_left_out: names.len().saturating_sub(MAX_JOBS_AT_ONCE),
            models: Vec::from_iter(
                self.models
                    .iter()
                    .map(|name| tier.of_model(name, after, now)),
            ),
            problems: self.episodes.of_the_day(now).into_iter().cloned().collect(),
            ..History::default()
        }
    }

    /// What is due to be stored, which from then on counts as stored. With `is_last`, every change is.
    pub fn take_writes(&mut self, is_last: bool) -> Writes {
        let (now, mut writes) = (self.now, Writes::new());
        let is_due = |saved: &mut f64, every: f64| {
            let was = std::mem::replace(saved, now);
            is_last || (was / every).floor() != (now / every).floor()
        };
        let step = self.fine.step as f64;
        let tiers = [
            (is_due(&mut self.fine_saved, step), &mut self.fine),
            (
                is_due(&mut self.coarse_saved, COARSE_SAVE_SECONDS),
                &mut self.coarse,
            ),
        ];
        for (_, tier) in tiers.into_iter().filter(|(is_due, _)| *is_due) {
            for start in std::mem::take(&mut tier.changed) {
                let path = format!("{FOLDER}/{}/{start}.json", tier.folder);
                let encode =
                    |period: &Period| encode(period, 1 + u32::from(period.needs_format_2()));
                writes.insert(path, tier.periods.get(&start).map(encode));
            }
        }
        let has_gone_on = is_due(&mut self.episodes_saved, ONGOING_SAVE_SECONDS)
            && self.episodes.is_any_ongoing();
        if std::mem::take(&mut self.have_episodes_changed) || has_gone_on {
            writes.insert(EPISODES.into(), Some(encode(&self.episodes, 1)));
        }
        if self.too_new.is_some() {
            writes.clear();
        }
        writes
    }
}

/// The order in which the page lists jobs.
fn urgency(job: &JobStatus) -> (u8, bool) {
    let sla = match job.sla {
        Some(Sla::Breached) => 0,
        Some(Sla::CatchingUp) => 1,
        Some(Sla::Ok) => 2,
        None => 3,
    };
    (sla, job.state != JobState::Running)
}

fn start_in(path: &str, tier: &Tier) -> Option<i64> {
    let name = path.strip_prefix(&format!("{FOLDER}/{}/", tier.folder))?;
    name.strip_suffix(".json")?.parse().ok()
}

fn encode(content: impl Serialize, format: u32) -> Bytes {
    let json = serde_json::to_vec(&Versioned { format, content });
    json.expect("the history is plain data").into()
}

enum Unreadable {
    TooNew(String),
    Damaged(String),
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Outline {
        format: u32,
    }
    let damaged = |error| Unreadable::Damaged(format!("is damaged: {error}; delete it"));
    match serde_json::from_slice(json).map_err(damaged)? {
        Outline { format } if format > FORMAT => Err(Unreadable::TooNew(format!(
            "has format {format}, but this Headrace reads up to {FORMAT}; upgrade it"
        ))),
        _ => serde_json::from_slice(json).map_err(damaged),
    }
}

fn decode<T: DeserializeOwned + Default>(
    path: &str,
    json: &[u8],
    too_new: &mut Option<String>,
) -> T {
    parse(json).unwrap_or_else(|unreadable| {
        let (Unreadable::TooNew(reason) | Unreadable::Damaged(reason)) = &unreadable;
        tracing::error!("a part of the history is not shown: side/{path} {reason}");
        if let Unreadable::TooNew(reason) = unreadable {
            *too_new = Some(format!("side/{path} {reason}"));
        }
        T::default()
    })
}

/// Says why the side object at `path`, in the folder `history`, cannot be read.
pub fn check_history(path: &str, json: &[u8]) -> Result<(), String> {
    let outcome = match path {
        EPISODES => parse::<Episodes>(json).map(drop),
        _ => parse::<Period>(json).map(drop),
    };
    outcome.map_err(
        |(Unreadable::TooNew(reason) | Unreadable::Damaged(reason))| format!("it {reason}"),
    )
}
