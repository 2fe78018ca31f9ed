//! Reads delimited text when there is no table yet to say what its header should hold.

use arrow_schema::Schema;

use super::choose::{best_sample, null_marker};
use super::detect::{header_names, is_word};
use super::sample::{Sample, SampleRecord};
use super::split::split;
use crate::names::Names;
use crate::value::number::Exact;
use crate::window::Window;
use crate::{DecodeError, Escape, MAX_ROW_BYTES, ReadOptions};

pub(crate) struct Unlabelled {
    pub(crate) delimiter: String,
    padded: bool,
    escape: Escape,
    null: Option<String>,
    /// From `--columns` or the header, if there is either.
    pub(crate) names: Option<Vec<String>>,
    pub(crate) width: usize,
}

impl Unlabelled {
    /// Leaves `window` at the first row of data.
    pub(crate) fn open(
        window: &mut Window,
        options: impl Into<ReadOptions>,
    ) -> Result<Self, DecodeError> {
        let options = &options.into();
        let expected = options.columns.as_ref().map_or(0, Vec::len);
        let sample = best_sample(
            window.ahead()?,
            &Names::of(&Schema::empty()),
            expected,
            options,
            &mut Vec::new(),
        )?;
        let header = header(&sample);
        if let Some(header) = header {
            window.advance(header.end.0, header.end.1);
        }
        let mut names = options.columns.clone().or(header.map(header_names));
        // A spreadsheet's empty columns at the right are not data.
        let used = sample
            .records
            .iter()
            .map(SampleRecord::used_width)
            .max()
            .unwrap_or(0);
        if let (Some(names), None) = (&mut names, &options.columns) {
            names.truncate(used);
        }
        let width = names.as_ref().map_or(sample.usual_width().0, Vec::len);
        Ok(Self {
            null: null_marker(&sample, options),
            escape: sample.escape,
            delimiter: sample.delimiter,
            padded: sample.padded,
            names,
            width,
        })
    }

    /// Shows `take` each cell of the next record, with its place, unless the record is misshapen.
    /// Returns the record's length, or `None` at the end.
    pub(crate) fn next_record(
        &self,
        window: &mut Window,
        mut take: impl FnMut(usize, &str),
    ) -> Result<Option<usize>, DecodeError> {
        let text = window.ahead()?;
        if text.is_empty() {
            return Ok(None);
        }
        let mut spans = Vec::new();
        let record = split(
            text,
            self.delimiter.as_bytes(),
            self.padded,
            self.escape,
            &mut spans,
        );
        let extra = spans
            .get(self.width..)
            .filter(|_| record.length <= MAX_ROW_BYTES);
        if extra.is_some_and(|extra| extra.iter().all(|span| span.raw(text).is_empty())) {
            for (place, span) in spans[..self.width].iter().enumerate() {
                let cell = span.text(text);
                take(
                    place,
                    if self.null.as_deref() == Some(&cell) {
                        ""
                    } else {
                        &cell
                    },
                );
            }
        }
        window.advance(record.consumed, record.lines);
        Ok(Some(record.consumed))
    }
}

/// The header, if there is one. It is the first record of full width, provided that it has a word
/// above a column of numbers, or that all its cells are words which no row below repeats.
fn header(sample: &Sample) -> Option<&SampleRecord> {
    let (width, _) = sample.usual_width();
    let filled =
        |record: &SampleRecord| record.cells.iter().filter(|cell| !cell.is_empty()).count();
    let first = sample
        .records
        .iter()
        .position(|record| record.cells.len() >= width && 2 * filled(record) >= width)?;
    let (header, below) = (&sample.records[first], &sample.records[first + 1..]);
    let column = |place: usize| {
        below
            .iter()
            .filter_map(move |record| record.cells.get(place))
            .filter(|cell| !cell.is_empty())
    };
    let named = || {
        header
            .cells
            .iter()
            .enumerate()
            .filter(|(_, cell)| !cell.is_empty())
    };
    let tops_numbers = named().any(|(place, name)| {
        // Concatenating files leaves their headers among the rows.
        let cells = || column(place).filter(|cell| cell.trim_start_matches('\u{feff}') != name);
        let numbers = cells().filter(|cell| Exact::parse(cell.trim()).is_ok());
        is_word(name) && 10 * numbers.count() > 9 * cells().count()
    });
    let is_unique_words =
        named().all(|(place, name)| is_word(name) && column(place).all(|cell| cell != name));
    (tops_numbers || is_unique_words).then_some(header)
}
