//! Counts distinct ids, and the ids that share a hash bucket, from those with the lowest hashes.

use foldhash::HashMap;

use super::SAMPLE_SIZE;
use crate::ops::hash::mix;

/// Not a salt that a job is likely to hash with.
const SALT: u64 = 0x7072_6f66_696c_6521;
/// A hash table of `2 * SAMPLE_SIZE` slots holds this many before it grows.
const MOST_ENTRIES: usize = 2 * SAMPLE_SIZE / 8 * 7;
/// A sampled bucket tells this many of its ids apart.
const IDS_PER_BUCKET: usize = 4;

/// A uniform sample of the distinct ids, with a `T` for each. An id is in it from its first time or never.
#[derive(Clone, Debug, Default)]
pub(super) struct Distinct<T = ()> {
    by_hash: HashMap<u64, T>,
    /// The lowest hash that has been left out.
    limit: Option<u64>,
}

impl<T: Default> Distinct<T> {
    const SLOT_BYTES: usize = size_of::<(u64, T)>() + 1;
    pub const MOST_BYTES: usize = 2 * SAMPLE_SIZE * Self::SLOT_BYTES;

    pub fn bytes(&self) -> usize {
        self.by_hash.capacity() * 8 / 7 * Self::SLOT_BYTES
    }

    /// Gives the id's entry, if it is in the sample.
    pub fn add(&mut self, id: i64) -> Option<&mut T> {
        if self.by_hash.len() == MOST_ENTRIES {
            self.trim();
        }
        let hash = mix(id as u64, SALT);
        (self.limit.is_none_or(|limit| hash < limit)).then(|| self.by_hash.entry(hash).or_default())
    }

    fn trim(&mut self) {
        // Draining leaves no tombstones, which would make the table grow.
        let mut entries = Vec::from_iter(self.by_hash.drain());
        let (lowest, first_left_out, _) = entries.select_nth_unstable_by_key(SAMPLE_SIZE, |e| e.0);
        self.limit = Some(first_left_out.0);
        let kept = lowest.len();
        self.by_hash.extend(entries.into_iter().take(kept));
    }

    /// How many ids each one in the sample stands for.
    fn weight(&self) -> f64 {
        (self.limit).map_or(1.0, |limit| u64::MAX as f64 / limit as f64)
    }

    pub fn count(&self) -> f64 {
        self.by_hash.len() as f64 * self.weight()
    }
}

#[derive(Clone, Debug, Default)]
struct Bucket {
    /// Short hashes of its first distinct ids.
    ids: [u32; IDS_PER_BUCKET],
    /// One more than `ids` holds means "more".
    count: u8,
}

/// Whole buckets are sampled, because an id's companions would seldom be in a sample of ids.
#[derive(Clone, Debug, Default)]
pub(super) struct Collisions {
    buckets: Distinct<Bucket>,
    ids: Distinct,
}

impl Collisions {
    pub const MOST_BYTES: usize = Distinct::<Bucket>::MOST_BYTES + Distinct::<()>::MOST_BYTES;

    pub fn bytes(&self) -> usize {
        self.buckets.bytes() + self.ids.bytes()
    }

    pub fn add(&mut self, id: i64, bucket: i64) {
        self.ids.add(id);
        let Some(Bucket { ids, count }) = self.buckets.add(bucket) else {
            return;
        };
        let (short, held) = (mix(id as u64, SALT) as u32, usize::from(*count));
        if held <= IDS_PER_BUCKET && !ids[..held].contains(&short) {
            ids.iter_mut().skip(held).for_each(|slot| *slot = short);
            *count += 1;
        }
    }

    /// The share of the distinct ids that are not alone in their bucket.
    pub fn rate(&self) -> Option<f64> {
        let counts = || (self.buckets.by_hash.values()).map(|bucket| usize::from(bucket.count));
        let alone = counts().filter(|&count| count == 1).count() as f64;
        let mut ids = counts().sum::<usize>() as f64;
        // The ratio within one sample is the more exact, but it misses the ids of crowded buckets.
        if counts().any(|count| count > IDS_PER_BUCKET) {
            ids = ids.max(self.ids.count() / self.buckets.weight());
        }
        (ids > 0.0).then(|| 1.0 - alone / ids)
    }
}
