//! `headrace schema`: shows how the config's columns differ from the table's, and commits that.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use headrace_table::{SchemaChange, Table};
use serde_json::json;

use crate::config::Config;

#[derive(clap::Args)]
pub struct Args {
    /// Commit the difference. Running pipelines and jobs go on
    #[arg(long)]
    apply: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let table = config.open_table().await?;
    check_event_time(&table, config.table.event_time.as_deref())?;
    let wanted = config.schema();
    wanted.validate(table.event_time_column())?;
    let changes = match args.apply {
        true => table.change_schema(&wanted).await?,
        false => table.schema().changes_to(&wanted)?,
    };

    let schema = table.schema();
    let mut out = io::stdout().lock();
    if args.json {
        let report = json!({
            "version": schema.version,
            "columns": schema.columns,
            "changes": changes,
            "applied": args.apply && !changes.is_empty(),
        });
        return Ok(writeln!(out, "{report:#}")?);
    }
    let version = schema.version;
    if changes.is_empty() {
        return Ok(writeln!(
            out,
            "The config matches the table's schema, version {version}."
        )?);
    }
    match args.apply {
        true => writeln!(out, "Committed schema version {version}:")?,
        false => writeln!(
            out,
            "The config differs from the table's schema, version {version}:"
        )?,
    }
    for change in &changes {
        writeln!(out, "  {change}")?;
    }
    if !args.apply {
        if changes
            .iter()
            .any(|change| matches!(change, SchemaChange::Retire { .. }))
        {
            writeln!(
                out,
                "New runs cannot read a retired column, even if its name is added again."
            )?;
        }
        writeln!(out, "Run `headrace schema --apply` to commit this.")?;
    }
    Ok(())
}

/// Blocks already record the range of that column, and jobs skip blocks by it.
fn check_event_time(table: &Table, configured: Option<&str>) -> Result<()> {
    let remedy = match table.event_time_column() {
        Some(column) => format!("set it back to {column:?}"),
        None => "remove it".into(),
    };
    ensure!(
        configured == table.event_time_column(),
        "event_time is fixed when a table is created; {remedy}"
    );
    Ok(())
}
