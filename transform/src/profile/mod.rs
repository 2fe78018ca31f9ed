//! Statistics of a job's labels and features, and how far they have drifted. `docs/drift.md` defines
//! each figure.
//!
//! Every statistic comes from a sketch of bounded size, which is exact for up to 16,384 values. Where
//! all features' and periods' sketches would not fit in memory, the [`Profiler`] asks for more passes.
//! Results depend on the job and the rows alone.

mod distinct;
mod feature;
mod frequencies;
mod numbers;
mod period;
mod profiler;
mod sketch;
mod summary;
mod tracker;

pub use period::Period;
pub use profiler::{Pass, Profiler, Request};
pub use summary::{FeatureProfile, Histogram, PeriodSummary, Quantiles, Section, Summary};

/// How many values, ids or buckets a sketch keeps. It gives errors of under 1%.
const SAMPLE_SIZE: usize = 1 << 14;
