//! Tells a file's dialect and header from its first records, with the table's columns as a guide.

use arrow_schema::{DataType, Schema, SchemaRef};

use super::choose::{RECORDS_COMPARED, best_sample, matches, null_marker};
use super::sample::{Sample, SampleRecord};
use super::{Dialect, survey};
use crate::column::Column;
use crate::error::Malformed;
use crate::names::{Names, typed_name};
use crate::value::{self, Cell, Spelling};
use crate::{DecodeError, Options, ReadOptions};

pub(crate) struct Detected {
    pub(crate) dialect: Dialect,
    pub(crate) spelling: Spelling,
    /// How many bytes, lines and row numbers the titles and the header take.
    pub(crate) preamble: (usize, u64, u64),
    /// What was assumed, where the user may want to know.
    pub(crate) notes: Vec<String>,
}

/// Detects the form of the file that starts with `head`.
pub(crate) fn detect(
    head: &[u8],
    schema: &SchemaRef,
    options: &ReadOptions,
) -> Result<Detected, DecodeError> {
    let names = Names::of(schema);
    let table_order = || {
        schema
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .collect()
    };
    let positional: Vec<String> = options.columns.clone().unwrap_or_else(table_order);
    let mut notes = Vec::new();
    let sample = best_sample(head, &names, positional.len(), options, &mut notes)?;
    let header = find_header(&sample, schema, &names, &positional)?;

    let cell_names = match header.map(|header| &sample.records[header]) {
        Some(record) => {
            let written = header_names(record);
            let all_known = written
                .iter()
                .all(|name| names.find_loosely(name).is_some());
            if options.columns.is_some() && !all_known {
                notes.push(format!(
                    "took line {} for a header, and used --columns instead",
                    record.line
                ));
                check_width(&sample, &positional, options)?;
                positional
            } else if matches(record, &names) == 0 {
                let (line, header, table) = (record.line, record.cells.clone(), schema.clone());
                return Err(Malformed::ForeignHeader {
                    line,
                    header,
                    table,
                }
                .into());
            } else {
                written
            }
        }
        None => check_width(&sample, &positional, options).map(|()| positional)?,
    };
    if let Some(header @ 1..) = header {
        notes.push(format!(
            "skipped what stands above the header on line {}",
            sample.records[header].line
        ));
    }

    let first = sample
        .records
        .first()
        .filter(|_| header.is_none() && options.columns.is_none());
    if let Some(first) =
        first.filter(|record| !record.is_empty() && record.cells.iter().all(|cell| is_word(cell)))
    {
        notes.push(format!(
            "line {} names no column, so it was read as a row, with cells in the table's order",
            first.line
        ));
    }

    let first_row = header.map_or(0, |header| header + 1);
    let (bytes, lines) = header.map_or((0, 0), |header| sample.records[header].end);
    let data = &sample.records[first_row..];
    let targets = names.assign(&cell_names)?;
    let mut spelling = survey::survey(
        data,
        &targets,
        schema,
        &sample.delimiter,
        options,
        &mut notes,
    )?;
    if options.list_separator.is_none() && has_only_sequences(&cell_names, &targets, schema, data) {
        notes.retain(|note| !note.contains("--list-separator"));
        spelling.list_separator = Some(" ".into());
    }
    spelling.null = null_marker(&sample, options);
    let is_marked = |cell: &String| Some(cell) == spelling.null.as_ref();
    if options.null.is_none() && data.iter().flat_map(|record| &record.cells).any(is_marked) {
        notes.push("read \\N as null, as Hive writes it; --null '' overrides that".into());
    }
    spelling.float_ids.clone_from(&options.float_ids);
    let is_mostly_quoted = 2 * data.iter().filter(|record| record.all_quoted).count() > data.len();
    let dialect = Dialect {
        always_quoted: is_mostly_quoted && cell_names.len() > 1,
        delimiter: sample.delimiter,
        padded: sample.padded,
        names: cell_names,
        escape: sample.escape,
    };
    Ok(Detected {
        dialect,
        spelling,
        preamble: (bytes, lines, first_row as u64),
        notes,
    })
}

/// Whether every list of strings is one of RecBole's sequences, which have spaces between their
/// items, and none has the usual bar instead.
fn has_only_sequences(
    names: &[String],
    targets: &[Option<usize>],
    schema: &Schema,
    data: &[SampleRecord],
) -> bool {
    let strings = DataType::new_list(DataType::Utf8, true);
    let is_list = |&place: &usize| {
        targets[place]
            .is_some_and(|column| schema.field(column).data_type().equals_datatype(&strings))
    };
    let mut lists = (0..names.len()).filter(is_list).peekable();
    lists.peek().is_some()
        && lists.all(|place| {
            let mut cells = data.iter().filter_map(|record| record.cells.get(place));
            typed_name(&names[place]).is_some_and(|(_, ty)| ty.ends_with("_seq"))
                && !cells.any(|cell| cell.contains('|'))
        })
}

/// Whether a cell could be a column's name rather than a number, a date or a hex id.
pub(super) fn is_word(cell: &str) -> bool {
    let cell = cell.trim();
    let is_hex = cell.len() >= 8 && cell.bytes().all(|byte| byte.is_ascii_hexdigit());
    cell.starts_with(|c: char| c.is_alphabetic() || c == '_') && !is_hex && !value::is_null(cell)
}

/// The place of the header among the sample's records, if there is one.
fn find_header(
    sample: &Sample,
    schema: &Schema,
    names: &Names,
    positional: &[String],
) -> Result<Option<usize>, DecodeError> {
    let targets = names.assign(positional)?;
    let fails_as_data = |record: &SampleRecord| {
        record.cells.iter().zip(&targets).any(|(cell, target)| {
            let column = target.and_then(|column| Column::new(schema.field(column)).ok());
            let cell = Cell::Text(cell.as_bytes());
            column.is_some_and(|mut column| column.push(cell, &Spelling::default()).is_err())
        })
    };
    let is_wordy = |record: &SampleRecord| {
        let words = record.cells.iter().filter(|cell| is_word(cell)).count();
        2 * words >= record.cells.len().max(1)
            && record
                .cells
                .iter()
                .filter(|cell| !cell.trim().is_empty())
                .count()
                == words
    };
    let top = || sample.records.iter().take(RECORDS_COMPARED).enumerate();
    let (width, _) = sample.usual_width();
    let first = top().find(|(_, record)| record.cells.len() >= width && !record.is_empty());

    let named = top()
        .rev()
        .map(|(place, record)| (place, record, matches(record, names)));
    if let Some((place, record, count @ 1..)) = named.max_by_key(|&(_, _, count)| count) {
        // A value may happen to be a column's name, as the event type "click" is.
        let follows_data = top().take(place).any(|(_, above)| {
            above.cells.len() == positional.len() && above.used_width() > 1 && !fails_as_data(above)
        });
        let is_data = record.cells.len() == positional.len() && !fails_as_data(record);
        let is_clear = count > 1 && 2 * count > record.used_width();
        let is_only_name = place == 0 && count == record.used_width();
        let is_likely = !follows_data && !is_data && (count > 1 || is_wordy(record));
        if is_clear || is_only_name || is_likely {
            return Ok(Some(place));
        }
    }
    let is_header =
        |record| is_wordy(record) && (fails_as_data(record) || width != positional.len());
    Ok(first
        .filter(|(_, record)| is_header(record))
        .map(|(place, _)| place))
}

/// A header's names. A cell with none is called by its place, such as `column_1`.
pub(super) fn header_names(header: &SampleRecord) -> Vec<String> {
    let name = |(place, cell): (usize, &String)| match cell.trim() {
        "" => format!("column_{}", place + 1),
        name => name.to_owned(),
    };
    header.cells.iter().enumerate().map(name).collect()
}

/// Without a header, cells can only be matched by place, so their number must be right.
fn check_width(
    sample: &Sample,
    positional: &[String],
    options: &Options,
) -> Result<(), DecodeError> {
    let expected = positional.len();
    let fits =
        |record: &SampleRecord| (record.used_width()..=record.cells.len()).contains(&expected);
    let mut records = sample
        .records
        .iter()
        .filter(|record| !record.is_empty())
        .peekable();
    if records.peek().is_none() || records.any(fits) {
        return Ok(());
    }
    let (delimiter, (cells, _)) = (sample.delimiter.clone(), sample.usual_width());
    Err(DecodeError::from(match options.columns {
        Some(_) => Malformed::WidthOfNamedColumns {
            delimiter,
            cells,
            expected,
        },
        None => Malformed::WidthWithoutHeader {
            delimiter,
            cells,
            expected,
        },
    }))
}
