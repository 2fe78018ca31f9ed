//! What the simulated senders do, and what the table must hold as a result.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::{ArrayRef, Int64Array};
use headrace_table::Timestamp;

use super::World;
use crate::entry::Kind;
use crate::join_key::JoinKey;
use crate::service::{Numbering, Payload, Request};

const REQUESTS: u64 = 25;
const ROWS_A_REQUEST: u64 = 3;
const ROWS_A_SENDER: u64 = REQUESTS * ROWS_A_REQUEST;
/// The first ids of the three senders' rows.
const STEADY: u64 = 0;
const ROAMING: u64 = ROWS_A_SENDER;
const FILE: u64 = 2 * ROWS_A_SENDER;

pub struct Script<'a> {
    world: &'a World,
    /// By id: when the steady sender's events were accepted, and their clicks.
    events: RefCell<BTreeMap<u64, Timestamp>>,
    clicks: RefCell<Vec<(u64, Timestamp)>>,
}

impl<'a> Script<'a> {
    pub fn new(world: &'a World) -> Self {
        Self {
            world,
            events: RefCell::default(),
            clicks: RefCell::default(),
        }
    }

    pub fn rows(&self) -> u64 {
        3 * ROWS_A_SENDER
    }

    pub async fn play(&self) {
        tokio::join!(biased; self.steady(), self.roaming(), self.file(), self.clicker());
    }

    /// Sends in order to one node, with nothing to tell a repeat by but the entry itself.
    async fn steady(&self) {
        for request in 0..REQUESTS {
            self.world.dice.pause(0..300).await;
            let ids = ids(STEADY, request);
            let time = self.send(0, Kind::Events, ids.clone(), Numbering::None);
            self.events.borrow_mut().extend(ids.map(|id| (id, time)));
        }
    }

    /// Picks a node for each request, and often sends an earlier one again.
    async fn roaming(&self) {
        let dice = &self.world.dice;
        for request in 0..REQUESTS {
            for sequence in [request, dice.roll(request.saturating_sub(2)..request + 1)] {
                dice.pause(0..150).await;
                let (node, ids) = (dice.roll(0..2), ids(ROAMING, sequence));
                self.send(node, Kind::Events, ids, Numbering::Sequence(sequence));
            }
        }
    }

    /// Sends a file in pieces that overlap.
    async fn file(&self) {
        let (dice, mut sent) = (&self.world.dice, 0_u64);
        while sent < ROWS_A_SENDER {
            dice.pause(0..400).await;
            let start = sent.saturating_sub(dice.roll(0..6));
            sent = (sent + dice.roll(1..9)).min(ROWS_A_SENDER);
            let numbering = Numbering::File {
                hash: [7; 32],
                rows: Vec::from_iter(Some(start..sent)),
            };
            self.send(
                dice.roll(0..2),
                Kind::Events,
                FILE + start..FILE + sent,
                numbering,
            );
        }
    }

    /// Clicks on the steady sender's events through the other node: early, on time and too late.
    async fn clicker(&self) {
        let dice = &self.world.dice;
        for sequence in (0..REQUESTS).filter(|_| self.world.join.is_some()) {
            dice.pause(0..300).await;
            let near = dice.roll(sequence.saturating_sub(10)..sequence + 10);
            let ids = ids(STEADY, near.min(REQUESTS - 1));
            let send = |node| {
                self.send(
                    node,
                    Kind::Outcomes,
                    ids.clone(),
                    Numbering::Sequence(sequence),
                )
            };
            let time = send(1);
            self.clicks
                .borrow_mut()
                .extend(ids.clone().map(|id| (id, time)));
            if dice.roll(0..3) == 0 {
                // The copy that comes second may overtake the first.
                dice.pause(1..100).await;
                send(dice.roll(0..2));
            }
        }
    }

    pub fn send(&self, node: u64, kind: Kind, ids: Range<u64>, numbering: Numbering) -> Timestamp {
        let clicks = if kind == Kind::Outcomes {
            r#","clicks":1"#
        } else {
            ""
        };
        let lines: String = ids.map(|id| format!("{{\"id\":{id}{clicks}}}\n")).collect();
        let request = Request {
            kind,
            payload: Payload::Json(lines.into()),
            producer: "simulated".into(),
            numbering,
        };
        let World {
            shape, keys, join, ..
        } = self.world;
        let prepared = request.prepare(shape, join.as_ref().map(|join| join.shards), keys);
        self.world.nodes[node as usize].append(&prepared.unwrap().bodies)
    }

    pub fn audit(&self, rows: &[(i64, Option<i64>)], was_split: bool) {
        let mut ids = Vec::from_iter(rows.iter().map(|&(id, _)| id as u64));
        // Shards that two compactors hold keep only their own order.
        let mut by_shard = BTreeMap::<_, Vec<u64>>::new();
        for &id in ids.iter().filter(|&&id| id < ROAMING) {
            let shard = self.shard_of(id).filter(|_| was_split);
            by_shard.entry(shard).or_default().push(id);
        }
        let is_in_order = by_shard.values().all(|ids| ids.is_sorted());
        assert!(is_in_order, "one sender's rows changed places");
        ids.sort_unstable();
        assert_eq!(ids, Vec::from_iter(0..self.rows()), "rows lost or repeated");

        let window = self.world.join.as_ref().map(|join| join.window.0);
        for &(id, clicks) in rows {
            let expected = window.map(|window| self.clicks_within(id as u64, window));
            assert_eq!(clicks, expected, "the label of row {id}");
        }
    }

    fn shard_of(&self, id: u64) -> Option<usize> {
        let shards = self.world.join.as_ref()?.shards;
        let column: ArrayRef = Arc::new(Int64Array::from(vec![id as i64]));
        Some(JoinKey::of_rows(&self.world.keys, &[column])[0]?.shard(shards))
    }

    fn clicks_within(&self, id: u64, window: Duration) -> i64 {
        let Some(&event) = self.events.borrow().get(&id) else {
            return 0;
        };
        let meets = |&&(clicked, at): &&(u64, Timestamp)| {
            clicked == id && at.since(event).max(event.since(at)) <= window
        };
        self.clicks.borrow().iter().filter(meets).count() as i64
    }
}

fn ids(first: u64, request: u64) -> Range<u64> {
    first + request * ROWS_A_REQUEST..first + (request + 1) * ROWS_A_REQUEST
}
