//! `headrace derive --once` and `--rebuild`: fills the rows that the table has, and says what it did.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use headrace_derive::role::{Deriver, SectionSummary, Summary};
use headrace_settings::Size;
use headrace_table::{SchemaChange, Table};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::commands::schema::Difference;
use crate::config::Config;

const REDRAW: Duration = Duration::from_millis(200);

pub async fn run(
    config: &Config,
    table: &Table,
    deriver: &Deriver,
    rebuild: &[String],
    as_json: bool,
) -> Result<()> {
    table.check_clock().await;
    let mut changes = Vec::new();
    if rebuild.is_empty() {
        check_applied(config, table).await?;
    } else {
        changes = commit_rebuild(config, table, rebuild).await?;
    }
    if !as_json && !changes.is_empty() {
        announce(table, &changes, rebuild)?;
    }
    let summary = catch_up(deriver).await?;
    for warning in summary.sections.iter().filter_map(SectionSummary::warning) {
        eprintln!("warning: {warning}");
    }
    if as_json {
        let Summary {
            sections,
            replaced_bytes,
        } = summary;
        let report = json!({
            "changes": changes,
            "sections": sections,
            "replaced_bytes": replaced_bytes,
        });
        return Ok(writeln!(io::stdout(), "{report:#}")?);
    }
    Ok(describe(config, &summary)?)
}

/// A section of the config that the table lacks.
pub fn unapplied_section<'a>(config: &'a Config, table: &Table) -> Option<&'a str> {
    let schema = table.schema();
    (config.derive.section_names()).find(|name| schema.section(name).is_none())
}

/// Success must not suggest that the table has what an edited config asks for.
async fn check_applied(config: &Config, table: &Table) -> Result<()> {
    if let Some(name) = unapplied_section(config, table) {
        bail!("the table has no section `{name}` yet; run `headrace schema --apply` first");
    }
    // With no sources, a lookup is compared by what the config says of it.
    let proposal = config.propose(Some(table), &*config.load_keys(table)?, &Default::default());
    let changes = proposal.and_then(|it| Ok(table.schema().changes_to(&it.schema)?));
    let is_rebuild = |change: &SchemaChange| matches!(change, SchemaChange::Rebuild { .. });
    if !changes.is_ok_and(|changes| !changes.iter().any(is_rebuild)) {
        eprintln!(
            "warning: the config's sections differ from the table's, which are the ones that are \
             filled; `headrace schema` says how"
        );
    }
    Ok(())
}

/// A changed section may need new or wider columns, so those are committed with it.
async fn commit_rebuild(
    config: &Config,
    table: &Table,
    names: &[String],
) -> Result<Vec<SchemaChange>> {
    let difference = Difference::find(config, table, names).await?;
    let is_loss = |change: &&SchemaChange| {
        matches!(
            change,
            SchemaChange::Retire { .. } | SchemaChange::RemoveSection { .. }
        )
    };
    if let Some(loss) = difference.changes.iter().find(is_loss) {
        bail!(
            "the config would also {loss}, which a rebuild does not do; put that back for now, \
             and remove it afterwards with `headrace schema --apply`"
        );
    }
    for warning in &difference.warnings {
        eprintln!("warning: {warning}");
    }
    difference.apply(config, table).await
}

fn announce(table: &Table, changes: &[SchemaChange], asked: &[String]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "Committed schema version {}:", table.schema().version)?;
    for change in changes {
        match change {
            SchemaChange::Rebuild { section } if !asked.contains(section) => {
                writeln!(out, "  {change}, since it reads one that is rebuilt")?;
            }
            _ => writeln!(out, "  {change}")?,
        }
    }
    writeln!(
        out,
        "If this is interrupted, `headrace derive --once` goes on from there."
    )
}

async fn catch_up(deriver: &Deriver) -> Result<Summary> {
    let style =
        ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} rows, {eta} left")?;
    let bar = ProgressBar::new(0).with_style(style);
    let drawing = async {
        // Rows to load are known only once the state is open, so the total may grow.
        let mut total = 0;
        loop {
            let left = deriver.rows_to_go().await;
            total = total.max(left);
            bar.set_length(total);
            bar.set_position(total - left);
            tokio::time::sleep(REDRAW).await;
        }
    };
    let summary = tokio::select! {
        summary = deriver.catch_up() => summary,
        never = drawing => never,
    };
    bar.finish_and_clear();
    Ok(summary?)
}

fn describe(config: &Config, summary: &Summary) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if summary.sections.is_empty() {
        return writeln!(out, "The table has no derived sections.");
    }
    for SectionSummary { name, rows, .. } in &summary.sections {
        match rows {
            0 => writeln!(out, "`{name}` is up to date.")?,
            _ => writeln!(out, "Derived `{name}` for {rows} rows.")?,
        }
    }
    if summary.replaced_bytes > 0 {
        let (size, wait) = (Size(summary.replaced_bytes), config.upkeep.delete_after);
        writeln!(
            out,
            "The files that were replaced ({size}) stay for {wait}, for readers to finish. A \
             running service then deletes them, or else `headrace upkeep` does."
        )?;
    }
    Ok(())
}
