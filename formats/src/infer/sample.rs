//! Gathers the evidence on each column from the parts of a sample.

use indexmap::IndexMap;

use super::column::DraftedColumn;
use super::evidence::Evidence;
use super::form::Reading;
use super::tally::Tally;
use crate::error::TooLarge;
use crate::names::Names;
use crate::value::Cell;
use crate::{DecodeError, MAX_COLUMNS, ReadOptions};

/// How much of a long sample is worth reading.
pub const SAMPLE_BYTES: usize = 32 << 20;

/// A table for a sample.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Draft {
    pub columns: Vec<DraftedColumn>,
    /// The sample's columns that no table can hold, each with the reason.
    pub left_out: Vec<(String, String)>,
    /// Whether the columns' names are made up, since the sample has no header.
    pub names_made_up: bool,
    /// How many rows were read.
    pub rows: u64,
    /// What the user should know of the sample as a whole.
    pub notes: Vec<String>,
}

/// What has been seen of one file, or of some parts of a data set. Columns are merged by name.
pub struct Sample {
    pub(super) options: ReadOptions,
    pub(super) columns: IndexMap<String, Column>,
    /// The places in `columns` of the cells of the last delimited part.
    pub(super) last_header: Vec<usize>,
    pub(super) names_made_up: bool,
    pub(super) rows: u64,
}

#[derive(Default)]
pub(super) struct Column {
    pub(super) evidence: Evidence,
    /// Why no table can hold it.
    pub(super) refusal: Option<String>,
    /// Whether the typed part being read has decimals in it, which are read as their digits.
    pub(super) is_decimal: bool,
    /// What it has held in JSON, if that has been an object.
    pub(super) objects: Option<Objects>,
}

/// What the JSON objects of one field have been like.
#[derive(Default)]
pub(super) struct Objects {
    pub(super) count: u64,
    pub(super) members: u64,
    pub(super) names: u64,
    /// Whether their names are data. They are then the lists `NAME.key` and `NAME.value`.
    pub(super) are_maps: bool,
}

impl Sample {
    pub fn new(options: impl Into<ReadOptions>) -> Self {
        Self {
            options: options.into(),
            columns: IndexMap::new(),
            last_header: Vec::new(),
            names_made_up: false,
            rows: 0,
        }
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Sees the values that folders' names give to the rows of a data set, after all its files. A
    /// column that the files have too is theirs.
    pub fn see_partitions<'a>(
        &mut self,
        values: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Result<(), DecodeError> {
        let reading = Reading::new(&self.options, ",", "folder's name", "");
        let of_files = self.names();
        for (name, value) in values {
            if of_files.find_loosely(name).is_none() {
                let place = self.place_of(name)?;
                let evidence = &mut self.columns[place].evidence;
                evidence.is_partition = true;
                let cell = value.map_or(Cell::Null, |text| Cell::Text(text.as_bytes()));
                evidence.see(cell, false, &reading);
            }
        }
        Ok(())
    }

    pub fn leave_out(&mut self, column: &str, reason: String) {
        if let Some(column) = self.columns.get_mut(column) {
            column.refusal.get_or_insert(reason);
        }
    }

    pub fn draft(&self) -> Draft {
        let quotes_tell = (self.columns.values()).any(|column| column.evidence.has_bare_integers());
        let mut draft = Draft {
            names_made_up: self.names_made_up,
            rows: self.rows,
            notes: Vec::from_iter(self.unheaded_sums()),
            ..Draft::default()
        };
        for (name, column) in &self.columns {
            let evidence = &column.evidence;
            let mut leave_out = |reason: &str| draft.left_out.push((name.clone(), reason.into()));
            match (&column.refusal, &column.objects) {
                (_, Some(_)) if evidence.has_values() => {
                    leave_out("it holds both objects and single values");
                }
                (_, Some(_)) => {}
                (Some(reason), None) => leave_out(reason),
                (None, None) => {
                    let time_format = self.options.time_format.as_ref();
                    (draft.columns).push(evidence.draft(name, time_format, quotes_tell));
                }
            }
        }
        draft
    }

    /// A note on a last row as AutoSum leaves it: with a sum, an empty cell and no heading.
    fn unheaded_sums(&self) -> Option<String> {
        let columns = self.columns.values().map(|column| &column.evidence);
        let tallies = columns
            .filter(|evidence| !evidence.is_partition)
            .map(|evidence| &evidence.singles);
        let tallies = Vec::from_iter(tallies.filter(|tally| tally.values > 0));
        let last = tallies.iter().map(|tally| tally.last_place).max()?;
        let (filled, empty): (Vec<&Tally>, Vec<_>) = tallies
            .into_iter()
            .partition(|tally| tally.last_place == last);
        let is_headed = filled.iter().any(|tally| tally.closing_total.is_some());
        let sum = filled.iter().find_map(|tally| tally.closing_sum.as_ref())?;
        (!is_headed && !empty.is_empty()).then(|| {
            format!(
                "{sum}, the sum of the numbers above it. If that is a row of sums, delete it, or \
                 it will be imported as data"
            )
        })
    }

    pub(super) fn names(&self) -> Names {
        Names::new(&Vec::from_iter(self.columns.keys()))
    }

    /// The places of a part's columns, matched to those of earlier parts as `import` matches them.
    pub(super) fn places_of(&mut self, names: &[&str]) -> Result<Vec<usize>, DecodeError> {
        let known = self.names().assign(names)?;
        let mut places = Vec::new();
        for (name, known) in names.iter().zip(known) {
            if known.is_none() && self.columns.contains_key(*name) {
                return Err(DecodeError::Column {
                    column: (*name).into(),
                    reason: "it is listed twice; rename one".into(),
                });
            }
            places.push(known.map_or_else(|| self.place_of(name), Ok)?);
        }
        Ok(places)
    }

    /// Adds the column if it is new.
    pub(super) fn place_of(&mut self, name: &str) -> Result<usize, DecodeError> {
        if let Some(place) = self.columns.get_index_of(name) {
            return Ok(place);
        }
        let count = self.columns.len() + 1;
        if count > MAX_COLUMNS {
            return Err(TooLarge::Columns { count }.into());
        }
        Ok(self.columns.insert_full(name.into(), Column::default()).0)
    }
}
