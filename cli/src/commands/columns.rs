//! The watch on the table's columns: in the background of a role, or at once with `headrace columns`.

mod faults;
mod route;

use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use headrace_drift::{Accepted, DriftConfig, Priority, Survey, ValueRange, View, Watcher};
use headrace_settings::{Span, closest};
use headrace_table::{ColumnId, Schema, Table};

use self::faults::what_changed;
use self::route::ColumnRow;
pub use self::route::show;
use super::text_table::{self, percent};
use crate::config::Config;
use crate::node::Node;

#[derive(clap::Args)]
pub struct Args {
    /// Take this column's latest rows as normal, which ends its shift. It can be repeated
    #[arg(long, value_name = "COLUMN")]
    accept: Vec<String>,
    /// The same for every column
    #[arg(long, conflicts_with = "accept")]
    accept_all: bool,
    /// How long to read for. What has been read by then is spread over the day
    #[arg(long, value_name = "TIME", default_value = "10s")]
    read_for: Span,
    /// Print JSON
    #[arg(long, conflicts_with_all = ["accept", "accept_all"])]
    json: bool,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let table = config.open_table().await?;
    if args.accept_all || !args.accept.is_empty() {
        let schema = table.schema();
        let ids = args.accept.iter().map(|name| column_id(&schema, name));
        let ids = ids.collect::<Result<Vec<_>>>()?;
        Accepted::add(&table, (!args.accept_all).then_some(&ids[..])).await?;
        let message = "Accepted. New rows are compared with the latest, and with none before them.";
        return Ok(writeln!(io::stdout(), "{message}")?);
    }
    let mut survey = Survey::new(table.clone(), config.load_keys(&table)?, settings(&config));
    let began = Instant::now();
    survey.follow().await?;
    survey.follow_accepted().await?;
    while !survey.can_judge() || !survey.has_read_all() && began.elapsed() < args.read_for.0 {
        survey.read_block().await?;
    }
    let view = survey.view();
    let ranges = view.ranges(&table.refresh().await?);
    let ranges = ranges.context("rows were erased, amended or expired meanwhile; run it again")?;
    Ok(print(&view, ranges, args.json)?)
}

fn column_id(schema: &Schema, name: &str) -> Result<ColumnId> {
    let column = schema.columns.iter().find(|column| column.name == name);
    column.map(|column| column.id).with_context(|| {
        let names = schema.columns.iter().map(|column| column.name.as_str());
        let hint = closest(name, names).map_or("`headrace columns` lists them".into(), |near| {
            format!("did you mean {near:?}?")
        });
        format!("no watched column is named {name:?}; {hint}")
    })
}

fn print(view: &View, ranges: &[Option<ValueRange>], as_json: bool) -> io::Result<()> {
    let (mut out, shares) = (io::stdout().lock(), &view.shares);
    let columns = shares.columns.iter().zip(ranges);
    let columns = columns.map(|(shares, range)| ColumnRow {
        shares,
        range: range.as_ref(),
    });
    let (rows, read) = (shares.rows, shares.rows_read);
    if as_json {
        let columns = Vec::from_iter(columns);
        let report = serde_json::json!({ "rows": rows, "rows_read": read, "columns": columns });
        return writeln!(out, "{report}");
    }
    writeln!(out, "Read {read} of the last day's {rows} rows.\n")?;
    let line = |ColumnRow { shares, range }| {
        let range = range.map_or("-".into(), |range: &ValueRange| {
            let unit = if range.of_lengths { " bytes long" } else { "" };
            format!("{} to {}{unit}", range.min, range.max)
        });
        let shift = shares.shift.as_ref();
        vec![
            shares.name.clone(),
            shares.ty.to_string(),
            percent(shares.null_share.map(f64::from)),
            percent(shares.latest_null_share.map(f64::from)),
            range,
            shift.map(|s| what_changed(s.change)).unwrap_or_default(),
        ]
    };
    let titles = ["COLUMN", "TYPE", ">NULL", ">LATELY", "RANGE", "SHIFT"];
    text_table::write(&mut out, &titles, columns.map(line))
}

fn settings(config: &Config) -> DriftConfig {
    let outcomes = config.join.iter().flat_map(|join| join.outcomes.keys());
    DriftConfig {
        outcomes: outcomes.cloned().collect(),
        ..config.drift.clone()
    }
}

/// Makes this process one of those that may watch the columns.
pub fn watch(node: &mut Node, config: &Config, table: Table, priority: Priority) -> Result<()> {
    if !config.drift.enabled {
        return Ok(());
    }
    for name in &config.drift.ignore {
        if let Err(error) = column_id(&table.schema(), name) {
            tracing::warn!("[drift] ignore: {error}");
        }
    }
    let watcher = Watcher {
        keys: config.load_keys(&table)?,
        table,
        config: settings(config),
        priority,
        latest: node.columns.clone(),
    };
    let watching = watcher.run(node.stop.clone());
    node.spawn(async {
        watching.await;
        anyhow::Ok(())
    });
    Ok(())
}
