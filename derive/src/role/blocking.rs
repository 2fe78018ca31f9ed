//! Keeps computing and disk work off the async threads.

use tokio::runtime::{Handle, RuntimeFlavor};

/// Against a thread at the usual priority, this gets about a quarter of a core.
const BULK_NICENESS: i32 = 5;

/// Runs `work` on a thread of its own. On a pool of a few threads, a live row would queue behind
/// whole blocks of a backfill. A panic resumes in the caller.
///
/// A simulation's runtime has one thread, and runs `work` in line so that its seed decides the order.
pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    if Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread {
        return work();
    }
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop the caller.
        Err(_) => std::future::pending().await,
    }
}

/// As [`blocking`], for work on a whole block. It gives way to requests for features.
pub(super) async fn in_bulk<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    if Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread {
        return work();
    }
    // A thread cannot get its priority back, so it must not be one of the pool's.
    blocking(|| {
        let lowered = std::thread::spawn(|| {
            // Elsewhere this would lower the whole process.
            if cfg!(target_os = "linux") {
                _ = rustix::process::nice(BULK_NICENESS);
            }
            work()
        });
        (lowered.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
    .await
}
