//! `headrace erase`: takes the rows that match a filter out of the table, for good.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use headrace_derive::definition::Reader;
use headrace_derive::erasure::{Erased, Eraser, Repaired, Unreached};
use headrace_ingest::InFlight;
use headrace_settings::Span;
use headrace_table::stages::Stages;
use headrace_table::{Table, TableId, Timestamp};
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
    /// First forget a table that looked this one up, and no longer exists
    #[arg(long, value_name = "TABLE_ID", conflicts_with = "dry_run")]
    forget_reader: Vec<TableId>,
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
    let searched = progress.clone();
    let eraser = Eraser::new(&table, &keys, &args.filter, move |rows| searched.inc(rows))?;
    for &id in &args.forget_reader {
        forget_reader(&table, id).await?;
    }

    let (mut unsettled, mut erased) = (None, Erased::default());
    if args.dry_run {
        (erased.rows, erased.files) = eraser.count().await?;
    } else {
        unsettled = wait_for_pipeline(&table, &config, args.wait).await?;
        let outcome = eraser.run(Some(&config.path)).await;
        erased = outcome.context("the erasure is not complete; run it again")?;
    }
    progress.finish_and_clear();
    let has_rejects = !table.list_side("rejects").await?.is_empty();

    // A filter cannot match a row that the table has lost, but other tables keep their copies of it.
    let may_have_missed = table.head().oldest_position.0 > 0 || erased.rows == 0;
    let mut readers = Reader::list(&table).await?;
    readers.retain(|_| may_have_missed);
    let readers = Vec::from_iter(readers.into_iter().map(|reader| reader.name));

    let mut out = io::stdout().lock();
    let (rows, files) = (erased.rows, erased.files);
    if args.json {
        let report = json!({
            "rows": rows,
            "files": files,
            "dry_run": args.dry_run,
            "has_rejects": has_rejects,
            "in_flight_since": unsettled.as_ref().map(|unsettled| unsettled.since.to_string()),
            "damage": Vec::from_iter(erased.damage.iter().map(ToString::to_string)),
            "recomputed": erased.repaired,
            "states_revoked": erased.states_revoked,
            "unreached": erased.unreached,
            "may_hold_lost_rows": readers,
        });
        writeln!(out, "{report:#}")?;
    } else if args.dry_run {
        writeln!(out, "Would erase {rows} rows from {files} files")?;
    } else {
        writeln!(out, "Erased {rows} rows from {files} files")?;
        print_derived(&mut out, &erased)?;
    }
    if has_rejects && !args.dry_run {
        eprintln!(
            "Rejected rows were not searched. They expire by themselves, and `headrace rejects \
             --discard` removes them now."
        );
    }
    if !readers.is_empty() {
        eprintln!(
            "Rows that have expired or been written off were not searched, and the tables that \
             look this one up keep their copies of those: {readers:?}. `headrace derive --rebuild \
             LOOKUP` there removes them."
        );
    }
    let mut causes = Vec::from_iter(unsettled.map(Unsettled::explain));
    causes.extend(what_is_left(&erased));
    ensure!(
        causes.is_empty(),
        "the erasure is not complete.\n{}",
        causes.join("\n")
    );
    Ok(())
}

fn print_derived(out: &mut impl Write, erased: &Erased) -> io::Result<()> {
    for Repaired {
        table,
        section,
        rows,
    } in &erased.repaired
    {
        writeln!(out, "Recomputed `{section}` in {rows} rows of {table:?}")?;
    }
    if let count @ 1.. = erased.states_revoked {
        writeln!(
            out,
            "Derive states made unreadable: {count}. Their derivers were not running, or did not \
             answer, and will build new ones."
        )?;
    }
    Ok(())
}

pub(super) fn what_is_left(erased: &Erased) -> Vec<String> {
    let mut causes = Vec::new();
    if !erased.damage.is_empty() {
        causes.push("Nothing was erased from these files. Mend them and run it again:".into());
        causes.extend(erased.damage.iter().map(ToString::to_string));
    }
    for Unreached {
        table,
        id,
        config,
        error,
    } in &erased.unreached
    {
        causes.push(match config {
            None => format!(
                "Derived columns may still hold the rows' values. Mend this and run it again: {error}"
            ),
            Some(config) => format!(
                "The table {table:?} ({}) looks this one up, and may still hold copies: {error}. \
                 Mend that and run it again, or if the table no longer exists, add \
                 --forget-reader {id}",
                config.display()
            ),
        });
    }
    causes
}

async fn forget_reader(table: &Table, id: TableId) -> Result<()> {
    let readers = Reader::list(table).await?;
    for reader in readers.iter().filter(|reader| reader.table == id) {
        reader.withdraw(table).await?;
    }
    Ok(())
}

/// The events that were still on their way when the wait ran out.
struct Unsettled {
    remaining: Vec<String>,
    /// For people to read. It rests on the nodes' clocks, so no decision does.
    since: Timestamp,
}

impl Unsettled {
    fn explain(self) -> String {
        format!(
            "Some events that were accepted before it had not reached the table, and were not \
             searched: {}. Run it again when they have, or with a longer --wait. `headrace status` \
             shows where they are.",
            self.remaining.join("; ")
        )
    }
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
