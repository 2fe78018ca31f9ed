//! Takes the values of [flattened](super::flatten) columns out of a batch.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use arrow_array::{
    Array, ArrayRef, DictionaryArray, ListArray, RecordBatch, StringArray, StructArray,
    UInt32Array, new_empty_array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_cast::cast;
use arrow_schema::{ArrowError, DataType, Field};
use arrow_select::take::take;
use foldhash::HashMap;

use super::flatten::{Leaf, Step, item_type, map_values};
use crate::names::Names;

type Extracted = Result<ArrayRef, ArrowError>;

/// For each map, by its name, the keys that the table has columns for.
pub(super) struct WantedKeys(HashMap<String, (Vec<String>, Names)>);

impl WantedKeys {
    pub(super) fn of<'a>(leaves: impl Iterator<Item = &'a Leaf>) -> Self {
        let mut maps = HashMap::<String, Vec<String>>::default();
        for step in leaves.flat_map(|leaf| &leaf.path) {
            if let Step::Entry { map, key } = step {
                maps.entry(map.clone()).or_default().push(key.clone());
            }
        }
        let named = maps.into_iter().map(|(map, mut keys)| {
            keys.sort_unstable();
            keys.dedup();
            let names = Names::new(&keys);
            (map, (keys, names))
        });
        Self(named.collect())
    }
}

pub(super) struct Extractor<'a> {
    batch: &'a RecordBatch,
    wanted: &'a WantedKeys,
    /// For each map that has been searched, and each wanted key: the rows that have it, each with
    /// the place of its entry. One search serves all of a map's columns.
    found: HashMap<&'a str, Vec<Vec<(u32, u32)>>>,
}

impl<'a> Extractor<'a> {
    pub(super) fn new(batch: &'a RecordBatch, wanted: &'a WantedKeys) -> Self {
        Self {
            batch,
            wanted,
            found: HashMap::default(),
        }
    }

    /// A leaf's values. Any kind of list comes out as a `List`.
    pub(super) fn extract(&mut self, leaf: &'a Leaf) -> Extracted {
        let mut array = self.batch.column(leaf.root).clone();
        for step in &leaf.path {
            let is_of_whole_list = matches!(step, Step::Entry { .. })
                && map_values(array.data_type()).is_some_and(|(_, in_list)| !in_list);
            array = match as_list(&array)?.filter(|_| !is_of_whole_list) {
                Some(lists) => with_items(&lists, self.take_step(lists.values(), step)?)?,
                None => self.take_step(&array, step)?,
            };
        }
        Ok(as_list(&array)?.map_or(array, |lists| Arc::new(lists)))
    }

    fn take_step(&mut self, array: &ArrayRef, step: &'a Step) -> Extracted {
        match step {
            Step::Field(index) => struct_field(array, *index),
            Step::Entry { map, key } => self.entry(array, map, key),
            Step::FieldNames => dict_lists(array.as_struct(), None),
            Step::FieldValues(data_type) => dict_lists(array.as_struct(), Some(data_type)),
            Step::Uuid => {
                let text = |bytes| Some(uuid::Uuid::from_slice(bytes).ok()?.to_string());
                let ids = array.as_fixed_size_binary().iter();
                Ok(Arc::new(StringArray::from_iter(ids.map(|id| text(id?)))))
            }
        }
    }

    fn entry(&mut self, maps: &ArrayRef, map: &'a str, key: &str) -> Extracted {
        let maps = as_list(maps)?.expect("a map is a list of entries");
        let (keys, names) = &self.wanted.0[map];
        if !self.found.contains_key(map) {
            self.found.insert(map, search(&maps, keys, names)?);
        }
        let wanted = keys.binary_search_by(|wanted| wanted.as_str().cmp(key));
        let mut places = vec![None; maps.len()];
        for &(row, place) in &self.found[map][wanted.expect("every key of a leaf is wanted")] {
            places[row as usize] = Some(place);
        }
        take(
            maps.values().as_struct().column(1),
            &UInt32Array::from(places),
            None,
        )
    }
}

/// Finds `wanted` keys in any letter case. Of two entries for one key the later counts, unless only
/// the earlier is spelled exactly so.
fn search(
    maps: &ListArray,
    wanted: &[String],
    names: &Names,
) -> Result<Vec<Vec<(u32, u32)>>, ArrowError> {
    // As views, the keys of a dictionary are not copied for each of their uses.
    let keys = cast(&struct_field(maps.values(), 0)?, &DataType::Utf8View)?;
    let keys = keys.as_string_view();
    let longest = wanted.iter().map(String::len).max().unwrap_or(0);
    let mut found = vec![Vec::<(u32, u32)>::new(); wanted.len()];
    for row in (0..maps.len()).filter(|&row| maps.is_valid(row)) {
        let places = maps.offsets()[row] as usize..maps.offsets()[row + 1] as usize;
        for place in places.filter(|&place| keys.is_valid(place)) {
            let key = Some(keys.value(place)).filter(|key| key.len() <= longest);
            let Some(slot) = key.and_then(|key| names.find(key)) else {
                continue;
            };
            let is_first = found[slot]
                .last()
                .is_none_or(|&(last, _)| last as usize != row);
            if is_first || key == Some(&wanted[slot]) {
                found[slot].push((row as u32, place as u32));
            }
        }
    }
    Ok(found)
}

/// For each struct, a list of its fields that are not null: their values as `values_as`, or
/// without that their names.
fn dict_lists(dicts: &StructArray, values_as: Option<&DataType>) -> Extracted {
    let nulls = Vec::from_iter(dicts.columns().iter().map(|field| field.logical_nulls()));
    let (mut picks, mut offsets) = (Vec::new(), vec![0]);
    for row in 0..dicts.len() {
        let is_given = |&field: &usize| {
            dicts.is_valid(row)
                && nulls[field]
                    .as_ref()
                    .is_none_or(|nulls| nulls.is_valid(row))
        };
        picks.extend((0..nulls.len()).filter(is_given).map(|field| (field, row)));
        let end = i32::try_from(picks.len());
        offsets.push(end.map_err(|_| ArrowError::OffsetOverflowError(picks.len()))?);
    }
    let items: ArrayRef = match values_as {
        Some(data_type) if picks.is_empty() => new_empty_array(data_type),
        Some(data_type) => {
            let fields = dicts.columns().iter().map(|field| cast(field, data_type));
            let fields = fields.collect::<Result<Vec<_>, _>>()?;
            let fields = Vec::from_iter(fields.iter().map(AsRef::as_ref));
            arrow_select::interleave::interleave(&fields, &picks)?
        }
        None => Arc::new(DictionaryArray::<UInt32Type>::try_new(
            picks.iter().map(|&(field, _)| field as u32).collect(),
            Arc::new(StringArray::from(dicts.column_names())),
        )?),
    };
    list_of(items, OffsetBuffer::new(offsets.into()), dicts.nulls())
}

/// `array` as a `ListArray` that holds only its own items, or `None` if it is neither a list nor a
/// map. A slice of a long array otherwise still holds the items of all the other rows.
fn as_list(array: &ArrayRef) -> Result<Option<ListArray>, ArrowError> {
    let lists = match (array.as_map_opt(), item_type(array.data_type())) {
        (Some(maps), _) => list_of(
            Arc::new(maps.entries().clone()),
            maps.offsets().clone(),
            maps.nulls(),
        )?,
        (_, Some(_)) if array.as_list_opt::<i32>().is_some() => array.clone(),
        (_, Some(item)) => cast(array, &DataType::new_list(item.clone(), true))?,
        (None, None) => return Ok(None),
    };
    let (field, offsets, items, nulls) = lists.as_list::<i32>().clone().into_parts();
    let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    let offsets = match first {
        0 => offsets,
        _ => OffsetBuffer::from_lengths(offsets.lengths()),
    };
    ListArray::try_new(field, offsets, items.slice(first, last - first), nulls).map(Some)
}

fn with_items(lists: &ListArray, items: ArrayRef) -> Extracted {
    list_of(items, lists.offsets().clone(), lists.nulls())
}

fn list_of(items: ArrayRef, offsets: OffsetBuffer<i32>, nulls: Option<&NullBuffer>) -> Extracted {
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(
        field,
        offsets,
        items,
        nulls.cloned(),
    )?))
}

/// A field of a struct, null wherever the struct is.
fn struct_field(array: &ArrayRef, index: usize) -> Extracted {
    let field = array.as_struct().column(index);
    let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
        return Ok(field.clone());
    };
    let rows = UInt32Array::new(
        (0..array.len() as u32).collect(),
        Some(NullBuffer::clone(nulls)),
    );
    take(field, &rows, None)
}
