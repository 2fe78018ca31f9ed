//! Seeded runs of the scheduler among readers and workers, on a network that delays, drops and
//! repeats messages, while workers hang or die and the master restarts.
//!
//! Once the faults stop, every reader must reach its end with each block's true count, in order. The
//! one job that has a bad block must fail there, and the stalled job must hold up no other.

use std::time::{Duration, Instant};

use bytes::Bytes;
use headrace_proto::v1::report_request::Outcome;
use headrace_proto::v1::{JobSpec, RowCounts, WorkerInfo};
use headrace_table::BlockId;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::scheduler::{Scheduler, SplitState, Wanted};

const BLOCKS: u64 = 40;
const TICK: Duration = Duration::from_millis(100);
const FAULTY_TICKS: u32 = 300;
const CALM_TICKS: u32 = 900;
const BAD_JOB: u8 = 2;
const BAD_BLOCK: u64 = 17;
const STALLED_JOB: u8 = 3;

fn true_count(job: u8, block: u64) -> u64 {
    (block * 31 + u64::from(job) * 7) % 11
}

fn spec(job: u8) -> JobSpec {
    JobSpec {
        digest: Bytes::from(vec![job]),
        ..JobSpec::default()
    }
}

fn worker(slot: usize, life: u32) -> WorkerInfo {
    WorkerInfo {
        id: format!("{slot}.{life}"),
        address: slot.to_string(),
        threads: 1,
        result_bytes: 16 << 20,
        ..WorkerInfo::default()
    }
}

fn wanted(blocks: std::ops::Range<u64>) -> Vec<Wanted> {
    let one = |id| Wanted {
        id: BlockId(id),
        bytes: 4 << 20,
        block_json: String::new(),
    };
    blocks.map(one).collect()
}

struct Reader {
    job: u8,
    counts: Vec<u64>,
    failure: Option<String>,
}

#[derive(Default)]
struct Worker {
    life: u32,
    frozen_until: u32,
    busy_until: u32,
}

struct Report {
    due: u32,
    worker_id: String,
    job: u8,
    block: BlockId,
    outcome: Outcome,
}

struct World {
    random: StdRng,
    tick: u32,
    now: Instant,
    scheduler: Scheduler,
    readers: Vec<Reader>,
    workers: Vec<Worker>,
    in_flight: Vec<Report>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let reader = |job| Reader {
            job,
            counts: Vec::new(),
            failure: None,
        };
        Self {
            workers: (0..random.random_range(1..5))
                .map(|_| Worker::default())
                .collect(),
            random,
            tick: 0,
            now: Instant::now(),
            scheduler: Scheduler::default(),
            readers: [0, 0, 0, 1, BAD_JOB, BAD_JOB].map(reader).into(),
            in_flight: Vec::new(),
        }
    }

    fn fault(&mut self, chance: f64) -> bool {
        self.tick < FAULTY_TICKS && self.random.random_bool(chance)
    }

    fn step(&mut self) {
        (self.tick, self.now) = (self.tick + 1, self.now + TICK);
        if self.fault(0.02) {
            self.scheduler = Scheduler::default();
        }
        self.scheduler.expire(self.now);
        self.scheduler
            .want("stalled", &spec(STALLED_JOB), &wanted(0..4), self.now);
        (0..self.readers.len()).for_each(|index| self.read(index));
        (0..self.workers.len()).for_each(|slot| self.work(slot));
        let tick = self.tick;
        for report in self.in_flight.extract_if(.., |report| report.due <= tick) {
            let Report {
                worker_id,
                job,
                block,
                outcome,
                ..
            } = report;
            self.scheduler
                .report(&worker_id, &[job], block, outcome, self.now);
        }
    }

    fn read(&mut self, index: usize) {
        let (is_request_lost, is_reply_lost) = (self.fault(0.3), self.fault(0.3));
        let reader = &mut self.readers[index];
        let next = reader.counts.len() as u64;
        if next == BLOCKS || reader.failure.is_some() || is_request_lost {
            return;
        }
        let window = wanted(next..BLOCKS.min(next + 4));
        self.scheduler
            .want(&index.to_string(), &spec(reader.job), &window, self.now);
        match self
            .scheduler
            .state_of(&[reader.job], BlockId(next), self.now)
        {
            _ if is_reply_lost => {}
            SplitState::Done { counts, address } => {
                assert!(self.scheduler.workers().any(|info| info.address == address));
                reader.counts.push(counts.kept);
            }
            SplitState::Failed(cause) => reader.failure = Some(cause),
            SplitState::Waiting(_) => {}
        }
    }

    fn work(&mut self, slot: usize) {
        if self.fault(0.02) {
            self.workers[slot] = Worker {
                life: self.workers[slot].life + 1,
                ..Worker::default()
            };
        }
        if self.fault(0.02) {
            self.workers[slot].frozen_until = self.tick + self.random.random_range(1..120);
        }
        if self.workers[slot].frozen_until > self.tick {
            return;
        }
        let info = worker(slot, self.workers[slot].life);
        self.scheduler.hear_from_worker(info.clone(), self.now);
        if self.workers[slot].busy_until > self.tick {
            return;
        }
        let Some((job, block)) = self.scheduler.lease(&info.id, self.now) else {
            return;
        };
        let (job, block) = (job.digest[0], block.id);
        let outcome = if self.fault(0.1) {
            Outcome::Interrupted("the store timed out".into())
        } else if (job, block.0) == (BAD_JOB, BAD_BLOCK) {
            Outcome::Failed("a bad value".into())
        } else {
            Outcome::Done(RowCounts {
                kept: true_count(job, block.0),
                ..RowCounts::default()
            })
        };
        let took = if self.fault(0.05) { 150 } else { 1 };
        self.workers[slot].busy_until = self.tick + took;
        let copies = if self.fault(0.2) {
            self.random.random_range(0..3)
        } else {
            1
        };
        for _ in 0..copies {
            let delay = if self.fault(0.2) {
                self.random.random_range(1..200)
            } else {
                0
            };
            let (due, worker_id) = (self.tick + took + delay, info.id.clone());
            self.in_flight.push(Report {
                due,
                worker_id,
                job,
                block,
                outcome: outcome.clone(),
            });
        }
    }
}

#[test]
fn every_reader_gets_its_whole_stream_once_the_faults_stop() {
    for seed in 0..300 {
        let mut world = World::new(seed);
        (0..FAULTY_TICKS + CALM_TICKS).for_each(|_| world.step());
        for reader in &world.readers {
            let (end, failure) = match reader.job {
                BAD_JOB => (BAD_BLOCK, Some("a bad value")),
                _ => (BLOCKS, None),
            };
            let expected: Vec<_> = (0..end)
                .map(|block| true_count(reader.job, block))
                .collect();
            assert_eq!(reader.counts, expected, "seed {seed}");
            assert_eq!(reader.failure.as_deref(), failure, "seed {seed}");
        }
    }
}

/// Two workers, and the given jobs each wanting two blocks.
fn two_workers(jobs: &[u8], now: Instant) -> Scheduler {
    let mut scheduler = Scheduler::default();
    (0..2).for_each(|slot| scheduler.hear_from_worker(worker(slot, 0), now));
    for job in jobs {
        scheduler.want(&job.to_string(), &spec(*job), &wanted(0..2), now);
    }
    scheduler
}

fn lease(scheduler: &mut Scheduler, worker_id: &str, now: Instant) -> Option<(u8, u64)> {
    let (job, block) = scheduler.lease(worker_id, now)?;
    Some((job.digest[0], block.id.0))
}

#[test]
fn jobs_take_turns() {
    let now = Instant::now();
    let mut scheduler = two_workers(&[0, 1], now);
    let leases: Vec<_> = std::iter::from_fn(|| lease(&mut scheduler, "0.0", now)).collect();
    assert_eq!(leases, [(0, 0), (1, 0), (0, 1), (1, 1)]);
}

#[test]
fn a_slow_split_goes_to_another_worker_and_at_last_to_any() {
    let now = Instant::now();
    let after = |seconds| now + Duration::from_secs(seconds);
    let mut scheduler = two_workers(&[0], now);
    assert_eq!(lease(&mut scheduler, "0.0", now), Some((0, 0)));
    assert_eq!(lease(&mut scheduler, "0.0", now), Some((0, 1)));
    assert_eq!(lease(&mut scheduler, "1.0", now), None);
    assert_eq!(lease(&mut scheduler, "0.0", after(2)), None);
    assert_eq!(lease(&mut scheduler, "1.0", after(2)), Some((0, 0)));
    assert_eq!(lease(&mut scheduler, "0.0", after(10)), Some((0, 1)));
}

#[test]
fn a_split_fails_only_once_every_worker_has_failed_it() {
    let now = Instant::now();
    let mut scheduler = two_workers(&[0], now);
    for (worker_id, expected) in [
        ("0.0", SplitState::Waiting(None)),
        ("1.0", SplitState::Failed("bad".into())),
    ] {
        assert_eq!(lease(&mut scheduler, worker_id, now), Some((0, 0)));
        scheduler.report(
            worker_id,
            &[0],
            BlockId(0),
            Outcome::Failed("bad".into()),
            now,
        );
        assert_eq!(scheduler.state_of(&[0], BlockId(0), now), expected);
    }
}

#[test]
fn a_reader_that_pauses_for_minutes_is_forgotten_and_then_served_again() {
    let now = Instant::now();
    let later = now + Duration::from_secs(600);
    let mut scheduler = two_workers(&[0], now);
    scheduler.hear_from_worker(worker(0, 0), later);
    scheduler.expire(later);
    assert_eq!(lease(&mut scheduler, "0.0", later), None);
    scheduler.want("0", &spec(0), &wanted(1..3), later);
    assert_eq!(lease(&mut scheduler, "0.0", later), Some((0, 1)));
}
