//! Decodes a question's rows, exactly as the ingest service would.

use std::collections::HashMap;

use arrow_array::{Array, ArrayRef};
use arrow_ipc::reader::StreamReader;
use headrace_formats::{Decoded, Layout, Options, Room, arrow_ipc_within, json_within};
use headrace_table::Schema;

use super::question::{Encoding, Question, Refusal};

/// As many as a block has.
const MAX_ROWS: usize = 65_536;
const MAX_UNKNOWN_FIELDS: usize = 100;

pub(super) struct Request {
    pub rows: usize,
    /// The columns that were asked for, as plain arrays.
    pub columns: HashMap<String, ArrayRef>,
    pub unknown_fields: Vec<String>,
}

impl Request {
    /// Keeps the columns `keys` and `time`. A key that `schema`'s producers do not send is derived.
    pub fn decode(
        question: &Question,
        schema: &Schema,
        keys: &[&str],
        time: Option<&str>,
        room: Room,
    ) -> Result<Self, Refusal> {
        let (bytes, wanted) = (&question.rows, schema.to_arrow());
        let decoded = match question.encoding {
            Encoding::Json => {
                json_within(bytes, &wanted, &Options::default(), Layout::Sparse, room)
            }
            Encoding::Arrow => arrow_ipc_within(bytes.clone(), &wanted, Layout::Sparse, room),
        }?;
        check_rows(&decoded)?;
        let (rows, mut columns) = (decoded.batch.num_rows(), HashMap::new());
        for (column, array) in schema.columns.iter().zip(decoded.batch.columns()) {
            let is_key = keys.contains(&&*column.name);
            if is_key || time == Some(&column.name) {
                let array = column.ty.plain(array)?;
                if is_key && rows > 0 && array.null_count() == rows {
                    check_given(question, &column.name)?;
                }
                columns.insert(column.name.clone(), array);
            }
        }
        let unknown = decoded.unknown_fields.keys().take(MAX_UNKNOWN_FIELDS);
        Ok(Self {
            rows,
            columns,
            unknown_fields: (unknown.map(|name| name[..name.floor_char_boundary(200)].into()))
                .collect(),
        })
    }
}

/// An answer has a row for each row, so one that does not fit refuses them all.
fn check_rows(decoded: &Decoded) -> Result<(), Refusal> {
    if let Some(row) = decoded.rejected.first() {
        let column = row.column.as_ref().map(|name| format!(", column {name:?}"));
        let reason = &row.reason[..row.reason.floor_char_boundary(1_000)];
        let (line, column) = (row.line, column.unwrap_or_default());
        return Err(Refusal::Invalid(format!("row {line}{column}: {reason}")));
    }
    match decoded.batch.num_rows() {
        ..=MAX_ROWS => Ok(()),
        rows => Err(Refusal::TooLarge(format!(
            "the request has {rows} rows, and the limit is {MAX_ROWS}; send fewer at a time"
        ))),
    }
}

/// Arrow tells a null key from one that the caller forgot, which would give empty values in silence.
fn check_given(question: &Question, key: &str) -> Result<(), Refusal> {
    if question.encoding != Encoding::Arrow {
        return Ok(());
    }
    // Names match loosely, and a struct stands for its dotted fields.
    let letters = |name: &str| {
        name.to_lowercase()
            .replace(|c: char| !c.is_alphanumeric(), "")
    };
    let schema = StreamReader::try_new(&question.rows[..], None)?.schema();
    let gives = |field: &arrow_schema::FieldRef| match field.data_type().is_nested() {
        true => letters(key).starts_with(&letters(field.name())),
        false => letters(key) == letters(field.name()),
    };
    match schema.fields().iter().any(gives) {
        true => Ok(()),
        false => Err(Refusal::Invalid(format!(
            "the rows lack the column `{key}`, which is the key of a derived section; give it, as \
             null if there is none"
        ))),
    }
}
