//! What can go wrong, sorted by what the caller should do next.

use crate::{BlockId, Position};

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

    /// Try again. The commit may or may not have landed.
    #[error("the log was trimmed past {path} while this process was writing it")]
    Overtaken { path: String },

    /// Retention has removed what was asked for.
    #[error(
        "the rows asked for have expired: retention has removed those before position {oldest}. \
         Start at that position or later, without the cursor if there is one"
    )]
    Expired { oldest: Position },

    /// The block is no longer as it was listed. [`Table::current`](crate::Table::current) says
    /// what it is now.
    #[error(
        "rows were erased from block {block}, or amended, while it was being read; read it again"
    )]
    Erased { block: BlockId },

    /// A derived column was asked for before it was filled.
    #[error("the columns of `{section}` are not derived for all the rows yet: {cause}")]
    Underived { section: String, cause: String },

    #[error(
        "{path} is damaged: {reason}; restore it from a backup{}",
        last_resort(path)
    )]
    Damaged { path: String, reason: String },

    /// Work on the whole table went around damaged data files, and is done for all the others.
    #[error(
        "these files were left out:\n{}",
        Vec::from_iter(damage.iter().map(ToString::to_string)).join("\n")
    )]
    LeftOut {
        rows_erased: u64,
        files_rewritten: usize,
        damage: Vec<TableError>,
    },

    #[error("{what} has format {found}, but this Headrace reads up to {supported}; upgrade it")]
    NewerFormat {
        what: String,
        found: u32,
        supported: u32,
    },
}

fn last_resort(path: &str) -> &'static str {
    match path.ends_with(".parquet") {
        true => ", or give up its unreadable rows with `headrace write-off FILE`",
        false => "",
    }
}

impl TableError {
    /// Whether the same call may succeed later.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Store { .. } | Self::Overtaken { .. })
    }

    pub(crate) fn damaged(path: impl ToString, reason: impl ToString) -> Self {
        Self::Damaged {
            path: path.to_string(),
            reason: reason.to_string(),
        }
    }

    pub(crate) fn cannot_encode(cause: impl std::fmt::Display) -> Self {
        Self::Invalid(format!("cannot encode the rows: {cause}"))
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
