//! `headrace fit`: learns a job's vocabularies, means and borders, and pins them in the job.
//!
//! The artifact is stored before the job is rewritten, so a job never pins one that is not there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use headrace_master::event_time_meant;
use headrace_settings::{Size, read_text};
use headrace_table::{BlockReader, Keys, Table, Timestamp};
use headrace_transform::{Artifact, Bound, Fitter, Growth, Job, Plan};
use indicatif::{ProgressBar, ProgressStyle};
use tempfile::NamedTempFile;

use super::scan::{self, Scan};
use crate::config::Config;
use crate::operators::ImportArgs;

const SEAL_PURPOSE: &str = "artifact";

#[derive(clap::Args)]
pub struct Args {
    /// The job file; its [artifact] section is rewritten
    job: PathBuf,
    /// Fit on rows from here: "earliest", a position or an RFC 3339 commit time [default: the job's]
    #[arg(long)]
    start: Option<Bound>,
    /// Fit on rows before here [default: the job's]
    #[arg(long)]
    end: Option<Bound>,
    /// Add new ids to the pinned vocabularies, and keep the old ids' numbers, the means and the
    /// borders, so that a trained model can go on
    #[arg(long)]
    extend: bool,
    /// Memory for counts and samples; with less, the table is read more times
    #[arg(long, default_value = "512MiB")]
    memory: Size,
    /// Write the artifact, unencrypted, for serving. A job that pins one is not fitted again,
    /// unless --start, --end or --extend is given
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    operators: ImportArgs,
}

#[derive(Default)]
struct Effort {
    rows: u64,
    passes: u32,
    growth: BTreeMap<String, Growth>,
    rebuilt: BTreeSet<String>,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    scan::check_memory(args.memory)?;
    let config = Config::load(config)?;
    args.operators.register()?;
    let table = config.open_table().await?;
    let keys = config.load_keys(&table)?;
    let text = read_text(&args.job)?;
    let job = Job::from_toml(&text, &args.job.display().to_string())?;

    let export = args
        .export
        .as_ref()
        .and_then(|path| fs::canonicalize(path).ok());
    let is_input = |path: &Path| export.is_some() && fs::canonicalize(path).ok() == export;
    ensure!(
        ![&*args.job, &config.path, &config.table.keys]
            .into_iter()
            .any(is_input),
        "--export would overwrite the job, the config or the keys; name another file"
    );

    let only_exports =
        args.export.is_some() && args.start.is_none() && args.end.is_none() && !args.extend;
    let (artifact, effort) = match job.artifact().filter(|_| only_exports) {
        Some(hash) => (load(&table, &keys, &job, hash).await?, Effort::default()),
        None => {
            let (artifact, effort) = fit(&table, &keys, &job, &args).await?;
            let path = side_path(&artifact.hash);
            let sealed = keys.seal(SEAL_PURPOSE, path.as_bytes(), &artifact.bytes);
            table.put_side(&path, sealed.into()).await?;
            // A fit can be long, so keep any edit that was made meanwhile.
            let pinned = artifact.pin(&read_text(&args.job)?, job.origin())?;
            replace(&args.job, pinned.as_bytes())?;
            (artifact, effort)
        }
    };
    if let Some(path) = &args.export {
        replace(path, &artifact.bytes)?;
    }
    Ok(report(&args, &job, &artifact, &effort)?)
}

fn side_path(hash: &str) -> String {
    format!("artifacts/{hash}")
}

async fn open(table: &Table, keys: &Keys, job: &Job, hash: &str) -> Result<Vec<u8>> {
    let path = side_path(hash);
    let sealed = table.get_side(&path).await?.with_context(|| {
        let origin = job.origin();
        format!("{origin} pins an artifact that this table lacks; run `headrace fit {origin}`")
    })?;
    Ok(keys.open(SEAL_PURPOSE, path.as_bytes(), &sealed)?)
}

/// The artifact that `job` pins, checked to suit the job as it now is.
pub(super) async fn load(table: &Table, keys: &Keys, job: &Job, hash: &str) -> Result<Artifact> {
    let bytes = open(table, keys, job, hash).await?;
    Plan::bind(job, &table.schema().to_arrow_with_system())?.with_artifact(&bytes)?;
    Ok(Artifact {
        bytes,
        hash: hash.to_owned(),
        sizes: job.vocabulary_sizes(),
    })
}

async fn fit(
    table: &Table,
    keys: &Arc<Keys>,
    job: &Job,
    args: &Args,
) -> Result<(Artifact, Effort)> {
    let schema = table.schema();
    let (columns, memory) = (schema.to_arrow_with_system(), args.memory.0 as usize);
    let mut fitter = match job.artifact() {
        _ if !args.extend => Fitter::new(job, &columns, memory)?,
        Some(hash) => {
            Fitter::extending(job, &columns, memory, &open(table, keys, job, hash).await?)?
        }
        None => bail!(
            "{} pins no artifact to extend; run `headrace fit` without --extend first",
            job.origin()
        ),
    };
    let (start, end) = (args.start.or(job.start), args.end.or(job.end));
    warn_of_event_times(table, start, end).await?;
    let Range { start, end } = scan::positions(table, start, end).await?;
    let reader = BlockReader::new(table.clone(), keys.clone());
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} rows, {eta} left")?;
    let progress = ProgressBar::new(end.saturating_sub(start)).with_style(style);
    let mut effort = Effort::default();
    while !fitter.is_done() {
        (effort.rows, effort.passes) = (0, effort.passes + 1);
        progress.reset();
        progress.set_message(format!("Pass {}", effort.passes));
        let columns: Vec<_> = (fitter.columns().iter())
            .filter_map(|name| schema.column_id(name))
            .collect();
        let mut scan = Scan::start(table, &reader, start..end).await?;
        while let Some(rows) = scan.next(&schema, &columns).await? {
            effort.rows += fitter.add(&rows).context(job.origin().to_owned())? as u64;
            progress.inc(rows.num_rows() as u64);
        }
        ensure!(
            effort.rows > 0,
            "{} keeps no row from position {start} to {end}; widen the range or the filter",
            job.origin()
        );
        fitter.end_pass()?;
    }
    progress.finish_and_clear();
    effort.growth.clone_from(fitter.growth());
    effort.rebuilt.clone_from(fitter.rebuilt());
    let mut kept = None;
    if let Some(path) = job.artifact().map(side_path)
        && let Some(sealed) = table.get_side(&path).await?
        // A new fit is the remedy for an artifact that is lost or damaged.
        && let Ok(pinned) = keys.open(SEAL_PURPOSE, path.as_bytes(), &sealed)
    {
        kept = fitter.unchanged(job, pinned);
    }
    let salt = keys.keyed_hash("artifact-salt", b"");
    Ok((kept.unwrap_or_else(|| fitter.finish(&salt)), effort))
}

pub(super) async fn warn_of_event_times(
    table: &Table,
    start: Option<Bound>,
    end: Option<Bound>,
) -> Result<()> {
    for bound in [start, end] {
        if let Some(Bound::Time(time)) = bound
            && let Some(column) = event_time_meant(table, Timestamp(time)).await?
        {
            eprintln!(
                "warning: {}",
                Bound::event_time_warning(start, end, &column)
            );
            break;
        }
    }
    Ok(())
}

/// Replaces a file in one step. It keeps its permissions; a new one is for its owner alone.
fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let existing = fs::metadata(&target).ok();
        if existing
            .as_ref()
            .is_some_and(|existing| !existing.is_file())
        {
            return Err(std::io::Error::other("it is not an ordinary file"));
        }
        let mut file = NamedTempFile::new_in(target.parent().unwrap_or(&target))?;
        file.write_all(contents)?;
        if let Some(existing) = existing {
            file.as_file().set_permissions(existing.permissions())?;
        }
        file.as_file().sync_all()?;
        file.persist(target)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// `job` is as it was before the fit.
fn report(args: &Args, job: &Job, artifact: &Artifact, effort: &Effort) -> std::io::Result<()> {
    let mut out = std::io::stdout().lock();
    let Effort {
        rows,
        passes,
        growth,
        rebuilt,
    } = effort;
    for column in rebuilt {
        eprintln!(
            "warning: `{column}` has been rebuilt since the last fit, and its means, borders and ids \
             are kept; if it now means something else, fit without --extend"
        );
    }
    let is_unchanged = job.artifact() == Some(&artifact.hash);
    if args.json {
        let report = serde_json::json!({"hash": artifact.hash, "sizes": artifact.sizes, "rows": rows, "passes": passes, "growth": growth, "unchanged": is_unchanged});
        return writeln!(out, "{report}");
    }
    if *passes > 0 {
        let plural = if *passes == 1 { "" } else { "es" };
        writeln!(out, "Fitted on {rows} rows in {passes} pass{plural}.")?;
    }
    writeln!(
        out,
        "{} pins artifact {}",
        args.job.display(),
        artifact.hash
    )?;
    for (name, size) in &artifact.sizes {
        let change = growth.get(name).filter(|_| args.extend).map(describe);
        writeln!(out, "  {name}: {size} ids{}", change.unwrap_or_default())?;
    }
    if is_unchanged && *passes > 0 {
        writeln!(
            out,
            "The results are the same, so the job keeps its artifact."
        )?;
    } else if !is_unchanged && job.artifact().is_some() {
        let advice = match args.extend {
            true => "To go on from a checkpoint of the job as it was, call restore(strict=False).",
            false => {
                "This replaces an earlier fit. To keep the ids that a model has learnt, use --extend instead."
            }
        };
        writeln!(out, "{advice}")?;
    }
    match &args.export {
        Some(path) => writeln!(out, "Exported it to {}, unencrypted.", path.display()),
        None => Ok(()),
    }
}

fn describe(growth: &Growth) -> String {
    let full = match growth.left_out {
        0 => String::new(),
        count => format!("; {count} more did not fit, so raise max_size and extend again"),
    };
    format!(" ({} kept, {} new{full})", growth.kept, growth.added)
}
