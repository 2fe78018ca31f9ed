//! A place in a job's stream, to be saved with the model.
//!
//! It depends on the rows read and on nothing else, so it is the same on every rank. Stored, it is a
//! flat map of numbers and strings whose keys never vary, as checkpoint libraries prefer.

use std::collections::HashSet;
use std::sync::Arc;

use headrace_table::Position;
use serde::{Deserialize, Serialize};

use super::{BoundJob, Edge, Leg};

const FORMAT: u32 = 1;
/// Hex digits for each feature.
const DIGEST_WIDTH: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Stored", try_from = "serde_json::Value")]
pub struct Cursor {
    table: Arc<str>,
    shuffle_seed: Option<u64>,
    features: Arc<str>,
    /// Every range of rows read since the model's first row. Never empty.
    legs: Vec<Leg>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    table: Arc<str>,
    shuffle_seed: Option<u64>,
    /// For people to read. It repeats the end of `history`.
    position: Option<u64>,
    features: Arc<str>,
    history: String,
}

/// Why a job cannot go on from a cursor.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CursorMismatch {
    #[error(
        "the cursor is from another table ({saved}, not {given}); read that table, or start without the cursor"
    )]
    Table { saved: String, given: String },
    #[error(
        "the cursor was saved with {seed}, and another order would repeat and skip rows; give the job {seed}",
        seed = describe_seed(.saved)
    )]
    ShuffleSeed { saved: Option<u64> },
    #[error(
        "the job's features are not those that the cursor was saved with ({changes}); restore them, \
         or pass allow_feature_changes=True if the model can take the change",
        changes = describe_changes(.changed)
    )]
    Features { changed: Vec<String> },
}

fn describe_seed(seed: &Option<u64>) -> String {
    seed.map_or("no shuffle_seed".into(), |seed| {
        format!("shuffle_seed = {seed}")
    })
}

fn describe_changes(changed: &[String]) -> String {
    const SHOWN: usize = 10;
    match changed.len().min(SHOWN) {
        0 => "some were removed or moved".to_owned(),
        shown => format!("new or changed: {}", changed[..shown].join(", ")),
    }
}

// The hidden methods are for the loader, which is in another crate. Users only save and restore.
impl Cursor {
    /// The place before the job's first row.
    #[doc(hidden)]
    pub fn before(job: &BoundJob, from: Edge) -> Self {
        let digests = job.plan.feature_digests().into_iter();
        Self {
            table: job.spec.table_id.as_str().into(),
            shuffle_seed: job.job.shuffle_seed,
            features: digests
                .map(|(_, digest)| format!("{digest:08x}"))
                .collect::<String>()
                .into(),
            legs: vec![Leg {
                job: hex::encode(&job.spec.digest),
                from,
                last: None,
            }],
        }
    }

    /// The last row read, if any has been.
    pub fn position(&self) -> Option<u64> {
        self.legs.last()?.last.map(|position| position.0)
    }

    #[doc(hidden)]
    pub fn table_id(&self) -> &str {
        &self.table
    }

    #[doc(hidden)]
    pub fn shuffle_seed(&self) -> Option<u64> {
        self.shuffle_seed
    }

    #[doc(hidden)]
    pub fn legs(&self) -> &[Leg] {
        &self.legs
    }

    /// Where a resume begins.
    #[doc(hidden)]
    pub fn next_edge(&self) -> Edge {
        let leg = self.legs.last().expect("a cursor has a leg");
        leg.last.map_or(leg.from, Edge::After)
    }

    /// Moves on to `last`, a row of the leg that begins at `start`. In a replay, `replayed` has the
    /// mark's legs up to and including that one.
    #[doc(hidden)]
    pub fn advance(&mut self, start: &Self, replayed: Option<&[Leg]>, last: Position) {
        // A step of a replay can pass over whole legs, which only the mark's own history has.
        if let Some(history) = replayed {
            history.clone_into(&mut self.legs);
        }
        let leg = &start.legs[0];
        self.legs.retain(|leg| leg.last.is_some());
        match self.legs.last_mut() {
            Some(current) if current.job == leg.job || replayed.is_some() => {
                current.last = Some(last)
            }
            _ => self.legs.push(Leg {
                last: Some(last),
                ..leg.clone()
            }),
        }
        self.features = start.features.clone();
    }

    /// Refuses a job that would not go on from here with the same order and the same features.
    #[doc(hidden)]
    pub fn check(&self, job: &BoundJob, allow_feature_changes: bool) -> Result<(), CursorMismatch> {
        let now = Self::before(job, self.next_edge());
        if self.table != now.table {
            return Err(CursorMismatch::Table {
                saved: self.table.to_string(),
                given: now.table.to_string(),
            });
        }
        if self.shuffle_seed != now.shuffle_seed {
            return Err(CursorMismatch::ShuffleSeed {
                saved: self.shuffle_seed,
            });
        }
        if self.features != now.features && !allow_feature_changes {
            return Err(CursorMismatch::Features {
                changed: self.changed_features(job, &now),
            });
        }
        Ok(())
    }

    /// The features of `job` that the cursor was not saved with.
    fn changed_features(&self, job: &BoundJob, now: &Cursor) -> Vec<String> {
        let saved: HashSet<_> = self.features.as_bytes().chunks(DIGEST_WIDTH).collect();
        let features = job
            .plan
            .feature_digests()
            .into_iter()
            .zip(now.features.as_bytes().chunks(DIGEST_WIDTH));
        let changed = features.filter(|(_, digest)| !saved.contains(digest));
        changed.map(|((name, _), _)| name).collect()
    }
}

impl From<Cursor> for Stored {
    fn from(cursor: Cursor) -> Self {
        Self {
            format: FORMAT,
            position: cursor.position(),
            history: serde_json::to_string(&cursor.legs).expect("legs are valid JSON"),
            table: cursor.table,
            shuffle_seed: cursor.shuffle_seed,
            features: cursor.features,
        }
    }
}

impl TryFrom<serde_json::Value> for Cursor {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        if let Some(format) = value["format"]
            .as_u64()
            .filter(|&format| format > FORMAT.into())
        {
            return Err(format!(
                "the cursor has format {format}, but this Headrace reads up to {FORMAT}; upgrade it"
            ));
        }
        let not_one = |cause: &dyn std::fmt::Display| {
            format!(
                "this is not a cursor ({cause}); pass what state_dict() or batch.cursor gave, unchanged"
            )
        };
        let stored: Stored = serde_json::from_value(value).map_err(|error| not_one(&error))?;
        let cursor = Self {
            legs: serde_json::from_str(&stored.history).map_err(|error| not_one(&error))?,
            table: stored.table,
            shuffle_seed: stored.shuffle_seed,
            features: stored.features,
        };
        if cursor.legs.is_empty() || cursor.position() != stored.position {
            return Err(not_one(&"its position and history disagree"));
        }
        Ok(cursor)
    }
}
