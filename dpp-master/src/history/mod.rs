//! A day of lag, rates, rejects and problems, kept beside the log so that it outlasts the master.
//!
//! The recorder is shown each status, and stores what it has seen every few seconds. Nothing but
//! the status depends on it, and the status never waits for its writes. `day` and what it uses are
//! pure; the I/O is here and in `rejects`.

mod body;
mod day;
mod episodes;
mod rejects;
mod series;
#[cfg(test)]
mod tests;

use std::time::Duration;

use headrace_table::{Table, TableError};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

pub use self::body::{History, Series};
pub use self::day::check_history;
use self::day::{Day, Writes};
use self::rejects::Rejects;
use crate::Status;
use crate::status::unix_seconds;

const TICK: Duration = Duration::from_millis(500);
/// The first statuses wait this long for what earlier masters stored, then go without.
const FIRST_READ_PATIENCE: Duration = Duration::from_millis(1500);
/// A store that hangs must not keep the master from stopping.
const LAST_WRITE_PATIENCE: Duration = Duration::from_secs(3);
/// With very many jobs or problems, writes are spaced out to stay under this.
const WRITTEN_BYTES_PER_SECOND: f64 = 128.0 * 1024.0;

pub struct Recorder {
    table: Table,
    started: Instant,
    /// `None` until the stored history has been read, so that none of it is overwritten.
    day: Mutex<Option<Day>>,
    rejects: Rejects,
    /// Cancelled once the first attempt to read has ended.
    first_read: CancellationToken,
    day_fault: StoreError,
    rejects_fault: StoreError,
}

/// Why the last attempt at something failed.
#[derive(Default)]
struct StoreError(Mutex<Option<String>>);

impl Recorder {
    /// It needs [`run`](Self::run) beside it.
    pub fn new(table: &Table) -> Self {
        Self {
            table: table.clone(),
            started: Instant::now(),
            day: Mutex::default(),
            rejects: Rejects::default(),
            first_read: CancellationToken::new(),
            day_fault: StoreError::default(),
            rejects_fault: StoreError::default(),
        }
    }

    /// Notes the status, and adds to it what came before this master or the nodes that now run.
    pub async fn record(&self, status: &mut Status) {
        self.wait_for_first_read().await;
        if let Some(day) = &mut *self.day.lock() {
            day.observe(status);
            day.complete(status);
        }
        self.rejects.complete(&mut status.rejects, status.time);
    }

    /// The last `span`, with the series of `job`, or else of the most pressing jobs.
    pub async fn history(&self, span: Duration, job: Option<&str>) -> History {
        self.wait_for_first_read().await;
        let (now, seconds) = (unix_seconds(self.table.now()), span.as_secs_f64());
        let (mut history, unavailable) = match &*self.day.lock() {
            Some(day) => (day.history(now, seconds, job), day.too_new.clone()),
            None => (
                Day::restore([]).history(now, seconds, job),
                Some("the stored history has not been read yet".into()),
            ),
        };
        history.rejected = self.rejects.by_minute(now - seconds, now);
        history.error = (self.day_fault.get().or(unavailable)).or(self.rejects_fault.get());
        history
    }

    /// Reads the stored history, then keeps it current until `stop`.
    pub async fn run(&self, stop: CancellationToken) {
        let mut unwritten = Writes::new();
        let work = async {
            tokio::join!(self.restore(), self.count_rejects());
            self.first_read.cancel();
            let counting = async {
                loop {
                    sleep(2 * TICK).await;
                    self.count_rejects().await;
                }
            };
            let saving = async {
                loop {
                    self.restore().await;
                    let bytes = self.save(&mut unwritten, false).await as f64;
                    sleep(TICK.max(Duration::from_secs_f64(bytes / WRITTEN_BYTES_PER_SECOND)))
                        .await;
                }
            };
            tokio::join!(counting, saving)
        };
        stop.run_until_cancelled(work).await;
        _ = timeout(LAST_WRITE_PATIENCE, self.save(&mut unwritten, true)).await;
    }

    async fn wait_for_first_read(&self) {
        let deadline = self.started + FIRST_READ_PATIENCE;
        _ = timeout_at(deadline, self.first_read.cancelled()).await;
    }

    async fn count_rejects(&self) {
        let outcome = self.rejects.refresh(&self.table).await;
        self.rejects_fault.note(outcome);
    }

    /// Reads the stored history, unless that has been done.
    async fn restore(&self) {
        if self.day.lock().is_none() {
            let outcome = self.read().await.map(|day| *self.day.lock() = Some(day));
            self.day_fault.note(outcome);
        }
    }

    async fn read(&self) -> Result<Day, TableError> {
        let paths = self.table.list_side(day::FOLDER).await?;
        let reads = Vec::from_iter(paths.iter().map(|path| self.table.get_side(path)));
        let contents = futures::future::try_join_all(reads).await?;
        let objects =
            (paths.into_iter().zip(contents)).filter_map(|(path, json)| Some((path, json?)));
        // A day of many jobs takes long enough to parse that it would hold up their plans.
        let parsing = tokio::task::spawn_blocking(move || Day::restore(objects));
        Ok(parsing.await.expect("parsing does not panic"))
    }

    /// Stores what is due, and what earlier calls left `unwritten`. Returns how many bytes it tried.
    async fn save(&self, unwritten: &mut Writes, is_last: bool) -> usize {
        let due = (self.day.lock().as_mut()).map(|day| day.take_writes(is_last));
        unwritten.extend(due.into_iter().flatten());
        let mut bytes = 0;
        for (path, json) in unwritten.clone() {
            bytes += json.as_ref().map_or(0, |json| json.len());
            let outcome = match json {
                Some(json) => self.table.put_side(&path, json).await,
                None => self.table.delete_side(&path).await,
            };
            let has_failed = outcome.is_err();
            self.day_fault.note(outcome);
            if has_failed {
                break;
            }
            unwritten.remove(&path);
        }
        bytes
    }
}

impl StoreError {
    fn note(&self, outcome: Result<(), TableError>) {
        let mut fault = self.0.lock();
        if let (Err(error), None) = (&outcome, &*fault) {
            tracing::warn!("the status's history may be incomplete: {error}");
        }
        *fault = outcome.err().map(|error| error.to_string());
    }

    fn get(&self) -> Option<String> {
        self.0.lock().clone()
    }
}
