//! A job's features as a graph of steps.
//!
//! Two steps that compute the same thing from the same inputs are one step. A step comes after its
//! inputs, and its series is freed, or handed on to be changed in place, at its last use.

mod build;
mod definitions;
pub(crate) mod glob;
mod precision;
mod steps;

pub(crate) use build::{Builder, Feature, VocabularySizes};
pub(crate) use steps::{Action, Columns, Fingerprint, Graph, Step, StepId, column_named, read};
