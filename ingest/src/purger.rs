//! A thread that has RocksDB rewrite its files now and then.
//!
//! A deleted value otherwise stays on disk until enough new writes push it out, which on a quiet
//! stream is never. The bounds on erasure rest on this.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::error::{PipelineError, Result};

pub(crate) const PURGE_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Occasion {
    Routine,
    /// The purger is being dropped, which waits for this call.
    Closing,
}

pub(crate) struct Purger {
    running: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Purger {
    pub fn start(
        interval: Duration,
        mut purge: impl FnMut(Occasion) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let (open, closed) = mpsc::channel();
        let mut purge = move |occasion| {
            if let Err(error) = purge(occasion) {
                tracing::warn!("{error}; until then, deleted rows stay in its files");
            }
        };
        let thread = std::thread::Builder::new().name("purger".into());
        let thread = thread.spawn(move || {
            while closed.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                purge(Occasion::Routine);
            }
            purge(Occasion::Closing);
        });
        let thread = thread.map_err(|error| {
            PipelineError::Unavailable(format!("cannot start a thread: {error}"))
        })?;
        Ok(Self {
            running: Some((open, thread)),
        })
    }
}

impl Drop for Purger {
    fn drop(&mut self) {
        if let Some((open, thread)) = self.running.take() {
            drop(open);
            _ = thread.join();
        }
    }
}

/// Whether any file in `folder` holds `bytes`.
#[cfg(test)]
pub(crate) fn is_on_disk(folder: &std::path::Path, bytes: &[u8]) -> bool {
    let files = std::fs::read_dir(folder).unwrap();
    let mut contents = files.filter_map(|file| std::fs::read(file.unwrap().path()).ok());
    contents.any(|content| memchr::memmem::find(&content, bytes).is_some())
}
