//! The workers that have operators of the user's own, grouped by which they have.
//!
//! A fleet has few such pools however large it is, so what can run a job is quick to add up.

use std::collections::HashMap;

use headrace_proto::v1::{OperatorVersion, WorkerInfo};

use crate::operators::{covers, shortage};

#[derive(Default)]
pub struct Pools(HashMap<Vec<OperatorVersion>, Capacity>);

#[derive(Clone, Copy, Default)]
pub struct Capacity {
    pub workers: usize,
    pub result_bytes: u64,
}

impl Pools {
    pub fn add(&mut self, worker: &WorkerInfo) {
        if !worker.operators.is_empty() {
            let pool = self.0.entry(worker.operators.clone()).or_default();
            pool.workers += 1;
            pool.result_bytes += worker.result_bytes;
        }
    }

    pub fn remove(&mut self, worker: &WorkerInfo) {
        if let Some(pool) = self.0.get_mut(&worker.operators) {
            pool.workers -= 1;
            pool.result_bytes -= worker.result_bytes;
            if pool.workers == 0 {
                self.0.remove(&worker.operators);
            }
        }
    }

    /// The operators of each pool.
    pub fn all(&self) -> impl Iterator<Item = &[OperatorVersion]> {
        self.0.keys().map(Vec::as_slice)
    }

    /// The sum of the pools that have all of `needed`.
    pub fn capacity_for(&self, needed: &[OperatorVersion]) -> Capacity {
        let able = self.0.iter().filter(|(held, _)| covers(held, needed));
        able.fold(Capacity::default(), |sum, (_, pool)| Capacity {
            workers: sum.workers + pool.workers,
            result_bytes: sum.result_bytes + pool.result_bytes,
        })
    }

    /// Why no worker can run a job that calls `needed`. None if one can, or if it calls nothing.
    pub fn shortage_of(&self, needed: &[OperatorVersion]) -> Option<String> {
        (!needed.is_empty() && self.capacity_for(needed).workers == 0)
            .then(|| shortage(needed, &Vec::from_iter(self.all().flatten())))
    }
}
