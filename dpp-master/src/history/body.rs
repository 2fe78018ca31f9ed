//! The body of `GET /v1/history`. `docs/status.md` describes each field.
//!
//! Times are seconds since the Unix epoch.

use serde::Serialize;

use crate::{Episode, PipelineStage};

/// How far back the history reaches.
pub const DAY_SECONDS: f64 = 24.0 * 3600.0;

#[derive(Clone, Debug, Default, Serialize)]
pub struct History {
    pub time: f64,
    /// How long each point of a series stands for.
    pub step_seconds: f64,
    /// Those that were in use, in the order that rows pass them.
    pub stages: Vec<Series>,
    /// The most pressing first.
    pub jobs: Vec<Series>,
    pub jobs_left_out: usize,
    /// Their points have no stage and no rate.
    pub models: Vec<Series>,
    /// The start of each minute in which rows were rejected, and how many were. Oldest first.
    pub rejected: Vec<(f64, u64)>,
    /// The whole day's: those that go on, then the others, the latest first.
    pub problems: Vec<Episode>,
    /// Why some of the history is missing, or is not being stored.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Series {
    pub name: String,
    /// A step's start, its highest lag, the slowest stage at that lag, and its rows a second.
    /// Oldest first. A step that no master saw has no point.
    pub points: Vec<(f64, f64, Option<PipelineStage>, f64)>,
}
