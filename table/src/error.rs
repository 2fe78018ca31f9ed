//! What can go wrong, sorted by what the caller should do next.

pub type Result<T, E = TableError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum TableError {
    /// Fix the config, the schema or the arguments.
    #[error("{0}")]
    Invalid(String),

    #[error("there is no table in {store}; run `headrace init` to create it")]
    NoTable { store: String },

    #[error("{store} already holds a table; choose another `store` for a new one")]
    TableExists { store: String },

    /// The key file is missing, unreadable or belongs to another table.
    #[error("{0}")]
    Keys(String),

    /// The commit did not happen and never will. Read the table's progress again and redo the work.
    #[error("the commit was refused: {0}")]
    Conflict(String),

    /// Try again. A write that ends this way may still have landed.
    #[error("cannot {action} {path}: {cause}")]
    Store {
        action: &'static str,
        path: String,
        cause: Box<object_store::Error>,
    },

    #[error("{path} is damaged: {reason}; restore it from a backup")]
    Damaged { path: String, reason: String },

    #[error("{what} has format {found}, but this Headrace reads up to {supported}; upgrade it")]
    NewerFormat {
        what: String,
        found: u32,
        supported: u32,
    },
}

impl TableError {
    /// Whether the same call may succeed later.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Store { .. })
    }

    pub(crate) fn damaged(path: impl ToString, reason: impl ToString) -> Self {
        Self::Damaged {
            path: path.to_string(),
            reason: reason.to_string(),
        }
    }

    pub(crate) fn check_format(what: impl ToString, found: u32, supported: u32) -> Result<()> {
        if found <= supported {
            return Ok(());
        }
        Err(Self::NewerFormat {
            what: what.to_string(),
            found,
            supported,
        })
    }
}
