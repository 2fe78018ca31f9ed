//! The rows that an index is given, and their checked forms.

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
    /// `None` where the key or the time is null.
    pub keys: Vec<Option<KeyHash>>,
    times: Cells,
}

impl Questions {
    pub fn of(rows: &Rows, hasher: &KeyHasher) -> Result<Self> {
        let times = Cells::of(&rows.times, ColumnType::Single(ValueType::Timestamp))?;
        let mut keys = hasher.hash(&rows.keys)?;
        require(keys.len() == rows.times.len(), "a key for each time")?;
        for (row, key) in keys.iter_mut().enumerate() {
            if times.is_null(row) {
                *key = None;
            }
        }
        Ok(Self { keys, times })
    }

    #[inline]
    pub fn time(&self, row: usize) -> i64 {
        self.times.words[row] as i64
    }
}

/// What is needed to add rows.
pub(super) struct Additions<'a> {
    /// `None` for the rows that are visible to none.
    pub keys: Vec<Option<KeyHash>>,
    places: Vec<Place>,
    values: Vec<Cells>,
    layout: &'a Layout,
}

/// Holds one entry on its way into a tree.
#[derive(Default)]
pub(super) struct Scratch {
    words: Vec<u64>,
    heap: Vec<u8>,
}

impl<'a> Additions<'a> {
    pub fn of(rows: &Rows, questions: &Questions, rule: &Rule, layout: &'a Layout) -> Result<Self> {
        let count = questions.keys.len();
        let rises = rows.positions.is_sorted_by(|a, b| a < b);
        require(rises && rows.positions.len() == count, "rising positions")?;
        let has_values = rows.values.len() == rule.values.len()
            && rows.values.iter().all(|column| column.len() == count);
        require(has_values, "a value for each of the rule's columns")?;

        let mut keys = questions.keys.clone();
        if let Some(passes) = &rows.passes_where {
            require(passes.len() == count, "a result of `where` for each")?;
            for (key, passes) in keys.iter_mut().zip(passes) {
                *key = key.filter(|_| passes);
            }
        }
        let by_time = rule.kind != Kind::Lookup { by_time: false };
        let places = (rows.positions.iter().enumerate()).map(|(row, position)| Place {
            time: if by_time { questions.time(row) } else { 0 },
            position: position.0,
        });
        let columns = rows.values.iter().zip(&rule.values).zip(&layout.slots);
        let values = columns.map(|((array, &ty), slot)| match slot.form {
            Form::Presence => Ok(Cells::presence(array)),
            Form::Number | Form::Span => Cells::of(array, ty),
        });
        Ok(Self {
            keys,
            places: places.collect(),
            values: values.collect::<Result<_>>()?,
            layout,
        })
    }

    pub fn traces(&self) -> Vec<Trace> {
        let rows = self.keys.iter().zip(&self.places);
        rows.filter_map(|(&key, &place)| Some(Trace { key: key?, place }))
            .collect()
    }

    #[inline]
    pub fn entry<'s>(&self, row: usize, scratch: &'s mut Scratch) -> Run<'s> {
        let (Scratch { words, heap }, stride) = (scratch, self.layout.stride);
        let Place { time, position } = self.places[row];
        heap.clear();
        words.clear();
        words.extend([time as u64, position]);
        words.resize(stride, 0);
        for (cells, slot) in self.values.iter().zip(&self.layout.slots) {
            match slot.form {
                _ if cells.is_null(row) => words[slot.null_word] |= slot.null_bit,
                Form::Number => words[slot.word] = cells.words[row],
                Form::Span => words[slot.word] = push_span(heap, cells.bytes(row)),
                Form::Presence => {}
            }
        }
        Run {
            words,
            heap,
            stride,
        }
    }
}

fn require(holds: bool, what: &str) -> Result<()> {
    match holds {
        true => Ok(()),
        false => Err(EngineError::Invalid(format!("derived rows need {what}"))),
    }
}
