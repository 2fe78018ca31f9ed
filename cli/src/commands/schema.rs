//! `headrace schema`: shows how the config's columns and derived sections differ from the table's,
//! and commits that.

mod difference;

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use headrace_settings::Size;
use headrace_table::{SchemaChange, Table};
use serde_json::{Value, json};

pub(super) use self::difference::Difference;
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
    let mut difference = Difference::find(&config, &table, &[]).await?;
    difference.check(&config, &table)?;
    if args.apply {
        difference.changes = difference.apply(&config, &table).await?;
    }
    for warning in &difference.warnings {
        eprintln!("warning: {warning}");
    }
    Ok(match args.json {
        true => writeln!(
            io::stdout(),
            "{:#}",
            to_json(&table, &difference, args.apply)
        ),
        false => describe(&table, &difference, args.apply),
    }?)
}

fn to_json(table: &Table, difference: &Difference, is_applied: bool) -> Value {
    let schema = table.schema();
    let mut report = json!({
        "version": schema.version,
        "columns": schema.columns,
        "changes": difference.changes,
        "applied": is_applied && !difference.changes.is_empty(),
    });
    let is_added = |change: &SchemaChange| matches!(change, SchemaChange::AddSection { .. });
    if !schema.derived.is_empty() || difference.changes.iter().any(is_added) {
        let sections = schema.derived.iter().map(|section| {
            json!({
                "name": section.name,
                "definition": serde_json::from_str::<Value>(&section.definition).ok(),
                "columns": section.columns,
                "filled": table.filled_to(section.id) == Some(table.head().next_block),
            })
        });
        report["derived"] = sections.collect();
        report["estimated_growth_bytes"] = difference.growth.into();
        report["warnings"] = json!(difference.warnings);
    }
    report
}

fn describe(table: &Table, difference: &Difference, is_applied: bool) -> io::Result<()> {
    let (mut out, version) = (io::stdout().lock(), table.schema().version);
    let changes = &difference.changes;
    if changes.is_empty() {
        return writeln!(
            out,
            "The config matches the table's schema, version {version}."
        );
    }
    match is_applied {
        true => writeln!(out, "Committed schema version {version}:")?,
        false => writeln!(
            out,
            "The config differs from the table's schema, version {version}:"
        )?,
    }
    for change in changes {
        writeln!(out, "  {change}")?;
    }
    let (usage, growth) = (table.usage(), Size(difference.growth));
    if growth.0 > 0 {
        let (rows, size) = (usage.rows, Size(usage.bytes));
        writeln!(
            out,
            "Filling its {rows} rows will grow the table by up to about {growth}, from {size}."
        )?;
    }
    let has = |is_wanted: fn(&SchemaChange) -> bool| changes.iter().any(is_wanted);
    if is_applied {
        if usage.rows > 0 && has(|change| matches!(change, SchemaChange::AddSection { .. })) {
            writeln!(
                out,
                "A running deriver fills them; without one, run `headrace derive --once`."
            )?;
        }
        return Ok(());
    }
    if has(|change| matches!(change, SchemaChange::Retire { .. })) {
        writeln!(
            out,
            "New runs cannot read a retired column, even if its name is added again."
        )?;
    }
    if has(|change| matches!(change, SchemaChange::RemoveSection { .. })) {
        writeln!(
            out,
            "A removed section's values are dropped, and jobs that read them fail."
        )?;
    }
    writeln!(out, "Run `headrace schema --apply` to commit this.")
}
