//! The one thread that changes the spool. Requests that arrive during an fsync share the next one.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use headrace_table::stages::{Stretch, Timeline};
use headrace_table::{Keys, Timestamp};
use prost::Message;
use tokio::sync::{oneshot, watch};

use super::alarms::{Damage, Obstacle};
use super::state::State;
use super::store::Store;
use super::{Contents, Epoch, Shared, SpoolOptions, Survey, epochs};
use crate::entry::{Body, Kind, NodeRunId, SealedEntry};
use crate::error::{PipelineError, Result};

/// A group stops growing here, so that its copies in memory stay small.
const GROUP_BYTES: u64 = 4 << 20;
const REOPEN_PAUSE: Duration = Duration::from_secs(1);
/// How often the thread looks for room and for other chores, whether or not requests come.
const TICK: Duration = Duration::from_millis(250);
/// How long the high-water mark may go unsynced, and so how far it lags after a power cut.
const HIGH_WATER_LAG: Duration = Duration::from_secs(1);
/// A disk that fails again after each reopening must not look sound in between.
const FAILURE_SHOWN_FOR: Duration = Duration::from_secs(3);

pub(super) enum Command {
    Append(Append),
    Release(u64),
    SetPartitions(u32),
    ReadFailed(String),
    Survey {
        over: Vec<Epoch>,
        done: oneshot::Sender<Survey>,
    },
}

pub(super) struct Append {
    /// One for each shard, so at least one.
    pub bodies: Vec<Body>,
    pub done: oneshot::Sender<Result<Timestamp>>,
}

impl Append {
    fn bytes(&self) -> u64 {
        let sizes = self.bodies.iter().map(Message::encoded_len);
        sizes.sum::<usize>() as u64
    }

    fn rows(&self) -> u64 {
        let rows = self.bodies.iter().filter_map(|body| body.rows.as_ref());
        rows.map(|rows| rows.count).sum()
    }
}

pub(super) struct Writer {
    pub options: SpoolOptions,
    pub keys: Arc<Keys>,
    pub run: NodeRunId,
    pub store: Shared,
    pub state: State,
    pub contents: watch::Sender<Contents>,
    /// Set by a failed write, after which only the disk knows what the spool holds.
    pub failure: Option<(Instant, String)>,
    pub release_below: u64,
    /// Since the last survey.
    pub accepted: Timeline,
    /// The offset and accept time of the oldest entry, at the last survey.
    pub front: Option<(u64, Timestamp)>,
    pub damage: Damage,
    pub chores: Chores,
}

#[derive(Default)]
pub(super) struct Chores {
    last_done: Option<Instant>,
    /// When the high-water mark first moved since its last sync.
    unsynced_since: Option<Instant>,
    last_failure: Option<Instant>,
    /// The size of the last request, if the disk had no room for it.
    refused_bytes: u64,
}

impl Writer {
    pub fn run(mut self, commands: &Receiver<Command>) {
        loop {
            let first = match commands.recv_timeout(TICK) {
                Err(std::sync::mpsc::RecvTimeoutError::Disconnected) => {
                    return self.sync_high_water();
                }
                received => received.ok(),
            };
            self.recover();
            let (mut group, mut bytes, mut surveys) = (Vec::new(), 0, Vec::new());
            for command in first.into_iter().chain(commands.try_iter()) {
                match command {
                    Command::Release(offset) => self.release_below = self.release_below.max(offset),
                    Command::SetPartitions(count) => self.state.partitions = Some(count),
                    Command::ReadFailed(cause) => _ = self.fail(&PipelineError::Unavailable(cause)),
                    Command::Survey { over, done } => surveys.push((over, done)),
                    Command::Append(append) => match self.check_room(&append, bytes) {
                        Err(obstacle) => _ = append.done.send(Err(obstacle.refusal())),
                        Ok(()) => {
                            bytes += append.bytes();
                            group.push(append);
                        }
                    },
                }
                if bytes >= GROUP_BYTES {
                    break;
                }
            }
            self.append(group);
            self.release();
            self.do_chores();
            for (over, done) in surveys {
                _ = done.send(self.survey(&over));
            }
        }
    }

    fn do_chores(&mut self) {
        let is_older = |time: Option<Instant>, age| time.map(|time| time.elapsed() >= age);
        if is_older(self.chores.last_done, TICK) == Some(false) {
            return;
        }
        self.chores.last_done = Some(Instant::now());
        // Up to two ticks pass before the next look.
        if is_older(self.chores.unsynced_since, HIGH_WATER_LAG - 2 * TICK) == Some(true) {
            self.sync_high_water();
        }
        let is_failing = self.failure.is_some()
            || is_older(self.chores.last_failure, FAILURE_SHOWN_FOR) == Some(false);
        let obstacle = self.obstacle(0, self.chores.refused_bytes);
        let obstacle = obstacle.or(is_failing.then_some(Obstacle::FailingDisk));
        let SpoolOptions { faults, folder, .. } = &self.options;
        let node = self.state.stamper.spool;
        Obstacle::show(obstacle, faults, node, &folder.display().to_string());
    }

    fn sync_high_water(&mut self) {
        if self.chores.unsynced_since.take().is_none() {
            return;
        }
        let synced = self.store.read().as_ref().map(Store::sync_high_water);
        if let Some(Err(error)) = synced {
            self.fail(&error);
        }
    }

    fn survey(&mut self, over: &[Epoch]) -> Survey {
        self.state.epochs.retain(|epoch| !over.contains(epoch));
        let first = self.state.first;
        if first == self.state.next {
            self.front = None;
        } else if self.front.is_none_or(|(offset, _)| offset != first) {
            let time = (self.store.read().as_ref()).and_then(|s| s.outline(first).ok()?.1);
            self.front = time.map(|time| (first, time)).or(self.front);
        }
        Survey {
            accepted: std::mem::take(&mut self.accepted.stretches),
            epochs: self.state.epochs.clone(),
            front: self.front.map(|(_, time)| time),
            bytes: self.state.bytes_held(),
        }
    }

    fn check_room(&mut self, append: &Append, ahead: u64) -> Result<(), Obstacle> {
        // Watermarks pass a full spool, since a join needs them to empty it.
        if append.bodies.iter().all(|body| body.rows.is_none()) {
            return Ok(());
        }
        let obstacle = self.obstacle(ahead, append.bytes());
        self.chores.refused_bytes = match obstacle {
            Some(Obstacle::FullDisk) => append.bytes(),
            _ => 0,
        };
        obstacle.map_or(Ok(()), Err)
    }

    /// What keeps out a request of `bytes`, behind others of `ahead` bytes. One that is larger than
    /// the limit passes, since no wait would help it.
    fn obstacle(&self, ahead: u64, bytes: u64) -> Option<Obstacle> {
        if self.state.bytes_held() + ahead >= self.options.limit {
            return Some(Obstacle::Limit(self.options.limit));
        }
        let has_room = self.store.read().as_ref()?.has_room_for(ahead + bytes);
        (!has_room).then_some(Obstacle::FullDisk)
    }

    fn append(&mut self, group: Vec<Append>) {
        if group.is_empty() {
            return;
        }
        let (run, keys) = (self.run, Arc::clone(&self.keys));
        let mut stamps = Vec::new();
        let outcome = self.change(|store, state| {
            let mut entries = Vec::new();
            for append in &group {
                state.stamper.tick(Timestamp::now());
                for (shard, body) in (0..).zip(&append.bodies) {
                    let header = state.stamper.stamp(run, shard, body.kind());
                    let entry = SealedEntry::seal(header, body, &keys);
                    epochs::note(
                        &mut state.epochs,
                        &header,
                        entry.key_id().unwrap_or_default(),
                    );
                    entries.push(entry.encode());
                    stamps.extend((shard == 0).then_some(header.stamp));
                }
            }
            store.append(state, &entries)
        });
        for (index, append) in group.into_iter().enumerate() {
            let reply = outcome.clone().map(|()| stamps[index]);
            if let Ok(stamp) = reply
                && stamp.kind == Some(Kind::Events)
            {
                self.accepted.push(Stretch {
                    first: stamp.time,
                    last: stamp.time,
                    last_entry: stamp.number,
                    events: append.rows(),
                });
            }
            let reply = reply.map(|stamp| stamp.time);
            _ = append.done.send(reply.map_err(PipelineError::Unavailable));
        }
    }

    fn release(&mut self) {
        let offset = self.release_below.min(self.state.next);
        if offset > self.state.first {
            // After a failure this is tried again, since `release_below` stays.
            _ = self.change(|store, state| store.release(state, offset));
        }
    }

    /// Applies a write to a copy of the state, which readers see only once the write is done.
    fn change(
        &mut self,
        write: impl FnOnce(&Store, &mut State) -> Result<()>,
    ) -> Result<(), String> {
        if self.damage.is_found() {
            return Err("this ingest node is stopping, since its spool is damaged".into());
        }
        if let Some((_, cause)) = &self.failure {
            return Err(cause.clone());
        }
        let mut state = self.state.clone();
        let outcome = write(
            self.store.read().as_ref().expect("open unless failed"),
            &mut state,
        );
        match outcome {
            Ok(()) => {
                self.chores.unsynced_since.get_or_insert_with(Instant::now);
                self.publish(state);
                Ok(())
            }
            Err(error) => Err(self.fail(&error)),
        }
    }

    fn fail(&mut self, error: &PipelineError) -> String {
        self.damage.note(error);
        if self.failure.is_none() && !self.damage.is_found() {
            tracing::error!("{error}");
        }
        // Readers that keep failing must not put off the reopening.
        self.failure
            .get_or_insert((Instant::now(), error.to_string()));
        self.chores.last_failure = Some(Instant::now());
        error.to_string()
    }

    /// RocksDB takes no write after a failed one, so it is opened afresh.
    fn recover(&mut self) {
        let due = |(at, _): &(Instant, String)| at.elapsed() >= REOPEN_PAUSE;
        if !self.failure.as_ref().is_some_and(due) || self.damage.is_found() {
            return;
        }
        let shared = Arc::clone(&self.store);
        let mut slot = shared.write();
        *slot = None;
        match self.options.open_store(Some(&self.state)) {
            Ok((store, state)) => {
                tracing::info!("the spool is open again");
                *slot = Some(store);
                self.failure = None;
                self.publish(state);
            }
            Err(error) => {
                self.failure = Some((Instant::now(), self.fail(&error)));
            }
        }
    }

    fn publish(&mut self, state: State) {
        self.state = state;
        self.options.held_bytes.set(self.state.bytes_held() as i64);
        self.contents.send_replace(Contents::from(&self.state));
    }
}
