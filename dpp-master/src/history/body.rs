//! The body of `GET /v1/history`. `docs/status.md` describes each field.
//!
//! Times are seconds since the Unix epoch.

use serde::{Deserialize, Serialize};

use crate::Stage;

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
    pub points: Vec<(f64, f64, Option<Stage>, f64)>,
}

/// A stretch of time in which a problem failed the check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    pub kind: String,
    pub job: Option<String>,
    /// As it read at the highest lag of a breach, and otherwise last.
    pub message: String,
    pub since: f64,
    /// When it was last seen.
    pub until: f64,
    pub ongoing: bool,
    /// How often it began. A problem that returns within a minute goes on with its episode.
    pub times: u32,
    /// Only for a breach.
    pub peak_lag_seconds: Option<f64>,
}
