//! Tells a reader at the head when to read the log again.
//!
//! In a folder, the kernel says when any process on this host has committed. Nothing announces a
//! commit on S3, or one from another host over NFS, so there the reader is told to look often.
//! A wake-up is only a hint: the reader always looks again after a while, and believes the log alone.

use std::io;
use std::mem::{MaybeUninit, replace};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::log::LOG;
use crate::{CommitNumber, Table};

/// Between looks where commits are not announced. It adds to every row's age.
const QUICK_POLL: Duration = Duration::from_millis(20);
/// Between looks where they are, in case an announcement is lost.
const SLOW_POLL: Duration = Duration::from_millis(250);
/// How long looks stay quick after a commit that was not announced.
const DOUBT: Duration = Duration::from_secs(60);

/// Paces a loop that [refreshes](Table::refresh) a table. It holds nothing until its first wait.
pub struct LogWatch {
    table: Table,
    has_begun: bool,
    bell: Option<Bell>,
    /// The head when the last wait began.
    seen: CommitNumber,
    /// Whether the bell ended the last wait.
    was_woken: bool,
    doubted_until: Instant,
}

impl LogWatch {
    pub fn new(table: &Table) -> Self {
        Self {
            table: table.clone(),
            has_begun: false,
            bell: None,
            seen: table.head().commit,
            was_woken: true,
            doubted_until: Instant::now(),
        }
    }

    /// Returns when the log is worth reading: at once if a commit has been announced since the last call.
    pub async fn wait(&mut self) {
        if !replace(&mut self.has_begun, true) {
            self.bell = self.table.env().folder.as_deref().and_then(|folder| {
                let failed = |error| tracing::debug!("cannot watch the log, so polling: {error}");
                Bell::hang(&folder.join(LOG)).map_err(failed).ok()
            });
            // A commit may have landed just before the bell was there.
            return;
        }
        let Some(bell) = &self.bell else {
            return sleep(QUICK_POLL).await;
        };
        let head = self.table.head().commit;
        let is_unannounced = replace(&mut self.seen, head) < head && !self.was_woken;
        let pause = match is_unannounced || Instant::now() < self.doubted_until {
            true => QUICK_POLL,
            false => SLOW_POLL,
        };
        self.was_woken = timeout(pause, bell.rung.notified()).await.is_ok();
        // A look can be just ahead of the bell, which has now had time to ring.
        if is_unannounced && !self.was_woken {
            self.doubted_until = Instant::now() + DOUBT;
        }
    }
}

/// An inotify watch on the log's folder.
///
/// A thread of its own reads the events, so that it needs nothing of the caller's runtime.
struct Bell {
    events: Arc<OwnedFd>,
    watch: i32,
    rung: Arc<Notify>,
}

impl Bell {
    fn hang(log: &Path) -> io::Result<Self> {
        let events = Arc::new(inotify::init(CreateFlags::CLOEXEC)?);
        // The store writes a commit as `NAME#1`, links it to its name, syncs the folder, and then
        // deletes `NAME#1`. So the deletion is the first sign that the commit is durable.
        let watch = inotify::add_watch(&*events, log, WatchFlags::DELETE)?;
        let rung = Arc::new(Notify::new());
        let listener = (Arc::clone(&events), Arc::clone(&rung));
        (std::thread::Builder::new().name("log-watch".into()))
            .spawn(move || listen(&listener.0, &listener.1))?;
        Ok(Self {
            events,
            watch,
            rung,
        })
    }
}

/// Removing the watch sends the event that ends the thread.
impl Drop for Bell {
    fn drop(&mut self) {
        _ = inotify::remove_watch(&*self.events, self.watch);
    }
}

fn listen(events: &OwnedFd, rung: &Notify) {
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut reader = inotify::Reader::new(events, &mut buffer);
    loop {
        match reader.next() {
            Ok(event) if event.events().contains(ReadFlags::IGNORED) => return,
            // Trimming deletes commits by their own names. An overflow of events has no name.
            Ok(event) => {
                if (event.file_name()).is_none_or(|name| name.to_bytes().contains(&b'#')) {
                    rung.notify_one();
                }
            }
            Err(Errno::INTR) => {}
            Err(_) => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tempfile::TempDir;

    use super::*;
    use crate::{Keys, Progress, Schema, TableConfig};

    /// A writer, and a watch on another handle that has begun.
    async fn watched() -> (Table, LogWatch, TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let mut config = TableConfig::new("t");
        config.resolve(folder.path());
        let schema = Schema::from_columns([("id".into(), "int64".parse().unwrap())]);
        let writer = Table::create(&config, schema, &Keys::generate()).await;
        let mut watch = LogWatch::new(&Table::open(&config).await.unwrap());
        watch.wait().await;
        (writer.unwrap(), watch, folder)
    }

    async fn commit(table: &Table) -> CommitNumber {
        let head = table.commit(Vec::new(), Progress::default()).await;
        head.unwrap().commit
    }

    async fn time_to_wake(watch: &mut LogWatch) -> Duration {
        let began = Instant::now();
        watch.wait().await;
        watch.table.refresh().await.unwrap();
        began.elapsed()
    }

    /// Waits for `condition` without letting a paused clock move.
    fn spin_until(mut condition: impl FnMut() -> bool) {
        let began = std::time::Instant::now();
        while !condition() {
            assert!(began.elapsed() < Duration::from_secs(60), "it never came");
            std::thread::yield_now();
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_commit_through_another_handle_wakes_the_reader_with_no_time_passing() {
        let (writer, mut watch, _folder) = watched().await;
        for _ in 0..3 {
            assert_eq!(time_to_wake(&mut watch).await, SLOW_POLL);
            let number = commit(&writer).await;
            spin_until(|| watch.wait().now_or_never().is_some());
            assert_eq!(watch.table.refresh().await.unwrap().commit, number);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_commit_that_is_not_announced_is_found_and_quickens_the_looks_for_a_while() {
        let (writer, mut watch, folder) = watched().await;
        watch.bell = Some(Bell::hang(folder.path()).unwrap());
        let number = commit(&writer).await;
        assert_eq!(time_to_wake(&mut watch).await, SLOW_POLL);
        assert_eq!(watch.table.head().commit, number);
        for _ in 0..3 {
            assert_eq!(time_to_wake(&mut watch).await, QUICK_POLL);
        }
        tokio::time::advance(DOUBT).await;
        assert_eq!(time_to_wake(&mut watch).await, SLOW_POLL);
    }

    #[tokio::test]
    async fn the_thread_ends_with_its_watch() {
        let (_writer, watch, _folder) = watched().await;
        let events = Arc::downgrade(&watch.bell.as_ref().unwrap().events);
        drop(watch);
        spin_until(|| events.strong_count() == 0);
    }
}
