//! Decides which part of an Arrow input each of the table's columns comes from.

use arrow_schema::{DataType, Fields, SchemaRef};
use foldhash::HashSet;

use super::convert::check_types;
use super::flatten::{Flattened, Leaf, item_type};
use crate::error::{Malformed, TooLarge};
use crate::names::Names;
use crate::{DecodeError, MAX_COLUMNS};

/// The source of each column of `schema`, and the names of the input's columns that are not read.
pub(super) fn match_columns(
    input: &Fields,
    schema: &SchemaRef,
) -> Result<(Vec<Option<Leaf>>, Vec<String>), DecodeError> {
    let table_names = Names::of(schema);
    let is_list = |column: usize| item_type(schema.field(column).data_type()).is_some();
    let flattened = Flattened::of(input, &|name| table_names.find(name).is_some_and(is_list));
    let count = flattened.leaves.len();
    if count > MAX_COLUMNS {
        return Err(TooLarge::Columns { count }.into());
    }
    let names = Vec::from_iter(flattened.leaves.iter().map(|leaf| &leaf.name));
    let mut sources: Vec<Option<Leaf>> = vec![None; schema.fields().len()];
    let mut unknown = Vec::new();
    for (leaf, target) in flattened.leaves.iter().zip(table_names.assign(&names)?) {
        match target {
            Some(column) => sources[column] = Some(leaf.clone()),
            None => unknown.push(leaf.name.clone()),
        }
    }
    for (source, field) in sources.iter_mut().zip(schema.fields()) {
        let check = |leaf: &Leaf| check_types(&leaf.data_type, field);
        // If `m.value` is not a list, it is the entry of that name.
        if source.as_ref().is_none_or(|leaf| check(leaf).is_err()) {
            let entry = flattened.in_maps(field.name());
            let is_plain_list = |leaf: &Leaf| item_type(input[leaf.root].data_type()).is_some();
            let entry = entry.filter(|entry| match source {
                Some(list) => !is_plain_list(list) && item_type(field.data_type()).is_none(),
                None => !is_plain_list(entry) || check(entry).is_ok(),
            });
            *source = entry.or(source.take());
        }
        source.as_ref().map(check).transpose()?;
    }
    // A struct is read as its dotted fields, so a table column with the struct's own name would
    // silently stay null. Refuse that instead.
    for field in input {
        let column = table_names.find(field.name());
        if let Some(column) = column.filter(|&column| sources[column].is_none()) {
            check_types(field.data_type(), schema.field(column))
                .map_err(|error| with_advice_on_maps(error, field.data_type()))?;
        }
    }
    if !unknown.is_empty() && sources.iter().all(Option::is_none) {
        let (columns, table) = (unknown, schema.clone());
        return Err(Malformed::ForeignColumns { columns, table }.into());
    }
    // A map that is read in one way is not unknown in the other.
    let maps_read = HashSet::from_iter(sources.iter().flatten().filter_map(Leaf::map_read));
    unknown.retain(|name| {
        !name
            .match_indices('.')
            .any(|(dot, _)| maps_read.contains(&name[..dot]))
    });
    Ok((sources, unknown))
}

fn with_advice_on_maps(error: DecodeError, input: &DataType) -> DecodeError {
    match (error, input) {
        (DecodeError::Column { column, reason }, DataType::Map(..)) => DecodeError::Column {
            reason: format!(
                "{reason}. A map is read as the lists \"{column}.key\" and \"{column}.value\", or \
                 one entry as \"{column}.NAME\""
            ),
            column,
        },
        (error, _) => error,
    }
}
