//! What a profile says. A figure is `None` where it does not apply, or there was nothing to measure.

use headrace_table::Timestamp;
use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Section {
    Labels,
    Dense,
    Sparse,
}

#[derive(Clone, Debug, Serialize)]
pub struct FeatureProfile {
    pub name: String,
    pub section: Section,
    pub buckets: Option<u64>,
    /// Of all the rows. Its `drift` compares `after` with `before`.
    #[serde(flatten)]
    pub whole: Summary,
    /// The reference's rows or, without one, the earlier half.
    pub before: Summary,
    /// All the rows or, without a reference, the later half.
    pub after: Summary,
    pub histogram: Option<Histogram>,
    /// In order. Rows with no time come last.
    pub periods: Vec<PeriodSummary>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PeriodSummary {
    #[serde(serialize_with = "as_text")]
    pub start: Option<Timestamp>,
    /// Its `drift` compares it with the reference or, without one, with the period before.
    #[serde(flatten)]
    pub summary: Summary,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    pub rows: u64,
    /// The share of rows with no id, or no finite number.
    pub null_share: Option<f64>,
    pub quantiles: Option<Quantiles>,
    pub distinct_ids: Option<u64>,
    pub list_lengths: Option<Quantiles>,
    /// The share of the ids given to `vocabulary` that it does not have, repeats included.
    pub oov_rate: Option<f64>,
    /// The share of the distinct ids given to `hash` or `modulo` that have another in their bucket.
    pub collision_rate: Option<f64>,
    /// From 0, no difference beyond chance, to 1, nothing in common.
    pub drift: Option<f64>,
}

/// The mean and the ends are exact.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Quantiles {
    pub mean: f64,
    pub min: f32,
    pub p1: f32,
    pub p25: f32,
    pub p50: f32,
    pub p75: f32,
    pub p99: f32,
    pub max: f32,
}

/// The shares of `before` and `after` in equal bins. The end bins also hold all that lies beyond them.
#[derive(Clone, Debug, Serialize)]
pub struct Histogram {
    pub of_lengths: bool,
    pub from: f64,
    pub to: f64,
    pub before: Vec<f32>,
    pub after: Vec<f32>,
}

fn as_text<S: Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.to_string()).serialize(serializer)
}
