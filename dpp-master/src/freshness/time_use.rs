//! Where a rank's recent time went: to its trainer, or to waiting, and for what.

use std::ops::Add;
use std::time::Duration;

use headrace_proto::v1::TimeSpent;

use crate::Bottleneck;
use crate::recent::{fade, plausible, ratio};

/// A trainer that waits less than this share of its time is itself the bottleneck.
const NEGLIGIBLE_STALL: f64 = 0.05;

/// Seconds, indexed by [`Bottleneck`].
#[derive(Clone, Copy, Debug, Default)]
pub struct TimeUse([f64; Bottleneck::ALL.len()]);

impl TimeUse {
    pub fn of(spent: &TimeSpent) -> Self {
        let seconds = |cause| match cause {
            Bottleneck::NoNewData => spent.no_new_data,
            Bottleneck::Storage => spent.storage,
            Bottleneck::WorkerCpu => spent.worker_cpu,
            Bottleneck::Network => spent.network,
            Bottleneck::Trainer => spent.trainer,
            Bottleneck::Derive => 0.0,
        };
        Self(Bottleneck::ALL.map(seconds).map(plausible))
    }

    /// Lets what was recent fade, and adds what has been spent between two running totals.
    ///
    /// A rank that `awaits_fill` does not know it, and takes that for a wait for data or for workers.
    pub fn advance(&mut self, earlier: Self, later: Self, elapsed: Duration, awaits_fill: bool) {
        self.0 = self.0.map(|recent| recent * fade(elapsed));
        for said in Bottleneck::ALL {
            let cause = match said {
                Bottleneck::NoNewData | Bottleneck::WorkerCpu if awaits_fill => Bottleneck::Derive,
                _ => said,
            };
            self.0[cause as usize] += (later.0[said as usize] - earlier.0[said as usize]).max(0.0);
        }
    }

    /// Whether it has waited for new rows between two running totals.
    pub fn has_run_dry_since(&self, earlier: Self) -> bool {
        let dry = Bottleneck::NoNewData as usize;
        self.0[dry] > earlier.0[dry]
    }

    pub fn share(&self, cause: Bottleneck) -> f64 {
        ratio(self.0[cause as usize], self.0.iter().sum())
    }

    pub fn stall_share(&self) -> f64 {
        self.dry_share() + self.supply_share()
    }

    /// The share spent waiting for rows that no worker could have given.
    pub fn dry_share(&self) -> f64 {
        self.share(Bottleneck::NoNewData) + self.share(Bottleneck::Derive)
    }

    /// The share spent waiting for rows that were ready in the table.
    pub fn supply_share(&self) -> f64 {
        self.share(Bottleneck::Storage)
            + self.share(Bottleneck::WorkerCpu)
            + self.share(Bottleneck::Network)
    }

    /// Of the time when there were rows to read, the share in which workers were awaited.
    pub fn workers_share(&self) -> f64 {
        let supply = self.supply_share();
        ratio(supply, supply + self.share(Bottleneck::Trainer))
    }

    pub fn bottleneck(&self) -> Option<Bottleneck> {
        if self.stall_share() < NEGLIGIBLE_STALL {
            return (self.share(Bottleneck::Trainer) > 0.0).then_some(Bottleneck::Trainer);
        }
        let waits = Bottleneck::ALL.into_iter();
        let waits = waits.filter(|&cause| cause != Bottleneck::Trainer);
        waits.max_by(|&a, &b| self.share(a).total_cmp(&self.share(b)))
    }
}

impl Add for TimeUse {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|cause| self.0[cause] + other.0[cause]))
    }
}
