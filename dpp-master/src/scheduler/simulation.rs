//! Seeded runs of the scheduler among readers and workers, on a network that delays, drops and
//! repeats messages, while workers hang or die, the master restarts, and merges join row groups.
//! Some readers are ranks of one run, and one has a run that begins and ends inside row groups.
//!
//! Once the faults stop, every reader must reach its end with each block's true count, in order. The
//! one job that has a bad block must fail there, whatever span the block is in, and the stalled job must hold up no other.
//! `make simulate` runs more seeds, or replays one.

use std::ops::Range;
use std::time::{Duration, Instant};

use headrace_proto::v1::report_request::Outcome;
use headrace_proto::v1::{ReportRequest, RowCounts};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::tests::{hear, report, spec, want, want_spans, worker};
use super::{Obstacle, Scheduler};

const BLOCKS: u64 = 40;
const TICK: Duration = Duration::from_millis(100);
const FAULTY_TICKS: u32 = 300;
const CALM_TICKS: u32 = 900;
const BAD_JOB: u8 = 2;
const BAD_BLOCK: u64 = 17;
const STALLED_JOB: u8 = 3;
/// Each merge doubles the blocks in a row group.
const LARGEST_GROUP: u64 = 16;

fn true_count(job: u8, block: u64) -> u64 {
    (block * 31 + u64::from(job) * 7) % 11
}

struct Reader {
    name: &'static str,
    job: u8,
    blocks: Range<u64>,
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
    request: ReportRequest,
}

struct World {
    random: StdRng,
    tick: u32,
    now: Instant,
    scheduler: Scheduler,
    group: u64,
    readers: Vec<Reader>,
    workers: Vec<Worker>,
    in_flight: Vec<Report>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let reader = |(name, job, blocks)| Reader {
            name,
            job,
            blocks,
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
            group: 1,
            readers: [
                ("a/0", 0, 0..BLOCKS),
                ("a/1", 0, 0..BLOCKS),
                ("a/2", 0, 0..BLOCKS),
                ("b", 0, 5..BLOCKS - 3),
                ("c", 1, 0..BLOCKS),
                ("d/0", BAD_JOB, 0..BLOCKS),
                ("d/1", BAD_JOB, 0..BLOCKS),
                ("e", BAD_JOB, BAD_BLOCK + 1..BLOCKS),
            ]
            .map(reader)
            .into(),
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
        if self.fault(0.1) {
            self.group = LARGEST_GROUP.min(self.group * 2);
        }
        self.scheduler.review(self.now);
        let stalled = spec(STALLED_JOB);
        want(&mut self.scheduler, "stalled", &stalled, 0..4, self.now);
        (0..self.readers.len()).for_each(|index| self.read(index));
        (0..self.workers.len()).for_each(|slot| self.work(slot));
        let tick = self.tick;
        for sent in self.in_flight.extract_if(.., |sent| sent.due <= tick) {
            self.scheduler.report(&sent.request, self.now);
        }
    }

    fn read(&mut self, index: usize) {
        let (is_request_lost, is_reply_lost) = (self.fault(0.3), self.fault(0.3));
        let reader = &mut self.readers[index];
        let (next, end) = (
            reader.blocks.start + reader.counts.len() as u64,
            reader.blocks.end,
        );
        if next == end || reader.failure.is_some() || is_request_lost {
            return;
        }
        let (scheduler, job) = (&mut self.scheduler, spec(reader.job));
        let window = next..end.min((next + 4).next_multiple_of(self.group));
        want_spans(scheduler, reader.name, &job, (window, self.group), self.now);
        let told = hear(scheduler, reader.name, &job, next, self.now);
        if is_reply_lost {
            return;
        }
        for (kept, address) in told.blocks {
            assert!(address.parse::<usize>().unwrap() < self.workers.len());
            reader.counts.push(kept);
        }
        if let Some(Obstacle::Final(cause)) = told.obstacle {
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
        let (job, first) = (lease.job.digest[0], lease.span.first_block);
        let blocks = first..first + u64::from(lease.span.blocks);
        let counts = |block| RowCounts {
            kept: true_count(job, block),
            ..RowCounts::default()
        };
        let outcome = if self.fault(0.1) {
            Outcome::Interrupted("the store timed out".into())
        } else if job == BAD_JOB && blocks.contains(&BAD_BLOCK) {
            Outcome::Failed("a bad value".into())
        } else {
            Outcome::Done(counts(first))
        };
        let request = ReportRequest {
            further_blocks: lease.span.blocks - 1,
            further_counts: blocks.skip(1).map(counts).collect(),
            ..report(&info.id, job, first, outcome)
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
            let (due, request) = (self.tick + took + delay, request.clone());
            self.in_flight.push(Report { due, request });
        }
    }
}

fn simulate(seed: u64) {
    let mut world = World::new(seed);
    (0..FAULTY_TICKS + CALM_TICKS).for_each(|_| world.step());
    for reader in &world.readers {
        let (end, failure) = match reader.job {
            BAD_JOB if reader.blocks.contains(&BAD_BLOCK) => (
                BAD_BLOCK,
                Some("block 17 failed on every worker: a bad value"),
            ),
            _ => (reader.blocks.end, None),
        };
        let expected: Vec<_> = (reader.blocks.start..end)
            .map(|block| true_count(reader.job, block))
            .collect();
        assert_eq!(reader.counts, expected, "seed {seed}");
        assert_eq!(reader.failure.as_deref(), failure, "seed {seed}");
    }
    world
        .readers
        .iter()
        .for_each(|reader| world.scheduler.remove_reader(reader.name));
    world.scheduler.remove_reader("stalled");
    assert!(world.scheduler.streams.is_empty(), "seed {seed}");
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
