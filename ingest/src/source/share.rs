//! A compactor's *share*: the partitions, and the shards of the join, that it works on.
//!
//! Shares only spare compactors from doing the same work. They overlap around every rebalance, which
//! is safe because the table refuses a second commit of the same records.

use std::collections::BTreeSet;
use std::num::NonZero;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Share {
    /// Partitions that are added later included.
    All,
    Part {
        sources: BTreeSet<String>,
        /// The join's shards whose entries lie in those sources.
        shards: Vec<u16>,
    },
}

impl Share {
    pub const NONE: Self = Self::Part {
        sources: BTreeSet::new(),
        shards: Vec::new(),
    };

    pub fn has(&self, source: &str) -> bool {
        match self {
            Self::All => true,
            Self::Part { sources, .. } => sources.contains(source),
        }
    }

    /// Whether it has any source whose name passes `is_wanted`.
    pub fn has_any(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        match self {
            Self::All => true,
            Self::Part { sources, .. } => sources.iter().any(|name| is_wanted(name)),
        }
    }

    pub fn shards(&self, of: NonZero<u8>) -> Vec<u16> {
        match self {
            Self::All => (0..of.get().into()).collect(),
            Self::Part { shards, .. } => shards.clone(),
        }
    }
}

impl std::fmt::Display for Share {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::All => f.write_str("every partition"),
            Self::Part { sources, .. } if sources.is_empty() => f.write_str("no partition"),
            Self::Part { sources, .. } => {
                f.write_str(&Vec::from_iter(sources.iter().cloned()).join(", "))
            }
        }
    }
}
