//! `headrace log`: lists the table's commits, newest last. It needs no keys.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use headrace_settings::Size;
use headrace_table::{Commit, CommitNumber, StagedFile, Table};
use serde_json::{Value, json};

use crate::config::Config;

const COMMITS_PER_READ: u64 = 256;

#[derive(clap::Args)]
pub struct Args {
    /// How many of the newest commits to list
    #[arg(short = 'n', long, default_value_t = 20, value_name = "COUNT")]
    limit: usize,
    /// Include heartbeats: commits that record only that time has passed
    #[arg(long)]
    heartbeats: bool,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let commits = newest(&config.open_table().await?, &args).await?;
    let mut out = io::stdout().lock();
    if args.json {
        let commits: Value = commits.iter().map(to_json).collect();
        return Ok(writeln!(out, "{commits:#}")?);
    }
    writeln!(
        out,
        "{:>8}  {:<27}  {:>12}  {:>9}  changes",
        "commit", "time", "position", "rows"
    )?;
    for commit in &commits {
        writeln!(
            out,
            "{:>8}  {:<27}  {:>12}  {:>9}  {}",
            commit.number,
            format!("{:.6}", commit.time),
            commit.first_position,
            rows(commit),
            changes(commit).join("; ")
        )?;
    }
    Ok(())
}

async fn newest(table: &Table, args: &Args) -> Result<Vec<Commit>> {
    let mut found = Vec::new();
    let mut end = table.head().commit.0 + 1;
    while end > 0 && found.len() < args.limit {
        let start = end.saturating_sub(COMMITS_PER_READ);
        let commits = table
            .commits(CommitNumber(start)..CommitNumber(end))
            .await?;
        let listed = |commit: &Commit| args.heartbeats || !commit.is_heartbeat();
        found.extend(commits.into_iter().rev().filter(listed));
        end = start;
    }
    found.truncate(args.limit);
    found.reverse();
    Ok(found)
}

fn rows(commit: &Commit) -> u64 {
    commit.files.iter().map(StagedFile::rows).sum()
}

fn changes(commit: &Commit) -> Vec<String> {
    let mut changes = Vec::new();
    if let Some(schema) = &commit.schema {
        let (version, columns) = (schema.version, schema.columns.len());
        changes.push(format!("schema {version}, columns: {columns}"));
    }
    if !commit.files.is_empty() {
        let bytes = Size(commit.files.iter().map(StagedFile::bytes).sum());
        changes.push(format!("files: {} ({bytes})", commit.files.len()));
    }
    for (source, offsets) in &commit.progress.offsets {
        changes.push(format!("{source} {offsets:?}"));
    }
    changes.extend(
        commit
            .cutoff
            .map(|time| format!("sweep of files begun before {time}")),
    );
    changes.extend(commit.is_heartbeat().then(|| "heartbeat".into()));
    changes
}

fn to_json(commit: &Commit) -> Value {
    let file = |file: &StagedFile| {
        json!({
            "path": file.path(),
            "bytes": file.bytes(),
            "rows": file.rows(),
            "blocks": file.blocks().len(),
        })
    };
    json!({
        "commit": commit.number,
        "time": format!("{:.6}", commit.time),
        "first_position": commit.first_position,
        "rows": rows(commit),
        "schema_version": commit.schema_version,
        "files": commit.files.iter().map(file).collect::<Value>(),
        "offsets": commit.progress.offsets,
        "sweep_cutoff": commit.cutoff.map(|time| time.to_string()),
    })
}
