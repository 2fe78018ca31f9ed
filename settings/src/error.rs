//! What is wrong with a file of settings, and where.

use std::fmt;

/// What is wrong with a file of settings, worded for the person who wrote it.
#[derive(Debug, Clone, thiserror::Error)]
#[error(transparent)]
pub struct SettingsError(Box<SettingsErrorCause>);

/// `origin` is a file's path, or the name of a variable.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum SettingsErrorCause {
    #[error("cannot read {origin}: {cause}")]
    Unreadable { origin: String, cause: String },
    #[error("{origin} is not UTF-8 text; save it as UTF-8")]
    FileNotText { origin: String },
    #[error("{origin} is not UTF-8 text")]
    VariableNotText { origin: String },
    #[error("{place}: {problem}")]
    Invalid { place: Place, problem: String },
}

#[derive(Debug, Clone)]
pub(crate) struct Place {
    pub origin: String,
    pub line: Option<usize>,
    pub key: Option<String>,
}

impl From<SettingsErrorCause> for SettingsError {
    fn from(fault: SettingsErrorCause) -> Self {
        Self(Box::new(fault))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin)?;
        if let Some(line) = self.line {
            write!(f, ", line {line}")?;
        }
        if let Some(key) = &self.key {
            write!(f, ", at `{key}`")?;
        }
        Ok(())
    }
}
