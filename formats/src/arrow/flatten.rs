//! Flattens nested types into columns with dotted names, just as nested JSON is read: a struct
//! into its fields, a list of structs into one list per field, and a map `m` into the lists
//! `m.key` and `m.value`, or one of its entries into `m.NAME`.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields};
use foldhash::HashMap;

/// The metadata that marks a field of 16 bytes as a UUID.
pub const UUID_METADATA: (&str, &str) = ("ARROW:extension:name", "arrow.uuid");

/// A flattened column: its name and type, and how to reach it.
#[derive(Debug, Clone)]
pub(crate) struct Leaf {
    pub(crate) name: String,
    pub(crate) data_type: DataType,
    /// Its top-level column.
    pub(crate) root: usize,
    pub(super) path: Vec<Step>,
}

/// One step down from a top-level column. Below a list, it applies to the list's items.
#[derive(Debug, Clone)]
pub(super) enum Step {
    /// To a struct's field, or to a map's keys (0) or values (1).
    Field(usize),
    /// To the value that a map has for a key. `map` is the map's dotted name.
    Entry { map: String, key: String },
    /// From a struct to the names of its fields that are not null.
    FieldNames,
    /// From a struct to those fields' values, as this type.
    FieldValues(DataType),
    /// From UUIDs to their text.
    Uuid,
}

/// What some fields flatten to.
#[derive(Default)]
pub(super) struct Flattened {
    pub(super) leaves: Vec<Leaf>,
    /// Those that entries can be taken from, by their names in lower case.
    maps: HashMap<String, Leaf>,
}

/// Says whether the table has a list column of a name.
type HasList<'a> = &'a dyn Fn(&str) -> bool;

pub(crate) fn leaves(fields: &Fields) -> Vec<Leaf> {
    Flattened::of(fields, &|_| false).leaves
}

impl Flattened {
    pub(super) fn of(fields: &Fields, has_list: HasList) -> Self {
        let mut flattened = Self::default();
        for (root, field) in fields.iter().enumerate() {
            let column = Leaf {
                name: field.name().clone(),
                data_type: field.data_type().clone(),
                root,
                path: Vec::new(),
            };
            flattened.descend(column.with_uuids_as_text(field), has_list);
        }
        flattened
    }

    fn descend(&mut self, leaf: Leaf, has_list: HasList) {
        if map_values(&leaf.data_type).is_some() {
            self.maps.insert(leaf.name.to_lowercase(), leaf.clone());
        }
        let (fields, in_list) = match (&leaf.data_type, item_type(&leaf.data_type)) {
            (DataType::Struct(fields), _) => (fields, false),
            (_, Some(DataType::Struct(fields))) => (fields, true),
            (DataType::Map(entries, _), _) => match entries.data_type() {
                DataType::Struct(fields) if fields.len() == 2 => (fields, true),
                _ => return self.leaves.push(leaf),
            },
            _ => return self.leaves.push(leaf),
        };
        // pandas, Polars and pyarrow all turn a column of dicts into a struct of all their keys.
        let names = || fields.iter().map(|field| field.name().as_bytes());
        let is_dict = !in_list && has_list(&format!("{}.key", leaf.name)) && !is_one_entry(names());
        if is_dict {
            let values = common_type(fields);
            let lists = |item| DataType::new_list(item, true);
            self.leaves.extend([
                leaf.step("key", lists(DataType::Utf8), Step::FieldNames),
                leaf.step("value", lists(values.clone()), Step::FieldValues(values)),
            ]);
        }
        for (index, field) in fields.iter().enumerate() {
            let name = match leaf.data_type {
                // Writers have their own names for these two.
                DataType::Map(..) => ["key", "value"][index],
                _ if is_dict && is_one_entry([field.name().as_bytes()]) => continue,
                _ => field.name(),
            };
            self.descend(
                leaf.inner(name, field, in_list, Step::Field(index)),
                has_list,
            );
        }
    }

    /// The leaf of this name within an entry of a map. A key may have dots in it.
    pub(super) fn in_maps(&self, name: &str) -> Option<Leaf> {
        name.match_indices('.').find_map(|(dot, _)| {
            let map = self.maps.get(&name[..dot].to_lowercase())?;
            let (values, in_list) = map_values(&map.data_type)?;
            let rest = &name[dot + 1..];
            let mut ends = rest
                .match_indices('.')
                .map(|(end, _)| end)
                .chain([rest.len()]);
            ends.find_map(|end| {
                let (key, mut inner) = (&rest[..end], Self::default());
                let step = Step::Entry {
                    map: map.name.clone(),
                    key: key.into(),
                };
                inner.descend(map.inner(key, values, in_list, step), &|_| false);
                let is_named = |leaf: &&Leaf| leaf.name.to_lowercase() == name.to_lowercase();
                (inner.leaves.iter().find(is_named).cloned()).or_else(|| inner.in_maps(name))
            })
        })
    }
}

impl Leaf {
    fn step(&self, name: &str, data_type: DataType, step: Step) -> Self {
        Self {
            name: format!("{}.{name}", self.name),
            data_type,
            root: self.root,
            path: [&self.path[..], &[step]].concat(),
        }
    }

    fn inner(&self, name: &str, field: &Field, in_list: bool, step: Step) -> Self {
        let inner = self.step(name, field.data_type().clone(), step);
        let mut inner = inner.with_uuids_as_text(field);
        if in_list {
            inner.data_type = DataType::new_list(inner.data_type, true);
        }
        inner
    }

    /// `field` is the one that this leaf stands for.
    fn with_uuids_as_text(mut self, field: &Field) -> Self {
        let is_uuid = |field: &Field| {
            *field.data_type() == DataType::FixedSizeBinary(16)
                && field.extension_type_name() == Some(UUID_METADATA.1)
        };
        self.data_type = match item_field(field.data_type()) {
            Some(item) if is_uuid(item) => DataType::new_list(DataType::Utf8, true),
            None if is_uuid(field) => DataType::Utf8,
            _ => return self,
        };
        self.path.push(Step::Uuid);
        self
    }

    /// The name of the map that it is some part of, if it was reached by key or from a dict.
    pub(super) fn map_read(&self) -> Option<&str> {
        self.path.iter().find_map(|step| match step {
            Step::Entry { map, .. } => Some(map.as_str()),
            Step::FieldNames => self.name.strip_suffix(".key"),
            _ => None,
        })
    }
}

/// Whether an object with these members is one entry with its `key` and `value`, or some of
/// those, rather than a map that has them among its keys.
pub(crate) fn is_one_entry<'a>(names: impl IntoIterator<Item = &'a [u8]>) -> bool {
    let (mut has_key, mut has_value, mut has_others) = (false, false, false);
    for name in names {
        let (is_key, is_value) = (
            name.eq_ignore_ascii_case(b"key"),
            name.eq_ignore_ascii_case(b"value"),
        );
        has_key |= is_key;
        has_value |= is_value;
        has_others |= !is_key && !is_value;
    }
    (has_key && has_value) || ((has_key || has_value) && !has_others)
}

/// The field of a map's values, and whether it is a list of maps. Polars and BigQuery have no maps,
/// and write lists of `key` and `value` in their place.
pub(super) fn map_values(data_type: &DataType) -> Option<(&Field, bool)> {
    let entry = match (data_type, item_type(data_type)) {
        (DataType::Map(entry, _), _) => entry.data_type(),
        (_, Some(map @ DataType::Map(..))) => return Some((map_values(map)?.0, true)),
        (_, item) => item?,
    };
    let DataType::Struct(fields) = entry else {
        return None;
    };
    let [key, value] = &fields[..] else {
        return None;
    };
    let is_map = matches!(data_type, DataType::Map(..));
    (is_map || (key.name() == "key" && value.name() == "value")).then_some((value, false))
}

/// The type that holds the values of all `fields`. If there is none it is their struct, which no
/// column takes.
fn common_type(fields: &Fields) -> DataType {
    let types = fields.iter().map(|field| field.data_type());
    let types = Vec::from_iter(types.filter(|data_type| !data_type.is_null()));
    match types.first() {
        None => DataType::Null,
        Some(&first) if types.iter().all(|&other| other == first) => first.clone(),
        _ if types.iter().all(|ty| ty.is_signed_integer()) => DataType::Int64,
        // As float64, a float32 would no longer show that it has lost digits.
        _ if types
            .iter()
            .all(|ty| ty.is_integer() || **ty == DataType::Float32)
            && types.contains(&&DataType::Float32) =>
        {
            DataType::Float32
        }
        _ if types.iter().all(|ty| ty.is_integer() || ty.is_floating()) => DataType::Float64,
        _ => DataType::Struct(fields.clone()),
    }
}

fn item_field(data_type: &DataType) -> Option<&Arc<Field>> {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Some(item)
        }
        _ => None,
    }
}

/// The type of a list's items.
pub(crate) fn item_type(data_type: &DataType) -> Option<&DataType> {
    item_field(data_type).map(|item| item.data_type())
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
