//! `headrace erase`: takes the rows that match a filter out of the table, for good.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use headrace_table::{Erasure, Position, Table, TableError};
use headrace_transform::{Job, JobError, Plan};
use serde_json::json;

use crate::config::Config;

#[derive(clap::Args)]
pub struct Args {
    /// The rows to erase, as SQL like a job's filter: "user_id = 42"
    #[arg(long = "where", value_name = "FILTER")]
    filter: String,
    /// Count the rows, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let table = config.open_table().await?;
    let keys = config.load_keys(&table)?;
    let erasure = erasure(&table, &args.filter)?;

    let (rows, files) = if args.dry_run {
        erasure.count(&table, &keys).await?
    } else {
        let erased = erasure.run(&table, &keys).await;
        erased.context("the erasure is not complete; run it again")?
    };
    let has_rejects = !table.list_side("rejects").await?.is_empty();

    let mut out = io::stdout().lock();
    if args.json {
        let report = json!({
            "rows": rows,
            "files": files,
            "dry_run": args.dry_run,
            "has_rejects": has_rejects,
        });
        writeln!(out, "{report:#}")?;
    } else if args.dry_run {
        writeln!(out, "Would erase {rows} rows from {files} files")?;
    } else {
        writeln!(out, "Erased {rows} rows from {files} files")?;
    }
    if has_rejects && !args.dry_run {
        eprintln!(
            "Rejected rows were not searched. They expire by themselves, and `headrace rejects \
             --discard` removes them now."
        );
    }
    Ok(())
}

/// Chooses rows exactly as a job with this filter would.
fn erasure(table: &Table, filter: &str) -> Result<Erasure> {
    let schema = table.schema();
    let plan = Job::from_json(&json!({ "filter": filter }).to_string(), "--where")
        .and_then(|job| Plan::bind(&job, &schema.to_arrow_with_system()))
        .map_err(|error| match error {
            JobError::Invalid { problem, .. } => anyhow::anyhow!("--where: {problem}"),
            other => other.into(),
        })?;
    let names = plan.select_columns().iter();
    let columns = Vec::from_iter(names.filter_map(|name| schema.column_id(name)));
    Ok(Erasure::new(schema, &columns, move |rows| {
        let chosen = plan.select(rows);
        let chosen = chosen.map_err(|error| TableError::Invalid(error.to_string()))?;
        Ok((chosen.positions().iter())
            .map(|&at| Position(at as u64))
            .collect())
    }))
}
