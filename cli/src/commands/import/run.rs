//! Loads files one after another, and tells the user what became of each.
//!
//! The summary goes to standard output. Progress, warnings and bad rows go to standard error.

use std::io::Write;
use std::sync::{Mutex, MutexGuard};

use anyhow::Result;
use headrace_ingest::files::{Destination, Event, FileOptions, Passed, Source, load_in_order};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use super::summary::{FileSummary, Mentions, Summary, rows};

const BAR_STEPS: u64 = 1000;
/// So many unchanged files get a line each, and the others one line together.
const UNCHANGED_SHOWN: u64 = 100;

/// One command's output.
pub struct Run {
    json: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    summary: Summary,
    mentioned: Mentions,
    unchanged: u64,
    bar: Option<ProgressBar>,
}

impl Run {
    pub fn new(json: bool) -> Self {
        let state = Mutex::default();
        Self { json, state }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("printing does not panic")
    }

    pub async fn load(
        &self,
        sources: &[Source],
        destination: &Destination,
        options: &FileOptions,
    ) -> Result<Passed> {
        Ok(load_in_order(sources, destination, options, &|event| self.observe(event)).await?)
    }

    pub fn observe(&self, event: Event) {
        let state = &mut *self.state();
        match event {
            Event::Progress(source, report) => {
                let bar = state.bar.get_or_insert_with(progress_bar);
                bar.set_prefix(source.to_string());
                bar.set_position((report.share_done * BAR_STEPS as f64) as u64);
                bar.set_message(rows(
                    report.added + report.already_there + report.duplicates,
                ));
            }
            Event::Sorting { done, rows: all } => {
                let bar = state.bar.get_or_insert_with(progress_bar);
                bar.set_prefix("sorting");
                bar.set_position(done * BAR_STEPS / all.max(1));
                bar.set_message(rows(done));
            }
            Event::Loaded(source, report, error) => {
                state.bar.take().inspect(ProgressBar::finish_and_clear);
                let file = FileSummary::new(source, report, error);
                for remark in file.remarks(&mut state.mentioned) {
                    eprintln!("{remark}");
                }
                if error.is_none() || report.added > 0 {
                    self.say(&file.line());
                }
                state.summary.add(file);
            }
            Event::Unchanged { file, rows } => {
                let file = FileSummary::unchanged(file, rows);
                state.unchanged += 1;
                if state.unchanged <= UNCHANGED_SHOWN {
                    self.say(&file.line());
                }
                state.summary.add(file);
            }
            Event::Note(note) => eprintln!("note: {note}"),
            Event::Warning(warning) => eprintln!("warning: {warning}"),
        }
    }

    /// Prints the totals, and fails if a file or a row did.
    pub fn conclude(&self, passed: Passed) -> Result<()> {
        let state = self.state();
        if let more @ 1.. = state.unchanged.saturating_sub(UNCHANGED_SHOWN) {
            self.say(&format!(
                "unchanged files that are not shown: {}",
                HumanCount(more)
            ));
        }
        if self.json {
            print(&serde_json::to_string_pretty(&state.summary)?);
        } else if let Some(totals) = state.summary.line() {
            print(&totals);
        }
        state.summary.verdict(match passed {
            Passed::Through => 0,
            Passed::Stopped { files_left } => files_left,
        })
    }

    fn say(&self, line: &str) {
        if !self.json {
            print(line);
        }
    }
}

/// A reader that has seen enough, as `head` does, must not stop the files still to come.
fn print(line: &str) {
    writeln!(std::io::stdout(), "{line}").ok();
}

fn progress_bar() -> ProgressBar {
    let style =
        ProgressStyle::with_template("{prefix} {wide_bar} {percent:>3}%  {msg}  {eta} left");
    ProgressBar::new(BAR_STEPS).with_style(style.expect("the template is valid"))
}
