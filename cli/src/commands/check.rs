//! `headrace check JOB`: validates a job and prints its first batch. It needs no running service.

mod warnings;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use headrace_client::{Batch, Ids, Layout, Loader, LoaderOptions, Next, Source, read_job};
use serde::Serialize;
use serde_json::{Value, json};

use crate::config::Config;
use crate::operators::ImportArgs;

/// A list longer than this is cut short in the text form.
const IDS_SHOWN: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    job: PathBuf,
    /// How many of the batch's rows to print
    #[arg(long, default_value_t = 5, value_name = "COUNT")]
    rows: usize,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    operators: ImportArgs,
}

#[derive(Serialize)]
struct Report {
    job: String,
    /// In the whole batch.
    rows: usize,
    /// In the whole batch, if the job has shared features.
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<usize>,
    positions: Vec<i64>,
    labels: Vec<Feature>,
    dense: Vec<Feature>,
    sparse: Vec<Feature>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shared: Vec<Feature>,
    passthrough: Vec<Feature>,
}

#[derive(Serialize)]
struct Feature {
    name: String,
    values: Vec<Value>,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let settings = Config::load(config)?;
    args.operators.register_audited()?;
    let mut job = read_job(&args.job)?;
    job.follow = false;
    let mut options = LoaderOptions::default();
    options.on_notice = Arc::new(|notice| eprintln!("warning: {notice}"));
    let mut loader = Loader::open(Source::Config(config.to_owned()), job.clone(), options).await?;
    let first = loader.next().await;
    let (layout, stats) = (loader.layout().clone(), loader.stats().clone());
    // Exiting would cut short the release of its hold on the table's rows.
    loader.close().await;
    for warning in warnings::of(&job, &settings).await? {
        eprintln!("warning: {}: {warning}", args.job.display());
    }
    let batch = match first? {
        Next::Step(step) => step.batch,
        Next::Idle | Next::End => Batch::assemble(&layout, &[])?,
    };
    args.operators.conclude_audit()?;
    let report = Report::of(job.name, &layout, &batch, args.rows.min(batch.rows))?;
    let mut out = io::stdout().lock();
    if args.json {
        return Ok(writeln!(out, "{:#}", json!(report))?);
    }
    report.print(&mut out)?;
    if batch.rows == 0 {
        writeln!(
            out,
            "\nNo row is in its stream yet ({} filtered out, {} with no label, {} sampled out).",
            stats.filtered, stats.unlabelled, stats.sampled_out
        )?;
    }
    Ok(())
}

impl Report {
    fn of(job: String, layout: &Layout, batch: &Batch, shown: usize) -> Result<Self> {
        let matrix = |names: &[String], cells: &[f32]| -> Vec<Feature> {
            let column = |(index, name): (usize, &String)| Feature {
                name: name.clone(),
                values: cells
                    .iter()
                    .skip(index)
                    .step_by(names.len())
                    .take(shown)
                    .map(|&cell| number(cell))
                    .collect(),
            };
            names.iter().enumerate().map(column).collect()
        };
        let mut passthrough = Vec::new();
        for (field, column) in layout
            .passthrough
            .fields()
            .iter()
            .zip(batch.passthrough.columns())
        {
            passthrough.push(Feature {
                name: field.name().clone(),
                values: texts(column, shown)?,
            });
        }
        let shared = batch.shared.as_ref().map(|shared| {
            let groups = Vec::from_iter(shared.inverse[..shown].iter().map(|&g| g as usize));
            id_lists(
                &layout.shared_keys(),
                &shared.values,
                &shared.lengths,
                &groups,
            )
        });
        let rows = Vec::from_iter(0..shown);
        Ok(Self {
            job,
            rows: batch.rows,
            groups: batch.shared.as_ref().map(|shared| shared.groups),
            positions: batch.positions[..shown].to_vec(),
            labels: matrix(&layout.label_names, &batch.labels),
            dense: matrix(&layout.dense_names, &batch.dense),
            sparse: id_lists(&layout.keys(), &batch.values, &batch.lengths, &rows),
            shared: shared.unwrap_or_default(),
            passthrough,
        })
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let positions = self.positions.iter().map(i64::to_string);
        let mut lines = vec![
            ["".into(), "position".into()]
                .into_iter()
                .chain(positions)
                .collect::<Vec<String>>(),
        ];
        let groups = [
            ("label", &self.labels),
            ("dense", &self.dense),
            ("sparse", &self.sparse),
            ("shared", &self.shared),
            ("passthrough", &self.passthrough),
        ];
        for (group, features) in groups {
            for feature in features {
                let heading = [group.to_owned(), feature.name.escape_debug().to_string()];
                lines.push(
                    heading
                        .into_iter()
                        .chain(feature.values.iter().map(cell))
                        .collect(),
                );
            }
        }
        let width = |column: usize| {
            lines
                .iter()
                .map(|line| line[column].chars().count())
                .max()
                .unwrap_or(0)
        };
        let widths: Vec<_> = (0..lines[0].len()).map(width).collect();
        let sharing = self.groups.map(|groups| format!(", in {groups} groups"));
        writeln!(
            out,
            "The job `{}` is valid. Its first batch has {} rows{}.\n",
            self.job.escape_debug(),
            self.rows,
            sharing.unwrap_or_default()
        )?;
        for line in &lines {
            let cells = line.iter().zip(&widths).map(|(cell, &width)| {
                format!("{cell}{}", " ".repeat(width - cell.chars().count()))
            });
            writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}

/// The shortest decimal that reads back as this float. A missing label is null.
fn number(value: f32) -> Value {
    json!(value.to_string().parse::<f64>().ok())
}

/// Each key's lists, for the rows or groups that are `shown`.
fn id_lists(keys: &[&str], values: &Ids, lengths: &[i32], shown: &[usize]) -> Vec<Feature> {
    let ids: Vec<i64> = match values {
        Ids::I32(ids) => ids.iter().map(|&id| id.into()).collect(),
        Ids::I64(ids) => ids.clone(),
    };
    let mut rest = ids.as_slice();
    let mut lists = (lengths.iter()).map(|&length| rest.split_off(..length as usize));
    let feature = |&name: &&str| {
        let all: Vec<_> = lists.by_ref().take(lengths.len() / keys.len()).collect();
        Feature {
            name: name.to_owned(),
            values: shown.iter().map(|&index| json!(all[index])).collect(),
        }
    };
    keys.iter().map(feature).collect()
}

fn texts(column: &arrow_array::ArrayRef, shown: usize) -> Result<Vec<Value>> {
    use arrow_schema::{DataType, TimeUnit};
    // Arrow formats a named zone only with a zone database, and every time here is UTC.
    let utc = DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()));
    let column = match column.data_type() {
        DataType::Timestamp(..) => &arrow_cast::cast(column, &utc)?,
        DataType::List(item) if item.data_type().is_temporal() => {
            &arrow_cast::cast(column, &DataType::new_list(utc, true))?
        }
        _ => column,
    };
    let formatter = arrow_cast::display::ArrayFormatter::try_new(column, &Default::default())?;
    let text = |row| {
        json!(
            column
                .is_valid(row)
                .then(|| formatter.value(row).to_string())
        )
    };
    Ok((0..shown).map(text).collect())
}

fn cell(value: &Value) -> String {
    match value {
        Value::Array(ids) if ids.len() > IDS_SHOWN => {
            let first = json!(ids[..IDS_SHOWN]).to_string();
            format!("{},… {} ids]", first.trim_end_matches(']'), ids.len())
        }
        other => other.to_string(),
    }
}
