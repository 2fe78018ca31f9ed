//! The table's upkeep: in the background beside a compactor, or at once with `headrace upkeep`.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use headrace_settings::Size;
use headrace_table::{Hold, Keys, Pass, Table, Task, Upkeep};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde_json::json;

use crate::config::Config;
use crate::node::Node;

/// As long as a compactor gives a writer.
const ORPHAN_AGE: Duration = Duration::from_secs(60 * 60);
/// Between passes while there is a backlog, or a race with another process.
const SHORT_PAUSE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// Also rewrite the files whose column order does not suit the jobs of the last week
    #[arg(long)]
    reorder: bool,
    /// First raise the table to the latest format, in which merges join small blocks. Older
    /// versions of Headrace can then no longer open it
    #[arg(long)]
    upgrade: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let table = config.open_table().await?;
    let keys = config.load_keys(&table)?;
    let mut upkeep = configured(&config, &table, keys.clone())?.eager();

    if args.upgrade && table.upgrade().await? && !args.json {
        // The rewriting that follows can take hours, and the upgrade stands if it is interrupted.
        writeln!(
            io::stdout(),
            "Upgraded the table to format {}",
            table.format()
        )?;
    }
    let mut total = upkeep.finish().await;
    let mut reordered = 0;
    if args.reorder {
        reordered = table.reorder(&keys, &table.column_order().await?).await?;
        total.add(upkeep.finish().await);
    }
    total.files_deleted += table.sweep(ORPHAN_AGE).await? as u64;
    report(&table, &total, reordered, &args)?;
    let failures = total.failures.iter();
    let failures = failures.map(|(task, error)| format!("cannot {}: {error}", task.name()));
    let failures = Vec::from_iter(failures);
    anyhow::ensure!(failures.is_empty(), failures.join("\n"));
    Ok(())
}

fn configured(config: &Config, table: &Table, keys: Arc<Keys>) -> Result<Upkeep> {
    let upkeep = Upkeep::new(table.clone(), keys, config.upkeep.clone());
    let upkeep = upkeep.context(config.path.display().to_string())?;
    Ok(upkeep.with_memory(config.ingest.merging_memory()))
}

fn report(table: &Table, total: &Pass, reordered: usize, args: &Args) -> io::Result<()> {
    let (mut out, usage) = (io::stdout().lock(), table.usage());
    if args.json {
        let report = json!({
            "rows_expired": total.rows_expired,
            "held_by": total.held_by.as_ref().map(|hold| &hold.holder),
            "files_merged": total.files_merged,
            "files_written": total.files_written,
            "files_reordered": reordered,
            "files_deleted": total.files_deleted,
            "commits_trimmed": total.commits_trimmed,
            "format": table.format(),
            "table": usage,
        });
        return writeln!(out, "{report:#}");
    }
    writeln!(out, "Rows expired:     {}", total.rows_expired)?;
    let (merged, written) = (total.files_merged, total.files_written);
    writeln!(out, "Files merged:     {merged} into {written}")?;
    if args.reorder {
        writeln!(out, "Files reordered:  {reordered}")?;
    }
    writeln!(out, "Files deleted:    {}", total.files_deleted)?;
    writeln!(out, "Commits trimmed:  {}", total.commits_trimmed)?;
    let (rows, files, bytes) = (usage.rows, usage.files, Size(usage.bytes));
    writeln!(out, "Now in the table: {rows} rows, {files} files, {bytes}")?;
    if let Some(advice) = table.format().advice() {
        writeln!(out, "Note: {advice}")?;
    }
    (total.held_by.iter()).try_for_each(|hold| writeln!(out, "{}", describe(hold)))
}

fn describe(hold: &Hold) -> String {
    let (holder, from) = (&hold.holder, hold.from);
    format!("Rows that are due to expire are kept for {holder:?}, from position {from} on")
}

pub fn start(node: &mut Node, config: &Config, table: Table) -> Result<()> {
    let upkeep = configured(config, &table, config.load_keys(&table)?)?;
    if !config.upkeep.enabled {
        return Ok(());
    }
    let metrics = Metrics::register(&mut node.metrics);
    let work = keep_up(upkeep, table, metrics, config.upkeep.interval.0);
    // A pass may be cut short at any point.
    let work = node.stop.clone().run_until_cancelled_owned(work);
    node.spawn(async {
        work.await;
        anyhow::Ok(())
    });
    Ok(())
}

async fn keep_up(mut upkeep: Upkeep, table: Table, metrics: Metrics, interval: Duration) {
    let (mut holder, mut failures) = (None, Vec::new());
    loop {
        let pass = upkeep.pass().await;
        metrics.record(&pass, &table);
        // The same news at every pass would drown the log.
        let earlier = std::mem::take(&mut failures);
        for (task, error) in &pass.failures {
            let message = error.to_string();
            if !earlier.contains(&message) {
                tracing::error!(task = task.name(), "upkeep failed: {message}");
            }
            failures.push(message);
        }
        if let Some(hold) = pass.held_by.as_ref()
            && holder.as_ref() != Some(&hold.holder)
        {
            tracing::info!("{}", describe(hold));
        }
        holder = pass.held_by.map(|hold| hold.holder);
        let pause = if pass.has_more { SHORT_PAUSE } else { interval };
        tokio::time::sleep(pause.min(interval)).await;
    }
}

#[derive(Default)]
struct Metrics {
    files: Gauge,
    bytes: Gauge,
    expired_rows: Gauge,
    erased_rows: Gauge,
    is_held: Gauge,
    last_success: Gauge,
    files_merged: Counter,
    failures: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Metrics {
    fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        for (name, help, gauge) in [
            (
                "table_files",
                "Data files that the table uses",
                &metrics.files,
            ),
            ("table_bytes", "The size of those files", &metrics.bytes),
            (
                "table_expired_rows",
                "Rows that retention has removed",
                &metrics.expired_rows,
            ),
            (
                "table_erased_rows",
                "Rows that were erased",
                &metrics.erased_rows,
            ),
            (
                "upkeep_retention_held",
                "1 while a job or a pinned mark keeps rows that are due to expire",
                &metrics.is_held,
            ),
            (
                "upkeep_last_success_timestamp_seconds",
                "When a pass of upkeep last ended with no failure",
                &metrics.last_success,
            ),
        ] {
            registry.register(format!("headrace_{name}"), help, gauge.clone());
        }
        registry.register(
            "headrace_upkeep_files_merged",
            "Small files that were merged into larger ones",
            metrics.files_merged.clone(),
        );
        registry.register(
            "headrace_upkeep_failures",
            "Tasks of upkeep that failed",
            metrics.failures.clone(),
        );
        for task in Task::ALL {
            metrics.count_failures(task, 0);
        }
        metrics
    }

    fn count_failures(&self, task: Task, count: u64) {
        (self.failures.get_or_create(&[("task", task.name())])).inc_by(count);
    }

    fn record(&self, pass: &Pass, table: &Table) {
        let usage = table.usage();
        self.files.set(usage.files as i64);
        self.bytes.set(usage.bytes as i64);
        self.expired_rows.set(usage.expired_rows as i64);
        self.erased_rows.set(usage.erased_rows as i64);
        self.is_held.set(pass.held_by.is_some().into());
        self.files_merged.inc_by(pass.files_merged);
        for &(task, _) in &pass.failures {
            self.count_failures(task, 1);
        }
        if pass.failures.is_empty() {
            self.last_success.set(table.now().0 / 1_000_000);
        }
    }
}
