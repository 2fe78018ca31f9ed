//! Seeded runs of the scheduler among readers and workers, on a network that delays, drops and
//! repeats messages, while workers hang or die and the master restarts.
//!
//! Once the faults stop, every reader must reach its end with each block's true count, in order. The
//! one job that has a bad block must fail there, and the stalled job must hold up no other.
//! `make simulate` runs more seeds, or replays one.

use std::time::{Duration, Instant};

use headrace_proto::v1::RowCounts;
use headrace_proto::v1::report_request::Outcome;
use headrace_table::BlockId;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::tests::{report, spec, want, worker};
use super::{Obstacle, Scheduler};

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
        self.scheduler.review(self.now);
        let stalled = spec(STALLED_JOB);
        want(&mut self.scheduler, "stalled", &stalled, 0..4, self.now);
        (0..self.readers.len()).for_each(|index| self.read(index));
        (0..self.workers.len()).for_each(|slot| self.work(slot));
        let tick = self.tick;
        for sent in self.in_flight.extract_if(.., |sent| sent.due <= tick) {
            let arrived = report(&sent.worker_id, sent.job, sent.block.0, sent.outcome);
            self.scheduler.report(&arrived, self.now);
        }
    }

    fn read(&mut self, index: usize) {
        let (is_request_lost, is_reply_lost) = (self.fault(0.3), self.fault(0.3));
        let reader = &mut self.readers[index];
        let next = reader.counts.len() as u64;
        if next == BLOCKS || reader.failure.is_some() || is_request_lost {
            return;
        }
        let (name, job) = (index.to_string(), spec(reader.job));
        let window = next..BLOCKS.min(next + 4);
        let ready = want(&mut self.scheduler, &name, &job, window, self.now);
        if is_reply_lost {
            return;
        }
        if let Some((planned, _)) = ready.blocks.first() {
            let mut workers = self.scheduler.fleet.statuses().into_iter();
            assert!(workers.any(|worker| worker.address.as_ref() == Some(&planned.worker)));
            reader.counts.push(planned.counts.unwrap().kept);
        } else if let Some(Obstacle::Final(cause)) = ready.obstacle {
            reader.failure = Some(cause);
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
        let Some(lease) = self.scheduler.lease(&info.id, self.now) else {
            return;
        };
        let (job, block) = (lease.job.digest[0], BlockId(lease.block.id));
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

fn simulate(seed: u64) {
    let mut world = World::new(seed);
    (0..FAULTY_TICKS + CALM_TICKS).for_each(|_| world.step());
    for reader in &world.readers {
        let (end, failure) = match reader.job {
            BAD_JOB => (
                BAD_BLOCK,
                Some("block 17 failed on every worker: a bad value"),
            ),
            _ => (BLOCKS, None),
        };
        let expected: Vec<_> = (0..end)
            .map(|block| true_count(reader.job, block))
            .collect();
        assert_eq!(reader.counts, expected, "seed {seed}");
        assert_eq!(reader.failure.as_deref(), failure, "seed {seed}");
    }
}

/// The seeds that `HEADRACE_SEEDS=FROM..TO` asks for. Each is printed as it begins, so that even a
/// run that hangs can be replayed.
fn chosen_seeds() -> Option<impl Iterator<Item = u64>> {
    let range = std::env::var("HEADRACE_SEEDS").ok()?;
    let (from, to) = range.split_once("..").expect("HEADRACE_SEEDS is FROM..TO");
    Some((from.parse().unwrap()..to.parse().unwrap()).inspect(|seed| println!("seed {seed}")))
}

#[test]
fn every_reader_gets_its_whole_stream_once_the_faults_stop() {
    match chosen_seeds() {
        Some(chosen) => chosen.for_each(simulate),
        None => (0..300).for_each(simulate),
    }
}
