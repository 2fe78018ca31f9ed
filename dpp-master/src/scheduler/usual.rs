//! What a stream's splits have cost of late, and the waits that follow from it.

use std::time::Duration;

use headrace_proto::v1::ReportRequest;

use super::pending::LEASE_TIMEOUT;
use crate::recent::{plausible, ratio};

/// A split is run a second time once it has taken this many times the usual, and at least the floor.
const STRAGGLER_FACTOR: u32 = 8;
const STRAGGLER_FLOOR: Duration = Duration::from_secs(1);
/// A split waits this many times the usual for the worker that has it cached, within these limits.
const RESERVATION_FACTOR: u32 = 4;
const SHORTEST_RESERVATION: Duration = Duration::from_millis(250);
const LONGEST_RESERVATION: Duration = Duration::from_secs(2);
/// Every rank is sent every bulletin. Beyond a few ranks, bulletins are this far apart for each one
/// there is, so that a run's replies stay under 2,000 a second however many splits they tell of.
const GATHERING_PER_RANK: Duration = Duration::from_micros(500);
const FEW_RANKS: usize = 8;
const LEAST_COST: Duration = Duration::from_millis(1);
/// The weight that each split leaves to those before it.
const FADE: f64 = 7.0 / 8.0;

/// Sums over recent splits.
#[derive(Default)]
pub struct Usual {
    splits: f64,
    seconds_in_hand: f64,
    read_seconds: f64,
    compute_seconds: f64,
    decoded_bytes: f64,
    result_bytes: f64,
}

impl Usual {
    pub fn learn(&mut self, in_hand: Duration, decoded_bytes: u64, report: &ReportRequest) {
        let result_bytes = match report.result_bytes {
            0 => decoded_bytes,
            bytes => bytes,
        };
        for (sum, latest) in [
            (&mut self.splits, 1.0),
            (&mut self.seconds_in_hand, in_hand.as_secs_f64()),
            (&mut self.read_seconds, report.read_seconds),
            (&mut self.compute_seconds, report.compute_seconds),
            (&mut self.decoded_bytes, decoded_bytes as f64),
            (&mut self.result_bytes, result_bytes as f64),
        ] {
            *sum = *sum * FADE + plausible(latest);
        }
    }

    fn per_split(&self, seconds: f64) -> Duration {
        Duration::from_secs_f64(ratio(seconds, self.splits).min(LEASE_TIMEOUT.as_secs_f64()))
    }

    /// What a split counts for when workers are shared out.
    pub fn cost(&self) -> Duration {
        self.per_split(self.compute_seconds).max(LEAST_COST)
    }

    pub fn straggling(&self) -> Duration {
        let usual = self.per_split(self.seconds_in_hand);
        (usual * STRAGGLER_FACTOR).clamp(STRAGGLER_FLOOR, LEASE_TIMEOUT)
    }

    pub fn reservation(&self) -> Duration {
        let usual = self.per_split(self.seconds_in_hand);
        (usual * RESERVATION_FACTOR).clamp(SHORTEST_RESERVATION, LONGEST_RESERVATION)
    }

    /// How many splits a slot does between two bulletins of a run with so many ranks.
    pub fn rounds_per_bulletin(&self, ranks: usize) -> u64 {
        let usual = self.per_split(self.seconds_in_hand);
        ratio(spacing_for(ranks).as_secs_f64(), usual.as_secs_f64()) as u64
    }

    /// The time between two bulletins, if workers have no more than `rounds` splits a slot to go on with.
    pub fn gathering(&self, ranks: usize, rounds: f64) -> Duration {
        let usual = self.per_split(self.seconds_in_hand);
        spacing_for(ranks).min(usual.mul_f64(rounds))
    }

    pub fn storage_share(&self) -> f64 {
        ratio(self.read_seconds, self.read_seconds + self.compute_seconds)
    }

    /// The likely size of the results of blocks of this decoded size.
    pub fn result_bytes_of(&self, decoded_bytes: u64) -> u64 {
        match self.decoded_bytes > 0.0 {
            true => (decoded_bytes as f64 * self.result_bytes / self.decoded_bytes) as u64,
            false => decoded_bytes,
        }
    }
}

fn spacing_for(ranks: usize) -> Duration {
    match ranks > FEW_RANKS {
        true => GATHERING_PER_RANK * ranks as u32,
        false => Duration::ZERO,
    }
}
