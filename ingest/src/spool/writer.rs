//! The one thread that changes the spool. Requests that arrive during an fsync share the next one.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use headrace_table::stages::{Stretch, Timeline};
use headrace_table::{Keys, Timestamp};
use prost::Message;
use tokio::sync::{oneshot, watch};

use super::store::{State, Store};
use super::{Contents, Epoch, Shared, SpoolOptions, Survey, epochs};
use crate::entry::{Body, Kind, Record, RunId};
use crate::error::{PipelineError, Result};

/// A group stops growing here, so that its copies in memory stay small.
const GROUP_BYTES: u64 = 4 << 20;
const REOPEN_PAUSE: Duration = Duration::from_secs(1);

pub(super) enum Command {
    Append(Append),
    Release(u64),
    SetPartitions(u32),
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
    pub run: RunId,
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
}

impl Writer {
    pub fn run(mut self, commands: &Receiver<Command>) {
        loop {
            let first = match commands.recv_timeout(REOPEN_PAUSE) {
                Err(std::sync::mpsc::RecvTimeoutError::Disconnected) => return,
                received => received.ok(),
            };
            self.recover();
            let (mut group, mut bytes, mut surveys) = (Vec::new(), 0, Vec::new());
            for command in first.into_iter().chain(commands.try_iter()) {
                match command {
                    Command::Release(offset) => self.release_below = self.release_below.max(offset),
                    Command::SetPartitions(count) => self.state.partitions = Some(count),
                    Command::Survey { over, done } => surveys.push((over, done)),
                    Command::Append(append) => match self.check_room(&append, bytes) {
                        Err(refusal) => _ = append.done.send(Err(refusal)),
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
            for (over, done) in surveys {
                _ = done.send(self.survey(&over));
            }
        }
    }

    fn survey(&mut self, over: &[Epoch]) -> Survey {
        self.state.epochs.retain(|epoch| !over.contains(epoch));
        let first = self.state.first;
        if first == self.state.next {
            self.front = None;
        } else if self.front.is_none_or(|(offset, _)| offset != first) {
            let time = (self.store.read().as_ref()).and_then(|s| s.accept_time(first).ok()?);
            self.front = time.map(|time| (first, time)).or(self.front);
        }
        Survey {
            accepted: std::mem::take(&mut self.accepted.stretches),
            epochs: self.state.epochs.clone(),
            front: self.front.map(|(_, time)| time),
            bytes: self.state.bytes_held(),
        }
    }

    fn check_room(&self, append: &Append, ahead: u64) -> Result<()> {
        let bytes = ahead + append.bytes();
        let (held, limit) = (self.state.bytes_held(), self.options.limit);
        // Watermarks pass a full spool, since a join needs them to empty it. So does one request
        // larger than the limit, which no wait would help.
        let has_rows = append.bodies.iter().any(|body| body.rows.is_some());
        if has_rows && held + ahead >= limit {
            return Err(PipelineError::Busy(format!(
                "the spool has reached its limit of {limit} bytes, because Kafka or the table is \
                 not taking rows; retry later"
            )));
        }
        let store = self.store.read();
        if has_rows && store.as_ref().is_some_and(|s| !s.has_room_for(bytes)) {
            return Err(PipelineError::Unavailable(
                "the spool's disk is full; retry later".into(),
            ));
        }
        Ok(())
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
                    let entry = Record::seal(header, body, &keys);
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
                self.publish(state);
                Ok(())
            }
            Err(error) => Err(self.fail(&error)),
        }
    }

    fn fail(&mut self, error: &PipelineError) -> String {
        if self.failure.is_none() {
            tracing::error!("{error}");
        }
        self.failure = Some((Instant::now(), error.to_string()));
        error.to_string()
    }

    /// RocksDB takes no write after a failed one, so it is opened afresh.
    fn recover(&mut self) {
        let due = |(at, _): &(Instant, String)| at.elapsed() >= REOPEN_PAUSE;
        if !self.failure.as_ref().is_some_and(due) {
            return;
        }
        let shared = Arc::clone(&self.store);
        let mut slot = shared.write();
        *slot = None;
        match self.options.open_store() {
            Ok((store, state)) => {
                tracing::info!("the spool is open again");
                *slot = Some(store);
                self.failure = None;
                self.publish(state);
            }
            Err(error) => _ = self.fail(&error),
        }
    }

    fn publish(&mut self, state: State) {
        self.state = state;
        self.options.held_bytes.set(self.state.bytes_held() as i64);
        self.contents.send_replace(Contents::from(&self.state));
    }
}
