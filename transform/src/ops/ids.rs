//! Operators that look ids up: `bucketize`, `map_id` and `vocabulary`.

use std::collections::BTreeMap;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::hash::{Modulus, mix};
use crate::series::{Series, Values};
use crate::simd;
use crate::types::Kind;

/// Up to this many borders, comparing with each is faster than a binary search.
const FEW_BORDERS: usize = 24;

/// The count of borders below a value, plus one where it equals a repeated border. NaN has no id.
pub(super) fn bucketize(series: Series, borders: &[f64]) -> Series {
    // One copy of a repeated border counts on being reached, which is on passing the float below it.
    let mut passed: Vec<f64> = borders.to_vec();
    for run in passed
        .chunk_by_mut(|a, b| a == b)
        .filter(|run| run.len() > 1)
    {
        run[0] = run[0].next_down();
    }
    let values = series.values.clone().into_floats();
    let ids = if borders.len() <= FEW_BORDERS {
        let mut ids = Vec::with_capacity(values.len());
        for chunk in values.chunks(512) {
            let mut counts = [0u64; 512];
            for &border in &passed {
                simd::update_zip(&mut counts, chunk, move |count, value| {
                    count + u64::from(border < value)
                });
            }
            simd::extend(&mut ids, &counts[..chunk.len()], |count| count as u32);
        }
        ids
    } else {
        simd::map(&values, |value| {
            passed.partition_point(|&border| border < value) as u32
        })
    };
    let is_number = simd::test(&values, |value| !value.is_nan());
    series
        .map_values(|_| Values::Narrow(ids.into()))
        .null_unless(is_number)
}

/// Gives each 64-bit id another.
#[derive(Debug)]
pub(crate) struct IdMap {
    known: HashMap<i64, i64>,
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
    pub(super) fn written(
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
            known,
            unknown: default.map_or(Unknown::Null, Unknown::Is),
        })
    }

    /// Unknown ids share the first `oov_buckets` ids, and `ranked` takes those that follow.
    pub fn vocabulary(ranked: &[i64], oov_buckets: u32) -> Self {
        Self {
            known: ranked
                .iter()
                .copied()
                .zip(i64::from(oov_buckets)..)
                .collect(),
            unknown: match oov_buckets {
                0 => Unknown::Null,
                buckets => Unknown::Hashed(Modulus::new(buckets.into())),
            },
        }
    }

    pub(super) fn apply(&self, series: Series) -> Series {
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
