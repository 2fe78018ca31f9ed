//! The stored form of what was fitted. All numbers are little-endian.
//!
//! ```text
//! magic "HRFIT\0\0", version (1 byte), salt (32 bytes)
//! each entry: key (32 bytes), kind (u64), count (u64), then count 64-bit words
//! ```
//!
//! An entry is a result or, under a key of zeros, the [`Notes`] as JSON padded with spaces. A reader
//! looks only for the keys that it needs, so workers that know nothing of notes read the same format.
//!
//! A job's text holds the artifact's hash in the clear. The salt is a secret of the table, so that
//! the hash cannot be used to test guesses at the values.

use std::collections::BTreeMap;

use headrace_formats::ColumnType;
use serde::{Deserialize, Serialize};

use crate::graph::Fingerprint;

const MAGIC: &[u8; 7] = b"HRFIT\0\0";
const VERSION: u8 = 1;

const MOMENTS: u64 = 1;
const BORDERS: u64 = 2;
const INTEGERS: u64 = 3;
const NOTES_KEY: Fingerprint = [0; 32];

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
pub(crate) enum Fitted {
    Moments {
        mean: f64,
        std: f64,
    },
    Borders(Vec<f64>),
    /// 64-bit ids in the order of their numbers: each fit's additions, most frequent first.
    Vocabulary(Vec<i64>),
}

impl Fitted {
    pub fn words(&self) -> Vec<u64> {
        match self {
            Self::Moments { mean, std } => vec![mean.to_bits(), std.to_bits()],
            Self::Borders(borders) => borders.iter().map(|border| border.to_bits()).collect(),
            Self::Vocabulary(ids) => ids.iter().map(|&id| id as u64).collect(),
        }
    }
}

pub(super) struct Contents {
    pub results: BTreeMap<Fingerprint, Fitted>,
    pub notes: Option<Notes>,
}

/// How an artifact was fitted. Those of the first release have none.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Notes {
    /// The columns that the job's features read, in the table's order.
    pub columns: Vec<(String, ColumnType)>,
    /// By name, which outlasts a change of options or inputs.
    pub vocabularies: BTreeMap<String, VocabularyNote>,
    /// Of the derived columns that were fitted on, since results' keys depend on them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub generations: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct VocabularyNote {
    /// Of its result, in hex.
    pub key: String,
    pub oov_buckets: u32,
}

pub(super) fn hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex().to_string()
}

pub(super) fn encode(
    results: &BTreeMap<Fingerprint, Fitted>,
    notes: &Notes,
    salt: &[u8; 32],
) -> Vec<u8> {
    let mut bytes = [MAGIC.as_slice(), &[VERSION], salt].concat();
    let mut add = |key: &Fingerprint, kind: u64, words: Vec<u64>| {
        bytes.extend(key);
        let words = [kind, words.len() as u64].into_iter().chain(words);
        bytes.extend(words.flat_map(u64::to_le_bytes));
    };
    for (key, fitted) in results {
        let kind = match fitted {
            Fitted::Moments { .. } => MOMENTS,
            Fitted::Borders(_) => BORDERS,
            Fitted::Vocabulary(_) => INTEGERS,
        };
        add(key, kind, fitted.words());
    }
    let mut json = serde_json::to_vec(notes).expect("notes have only string keys");
    json.resize(json.len().next_multiple_of(8), b' ');
    let words = json.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    add(&NOTES_KEY, INTEGERS, words.collect());
    bytes
}

pub(super) fn decode(bytes: &[u8]) -> Result<Contents, String> {
    let contents = match bytes.strip_prefix(MAGIC) {
        Some([VERSION, rest @ ..]) => rest.get(32..).and_then(decode_entries),
        Some([version, ..]) => {
            return Err(format!(
                "it is in artifact format {version}, and this program reads format {VERSION}; upgrade Headrace"
            ));
        }
        _ => None,
    };
    contents.ok_or_else(|| "it is not a whole artifact; run `headrace fit` again".to_owned())
}

fn decode_entries(mut rest: &[u8]) -> Option<Contents> {
    let (mut results, mut notes) = (BTreeMap::new(), None);
    while !rest.is_empty() {
        let key: Fingerprint = rest.split_off(..32)?.try_into().ok()?;
        let [kind, count] = words(&mut rest, 2)?[..] else {
            return None;
        };
        let words = words(&mut rest, count)?;
        if key == NOTES_KEY {
            let json = Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes));
            notes = Some(serde_json::from_slice(&json).ok()?);
            continue;
        }
        let fitted = match (kind, &words[..]) {
            (MOMENTS, &[mean, std]) => Fitted::Moments {
                mean: f64::from_bits(mean),
                std: f64::from_bits(std),
            },
            (BORDERS, _) => Fitted::Borders(words.into_iter().map(f64::from_bits).collect()),
            (INTEGERS, _) => Fitted::Vocabulary(words.into_iter().map(|id| id as i64).collect()),
            _ => return None,
        };
        results.insert(key, fitted);
    }
    Some(Contents { results, notes })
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
