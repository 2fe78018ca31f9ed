//! `headrace amend`: sets or corrects values in rows that are already in the table.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use headrace_derive::amend::{Amendment, Outcome, Stale, Statement, Supplied, stale_sections};
use headrace_ingest::decode::ReadOptions;
use headrace_ingest::files::{FieldReader, Source};
use headrace_settings::Size;
use headrace_table::Table;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use serde_json::json;

use super::import::{FormatArgs, describe_reject, rows};
use crate::config::Config;

const LEAST_MEMORY: Size = Size(1 << 20);
/// How many of a file's bad rows are printed.
const REJECTS_SHOWN: usize = 10;
const BAR_STEPS: u64 = 1000;
const UNCHANGED: &str = "nothing was changed";

#[derive(clap::Args)]
pub struct Args {
    /// Files of keys and new values, in any form that `import` reads; folders; or - for standard
    /// input
    #[arg(value_name = "FILE", requires = "on", required_unless_present = "set")]
    files: Vec<PathBuf>,
    /// The columns by which a file's rows match the table's
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "files")]
    on: Vec<String>,
    /// Set just these of the file's columns, and ignore its others
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "files")]
    only: Vec<String>,
    /// Without a file: a column and its new value, as SQL: "click = NULL". Repeat it for more
    #[arg(long, value_name = "COLUMN = VALUE", conflicts_with = "files")]
    set: Vec<String>,
    /// The rows to amend, as SQL like a job's filter [default: all]
    #[arg(long = "where", value_name = "FILTER")]
    filter: Option<String>,
    /// Count the rows, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Leave an interrupted --set of the same columns half done, and begin this one afresh
    #[arg(long, requires = "set")]
    abandon: bool,
    /// How much of the files to keep in memory. The rest goes to encrypted files in TMPDIR
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    memory: Size,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    format: FormatArgs,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    ensure!(
        args.memory >= LEAST_MEMORY,
        "--memory must be at least {LEAST_MEMORY}"
    );
    let config = Config::load(config)?;
    let table = config.open_table().await?;
    let keys = config.load_keys(&table)?;

    let amendment = if args.files.is_empty() {
        let statement = Statement {
            assignments: args.set.clone(),
            filter: args.filter.clone(),
            abandon_earlier: args.abandon,
        };
        Amendment::of_statement(&table, &keys, &statement).await?
    } else {
        let filter = args.filter.as_deref();
        Amendment::check_filter(&table, &keys, filter)?;
        let (sources, notes) = Source::list(&args.files).await.context(UNCHANGED)?;
        notes.iter().for_each(|note| eprintln!("note: {note}"));
        let supplied = tokio::task::block_in_place(|| read_files(&table, sources, &args));
        let supplied = supplied.context(UNCHANGED)?;
        let show = progress_through(&table, "Matching")?;
        let matched = Amendment::of_rows(&table, &keys, supplied, filter, &show).await;
        matched.context(UNCHANGED)?
    };
    let surveyed = amendment
        .survey(&progress_through(&table, "Checking")?)
        .await;
    let mut outcome = surveyed.context(UNCHANGED)?;
    if !args.dry_run {
        let applied = (amendment.apply(&outcome, &progress_through(&table, "Amending")?)).await;
        outcome = applied.context("the amendment is not complete; run the same command again")?;
    }

    let stale = stale_sections(&table, &outcome).await?;
    let reported = match args.json {
        true => print_json(&table, &amendment, &outcome, &stale, args.dry_run),
        false => print(&outcome, &stale, args.dry_run),
    };
    // A closed pipe counts as success, and so is not followed by a second run.
    if (reported.as_ref()).is_err_and(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        return reported.context("cannot print the report; it is safe to run the command again");
    }
    // Last of all, so that a run which fails is always safe to repeat.
    if !args.dry_run {
        let cannot_close = "the amendment is complete, but run it again so that the table knows";
        amendment.close().await.context(cannot_close)?;
    }
    Ok(reported?)
}

fn read_files(table: &Table, sources: Vec<Source>, args: &Args) -> Result<Supplied> {
    let trimmed = |names: &[String]| Vec::from_iter(names.iter().map(|it| it.trim().to_owned()));
    let (on, only) = (trimmed(&args.on), trimmed(&args.only));
    let mut supplied = Supplied::new(table.schema(), &on, &only, args.memory.0 as usize)?;
    let mut noted = HashSet::new();
    for source in sources {
        let notes = read_file(&source, &args.format.read_options(), &mut supplied);
        for note in notes.with_context(|| source.to_string())? {
            if noted.insert(note.clone()) {
                eprintln!("note: {source}: {note}");
            }
        }
    }
    Ok(supplied)
}

/// Returns what was assumed about the file.
fn read_file(
    source: &Source,
    options: &ReadOptions,
    supplied: &mut Supplied,
) -> Result<Vec<String>> {
    let (name, bar) = (source.to_string(), bar(BAR_STEPS, "Reading")?);
    let mut reader = FieldReader::open(source, &supplied.schema(), options)?;
    supplied.begin(&name, reader.header().as_deref())?;
    let mut is_empty = true;
    while let Some((decoded, given)) = reader.next_batch()? {
        if !decoded.rejected.is_empty() {
            bar.finish_and_clear();
            for row in decoded.rejected.iter().take(REJECTS_SHOWN) {
                let column = row.column.as_deref();
                eprintln!("{}", describe_reject(&name, row.line, column, &row.reason));
            }
            let count = rows(decoded.rejected.len() as u64);
            bail!("at least {count} cannot be read; correct or remove every such row");
        }
        supplied.add(&decoded, &given)?;
        is_empty &= decoded.batch.num_rows() == 0;
        bar.set_position((reader.share_read() * BAR_STEPS as f64) as u64);
    }
    Ok(match is_empty {
        true => vec!["it has no rows".into()],
        false => reader.notes(),
    })
}

/// It is cleared when it is dropped.
fn bar(length: u64, stage: &'static str) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent:>3}%  {eta} left")?;
    Ok((ProgressBar::new(length).with_style(style)).with_prefix(stage))
}

/// Shows how far a position is through the table.
fn progress_through(table: &Table, stage: &'static str) -> Result<impl Fn(u64) + Sync + use<>> {
    let (start, end) = (table.head().oldest_position.0, table.head().next_position.0);
    let bar = bar(end.saturating_sub(start), stage)?;
    Ok(move |position: u64| bar.set_position(position.saturating_sub(start)))
}

fn print_json(
    table: &Table,
    amendment: &Amendment,
    outcome: &Outcome,
    stale: &[Stale],
    dry_run: bool,
) -> io::Result<()> {
    let schema = table.schema();
    let columns = amendment.columns().iter();
    let columns = columns.filter_map(|&id| Some(&schema.column(id)?.name));
    let report = json!({
        "keys_matched": outcome.keys.map(|(matched, _)| matched),
        "keys_unmatched": outcome.keys.map(|(_, unmatched)| unmatched),
        "rows_matched": outcome.rows_matched,
        "rows_changed": outcome.rows_changed,
        "files": outcome.files,
        "columns": Vec::from_iter(columns),
        "resumed_at": outcome.resumed_at,
        "dry_run": dry_run,
        "rebuild": stale,
    });
    writeln!(io::stdout(), "{report:#}")
}

fn print(outcome: &Outcome, stale: &[Stale], dry_run: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if let Some(position) = outcome.resumed_at {
        writeln!(
            out,
            "An earlier run of this command was interrupted. The rows before position {position} \
             are done, and are left as they are."
        )?;
    }
    if let Some((matched, unmatched)) = outcome.keys {
        let (matched, unmatched) = (HumanCount(matched), HumanCount(unmatched));
        writeln!(out, "Keys: {matched} matched, {unmatched} not in the table")?;
    }
    let verb = if dry_run { "Would change" } else { "Changed" };
    let files = if outcome.files == 1 { "file" } else { "files" };
    writeln!(
        out,
        "{verb} {} of the {} matched, in {} {files}",
        rows(outcome.rows_changed),
        HumanCount(outcome.rows_matched),
        HumanCount(outcome.files),
    )?;
    if !stale.is_empty() {
        let keep = if dry_run { "would keep" } else { "keep" };
        writeln!(
            out,
            "Derived columns {keep} what they took from the old values until you run:"
        )?;
    }
    for stale in stale {
        let config = (stale.config.iter()).map(|it| format!(" --config {}", quoted(&it.display())));
        let rebuilds = (stale.sections.iter()).map(|name| format!(" --rebuild {}", quoted(name)));
        let flags = String::from_iter(config.chain(rebuilds));
        match &stale.error {
            None => writeln!(out, "  headrace derive{flags}")?,
            Some(error) => writeln!(
                out,
                "  headrace derive{flags} --rebuild NAME, for any lookup of these columns in the \
                 table {:?}, which could not be opened: {error}",
                stale.table
            )?,
        }
    }
    Ok(())
}

/// `word` as a shell must be given it.
fn quoted(word: &impl ToString) -> String {
    let word = word.to_string();
    match (word.chars()).all(|it| it.is_alphanumeric() || "_-./".contains(it)) {
        true => word,
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
