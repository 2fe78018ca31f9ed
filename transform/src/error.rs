//! What can go wrong, sorted by what the caller should do next.

use headrace_settings::{SettingsError, closest};

/// A job that cannot run as written. Found before any row is read; the user must edit the job.
#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error(transparent)]
    Syntax(#[from] SettingsError),
    #[error("{origin}: {key}: {problem}")]
    Invalid {
        origin: String,
        key: String,
        problem: String,
    },
}

/// A failure while running a plan. The same input fails the same way, so a retry cannot help.
#[derive(Debug, thiserror::Error)]
pub enum TransformError {
    /// A row holds a value that the job cannot compute with.
    #[error("{0}")]
    Value(String),
    /// The rows given do not have the columns that the plan was bound to.
    #[error("{0}")]
    Input(String),
    /// Encoded tensors are damaged, or were made for another layout or by a newer version.
    #[error("cannot read a worker's tensors: {0}")]
    Wire(String),
}

impl From<arrow_schema::ArrowError> for TransformError {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::Input(error.to_string())
    }
}

/// Says that `name` is not among `known`, with the near miss or else some names to choose from.
pub(crate) fn unknown_name(what: &str, name: &str, known: &[&str]) -> String {
    const SHOWN: usize = 12;
    let remedy = match closest(name, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if known.is_empty() => "there are none".to_owned(),
        None if known.len() <= SHOWN => format!("choose from {}", known.join(", ")),
        None => format!(
            "choose from {} and {} more",
            known[..SHOWN].join(", "),
            known.len() - SHOWN
        ),
    };
    format!("no {what} is named `{name}`; {remedy}")
}
