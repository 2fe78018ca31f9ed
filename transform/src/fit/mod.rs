//! Fitting: the vocabularies, means and quantile borders that a job learns from the table.
//!
//! Results depend on the job and the rows alone, and never on the memory allowed: where one pass over
//! the rows would need too much, the [`Fitter`] asks for more passes.

mod artifact;
mod columns;
mod earlier;
mod fitter;
mod learner;
mod load;
mod moments;
mod notes;
mod pin;
mod quantiles;
mod request;
mod vocabulary;

pub use artifact::Artifact;
pub(crate) use artifact::Fitted;
pub use fitter::Fitter;
pub(crate) use load::{NamedResult, Results, check_pin};
pub(crate) use notes::generation;
pub use vocabulary::Growth;
