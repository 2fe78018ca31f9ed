//! What became of each file and of all of them, in words or as JSON.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use anyhow::{Result, bail};
use headrace_ingest::files::{FileError, Report, Source};
use indicatif::HumanCount;
use serde::Serialize;

/// How many of a file's bad rows are printed.
const REJECTS_SHOWN: usize = 10;

/// The notes and unknown fields that earlier files have had.
pub type Mentions = HashSet<String>;

#[derive(Default, Serialize)]
pub struct Summary {
    #[serde(flatten)]
    counts: Counts,
    files: Vec<FileSummary>,
}

#[derive(Default, Serialize)]
struct Counts {
    added: u64,
    already_there: u64,
    rejected: u64,
    duplicates: u64,
}

#[derive(Default, Serialize)]
pub struct FileSummary {
    file: String,
    #[serde(flatten)]
    counts: Counts,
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

pub fn rows(count: u64) -> String {
    format!(
        "{} {}",
        HumanCount(count),
        if count == 1 { "row" } else { "rows" }
    )
}

impl fmt::Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "added {}", rows(self.added))?;
        if self.already_there > 0 {
            let count = HumanCount(self.already_there);
            write!(
                out,
                ", skipped {count} already in the table (--again adds them again)"
            )?;
        }
        match self.duplicates {
            0 => {}
            1 => write!(out, ", dropped 1 duplicate")?,
            count => write!(out, ", dropped {} duplicates", HumanCount(count))?,
        }
        if self.rejected > 0 {
            write!(out, ", rejected {}", HumanCount(self.rejected))?;
        }
        Ok(())
    }
}

/// Where a bad row is and what is wrong with it, in one line that is safe for a terminal.
pub fn describe_reject(source: &str, line: u64, column: Option<&str>, reason: &str) -> String {
    let column = column
        .map(|column| format!(", column {column:?}"))
        .unwrap_or_default();
    printable(&format!("{source}, line {line}{column}: {reason}"))
}

fn printable(line: &str) -> String {
    line.replace(char::is_control, "\u{fffd}")
}

impl FileSummary {
    pub fn new(source: &Source, report: &Report, error: Option<&FileError>) -> Self {
        let rejects = report.first_rejected.iter().map(|row| BadRow {
            line: row.line,
            column: row.column.clone(),
            reason: row.reason.clone(),
        });
        Self {
            file: source.to_string(),
            counts: Counts {
                added: report.added,
                already_there: report.already_there,
                rejected: report.rejected,
                duplicates: report.duplicates,
            },
            rejects: rejects.collect(),
            unknown_fields: report.unknown_fields.clone(),
            notes: report.notes.clone(),
            error: error.map(ToString::to_string),
        }
    }

    pub fn unchanged(file: String, rows: u64) -> Self {
        let counts = Counts {
            already_there: rows,
            ..Counts::default()
        };
        Self {
            file,
            counts,
            ..Self::default()
        }
    }

    pub fn line(&self) -> String {
        printable(&format!("{}: {}", self.file, self.counts))
    }

    /// Its first bad rows, and the notes and unknown fields that are not yet `mentioned`.
    pub fn remarks(&self, mentioned: &mut Mentions) -> Vec<String> {
        let file = printable(&self.file);
        let notes = self.notes.iter().filter(|&it| mentioned.insert(it.clone()));
        let mut remarks = Vec::from_iter(notes.map(|note| format!("note: {file}: {note}")));
        let unknown = self.unknown_fields.iter();
        let unknown = unknown.filter(|(name, _)| mentioned.insert(format!("{name:?}")));
        let mut unknown: Vec<_> = unknown
            .map(|(name, &count)| format!("{name:?} ({})", rows(count)))
            .collect();
        if unknown.len() > 10 {
            let more = format!("and {} more", unknown.len() - 8);
            unknown.splice(8.., [more]);
        }
        if !unknown.is_empty() {
            remarks.push(format!(
                "warning: {file}: ignored unknown fields, which the table has no column for: {}",
                unknown.join(", ")
            ));
        }
        let shown = &self.rejects[..self.rejects.len().min(REJECTS_SHOWN)];
        for row in shown {
            let column = row.column.as_deref();
            remarks.push(describe_reject(&file, row.line, column, &row.reason));
        }
        if let more @ 1.. = self.counts.rejected.saturating_sub(shown.len() as u64) {
            remarks.push(format!("{file}: and {} more", HumanCount(more)));
        }
        remarks
    }
}

impl Summary {
    pub fn add(&mut self, file: FileSummary) {
        self.counts.added += file.counts.added;
        self.counts.already_there += file.counts.already_there;
        self.counts.rejected += file.counts.rejected;
        self.counts.duplicates += file.counts.duplicates;
        self.files.push(file);
    }

    /// `None` if one file's line has said it all.
    pub fn line(&self) -> Option<String> {
        (self.files.len() != 1).then(|| format!("in all: {}", self.counts))
    }

    pub fn verdict(&self, files_left: usize) -> Result<()> {
        if let Some(FileSummary {
            file,
            error: Some(error),
            ..
        }) = self.files.last()
        {
            match files_left {
                0 => bail!("{file}: {error}"),
                left => bail!("{file}: {error} (files after it that were not read: {left})"),
            }
        }
        if self.counts.rejected > 0 {
            bail!(
                "rejected {}; the others were kept. See them with `headrace rejects`, and bring them \
                 in with `headrace rejects --replay`. An edited file counts as a new one, and all of \
                 its rows would be added",
                rows(self.counts.rejected)
            );
        }
        Ok(())
    }
}
