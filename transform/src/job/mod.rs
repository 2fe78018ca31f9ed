//! The job spec: what a user writes in `job.toml`.
//!
//! Parsing checks all that can be checked without a table. Columns and types are checked by
//! [`Plan::bind`](crate::Plan::bind). A job survives a trip through JSON unchanged, but for
//! `max_idle`.

mod bound;

use std::collections::BTreeMap;

use headrace_settings::{Span, parse_json, parse_toml};
use serde::{Deserialize, Serialize};

pub use bound::Bound;

use crate::JobError;
use crate::literal::{self, Names, Salt};
use crate::ops::{Op, Signature};

/// More rows than this in one batch would overflow 32-bit lengths long before memory ran out.
const MAX_BATCH_SIZE: usize = 1 << 24;

/// Which rows a trainer reads, and the features it wants from them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Job {
    /// A label for status and lineage; it affects no row.
    #[serde(default = "default_name")]
    pub name: String,
    /// Rows per rank.
    #[serde(default = "default_batch_size")]
    pub batch_size: usize,
    #[serde(default)]
    pub follow: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Bound>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Bound>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    #[serde(default, deserialize_with = "literal::optional_seed")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shuffle_seed: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_wait: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freshness_sla: Option<Span>,
    /// Only the master needs it, and the loader tells it apart from the job. Left out of the JSON,
    /// it cannot make a worker or a stored job unreadable to a version that lacks the key.
    #[serde(skip_serializing)]
    pub max_idle: Option<Span>,
    #[serde(default)]
    pub id_type: IdType,
    #[serde(default)]
    pub(crate) passthrough: Names,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sample: Option<Sample>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) downsample: Option<Downsample>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) split: Option<HoldoutSplit>,
    #[serde(default, deserialize_with = "literal::tables")]
    pub(crate) features: Vec<Group>,
    #[serde(default, deserialize_with = "literal::tables")]
    pub(crate) labels: Vec<Group>,
    #[serde(default, deserialize_with = "literal::tables")]
    pub(crate) dense: Vec<Group>,
    #[serde(default, deserialize_with = "literal::tables")]
    pub(crate) sparse: Vec<Group>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) artifact: Option<PinnedArtifact>,
    /// In a recipe's job: the user's own operators, as the trainer had them.
    #[serde(skip)]
    pub(crate) calls: Vec<Signature>,
    /// Where the job came from, for errors.
    #[serde(skip, default = "default_name")]
    origin: String,
}

fn default_name() -> String {
    "job".to_owned()
}

fn default_batch_size() -> usize {
    8192
}

/// The type of `batch.values`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IdType {
    Int32,
    #[default]
    Int64,
}

/// One `[[features]]`, `[[labels]]`, `[[dense]]` or `[[sparse]]` entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `columns` or `expr`")]
pub(crate) struct Group {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default)]
    pub columns: Names,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expr: Option<String>,
    #[serde(default, deserialize_with = "literal::tables")]
    pub ops: Vec<Op>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// Left out of the JSON when false, so that versions that lack the key can run the job.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { rate = 0.1 }")]
pub(crate) struct Sample {
    pub rate: f64,
    #[serde(default)]
    pub seed: Salt,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { rate = 0.1 }")]
pub(crate) struct Downsample {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    pub rate: f64,
    #[serde(default)]
    pub seed: Salt,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as { key = 'user', holdout = 0.1, part = 'train' }"
)]
pub(crate) struct HoldoutSplit {
    pub key: String,
    pub holdout: f64,
    pub part: SplitPart,
    #[serde(default)]
    pub seed: Salt,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum SplitPart {
    Train,
    Holdout,
}

/// The `[artifact]` section, which `headrace fit` writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PinnedArtifact {
    pub hash: String,
    /// Each vocabulary's number of ids, out-of-vocabulary buckets included.
    #[serde(default)]
    pub sizes: BTreeMap<String, u64>,
}

/// The four kinds of group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Section {
    Features,
    Labels,
    Dense,
    Sparse,
}

impl Section {
    pub fn key(self) -> &'static str {
        match self {
            Self::Features => "features",
            Self::Labels => "labels",
            Self::Dense => "dense",
            Self::Sparse => "sparse",
        }
    }
}

impl Job {
    /// Parses a job file's text. `origin` names the file in errors.
    pub fn from_toml(text: &str, origin: &str) -> Result<Self, JobError> {
        parse_toml::<Self>(text, origin)?.checked(origin)
    }

    /// Parses the same keys from JSON.
    pub fn from_json(text: &str, origin: &str) -> Result<Self, JobError> {
        parse_json::<Self>(text, origin)?.checked(origin)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a job has only string keys")
    }

    /// The file that the job came from, as given when it was parsed.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The hash of the fitted artifact that the job pins: 64 lower-case hex digits.
    pub fn artifact(&self) -> Option<&str> {
        self.artifact.as_ref().map(|pin| pin.hash.as_str())
    }

    /// The number of ids in each vocabulary of that artifact.
    pub fn vocabulary_sizes(&self) -> BTreeMap<String, u64> {
        self.artifact
            .as_ref()
            .map(|pin| pin.sizes.clone())
            .unwrap_or_default()
    }

    /// Every group with its key, such as `dense[0]`.
    pub(crate) fn groups(&self) -> impl Iterator<Item = (Section, String, &Group)> {
        [
            (Section::Labels, &self.labels),
            (Section::Dense, &self.dense),
            (Section::Sparse, &self.sparse),
            (Section::Features, &self.features),
        ]
        .into_iter()
        .flat_map(|(section, groups)| {
            let keyed = move |(i, group)| (section, format!("{}[{i}]", section.key()), group);
            groups.iter().enumerate().map(keyed)
        })
    }

    pub(crate) fn error(&self, key: impl Into<String>, problem: impl Into<String>) -> JobError {
        JobError::Invalid {
            origin: self.origin.clone(),
            key: key.into(),
            problem: problem.into(),
        }
    }

    fn checked(mut self, origin: &str) -> Result<Self, JobError> {
        origin.clone_into(&mut self.origin);
        self.check()?;
        Ok(self)
    }

    pub(crate) fn check(&self) -> Result<(), JobError> {
        if self.name.is_empty() || self.name.len() > 200 || self.name.contains(char::is_control) {
            return Err(self.error("name", "use 1 to 200 bytes, with no control characters"));
        }
        if !(1..=MAX_BATCH_SIZE).contains(&self.batch_size) {
            let problem = format!("use a number of rows from 1 to {MAX_BATCH_SIZE}");
            return Err(self.error("batch_size", problem));
        }
        if self.max_idle.is_some_and(|idle| idle.0.is_zero()) {
            return Err(self.error("max_idle", "use a time above zero, such as \"5m\""));
        }
        let backwards = match (self.start, self.end) {
            (Some(Bound::Position(start)), Some(Bound::Position(end))) => end < start,
            (Some(Bound::Time(start)), Some(Bound::Time(end))) => end < start,
            _ => false,
        };
        if backwards {
            return Err(self.error("end", "it comes before `start`; swap them"));
        }
        let shares = [
            ("sample.rate", self.sample.map(|s| s.rate)),
            ("downsample.rate", self.downsample.as_ref().map(|s| s.rate)),
            ("split.holdout", self.split.as_ref().map(|s| s.holdout)),
        ];
        for (key, share) in shares {
            if share.is_some_and(|share| !(share > 0.0 && share <= 1.0)) {
                return Err(self.error(key, "use a share above 0 and at most 1, such as 0.1"));
            }
        }
        let is_hash = |hash: &str| {
            hash.len() == 64 && hash.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
        };
        if self.artifact().is_some_and(|hash| !is_hash(hash)) {
            let problem = "expected the 64 hex digits that `headrace fit` gave";
            return Err(self.error("artifact.hash", problem));
        }
        for (section, key, group) in self.groups() {
            group.check(section).map_err(|p| self.error(&key, p))?;
            for (i, op) in group.ops.iter().enumerate() {
                op.check()
                    .map_err(|p| self.error(format!("{key}.ops[{i}]"), p))?;
            }
        }
        Ok(())
    }
}

impl Group {
    fn check(&self, section: Section) -> Result<(), &'static str> {
        match (&self.expr, self.columns.0.is_empty()) {
            (None, true) => Err("give `columns`, or a `name` and an `expr`"),
            (Some(_), false) => Err("give `columns` or `expr`, not both"),
            (Some(_), true) if self.name.is_none() => Err("an `expr` needs a `name`; add one"),
            _ if section == Section::Features && self.name.is_none() => {
                Err("add a `name` for other groups to refer to")
            }
            _ if self.name.as_deref() == Some("") => Err("`name` is empty; give one or remove it"),
            _ if section != Section::Sparse && self.table.is_some() => {
                Err("only [[sparse]] features have an embedding `table`; remove it")
            }
            _ if section != Section::Sparse && self.shared => {
                Err("only [[sparse]] features can be `shared`; remove it")
            }
            _ => Ok(()),
        }
    }
}
