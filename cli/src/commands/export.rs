//! `headrace export`: writes a range of the table as plain Parquet, for tools that cannot decrypt.
//!
//! The folder appears only once it is complete, so no reader takes a part for the whole.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::SchemaRef;
use arrow_select::filter::filter_record_batch;
use headrace_settings::Size;
use headrace_table::{BlockReader, ColumnId, Schema};
use headrace_transform::{Bound, Condition};
use indexmap::IndexSet;
use indicatif::ProgressBar;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;
use tokio::signal::unix::{SignalKind, signal};

use super::scan::{self, Scan};
use crate::config::Config;

/// A row group stays in memory until it is written.
const ROW_GROUP_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A new folder, for the files
    folder: PathBuf,
    /// The first row: a position, or an RFC 3339 commit time [default: the earliest]
    #[arg(long)]
    start: Option<Bound>,
    /// The row to stop before, likewise [default: the table's end]
    #[arg(long)]
    end: Option<Bound>,
    /// The columns to write after _position [default: all but _accept_time and _producer]
    #[arg(long, value_delimiter = ',', value_name = "A,B,C")]
    columns: Vec<String>,
    /// Write only the rows that match, as SQL like a job's filter: "country = 'DE'"
    #[arg(long = "where", value_name = "FILTER")]
    filter: Option<String>,
    /// Begin another file once one has this size
    #[arg(long, default_value = "512MiB", value_name = "SIZE")]
    file_size: Size,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let shown = args.folder.display();
    ensure!(
        fs::symlink_metadata(&args.folder).is_err(),
        "{shown} already exists, and an export overwrites nothing; name a new folder"
    );
    let config = Config::load(config)?;
    let table = config.open_table().await?;
    let reader = BlockReader::new(table.clone(), config.load_keys(&table)?);
    let schema = table.schema();
    let (columns, arrow_schema) = select(&schema, &args.columns)?;
    let condition = (args.filter.as_ref())
        .map(|text| Condition::parse(text, &schema.to_arrow_with_system()))
        .transpose()
        .map_err(|problem| anyhow!("--where: {problem}"))?;
    let tested = condition.iter().flat_map(Condition::columns);
    let mut read = IndexSet::<_>::from_iter(columns);
    read.extend(tested.filter_map(|name| schema.column_id(name)));
    let read = Vec::from_iter(read);
    let positions = scan::positions(&table, args.start, args.end).await?;
    let mut scan = Scan::start(&table, &reader, positions.clone()).await?;

    // Returning, rather than dying of a signal, deletes the rows written so far.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let cannot_write = || format!("cannot write {shown}");
    let target = std::path::absolute(&args.folder).with_context(cannot_write)?;
    let unfinished = tempfile::Builder::new()
        .prefix(".headrace-export-")
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(target.parent().unwrap_or(&target))
        .with_context(cannot_write)?;
    let mut parts = Parts::new(unfinished.path(), arrow_schema, args.file_size);
    let progress = ProgressBar::new(positions.end - positions.start);
    let copy = async {
        while let Some(mut rows) = scan.next(&schema, &read).await? {
            progress.inc(rows.num_rows() as u64);
            if let Some(condition) = &condition {
                let passed = condition.holds(&rows).context("--where")?;
                rows = filter_record_batch(&rows, &BooleanArray::new(passed, None))?;
            }
            parts.write(&rows).with_context(cannot_write)?;
            tokio::task::yield_now().await;
        }
        parts.finish().with_context(cannot_write)
    };
    tokio::select! {
        biased;
        _ = interrupt.recv() => anyhow::bail!("interrupted; nothing was exported"),
        _ = terminate.recv() => anyhow::bail!("terminated; nothing was exported"),
        copied = copy => copied?,
    }
    fs::rename(unfinished.path(), &target).with_context(cannot_write)?;
    let (rows, files) = (parts.rows, parts.files);
    progress.finish_and_clear();

    let (start, end) = (positions.start, positions.end);
    let report = match args.json {
        true => serde_json::json!({"rows": rows, "files": files, "start": start, "end": end})
            .to_string(),
        false => format!(
            "Wrote {rows} rows, from position {start} to {end}, to {shown}. They are not \
             encrypted, and `headrace erase` does not reach them."
        ),
    };
    Ok(writeln!(std::io::stdout(), "{report}")?)
}

fn select(schema: &Schema, names: &[String]) -> Result<(Vec<ColumnId>, SchemaRef)> {
    let mut ids = indexmap::indexset![ColumnId::POSITION];
    if names.is_empty() {
        ids.extend(schema.readable_columns().map(|column| column.id));
    }
    for name in names {
        ids.insert(schema.column_id(name).with_context(|| {
            format!("the table has no column {name:?}; the config's [columns] lists them")
        })?);
    }
    let columns = ids.iter().filter_map(|&id| schema.column(id));
    let fields: Vec<_> = columns.map(|column| column.to_arrow()).collect();
    let arrow_schema = arrow_schema::Schema::new(fields);
    Ok((ids.into_iter().collect(), arrow_schema.into()))
}

/// Numbered Parquet files in one folder.
struct Parts<'a> {
    folder: &'a Path,
    schema: SchemaRef,
    file_size: Size,
    open: Option<ArrowWriter<File>>,
    files: usize,
    rows: usize,
}

impl<'a> Parts<'a> {
    fn new(folder: &'a Path, schema: SchemaRef, file_size: Size) -> Self {
        Self {
            folder,
            schema,
            file_size,
            open: None,
            files: 0,
            rows: 0,
        }
    }

    /// Columns that `rows` has after the schema's are left out.
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        self.rows += rows.num_rows();
        let rows = self.with_plain_types(rows)?;
        let writer = match self.open.take() {
            Some(writer) => writer,
            None => self.create_file()?,
        };
        let writer = self.open.insert(writer);
        writer.write(&rows)?;
        if writer.memory_size() >= ROW_GROUP_BYTES {
            writer.flush()?;
        }
        if (writer.bytes_written() + writer.in_progress_size()) as u64 >= self.file_size.0 {
            self.close_file()?;
        }
        Ok(())
    }

    /// Blocks come with whichever columns were stored as dictionaries still in that form.
    fn with_plain_types(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let columns = rows.columns().iter().zip(self.schema.fields());
        let columns = columns.map(|(column, field)| arrow_cast::cast(column, field.data_type()));
        let columns = columns.collect::<Result<Vec<ArrayRef>, _>>()?;
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    fn create_file(&mut self) -> Result<ArrowWriter<File>> {
        let file = File::create_new(self.folder.join(format!("part-{:05}.parquet", self.files)))?;
        self.files += 1;
        let zstd = Compression::ZSTD(ZstdLevel::default());
        let properties = WriterProperties::builder().set_compression(zstd).build();
        Ok(ArrowWriter::try_new(
            file,
            self.schema.clone(),
            Some(properties),
        )?)
    }

    /// Even with no rows there is a file, so that readers find the columns.
    fn finish(&mut self) -> Result<()> {
        if self.files == 0 {
            self.open = Some(self.create_file()?);
        }
        self.close_file()
    }

    fn close_file(&mut self) -> Result<()> {
        if let Some(writer) = self.open.take() {
            writer.into_inner()?.sync_all()?;
        }
        Ok(())
    }
}
