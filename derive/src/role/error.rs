//! What can keep a section from being filled, sorted by what the deriver does next.

use headrace_table::stages::Fault;
use headrace_table::{TableError, Timestamp};

use crate::engine::EngineError;

pub(super) type Result<T, E = DeriveError> = std::result::Result<T, E>;

/// None holds a row's values.
#[derive(Debug, thiserror::Error)]
pub enum DeriveError {
    #[error(transparent)]
    Table(#[from] TableError),
    #[error(transparent)]
    State(#[from] EngineError),
    /// A lookup's source cannot be opened or read.
    #[error("{0}")]
    SourceUnavailable(String),
    /// A lookup's source no longer fits its definition.
    #[error("{0}")]
    SourceChanged(String),
    /// The state's folder or key is gone, so it must be built again.
    #[error("the derive state is gone, since {0}")]
    StateGone(&'static str),
    /// Catching up ended with rows that are not filled.
    #[error("{0}")]
    Incomplete(String),
}

impl DeriveError {
    /// Whether another process has changed the table, so that the step only needs taking again.
    pub(super) fn is_race(&self) -> bool {
        use TableError::{Conflict, Erased, Expired};
        matches!(
            self,
            Self::Table(Conflict(_) | Erased { .. } | Expired { .. })
        )
    }

    /// Whether the state cannot be used until it is opened again.
    pub(super) fn closes_state(&self) -> bool {
        self.loses_state()
            || matches!(
                self,
                Self::State(EngineError::Disk { .. } | EngineError::InUse { .. })
            )
    }

    /// Whether the state must be built again from the table.
    pub(super) fn loses_state(&self) -> bool {
        matches!(
            self,
            Self::State(EngineError::Damaged { .. }) | Self::StateGone(_)
        )
    }

    pub(super) fn to_fault(&self, section: &str, since: Timestamp) -> Fault {
        let (kind, what, remedy) = match self {
            Self::SourceUnavailable(_) => (
                "side_table_unavailable",
                "cannot read its side table",
                "Bring that table back, or correct the lookup's `table` in the config. Rows wait \
                 for it, and none gets nulls instead."
                    .to_owned(),
            ),
            Self::SourceChanged(_) => (
                "side_table_changed",
                "no longer fits its side table",
                format!(
                    "Point the lookup's `table` at the table that it was made from, or compute it \
                     again with `headrace derive --rebuild {section}`."
                ),
            ),
            Self::Table(TableError::Invalid(_)) | Self::State(EngineError::TooLarge { .. }) => (
                "derive_failed",
                "cannot be derived",
                format!(
                    "Mend that, or change the section and run `headrace derive --rebuild {section}`."
                ),
            ),
            _ => (
                "derive_failed",
                "cannot be derived",
                "Mend that; the deriver keeps trying, and no row is lost.".to_owned(),
            ),
        };
        Fault {
            kind: kind.into(),
            message: format!("The section `{section}` {what}: {self}."),
            remedy,
            since,
        }
    }
}
