//! Seeded runs of the scaler against trainers with buffers, workers of uneven speed, and an engine
//! that takes its time to start them. The scaler sees only what a real master would.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{Scaler, Signals};
use crate::recent::fade;

const SECOND: Duration = Duration::from_secs(1);
const TO_SETTLE: u32 = 20 * 60;
const TO_WATCH: u32 = 20 * 60;

/// Rows are counted in what one worker makes in a second.
#[derive(Clone, Default)]
struct Trainer {
    appetite: f64,
    buffer_seconds: f64,
    buffered: f64,
    stall: f64,
}

#[derive(Clone)]
struct World {
    seed: u64,
    trainers: Vec<Trainer>,
    workers: u32,
    /// The share of workers' time that can be put to use.
    usable: f64,
    /// By how much supply and demand vary from second to second.
    noise: f64,
    /// The most that the store can supply.
    store_limit: f64,
    start_delay: usize,
    load: f64,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let scale = 10_f64.powf(random.random_range(0.3..2.5));
        let count = random.random_range(1..5);
        let trainer = |_| Trainer {
            appetite: scale * random.random_range(0.3..1.0),
            buffer_seconds: random.random_range(1.0..4.0),
            ..Trainer::default()
        };
        let trainers = (0..count).map(trainer).collect();
        Self {
            seed,
            trainers,
            workers: [1, (scale * 8.0) as u32][random.random_range(0..2)],
            usable: random.random_range(0.75..1.0),
            noise: random.random_range(0.01..0.1),
            store_limit: f64::MAX,
            start_delay: random.random_range(5..60),
            load: 0.0,
        }
    }

    /// Shares a second's supply equally among the trainers that have room for it.
    fn tick(&mut self, random: &mut StdRng) -> Signals {
        let mut vary = || 1.0 + random.random_range(-self.noise..self.noise);
        let capacity = f64::from(self.workers) * self.usable * vary();
        let supply = capacity.min(self.store_limit);
        let (mut left, kept) = (supply, fade(SECOND));
        let mut wishes: Vec<_> = (self.trainers.iter_mut())
            .map(|trainer| {
                let eaten = trainer.appetite * vary();
                let room = trainer.appetite * trainer.buffer_seconds - trainer.buffered;
                (eaten + room, eaten, trainer)
            })
            .collect();
        wishes.sort_by(|a, b| a.0.total_cmp(&b.0));
        let count = wishes.len();
        for (served, (wish, eaten, trainer)) in wishes.into_iter().enumerate() {
            let given = wish.min(left / (count - served) as f64);
            left -= given;
            let missing = (eaten - trainer.buffered - given).max(0.0);
            trainer.buffered += given - eaten + missing;
            trainer.stall = trainer.stall * kept + (1.0 - kept) * missing / eaten;
        }
        self.load = self.load * kept + (1.0 - kept) * self.usable * (supply - left) / capacity;

        let stalls = self.trainers.iter().map(|trainer| trainer.stall);
        let fill = |t: &Trainer| t.buffered / (t.appetite * t.buffer_seconds);
        let worst_stall = stalls.clone().fold(0.0, f64::max);
        let on_cpu = if supply < capacity { 0.0 } else { 1.0 };
        Signals {
            workers: self.workers,
            load: self.load,
            mean_cpu_stall: on_cpu * stalls.sum::<f64>() / count as f64,
            worst_cpu_stall: on_cpu * worst_stall,
            worst_stall,
            least_buffer_fill: self.trainers.iter().map(fill).reduce(f64::min),
        }
    }

    /// The fewest workers with which no trainer waits for 1% of its time, found by trying.
    fn fewest(&self) -> u32 {
        let ends_stalls = |&workers: &u32| {
            let mut world = Self {
                workers,
                ..self.clone()
            };
            let mut random = StdRng::seed_from_u64(self.seed);
            let stalls = (0..300).map(|_| world.tick(&mut random).worst_stall);
            stalls.skip(100).sum::<f64>() / 200.0 < 0.01
        };
        let appetite: f64 = self.trainers.iter().map(|trainer| trainer.appetite).sum();
        let too_few = (appetite / self.usable * 0.97) as u32;
        (too_few.max(1)..).find(ends_stalls).unwrap()
    }
}

struct Simulation {
    world: World,
    random: StdRng,
    now: Instant,
    scaler: Scaler,
    /// The recent answers, oldest first. A worker runs once all of them have asked for it.
    asked: VecDeque<u32>,
}

impl Simulation {
    fn new(world: World) -> Self {
        let now = Instant::now();
        Self {
            random: StdRng::seed_from_u64(world.seed + 1),
            asked: vec![world.workers; world.start_delay].into(),
            scaler: Scaler::new(now),
            world,
            now,
        }
    }

    /// Returns each second's answer and worst stall.
    fn go(&mut self, seconds: u32) -> Vec<(u32, f64)> {
        let second = |_| {
            self.now += SECOND;
            let signals = self.world.tick(&mut self.random);
            self.scaler.observe(signals, self.now);
            self.asked.pop_front();
            self.asked.push_back(self.scaler.wanted());
            self.world.workers = *self.asked.iter().min().unwrap();
            (self.scaler.wanted(), signals.worst_stall)
        };
        (0..seconds).map(second).collect()
    }

    /// Returns the answer's excess over the fewest, unless one worker is over a fifth of them.
    fn assert_settles(&mut self) -> Option<f64> {
        let (seed, fewest) = (self.world.seed, self.world.fewest());
        self.go(TO_SETTLE);
        let watched = self.go(TO_WATCH);
        let mut answers: Vec<_> = watched.iter().map(|&(wanted, _)| wanted).collect();
        answers.dedup();
        let context = format!("seed {seed}: {answers:?} where {fewest} would do");
        let is_one_way = answers.is_sorted() || answers.iter().rev().is_sorted();
        assert!(is_one_way && answers.len() <= 3, "it oscillates; {context}");
        let is_near = |answer: &u32| answer.abs_diff(fewest) <= (fewest / 5).max(1);
        assert!(answers.iter().all(is_near), "{context}");
        let stall = watched.iter().map(|&(_, stall)| stall).sum::<f64>() / f64::from(TO_WATCH);
        assert!(stall < 0.01, "trainers wait for {stall}; {context}");
        let most = answers.into_iter().max().unwrap();
        (fewest >= 5).then(|| f64::from(most) / f64::from(fewest) - 1.0)
    }
}

#[test]
fn it_settles_near_the_fewest_workers_that_end_the_stalls_and_again_when_demand_changes() {
    let mut excesses = Vec::new();
    for seed in 0..100 {
        let mut run = Simulation::new(World::new(seed));
        excesses.extend(run.assert_settles());
        let factor = if seed % 2 == 0 { 2.5 } else { 0.4 };
        for trainer in &mut run.world.trainers {
            (trainer.appetite, trainer.buffered) = (trainer.appetite * factor, 0.0);
        }
        excesses.extend(run.assert_settles());
    }
    excesses.sort_by(f64::total_cmp);
    let (count, most) = (excesses.len(), excesses[excesses.len() - 1]);
    let median = excesses[count / 2];
    println!("excess in {count} runs: median {median:.3}, most {most:.3}");
}

#[test]
fn it_stops_growing_when_the_store_is_the_limit() {
    let mut world = World::new(0);
    (world.workers, world.store_limit) = (1, 10.0);
    world.trainers[0].appetite = 1000.0;
    let answers = Simulation::new(world).go(TO_SETTLE);
    let most = answers.iter().map(|&(wanted, _)| wanted).max().unwrap();
    assert!((10..=32).contains(&most), "{most}");
}

#[test]
fn it_does_not_wind_up_while_no_worker_comes_nor_shrink_a_fleet_that_it_has_just_met() {
    let start = Instant::now();
    let (mut starved, mut restarted) = (Scaler::new(start), Scaler::new(start));
    let stalled = Signals {
        workers: 10,
        load: 1.0,
        mean_cpu_stall: 0.9,
        worst_cpu_stall: 0.9,
        worst_stall: 0.9,
        least_buffer_fill: Some(0.0),
    };
    (0..3600).for_each(|second| starved.observe(stalled, start + SECOND * second));
    assert_eq!(starved.wanted(), 20);

    let idle = Signals {
        workers: 40,
        ..Signals::default()
    };
    (0..60).for_each(|second| restarted.observe(idle, start + SECOND * second));
    assert_eq!(restarted.wanted(), 40);
    (60..600).for_each(|second| restarted.observe(idle, start + SECOND * second));
    assert_eq!(restarted.wanted(), 1);
}
