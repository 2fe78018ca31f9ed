//! `headrace verify`: reads every file of the table, and names each one that is damaged.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use headrace_master::Mark;
use headrace_settings::Size;
use headrace_table::{Table, TableError, Verification};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::config::Config;

#[derive(clap::Args)]
pub struct Args {
    /// Check sizes and checksums only, which needs no keys
    #[arg(long)]
    no_keys: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let (report, marks_problem) = match config.open_table().await {
        Ok(table) => (
            verify(&config, &table, &args).await?,
            Mark::list(&table).await.err(),
        ),
        Err(error) => match error.downcast()? {
            damage @ TableError::Damaged { .. } => (Verification::stopped_by(damage), None),
            other => return Err(other.into()),
        },
    };
    let problems = report.problems.iter().map(ToString::to_string);
    let problems = Vec::from_iter(problems.chain(marks_problem.map(|error| error.to_string())));
    let Verification {
        commits,
        files,
        bytes,
        ..
    } = report;

    let mut out = io::stdout().lock();
    if args.json {
        let report =
            json!({"commits": commits, "files": files, "bytes": bytes, "problems": problems});
        writeln!(out, "{report:#}")?;
    } else if problems.is_empty() {
        let bytes = Size(bytes);
        writeln!(
            out,
            "No damage in {commits} commits and {files} data files ({bytes})"
        )?;
    }
    anyhow::ensure!(problems.is_empty(), problems.join("\n"));
    Ok(())
}

async fn verify(config: &Config, table: &Table, args: &Args) -> Result<Verification> {
    let keys = (!args.no_keys)
        .then(|| config.load_keys(table))
        .transpose()?;
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let progress = ProgressBar::new(table.usage().bytes).with_style(style);
    let report = table.verify(keys.as_deref(), |bytes| progress.set_position(bytes));
    let report = report.await;
    progress.finish_and_clear();
    Ok(report?)
}
