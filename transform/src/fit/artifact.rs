//! The stored form of what was fitted. All numbers are little-endian.
//!
//! ```text
//! magic "HRFIT\0\0", version (1 byte), salt (32 bytes)
//! each result: recipe (32 bytes), kind (u64), count (u64), then count 64-bit words
//! ```
//!
//! A job's text holds the artifact's hash in the clear. The salt is a secret of the table, so that
//! the hash cannot be used to test guesses at the values.

use std::collections::BTreeMap;

use crate::graph::Fingerprint;

const MAGIC: &[u8; 7] = b"HRFIT\0\0";
const VERSION: u8 = 1;

const MOMENTS: u64 = 1;
const BORDERS: u64 = 2;
const VOCABULARY: u64 = 3;

/// What `headrace fit` produces.
#[derive(Clone)]
pub struct Artifact {
    /// Plaintext that reveals feature values: seal it before storing it.
    pub bytes: Vec<u8>,
    /// What the job pins as `artifact.hash`.
    pub hash: String,
    /// What the job pins as `artifact.sizes`.
    pub sizes: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Fitted {
    Moments {
        mean: f64,
        std: f64,
    },
    Borders(Vec<f64>),
    /// 64-bit ids, most frequent first.
    Vocabulary(Vec<i64>),
}

pub(super) fn hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex().to_string()
}

pub(super) fn encode(results: &BTreeMap<Fingerprint, Fitted>, salt: &[u8; 32]) -> Vec<u8> {
    let mut bytes = [MAGIC.as_slice(), &[VERSION], salt].concat();
    for (recipe, fitted) in results {
        let (kind, words): (u64, Vec<u64>) = match fitted {
            Fitted::Moments { mean, std } => (MOMENTS, vec![mean.to_bits(), std.to_bits()]),
            Fitted::Borders(borders) => (
                BORDERS,
                borders.iter().map(|border| border.to_bits()).collect(),
            ),
            Fitted::Vocabulary(ids) => (VOCABULARY, ids.iter().map(|&id| id as u64).collect()),
        };
        bytes.extend(recipe);
        bytes.extend(
            [kind, words.len() as u64]
                .into_iter()
                .chain(words)
                .flat_map(u64::to_le_bytes),
        );
    }
    bytes
}

pub(super) fn decode(bytes: &[u8]) -> Result<BTreeMap<Fingerprint, Fitted>, String> {
    let results = match bytes.strip_prefix(MAGIC) {
        Some([VERSION, rest @ ..]) => rest.get(32..).and_then(decode_results),
        Some([version, ..]) => {
            return Err(format!(
                "it is in artifact format {version}, and this program reads format {VERSION}; upgrade Headrace"
            ));
        }
        _ => None,
    };
    results.ok_or_else(|| "it is not a whole artifact; run `headrace fit` again".to_owned())
}

fn decode_results(mut rest: &[u8]) -> Option<BTreeMap<Fingerprint, Fitted>> {
    let mut results = BTreeMap::new();
    while !rest.is_empty() {
        let recipe = rest.split_off(..32)?.try_into().ok()?;
        let [kind, count] = words(&mut rest, 2)?[..] else {
            return None;
        };
        let words = words(&mut rest, count)?;
        let fitted = match (kind, &words[..]) {
            (MOMENTS, &[mean, std]) => Fitted::Moments {
                mean: f64::from_bits(mean),
                std: f64::from_bits(std),
            },
            (BORDERS, _) => Fitted::Borders(words.into_iter().map(f64::from_bits).collect()),
            (VOCABULARY, _) => Fitted::Vocabulary(words.into_iter().map(|id| id as i64).collect()),
            _ => return None,
        };
        results.insert(recipe, fitted);
    }
    Some(results)
}

fn words(rest: &mut &[u8], count: u64) -> Option<Vec<u64>> {
    let bytes = rest.split_off(..usize::try_from(count).ok()?.checked_mul(8)?)?;
    Some(
        bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_le_bytes)
            .collect(),
    )
}
