//! `headrace profile`: describes each of a job's labels and features, and how it has drifted.

mod html;
mod plots;
mod report;
mod rows;
mod text;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use headrace_settings::{Size, read_text};
use headrace_table::{BlockReader, Schema, Table};
use headrace_transform::profile::{FeatureProfile, Period, Profiler, Request};
use headrace_transform::{Bound, Job, Plan};
use indicatif::{ProgressBar, ProgressStyle};
use tempfile::NamedTempFile;

use self::report::Report;
use self::rows::Reference;
use super::fit;
use super::scan::{self, Scan};
use crate::config::Config;
use crate::operators::ImportArgs;

const ACCEPT_TIME: &str = "_accept_time";

#[derive(clap::Args)]
pub struct Args {
    /// The job file
    job: PathBuf,
    /// Also describe each hour, day, week or month: of event time if the table has one, in UTC
    #[arg(long, value_name = "PERIOD")]
    by: Option<Period>,
    /// Compare with the rows that this mark was trained on [default: the later half with the earlier]
    #[arg(long, value_name = "MARK")]
    against: Option<String>,
    /// Profile rows from here: "earliest", a position or an RFC 3339 commit time [default: the job's,
    /// or with --against, the rows after the mark]
    #[arg(long)]
    start: Option<Bound>,
    /// Profile rows before here [default: the job's]
    #[arg(long)]
    end: Option<Bound>,
    /// Memory for sketches; with less, the table is read more times
    #[arg(long, default_value = "512MiB")]
    memory: Size,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write one page with plots. It is not encrypted, and shows values
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    operators: ImportArgs,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    scan::check_memory(args.memory)?;
    let config = Config::load(config)?;
    args.operators.register()?;
    let table = config.open_table().await?;
    let keys = config.load_keys(&table)?;
    let job = Job::from_toml(&read_text(&args.job)?, &args.job.display().to_string())?;
    let page = args.html.as_deref().map(Page::begin).transpose()?;
    let schema = table.schema();
    let mut plan = Plan::bind(&job, &schema.to_arrow_with_system())?;
    if let Some(hash) = job.artifact() {
        plan = plan.with_artifact(&fit::load(&table, &keys, &job, hash).await?.bytes)?;
    }

    let (start, end) = (args.start.or(job.start), args.end.or(job.end));
    fit::warn_of_event_times(&table, start, end).await?;
    let mut positions = scan::positions(&table, start, end).await?;
    let mut reference = Reference::default();
    if let Some(mark) = &args.against {
        reference = Reference::of_mark(&table, mark).await?;
        if args.start.is_none() {
            positions.start = positions.start.max(reference.end());
            ensure!(
                !positions.is_empty(),
                "there are no rows after the mark {mark:?}; give --start to compare earlier ones"
            );
        }
    }
    let time_column = table.event_time_column().unwrap_or(ACCEPT_TIME);
    let request = Request {
        rows: positions.clone(),
        reference: reference.positions,
        by: args.by.map(|period| (period, time_column.to_owned())),
        memory: args.memory.0 as usize,
    };
    let reader = BlockReader::new(table.clone(), keys);
    let measured = measure(&table, &reader, &schema, Profiler::new(plan, request)?).await;
    let (features, passes) = measured.context(job.origin().to_owned())?;
    let (origin, first) = (job.origin(), &features[0]);
    ensure!(
        first.whole.rows > 0,
        "{origin} keeps no row from position {} to {}; widen the range or the filter",
        positions.start,
        positions.end
    );
    ensure!(
        args.against.is_none() || first.before.rows > 0,
        "{origin} keeps none of the mark's rows; widen the filter"
    );

    let report = Report {
        job: job.name.clone(),
        table: table.name().to_owned(),
        start: positions.start,
        end: positions.end,
        rows: first.whole.rows,
        against: args.against,
        by: args.by,
        time_column: args.by.map(|_| time_column.to_owned()),
        passes,
        features,
    };
    let mut out = BufWriter::new(io::stdout().lock());
    if let Some(page) = page {
        page.write(&report)?;
    }
    match (args.json, &args.html) {
        (true, _) => {
            serde_json::to_writer(&mut out, &report).map_err(io::Error::from)?;
            writeln!(out)?;
        }
        (false, Some(path)) => writeln!(out, "Wrote {}, unencrypted.", path.display())?,
        (false, None) => text::write(&mut out, &report)?,
    }
    Ok(out.flush()?)
}

/// Also returns how many passes that took.
async fn measure(
    table: &Table,
    reader: &BlockReader,
    schema: &Schema,
    mut profiler: Profiler,
) -> Result<(Vec<FeatureProfile>, u32)> {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} rows, {eta} left")?;
    let (progress, mut passes) = (ProgressBar::new(0).with_style(style), 0);
    while let Some(pass) = profiler.pass() {
        let columns = Vec::from_iter(pass.columns.iter().filter_map(|c| schema.column_id(c)));
        let runs = rows::needed(table, &pass.positions, &profiler).await?;
        passes += 1;
        progress.reset();
        progress.set_length(runs.iter().map(|run| run.end - run.start).sum());
        progress.set_message(format!("Pass {passes}"));
        for run in runs {
            let mut scan = Scan::start(table, reader, run).await?;
            while let Some(rows) = scan.next(schema, &columns).await? {
                profiler.add(&rows)?;
                progress.inc(rows.num_rows() as u64);
            }
        }
        profiler.end_pass();
    }
    progress.finish_and_clear();
    Ok((profiler.finish(), passes))
}

/// The file of `--html`. It is begun first, so that a wrong path does not waste a long read.
struct Page<'a> {
    path: &'a Path,
    /// Only its owner may read it.
    draft: NamedTempFile,
}

impl<'a> Page<'a> {
    fn begin(path: &'a Path) -> Result<Self> {
        let shown = path.display();
        let is_page = path.extension().is_some_and(|e| e == "html" || e == "htm");
        ensure!(
            !path.exists() || is_page && path.is_file(),
            "--html would replace {shown}, which is not a page; name another file"
        );
        let whole_path = std::path::absolute(path)?;
        let draft = NamedTempFile::new_in(whole_path.parent().unwrap_or(&whole_path));
        let draft = draft.with_context(|| format!("cannot write {shown}"))?;
        Ok(Self { path, draft })
    }

    fn write(self, report: &Report) -> Result<()> {
        let write = || -> io::Result<()> {
            let mut out = BufWriter::new(self.draft);
            html::write(&mut out, report)?;
            out.into_inner()?.persist(self.path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }
}
