//! `headrace verify`: reads every file of the table and the spool, and names each damaged one.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use headrace_derive::amend;
use headrace_derive::definition::Reader;
use headrace_ingest::{Pipeline, files};
use headrace_master::{Mark, Monitor, check_history};
use headrace_settings::Size;
use headrace_table::{Keys, Table, TableError, Verification};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::config::Config;

type Check = fn(&str, &[u8]) -> Result<(), String>;

/// Other crates' folders beside the log. One that is not listed is reported as not checked.
const SIDE_OBJECTS: &[(&str, Check)] = &[
    ("marks", Mark::check_stored),
    ("marked-cursors", Mark::check_stored),
    ("watched-jobs", Monitor::check_saved_job),
    ("watched-models", Monitor::check_saved_followers),
    ("history", check_history),
    (headrace_drift::SIDE_FOLDER, headrace_drift::check_stored),
    (amend::FOLDER, amend::check_stored),
    ("derive/readers", Reader::check_stored),
];

#[derive(clap::Args)]
pub struct Args {
    /// Check sizes and checksums only, which needs no keys
    #[arg(long)]
    no_keys: bool,
    /// The spool to check [default: `[ingest].spool`, if this machine has it]
    #[arg(long, value_name = "DIR")]
    spool: Option<PathBuf>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Default)]
struct Findings {
    table: Verification,
    /// The entries in the spool, if it was checked and is whole.
    spool_entries: Option<u64>,
    spool_problem: Option<String>,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let spool = args.spool.as_ref().unwrap_or(&config.ingest.spool);

    let mut findings = Findings::default();
    match config.open_table().await {
        Ok(table) => {
            let keys = (!args.no_keys).then(|| config.load_keys(&table));
            let keys = keys.transpose()?;
            findings.table = verify_table(&table, keys.as_deref()).await?;
            match Pipeline::verify_spool(spool, &table, keys.as_deref()) {
                Ok(None) if args.spool.is_some() => {
                    let problem = format!("there is no spool in {}", spool.display());
                    findings.spool_problem = Some(problem);
                }
                Ok(entries) => findings.spool_entries = entries,
                Err(problem) => findings.spool_problem = Some(problem.to_string()),
            }
        }
        Err(error) => match error.downcast()? {
            damage @ TableError::Damaged { .. } => {
                findings.table = Verification::stopped_by(damage)
            }
            other => return Err(other.into()),
        },
    }
    findings.print(spool, args.json)
}

async fn verify_table(table: &Table, keys: Option<&Keys>) -> Result<Verification> {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let progress = ProgressBar::new(table.usage().bytes).with_style(style);
    let report = table.verify(keys, |bytes| progress.set_position(bytes));
    let report = report.await;
    progress.finish_and_clear();

    let mut report = report?;
    Pipeline::verify_side(table, &mut report).await?;
    if let Some(keys) = keys {
        files::verify_row_keys(table, &keys.clone().into(), &mut report).await?;
    }
    for (folder, check) in SIDE_OBJECTS {
        table.verify_side(&mut report, folder, check).await?;
    }
    Ok(report)
}

impl Findings {
    /// Fails if there are problems.
    fn print(self, spool: &Path, as_json: bool) -> Result<()> {
        let Verification {
            commits,
            files,
            bytes,
            side_objects,
            unchecked,
            problems,
        } = self.table;
        let problems = problems.iter().map(ToString::to_string);
        let problems = Vec::from_iter(problems.chain(self.spool_problem));

        let mut out = io::stdout().lock();
        if as_json {
            let report = json!({
                "commits": commits,
                "files": files,
                "bytes": bytes,
                "side_objects": side_objects,
                "spool_entries": self.spool_entries,
                "unchecked": unchecked,
                "problems": problems,
            });
            writeln!(out, "{report:#}")?;
        } else {
            if problems.is_empty() {
                let (bytes, spool) = (Size(bytes), spool.display());
                writeln!(
                    out,
                    "No damage in {commits} commits and {files} data files ({bytes}), nor in \
                     {side_objects} side objects"
                )?;
                match self.spool_entries {
                    Some(entries) => writeln!(out, "No damage in the spool ({entries} entries)"),
                    None => writeln!(out, "No spool was checked: there is none in {spool}"),
                }?;
            }
            for path in unchecked {
                writeln!(
                    out,
                    "Not checked, since this Headrace does not know it: {path:?}"
                )?;
            }
        }
        ensure!(problems.is_empty(), problems.join("\n"));
        Ok(())
    }
}
