//! Measures how often the values that were served differ from those that are later stored.
//!
//! A section's values depend only on a row's key and time, so those two match a stored row to a
//! served one. Only keyed hashes are kept, and only as many as fit: the more rows are served, the
//! smaller the sample.

mod ledger;

use std::collections::BTreeMap;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, ArrayRef, UInt32Array, downcast_primitive_array};
use arrow_buffer::ToByteSlice;
use arrow_schema::{ArrowError, DataType};
use headrace_table::{ColumnType, Section, TableError, ValueType};
use parking_lot::{Mutex, MutexGuard};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::ledger::{Ledger, Place, Sample};
use super::error::Result;
use super::metrics::Served;
use crate::engine::{KeyHasher, Rows};

/// How long a row may take from being served to being stored, beyond the join's window.
const USUAL_WAY: Duration = Duration::from_secs(5 * 60);
/// Another thread gets the ledger after at most this many of a block's rows.
const ROWS_PER_TURN: usize = 1024;
/// Past this many, a request waits for the ledger.
const MOST_WAITING_NOTES: usize = 1 << 16;
const NULL: u64 = 0x9e37_79b9_7f4a_7c15;

pub(super) struct Parity {
    keys: KeyHasher,
    seed: u64,
    ledger: Mutex<Ledger>,
    /// Taken after `ledger`, if both are.
    inbox: Mutex<Inbox>,
}

/// Where requests leave their notes, since fills keep the ledger busy.
struct Inbox {
    /// The ledger's, when it last took the notes in.
    sample: Sample,
    /// Each with whether its time was given, and the hash of its values.
    notes: Vec<(Place, bool, u64)>,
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

impl Parity {
    pub fn new(secret: &[u8; 32], join_window: Duration) -> Self {
        let seed = xxh3_64_with_seed(secret, 0);
        let ledger = Ledger::new(seed, join_window + USUAL_WAY);
        let (sample, notes) = (ledger.sample, Vec::new());
        Self {
            keys: KeyHasher::new(secret),
            seed,
            ledger: Mutex::new(ledger),
            inbox: Mutex::new(Inbox { sample, notes }),
        }
    }

    /// Notes what `rows` were given. Where `given_times` is null, a row has the time of the answer.
    pub fn note(
        &self,
        section: &Section,
        rows: &Rows,
        given_times: &dyn Array,
        values: &[ArrayRef],
    ) -> Result<()> {
        let sample = self.inbox.lock().sample;
        let is_timed = |row: u32| given_times.is_valid(row as usize);
        let mut chosen = times_of(rows)?;
        chosen.retain(|&(row, time)| !is_timed(row) || sample.has_time(time));
        let mut chosen = self.places(section, rows, chosen)?;
        chosen.retain(|&(row, place)| is_timed(row) || sample.has_key(place.key));
        // A request's candidates share their user.
        chosen.dedup_by_key(|(_, place)| (place.key, place.time));
        let prints = self.prints(section, values, &chosen)?;
        let notes = chosen.into_iter().zip(prints);
        let waiting = {
            let mut inbox = self.inbox.lock();
            (inbox.notes).extend(notes.map(|((row, place), print)| (place, is_timed(row), print)));
            inbox.notes.len()
        };
        let ledger = match waiting > MOST_WAITING_NOTES {
            true => Some(self.ledger.lock()),
            false => self.ledger.try_lock(),
        };
        drop(ledger.map(|ledger| self.brought_up_to_date(ledger)));
        Ok(())
    }

    /// Compares what `rows` are about to be stored with to what was served.
    pub fn compare(&self, section: &Section, rows: &Rows, values: &[ArrayRef]) -> Result<Matches> {
        if self.brought_up_to_date(self.ledger.lock()).is_empty() {
            return Ok(Matches::default());
        }
        let chosen = self.consult(&times_of(rows)?, |ledger, time| {
            ledger.may_hold(time).then_some(time)
        });
        let served = self.consult(&self.places(section, rows, chosen)?, Ledger::find);
        let stored = self.prints(section, values, &served)?;
        let both = served.into_iter().zip(stored);
        let matches = both.map(|((row, served), stored)| (row, served != stored));
        Ok(Matches(matches.collect()))
    }

    fn brought_up_to_date<'a>(&self, mut ledger: MutexGuard<'a, Ledger>) -> MutexGuard<'a, Ledger> {
        ledger.turn();
        let notes = std::mem::take(&mut self.inbox.lock().notes);
        for (place, is_timed, print) in notes {
            ledger.insert(place, is_timed, print);
        }
        self.inbox.lock().sample = ledger.sample;
        ledger
    }

    /// The rows for which `ask` finds something, with that.
    fn consult<T: Copy, U>(
        &self,
        rows: &[(u32, T)],
        ask: impl Fn(&mut Ledger, T) -> Option<U>,
    ) -> Vec<(u32, U)> {
        let mut found = Vec::new();
        for rows in rows.chunks(ROWS_PER_TURN) {
            let mut ledger = self.ledger.lock();
            found.extend((rows.iter()).filter_map(|&(row, it)| Some((row, ask(&mut ledger, it)?))));
            MutexGuard::unlock_fair(ledger);
        }
        found
    }

    /// Rows with a null key are left out.
    fn places(
        &self,
        section: &Section,
        rows: &Rows,
        chosen: Vec<(u32, i64)>,
    ) -> Result<Vec<(u32, Place)>> {
        if chosen.is_empty() {
            return Ok(Vec::new());
        }
        let keys = rows.keys.iter().map(|keys| take(keys, &chosen));
        let keys = self.keys.hash(&keys.collect::<Result<Vec<_>, _>>()?)?;
        let places = chosen
            .into_iter()
            .zip(keys)
            .filter_map(|((row, time), key)| {
                let key = xxh3_64_with_seed(&key?.0, section.id.0.into());
                Some((row, Place { key, time }))
            });
        Ok(places.collect())
    }

    /// The hash of each chosen row's values.
    fn prints<T>(
        &self,
        section: &Section,
        values: &[ArrayRef],
        chosen: &[(u32, T)],
    ) -> Result<Vec<u64>> {
        if chosen.is_empty() {
            return Ok(Vec::new());
        }
        let mut hashes = vec![self.seed; chosen.len()];
        for (column, array) in section.columns.iter().zip(values) {
            let plain = column.ty.plain(&take(array, chosen)?).map_err(unhashable)?;
            for (hash, word) in hashes.iter_mut().zip(words(&plain)) {
                *hash = xxh3_64_with_seed(&word.to_le_bytes(), *hash);
            }
        }
        Ok(hashes)
    }
}

fn unhashable(error: ArrowError) -> TableError {
    TableError::Invalid(format!("cannot compare served values: {error}"))
}

/// The rows that have a time, with it.
fn times_of(rows: &Rows) -> Result<Vec<(u32, i64)>, TableError> {
    let times =
        (ColumnType::Single(ValueType::Timestamp).plain(&rows.times)).map_err(unhashable)?;
    let times = (0..).zip(times.as_primitive::<TimestampMicrosecondType>());
    Ok(times.filter_map(|(row, time)| Some((row, time?))).collect())
}

/// The `chosen` rows must rise.
fn take<T>(array: &ArrayRef, chosen: &[(u32, T)]) -> Result<ArrayRef, TableError> {
    if array.len() == chosen.len() {
        return Ok(array.clone());
    }
    let rows = UInt32Array::from_iter_values(chosen.iter().map(|(row, _)| *row));
    arrow_select::take::take(array, &rows, None).map_err(unhashable)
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
