//! Decides what is wrong, and the headline. Pure: it is given the status, which holds the time.
//!
//! The command, the page and the alerts only show what is decided here. Causes come before their
//! effects, so a refused producer heads the list and the breach that it leads to follows.

mod derive;
mod jobs;
mod lakes;
mod models;
mod pipeline;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use headrace_table::stages::{Departure, Fault};

use crate::freshness::Signs;
use crate::words::rough_duration;
use crate::{Problem, Sla, Status};

/// The headline mentions a stream that has been idle for this many seconds.
const IDLE_SECONDS: f64 = 30.0;

/// Those that concern no one job. Their metric is 0 while all is well.
pub const PIPELINE_KINDS: [&str; 25] = [
    "table_unreadable",
    "store_unwritable",
    "spool_full",
    "requests_refused",
    "rows_rejected",
    "rows_repeated",
    "topic_missing",
    "partition_leaderless",
    "registry_unavailable",
    "kafka_unreachable",
    "clock_skew",
    "ingest_stopped",
    "node_silent",
    "stage_down",
    "outcome_silent",
    "rows_delayed",
    "side_table_unavailable",
    "side_table_changed",
    "derive_failed",
    "derive_delayed",
    "column_shifted",
    "lake_unreachable",
    "lake_stopped",
    "lake_file_stuck",
    "lake_delayed",
];

/// What the master knows besides the status's own figures.
#[derive(Default)]
pub struct Evidence {
    pub faults: Vec<Fault>,
    /// Of the rows' values, which the master cannot see.
    pub outside_faults: Vec<Fault>,
    pub departure: Option<Departure>,
    /// Why a trial write to the store failed.
    pub write_error: Option<String>,
    /// By job.
    pub signs: BTreeMap<String, Signs>,
    /// By job: which of its operators no worker has.
    pub operator_shortages: BTreeMap<String, String>,
}

/// Something that is true now. How long it has been so decides whether it fails the check.
struct Finding {
    kind: String,
    job: Option<String>,
    /// Tells apart findings of one kind and job.
    subject: String,
    /// For the headline.
    summary: String,
    /// What the message adds to the summary, unless it has a `message` of its own.
    detail: String,
    message: Option<String>,
    remedy: String,
    /// Otherwise it dates from when it was first found.
    since: Option<f64>,
    /// It fails the check after this many seconds, which leave time for a restart.
    grace: f64,
    /// Each new high of this starts the grace again.
    progress: u32,
}

/// The grace of what never fails the check.
const NOTICE: f64 = f64::INFINITY;

impl Finding {
    fn new(kind: &str, summary: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            job: None,
            subject: String::new(),
            summary: summary.into(),
            detail: String::new(),
            message: None,
            remedy: remedy.into(),
            since: None,
            grace: 0.0,
            progress: 0,
        }
    }

    fn into_problem(self, since: f64, fails_check: bool) -> Problem {
        let composed = format!("{}. {}", self.summary, self.detail);
        Problem {
            kind: self.kind,
            summary: self.summary,
            message: (self.message).unwrap_or_else(|| composed.trim_end().into()),
            remedy: self.remedy,
            since,
            job: self.job,
            fails_check,
        }
    }
}

/// When each finding that still holds began, and its highest progress.
#[derive(Default)]
pub struct Onsets(BTreeMap<(String, Option<String>, String), (f64, u32)>);

impl Onsets {
    /// Gives the status its problems and its headline.
    pub fn conclude(&mut self, status: &mut Status, evidence: &Evidence) {
        let earlier = std::mem::take(&mut self.0);
        let mut problems = Vec::new();
        for finding in findings(status, evidence) {
            let (kind, job) = (finding.kind.clone(), finding.job.clone());
            let key = (kind, job, finding.subject.clone());
            let (found, progress) = match earlier.get(&key) {
                Some(&(found, highest)) if finding.progress <= highest => (found, highest),
                _ => (status.time, finding.progress),
            };
            // A time from a fast clock would keep the grace from running out.
            let since = finding.since.filter(|&since| since <= status.time);
            let since = since.unwrap_or(found).min(status.time);
            // Several processes may report one fault.
            if self.0.insert(key, (since, progress)).is_none() {
                let fails_check = status.time - since >= finding.grace;
                problems.push(finding.into_problem(since, fails_check));
            }
        }
        status.set_problems(problems);
    }
}

fn findings(status: &Status, evidence: &Evidence) -> Vec<Finding> {
    let mut found = pipeline::findings(status, evidence);
    found.extend(lakes::findings(status));
    found.extend(derive::findings(status));
    found.extend(jobs::findings(status, evidence));
    found.extend(models::findings(status));
    found.extend(evidence.outside_faults.iter().map(pipeline::reported));
    found
}

impl Status {
    /// For a client that has left out some jobs: drops their problems, and writes the headline again.
    ///
    /// A master of an older version sends neither. They are then made from the figures that it sent.
    pub fn conclude_for_listed_jobs(&mut self) {
        let mut problems = std::mem::take(&mut self.problems);
        if self.headline.is_empty() {
            let found = findings(self, &Evidence::default()).into_iter();
            problems.extend(found.map(|finding| {
                let (since, fails_check) = (finding.since, finding.grace != NOTICE);
                finding.into_problem(since.unwrap_or(self.time), fails_check)
            }));
        }
        let is_listed = |name: &String| self.jobs.iter().any(|job| job.name == *name);
        problems.retain(|problem| problem.job.as_ref().is_none_or(is_listed));
        (self.past_problems).retain(|past| past.job.as_ref().is_none_or(is_listed));
        self.set_problems(problems);
    }

    fn set_problems(&mut self, mut problems: Vec<Problem>) {
        problems.sort_by_key(|problem| !problem.fails_check);
        self.problems = problems;
        self.headline = headline(self);
    }
}

fn headline(status: &Status) -> String {
    let idle = status.last_event.map(|last| status.time - last);
    let is_fresh = |job: &crate::JobStatus| job.sla == Some(Sla::Ok);
    match (status.problems.first(), idle) {
        (Some(worst), _) if worst.kind == jobs::SLA_BREACHED => breaches(status),
        (Some(worst), _) if worst.fails_check => worst.summary.clone(),
        (_, Some(idle @ IDLE_SECONDS..)) => no_new_events(idle),
        (Some(notice), _) => notice.summary.clone(),
        _ if status.jobs.is_empty() => "No job is reading this table".into(),
        _ if status.last_event.is_none() && status.table.rows == 0 => "No events yet".into(),
        _ if status.jobs.iter().all(is_fresh) => "Every job is getting fresh data".into(),
        _ => "No job is in breach of its SLA".into(),
    }
}

fn breaches(status: &Status) -> String {
    let jobs = status.jobs.iter();
    let late = jobs.filter(|job| job.sla == Some(Sla::Breached)).count();
    match (late, status.jobs.len()) {
        (1, 1) => "The job is not getting fresh data".into(),
        (1, all) => format!("1 of {all} jobs is not getting fresh data"),
        (late, all) => format!("{late} of {all} jobs are not getting fresh data"),
    }
}

fn no_new_events(seconds: f64) -> String {
    format!("No new events for {}", rough_duration(seconds))
}
