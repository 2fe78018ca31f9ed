//! Converts one Arrow column to the type of a table's column, by the same rules as text.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray};
use arrow_schema::{ArrowError, DataType, Field};

use super::cells::{Cells, Family};
use super::flatten::{describe, item_type};
use crate::column::Column;
use crate::value::{Cell, Misfit, Spelling};
use crate::{DecodeError, MAX_LIST_ITEMS};

/// Converts one column. A value that does not fit becomes null, and its row is blamed.
pub(super) fn convert(
    input: &ArrayRef,
    field: &Field,
    spelling: &Spelling,
    mut blame: impl FnMut(usize, Misfit, &str),
) -> Result<ArrayRef, DecodeError> {
    let has_float_ids = spelling.has_float_ids(field.name());
    let (Some(lists), DataType::List(item)) = (input.as_list_opt::<i32>(), field.data_type())
    else {
        return convert_cells(input, field, spelling, has_float_ids, blame);
    };
    overlong_lists(input).for_each(|row| blame(row, Misfit::TooManyItems, ""));
    let items = convert_cells(
        lists.values(),
        item,
        spelling,
        has_float_ids,
        |item, misfit, value| {
            let row = lists
                .offsets()
                .partition_point(|&offset| offset as usize <= item)
                - 1;
            if lists.is_valid(row) {
                blame(row, misfit, value);
            }
        },
    )?;
    let lists = ListArray::try_new(
        item.clone(),
        lists.offsets().clone(),
        items,
        lists.nulls().cloned(),
    );
    Ok(Arc::new(lists.map_err(|error| unreadable(field, &error))?))
}

fn convert_cells(
    input: &ArrayRef,
    field: &Field,
    spelling: &Spelling,
    has_float_ids: bool,
    mut blame: impl FnMut(usize, Misfit, &str),
) -> Result<ArrayRef, DecodeError> {
    let keeps_text = !has_float_ids && spelling.null.is_none();
    if input.data_type() == field.data_type() && (keeps_text || !input.data_type().is_string()) {
        return Ok(input.clone());
    }
    let cells = Cells::of(input).map_err(|error| unreadable(field, &error))?;
    if let (Cells::Text(strings), DataType::Utf8, true) = (&cells, field.data_type(), keeps_text) {
        return Ok(Arc::new(strings.clone()));
    }
    let mut column = Column::new(field)?.with_float_ids(has_float_ids);
    for row in 0..input.len() {
        let push = |cell: Cell| {
            column
                .push(cell, spelling)
                .map_err(|misfit| (misfit, cell.show()))
        };
        let cell = cells.get(row).map_err(|json| (Misfit::NotATime, json));
        if let Err((misfit, value)) = cell.and_then(push) {
            blame(row, misfit, &value.chars().take(80).collect::<String>());
            column.truncate(row);
            column.push_null();
        }
    }
    Ok(column.finish())
}

/// The rows whose lists have too many items.
pub(super) fn overlong_lists(input: &ArrayRef) -> impl Iterator<Item = usize> {
    let lists = input.as_list_opt::<i32>().into_iter();
    let lengths = lists.flat_map(|lists| lists.offsets().lengths().enumerate());
    lengths
        .filter_map(|(row, items)| (items > MAX_LIST_ITEMS && input.is_valid(row)).then_some(row))
}

/// Refuses a type none of whose values the column could take.
pub(super) fn check_types(input: &DataType, field: &Field) -> Result<(), DecodeError> {
    let family = match (item_type(input), item_type(field.data_type())) {
        (Some(_), None) => None,
        (input_item, _) => Family::of(input_item.unwrap_or(input)),
    };
    let fits = match (
        family,
        item_type(field.data_type()).unwrap_or(field.data_type()),
    ) {
        (None, _) => false,
        (Some(Family::Time), target) => matches!(target, DataType::Timestamp(..) | DataType::Utf8),
        (Some(Family::Bool), DataType::Timestamp(..)) => false,
        _ => true,
    };
    if fits {
        return Ok(());
    }
    Err(DecodeError::Column {
        column: field.name().clone(),
        reason: format!(
            "{} cannot be stored as {}; convert the column, or leave it out",
            describe(input),
            Column::new(field)?.type_name()
        ),
    })
}

pub(super) fn unreadable(field: &Field, error: &ArrowError) -> DecodeError {
    DecodeError::Column {
        column: field.name().clone(),
        reason: format!("cannot be read: {error}"),
    }
}
