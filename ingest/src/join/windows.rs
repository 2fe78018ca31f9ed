//! Finds what an event's outcomes add up to, at a cost that does not grow with its key's rows.
//!
//! Most keys have a few outcomes, which are simply read. For a key with many, one [`Window`] serves
//! all its events: they are written in order of accept time, so it only slides forward. An outcome
//! enters when an event's window reaches it, and leaves when the join lets it go, which is just
//! when the next event's window no longer covers it.
//!
//! The windows are only a cache. Any of them can be dropped, and is then read again from the state.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::{ControlFlow, RangeInclusive};

use headrace_table::Timestamp;

use super::state::{Finder, OutcomeId};
use super::summary::Summary;
use crate::Combine;
use crate::error::Result;
use crate::join_key::JoinKey;
use crate::value::Value;

/// Reading this many outcomes again for each event costs less than keeping a window.
const FEW_OUTCOMES: usize = 4;
/// A key's first event may be its only one, so it gets a window only with more than this.
const MANY_OUTCOMES: usize = 4_096;
/// One column of one key may take this share of the memory.
const COLUMNS_THAT_FIT: usize = 16;

pub(super) struct Windows {
    rules: Vec<Combine>,
    by_key: HashMap<JoinKey, Window, foldhash::fast::RandomState>,
    bytes: usize,
    max_bytes: usize,
    /// The last answer.
    values: Vec<Value>,
}

/// Sums up all the stored outcomes of a key that were accepted by `end`.
struct Window {
    end: Timestamp,
    /// The accept time of the last outcome that left.
    left: Option<Timestamp>,
    outcomes: u64,
    columns: Vec<Summary>,
    /// The columns' values, as of the last event.
    values: Vec<Value>,
    bytes: usize,
}

impl Windows {
    pub fn new(rules: Vec<Combine>, max_bytes: usize) -> Self {
        Self {
            rules,
            by_key: HashMap::default(),
            bytes: 0,
            max_bytes,
            values: Vec::new(),
        }
    }

    /// Each column's value over the key's outcomes within `times`, or `None` if there are none.
    /// `is_repeated` is a hint that other events have had this key.
    pub fn combine(
        &mut self,
        finder: &mut Finder<'_>,
        key: JoinKey,
        times: RangeInclusive<Timestamp>,
        is_repeated: bool,
    ) -> Result<Option<&[Value]>> {
        self.make_room();
        if (self.by_key.get(&key)).is_some_and(|window| !window.can_slide_to(&times)) {
            self.forget(key);
        }
        if !self.by_key.contains_key(&key) {
            let most = if is_repeated {
                FEW_OUTCOMES
            } else {
                MANY_OUTCOMES
            };
            match self.read_plainly(finder, key, times.clone(), most)? {
                0 => return Ok(None),
                count if count <= most => return Ok(Some(&self.values)),
                _ => {}
            }
        }
        let window = (self.by_key.entry(key))
            .or_insert_with(|| Window::before(*times.start(), self.rules.len()));
        if window.end < *times.end() {
            let column_bytes = self.max_bytes / COLUMNS_THAT_FIT;
            self.bytes -= window.bytes;
            window.slide(finder, key, times, &self.rules, column_bytes)?;
            self.bytes += window.bytes;
        }
        Ok(Some(&window.values))
    }

    /// Combines outcomes into `self.values` and counts them, but gives up at one more than `most`.
    fn read_plainly(
        &mut self,
        finder: &mut Finder<'_>,
        key: JoinKey,
        times: RangeInclusive<Timestamp>,
        most: usize,
    ) -> Result<usize> {
        self.values.clear();
        self.values.resize(self.rules.len(), Value::Null);
        let mut count = 0;
        finder.visit(key, times, |_, mut row| {
            for (value, &rule) in self.values.iter_mut().zip(&self.rules) {
                value.combine(Value::read(&mut row), rule);
            }
            count += 1;
            go_on_if(count <= most)
        })?;
        Ok(count)
    }

    /// Follows the storing of an outcome. After a stall, it may lie where a window has been already.
    pub fn stored(&mut self, outcome: OutcomeId) {
        if (self.by_key.get(&outcome.key)).is_some_and(|window| outcome.time <= window.end) {
            self.forget(outcome.key);
        }
    }

    /// Follows the removal of an outcome, whose values `row` gives.
    pub fn removed(
        &mut self,
        outcome: OutcomeId,
        row: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<()> {
        let Entry::Occupied(mut entry) = self.by_key.entry(outcome.key) else {
            return Ok(());
        };
        let window = entry.get_mut();
        // A window that ends before the oldest outcome has none.
        if outcome.time > window.end || window.outcomes <= 1 {
            self.bytes -= entry.remove().bytes;
            return Ok(());
        }
        let row = row()?;
        let mut row = row.as_slice();
        for column in &mut window.columns {
            column.remove(outcome.time, &Value::read(&mut row));
        }
        (window.left, window.outcomes) = (Some(outcome.time), window.outcomes - 1);
        Ok(())
    }

    pub fn forget(&mut self, key: JoinKey) {
        self.bytes -= self.by_key.remove(&key).map_or(0, |window| window.bytes);
    }

    /// Drops the windows that are cheapest to read again, and always keeps the dearest.
    fn make_room(&mut self) {
        if self.bytes <= self.max_bytes {
            return;
        }
        let sizes = self.by_key.iter().map(|(&key, w)| (w.outcomes, key.0));
        let mut sizes = Vec::from_iter(sizes);
        sizes.sort_unstable();
        sizes.pop();
        for (_, key) in sizes {
            if self.bytes > self.max_bytes / 4 * 3 {
                self.forget(JoinKey(key));
            }
        }
    }

    #[cfg(test)]
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Window {
    fn before(start: Timestamp, columns: usize) -> Self {
        Self {
            end: Timestamp(start.0 - 1),
            left: None,
            outcomes: 0,
            columns: (0..columns).map(|_| Summary::Empty).collect(),
            values: Vec::new(),
            bytes: 0,
        }
    }

    /// It cannot go back, as it would have to for events that were held up past `max_stall`.
    fn can_slide_to(&self, times: &RangeInclusive<Timestamp>) -> bool {
        self.end <= *times.end()
            && self.left < Some(*times.start())
            && !self.columns.iter().any(Summary::is_spent)
    }

    fn slide(
        &mut self,
        finder: &mut Finder<'_>,
        key: JoinKey,
        times: RangeInclusive<Timestamp>,
        rules: &[Combine],
        column_bytes: usize,
    ) -> Result<()> {
        let lacks_first = |column: &Summary| matches!(column, Summary::FirstLeft);
        if self.columns.iter().any(lacks_first) {
            finder.visit(key, *times.start()..=self.end, |time, mut row| {
                for column in &mut self.columns {
                    let value = Value::read(&mut row);
                    if lacks_first(column) {
                        column.add(Combine::First, time, value, column_bytes);
                    }
                }
                go_on_if(self.columns.iter().any(lacks_first))
            })?;
            let without_values = self.columns.iter_mut().filter(|c| lacks_first(c));
            without_values.for_each(|column| *column = Summary::Empty);
        }
        let entering = Timestamp(self.end.0 + 1)..=*times.end();
        finder.visit(key, entering, |time, mut row| {
            for (column, &rule) in self.columns.iter_mut().zip(rules) {
                column.add(rule, time, Value::read(&mut row), column_bytes);
            }
            self.outcomes += 1;
            ControlFlow::Continue(())
        })?;
        self.end = *times.end();
        self.values = self.columns.iter().map(Summary::value).collect();

        let values = self.values.iter().map(|v| size_of_val(v) + v.heap_bytes());
        let parts = self.columns.iter().map(Summary::bytes).chain(values);
        // A hash table is about half empty.
        self.bytes = 2 * size_of::<(JoinKey, Self)>() + parts.sum::<usize>();
        Ok(())
    }
}

fn go_on_if(condition: bool) -> ControlFlow<()> {
    match condition {
        true => ControlFlow::Continue(()),
        false => ControlFlow::Break(()),
    }
}
