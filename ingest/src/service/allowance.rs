//! Lends out a part of the memory budget, first come, first served.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::error::{PipelineError, Result};

/// The least that a request costs: its task, its buffers and its columns.
const SMALLEST_SHARE: usize = 16 << 10;
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// Work that outgrew its share starts again with this many times what it had come to need, so
/// that it seldom starts a third time.
const GROWTH: usize = 4;

/// A number of bytes that requests share.
pub struct Allowance {
    kibibytes: Arc<Semaphore>,
    total: u32,
}

/// One request's part of an [`Allowance`], given back when it is dropped.
pub struct Share {
    kibibytes: OwnedSemaphorePermit,
    total: u32,
    /// The bytes that it last failed to grow to.
    wanted: usize,
}

/// More than the whole allowance counts as the whole, so such a request runs alone.
fn kibibytes(bytes: usize, total: u32) -> u32 {
    (bytes.max(SMALLEST_SHARE) >> 10).min(total as usize) as u32
}

impl Allowance {
    pub fn new(bytes: usize) -> Self {
        let total = u32::try_from(bytes >> 10).unwrap_or(u32::MAX);
        Self {
            kibibytes: Arc::new(Semaphore::new(total as usize)),
            total,
        }
    }

    pub fn bytes(&self) -> usize {
        (self.total as usize) << 10
    }

    pub async fn take(&self, bytes: usize) -> Result<Share> {
        let taking = Arc::clone(&self.kibibytes).acquire_many_owned(kibibytes(bytes, self.total));
        match timeout(LONGEST_WAIT, taking).await {
            Ok(Ok(kibibytes)) => Ok(Share {
                kibibytes,
                total: self.total,
                wanted: 0,
            }),
            _ => Err(PipelineError::Busy(
                "this ingest node has more requests than it can take; retry".into(),
            )),
        }
    }

    /// Waits for a larger share than one that failed to grow. That is given back first, or two
    /// requests could wait for each other's.
    pub async fn exchange(&self, outgrown: Share) -> Result<Share> {
        let bytes = outgrown.wanted.saturating_mul(GROWTH);
        drop(outgrown);
        self.take(bytes).await
    }
}

impl Share {
    /// Makes the share at least `bytes`, if that much is free now.
    pub fn grow_to(&mut self, bytes: usize) -> bool {
        let held = self.kibibytes.num_permits() as u32;
        let missing @ 1.. = kibibytes(bytes, self.total).saturating_sub(held) else {
            return true;
        };
        let more = Arc::clone(self.kibibytes.semaphore()).try_acquire_many_owned(missing);
        self.wanted = bytes;
        more.map(|more| self.kibibytes.merge(more)).is_ok()
    }

    /// Gives back whatever it has beyond `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        let needed = kibibytes(bytes, self.total) as usize;
        let spare = self.kibibytes.num_permits().saturating_sub(needed);
        drop(self.kibibytes.split(spare));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[tokio::test(start_paused = true)]
    async fn a_share_grows_only_into_what_is_free() {
        let allowance = Allowance::new(10 * MIB);
        let mut first = allowance.take(MIB).await.unwrap();
        let second = allowance.take(4 * MIB).await.unwrap();
        assert!(first.grow_to(6 * MIB));
        assert!(!first.grow_to(7 * MIB));
        assert!(allowance.take(1).await.is_err());
        drop(second);
        assert!(first.grow_to(usize::MAX));
    }

    #[tokio::test(start_paused = true)]
    async fn a_share_that_shrinks_frees_only_the_difference() {
        let allowance = Allowance::new(10 * MIB);
        let mut first = allowance.take(20 * MIB).await.unwrap();
        first.shrink_to(3 * MIB);
        first.shrink_to(5 * MIB);
        let mut second = allowance.take(7 * MIB).await.unwrap();
        assert!(!second.grow_to(8 * MIB));
    }

    #[tokio::test(start_paused = true)]
    async fn two_shares_that_both_outgrow_the_allowance_take_turns() {
        let allowance = Allowance::new(10 * MIB);
        let mut first = allowance.take(5 * MIB).await.unwrap();
        let mut second = allowance.take(5 * MIB).await.unwrap();
        assert!(!first.grow_to(20 * MIB) && !second.grow_to(20 * MIB));
        let turn = async |share| allowance.exchange(share).await.unwrap().grow_to(20 * MIB);
        assert_eq!(tokio::join!(turn(first), turn(second)), (true, true));
    }
}
