//! One call's rows on their way to the job's operators.
//!
//! A producer's field that a JSON row leaves out is null, as it is in the table. A derived or system
//! column is never made null that way, because in training every row has it. Where the
//! schema does not tell which a column is, it is null, with one warning: a small request may well lack
//! an optional field in every row.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::{Field, Schema};
use headrace_formats::{StringNotes, json_noting};
use headrace_settings::closest;

use super::columns::{Columns, Origin, ReadColumn, misfit, undecodable};
use crate::TransformError;
use crate::fit::generation;
use crate::plan::{batch, cast_strictly};

/// Rows as a server gets them.
#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    Arrow(&'a RecordBatch),
    /// JSON Lines, or an array of objects.
    Json(&'a [u8]),
}

/// Rows that [`Transform::read`](super::Transform::read) has converted to the table's types.
#[derive(Debug)]
pub struct Request<'a> {
    columns: &'a Columns,
    input: Input<'a>,
    rows: usize,
    /// One for each column that the job reads.
    values: Vec<Values>,
    /// Whether a deriver has answered, so that what is still lacking is not derived.
    is_supplied: bool,
    warnings: Vec<String>,
}

#[derive(Debug)]
enum Values {
    Whole(ArrayRef),
    /// Null in the rows that left the field out, for which the mask is false.
    Partial(ArrayRef, BooleanArray),
    Absent,
}

impl<'a> Request<'a> {
    pub(super) fn read(columns: &'a Columns, input: Input<'a>) -> Result<Self, TransformError> {
        let mut request = Self {
            columns,
            input,
            rows: 0,
            values: Vec::new(),
            is_supplied: false,
            warnings: Vec::new(),
        };
        match input {
            Input::Arrow(rows) => {
                let found = columns.convert(rows, &Vec::from_iter(&columns.read))?;
                let values = |found: Option<_>| found.map_or(Values::Absent, Values::Whole);
                request.values = found.into_iter().map(values).collect();
                request.rows = rows.num_rows();
            }
            Input::Json(text) => request.read_json(text)?,
        }
        Ok(request)
    }

    fn read_json(&mut self, text: &[u8]) -> Result<(), TransformError> {
        let Columns { all, read, .. } = self.columns;
        let mut is_given = vec![false; all.fields().len()];
        // For the columns that every row must have: which rows do.
        let mut masks: Vec<Option<Vec<bool>>> = vec![None; all.fields().len()];
        for column in read.iter().filter(|c| c.origin != Origin::Producer) {
            masks[column.place] = Some(Vec::new());
        }
        let decoded = json_noting(text, all, |row, place| {
            is_given[place] = true;
            if let Some(mask) = &mut masks[place] {
                mask.resize(row, false);
                mask.push(true);
            }
        });
        let decoded = decoded.map_err(undecodable)?;
        if let Some(first) = decoded.rejected.first() {
            return Err(misfit(first, None));
        }
        self.rows = decoded.batch.num_rows();
        for column in read {
            let array = decoded.batch.column(column.place).clone();
            let mut mask = masks[column.place].take();
            mask.iter_mut()
                .for_each(|mask| mask.resize(self.rows, false));
            self.values.push(match mask {
                Some(mask) if mask.contains(&false) => Values::Partial(array, mask.into()),
                _ => Values::Whole(array),
            });
        }
        for field in decoded.unknown_fields.keys() {
            let left_out = (all.fields().iter().zip(&is_given))
                .filter_map(|(column, &is_given)| (!is_given).then_some(column.name().as_str()));
            self.warnings.extend(closest(field, left_out).map(|near| {
                format!("the field {field:?} is no column, and is ignored; did you mean `{near}`?")
            }));
        }
        Ok(())
    }

    pub fn input(&self) -> Input<'a> {
        self.input
    }

    /// What the caller should hear of, such as a field whose name seems misspelt. Call it after
    /// [`supply`](Self::supply).
    pub fn take_warnings(&mut self) -> Vec<String> {
        for (column, values) in self.columns.read.iter().zip(&self.values) {
            if let Values::Whole(array) | Values::Partial(array, _) = values {
                self.warnings.extend(altered_ids(column, array));
            }
            if matches!(values, Values::Partial(_, mask) if mask.true_count() == 0)
                && column.origin == Origin::Unknown
                && !self.is_supplied
                && !column.is_warned_of.swap(true, Ordering::Relaxed)
            {
                self.warnings.push(format!(
                    "no row has `{}`, so it is null. If it is a derived column, these are not the \
                     features of training: pass features=URL to have it fetched. If it is an \
                     optional field, give it as null to avoid this warning, which is not repeated",
                    column.name()
                ));
            }
        }
        std::mem::take(&mut self.warnings)
    }

    /// The derived columns to ask a deriver for, or `None` if no row lacks one. The list is empty,
    /// which asks for all, if the schema does not say which columns are derived.
    pub fn wanted(&self) -> Option<Vec<String>> {
        let lacking = Vec::from_iter(self.lacking().map(|at| &self.columns.read[at]));
        let is_unsure = (lacking.iter()).any(|column| column.origin == Origin::Unknown);
        let names = lacking.iter().map(|column| column.name().to_owned());
        (!lacking.is_empty() && self.rows > 0).then(|| names.filter(|_| !is_unsure).collect())
    }

    /// Fills in the derived columns that rows lack, from a deriver's reply.
    pub fn supply(&mut self, derived: &RecordBatch) -> Result<(), TransformError> {
        if derived.num_rows() != self.rows {
            let (asked, given) = (self.rows, derived.num_rows());
            let problem = format!("derived columns came for {given} rows, not {asked}");
            return Err(TransformError::Input(problem));
        }
        let columns = self.columns;
        self.is_supplied = true;
        for at in Vec::from_iter(self.lacking()) {
            let column = &columns.read[at];
            let Some((place, field)) = derived.schema_ref().column_with_name(column.name()) else {
                continue;
            };
            if let (Some(trained), Some(served)) = (generation(&column.field), generation(field))
                && trained != served
            {
                self.warnings.push(format!(
                    "the derived column `{}` has been rebuilt since this job was bound, and may mean \
                     something else; serve a checkpoint that was trained since",
                    column.name()
                ));
            }
            let converted = columns.convert(&derived.project(&[place])?, &[column])?;
            let Some(Some(fetched)) = converted.into_iter().next() else {
                continue;
            };
            self.values[at] = Values::Whole(match &self.values[at] {
                Values::Partial(own, mask) if mask.true_count() > 0 => {
                    let fetched = cast_strictly(&fetched, own.data_type())?;
                    arrow_select::zip::zip(mask, own, &fetched)?
                }
                _ => fetched,
            });
        }
        Ok(())
    }

    /// Whether a row still lacks a column of the derived section `name`.
    pub fn lacks_section(&self, name: &str) -> bool {
        let rest = |at: usize| self.columns.read[at].name().strip_prefix(name);
        (self.lacking().filter_map(rest)).any(|rest| rest.starts_with('.'))
    }

    /// The places, among the columns that the job reads, of those that a deriver may give.
    fn lacking(&self) -> impl Iterator<Item = usize> {
        (0..self.values.len()).filter(|&at| {
            let origin = self.columns.read[at].origin;
            matches!(origin, Origin::Derived | Origin::Unknown)
                && !matches!(self.values[at], Values::Whole(_))
        })
    }

    pub(super) fn into_block(self) -> Result<RecordBatch, TransformError> {
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for (column, values) in self.columns.read.iter().zip(self.values) {
            let array = match values {
                Values::Whole(array) => array,
                Values::Partial(array, _) if column.origin == Origin::Unknown => array,
                Values::Partial(_, mask) => {
                    let row = mask.values().iter().take_while(|&has| has).count();
                    return Err(missing(&format!("row {row} has"), column));
                }
                Values::Absent if self.rows == 0 => {
                    arrow_array::new_empty_array(column.field.data_type())
                }
                Values::Absent => return Err(missing("the rows have", column)),
            };
            fields.push(match array.data_type() == column.field.data_type() {
                true => column.field.clone(),
                false => Arc::new(Field::new(column.name(), array.data_type().clone(), true)),
            });
            arrays.push(array);
        }
        batch(Arc::new(Schema::new(fields)), arrays, self.rows)
    }
}

/// Warns once of strings such as `123.0`, which miss the embedding of `123`.
fn altered_ids(column: &ReadColumn, array: &ArrayRef) -> Option<String> {
    if !column.watches_ids.load(Ordering::Relaxed) {
        return None;
    }
    let mut notes = StringNotes::default();
    notes.look_at_ids(column.name(), array);
    let note = notes.for_senders().next()?;
    (column.watches_ids.swap(false, Ordering::Relaxed)).then_some(note)
}

fn missing(subject: &str, column: &ReadColumn) -> TransformError {
    let remedy = match column.origin {
        Origin::Producer => "",
        Origin::System => "; only the table sets it by itself, so give each row a value",
        Origin::Derived => {
            "; it is a derived column, so pass features=URL, with the address of `headrace serve` or \
             `headrace derive`, to have it fetched"
        }
        Origin::Unknown => "; if it is a derived column, pass features=URL to have it fetched",
    };
    let name = column.name();
    TransformError::Input(format!(
        "{subject} no column `{name}`, which the job reads{remedy}"
    ))
}
