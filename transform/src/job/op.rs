//! Operators as they are written in a job.
//!
//! An operator's JSON form goes into the feature digests that cursors keep. A new field must
//! therefore be left out of it when unset, and no field may be renamed or moved.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Buckets, Literal, Names, Number, Salt};

/// The longest list that a table holds, and so the most that a size need be.
const MAX_ITEMS: usize = 65_536;

/// The most dense columns that one operator makes: 1 GiB for a full block.
pub(crate) const MAX_WIDTH: usize = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(
    tag = "op",
    rename_all = "snake_case",
    deny_unknown_fields,
    expecting = r#"an operator, such as { op = "log1p" }"#
)]
pub(crate) enum Op {
    FillNull {
        value: Literal,
    },
    Clamp {
        min: Option<Number>,
        max: Option<Number>,
    },
    Log1p {},
    Log {
        offset: Option<Number>,
    },
    Logit {
        eps: Option<Number>,
    },
    BoxCox {
        lambda: Number,
        offset: Option<Number>,
    },
    Normalize {
        mean: Option<Number>,
        std: Option<Number>,
    },
    OneHot {
        size: Option<usize>,
    },
    Hour {
        zone: Option<String>,
    },
    Weekday {
        zone: Option<String>,
    },
    Length {},
    FixedLength {
        n: usize,
    },
    First {
        n: usize,
    },
    Last {
        n: usize,
    },
    Hash {
        buckets: Buckets,
        #[serde(default)]
        salt: Salt,
    },
    Modulo {
        buckets: Buckets,
    },
    Bucketize {
        borders: Option<Vec<Number>>,
        quantiles: Option<usize>,
    },
    MapId {
        map: BTreeMap<String, i64>,
        default: Option<i64>,
    },
    Enumerate {},
    Ngram {
        n: usize,
    },
    Cross {
        with: Names,
    },
    Intersect {
        with: String,
    },
    Overlap {
        with: String,
        #[serde(default)]
        score: Score,
    },
    Weights {
        from: String,
    },
    Vocabulary {
        min_count: Option<u64>,
        max_size: Option<u32>,
        oov_buckets: Option<u32>,
    },
}

/// How `overlap` compares two lists' distinct ids.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Score {
    #[default]
    Count,
    Any,
    Jaccard,
    Cosine,
}

impl Op {
    /// The other features that the operator reads.
    pub fn operands(&self) -> &[String] {
        match self {
            Self::Cross { with } => &with.0,
            Self::Intersect { with } | Self::Overlap { with, .. } => std::slice::from_ref(with),
            Self::Weights { from } => std::slice::from_ref(from),
            _ => &[],
        }
    }

    /// The operator as it applies to `columns[index]` alone.
    pub fn for_column(&self, columns: &[String], index: usize) -> Result<Self, String> {
        let mut op = self.clone();
        if let Self::Hash { buckets, .. } | Self::Modulo { buckets } = &mut op {
            *buckets = Buckets::All(buckets.of(columns, index)?);
        }
        Ok(op)
    }

    pub fn name(&self) -> String {
        self.to_json()["op"].as_str().unwrap_or_default().to_owned()
    }

    fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).expect("an operator has only string keys")
    }

    /// What the operator computes, as text: unset fields and the names of operands are left out.
    pub fn canonical(&self) -> String {
        let mut json = self.to_json();
        if let Some(fields) = json.as_object_mut() {
            fields.retain(|key, value| !value.is_null() && key != "with" && key != "from");
        }
        json.to_string()
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let size = |key: &str, value: usize, least: usize| {
            let problem = format!("`{key}` is {value}; use {least} to {MAX_ITEMS}");
            require((least..=MAX_ITEMS).contains(&value), &problem)
        };
        match self {
            Self::Clamp {
                min: None,
                max: None,
            } => Err("give `min`, `max` or both".into()),
            Self::Clamp {
                min: Some(min),
                max: Some(max),
            } => require(min.get() <= max.get(), "`min` is above `max`; swap them"),
            Self::Logit { eps: Some(eps) } => require(
                (0.0..0.5).contains(&eps.get()),
                "`eps` must be at least 0 and below 0.5",
            ),
            Self::Normalize { mean, std } => {
                let problem = "give both `mean` and `std`, or neither and run `headrace fit`";
                require(mean.is_some() == std.is_some(), problem)?;
                require(
                    std.is_none_or(|std| std.get() > 0.0),
                    "`std` must be above 0",
                )
            }
            Self::OneHot { size: Some(n) } | Self::FixedLength { n } => require(
                (1..=MAX_WIDTH).contains(n),
                &format!("this makes {n} dense columns; use 1 to {MAX_WIDTH}"),
            ),
            Self::Ngram { n } => size("n", *n, 1),
            Self::First { n } | Self::Last { n } => require(*n > 0, "`n` must be 1 or more"),
            Self::Hash { buckets, .. } | Self::Modulo { buckets } => {
                let valid = |count: &u64| (1..=i64::MAX as u64).contains(count);
                require(
                    buckets.counts().iter().all(valid),
                    "`buckets` must be from 1 to 2^63 - 1",
                )
            }
            Self::Bucketize {
                borders: Some(borders),
                quantiles: None,
            } => {
                size("the number of borders", borders.len(), 1)?;
                let sorted = borders.is_sorted_by_key(|border| border.get());
                require(
                    sorted,
                    "`borders` are out of order; sort them from low to high",
                )
            }
            Self::Bucketize {
                borders: None,
                quantiles: Some(n),
            } => size("quantiles", *n, 2),
            Self::Bucketize { .. } => {
                Err("give either `borders`, or `quantiles` and run `headrace fit`".into())
            }
            Self::Cross { with } => require(!with.0.is_empty(), "name a feature in `with`"),
            Self::Vocabulary {
                max_size: Some(0), ..
            } => Err("`max_size` must be 1 or more".into()),
            _ => Ok(()),
        }
    }
}

fn require(holds: bool, problem: &str) -> Result<(), String> {
    if holds {
        Ok(())
    } else {
        Err(problem.to_owned())
    }
}
