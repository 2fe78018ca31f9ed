//! Flattens structs into columns with dotted names, and lists of structs into one list per field,
//! just as nested JSON is read.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, UInt32Array};
use arrow_buffer::NullBuffer;
use arrow_schema::{ArrowError, DataType, Field, Fields};

/// A flattened column: its name and type, and how to reach it.
#[derive(Debug, Clone)]
pub(crate) struct Leaf {
    pub(crate) name: String,
    pub(crate) data_type: DataType,
    /// Its top-level column.
    pub(crate) root: usize,
    /// The field to take from each struct on the way down.
    path: Vec<usize>,
}

pub(crate) fn leaves(fields: &Fields) -> Vec<Leaf> {
    let mut leaves = Vec::new();
    for (root, field) in fields.iter().enumerate() {
        let data_type = field.data_type().clone();
        descend(
            Leaf {
                name: field.name().clone(),
                data_type,
                root,
                path: Vec::new(),
            },
            &mut leaves,
        );
    }
    leaves
}

fn descend(leaf: Leaf, leaves: &mut Vec<Leaf>) {
    let (fields, in_list) = match (&leaf.data_type, item_type(&leaf.data_type)) {
        (DataType::Struct(fields), _) => (fields, false),
        (_, Some(DataType::Struct(fields))) => (fields, true),
        _ => return leaves.push(leaf),
    };
    for (index, field) in fields.iter().enumerate() {
        let data_type = field.data_type().clone();
        let inner = Leaf {
            name: format!("{}.{}", leaf.name, field.name()),
            data_type: if in_list {
                DataType::new_list(data_type, true)
            } else {
                data_type
            },
            root: leaf.root,
            path: [&leaf.path[..], &[index]].concat(),
        };
        descend(inner, leaves);
    }
}

/// The type of a list's items.
pub(crate) fn item_type(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Some(item.data_type())
        }
        _ => None,
    }
}

/// A type in a few words, as a plural. Arrow's own names for nested types fill a screen.
pub(crate) fn describe(data_type: &DataType) -> String {
    match (data_type, item_type(data_type)) {
        (_, Some(item)) => format!("lists of {}", describe(item)),
        (DataType::Map(..), _) => "maps".into(),
        (DataType::Struct(_), _) => "structs".into(),
        (DataType::Union(..), _) => "unions".into(),
        (DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View, _) => "strings".into(),
        (other, _) => format!("{other} values"),
    }
}

impl Leaf {
    /// This leaf's values within its top-level column. Any kind of list comes out as a `List`.
    pub(super) fn extract(&self, root: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        let mut array = root.clone();
        for &index in &self.path {
            array = match as_list(&array)? {
                Some(lists) => with_items(&lists, struct_field(lists.values(), index)?)?,
                None => struct_field(&array, index)?,
            };
        }
        Ok(as_list(&array)?.map_or(array, |lists| Arc::new(lists)))
    }
}

/// `array` as a `ListArray` that holds only its own items, or `None` if it is not a list. A slice
/// of a long array otherwise still holds the items of all the other rows.
fn as_list(array: &ArrayRef) -> Result<Option<ListArray>, ArrowError> {
    let Some(item) = item_type(array.data_type()) else {
        return Ok(None);
    };
    let lists = match array.as_list_opt::<i32>() {
        Some(lists) => lists.clone(),
        None => arrow_cast::cast(array, &DataType::new_list(item.clone(), true))?
            .as_list()
            .clone(),
    };
    let (field, offsets, items, nulls) = lists.into_parts();
    let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    let offsets = match first {
        0 => offsets,
        _ => arrow_buffer::OffsetBuffer::from_lengths(offsets.lengths()),
    };
    ListArray::try_new(field, offsets, items.slice(first, last - first), nulls).map(Some)
}

pub(super) fn with_items(lists: &ListArray, items: ArrayRef) -> Result<ArrayRef, ArrowError> {
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(
        field,
        lists.offsets().clone(),
        items,
        lists.nulls().cloned(),
    )?))
}

/// A field of a struct, null wherever the struct is.
fn struct_field(array: &ArrayRef, index: usize) -> Result<ArrayRef, ArrowError> {
    let field = array.as_struct().column(index);
    let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
        return Ok(field.clone());
    };
    let rows = UInt32Array::new(
        (0..array.len() as u32).collect(),
        Some(NullBuffer::clone(nulls)),
    );
    arrow_select::take::take(field, &rows, None)
}
