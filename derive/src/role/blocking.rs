//! Keeps computing and disk work off the async threads.

use tokio::runtime::{Handle, RuntimeFlavor};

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
