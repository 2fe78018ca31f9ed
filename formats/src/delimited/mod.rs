//! CSV, TSV and other delimited text: reads records into columns, once the dialect is known.
//!
//! Every line that is not blank has a row number, titles and the header too. So the data rows keep
//! their numbers if a second load of the file finds the header on another line.
//!
//! The `csv` crate and `arrow-csv` are not used, because a bad row must be rejected alone, with its
//! text and line. `arrow-csv` fails the whole batch at one bad value, and with either library a
//! quote that is never closed swallows the lines after it. Both also take only one-byte delimiters,
//! and cannot tell `""` (an empty string) from an empty cell (null). In `examples/parsers.rs` ours
//! has about twice their speed on wide, Criteo-like rows, and two thirds of it on narrow ones.

mod choose;
mod detect;
mod escapes;
mod guess;
mod plain;
mod sample;
mod split;
mod survey;

use std::collections::BTreeMap;

use arrow_schema::Schema;
use serde::{Deserialize, Serialize};

pub(super) use detect::detect;
pub(super) use guess::Unlabelled;

use crate::error::Malformed;
use crate::fault::{Cause, Fault};
use crate::names::Names;
use crate::rows::Rows;
use crate::value::Cell;
use crate::window::Window;
use crate::{DecodeError, Escape, MAX_ROW_BYTES};
use plain::PlainLines;
use split::{Extent, Quoting, Span, split};

/// How a file lays out its cells.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Dialect {
    pub(super) delimiter: String,
    /// Whether a space follows each delimiter.
    padded: bool,
    /// Whether every cell is quoted. Then `""` is the only way to write null.
    always_quoted: bool,
    /// The name of each cell of a record.
    pub(super) names: Vec<String>,
    #[serde(default, skip_serializing_if = "Escape::is_none")]
    pub(super) escape: Escape,
}

pub(super) struct RowParser {
    dialect: Dialect,
    /// The column that each cell goes to.
    targets: Vec<Option<usize>>,
    /// The columns that no cell goes to.
    absent: Vec<usize>,
    /// For each cell with no column, how many values it had.
    unknown_values: Vec<u64>,
    cells: Vec<Span>,
    plain: PlainLines,
    /// How many plain lines to split next. The work on the lines after a bad row is wasted, so this
    /// shrinks after a bad row and doubles otherwise.
    lines_at_once: usize,
}

impl RowParser {
    pub(super) fn new(dialect: Dialect, schema: &Schema) -> Result<Self, DecodeError> {
        if dialect.delimiter.is_empty() || dialect.delimiter.contains(['"', '\n', '\r']) {
            return Err(Malformed::Delimiter.into());
        }
        let targets = Names::of(schema).assign(&dialect.names)?;
        let mut is_absent = vec![true; schema.fields().len()];
        for &column in targets.iter().flatten() {
            is_absent[column] = false;
        }
        Ok(Self {
            absent: (0..is_absent.len())
                .filter(|&column| is_absent[column])
                .collect(),
            unknown_values: vec![0; targets.len()],
            cells: Vec::new(),
            plain: PlainLines::default(),
            lines_at_once: 1,
            targets,
            dialect,
        })
    }

    pub(super) fn absent_columns(&self) -> &[usize] {
        &self.absent
    }

    /// Each cell's name, and the column that it goes to.
    pub(super) fn header(&self) -> Vec<(String, Option<usize>)> {
        let names = self.dialect.names.iter().cloned();
        names.zip(self.targets.iter().copied()).collect()
    }

    /// Reads some records into `rows`, `most` at most. Returns false at the end of the input.
    pub(super) fn read_rows(
        &mut self,
        window: &mut Window,
        rows: &mut Rows,
        most: usize,
    ) -> Result<bool, DecodeError> {
        // With Hive's escapes a plain line means something else: an empty cell is not null.
        let may_be_plain = !self.dialect.padded && self.dialect.escape != Escape::Hive;
        if let (&[delimiter], true) = (self.dialect.delimiter.as_bytes(), may_be_plain) {
            let lines = self.read_plain_lines(window.ahead()?, delimiter, rows, most);
            if lines > 0 {
                window.advance(self.plain.length(lines), lines as u64);
                return Ok(true);
            }
        }
        self.read_row(window, rows)
    }

    /// Keeps the plain, good lines that `text` starts with, and returns how many.
    fn read_plain_lines(
        &mut self,
        text: &[u8],
        delimiter: u8,
        rows: &mut Rows,
        most: usize,
    ) -> usize {
        const MAX_LINES_AT_ONCE: usize = 256;
        let split = self.plain.split(
            text,
            delimiter,
            self.targets.len(),
            most.min(self.lines_at_once),
        );
        if split == 0 {
            return 0;
        }
        let mut good = split;
        for (place, target) in self.targets.iter().enumerate() {
            if let Some(column) = *target {
                good = rows.columns[column].extend(
                    text,
                    self.plain.cells(place, good),
                    &rows.spelling,
                );
            }
        }
        for place in (0..self.targets.len()).filter(|&place| self.targets[place].is_none()) {
            let values = self
                .plain
                .cells(place, good)
                .filter(|(start, end)| start != end);
            self.unknown_values[place] += values.count() as u64;
        }
        for &column in &self.absent {
            (0..good).for_each(|_| rows.columns[column].push_null());
        }
        rows.keep(good, self.plain.length(good));
        if good < split {
            rows.undo();
        }
        self.lines_at_once = (2 * good).clamp(1, MAX_LINES_AT_ONCE);
        good
    }

    fn read_row(&mut self, window: &mut Window, rows: &mut Rows) -> Result<bool, DecodeError> {
        let line = window.line();
        let text = window.ahead()?;
        if text.is_empty() {
            return Ok(false);
        }
        let record = self.split(text);
        if record.length > MAX_ROW_BYTES {
            rows.end(Err(Fault::of_row(Cause::TooLong)), line, &[]);
            // A quoted cell that closes within sight is passed over whole.
            let is_whole = record.length < text.len();
            if is_whole {
                window.advance(record.consumed, record.lines)
            } else {
                window.skip_line()?
            }
            return Ok(true);
        }
        let raw = &text[..record.length];
        if record.well_quoted
            && self
                .cells
                .iter()
                .all(|cell| cell.raw(raw).trim_ascii().is_empty())
            && self.is_filler(raw)
        {
            rows.number += u64::from(!raw.trim_ascii().is_empty());
        } else {
            let outcome = self.fill(record, raw, rows);
            if outcome.is_err() && (self.repeats_header(raw) || is_code_fence(raw)) {
                rows.undo();
                rows.number += 1;
            } else {
                rows.end(outcome, line, raw);
            }
            if record.lines > 1 && self.dialect.escape != Escape::None {
                let taken =
                    escapes::numbers_taken(raw, &self.dialect.delimiter, self.dialect.padded);
                rows.number += taken.saturating_sub(1);
            }
        }
        window.advance(record.consumed, record.lines);
        Ok(true)
    }

    /// Fills every column of `rows` from `text`, which must be one record.
    pub(super) fn parse(&mut self, text: &[u8], rows: &mut Rows) -> Result<(), Box<Fault>> {
        let record = self.split(text);
        if record.consumed < text.len() {
            return Err(Fault::of_row(Cause::PastLineEnd));
        }
        self.fill(record, text, rows)
    }

    #[inline]
    fn split(&mut self, text: &[u8]) -> Extent {
        split(
            text,
            self.dialect.delimiter.as_bytes(),
            self.dialect.padded,
            self.dialect.escape,
            &mut self.cells,
        )
    }

    /// Whether a record whose cells are all blank should be skipped. Spreadsheets write empty rows
    /// as bare delimiters, but `\N` was written on purpose, and in a file of one column `""` is a
    /// row with an empty string.
    fn is_filler(&self, raw: &[u8]) -> bool {
        let is_of_nulls = self.dialect.escape == Escape::Hive && raw.contains(&b'\\');
        !is_of_nulls && (self.targets.len() > 1 || !raw.contains(&b'"'))
    }

    /// Concatenating files leaves their headers among the rows.
    fn repeats_header(&self, raw: &[u8]) -> bool {
        let cells = self.cells.iter().map(|cell| cell.text(raw));
        self.cells.len() == self.targets.len()
            && cells.zip(&self.dialect.names).all(|(cell, name)| {
                cell.trim_start_matches('\u{feff}').trim() == name || cell.is_empty()
            })
    }

    #[inline]
    fn fill(&mut self, record: Extent, raw: &[u8], rows: &mut Rows) -> Result<(), Box<Fault>> {
        if self.cells.len() != self.targets.len() {
            self.check_shape(record, raw)?;
        }
        if simdutf8::basic::from_utf8(raw).is_err() {
            return Err(Fault::of_row(Cause::NotUtf8));
        }
        for (place, (span, target)) in self.cells.iter().zip(&self.targets).enumerate() {
            let text = span.raw(raw);
            let Some(column) = *target else {
                self.unknown_values[place] += u64::from(!text.is_empty());
                continue;
            };
            let unescaped;
            let cell = match span.quoting {
                Quoting::None if text.is_empty() => Cell::Null,
                Quoting::Quoted if text.is_empty() && self.dialect.always_quoted => Cell::Null,
                Quoting::None | Quoting::Quoted => Cell::Text(text),
                Quoting::Escaped | Quoting::Spark | Quoting::Hive => {
                    unescaped = span.text(raw);
                    Cell::Text(unescaped.as_bytes())
                }
            };
            if let Err(misfit) = rows.columns[column].push(cell, &rows.spelling) {
                return Err(rows.misfit(column, misfit, &cell.show()));
            }
        }
        for &column in &self.absent {
            rows.columns[column].push_null();
        }
        Ok(())
    }

    /// Checks a record with the wrong number of cells. Extra cells are allowed if they are empty.
    /// Missing ones are not, since the line may have been cut short.
    #[cold]
    fn check_shape(&self, record: Extent, raw: &[u8]) -> Result<(), Box<Fault>> {
        let (found, expected) = (self.cells.len(), self.targets.len());
        let cause = match self.cells.get(expected..) {
            _ if !record.well_quoted => Cause::UnclosedQuote,
            Some(extra) if extra.iter().all(|cell| cell.raw(raw).is_empty()) => return Ok(()),
            Some(_) => Cause::TooManyCells { found, expected },
            None => Cause::TooFewCells { found, expected },
        };
        let flag = escapes::flag_for(raw, &self.dialect.delimiter);
        Err(Fault::of_row(
            match flag.filter(|_| self.dialect.escape == Escape::None) {
                Some(flag) => Cause::Backslashes {
                    cause: cause.into(),
                    flag,
                },
                None => cause,
            },
        ))
    }

    /// The cells that matched no column since the last call, with their counts of values.
    pub(super) fn take_unknown_fields(&mut self) -> BTreeMap<String, u64> {
        let counts = self.unknown_values.iter_mut().map(std::mem::take);
        let named = self.dialect.names.iter().cloned().zip(counts);
        named.filter(|&(_, count)| count > 0).collect()
    }
}

/// Text pasted from a chat or a README may still have its fences.
fn is_code_fence(raw: &[u8]) -> bool {
    raw.strip_prefix(b"```")
        .is_some_and(|language| language.iter().all(u8::is_ascii_alphabetic))
}
