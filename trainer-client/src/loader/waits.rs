//! Says why a loader is waiting, and gives up when it has been too long.
//!
//! Background work retries without end and only posts its obstacle here. The timeout runs in the
//! caller's wait, so an outage that ends while the trainer is checkpointing is no error.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::error::LoaderErrorCause;
use super::{Bottleneck, LoaderError, LoaderOptions, Notice, StallMeter};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const FIRST_NOTICE: Duration = Duration::from_secs(2);
const NOTICE_INTERVAL: Duration = Duration::from_secs(30);

pub struct Waits {
    timeout: Option<Duration>,
    pub notify: Arc<dyn Fn(Notice) + Send + Sync>,
    pub stalls: StallMeter,
    obstacles: Mutex<BTreeMap<u64, (Instant, String)>>,
    next_id: AtomicU64,
}

/// One task's obstacle, if it has one. Dropping it clears the way.
pub struct Obstacle<'a> {
    waits: &'a Waits,
    id: u64,
}

impl Waits {
    pub fn new(options: &LoaderOptions) -> Self {
        Self {
            timeout: options.timeout,
            notify: options.on_notice.clone(),
            stalls: StallMeter::new(),
            obstacles: Mutex::default(),
            next_id: AtomicU64::new(0),
        }
    }

    pub fn obstacle(&self) -> Obstacle<'_> {
        Obstacle {
            waits: self,
            id: self.next_id.fetch_add(1, Ordering::Relaxed),
        }
    }

    /// Runs `work`, unless an obstacle outlasts the timeout.
    pub async fn limit<T>(
        &self,
        work: impl Future<Output = Result<T, LoaderError>>,
    ) -> Result<T, LoaderError> {
        tokio::select! {
            biased;
            outcome = work => outcome,
            error = self.run_out_of_patience() => Err(error),
        }
    }

    async fn run_out_of_patience(&self) -> LoaderError {
        let (began, mut next_notice) = (Instant::now(), FIRST_NOTICE);
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let Some((since, cause)) = self.obstacles.lock().values().min().cloned() else {
                next_notice = FIRST_NOTICE;
                continue;
            };
            let blocked = since.max(began).elapsed();
            if let Some(timeout) = self.timeout.filter(|&timeout| blocked >= timeout) {
                return LoaderErrorCause::TimedOut { timeout, cause }.into();
            }
            if blocked >= next_notice {
                (self.notify)(Notice::Waiting(format!("waiting: {cause}")));
                next_notice += NOTICE_INTERVAL;
            }
        }
    }
}

impl Obstacle<'_> {
    /// Names the cause. The clock keeps running from the first one.
    pub fn set(&self, bottleneck: Bottleneck, cause: String) {
        self.waits.stalls.blame_all(bottleneck);
        let mut obstacles = self.waits.obstacles.lock();
        obstacles
            .entry(self.id)
            .or_insert((Instant::now(), String::new()))
            .1 = cause;
    }

    pub fn clear(&self) {
        self.waits.obstacles.lock().remove(&self.id);
    }
}

impl Drop for Obstacle<'_> {
    fn drop(&mut self) {
        self.clear();
    }
}
