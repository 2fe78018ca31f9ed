//! `headrace lineage [MARK]`: says which positions, times and files trained a model.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use headrace_master::{Edge, Leg, Mark};
use headrace_table::{Block, Keys, Position, Table};
use headrace_transform::Job;
use headrace_worker::BoundJob;
use indexmap::IndexSet;
use serde::Serialize;
use serde_json::{Value, json};

use crate::config::Config;

const BLOCKS_PER_READ: usize = 1024;
const FILES_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The name given to `loader.mark`. Without one, the marks are listed
    mark: Option<String>,
    /// Print JSON, with every file
    #[arg(long)]
    json: bool,
}

/// The rows read with one filter and one set of features.
#[derive(Serialize)]
struct Range {
    /// None without the keys.
    job: Option<Job>,
    job_digest: String,
    /// Under a shuffle these are the ends of blocks, the first and last of which may be partly read.
    first_position: Position,
    last_position: Position,
    first_commit_time: String,
    last_commit_time: String,
    files: IndexSet<String>,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let table = config.open_table().await?;
    let Some(name) = &args.mark else {
        return list(&Mark::list(&table).await?, args.json);
    };
    let mark = Mark::get(&table, name).await?;
    let keys = config.load_keys(&table).ok();
    let mut ranges = Vec::new();
    for leg in &mark.legs {
        ranges.extend(Range::of(leg, mark.shuffle_seed.is_some(), &table, keys.as_deref()).await?);
    }
    let mut earlier = IndexSet::new();
    let mut parent = mark.parent.clone();
    while let Some(name) = parent.filter(|name| !earlier.contains(name)) {
        parent = Mark::get(&table, &name).await?.parent;
        earlier.insert(name);
    }
    let mut out = io::stdout().lock();
    if args.json {
        let mut report = summary(&mark);
        (report["resumed_from"], report["ranges"]) = (json!(earlier), json!(ranges));
        return Ok(writeln!(out, "{report:#}")?);
    }
    writeln!(
        out,
        "{:?}: marked at {} by the job {:?}",
        mark.name, mark.time, mark.job_name
    )?;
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

fn list(marks: &[Mark], as_json: bool) -> Result<()> {
    let mut out = io::stdout().lock();
    if as_json {
        return Ok(writeln!(
            out,
            "{:#}",
            marks.iter().map(summary).collect::<Value>()
        )?);
    }
    if marks.is_empty() {
        writeln!(out, "There are no marks. `loader.mark(name)` makes one.")?;
    }
    for mark in marks {
        writeln!(
            out,
            "{:.0}  {:?}  job {:?}",
            mark.time, mark.name, mark.job_name
        )?;
    }
    Ok(())
}

fn summary(mark: &Mark) -> Value {
    json!({
        "name": mark.name,
        "time": mark.time.to_string(),
        "job_name": mark.job_name,
        "shuffle_seed": mark.shuffle_seed,
        "position": mark.legs.last().and_then(|leg| leg.last),
    })
}

impl Range {
    async fn of(
        leg: &Leg,
        is_shuffled: bool,
        table: &Table,
        keys: Option<&Keys>,
    ) -> Result<Option<Self>> {
        let Some(last_row) = leg.last else {
            return Ok(None);
        };
        let (first, first_row) = match leg.from {
            Edge::Since(time) => (table.first_block_since(time).await?, None),
            Edge::At(position) => (table.block_at(position).await?, Some(position)),
            Edge::After(position) if is_shuffled => (table.block_at(position).await?, None),
            Edge::After(Position(row)) => {
                let next = Position(row.saturating_add(1));
                (table.block_at(next).await?, Some(next))
            }
        };
        let (first, last) = first
            .zip(table.block_at(last_row).await?)
            .context("the mark names rows that the table does not have")?;
        Ok(Some(Self {
            job: recall(leg, table, keys).await,
            job_digest: leg.job.clone(),
            first_position: first_row.unwrap_or(first.first),
            last_position: if is_shuffled {
                Position(last.end().0 - 1)
            } else {
                last_row
            },
            first_commit_time: first.commit_time.to_string(),
            last_commit_time: last.commit_time.to_string(),
            files: files_between(&first, &last, table).await?,
        }))
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(
            out,
            "\npositions {} to {}",
            self.first_position, self.last_position
        )?;
        writeln!(
            out,
            "  committed {} to {}",
            self.first_commit_time, self.last_commit_time
        )?;
        match self.job.as_ref().map(|job| &job.filter) {
            Some(Some(filter)) => writeln!(out, "  filter: {filter:?}")?,
            Some(None) => writeln!(out, "  no filter")?,
            None => writeln!(out, "  the job's text is sealed, and could not be opened")?,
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
}

async fn recall(leg: &Leg, table: &Table, keys: Option<&Keys>) -> Option<Job> {
    let stored = BoundJob::recall(&hex::decode(&leg.job).ok()?, table, keys?)
        .await
        .ok()?;
    Job::from_json(&stored.job_json, "the marked job").ok()
}

async fn files_between(first: &Block, last: &Block, table: &Table) -> Result<IndexSet<String>> {
    let mut files = IndexSet::new();
    for from in (first.id.0..=last.id.0).step_by(BLOCKS_PER_READ) {
        let blocks = table
            .blocks(headrace_table::BlockId(from), BLOCKS_PER_READ)
            .await?;
        files.extend(
            blocks
                .iter()
                .filter(|block| block.id <= last.id)
                .map(|block| block.file().to_owned()),
        );
    }
    Ok(files)
}
