//! The part of the work that falls to one compactor.
//!
//! Shares only spare compactors from doing the same work. Two that overlap, as they do around
//! every rebalance, are kept apart by the table.

use std::collections::BTreeSet;
use std::num::NonZero;

use crate::kafka::is_source_of;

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

    pub fn has_some_of(&self, topic: &str) -> bool {
        match self {
            Self::All => true,
            Self::Part { sources, .. } => sources.iter().any(|s| is_source_of(topic, s)),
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
