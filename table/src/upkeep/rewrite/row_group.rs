//! Copies one row group into a new file, less its erased rows and with its new values.
//!
//! A chunk that keeps all its values is only decrypted and encrypted again, so its values cannot
//! change. Any other is encoded afresh, with a dictionary of just the values that are left.

use std::collections::BTreeMap;

use arrow_array::{ArrayRef, BooleanArray};
use arrow_select::filter::filter;
use rayon::prelude::*;

use super::destination::Destination;
use super::edit::NewValues;
use super::joiner::concatenated;
use crate::encoding::is_string_dictionary;
use crate::file::{ChunkPlace, RowGroup};
use crate::whole_file::{FilePart, StoredRowGroup};
use crate::{Block, BlockId, Column, RangeSet, Result, Span, TableError};

/// `span`, which `source` holds, as row group `row_group` of `destination`. `new` has an item for
/// each block, or none at all.
pub(super) fn copy(
    source: &FilePart,
    span: &Span,
    holes: &BTreeMap<BlockId, RangeSet>,
    new: &[NewValues],
    (destination, row_group): (&Destination, u16),
) -> Result<RowGroup> {
    let (old, kept) = (source.row_group(span)?, kept_rows(span, holes));
    let copy = |&(place, column): &(ChunkPlace, &Column)| {
        let changed = with_new_values(&old, span, new, column)?;
        if changed.is_none()
            && kept.is_none()
            && let Some(chunk) = old.reseal(column, &destination.key.cipher, place)?
        {
            return Ok(chunk);
        }
        let values = changed.map_or_else(|| old.decode(column), Ok)?;
        let values = match &kept {
            Some(kept) => filter(&values, kept).map_err(TableError::cannot_encode)?,
            None => values,
        };
        destination.seal(&values, column, place)
    };
    let columns = Vec::from_iter(destination.places(row_group));
    let chunks = match kept.is_none() && new.iter().all(Vec::is_empty) {
        true => columns.iter().map(copy).collect::<Result<_>>()?,
        false => columns.par_iter().map(copy).collect::<Result<_>>()?,
    };
    let lost = |block: &Block| holes.get(&block.id).map_or(0, |rows| rows.len() as u32);
    let block_rows = span.blocks().iter().map(|b| b.stored_rows() - lost(b));
    Ok(RowGroup {
        block_rows: block_rows.collect(),
        chunks,
    })
}

/// Which of the span's stored rows stay, or `None` if all do.
fn kept_rows(span: &Span, holes: &BTreeMap<BlockId, RangeSet>) -> Option<BooleanArray> {
    holes.range(span.ids()).next()?;
    let kept = span.blocks().iter().flat_map(|block| {
        let (holes, first) = (holes.get(&block.id), block.first.0);
        (block.positions()).map(move |at| holes.is_none_or(|holes| !holes.contains(at.0 - first)))
    });
    Some(BooleanArray::from(Vec::from_iter(kept)))
}

/// The whole of `column`, if any block has new values for it. The other blocks keep theirs.
fn with_new_values(
    old: &StoredRowGroup,
    span: &Span,
    new: &[NewValues],
    column: &Column,
) -> Result<Option<ArrayRef>> {
    let blocks = span.row_ranges().zip(new).map(|((_, rows), new)| {
        let given = new.iter().find(|(id, _)| *id == column.id);
        (rows, given.map(|(_, values)| values))
    });
    let blocks = Vec::from_iter(blocks.filter(|(rows, _)| !rows.is_empty()));
    let given = Vec::from_iter(blocks.iter().filter_map(|(_, values)| values.cloned()));
    if given.is_empty() {
        return Ok(None);
    }
    let is_whole = given.len() == blocks.len();
    // Histories of strings can be many times larger as plain arrays.
    if is_whole && given.iter().all(|new| is_string_dictionary(new, column.ty)) {
        return (concatenated(&given).map(Some)).map_err(TableError::cannot_encode);
    }
    let plain = |values: &ArrayRef| column.ty.plain(values).map_err(TableError::cannot_encode);
    let parts: Result<Vec<_>> = match is_whole {
        true => given.iter().map(plain).collect(),
        false => {
            let stored = plain(&old.decode(column)?)?;
            let parts = blocks.iter().map(|(rows, values)| match values {
                Some(values) => plain(values),
                None => Ok(stored.slice(rows.start, rows.len())),
            });
            parts.collect()
        }
    };
    (concatenated(&parts?).map(Some)).map_err(TableError::cannot_encode)
}
