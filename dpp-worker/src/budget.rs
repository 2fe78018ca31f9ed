//! A limit in bytes on work in progress. What is larger than the whole limit runs alone.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Budget {
    /// In KiB, because a semaphore is taken 32 bits at a time.
    free: Arc<Semaphore>,
    limit: u32,
}

/// Bytes taken from a [`Budget`], and given back on drop.
pub struct Charge(#[expect(dead_code, reason = "held for its drop")] OwnedSemaphorePermit);

impl Budget {
    pub fn new(bytes: u64) -> Self {
        let limit = kibibytes(bytes).max(1);
        Self {
            free: Arc::new(Semaphore::new(limit as usize)),
            limit,
        }
    }

    /// Waits its turn for `bytes`.
    pub async fn charge(&self, bytes: u64) -> Charge {
        let taking = self
            .free
            .clone()
            .acquire_many_owned(kibibytes(bytes).clamp(1, self.limit));
        Charge(taking.await.expect("the semaphore is never closed"))
    }
}

fn kibibytes(bytes: u64) -> u32 {
    u32::try_from(bytes >> 10).unwrap_or(u32::MAX)
}
