//! `headrace lineage [MARK]`: says which positions, times and files trained a model.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use headrace_derive::amend::Amended;
use headrace_master::{Leg, Mark};
use headrace_table::{Block, BlockId, Keys, Position, Table, TableError};
use headrace_transform::Job;
use headrace_worker::WorkerJob;
use indexmap::IndexSet;
use serde::Serialize;
use serde_json::{Value, json};

use crate::config::Config;

const BLOCKS_PER_READ: usize = 1024;
const FILES_SHOWN: usize = 10;
const RUNS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The name given to `loader.mark`. Without one, the marks are listed
    mark: Option<String>,
    /// Print JSON, with every file
    #[arg(long)]
    json: bool,
    /// Keep retention from the mark's first row and all later ones, so that it can be replayed
    #[arg(long, requires = "mark")]
    pin: bool,
    /// Let retention have the mark's rows again
    #[arg(long, requires = "mark", conflicts_with = "pin")]
    unpin: bool,
}

/// The rows read with one filter and one set of features.
#[derive(Serialize)]
struct Range {
    /// None without the keys.
    job: Option<Job>,
    job_digest: String,
    /// Under a shuffle these are the ends of blocks, the first and last of which may be partly read.
    /// What only expired blocks could tell is None.
    first_position: Option<Position>,
    last_position: Position,
    first_commit_time: Option<String>,
    last_commit_time: Option<String>,
    /// Set if retention has removed any of the range's rows.
    expired_before: Option<Position>,
    /// Erased or written off, before the mark was made or since, whether or not the job kept them.
    erased_rows: u64,
    /// Changed since the mark was made, whether or not the job kept them or read those columns.
    amended_rows: u64,
    /// The first and last of each run of their positions.
    amended_positions: Vec<(u64, u64)>,
    amended_columns: BTreeSet<String>,
    files: IndexSet<String>,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let table = config.open_table().await?;
    let Some(name) = &args.mark else {
        return list(
            &Mark::list(&table).await?,
            &holders(&table).await?,
            args.json,
        );
    };
    let mark = Mark::get(&table, name).await?;
    if args.pin {
        mark.pin(&table).await?;
    } else if args.unpin {
        mark.unpin(&table).await?;
    }
    let holders = holders(&table).await?;
    let keys = config.load_keys(&table).ok();
    let mut ranges = Vec::new();
    for leg in &mark.legs {
        ranges.extend(Range::of(leg, &mark, &table, keys.as_deref()).await?);
    }
    let mut earlier = IndexSet::new();
    let mut parent = mark.parent.clone();
    while let Some(name) = parent.filter(|name| !earlier.contains(name)) {
        parent = Mark::get(&table, &name).await?.parent;
        earlier.insert(name);
    }
    let mut out = io::stdout().lock();
    if args.json {
        let mut report = summary(&mark, &holders);
        (report["resumed_from"], report["ranges"]) = (json!(earlier), json!(ranges));
        return Ok(writeln!(out, "{report:#}")?);
    }
    writeln!(
        out,
        "{:?}: marked at {} by the job {:?}",
        mark.name, mark.time, mark.job_name
    )?;
    if holders.contains(&mark.holder()) {
        writeln!(
            out,
            "  pinned: retention keeps its rows, and all later ones"
        )?;
    }
    for name in &earlier {
        writeln!(out, "  resumed from {name:?}")?;
    }
    if let Some(seed) = mark.shuffle_seed {
        writeln!(
            out,
            "  shuffled with seed {seed}, so a range's first and last blocks may be partly read"
        )?;
    }
    if ranges.is_empty() {
        writeln!(out, "  no row had been read")?;
    }
    Ok(ranges.iter().try_for_each(|range| range.print(&mut out))?)
}

async fn holders(table: &Table) -> Result<IndexSet<String>> {
    let holds = table.holds().await?;
    Ok(holds.into_iter().map(|hold| hold.holder).collect())
}

fn list(marks: &[Mark], holders: &IndexSet<String>, as_json: bool) -> Result<()> {
    let mut out = io::stdout().lock();
    if as_json {
        let summaries = marks.iter().map(|mark| summary(mark, holders));
        return Ok(writeln!(out, "{:#}", summaries.collect::<Value>())?);
    }
    if marks.is_empty() {
        writeln!(out, "There are no marks. `loader.mark(name)` makes one.")?;
    }
    for mark in marks {
        let is_pinned = holders.contains(&mark.holder());
        let pin = if is_pinned { "  pinned" } else { "" };
        writeln!(
            out,
            "{:.0}  {:?}  job {:?}{pin}",
            mark.time, mark.name, mark.job_name
        )?;
    }
    Ok(())
}

fn summary(mark: &Mark, holders: &IndexSet<String>) -> Value {
    json!({
        "name": mark.name,
        "time": mark.time.to_string(),
        "job_name": mark.job_name,
        "shuffle_seed": mark.shuffle_seed,
        "position": mark.legs.last().and_then(|leg| leg.last),
        "pinned": holders.contains(&mark.holder()),
    })
}

impl Range {
    async fn of(
        leg: &Leg,
        mark: &Mark,
        table: &Table,
        keys: Option<&Keys>,
    ) -> Result<Option<Self>> {
        let Some(last_row) = leg.last else {
            return Ok(None);
        };
        let is_shuffled = mark.shuffle_seed.is_some();
        let first = unless_expired(leg.first_block(is_shuffled, table).await)?;
        let last = unless_expired(table.block_at(last_row).await)?;
        let head = table.head();
        let first_kept = first.as_ref().map_or(head.oldest_block, |block| block.id);
        let commit_time = |block: &Block| format!("{:.6}", block.commit_time);
        let first_position = (leg.first_row(is_shuffled)).or(first.as_ref().map(|b| b.first));
        let last_position = match &last {
            Some(last) if is_shuffled => Position(last.end().0 - 1),
            _ => last_row,
        };
        let within = first_position.unwrap_or_default().0..last_position.0 + 1;
        let amended = Amended::since(table, mark.revision, within).await?;
        let mut range = Self {
            job: recall(leg, table, keys).await,
            job_digest: leg.job.clone(),
            first_position,
            last_position,
            first_commit_time: first.as_ref().map(commit_time),
            last_commit_time: last.as_ref().map(commit_time),
            expired_before: first.is_none().then_some(head.oldest_position),
            erased_rows: 0,
            amended_rows: amended.rows,
            amended_positions: amended.positions,
            amended_columns: amended.columns,
            files: IndexSet::new(),
        };
        if let Some(last) = last {
            for from in (first_kept.0..=last.id.0).step_by(BLOCKS_PER_READ) {
                let blocks = table.blocks(BlockId(from), BLOCKS_PER_READ).await?;
                (blocks.iter().filter(|block| block.id <= last.id)).for_each(|b| range.add(b));
            }
        }
        Ok(Some(range))
    }

    fn add(&mut self, block: &Block) {
        self.files.insert(block.file().to_owned());
        let within = self.first_position.unwrap_or(block.first).0..=self.last_position.0;
        let erased = block.holes().iter().flatten();
        let erased = erased.filter(|row| within.contains(&(block.first.0 + row)));
        self.erased_rows += erased.count() as u64;
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        match self.first_position {
            Some(first) => writeln!(out, "\npositions {first} to {}", self.last_position)?,
            None => writeln!(out, "\npositions up to {}", self.last_position)?,
        }
        match (&self.first_commit_time, &self.last_commit_time) {
            (Some(first), Some(last)) => writeln!(out, "  committed {first} to {last}")?,
            (None, Some(last)) => writeln!(out, "  committed up to {last}")?,
            (_, None) => {}
        }
        if let Some(oldest) = self.expired_before {
            writeln!(out, "  the rows before position {oldest} have expired")?;
        }
        match self.job.as_ref().map(|job| &job.filter) {
            Some(Some(filter)) => writeln!(out, "  filter: {filter:?}")?,
            Some(None) => writeln!(out, "  no filter")?,
            None => writeln!(out, "  the job's text is sealed, and could not be opened")?,
        }
        let job = json!(self.job);
        for rule in ["split", "sample", "downsample"] {
            if let Some(settings) = job[rule].as_object() {
                let settings = settings
                    .iter()
                    .map(|(key, value)| format!("{key} = {value}"));
                writeln!(out, "  {rule}: {}", Vec::from_iter(settings).join(", "))?;
            }
        }
        if self.erased_rows > 0 {
            let rows = self.erased_rows;
            writeln!(out, "  erased rows: {rows}, which a replay leaves out")?;
        }
        if self.amended_rows > 0 {
            self.print_amended(out)?;
        }
        writeln!(out, "  files: {}", self.files.len())?;
        for file in self.files.iter().take(FILES_SHOWN) {
            writeln!(out, "    {file}")?;
        }
        if self.files.len() > FILES_SHOWN {
            writeln!(out, "    … --json lists them all")?;
        }
        Ok(())
    }

    fn print_amended(&self, out: &mut impl Write) -> io::Result<()> {
        let columns = self.amended_columns.iter().map(|name| format!("{name:?}"));
        let (rows, columns) = (self.amended_rows, Vec::from_iter(columns).join(", "));
        writeln!(
            out,
            "  amended rows: {rows}, in {columns}; a replay gives their new values"
        )?;
        let runs = self.amended_positions.iter().take(RUNS_SHOWN);
        let mut runs = Vec::from_iter(runs.map(|(first, last)| match first == last {
            true => first.to_string(),
            false => format!("{first} to {last}"),
        }));
        if self.amended_positions.len() > RUNS_SHOWN {
            runs.push("… --json lists more".into());
        }
        writeln!(out, "    positions {}", runs.join(", "))
    }
}

fn unless_expired(found: Result<Option<Block>, TableError>) -> Result<Option<Block>> {
    match found {
        Err(TableError::Expired { .. }) => Ok(None),
        found => (found?.map(Some)).context("the mark names rows that the table does not have"),
    }
}

async fn recall(leg: &Leg, table: &Table, keys: Option<&Keys>) -> Option<Job> {
    let stored = WorkerJob::recall(&hex::decode(&leg.job).ok()?, table, keys?)
        .await
        .ok()?;
    Job::from_json(&stored.job_json, "the marked job").ok()
}
