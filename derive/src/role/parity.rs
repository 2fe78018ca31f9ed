//! Measures how often the values that were served differ from those that are later stored.
//!
//! A section's values depend only on a row's key and time, so those two match a stored row to a
//! served one. Only keyed hashes are kept, and only of as many times as fit: the more rows are
//! served, the smaller the sample.

use std::collections::BTreeMap;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, ArrayRef, UInt32Array, downcast_primitive_array};
use arrow_buffer::ToByteSlice;
use arrow_schema::{ArrowError, DataType};
use foldhash::{HashMap, HashSet};
use headrace_table::{ColumnType, Section, TableError, ValueType};
use parking_lot::Mutex;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::error::Result;
use super::metrics::Served;
use crate::engine::{KeyHasher, Rows};

/// Two generations of this many take about 9 MB.
const ENTRIES_PER_GENERATION: usize = 100_000;
/// How long a row may take from being served to being stored, beyond the join's window.
const USUAL_WAY: Duration = Duration::from_secs(5 * 60);
const SPARSEST: u32 = 32;
const NULL: u64 = 0x9e37_79b9_7f4a_7c15;

pub(super) struct Parity {
    keys: KeyHasher,
    seed: u64,
    lifespan: Duration,
    ledger: Mutex<Ledger>,
}

struct Ledger {
    /// The newer one first.
    generations: [Generation; 2],
    begun: Instant,
    /// One time in two to the power of this is in the sample.
    sparseness: u32,
}

#[derive(Default)]
struct Generation {
    times: HashSet<i64>,
    /// The hash of the values, by the time and the hash of the section and key.
    values: HashMap<(i64, u64), u64>,
}

/// The rows of a block that were served, each with whether its values differ.
#[derive(Default)]
pub(super) struct Matches(BTreeMap<u32, bool>);

impl Matches {
    pub fn merge(&mut self, other: Self) {
        for (row, differs) in other.0 {
            *self.0.entry(row).or_default() |= differs;
        }
    }

    pub fn count_in(&self, served: &Served) {
        served.rows.inc_by(self.0.len() as u64);
        (served.differently).inc_by(self.0.values().filter(|&&differs| differs).count() as u64);
    }
}

/// A row, its place in the ledger, and the hash of its values.
type Print = (u32, (i64, u64), u64);

impl Parity {
    pub fn new(secret: &[u8; 32], join_window: Duration) -> Self {
        Self {
            keys: KeyHasher::new(secret),
            seed: xxh3_64_with_seed(secret, 0),
            lifespan: join_window + USUAL_WAY,
            ledger: Mutex::new(Ledger {
                generations: Default::default(),
                begun: Instant::now(),
                sparseness: 0,
            }),
        }
    }

    /// Notes what `rows` were given. A row with a null time is left out.
    pub fn note(&self, section: &Section, rows: &Rows, values: &[ArrayRef]) -> Result<()> {
        let sparseness = self.turned_ledger().sparseness;
        let times = plain_times(rows)?;
        let chosen = choose(&times, |time| self.is_sampled(time, sparseness));
        let prints = self.prints(section, rows, values, chosen)?;
        let mut ledger = self.ledger.lock();
        for (_, place, values) in prints {
            while ledger.generations[0].values.len() >= ENTRIES_PER_GENERATION {
                if ledger.sparseness == SPARSEST {
                    return Ok(());
                }
                ledger.sparseness += 1;
                let sparseness = ledger.sparseness;
                let Generation { times, values } = &mut ledger.generations[0];
                times.retain(|&time| self.is_sampled(time, sparseness));
                values.retain(|(time, _), _| times.contains(time));
            }
            if self.is_sampled(place.0, ledger.sparseness) {
                ledger.generations[0].times.insert(place.0);
                ledger.generations[0].values.insert(place, values);
            }
        }
        Ok(())
    }

    /// Compares what `rows` are about to be stored with to what was served.
    pub fn compare(&self, section: &Section, rows: &Rows, values: &[ArrayRef]) -> Result<Matches> {
        if (self.turned_ledger().generations.iter()).all(|it| it.times.is_empty()) {
            return Ok(Matches::default());
        }
        let times = plain_times(rows)?;
        let chosen = {
            let generations = &self.ledger.lock().generations;
            choose(&times, |time| {
                generations.iter().any(|it| it.times.contains(&time))
            })
        };
        let prints = self.prints(section, rows, values, chosen)?;
        let generations = &self.ledger.lock().generations;
        let matches = prints.into_iter().filter_map(|(row, place, stored)| {
            let served = generations.iter().find_map(|it| it.values.get(&place))?;
            Some((row, *served != stored))
        });
        Ok(Matches(matches.collect()))
    }

    /// Drops the older generation once the newer one has lasted its time.
    fn turned_ledger(&self) -> parking_lot::MutexGuard<'_, Ledger> {
        let mut ledger = self.ledger.lock();
        if ledger.begun.elapsed() >= self.lifespan {
            let ended = std::mem::take(&mut ledger.generations[0]);
            let room = ENTRIES_PER_GENERATION / ended.values.len().max(1);
            ledger.sparseness = ledger.sparseness.saturating_sub(room.max(1).ilog2());
            (ledger.generations[1], ledger.begun) = (ended, Instant::now());
        }
        ledger
    }

    fn is_sampled(&self, time: i64, sparseness: u32) -> bool {
        xxh3_64_with_seed(&time.to_le_bytes(), self.seed).leading_zeros() >= sparseness
    }

    fn prints(
        &self,
        section: &Section,
        rows: &Rows,
        values: &[ArrayRef],
        chosen: Vec<(u32, i64)>,
    ) -> Result<Vec<Print>> {
        if chosen.is_empty() {
            return Ok(Vec::new());
        }
        let indices = UInt32Array::from_iter_values(chosen.iter().map(|&(row, _)| row));
        let take = |array: &ArrayRef| match array.len() == indices.len() {
            true => Ok(array.clone()),
            false => arrow_select::take::take(array, &indices, None).map_err(unhashable),
        };
        let keys = rows.keys.iter().map(take).collect::<Result<Vec<_>, _>>()?;
        let mut hashes = vec![self.seed; chosen.len()];
        for (column, array) in section.columns.iter().zip(values) {
            let plain = column.ty.plain(&take(array)?).map_err(unhashable)?;
            for (hash, word) in hashes.iter_mut().zip(words(&plain)) {
                *hash = xxh3_64_with_seed(&word.to_le_bytes(), *hash);
            }
        }
        let rows = chosen.into_iter().zip(self.keys.hash(&keys)?).zip(hashes);
        let prints = rows.filter_map(|(((row, time), key), values)| {
            let key = xxh3_64_with_seed(&key?.0, section.id.0.into());
            Some((row, (time, key), values))
        });
        Ok(prints.collect())
    }
}

fn unhashable(error: ArrowError) -> TableError {
    TableError::Invalid(format!("cannot compare served values: {error}"))
}

fn plain_times(rows: &Rows) -> Result<ArrayRef, TableError> {
    (ColumnType::Single(ValueType::Timestamp).plain(&rows.times)).map_err(unhashable)
}

fn choose(times: &ArrayRef, is_wanted: impl Fn(i64) -> bool) -> Vec<(u32, i64)> {
    let times = (0..).zip(times.as_primitive::<TimestampMicrosecondType>());
    let times = times.filter_map(|(row, time)| Some((row, time?)));
    times.filter(|&(_, time)| is_wanted(time)).collect()
}

/// A word for each value of a plain array. Values that differ almost surely get different ones.
fn words(array: &dyn Array) -> Vec<u64> {
    let hash = |bytes: &[u8]| xxh3_64_with_seed(bytes, 0);
    let mut words: Vec<u64> = downcast_primitive_array!(
        array => array.values().iter().map(|value| hash(value.to_byte_slice())).collect(),
        DataType::Boolean => array.as_boolean().values().iter().map(u64::from).collect(),
        DataType::Utf8 => {
            let texts = array.as_string::<i32>().iter();
            texts.map(|text| hash(text.unwrap_or_default().as_bytes())).collect()
        }
        _ => {
            let lists = array.as_list::<i32>();
            let items = words(lists.values());
            let list = |ends: &[i32]| items[ends[0] as usize..ends[1] as usize].to_byte_slice();
            lists.offsets().windows(2).map(|ends| hash(list(ends))).collect()
        }
    );
    if let Some(nulls) = array.nulls() {
        (!nulls.inner())
            .set_indices()
            .for_each(|at| words[at] = NULL);
    }
    words
}
