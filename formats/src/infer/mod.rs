//! Drafts a table's columns from a sample: each one's type, what it seems to be for, and why.
//!
//! Every format hands its values to the same `Evidence`, so the same data gives the same draft
//! however it was saved. A type that a file declares is kept unless the values say more.
//!
//! | Module | Does |
//! |---|---|
//! | `sample`, `delimited`, `json`, `arrow` | Take the values out of a sample's parts |
//! | `form`, `tally` | Sort each value by its form, and count the forms |
//! | `hints` | Says what a column's name suggests |
//! | `evidence` | Tells lists from single values |
//! | `verdict`, `numbers`, `stamps` | Choose the type and the meaning |

mod arrow;
mod column;
mod delimited;
mod evidence;
mod form;
mod hints;
mod json;
mod numbers;
mod sample;
mod stamps;
mod tally;
mod verdict;

use std::io::Read;

use arrow_schema::Fields;

use crate::json::is_json;
use crate::types::ColumnType;
use crate::window::Window;
use crate::{DecodeError, Options};
pub use column::{DraftedColumn, Meaning};
pub use sample::{Draft, SAMPLE_BYTES, Sample};

impl Sample {
    /// Reads about `bytes` of decompressed JSON or delimited text. Messages call it `part`, which
    /// is empty if the sample is one file.
    pub fn see_text(
        &mut self,
        source: Box<dyn Read + Send>,
        part: &str,
        bytes: usize,
    ) -> Result<(), DecodeError> {
        let mut window = Window::new(source, self.options.encoding.as_deref())?;
        match is_json(window.ahead()?) {
            true => self.see_json(window, part, bytes),
            false => self.see_delimited(window, part, bytes),
        }
    }
}

/// A [`Draft`] without its reasons.
#[derive(Debug, Default)]
pub struct Inferred {
    pub columns: Vec<(String, ColumnType)>,
    /// The sample's columns that no table can hold, each with the reason.
    pub left_out: Vec<(String, String)>,
    /// Whether the columns' names are made up, since the sample has no header.
    pub names_made_up: bool,
}

impl From<Draft> for Inferred {
    fn from(draft: Draft) -> Self {
        let columns = draft.columns.into_iter();
        Self {
            columns: columns.map(|column| (column.name, column.ty)).collect(),
            left_out: draft.left_out,
            names_made_up: draft.names_made_up,
        }
    }
}

/// Proposes columns for JSON or delimited text. `source` must already be decompressed.
pub fn infer_text(
    source: Box<dyn Read + Send>,
    options: &Options,
) -> Result<Inferred, DecodeError> {
    let mut sample = Sample::new(options);
    sample.see_text(source, "", SAMPLE_BYTES)?;
    Ok(sample.draft().into())
}

/// Proposes columns for Arrow data from its types alone, with structs flattened to dotted names.
pub fn infer_arrow(fields: &Fields) -> Result<Inferred, DecodeError> {
    let mut sample = Sample::new(Options::default());
    sample.see_fields(fields)?;
    Ok(sample.draft().into())
}
