//! Who may call what: roles, the routes that each opens, and the tokens that carry them.

mod routes;
mod tokens;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::routes::{Need, need_of};
pub use self::tokens::Tokens;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Send events and outcomes
    Produce,
    /// Read rows, and mark models
    Train,
    /// Lease splits from the master
    Worker,
    /// Read the status and the metrics
    Observe,
    /// All of these, and remove jobs and nodes from the status
    Admin,
}

/// Whether the caller could fetch rows from this process, and so may be shown values. The gate adds
/// it to every request that it admits.
#[derive(Clone, Copy)]
pub struct MayReadRows(pub bool);

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Produce => "produce",
            Self::Train => "train",
            Self::Worker => "worker",
            Self::Observe => "observe",
            Self::Admin => "admin",
        })
    }
}
