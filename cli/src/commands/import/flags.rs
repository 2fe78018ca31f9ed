//! The flags that `import`, `send`, `rejects` and `init` share.

use std::path::PathBuf;

use headrace_ingest::decode::{DecimalMark, Escape, Options, ReadOptions, TimeFormat};
use headrace_ingest::files::{DeltaOptions, FileOptions, LakeOptions, OnChange, Pace, Resources};
use headrace_settings::Span;

#[derive(clap::Args)]
pub struct LoadArgs {
    /// CSV, TSV, JSON, Parquet, Arrow, Avro or TFRecord files, plain or under gzip or zstd; folders; s3:// prefixes; or - for
    /// standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Add the rows even if the table has had this file before
    #[arg(long)]
    again: bool,
    /// Give up on a file with more bad rows than this
    #[arg(long, value_name = "ROWS", default_value_t = FileOptions::USUAL_MAX_REJECTS)]
    max_rejects: u64,
    /// Print the summary as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    format: FormatArgs,
}

impl LoadArgs {
    pub fn options(&self) -> FileOptions {
        FileOptions::new(self.format.read_options(), self.again, self.max_rejects)
    }
}

/// What only `import` can do, since it has the table's keys.
#[derive(clap::Args)]
pub struct LakeArgs {
    /// Keep running, and load files as they appear or grow
    #[arg(long, conflicts_with_all = ["again", "json"])]
    pub follow: bool,
    /// The least pause between two looks at the files [default: 2s]
    #[arg(long, value_name = "TIME", requires = "follow")]
    interval: Option<Span>,
    /// Take a file that has not changed for this long to be finished [default: 30s]
    #[arg(long, value_name = "TIME", requires = "follow")]
    settle: Option<Span>,
    /// Drop each row whose values in these columns the table has ever had
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub dedupe_on: Vec<String>,
    /// Add the rows in ascending order of these columns
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub order_by: Vec<String>,
    /// Erase the rows that a Delta table deletes or replaces; these columns identify one
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    erase_by: Vec<String>,
    /// Keep the rows that a Delta table deletes or changes, rather than stop
    #[arg(long, conflicts_with = "erase_by")]
    ignore_changes: bool,
    /// Pass over all that a Delta table held before this version
    #[arg(long, value_name = "N", conflicts_with = "again")]
    from_version: Option<u64>,
}

impl LakeArgs {
    pub fn options(&self, load: &LoadArgs, resources: Resources) -> LakeOptions {
        let trimmed = |names: &[String]| names.iter().map(|name| name.trim().into()).collect();
        LakeOptions {
            load: load.options(),
            dedupe_on: trimmed(&self.dedupe_on),
            order_by: trimmed(&self.order_by),
            delta: DeltaOptions {
                on_change: OnChange::new(trimmed(&self.erase_by), self.ignore_changes),
                from_version: self.from_version,
            },
            resources,
        }
    }

    pub fn pace(&self) -> Pace {
        Pace::or_default(self.interval, self.settle)
    }
}

/// How a file is laid out.
#[derive(clap::Args)]
#[command(next_help_heading = "Format (detected unless given)", about = None)]
pub struct FormatArgs {
    /// What separates cells, such as ';', '\t' or '::'
    #[arg(long, value_name = "TEXT", value_parser = separator)]
    delimiter: Option<String>,
    /// The cells' columns, for a file with no header [default: the table's order]
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// The text's encoding, such as windows-1251 or shift_jis
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    #[command(flatten)]
    values: ValueArgs,
}

impl FormatArgs {
    pub fn read_options(&self) -> ReadOptions {
        let trimmed = |names: &Vec<String>| names.iter().map(|name| name.trim().into()).collect();
        let mut options = self.values.read_options();
        options.basic.delimiter.clone_from(&self.delimiter);
        options.basic.columns = self.columns.as_ref().map(trimmed);
        options.basic.encoding.clone_from(&self.encoding);
        options
    }
}

/// How values are written.
#[derive(clap::Args)]
#[command(next_help_heading = "Format (detected unless given)", about = None)]
pub struct ValueArgs {
    /// What separates the items of a list in one cell
    #[arg(long, value_name = "TEXT", value_parser = separator)]
    list_separator: Option<String>,
    /// A strftime pattern such as '%d/%m/%Y %H:%M', or unix_s, unix_ms, unix_us, unix_ns or
    /// spreadsheet
    #[arg(long, value_name = "FORMAT")]
    time_format: Option<TimeFormat>,
    /// point or comma
    #[arg(long, value_name = "MARK")]
    decimal_mark: Option<DecimalMark>,
    /// What a backslash means: spark (\" inside quotes), hive (\t and \N, as MySQL and PostgreSQL
    /// write too) or none
    #[arg(long, value_name = "STYLE")]
    escape: Option<Escape>,
    /// Text that is null even in a string column, such as '\N'
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Option<String>,
    /// String columns of ids, in which 123.0 is read as 123
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    float_ids: Vec<String>,
}

impl ValueArgs {
    pub fn read_options(&self) -> ReadOptions {
        let mut options = ReadOptions::from(Options {
            list_separator: self.list_separator.clone(),
            time_format: self.time_format.clone(),
            decimal_mark: self.decimal_mark,
            ..Options::default()
        });
        options.escape = self.escape;
        options.null.clone_from(&self.null);
        options.float_ids.clone_from(&self.float_ids);
        options
    }
}

/// A tab is hard to type in a shell.
fn separator(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("it cannot be empty"),
        "tab" => Ok("\t".into()),
        _ => Ok(text.replace("\\t", "\t")),
    }
}
