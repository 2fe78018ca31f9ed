//! `headrace log`: lists the table's commits, newest last, or its files. It needs no keys.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use futures::TryStreamExt;
use headrace_settings::Size;
use headrace_table::{Block, Commit, CommitNumber, Reason, StagedFile, Table, TableFile};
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
    /// List the files that the table now uses, in place of the commits
    #[arg(long, conflicts_with_all = ["limit", "heartbeats"])]
    files: bool,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let table = config.open_table().await?;
    if args.files {
        return list_files(&table, &args).await;
    }
    let commits = newest(&table, &args).await?;
    let mut out = io::stdout().lock();
    if args.json {
        let commits: Value = commits
            .iter()
            .map(|commit| to_json(&table, commit))
            .collect();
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
            changes(&table, commit).join("; ")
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
        let is_trimmed = (commits.len() as u64) < end - start;
        let listed = |commit: &Commit| args.heartbeats || !commit.is_heartbeat();
        found.extend(commits.into_iter().rev().filter(listed));
        end = if is_trimmed { 0 } else { start };
    }
    found.truncate(args.limit);
    found.reverse();
    Ok(found)
}

fn rows(commit: &Commit) -> u64 {
    commit.files.iter().map(StagedFile::rows).sum()
}

fn changes(table: &Table, commit: &Commit) -> Vec<String> {
    let mut changes = Vec::new();
    if let Some(schema) = &commit.schema {
        let (version, columns) = (schema.version, schema.readable_columns().count());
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
    if let Some(format) = commit.format.filter(|_| commit.number.0 > 0) {
        changes.push(format!("upgraded to format {format}"));
    }
    if let Some(rewrite) = &commit.rewrite {
        let (files, bytes) = (rewrite.old_files, Size(rewrite.old_bytes));
        changes.push(match rewrite.reason {
            Reason::Merge => format!("merged files: {files} ({bytes})"),
            Reason::Erase => match &rewrite.written_off {
                Some(path) => format!("wrote off {path}, lost rows: {}", rewrite.erased_rows),
                None => format!("erased rows: {}", rewrite.erased_rows),
            },
            Reason::Reorder => format!("reordered a file's columns ({bytes})"),
            Reason::Rekey => format!("gave a file a new key ({bytes})"),
            Reason::Fill => format!("derived {}", filled(table, commit).join(", ")),
            Reason::Amend => format!("amended rows: {}", rewrite.amended_rows),
            Reason::Repair => "took erased rows out of derived columns".into(),
            Reason::Prune => "dropped derived columns that were removed or rebuilt".into(),
        });
    }
    if let Some(expiry) = &commit.expiry {
        let oldest = commit.head().oldest_position;
        changes.push(format!("expired rows: {}, before {oldest}", expiry.rows));
    }
    changes.extend(commit.is_heartbeat().then(|| "heartbeat".into()));
    changes
}

/// The names of the sections that `commit` fills.
fn filled(table: &Table, commit: &Commit) -> Vec<String> {
    let (Some(schema), Some(rewrite)) = (table.schema_at(commit.schema_version), &commit.rewrite)
    else {
        return Vec::new();
    };
    let sections = (schema.derived.iter()).filter(|section| rewrite.filled.contains(&section.id));
    sections.map(|section| section.name.clone()).collect()
}

fn to_json(table: &Table, commit: &Commit) -> Value {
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
        "format": commit.format,
        "files": commit.files.iter().map(file).collect::<Value>(),
        "offsets": commit.progress.offsets,
        "sweep_cutoff": commit.cutoff.map(|time| time.to_string()),
        "rewrite": commit.rewrite.as_ref().map(|rewrite| json!({
            "reason": rewrite.reason,
            "path": rewrite.path(),
            "old_files": rewrite.old_files,
            "written_off": rewrite.written_off,
            "derived": filled(table, commit),
            "source_commits": rewrite.sources,
        })),
        "amended_rows": commit.rewrite.as_ref().map_or(0, |rewrite| rewrite.amended_rows),
        "erased_rows": commit.rewrite.as_ref().map_or(0, |rewrite| rewrite.erased_rows),
        "expired_rows": commit.expiry.map_or(0, |expiry| expiry.rows),
    })
}

async fn list_files(table: &Table, args: &Args) -> Result<()> {
    let mut files = std::pin::pin!(table.files(table.head().next_block));
    let mut out = io::BufWriter::new(io::stdout());
    if args.json {
        // One file at a time: a large table has millions of blocks.
        let mut separator = "";
        write!(out, "[")?;
        while let Some(file) = files.try_next().await? {
            write!(out, "{separator}\n{}", file_to_json(&file))?;
            separator = ",";
        }
        writeln!(out, "\n]")?;
    } else {
        writeln!(
            out,
            "{:>12}  {:>9}  {:>6}  {:>10}  path",
            "position", "rows", "blocks", "size"
        )?;
        while let Some(file) = files.try_next().await? {
            let (first, blocks) = (file.blocks[0].first, file.blocks.len());
            let (rows, size, path) = (file.rows(), Size(file.bytes()).to_string(), file.path());
            writeln!(
                out,
                "{first:>12}  {rows:>9}  {blocks:>6}  {size:>10}  {path}"
            )?;
        }
    }
    Ok(out.flush()?)
}

fn file_to_json(file: &TableFile) -> Value {
    let block = |block: &Block| {
        let position = |row: &u64| block.first.0 + row;
        let holes = block.holes().iter();
        json!({
            "row_group": block.row_group(),
            "first_position": block.first,
            "rows": block.stored_rows(),
            "erased": Vec::from_iter(holes.map(|rows| [rows.start(), rows.end()].map(position))),
        })
    };
    json!({
        "path": file.path(),
        "bytes": file.bytes(),
        "rows": file.rows(),
        "schema_version": file.schema_version(),
        "blocks": file.blocks.iter().map(block).collect::<Value>(),
    })
}
