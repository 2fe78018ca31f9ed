//! Works out a table's columns from a sample file.

use std::sync::Arc;

use arrow_schema::{Field, Schema};

use super::batch::BatchSize;
use super::content::Content;
use super::reader::{FileReader, declared_fields};
use super::{FileError, Source};
use crate::decode::{DecodeError, Inferred, Options, infer_arrow, infer_text};

/// Blocks while it reads the sample.
pub fn infer_columns(sample: &Source, options: &Options) -> Result<Inferred, FileError> {
    let content = Content::open(sample, None)?;
    let Some(fields) = declared_fields(&content)? else {
        return Ok(infer_text(content.decompressed()?, options)?);
    };
    let mut inferred = infer_arrow(&fields)?;
    // Older writers store text as plain bytes, so only the values tell text from binary.
    while let Some((column, reason)) = first_misfit(&content, &inferred, options)? {
        inferred.columns.retain(|(name, _)| *name != column);
        inferred.left_out.push((column, reason));
    }
    Ok(inferred)
}

/// A column that rejects one of the file's first rows, and why.
fn first_misfit(
    content: &Content,
    inferred: &Inferred,
    options: &Options,
) -> Result<Option<(String, String)>, DecodeError> {
    if inferred.columns.is_empty() {
        return Ok(None);
    }
    let fields = inferred
        .columns
        .iter()
        .map(|(name, ty)| Field::new(name, ty.to_arrow(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let size = BatchSize {
        rows: 8_192,
        bytes: 8 << 20,
    };
    let first = FileReader::new(content.clone(), &schema, options, size)?.next_batch()?;
    let mut rejected = first.into_iter().flat_map(|decoded| decoded.rejected);
    Ok(rejected.find_map(|row| Some((row.column?, row.reason))))
}
