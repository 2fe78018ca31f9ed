//! Holds events and outcomes, and gives events their outcomes as their windows close.
//!
//! An outcome belongs to every event with its key that was accepted within `window` of it. So an
//! event is due at its time plus the window, and an outcome is needed for two windows. Each one's
//! claims are handed over only when it is due, which is why reading the log again brings back
//! exactly what was being held.

mod held;

use std::sync::Arc;
use std::time::Duration;

use arrow_array::{ArrayRef, UInt32Array};
use headrace_table::{Keys, Table, Timestamp};
use prost::Message;

use self::held::Held;
use super::hot_keys::HotKeys;
use super::outcome_monitor::OutcomeMonitor;
use super::rules::Rule;
use super::state::{Changes, Fate, OutcomeId, State, Ticket};
use super::windows::Windows;
use super::written::Written;
use crate::JoinConfig;
use crate::arrival::{Arrival, Claim, Sequence};
use crate::budget::Budget;
use crate::decode::sparse_batch;
use crate::draft::Draft;
use crate::entry::{Kind, Rows};
use crate::error::Result;
use crate::join_key::JoinKey;
use crate::metrics::JoinMetrics;
use crate::purger::PURGE_INTERVAL;
use crate::shape::{ColumnsById, Shape};
use crate::value::Value;

const SLICE_ROWS: usize = 16_384;

pub(super) struct Matcher {
    pub table: Table,
    keys: Arc<Keys>,
    state: Arc<State>,
    window: Duration,
    rules: Vec<Rule>,
    windows: Windows,
    pub monitor: OutcomeMonitor,
    pub hot_keys: HotKeys,
    written: Written,
    pub metrics: JoinMetrics,
    /// Outcomes from before this time may have met events that an earlier session wrote.
    resumed_at: Timestamp,
    serial: u64,
    /// Nothing in the queue is due earlier. Scans start here, past the tombstones.
    earliest_due: Timestamp,
}

impl Matcher {
    pub fn new(
        table: &Table,
        config: &JoinConfig,
        budget: Budget,
        metrics: &JoinMetrics,
        resumed_at: Timestamp,
    ) -> Result<Self> {
        // The state never outlives this process, so neither need its keys. A folder that a crash
        // leaves behind can be read by nobody, and no rotation concerns it.
        let keys = Arc::new(Keys::generate());
        let (window, rules) = (config.window.0, Rule::all(config)?);
        let (window_bytes, purge_interval) = (budget.join / 4, window.max(PURGE_INTERVAL));
        let state_bytes = budget.join - window_bytes;
        let state = State::create(
            &config.state,
            Arc::clone(&keys),
            state_bytes,
            purge_interval,
        )?;
        Ok(Self {
            table: table.clone(),
            state: Arc::new(state),
            keys,
            window,
            windows: Windows::new(rules.iter().map(|r| r.combine).collect(), window_bytes),
            rules,
            monitor: OutcomeMonitor::new(window, config.outcomes.len()),
            hot_keys: HotKeys::new(),
            written: Written::new(budget.written_keys),
            metrics: metrics.clone(),
            resumed_at,
            serial: 0,
            earliest_due: Timestamp(i64::MAX),
        })
    }

    /// Returns the time at which the arrival is due.
    pub fn hold(&mut self, shape: &Shape, arrival: Arrival) -> Result<Timestamp> {
        let is_outcomes = arrival.kind == Some(Kind::Outcomes);
        let windows = if is_outcomes { 2 } else { 1 };
        let ticket = Ticket {
            due: (arrival.time).saturating_add(self.window.saturating_mul(windows)),
            is_outcomes,
            request: arrival.run.map_or(self.serial, |run| run.0),
            serial: self.serial,
        };
        self.serial += arrival.rows.as_ref().map_or(1, Rows::len) as u64;
        self.earliest_due = self.earliest_due.min(ticket.due);

        let mut held = Held::new(arrival.time, &arrival.claims);
        match arrival.rows {
            None => {}
            Some(rows) if is_outcomes => {
                for slice in slices(&rows) {
                    self.index_outcomes(shape, &slice, ticket, &mut held)?;
                }
            }
            Some(rows) => {
                for slice in slices(&rows) {
                    let keys = self.keys_of(shape, &ColumnsById::new(&slice, &self.table)?)?;
                    keys.into_iter().for_each(|key| self.hot_keys.add(key));
                }
                held.events = Some(rows.pack()?);
                self.monitor.add_events(arrival.time, rows.len() as u64);
                self.metrics.waiting_events.inc_by(rows.len() as i64);
            }
        }
        let mut changes = self.state.changes();
        changes.enqueue(ticket, &held.encode_to_vec());
        for sequence in arrival.claims.iter().filter_map(Claim::sequence) {
            changes.set_claimant(sequence, ticket);
        }
        changes.apply()?;
        Ok(ticket.due)
    }

    /// The copy keeps its place in the queue, with no rows, so that its entry is still claimed.
    pub fn drop_later_copy(&mut self, sequence: Sequence, time: Timestamp) -> Result<bool> {
        let Some((ticket, item)) = self.state.claimant(sequence)? else {
            return Ok(false);
        };
        let copy = Held::read(item)?;
        if copy.time <= time.0 {
            return Ok(false);
        }
        let mut changes = self.state.changes();
        for outcome in copy.outcomes(ticket) {
            self.windows.forget(outcome.key);
            changes.remove_outcome(outcome);
            changes.apply_if_large()?;
        }
        let mut claims = copy.claims()?;
        claims.retain(|claim| claim.sequence() != Some(sequence));
        let emptied = Held::new(Timestamp(copy.time), &claims);
        changes.enqueue(ticket, &emptied.encode_to_vec());
        changes.apply()?;
        let events = copy.events.map_or(0, |events| events.count);
        self.metrics.waiting_events.dec_by(events as i64);
        Ok(true)
    }

    fn keys_of(&self, shape: &Shape, columns: &ColumnsById<'_>) -> Result<Vec<Option<JoinKey>>> {
        let key_columns = columns.get_all(&shape.key_columns)?;
        Ok(JoinKey::of_rows(&self.keys, &key_columns))
    }

    fn index_outcomes(
        &mut self,
        shape: &Shape,
        rows: &Rows,
        ticket: Ticket,
        held: &mut Held,
    ) -> Result<()> {
        let columns = ColumnsById::new(rows, &self.table)?;
        let outcomes = columns.get_all(&shape.outcome_columns)?;
        let (mut changes, mut values) = (self.state.changes(), Vec::new());
        for (row, key) in self.keys_of(shape, &columns)?.into_iter().enumerate() {
            self.hot_keys.add(key);
            let Some(key) = key else {
                self.metrics.unmatched_outcomes.inc();
                continue;
            };
            values.clear();
            for column in &outcomes {
                Value::at(column, row).write(&mut values);
            }
            let outcome = OutcomeId {
                key,
                time: Timestamp(held.time),
                serial: ticket.serial + (held.outcome_keys.len() / size_of::<JoinKey>()) as u64,
            };
            changes.add_outcome(outcome, self.unmet(key), &values);
            changes.apply_if_large()?;
            self.windows.stored(outcome);
            held.outcome_keys.extend(key.0);
        }
        for (index, column) in outcomes.iter().enumerate() {
            (self.monitor).add_values(index, (column.len() - column.null_count()) as u64);
        }
        changes.apply()
    }

    /// The fate of an outcome that meets no event.
    fn unmet(&self, key: JoinKey) -> Fate {
        match self.written.contains(key) {
            true => Fate::Late,
            false => Fate::Unmatched,
        }
    }

    /// Moves what is due by `watermark` into `draft`, until that holds `max_bytes`. Returns the
    /// time through which nothing is left.
    pub fn release(
        &mut self,
        shape: &Shape,
        watermark: Timestamp,
        draft: &mut Draft,
        max_bytes: usize,
    ) -> Result<Timestamp> {
        let mut through = watermark;
        if self.earliest_due > watermark {
            return Ok(through);
        }
        let state = Arc::clone(&self.state);
        let mut request: Vec<(Ticket, Held)> = Vec::new();
        for item in state.due(self.earliest_due, watermark) {
            let (ticket, held) = item?;
            let place = |ticket: &Ticket| (ticket.due, ticket.is_outcomes, ticket.request);
            if (request.first()).is_some_and(|(first, _)| place(first) != place(&ticket)) {
                self.release_request(shape, std::mem::take(&mut request), draft)?;
                if draft.bytes >= max_bytes {
                    through = Timestamp(ticket.due.0 - 1);
                    break;
                }
            }
            request.push((ticket, Held::read(held)?));
        }
        self.release_request(shape, request, draft)?;
        self.earliest_due = Timestamp(through.0 + 1);
        Ok(through)
    }

    fn release_request(
        &mut self,
        shape: &Shape,
        shards: Vec<(Ticket, Held)>,
        draft: &mut Draft,
    ) -> Result<()> {
        let Some(time) = shards.first().map(|(_, held)| Timestamp(held.time)) else {
            return Ok(());
        };
        let state = Arc::clone(&self.state);
        let (mut changes, mut events) = (state.changes(), Vec::new());
        for (ticket, held) in shards {
            changes.dequeue(ticket);
            let claims = held.claims()?;
            for sequence in claims.iter().filter_map(Claim::sequence) {
                changes.remove_claimant(sequence);
            }
            draft.add_claims(claims);
            match &held.events {
                Some(packed) => events.push(packed.unpack()?),
                None => self.expire_outcomes(ticket, &held, &mut changes)?,
            }
        }
        for slice in reunite(events)?.iter().flat_map(slices) {
            draft.add_rows(time, self.label(shape, time, slice)?);
        }
        changes.apply()
    }

    fn expire_outcomes(
        &mut self,
        ticket: Ticket,
        held: &Held,
        changes: &mut Changes<'_>,
    ) -> Result<()> {
        for outcome in held.outcomes(ticket) {
            let (fate, values) = self.state.outcome(outcome)?;
            self.windows.removed(outcome, values)?;
            // Its event may have been written only after it was read.
            let fate = match fate {
                Fate::Unmatched => self.unmet(outcome.key),
                known => known,
            };
            match fate {
                Fate::Matched => _ = self.metrics.matched_outcomes.inc(),
                _ if outcome.time <= self.resumed_at => {}
                Fate::Late => _ = self.metrics.late_outcomes.inc(),
                Fate::Unmatched => _ = self.metrics.unmatched_outcomes.inc(),
            }
            changes.remove_outcome(outcome);
            changes.apply_if_large()?;
        }
        Ok(())
    }

    /// The events under today's schema, with their outcomes or the defaults.
    fn label(&mut self, shape: &Shape, time: Timestamp, events: Rows) -> Result<Rows> {
        let columns = ColumnsById::new(&events, &self.table)?;
        let times = time.saturating_sub(self.window)..=time.saturating_add(self.window);
        let mut labels = vec![vec![Value::Null; events.len()]; self.rules.len()];
        let (mut finder, mut matched) = (self.state.finder(), 0);
        for (row, key) in self.keys_of(shape, &columns)?.into_iter().enumerate() {
            let Some(key) = key else { continue };
            let is_repeated = self.written.contains(key);
            self.written.insert(key);
            let found = (self.windows).combine(&mut finder, key, times.clone(), is_repeated)?;
            for (label, value) in labels.iter_mut().zip(found.unwrap_or_default()) {
                label[row].clone_from(value);
            }
            matched += u64::from(found.is_some());
        }
        finder.finish()?;
        self.metrics.matched_events.inc_by(matched);
        (self.metrics.unmatched_events).inc_by(events.len() as u64 - matched);
        self.metrics.waiting_events.dec_by(events.len() as i64);
        for ((metrics, rule), values) in self.metrics.labels.iter().zip(&self.rules).zip(&labels) {
            metrics.labelled.inc_by(rule.count_labelled(values));
        }

        let arrays = shape.schema.columns.iter().map(|column| {
            match shape.outcome_columns.iter().position(|c| c == column) {
                Some(at) => Ok(self.rules[at].finish(&mut labels[at], column.ty)),
                None => columns.get_sparse(column),
            }
        });
        let arrays = arrays.collect::<Result<Vec<ArrayRef>>>()?;
        Ok(Rows {
            schema_version: shape.schema.version,
            batch: sparse_batch(&shape.whole, arrays, events.len())?,
            ..events
        })
    }
}

/// The work on each row needs far more memory than the row, so a large request is taken in slices.
fn slices(rows: &Rows) -> impl Iterator<Item = Rows> {
    (0..rows.len()).step_by(SLICE_ROWS).map(|start| Rows {
        batch: (rows.batch).slice(start, SLICE_ROWS.min(rows.len() - start)),
        producer: rows.producer.clone(),
        places: Vec::new(),
        ..*rows
    })
}

/// Puts the shards of a request back in the order in which its rows were sent.
fn reunite(mut shards: Vec<Rows>) -> Result<Option<Rows>> {
    if shards.len() <= 1 {
        return Ok(shards.pop());
    }
    let places: Vec<u32> = shards
        .iter()
        .flat_map(|rows| &rows.places)
        .copied()
        .collect();
    let mut order: Vec<u32> = (0..places.len() as u32).collect();
    order.sort_by_key(|&index| places[index as usize]);
    let batches = shards.iter().map(|rows| &rows.batch);
    let batch = arrow_select::concat::concat_batches(shards[0].batch.schema_ref(), batches)?;
    Ok(Some(Rows {
        batch: arrow_select::take::take_record_batch(&batch, &UInt32Array::from(order))?,
        places: Vec::new(),
        ..shards.swap_remove(0)
    }))
}

#[cfg(test)]
mod tests;
