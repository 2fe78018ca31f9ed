//! Reads the store's clock, from the modification time that it gives an object.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use object_store::ObjectStoreExt;
use object_store::path::Path;

use crate::clock::{GUARD, Witness, fault, monotonic, rounded};
use crate::{Environment, Table};

/// Every process writes the same object, so a crash can leave no more than one behind.
const PROBE: &str = "side/clock";
/// Another process may delete the probe before its time is read.
const PROBE_ATTEMPTS: usize = 3;
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
const LOG_INTERVAL: Duration = Duration::from_millis(250);

impl Table {
    /// Compares this process's clock with the store's, and takes the store's time if it is wrong.
    /// Call it before a time is stored or anything is deleted by age. It writes to the store, and
    /// does nothing once it has succeeded.
    pub async fn check_clock(&self) {
        let check = async {
            self.ask_the_store().await.ok_or(())?;
            log_news(&mut false);
            Ok::<_, ()>(())
        };
        _ = self.clock_checked().get_or_try_init(|| check).await;
    }

    /// Lets a writer that does not [watch](Self::watch_clock) follow a clock that has been put right.
    pub(crate) async fn check_doubted_clock(&self) {
        let is_due = self.clock_checked().initialized() && GUARD.lock().wants_witness(monotonic());
        if is_due {
            Box::pin(self.ask_the_store()).await;
        }
    }

    /// For a process that keeps running: goes on comparing the clocks, and logs what it finds.
    pub async fn watch_clock(&self) -> Infallible {
        let asking = async {
            loop {
                tokio::time::sleep(PROBE_INTERVAL).await;
                self.ask_the_store().await;
            }
        };
        let logging = async {
            let mut is_skewed = fault().is_some();
            loop {
                tokio::time::sleep(LOG_INTERVAL).await;
                log_news(&mut is_skewed);
            }
        };
        tokio::select! { never = asking => never, never = logging => never }
    }

    /// `None` if the store fails, which the caller's own work will find too.
    async fn ask_the_store(&self) -> Option<()> {
        let env = self.env();
        // A store in memory has this machine's clock, and a simulation has a clock of its own.
        if env.folder.is_none() && env.bucket.is_none() {
            return Some(());
        }
        let store = env.read_store_clock().await?;
        let needs_last_writer = GUARD.lock().needs_last_writer(store);
        let mut writer_lead = 0;
        if needs_last_writer {
            let head = self.head();
            let modified = env.modified(&head.commit.path()).await;
            writer_lead = modified.map_or(0, |time| head.time.0.saturating_sub(time));
        }
        GUARD.lock().witness(store, writer_lead);
        Some(())
    }
}

impl Environment {
    async fn read_store_clock(&self) -> Option<Witness> {
        for _ in 0..PROBE_ATTEMPTS {
            let before = monotonic();
            self.put(PROBE, Bytes::new()).await.ok()?;
            let Some(modified) = self.modified(PROBE).await else {
                continue;
            };
            let after = monotonic();
            _ = self.delete(PROBE).await;
            // S3 cuts its times down to whole seconds.
            let grain = if modified % 1_000_000 == 0 {
                1_000_000
            } else {
                0
            };
            let (least, most) = (modified - after, modified + grain - before);
            return Some(Witness {
                offset: least.midpoint(most),
                error: (most - least) / 2,
            });
        }
        None
    }

    /// In microseconds since the epoch.
    async fn modified(&self, path: &str) -> Option<i64> {
        let object = self.store.head(&Path::from(path)).await.ok()?;
        Some(object.last_modified.timestamp_micros())
    }
}

/// The guard cannot log for itself, since every log line asks it for the time.
fn log_news(was_skewed: &mut bool) {
    let (fault, followed) = (fault(), GUARD.lock().followed.take());
    match (&fault, followed) {
        (_, Some(step)) => {
            let size = rounded(Duration::from_micros(step.unsigned_abs()));
            let effect = match step > 0 {
                true => "forward, so the join's open windows close early",
                false => "back, so accept and commit times run slow until it has caught up",
            };
            tracing::warn!(
                "clock skew: following this host's clock, which was set {size} {effect}"
            );
        }
        (Some(fault), _) if !*was_skewed => {
            tracing::warn!("clock skew: {}. {}", fault.message, fault.remedy);
        }
        (None, _) if *was_skewed => tracing::info!("this host's clock is right again"),
        _ => {}
    }
    *was_skewed = fault.is_some();
}
