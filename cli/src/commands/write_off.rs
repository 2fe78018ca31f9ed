//! `headrace write-off`: gives up on the unreadable rows of data files that have no backup.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use headrace_table::WriteOff;
use serde_json::json;

use crate::config::Config;

const RANGES_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// A damaged or missing data file, as `headrace verify` or `headrace erase` names it
    #[arg(required = true, value_name = "FILE")]
    files: Vec<String>,
    /// Say what would be lost, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print a line of JSON for each file
    #[arg(long)]
    json: bool,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let table = config.open_table().await?;
    let keys = config.load_keys(&table)?;
    for file in &args.files {
        let done = table.write_off(&keys, file, args.dry_run).await?;
        let line = match args.json {
            true => to_json(&done, args.dry_run),
            false => describe(&done, args.dry_run),
        };
        writeln!(io::stdout(), "{line}")?;
    }
    Ok(())
}

fn to_json(done: &WriteOff, dry_run: bool) -> String {
    let lost = done.lost.iter().map(|run| [*run.start(), *run.end()]);
    let report = json!({
        "path": done.path,
        "rows_lost": done.lost.len(),
        "rows_kept": done.rows_kept,
        "lost": Vec::from_iter(lost),
        "dry_run": dry_run,
    });
    report.to_string()
}

fn describe(done: &WriteOff, dry_run: bool) -> String {
    let verb = if dry_run { "Would write" } else { "Wrote" };
    let (path, lost, kept) = (&done.path, done.lost.len(), done.rows_kept);
    let mut text = format!("{verb} off {path}: {lost} rows lost, {kept} kept");
    for run in done.lost.iter().take(RANGES_SHOWN) {
        text += &format!("\n  lost: positions {} to {}", run.start(), run.end());
    }
    if done.lost.iter().count() > RANGES_SHOWN {
        text += "\n  … --json lists them all";
    }
    text
}
