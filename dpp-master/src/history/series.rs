//! Each stage's, job's and model's lag and rate over time. Pure.
//!
//! A tier holds points of one width, in periods that are each stored as one object. The fine tier
//! is small enough to store every few seconds, and each of its periods is one point of the coarse.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::Series;
use crate::recent::plausible;
use crate::{PipelineStage, StageState, Status};

/// The most jobs in one period.
pub const MAX_JOBS: usize = 1000;
const MAX_MODELS: usize = 200;

/// Times are whole seconds since the Unix epoch.
pub struct Tier {
    pub folder: &'static str,
    pub step: i64,
    length: i64,
    most_periods: usize,
    /// By their starts.
    pub periods: BTreeMap<i64, Period>,
    /// The starts of those that were changed or dropped since they were last stored.
    pub changed: BTreeSet<i64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Period {
    stages: Tracks,
    jobs: Tracks,
    #[serde(default, skip_serializing_if = "Tracks::is_empty")]
    models: Tracks,
}

impl Period {
    /// Whether it has what only format 2 can hold: models, or `derive` as a job's slowest stage.
    pub fn needs_format_2(&self) -> bool {
        let mut points = self.jobs.values().flatten();
        !self.models.is_empty() || points.any(|point| point.2 == Some(PipelineStage::Derive))
    }
}

/// By name. Points are in the order of their steps.
type Tracks = BTreeMap<String, Vec<Point>>;

/// The step's number in its period, its highest lag, the slowest stage then, and rows a second.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Point(u8, f32, Option<PipelineStage>, f32);

impl Tier {
    /// Five-second points for a quarter of an hour.
    pub fn fine() -> Self {
        Self::new("minutes", 5, 60, 17)
    }

    /// One-minute points for a day.
    pub fn coarse() -> Self {
        Self::new("hours", 60, 3600, 26)
    }

    fn new(folder: &'static str, step: i64, length: i64, most_periods: usize) -> Self {
        Self {
            folder,
            step,
            length,
            most_periods,
            periods: BTreeMap::new(),
            changed: BTreeSet::new(),
        }
    }

    /// The start of the period that `time` is in, that period, and the number of the step.
    fn open(&mut self, time: i64) -> (i64, &mut Period, u8) {
        let offset = time.rem_euclid(self.length);
        let start = time.saturating_sub(offset);
        self.changed.insert(start);
        let period = self.periods.entry(start).or_default();
        (start, period, (offset / self.step) as u8)
    }

    /// Returns the start of the period that it changed.
    pub fn observe(&mut self, status: &Status) -> i64 {
        let (start, period, step) = self.open(status.time as i64);
        let point = |lag, slowest, rate| Point(step, rounded(lag), slowest, rounded(rate));
        let stages = status.stages.iter();
        for stage in stages.filter(|stage| stage.state != StageState::Unused) {
            let point = point(stage.lag_seconds, None, stage.rows_per_second);
            put(&mut period.stages, stage.name.name(), point);
        }
        for job in &status.jobs {
            let point = point(job.lag_seconds, job.slowest_stage, job.rows_per_second);
            put(&mut period.jobs, &job.name, point);
        }
        for model in &status.models {
            if period.models.len() < MAX_MODELS || period.models.contains_key(&model.name) {
                put(
                    &mut period.models,
                    &model.name,
                    point(model.lag_seconds, None, 0.0),
                );
            }
        }
        start
    }

    /// Makes one point of each track of the fine period that begins at `start`.
    pub fn summarise(&mut self, start: i64, fine: &Period) {
        let (_, period, step) = self.open(start);
        let pairs = [
            (&mut period.stages, &fine.stages),
            (&mut period.jobs, &fine.jobs),
            (&mut period.models, &fine.models),
        ];
        for (coarse, fine) in pairs {
            for (name, points) in fine {
                let Some(peak) = points.iter().max_by(|a, b| a.1.total_cmp(&b.1)) else {
                    continue;
                };
                let rates: f64 = points.iter().map(|point| f64::from(point.3)).sum();
                let mean_rate = rounded(rates / points.len() as f64);
                put(coarse, name, Point(step, peak.1, peak.2, mean_rate));
            }
        }
        while period.models.len() > MAX_MODELS {
            period.models.pop_last();
        }
    }

    /// Keeps the tier within its bounds. Periods go by count and not by age, so that a clock that
    /// jumps for a moment costs one of them, not all.
    pub fn trim(&mut self, status: &Status) {
        let now = status.time as i64;
        while self.periods.len() > self.most_periods {
            let starts = self.periods.keys().copied();
            let furthest = starts.max_by_key(|start| start.abs_diff(now));
            let furthest = furthest.expect("there are too many, so there is one");
            self.periods.remove(&furthest);
            self.changed.insert(furthest);
        }
        let crowded = self.periods.values_mut();
        for period in crowded.filter(|period| period.jobs.len() > MAX_JOBS) {
            let listed = status.jobs.iter().take(MAX_JOBS).map(|job| &job.name);
            let listed: HashSet<_> = listed.collect();
            let mut excess = period.jobs.len() - MAX_JOBS;
            period.jobs.retain(|name, _| {
                let goes = excess > 0 && !listed.contains(name);
                excess -= usize::from(goes);
                !goes
            });
        }
    }

    /// The jobs that have points in periods that reach past `after`.
    pub fn job_names(&self, after: f64) -> BTreeSet<&String> {
        let periods = self.periods.range(after as i64 - self.length..);
        periods.flat_map(|(_, period)| period.jobs.keys()).collect()
    }

    pub fn of_stage(&self, stage: PipelineStage, after: f64, until: f64) -> Series {
        self.series(|period| &period.stages, stage.name(), after, until)
    }

    pub fn of_job(&self, name: &str, after: f64, until: f64) -> Series {
        self.series(|period| &period.jobs, name, after, until)
    }

    pub fn of_model(&self, name: &str, after: f64, until: f64) -> Series {
        self.series(|period| &period.models, name, after, until)
    }

    fn series(&self, tracks: fn(&Period) -> &Tracks, name: &str, after: f64, until: f64) -> Series {
        let mut points = Vec::new();
        for (&start, period) in &self.periods {
            let track = tracks(period).get(name).into_iter().flatten();
            points.extend(track.map(|&Point(step, lag, slowest, rate)| {
                let time = start as f64 + f64::from(step) * self.step as f64;
                (
                    time,
                    thousandths(lag.into()),
                    slowest,
                    thousandths(rate.into()),
                )
            }));
        }
        points.retain(|point| point.0 > after && point.0 <= until);
        let name = name.to_owned();
        Series { name, points }
    }
}

/// A step keeps its highest lag, and its latest rate.
fn put(tracks: &mut Tracks, name: &str, new: Point) {
    let Some(points) = tracks.get_mut(name) else {
        tracks.insert(name.to_owned(), vec![new]);
        return;
    };
    match points.binary_search_by_key(&new.0, |point| point.0) {
        Ok(at) if points[at].1 > new.1 => points[at].3 = new.3,
        Ok(at) => points[at] = new,
        Err(at) => points.insert(at, new),
    }
}

/// Fewer digits make smaller objects.
fn rounded(figure: f64) -> f32 {
    thousandths(plausible(figure)) as f32
}

fn thousandths(figure: f64) -> f64 {
    (figure * 1000.0).round() / 1000.0
}
