//! Holds events and outcomes, and gives events their outcomes as their windows close.
//!
//! An outcome belongs to every event with its key that was accepted within `window` of it. So an
//! event is due at its time plus the window, and an outcome is needed for two windows. Each one's
//! claims are handed over only when it is due, which is why reading the log again brings back
//! exactly what was being held.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use headrace_table::{Keys, Table, Timestamp};
use prost::Message;

use super::key::JoinKey;
use super::rules::Rule;
use super::state::{Changes, Fate, OutcomeId, State, Ticket};
use super::supply::Supply;
use super::value::Value;
use super::written::Written;
use crate::compactor::{Arrival, Draft, Metrics};
use crate::entry::{Kind, PackedRows, Rows};
use crate::error::{PipelineError, Result};
use crate::shape::{ColumnsById, Shape};

/// An item in the queue.
#[derive(prost::Message)]
struct Held {
    #[prost(int64, tag = "1")]
    time: i64,
    /// As JSON.
    #[prost(bytes = "vec", tag = "2")]
    claims: Vec<u8>,
    #[prost(message, optional, tag = "3")]
    events: Option<PackedRows>,
    /// The keys of its outcomes, whose serial numbers follow its ticket's.
    #[prost(bytes = "vec", tag = "4")]
    outcome_keys: Vec<u8>,
}

pub(super) struct Matcher {
    pub table: Table,
    pub keys: Arc<Keys>,
    pub state: State,
    pub window: Duration,
    pub rules: Vec<Rule>,
    pub supply: Supply,
    pub written: Written,
    pub metrics: Metrics,
    /// Outcomes from before this time may have met events that an earlier session wrote.
    pub resumed_at: Timestamp,
    pub serial: u64,
    /// Nothing in the queue is due earlier. Scans start here, past the tombstones.
    pub earliest_due: Timestamp,
}

impl Matcher {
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

        let mut held = Held {
            time: arrival.time.0,
            claims: serde_json::to_vec(&arrival.claims).expect("claims are plain data"),
            ..Held::default()
        };
        let mut changes = self.state.changes();
        match arrival.rows {
            None => {}
            Some(rows) if is_outcomes => {
                let counts = self.index_outcomes(shape, &rows, ticket, &mut held, &mut changes)?;
                for (column, count) in counts.into_iter().enumerate() {
                    self.supply.add_values(column, count);
                }
            }
            Some(rows) => {
                held.events = Some(rows.pack()?);
                self.supply.add_events(arrival.time, rows.len() as u64);
                self.metrics.waiting_events.inc_by(rows.len() as i64);
            }
        }
        changes.enqueue(ticket, &held.encode_to_vec());
        changes.apply()?;
        Ok(ticket.due)
    }

    /// Returns how many values each outcome column has.
    fn index_outcomes(
        &self,
        shape: &Shape,
        rows: &Rows,
        ticket: Ticket,
        held: &mut Held,
        changes: &mut Changes<'_>,
    ) -> Result<Vec<u64>> {
        let columns = ColumnsById::new(rows, &self.table)?;
        let outcomes = columns.get_all(&shape.outcome_columns)?;
        let keys = JoinKey::of_rows(&self.keys, &columns.get_all(&shape.key_columns)?);
        let (time, mut serial, mut values) = (Timestamp(held.time), ticket.serial, Vec::new());
        for (row, key) in keys.into_iter().enumerate() {
            let Some(key) = key else {
                self.metrics.unmatched_outcomes.inc();
                continue;
            };
            values.clear();
            for column in &outcomes {
                Value::at(column, row).write(&mut values);
            }
            changes.add_outcome(OutcomeId { key, time, serial }, self.unmet(key), &values);
            held.outcome_keys.extend(key.0);
            serial += 1;
        }
        let counts = outcomes.iter().map(|c| (c.len() - c.null_count()) as u64);
        Ok(counts.collect())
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
        let (mut request, mut keys): (Vec<(Ticket, Held)>, _) = (Vec::new(), Vec::new());
        for item in self.state.due(self.earliest_due, watermark) {
            let (ticket, held) = item?;
            let place = |ticket: &Ticket| (ticket.due, ticket.is_outcomes, ticket.request);
            if (request.first()).is_some_and(|(first, _)| place(first) != place(&ticket)) {
                self.release_request(shape, std::mem::take(&mut request), draft, &mut keys)?;
                keys.drain(..).for_each(|key| self.written.insert(key));
                if draft.bytes >= max_bytes {
                    through = Timestamp(ticket.due.0 - 1);
                    break;
                }
            }
            request.push((ticket, Held::decode(held.as_slice()).map_err(damaged)?));
        }
        self.release_request(shape, request, draft, &mut keys)?;
        keys.into_iter().for_each(|key| self.written.insert(key));
        self.earliest_due = Timestamp(through.0 + 1);
        Ok(through)
    }

    /// Adds the keys of its events to `written`.
    fn release_request(
        &self,
        shape: &Shape,
        shards: Vec<(Ticket, Held)>,
        draft: &mut Draft,
        written: &mut Vec<JoinKey>,
    ) -> Result<()> {
        let Some(time) = shards.first().map(|(_, held)| Timestamp(held.time)) else {
            return Ok(());
        };
        let mut changes = self.state.changes();
        let (mut claims, mut events) = (Vec::new(), Vec::new());
        for (ticket, held) in shards {
            changes.dequeue(ticket);
            claims.append(&mut serde_json::from_slice(&held.claims).map_err(damaged)?);
            match &held.events {
                Some(packed) => events.push(packed.unpack()?),
                None => self.expire_outcomes(ticket, &held, &mut changes)?,
            }
        }
        let rows =
            reunite(events)?.map(|rows| self.label(shape, time, rows, &mut changes, written));
        draft.add(Arrival {
            time,
            kind: None,
            run: None,
            rows: rows.transpose()?,
            claims,
        });
        changes.apply()
    }

    fn expire_outcomes(
        &self,
        ticket: Ticket,
        held: &Held,
        changes: &mut Changes<'_>,
    ) -> Result<()> {
        let time = Timestamp(held.time);
        for (serial, &key) in (ticket.serial..).zip(held.outcome_keys.as_chunks().0) {
            let key = JoinKey(key);
            let outcome = OutcomeId { key, time, serial };
            // Its event may have been written only after it was read.
            let fate = match self.state.fate(outcome)? {
                Fate::Unmatched => self.unmet(key),
                known => known,
            };
            match fate {
                Fate::Matched => _ = self.metrics.matched_outcomes.inc(),
                _ if time <= self.resumed_at => {}
                Fate::Late => _ = self.metrics.late_outcomes.inc(),
                Fate::Unmatched => _ = self.metrics.unmatched_outcomes.inc(),
            }
            changes.remove_outcome(outcome);
        }
        Ok(())
    }

    /// The events under today's schema, with their outcomes or the defaults.
    fn label(
        &self,
        shape: &Shape,
        time: Timestamp,
        events: Rows,
        changes: &mut Changes<'_>,
        written: &mut Vec<JoinKey>,
    ) -> Result<Rows> {
        let columns = ColumnsById::new(&events, &self.table)?;
        let keys = JoinKey::of_rows(&self.keys, &columns.get_all(&shape.key_columns)?);
        let times = time.saturating_sub(self.window)..=time.saturating_add(self.window);
        let mut labels = vec![vec![Value::Null; events.len()]; self.rules.len()];
        let (mut finder, mut matched) = (self.state.finder(), 0);
        for (row, key) in keys.into_iter().enumerate() {
            let Some(key) = key else { continue };
            written.push(key);
            let mut found = false;
            finder.visit(key, times.clone(), changes, |mut values| {
                found = true;
                for (label, rule) in labels.iter_mut().zip(&self.rules) {
                    label[row].combine(Value::read(&mut values), rule.combine);
                }
            })?;
            matched += u64::from(found);
        }
        self.metrics.matched_events.inc_by(matched);
        (self.metrics.unmatched_events).inc_by(events.len() as u64 - matched);
        self.metrics.waiting_events.dec_by(events.len() as i64);
        for ((metrics, rule), values) in self.metrics.labels.iter().zip(&self.rules).zip(&labels) {
            metrics.labelled.inc_by(rule.count_labelled(values));
        }

        let arrays = shape.schema.columns.iter().map(|column| {
            match shape.outcome_columns.iter().position(|c| c == column) {
                Some(at) => Ok(self.rules[at].finish(&mut labels[at], column.ty)),
                None => columns.get(column),
            }
        });
        let arrays = arrays.collect::<Result<Vec<ArrayRef>>>()?;
        Ok(Rows {
            schema_version: shape.schema.version,
            batch: RecordBatch::try_new(Arc::clone(&shape.whole), arrays)?,
            ..events
        })
    }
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

fn damaged(error: impl std::fmt::Display) -> PipelineError {
    PipelineError::Damaged(format!(
        "the join's state is damaged: {error}; start the compactor again to rebuild it"
    ))
}
