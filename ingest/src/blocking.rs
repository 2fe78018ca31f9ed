//! Lets async code compute or block without holding up other tasks.

use tokio::runtime::{Handle, RuntimeFlavor};

/// Runs work that computes or blocks, while Tokio moves its other tasks to another thread.
/// A simulation has only one thread, and must keep it to be repeatable.
pub(crate) fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::MultiThread => tokio::task::block_in_place(work),
        _ => work(),
    }
}
