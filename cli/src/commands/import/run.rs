//! Loads files one after another, and tells the user what became of each.
//!
//! The summary goes to standard output. Progress, warnings and bad rows go to standard error.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;

use anyhow::{Result, bail};
use headrace_ingest::files::{Destination, Loads, Report, Source};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use serde::Serialize;

use super::LoadArgs;

/// How many of a file's bad rows are printed.
const REJECTS_SHOWN: usize = 10;
const BAR_STEPS: u64 = 1000;

#[derive(Default, Serialize)]
struct Summary {
    added: u64,
    already_there: u64,
    rejected: u64,
    files: Vec<FileSummary>,
}

#[derive(Serialize)]
struct FileSummary {
    file: String,
    added: u64,
    already_there: u64,
    rejected: u64,
    /// The first of the rejected rows.
    rejects: Vec<BadRow>,
    unknown_fields: BTreeMap<String, u64>,
    notes: Vec<String>,
    /// Why the file was not loaded to its end.
    error: Option<String>,
}

#[derive(Serialize)]
struct BadRow {
    line: u64,
    column: Option<String>,
    reason: String,
}

/// Stops at the first file that cannot be read, so that running again keeps the files' order.
pub async fn load_files(
    sources: &[Source],
    destination: &Destination,
    args: &LoadArgs,
) -> Result<()> {
    let options = args.options();
    let mut summary = Summary::default();
    let mut warned = HashSet::new();
    let mut loads = Loads::new(sources, destination, &options);
    for source in sources {
        let bar = progress_bar(source);
        let show = |report: &Report| {
            bar.set_position((report.share_done * BAR_STEPS as f64) as u64);
            bar.set_message(rows(report.added + report.already_there));
        };
        let mut report = Report::default();
        let outcome = loads.load_next(&mut report, show).await;
        bar.finish_and_clear();

        let file = FileSummary::new(
            source,
            report,
            outcome.as_ref().err().map(ToString::to_string),
        );
        file.warn(&mut warned);
        if !args.json && (outcome.is_ok() || file.added > 0) {
            say(&format!(
                "{source}: {}",
                counts(file.added, file.already_there, file.rejected)
            ));
        }
        summary.added += file.added;
        summary.already_there += file.already_there;
        summary.rejected += file.rejected;
        summary.files.push(file);
        if outcome.is_err() {
            break;
        }
    }
    if args.json {
        say(&serde_json::to_string_pretty(&summary)?);
    } else if summary.files.len() > 1 {
        say(&format!(
            "in all: {}",
            counts(summary.added, summary.already_there, summary.rejected)
        ));
    }
    summary.verdict(sources.len())
}

/// A reader that has seen enough, as `head` does, must not stop the files still to come.
fn say(line: &str) {
    writeln!(std::io::stdout(), "{line}").ok();
}

fn progress_bar(source: &Source) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{prefix} {wide_bar} {percent:>3}%  {msg}  {eta} left");
    let bar = ProgressBar::new(BAR_STEPS).with_style(style.expect("the template is valid"));
    bar.set_prefix(source.to_string());
    bar
}

pub fn rows(count: u64) -> String {
    format!(
        "{} {}",
        HumanCount(count),
        if count == 1 { "row" } else { "rows" }
    )
}

fn counts(added: u64, already_there: u64, rejected: u64) -> String {
    let mut text = format!("added {}", rows(added));
    if already_there > 0 {
        text += &format!(
            ", skipped {} already in the table (--again adds them again)",
            HumanCount(already_there)
        );
    }
    if rejected > 0 {
        text += &format!(", rejected {}", HumanCount(rejected));
    }
    text
}

/// Where a bad row is and what is wrong with it, in one line that is safe for a terminal.
pub fn describe_reject(source: &str, line: u64, column: Option<&str>, reason: &str) -> String {
    let column = column
        .map(|column| format!(", column {column:?}"))
        .unwrap_or_default();
    format!("{source}, line {line}{column}: {reason}").replace(char::is_control, "\u{fffd}")
}

impl FileSummary {
    fn new(source: &Source, report: Report, error: Option<String>) -> Self {
        let rejects = report.first_rejected.into_iter();
        Self {
            file: source.to_string(),
            added: report.added,
            already_there: report.already_there,
            rejected: report.rejected,
            rejects: rejects
                .map(|row| BadRow {
                    line: row.line,
                    column: row.column,
                    reason: row.reason,
                })
                .collect(),
            unknown_fields: report.unknown_fields,
            notes: report.notes,
            error,
        }
    }

    /// `warned` holds the notes and unknown fields that earlier files have had.
    fn warn(&self, warned: &mut HashSet<String>) {
        let file = &self.file;
        for note in self
            .notes
            .iter()
            .filter(|&note| warned.insert(note.clone()))
        {
            eprintln!("note: {file}: {note}");
        }
        let unknown = self
            .unknown_fields
            .iter()
            .filter(|(name, _)| warned.insert(format!("{name:?}")));
        let mut unknown: Vec<_> = unknown
            .map(|(name, &count)| format!("{name:?} ({})", rows(count)))
            .collect();
        if unknown.len() > 10 {
            let more = format!("and {} more", unknown.len() - 8);
            unknown.splice(8.., [more]);
        }
        if !unknown.is_empty() {
            eprintln!(
                "warning: {file}: ignored unknown fields, which the table has no column for: {}",
                unknown.join(", ")
            );
        }
        let shown = &self.rejects[..self.rejects.len().min(REJECTS_SHOWN)];
        for row in shown {
            eprintln!(
                "{}",
                describe_reject(file, row.line, row.column.as_deref(), &row.reason)
            );
        }
        if let more @ 1.. = self.rejected.saturating_sub(shown.len() as u64) {
            eprintln!("{file}: and {} more", HumanCount(more));
        }
    }
}

impl Summary {
    fn verdict(&self, files: usize) -> Result<()> {
        if let Some(FileSummary {
            file,
            error: Some(error),
            ..
        }) = self.files.last()
        {
            match files - self.files.len() {
                0 => bail!("{file}: {error}"),
                left => bail!("{file}: {error} (files after it that were not read: {left})"),
            }
        }
        if self.rejected > 0 {
            bail!(
                "rejected {}; the others were kept. See them with `headrace rejects`, and bring them \
                 in with `headrace rejects --replay`. An edited file counts as a new one, and all of \
                 its rows would be added",
                rows(self.rejected)
            );
        }
        Ok(())
    }
}
