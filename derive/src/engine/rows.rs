//! The rows that an index is given, and their checked forms.
//!
//! Those forms are sorted by key, with each key's rows in their own order. A key's nodes are then
//! fetched once for all its rows, and reads from the store are of neighbours.

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use headrace_table::{ColumnType, Position, ValueType};

use super::cells::Cells;
use super::entry::{Form, Layout, Place, Run, push_span};
use super::error::{EngineError, Result};
use super::key::{KeyHash, KeyHasher};
use super::record::Trace;
use super::rule::{Kind, Rule};

/// Columns of one length. Arrays may be plain or dictionaries.
///
/// A row whose key or time is null gets nothing, and is visible to none.
#[derive(Clone, Debug)]
pub struct Rows {
    /// Rising. [`Index::ask`](super::Index::ask) ignores them.
    pub positions: Vec<Position>,
    /// Timestamps.
    pub times: ArrayRef,
    pub keys: Vec<ArrayRef>,
    /// Of [`Rule::values`], or of types that widen to them. `ask` ignores them.
    pub values: Vec<ArrayRef>,
    /// `None` if all pass. A row that does not pass still gets values, but is visible to none.
    pub passes_where: Option<BooleanBuffer>,
}

/// What is needed to answer rows.
pub(super) struct Questions {
    /// Each one's place in the [`Rows`].
    pub rows: Vec<usize>,
    /// `None` where the key or the time is null.
    pub keys: Vec<Option<KeyHash>>,
    pub times: Vec<i64>,
}

impl Questions {
    pub fn of(given: &Rows, hasher: &KeyHasher) -> Result<Self> {
        let times = Cells::of(&given.times, ColumnType::Single(ValueType::Timestamp))?;
        let keys = hasher.hash(&given.keys)?;
        require(keys.len() == given.times.len(), "a key for each time")?;
        require(u32::try_from(keys.len()).is_ok(), "smaller blocks")?;

        let prefixes = keys.iter().map(|key| key.map_or(0, KeyHash::prefix));
        let order = (prefixes.zip(0..)).map(|(prefix, row)| u64::from(prefix) << 32 | row);
        let mut order: Vec<u64> = order.collect();
        order.sort_unstable();
        let rows: Vec<_> = order.into_iter().map(|both| both as u32 as usize).collect();
        let key = |&row: &usize| keys[row].filter(|_| !times.is_null(row));
        Ok(Self {
            keys: rows.iter().map(key).collect(),
            times: rows.iter().map(|&row| times.words[row] as i64).collect(),
            rows,
        })
    }
}

/// What is needed to add rows: an entry for each of their [`Questions`].
pub(super) struct Additions {
    /// `None` for the rows that are visible to none.
    pub keys: Vec<Option<KeyHash>>,
    words: Vec<u64>,
    heap: Vec<u8>,
    stride: usize,
}

impl Additions {
    pub fn of(given: &Rows, questions: &Questions, rule: &Rule, layout: &Layout) -> Result<Self> {
        let (rows, stride) = (&questions.rows, layout.stride);
        let rises = given.positions.is_sorted_by(|a, b| a < b);
        require(
            rises && given.positions.len() == rows.len(),
            "rising positions",
        )?;
        let has_values = given.values.len() == rule.values.len()
            && given.values.iter().all(|column| column.len() == rows.len());
        require(has_values, "a value for each of the rule's columns")?;

        let mut keys = questions.keys.clone();
        if let Some(passes) = &given.passes_where {
            require(passes.len() == rows.len(), "a result of `where` for each")?;
            for (key, &row) in keys.iter_mut().zip(rows) {
                *key = key.filter(|_| passes.value(row));
            }
        }
        let (mut words, mut heap) = (vec![0; rows.len() * stride], Vec::new());
        let by_time = rule.kind != Kind::Lookup { by_time: false };
        for ((entry, &row), &time) in words
            .chunks_exact_mut(stride)
            .zip(rows)
            .zip(&questions.times)
        {
            let time = if by_time { time } else { 0 };
            let position = given.positions[row].0;
            Place { time, position }.put(entry);
        }
        for ((array, &ty), slot) in given.values.iter().zip(&rule.values).zip(&layout.slots) {
            let cells = match slot.form {
                Form::Presence => Cells::presence(array),
                Form::Number | Form::Span => Cells::of(array, ty)?,
            };
            for (entry, &row) in words.chunks_exact_mut(stride).zip(rows) {
                match slot.form {
                    _ if cells.is_null(row) => entry[slot.null_word] |= slot.null_bit,
                    Form::Number => entry[slot.word] = cells.words[row],
                    Form::Span => entry[slot.word] = push_span(&mut heap, cells.bytes(row)),
                    Form::Presence => {}
                }
            }
            let fits = u32::try_from(heap.len()).is_ok();
            require(fits, "under 4 GiB of strings and lists in a block")?;
        }
        Ok(Self {
            keys,
            words,
            heap,
            stride,
        })
    }

    /// In order of [`Trace::order`].
    pub fn traces(&self) -> Vec<Trace> {
        let places = self.words.chunks_exact(self.stride).map(Place::of);
        let rows = self.keys.iter().zip(places);
        rows.filter_map(|(&key, place)| Some(Trace { key: key?, place }))
            .collect()
    }

    #[inline]
    pub fn entry(&self, at: usize) -> Run<'_> {
        Run {
            words: &self.words[at * self.stride..][..self.stride],
            heap: &self.heap,
            stride: self.stride,
        }
    }
}

fn require(holds: bool, what: &str) -> Result<()> {
    match holds {
        true => Ok(()),
        false => Err(EngineError::Invalid(format!("derived rows need {what}"))),
    }
}
