//! The background task that surveys a table and stores what the master may know.
//!
//! Every process with the keys runs one, but only one is *on duty*. The others read its report, and
//! take over when that stops changing. Two on duty for a while do no harm: both read the same table.

use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_table::storage::untraced;
use headrace_table::{Keys, Result, Table, Timestamp};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::DriftConfig;
use crate::stored::Report;
use crate::survey::Survey;
use crate::view::{Shares, View};

const TURN: Duration = Duration::from_secs(1);
/// The report is written this often even if nothing has changed, and others read it as often.
const HEARTBEAT: Duration = Duration::from_secs(5);
const SHIFTS_REPORTED: usize = 20;
/// The shares of a wide table are stored less often, so as to write no more than this a second.
const SHARES_BYTES_PER_SECOND: f64 = 32_768.0;
/// The share of one core that reading may take.
const BUDGET: f64 = 0.02;
/// The most seconds of it that can be saved up, and owed. The second means that however large blocks
/// are, one is read every 10 s.
const MOST_SAVED: f64 = 1.0;
const MOST_OWED: f64 = 0.2;

/// Which process goes on duty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// It also serves the status page, which can show ranges only from this process's memory.
    Always,
    /// It commits rows.
    Writer,
    /// A worker's time is its trainers', so it leaves the duty to a writer if there is one.
    Reader,
}

/// What the watcher in this process last saw. Clones share it.
#[derive(Clone, Default)]
pub struct LatestView(Arc<Mutex<Option<Arc<View>>>>);

impl LatestView {
    /// `None` unless it is on duty.
    pub fn get(&self) -> Option<Arc<View>> {
        self.0.lock().clone()
    }

    fn set(&self, view: Option<Arc<View>>) {
        *self.0.lock() = view;
    }
}

pub struct Watcher {
    pub table: Table,
    pub keys: Arc<Keys>,
    pub config: DriftConfig,
    pub priority: Priority,
    pub latest: LatestView,
}

impl Watcher {
    /// Runs until `stop`. It never fails, since no row depends on it.
    pub async fn run(self, stop: CancellationToken) {
        let id = uuid::Uuid::new_v4().to_string();
        let mut last_report = None;
        let watching = async {
            loop {
                self.stand_by().await;
                Duty::new(&self, &id, &mut last_report).run().await;
                last_report = None;
                self.latest.set(None);
            }
        };
        stop.run_until_cancelled(untraced(watching)).await;
        if let Some(report) = last_report {
            let last = Report {
                left: true,
                ..report
            };
            _ = tokio::time::timeout(TURN, last.store(&self.table)).await;
        }
    }

    /// Returns once no other process is on duty. Only this machine's clock is used.
    async fn stand_by(&self) {
        if self.priority == Priority::Always {
            return;
        }
        let (mut seen, mut changed) = (None::<Timestamp>, Instant::now());
        loop {
            let report = Report::load(&self.table).await.ok().flatten();
            let time = report.filter(|r| !r.left).map(|report| report.time);
            if std::mem::replace(&mut seen, time) != time {
                changed = Instant::now();
            }
            let heartbeats_missed = match (self.priority, time) {
                (Priority::Reader, _) => 4,
                (_, Some(_)) => 3,
                (_, None) => 0,
            };
            if changed.elapsed() >= HEARTBEAT * heartbeats_missed {
                return;
            }
            tokio::time::sleep(HEARTBEAT).await;
        }
    }
}

struct Duty<'a> {
    watcher: &'a Watcher,
    id: &'a str,
    survey: Survey,
    /// Seconds of reading that the budget allows now.
    credit: f64,
    credited: Instant,
    /// When the view was made. `None` if the samples have changed since.
    judged: Option<Instant>,
    report: &'a mut Option<Report>,
    report_due: Instant,
    stored_shares: Option<Shares>,
    shares_due: Instant,
}

impl<'a> Duty<'a> {
    fn new(watcher: &'a Watcher, id: &'a str, report: &'a mut Option<Report>) -> Self {
        let (table, keys, now) = (watcher.table.clone(), watcher.keys.clone(), Instant::now());
        Self {
            watcher,
            id,
            survey: Survey::new(table, keys, watcher.config.clone()),
            credit: MOST_SAVED,
            credited: now,
            judged: None,
            report,
            report_due: now,
            stored_shares: None,
            shares_due: now,
        }
    }

    /// Returns when another process has taken over.
    async fn run(mut self) {
        let mut was_failing = false;
        while !self.is_relieved().await {
            let outcome = self.turn().await;
            if let (Err(error), false) = (&outcome, was_failing) {
                tracing::warn!("cannot watch the columns for shifts: {error}");
            }
            was_failing = outcome.is_err();
            tokio::time::sleep(TURN).await;
        }
    }

    async fn is_relieved(&self) -> bool {
        if self.watcher.priority == Priority::Always || self.report.is_none() {
            return false;
        }
        let stored = Report::load(&self.watcher.table).await.ok().flatten();
        stored.is_some_and(|stored| stored.watcher != self.id && !stored.left)
    }

    async fn turn(&mut self) -> Result<()> {
        let mut has_changed = self.survey.follow().await?;
        if (self.report.as_ref()).is_none_or(|report| report.shifted_columns > 0) {
            match self.survey.follow_accepted().await {
                Ok(is_new) => has_changed |= is_new,
                // A damaged note must not hide a shift. `headrace verify` names it.
                Err(error) => tracing::debug!("{error}"),
            }
        }
        if has_changed {
            self.judged = None;
        }
        self.read().await?;
        // Time alone changes the view too: the day moves on, and a shift that is over lapses.
        let is_due = |judged: Instant| self.credit > 0.0 && judged.elapsed() >= HEARTBEAT;
        if self.judged.is_none_or(is_due) {
            let began = Instant::now();
            self.watcher.latest.set(Some(self.survey.view().into()));
            self.spend(began.elapsed());
            self.judged = Some(began);
        }
        match self.watcher.latest.get() {
            Some(view) => self.publish(&view).await,
            None => Ok(()),
        }
    }

    async fn read(&mut self) -> Result<()> {
        let began = Instant::now();
        let earned = BUDGET * (began - std::mem::replace(&mut self.credited, began)).as_secs_f64();
        self.credit = (self.credit + earned).min(MOST_SAVED);
        while !self.survey.can_judge()
            || !self.survey.has_read_all() && self.credit > 0.0 && began.elapsed() < TURN
        {
            let cost = self.survey.read_block().await?;
            self.spend(cost);
            self.judged = None;
        }
        Ok(())
    }

    fn spend(&mut self, cost: Duration) {
        self.credit = (self.credit - cost.as_secs_f64()).max(-MOST_OWED);
    }

    async fn publish(&mut self, view: &View) -> Result<()> {
        let (table, newest) = (&self.watcher.table, self.survey.newest());
        let report = Report {
            watcher: self.id.to_owned(),
            time: table.now(),
            left: false,
            newest_sample: newest.start,
            watched_to: newest.end,
            shifts: view.shifts().take(SHIFTS_REPORTED).cloned().collect(),
            shifted_columns: view.shifts().count(),
        };
        let has_news = self.report.as_ref().is_none_or(|last| {
            (&last.shifts, last.shifted_columns) != (&report.shifts, report.shifted_columns)
        });
        if has_news || Instant::now() >= self.report_due {
            report.store(table).await?;
            (*self.report, self.report_due) = (Some(report), Instant::now() + HEARTBEAT);
        }
        if Instant::now() >= self.shares_due && self.stored_shares.as_ref() != Some(&view.shares) {
            let bytes = view.shares.store(table).await?;
            let pause = Duration::from_secs_f64(bytes as f64 / SHARES_BYTES_PER_SECOND);
            self.shares_due = Instant::now() + pause.max(HEARTBEAT);
            self.stored_shares = Some(view.shares.clone());
        }
        Ok(())
    }
}
