//! Writes the deriver's [stage report](headrace_table::stages) each second, and logs what changes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use headrace_table::stages::{DeriverReport, REPORT_INTERVAL, Report};
use headrace_table::{Section, SectionId};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::error::Result;
use super::folder::StateFolder;
use super::keeper::Revisions;
use super::session::Session;

const LATELY: Duration = Duration::from_secs(5 * 60);
const RATE_SPAN: Duration = Duration::from_secs(10);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
/// A section with this many rows to go logs its progress.
const LONG_BACKLOG: u64 = 1_000_000;

/// What to tell the user if many of a section's rows are out of time order.
pub(super) fn disorder_warning(section: &str, rows: u64, out_of_order: u64) -> Option<String> {
    (rows >= 1000 && out_of_order > rows / 20).then(|| {
        format!(
            "{:.0}% of the rows of `{section}` came after a later row of their key. A row sees only \
             rows that were committed before it, so those later rows saw less than their times \
             suggest; send or import rows in order of time",
            100.0 * out_of_order as f64 / rows as f64
        )
    })
}

/// Two counters as they stood at each report: a whole, and a part of it.
#[derive(Default)]
struct Recent(VecDeque<(Instant, [u64; 2])>);

impl Recent {
    /// Returns how much they have risen lately.
    fn note(&mut self, counts: [u64; 2]) -> [u64; 2] {
        while self.0.front().is_some_and(|(at, _)| at.elapsed() > LATELY) {
            self.0.pop_front();
        }
        self.0.push_back((Instant::now(), counts));
        let (_, first) = self.0[0];
        [counts[0] - first[0], counts[1] - first[1]]
    }

    fn per_second(&self) -> f64 {
        let first = self.0.iter().find(|(at, _)| at.elapsed() <= RATE_SPAN);
        let (Some((began, first)), Some((ended, last))) = (first, self.0.back()) else {
            return 0.0;
        };
        (last[0] - first[0]) as f64 / (*ended - *began).max(REPORT_INTERVAL).as_secs_f64()
    }
}

#[derive(Default)]
struct SectionHistory {
    rows: Recent,
    is_disordered: bool,
}

pub(super) struct Reporter<'a> {
    session: &'a Session,
    folder: &'a StateFolder,
    confirmed: watch::Receiver<Revisions>,
    sections: BTreeMap<String, SectionHistory>,
    served: Recent,
    progress_logged: Instant,
}

impl<'a> Reporter<'a> {
    pub fn new(
        session: &'a Session,
        folder: &'a StateFolder,
        confirmed: watch::Receiver<Revisions>,
    ) -> Self {
        Self {
            session,
            folder,
            confirmed,
            sections: BTreeMap::new(),
            served: Recent::default(),
            progress_logged: Instant::now(),
        }
    }

    /// Fails if the state is gone. It stops only between reports: one that was cut short could land
    /// after the last.
    pub async fn run(&mut self, stop: &CancellationToken) -> Result<()> {
        let mut was_failing = false;
        loop {
            // An erasure is waiting to hear of a new revision.
            let pause = timeout(REPORT_INTERVAL, self.confirmed.changed());
            if stop.run_until_cancelled(pause).await.is_none() {
                return Ok(());
            }
            let outcome = match self.folder.check(&self.session.shared.table).await {
                Err(gone) if gone.loses_state() => return Err(gone),
                _ => self.report(false).await,
            };
            if let (Err(error), false) = (&outcome, was_failing) {
                tracing::warn!(
                    "cannot report to the master, which will miss this deriver: {error}"
                );
            }
            was_failing = outcome.is_err();
        }
    }

    pub async fn report(&mut self, left: bool) -> Result<()> {
        let shared = &self.session.shared;
        let (schema, metrics) = (shared.table.schema(), &shared.metrics);
        let sections = shared.options.sections(&schema);
        let Revisions { own, sources } = self.confirmed.borrow_and_update().clone();
        let served = [metrics.served.rows.get(), metrics.served.differently.get()];
        let [recent_served, recent_served_differently] = self.served.note(served);
        let mut report = Report {
            id: self.folder.id.clone(),
            left,
            key: shared.keys.current_id(),
            details: DeriverReport {
                revision: own,
                source_revisions: sources,
                recent_served,
                recent_served_differently,
                ..DeriverReport::default()
            },
            ..Report::default()
        };
        let logs_progress = self.progress_logged.elapsed() >= PROGRESS_INTERVAL;
        if logs_progress {
            self.progress_logged = Instant::now();
        }
        let mut blocked = BTreeSet::new();
        for section in &sections {
            self.add_progress(section, &mut report, logs_progress).await;
            self.add_faults(section, &mut report, &mut blocked);
        }
        let is_gone = |name: &String, _: &mut _| !report.details.sections.contains(name);
        for (name, _) in self.sections.extract_if(.., is_gone) {
            metrics.forget_section(&name);
        }
        let usage = self.session.state.usage();
        metrics.state_memory.set(usage.memory_bytes as i64);
        metrics.state_disk.set(usage.disk_bytes as i64);
        report.time = shared.table.now();
        Ok(report.publish(&shared.table).await?)
    }

    async fn add_progress(
        &mut self,
        section: &Section,
        report: &mut Report<DeriverReport>,
        logs_progress: bool,
    ) {
        let (shared, name) = (&self.session.shared, &section.name);
        // Catching up has its own progress bar and summary.
        let is_role = self.session.target.is_none();
        let backlog = shared.roster.backlog(&shared.table, section).await;
        let metrics = shared.metrics.section(name);
        metrics.rows_behind.set(backlog.to_fill as i64);
        metrics.rows_to_load.set(backlog.to_load as i64);
        if is_role && logs_progress && backlog.to_fill + backlog.to_load >= LONG_BACKLOG {
            let (fill, load) = (backlog.to_fill, backlog.to_load);
            tracing::info!("`{name}` has {fill} rows to fill, and {load} to load first");
        }

        let history = self.sections.entry(name.clone()).or_default();
        let [rows, late] = (history.rows).note([metrics.rows.get(), metrics.out_of_order.get()]);
        let warning = disorder_warning(name, rows, late);
        if let Some(warning) = warning
            .as_ref()
            .filter(|_| is_role && !history.is_disordered)
        {
            tracing::warn!("{warning}");
        }
        history.is_disordered = warning.is_some();

        report.events_per_second = report.events_per_second.max(history.rows.per_second());
        let details = &mut report.details;
        details.sections.push(name.clone());
        details.rows_to_load += backlog.to_load;
        // The report has room for one section's counts: the one with the most rows out of order.
        if (late, rows) > (details.recent_out_of_order, details.recent_rows) {
            (details.recent_out_of_order, details.recent_rows) = (late, rows);
        }
    }

    /// `blocked` has the sections so far that a fault holds up, their own or that of one they read.
    fn add_faults(
        &self,
        section: &Section,
        report: &mut Report<DeriverReport>,
        blocked: &mut BTreeSet<SectionId>,
    ) {
        let shared = &self.session.shared;
        let (fault, entry) = (
            shared.roster.fault(&section.name),
            shared.roster.entry(section.id),
        );
        let waits = entry.is_some_and(|entry| entry.needs.iter().any(|id| blocked.contains(id)));
        let is_blocked = waits || fault.is_some();
        (shared.metrics.section(&section.name).blocked).set(is_blocked.into());
        if is_blocked {
            blocked.insert(section.id);
            report.details.blocked.push(section.name.clone());
        }
        if let Some(fault) = fault {
            report.faults.push(fault);
            report.details.fault_sections.push(section.name.clone());
        }
    }
}
