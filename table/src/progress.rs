//! What a commit covers in the sources, published together with its rows.
//!
//! This is the fence. A commit must continue each offset from where the table has it, and claim
//! nothing already claimed, so of two writers that did the same work only one can publish it.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::RangeSet;

/// Names a producer, a spool or a file in the log. Make it from
/// [`Keys::keyed_hash`](crate::Keys::keyed_hash), so that the log holds no user's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ClaimKey(pub [u8; 16]);

impl From<[u8; 32]> for ClaimKey {
    fn from(hash: [u8; 32]) -> Self {
        Self(std::array::from_fn(|i| hash[i]))
    }
}

impl TryFrom<String> for ClaimKey {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl From<ClaimKey> for String {
    fn from(key: ClaimKey) -> Self {
        hex::encode(key.0)
    }
}

/// The offsets, notes and claims of one commit.
///
/// ```
/// use headrace_table::{ClaimKey, Keys, Progress};
///
/// let producer = ClaimKey::from(Keys::generate().keyed_hash("producer", b"web-1"));
/// let mut progress = Progress::default();
/// progress.offsets.insert("kafka/clicks/0".into(), 120..180);
/// progress.claims.entry(producer).or_default().insert_one(41);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// For each source, the table's offset and the new one, which may be the same or lower.
    /// A new source may start anywhere.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub offsets: BTreeMap<String, Range<u64>>,
    /// Replaces a source's note, which the table keeps but does not read. Stored in the clear.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub notes: BTreeMap<String, String>,
    /// Numbers that are remembered for `dedupe_window`, such as a producer's sequences.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub claims: BTreeMap<ClaimKey, RangeSet>,
    /// Numbers that are remembered for good, such as a file's rows.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub permanent_claims: BTreeMap<ClaimKey, RangeSet>,
}

impl Progress {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// How far the table has read one source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// The next offset to read.
    pub offset: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}
