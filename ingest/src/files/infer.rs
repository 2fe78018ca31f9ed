//! Drafts a table's columns from a sample file, or from some parts of a data set.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_schema::{Field, Fields, Schema};
use headrace_formats::{Draft, DraftedColumn, FileFormat, ReadOptions, SAMPLE_BYTES, Sample};

use super::batch::BatchSize;
use super::content::Content;
use super::reader::{FileReader, declared_fields};
use super::{FileError, Source};
use crate::decode::{DecodeError, Inferred, Options};

/// How many parts with rows are read.
const PARTS_READ: usize = 8;
/// How many are opened in search of those. Spark writes many that are empty.
const PARTS_OPENED: usize = 512;
/// Once rows have been seen, no part is opened past this many bytes: one in S3 is fetched whole.
const BYTES_OPENED: u64 = 1 << 30;
const BATCH: BatchSize = BatchSize {
    rows: 8_192,
    bytes: 8 << 20,
};

/// [`draft_columns`] for one file, without the reasons.
pub fn infer_columns(sample: &Source, options: &Options) -> Result<Inferred, FileError> {
    let sources = std::slice::from_ref(sample);
    Ok(draft_columns(sources, &options.into())?.into())
}

/// Reads parts from all over the data set, since its columns may have changed over time, and the
/// partition values of all. Blocks while it does.
pub fn draft_columns(sources: &[Source], options: &ReadOptions) -> Result<Draft, FileError> {
    let mut sample = Sample::new(options);
    let (mut first, mut failures) = (None, Vec::new());
    let (mut parts, mut bytes) = (0, 0);
    let budget = SAMPLE_BYTES / sources.len().clamp(1, PARTS_READ);
    for source in spread(sources).take(PARTS_OPENED) {
        bytes += source.size().unwrap_or(0);
        if parts == PARTS_READ || (parts > 0 && bytes > BYTES_OPENED) {
            break;
        }
        let name = (sources.len() > 1).then(|| source.producer_name());
        let rows_before = sample.rows();
        match see(
            &mut sample,
            source,
            &name.unwrap_or_default(),
            budget,
            options,
        ) {
            Ok(_) if sample.rows() == rows_before => {}
            Ok(content) => {
                parts += 1;
                first.get_or_insert((source, content));
            }
            Err(error) if sources.len() == 1 => return Err(error),
            Err(error) => failures.push(format!("{source}: {error}")),
        }
    }
    if parts == 0 && !failures.is_empty() {
        return Err(FileError::Input(failures.swap_remove(0)));
    }
    sample.see_partitions(partition_values(sources))?;

    let mut draft = sample.draft();
    let failures = failures.iter().take(PARTS_READ);
    draft
        .notes
        .extend(failures.map(|cause| format!("did not sample {cause}")));
    if let Some((source, content)) = first {
        let notes = rehearse(content, &draft.columns, options);
        let notes = notes.unwrap_or_else(|error| vec![format!("`import` will refuse it: {error}")]);
        (draft.notes).extend(notes.iter().map(|note| format!("{source}: {note}")));
    }
    Ok(draft)
}

/// A few sources from the first to the last, evenly apart, and then the others.
fn spread(sources: &[Source]) -> impl Iterator<Item = &Source> {
    let last = sources.len().saturating_sub(1);
    let chosen = BTreeSet::from_iter((0..PARTS_READ).map(|n| n * last / (PARTS_READ - 1)));
    let first = Vec::from_iter(chosen.iter().copied());
    let others = (0..sources.len()).filter(move |at| !chosen.contains(at));
    (first.into_iter().chain(others)).filter_map(|at| sources.get(at))
}

/// Each value of each partition column once, with the columns in the folders' order.
fn partition_values(sources: &[Source]) -> impl Iterator<Item = (&str, Option<&str>)> {
    let all = sources.iter().flat_map(|source| &source.partition().0);
    let mut seen = BTreeSet::new();
    all.map(|(name, value)| (name.as_str(), value.as_deref()))
        .filter(move |&pair| seen.insert(pair))
}

fn see(
    sample: &mut Sample,
    source: &Source,
    name: &str,
    bytes: usize,
    options: &ReadOptions,
) -> Result<Content, FileError> {
    let content = Content::open(source, None)?;
    match declared_fields(&content)? {
        Some(fields) => see_typed(sample, &content, &fields, name, bytes, options)?,
        None => sample.see_text(content.decompressed()?, name, bytes)?,
    }
    Ok(content)
}

fn see_typed(
    sample: &mut Sample,
    content: &Content,
    fields: &Fields,
    name: &str,
    bytes: usize,
    options: &ReadOptions,
) -> Result<(), DecodeError> {
    let (mut reader, mut next) = loop {
        let schema = sample.see_fields(fields)?;
        if schema.fields().is_empty() {
            return Ok(());
        }
        let mut reader = FileReader::new(content.clone(), &schema, options, BATCH)?;
        let first = reader.next_batch()?;
        // Older writers store text as plain bytes, so only the values tell text from binary.
        let mut rejected = first.iter().flat_map(|decoded| &decoded.rejected);
        let misfit = rejected.find_map(|row| Some((row.column.as_ref()?, &row.reason)));
        match misfit.filter(|(column, _)| schema.column_with_name(column).is_some()) {
            Some((column, reason)) => sample.leave_out(column, reason.clone()),
            None => break (reader, first),
        }
    };
    // Every feature of a TFRecord is a list already.
    let splits_strings = !matches!(content.format(), FileFormat::TfRecord);
    let mut read = 0;
    while let Some(decoded) = next {
        sample.see_rows(&decoded, name, splits_strings)?;
        read += decoded.batch.get_array_memory_size();
        next = if read < bytes {
            reader.next_batch()?
        } else {
            None
        };
    }
    Ok(())
}

/// Reads the first rows as `import` will, and returns what it would say that the draft has not.
fn rehearse(
    content: Content,
    columns: &[DraftedColumn],
    options: &ReadOptions,
) -> Result<Vec<String>, DecodeError> {
    let of_files = columns.iter().filter(|column| !column.is_partition);
    let fields = of_files.map(|column| Field::new(&column.name, column.ty.to_arrow(), true));
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    if schema.fields().is_empty() {
        return Ok(Vec::new());
    }
    let mut reader = FileReader::new(content, &schema, options, BATCH)?;
    let rejected = reader.next_batch()?.map(|decoded| decoded.rejected);
    let noted = columns.iter().filter(|column| column.note.is_some());
    let mut named = BTreeSet::from_iter(noted.map(|column| Some(column.name.clone())));
    let mut notes = reader.notes();
    for row in rejected.into_iter().flatten() {
        if named.insert(row.column.clone()) {
            let column = row.column.map(|name| format!(", column {name:?}"));
            let (line, column, reason) = (row.line, column.unwrap_or_default(), row.reason);
            notes.push(format!(
                "`import` will reject line {line}{column}: {reason}"
            ));
        }
    }
    Ok(notes)
}
