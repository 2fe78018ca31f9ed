//! A bounded sample of the answers that were served lately, as hashes.
//!
//! An answer to a row with a time is found again by that time. One to a row with none is found by
//! the nearest time, since its row will be logged with a time that the deriver never saw.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Two generations of this many take 9 to 13 MB.
const ENTRIES_PER_GENERATION: usize = 100_000;
const SPARSEST: u32 = 32;
/// How far after the answer a row that was served without a time may be logged, in microseconds.
const LOGGED_AFTER: i64 = 10_000_000;
/// And how far before: its time may be from the start of the request, or from another clock.
const LOGGED_BEFORE: i64 = 1_000_000;

/// A row, by what decides its values in one section.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// The hash of the section and the row's key.
    pub key: u64,
    pub time: i64,
}

/// Takes one time, or one key, in two to the power of `sparseness`.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    seed: u64,
    sparseness: u32,
}

impl Sample {
    pub fn has_time(self, time: i64) -> bool {
        xxh3_64_with_seed(&time.to_le_bytes(), self.seed).leading_zeros() >= self.sparseness
    }

    /// Rows with no time go by key, or a row that is left out would match its neighbour's answer.
    pub fn has_key(self, key: u64) -> bool {
        key.leading_zeros() >= self.sparseness
    }
}

pub(super) struct Ledger {
    pub sample: Sample,
    /// The newer one first.
    generations: [Generation; 2],
    begun: Instant,
    lifespan: Duration,
}

#[derive(Default)]
struct Generation {
    times: HashSet<i64>,
    /// The hash of the values, by time and key.
    timed: HashMap<(i64, u64), u64>,
    /// By key, and the time of the answer.
    untimed: BTreeMap<(u64, i64), Untimed>,
    /// Their keys. Most stored rows were not served, and this says so sooner.
    untimed_keys: HashSet<u64>,
    /// The first and the last of their times.
    untimed_span: Option<(i64, i64)>,
}

struct Untimed {
    values: u64,
    /// The time of the first stored row that matched it. Rows with another are of other requests.
    logged: Option<i64>,
}

impl Generation {
    fn len(&self) -> usize {
        self.timed.len() + self.untimed.len()
    }
}

impl Ledger {
    pub fn new(seed: u64, lifespan: Duration) -> Self {
        Self {
            sample: Sample {
                seed,
                sparseness: 0,
            },
            generations: Default::default(),
            begun: Instant::now(),
            lifespan,
        }
    }

    /// Drops the older generation once the newer one has lasted its time.
    pub fn turn(&mut self) {
        if self.begun.elapsed() >= self.lifespan {
            let ended = std::mem::take(&mut self.generations[0]);
            let room = ENTRIES_PER_GENERATION / ended.len().max(1);
            self.sample.sparseness = self.sample.sparseness.saturating_sub(room.max(1).ilog2());
            (self.generations[1], self.begun) = (ended, Instant::now());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.generations.iter().all(|it| it.len() == 0)
    }

    /// Unless `is_timed`, the place's time is that of the answer.
    pub fn insert(&mut self, Place { key, time }: Place, is_timed: bool, values: u64) {
        let (newer, sample) = (&mut self.generations[0], &mut self.sample);
        while newer.len() >= ENTRIES_PER_GENERATION {
            if sample.sparseness == SPARSEST {
                return;
            }
            sample.sparseness += 1;
            newer.times.retain(|&time| sample.has_time(time));
            newer
                .timed
                .retain(|(time, _), _| newer.times.contains(time));
            newer.untimed.retain(|&(key, _), _| sample.has_key(key));
            newer.untimed_keys.retain(|&key| sample.has_key(key));
        }
        if is_timed && sample.has_time(time) {
            newer.times.insert(time);
            newer.timed.insert((time, key), values);
        } else if !is_timed && sample.has_key(key) {
            let logged = None;
            newer.untimed_keys.insert(key);
            newer
                .untimed
                .insert((key, time), Untimed { values, logged });
            let (first, last) = newer.untimed_span.unwrap_or((time, time));
            newer.untimed_span = Some((first.min(time), last.max(time)));
        }
    }

    /// Whether a stored row of this time can have been served. It saves hashing the others' keys.
    pub fn may_hold(&self, time: i64) -> bool {
        let (earliest, latest) = answer_times(time);
        self.generations.iter().any(|it| {
            let overlaps = |(first, last)| first <= latest && earliest <= last;
            it.untimed_span.is_some_and(overlaps) || it.times.contains(&time)
        })
    }

    /// The hash of the values that a stored row was served with.
    pub fn find(&mut self, Place { key, time }: Place) -> Option<u64> {
        let timed = (self.generations.iter()).find_map(|it| it.timed.get(&(time, key)).copied());
        let was_served = (self.generations.iter()).any(|it| it.untimed_keys.contains(&key));
        if timed.is_some() || !was_served || !self.sample.has_key(key) {
            return timed;
        }
        let (earliest, latest) = answer_times(time);
        let neighbours = self.generations.iter().enumerate().flat_map(|(age, it)| {
            let before = it.untimed.range((key, earliest)..=(key, time)).next_back();
            let after = it.untimed.range((key, time)..=(key, latest)).next();
            (before.into_iter().chain(after)).map(move |(&(_, answered), _)| (age, answered))
        });
        let (age, answered) = neighbours.min_by_key(|&(_, answered)| answered.abs_diff(time))?;
        let answer = self.generations[age].untimed.get_mut(&(key, answered))?;
        (*answer.logged.get_or_insert(time) == time).then_some(answer.values)
    }
}

/// When a row that is logged with `time` can have been served, if that was without one.
fn answer_times(time: i64) -> (i64, i64) {
    (
        time.saturating_sub(LOGGED_AFTER),
        time.saturating_add(LOGGED_BEFORE),
    )
}
