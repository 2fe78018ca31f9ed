//! `map_id` and `vocabulary`: ids looked up in a table that is written in the job, or fitted.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::checks::{require, require_ids};
use crate::ops::effect::{Effect, Instruction};
use crate::ops::fast_path::{Binding, FastPath, Kernel};
use crate::ops::hash::{Modulus, mix};
use crate::series::{Series, Values};
use crate::simd;
use crate::types::{Kind, Type};

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MapId {
    map: BTreeMap<String, i64>,
    default: Option<i64>,
}

impl FastPath for MapId {
    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        require_ids(input)?;
        let buckets = (self.map.values().chain(&self.default)).try_fold(1u64, |buckets, &id| {
            Some(buckets.max(u64::try_from(id).ok()? + 1))
        });
        let map = IdMap::written(&self.map, self.default, input.kind)?;
        Ok(map.into_kernel().giving(input.ids(buckets)))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Vocabulary {
    pub min_count: Option<u64>,
    pub max_size: Option<u32>,
    pub oov_buckets: Option<u32>,
}

impl FastPath for Vocabulary {
    fn check(&self) -> Result<(), String> {
        require(self.max_size != Some(0), "`max_size` must be 1 or more")
    }

    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        require_ids(input)?;
        Ok(Binding::unfitted(input.ids(None)))
    }
}

/// Gives each 64-bit id another.
#[derive(Debug)]
pub(crate) struct IdMap {
    known: Arc<HashMap<i64, i64>>,
    unknown: Unknown,
}

#[derive(Clone, Copy, Debug)]
enum Unknown {
    Null,
    Is(i64),
    Hashed(Modulus),
}

impl IdMap {
    /// A `map_id` table, whose keys are text even for integer ids.
    fn written(
        map: &BTreeMap<String, i64>,
        default: Option<i64>,
        kind: Kind,
    ) -> Result<Self, String> {
        let id = |key: &str| match (kind, key) {
            (Kind::Text, _) => Some(xxh3_64(key.as_bytes()) as i64),
            (Kind::UInt64, _) => key.parse::<u64>().ok().map(|id| id as i64),
            (Kind::Bool, "true" | "false") => Some((key == "true").into()),
            _ => key.parse().ok(),
        };
        let entry = |(key, to): (&String, &i64)| match id(key) {
            Some(id) => Ok((id, *to)),
            None => Err(format!(
                "the key `{key}` of `map` is not a valid {}; use the feature's own ids",
                kind.name()
            )),
        };
        let known = map.iter().map(entry).collect::<Result<_, _>>()?;
        Ok(Self {
            known: Arc::new(known),
            unknown: default.map_or(Unknown::Null, Unknown::Is),
        })
    }

    /// Unknown ids share the first `oov_buckets` ids, and `ranked` takes those that follow.
    pub fn vocabulary(ranked: &[i64], oov_buckets: u32) -> Self {
        let known = ranked.iter().copied().zip(i64::from(oov_buckets)..);
        Self {
            known: Arc::new(known.collect()),
            unknown: match oov_buckets {
                0 => Unknown::Null,
                buckets => Unknown::Hashed(Modulus::new(buckets.into())),
            },
        }
    }

    pub fn into_kernel(self) -> Kernel {
        let (known, unknown) = (self.known.clone(), self.unknown);
        let kernel = Kernel::on_series(move |series| self.apply(series));
        let (buckets, default) = match unknown {
            // A row's length would depend on its ids, and the host must know it beforehand.
            Unknown::Null => return kernel,
            Unknown::Is(default) => (0, default),
            Unknown::Hashed(modulus) => (modulus.divisor(), 0),
        };
        kernel.with_effect(Effect::of([Instruction::LookUp {
            known,
            buckets,
            default,
        }]))
    }

    fn apply(&self, series: Series) -> Series {
        let found = simd::map(&series.values.ids(), |id| {
            match (self.known.get(&id), self.unknown) {
                (Some(&mapped), _) | (None, Unknown::Is(mapped)) => Some(mapped),
                (None, Unknown::Hashed(modulus)) => {
                    Some(modulus.of_signed(mix(id as u64, 0) as i64) as i64)
                }
                (None, Unknown::Null) => None,
            }
        });
        series
            .map_values(|_| Values::Int(simd::map(&found, Option::unwrap_or_default).into()))
            .null_unless(simd::test(&found, |id| id.is_some()))
    }
}
