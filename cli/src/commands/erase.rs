//! `headrace erase`: takes the rows that match a filter out of the table, for good.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use headrace_ingest::InFlight;
use headrace_settings::Span;
use headrace_table::stages::Stages;
use headrace_table::{Erasure, Position, Table, TableError, Timestamp};
use headrace_transform::{Job, JobError, Plan};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tokio::time::{Duration, Instant, sleep};

use crate::config::Config;

const POLL: Duration = Duration::from_millis(250);
const DEFAULT_WAIT: Duration = Duration::from_secs(30);
/// Unless told how long to wait, a pipeline that stands still for this long is not waited for.
const STANDSTILL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The rows to erase, as SQL like a job's filter: "user_id = 42"
    #[arg(long = "where", value_name = "FILTER")]
    filter: String,
    /// Count the rows, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for events that were already accepted to reach the table [default: up to
    /// 30s, while they are arriving]
    #[arg(long, value_name = "TIME")]
    wait: Option<Span>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let table = config.open_table().await?;
    let keys = config.load_keys(&table)?;
    let style =
        ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} rows, {eta} left")?;
    let progress = ProgressBar::new(table.usage().rows).with_style(style);
    let erasure = erasure(&table, &args.filter, progress.clone())?;

    let (mut unsettled, mut damage) = (None, Vec::new());
    let (rows, files) = if args.dry_run {
        erasure.count(&table, &keys).await?
    } else {
        unsettled = wait_for_pipeline(&table, &config, args.wait).await?;
        match erasure.run(&table, &keys).await {
            Err(TableError::LeftOut {
                rows_erased,
                files_rewritten,
                damage: errors,
            }) => {
                damage = Vec::from_iter(errors.iter().map(ToString::to_string));
                (rows_erased, files_rewritten)
            }
            erased => erased.context("the erasure is not complete; run it again")?,
        }
    };
    progress.finish_and_clear();
    let has_rejects = !table.list_side("rejects").await?.is_empty();

    let mut out = io::stdout().lock();
    if args.json {
        let report = json!({
            "rows": rows,
            "files": files,
            "dry_run": args.dry_run,
            "has_rejects": has_rejects,
            "in_flight_since": unsettled.as_ref().map(|unsettled| unsettled.since.to_string()),
            "damage": damage,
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
    let mut causes = Vec::new();
    if let Some(Unsettled { remaining, .. }) = unsettled {
        causes.push(format!(
            "Some events that were accepted before it had not reached the table, and were not \
             searched: {}. Run it again when they have, or with a longer --wait. `headrace status` \
             shows where they are.",
            remaining.join("; ")
        ));
    }
    if !damage.is_empty() {
        causes.push("Nothing was erased from these files. Mend them and run it again:".into());
        causes.extend(damage);
    }
    ensure!(
        causes.is_empty(),
        "the erasure is not complete.\n{}",
        causes.join("\n")
    );
    Ok(())
}

/// Chooses rows exactly as a job with this filter would.
fn erasure(table: &Table, filter: &str, progress: ProgressBar) -> Result<Erasure> {
    let schema = table.schema();
    let plan = Job::from_json(&json!({ "filter": filter }).to_string(), "--where")
        .and_then(|job| Plan::bind(&job, &schema.to_arrow_with_system()))
        .map_err(|error| match error {
            JobError::Invalid { problem, .. } => anyhow::anyhow!("--where: {problem}"),
            other => other.into(),
        })?;
    ensure!(
        !plan.filter_tests_a_number(),
        "--where: a number stands where a condition should, and would match nearly every row; \
         compare it with something, as in `user_id = 42` or `user_id IN (42, 43)`"
    );
    let names = plan.select_columns().iter();
    let columns = Vec::from_iter(names.filter_map(|name| schema.column_id(name)));
    Ok(Erasure::new(schema, &columns, move |rows| {
        progress.inc(rows.num_rows() as u64);
        let chosen = plan.select(rows);
        let chosen = chosen.map_err(|error| TableError::Invalid(error.to_string()))?;
        Ok((chosen.positions().iter())
            .map(|&at| Position(at as u64))
            .collect())
    }))
}

/// The events that were still on their way when the wait ran out.
struct Unsettled {
    remaining: Vec<String>,
    /// For people to read. It rests on the nodes' clocks, so no decision does.
    since: Timestamp,
}

async fn wait_for_pipeline(
    table: &Table,
    config: &Config,
    wait: Option<Span>,
) -> Result<Option<Unsettled>> {
    let (began, longest) = (Instant::now(), wait.map_or(DEFAULT_WAIT, |wait| wait.0));
    let mut in_flight = InFlight::now(table, config.kafka.as_ref()).await?;
    let (mut earlier, mut last_moved) = (Vec::new(), began);
    loop {
        let remaining = in_flight.remaining().await?;
        if remaining.is_empty() {
            return Ok(None);
        }
        if earlier.is_empty() {
            eprintln!("Waiting for the events accepted so far to reach the table");
        }
        if remaining != earlier {
            last_moved = Instant::now();
        }
        if began.elapsed() >= longest || wait.is_none() && last_moved.elapsed() >= STANDSTILL {
            let since = Stages::read(table).await?.settled_through(table.now());
            return Ok(Some(Unsettled { remaining, since }));
        }
        earlier = remaining;
        sleep(POLL).await;
    }
}
