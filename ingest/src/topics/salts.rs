//! The keys under which the table claims a partition's offsets.
//!
//! Claims are for good, so offsets that come to mean other records need another key. The note of
//! the partition's source is the salt of that key, and `--accept-gap` replaces it.
//!
//! A truncation leaves the records before the cut as they were. A join may still read those again,
//! and must then find their claims. So their salts are kept, in a source of their own.

use std::collections::BTreeMap;

use headrace_table::{ClaimKey, Keys, Progress, Source};
use serde::{Deserialize, Serialize};

use crate::error::{PipelineError, Result};

const FORMAT: u8 = 1;
/// Followed by the name of the partition's source.
const PREFIX: &str = "salts/";

#[derive(Default, Serialize, Deserialize)]
struct Earlier {
    format: u8,
    /// Oldest first, each with the offset below which it holds.
    salts: Vec<(u64, String)>,
}

pub(crate) struct Salts {
    source: String,
    earlier: Vec<(u64, String)>,
    current: String,
}

impl Salts {
    pub fn load(sources: &BTreeMap<String, Source>, source: &str) -> Result<Self> {
        let note = |name: &str| sources.get(name)?.note.as_deref();
        let name = format!("{PREFIX}{source}");
        let earlier = note(&name).map(serde_json::from_str::<Earlier>).transpose();
        let damaged = |error| PipelineError::Damaged(format!("{name} in the table: {error}"));
        let earlier = earlier.map_err(damaged)?.unwrap_or_default();
        PipelineError::check_format("a Kafka partition's salts", earlier.format, FORMAT)?;
        Ok(Self {
            source: source.into(),
            earlier: earlier.salts,
            current: note(source).unwrap_or_default().into(),
        })
    }

    /// Adds to a commit that the offsets from `cut` on have the salt `new`. No offset below
    /// `read_from` will be read again.
    pub fn replace(mut self, cut: u64, new: String, read_from: u64, progress: &mut Progress) {
        self.earlier.push((cut, self.current));
        let clipped = (self.earlier.into_iter()).map(|(end, salt)| (end.min(cut), salt));
        let earlier = Earlier {
            format: FORMAT,
            salts: clipped.filter(|&(end, _)| end > read_from).collect(),
        };
        let note = serde_json::to_string(&earlier).expect("salts are plain data");
        (progress.notes).insert(format!("{PREFIX}{}", self.source), note);
        progress.notes.insert(self.source, new);
    }

    pub(super) fn claim_keys(&self, keys: &Keys) -> ClaimKeys {
        let key = |salt: &str| {
            let name = format!("{}/{salt}", self.source);
            ClaimKey::from(keys.keyed_hash("partition", name.as_bytes()))
        };
        let earlier = self.earlier.iter().map(|(end, salt)| (*end, key(salt)));
        ClaimKeys {
            earlier: earlier.collect(),
            current: key(&self.current),
        }
    }
}

pub(super) struct ClaimKeys {
    earlier: Vec<(u64, ClaimKey)>,
    current: ClaimKey,
}

impl ClaimKeys {
    pub fn of(&self, offset: u64) -> ClaimKey {
        let earlier = self.earlier.iter().find(|&&(end, _)| offset < end);
        earlier.map_or(self.current, |&(_, key)| key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = "kafka/t/0";

    #[test]
    fn offsets_keep_their_key_below_every_cut_and_lose_it_from_there_on() {
        let (keys, mut sources) = (Keys::generate(), BTreeMap::<String, Source>::new());
        let key = |salt: &str| {
            let name = format!("{SOURCE}/{salt}");
            ClaimKey::from(keys.keyed_hash("partition", name.as_bytes()))
        };
        let mut cut = |offset, new: &str, read_from| {
            let (salts, mut progress) = (Salts::load(&sources, SOURCE), Progress::default());
            (salts.unwrap()).replace(offset, new.into(), read_from, &mut progress);
            for (name, note) in progress.notes {
                sources.entry(name).or_default().note = Some(note);
            }
            let keys = Salts::load(&sources, SOURCE).unwrap().claim_keys(&keys);
            [2, 4, 5, 8].map(|offset| keys.of(offset))
        };
        assert_eq!(cut(5, "a", 2), ["", "", "a", "a"].map(key));
        assert_eq!(cut(8, "b", 2), ["", "", "a", "b"].map(key));
        assert_eq!(cut(4, "c", 2), ["", "c", "c", "c"].map(key));
        assert_eq!(cut(0, "d", 0), ["d"; 4].map(key));
    }
}
