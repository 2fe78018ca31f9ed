//! Chooses how to split a file: by which delimiter, and with which escapes.

use super::escapes::{Verdict, has_sparks};
use super::sample::{Sample, SampleRecord};
use super::split::HIVE_NULL;
use crate::error::TooLarge;
use crate::names::Names;
use crate::{DecodeError, Escape, MAX_COLUMNS, ReadOptions};

/// How many records choose the delimiter, and how far down the header may be.
pub(super) const RECORDS_COMPARED: usize = 50;
/// How many records show how values are spelled.
const RECORDS_SURVEYED: usize = 5_000;

/// The first records of `head`, split in the likeliest way. What is assumed goes into `notes`.
pub(super) fn best_sample(
    head: &[u8],
    names: &Names,
    expected_width: usize,
    options: &ReadOptions,
    notes: &mut Vec<String>,
) -> Result<Sample, DecodeError> {
    let sample = |escape| by_best_delimiter(head, names, expected_width, options, escape);
    if options.escape.is_none() && memchr::memmem::find(head, b"\\\"").is_some() {
        let escaped = sample(Escape::Spark)?;
        match has_sparks(head, &escaped) {
            Verdict::Sure => {
                notes.push(
                    "read \\\" as a quote, as Spark writes it; --escape none overrides that".into(),
                );
                return Ok(escaped);
            }
            Verdict::Likely => notes.push(
                "its backslashes look like Spark's escapes, but were kept as they are; if they \
                 are escapes, pass --escape spark"
                    .into(),
            ),
            Verdict::No => {}
        }
    }
    sample(options.escape.unwrap_or_default())
}

/// The text that is null in every column. Only Hive puts Ctrl-A between cells.
pub(super) fn null_marker(sample: &Sample, options: &ReadOptions) -> Option<String> {
    let is_hives = sample.delimiter == "\u{1}" && sample.escape != Escape::Hive;
    (options.null.clone().or(is_hives.then(|| HIVE_NULL.into()))).filter(|text| !text.is_empty())
}

/// Splits `head` by the delimiter that reveals most column names, or else the most regular table.
fn by_best_delimiter(
    head: &[u8],
    names: &Names,
    expected_width: usize,
    options: &ReadOptions,
    escape: Escape,
) -> Result<Sample, DecodeError> {
    let candidates = match &options.delimiter {
        Some(delimiter) if !delimiter.is_empty() => vec![delimiter.clone()],
        _ => candidates(head),
    };
    let merit = |sample: &Sample| {
        let (width, records) = sample.usual_width();
        let is_expected = width > 0 && width == expected_width;
        let named = sample
            .records
            .iter()
            .map(|record| matches(record, names))
            .max()
            .unwrap_or(0);
        let is_table = width > 1 && 2 * records > sample.records.len();
        // Any sentence has spaces, so a space counts as the delimiter only if it yields the table's
        // column names or its number of columns.
        let is_plausible = sample.delimiter != " " || (is_table && (named > 1 || is_expected));
        let regular = if width > 1 { records } else { 0 };
        (
            is_plausible,
            named,
            is_expected,
            regular,
            sample.delimiter.len(),
        )
    };
    let samples = candidates
        .iter()
        .map(|delimiter| Sample::take(head, delimiter, false, escape, RECORDS_COMPARED));
    // Among equals the first candidate wins.
    let best = samples
        .rev()
        .max_by_key(merit)
        .expect("there is always a candidate");
    let widest = best.records.first().map_or(0, |record| record.cells.len());
    if widest > MAX_COLUMNS {
        return Err(TooLarge::Columns { count: widest }.into());
    }
    let (width, _) = best.usual_width();
    let second_cells = best.records.iter().filter_map(|record| record.cells.get(1));
    let mut second_cells = second_cells.filter(|cell| !cell.is_empty()).peekable();
    let padded = width > 1
        && second_cells.peek().is_some()
        && second_cells.all(|cell| cell.starts_with(' '));
    Ok(Sample::take(
        head,
        &best.delimiter,
        padded,
        escape,
        RECORDS_SURVEYED,
    ))
}

/// The usual delimiters, and any run of punctuation near the top that could be a longer one.
fn candidates(head: &[u8]) -> Vec<String> {
    let mut candidates = [",", "\t", ";", "|", "\u{1}", " "]
        .map(String::from)
        .to_vec();
    let top = &head[..head.len().min(2048)];
    if memchr::memmem::find(top, b" | ").is_some() {
        candidates.push(" | ".into());
    }
    for run in top.split(|byte| !b":|~^#;*@$%!<>=".contains(byte)) {
        let run = String::from_utf8_lossy(run).into_owned();
        let is_empty_cells = run.bytes().all(|byte| byte == b';');
        if (2..=5).contains(&run.len()) && !is_empty_cells && !candidates.contains(&run) {
            candidates.push(run);
        }
    }
    candidates.truncate(16);
    candidates
}

/// How many of the table's columns a record names.
pub(super) fn matches(record: &SampleRecord, names: &Names) -> usize {
    let mut columns: Vec<_> = record
        .cells
        .iter()
        .filter_map(|cell| names.find_loosely(cell))
        .collect();
    columns.sort_unstable();
    columns.dedup();
    columns.len()
}
