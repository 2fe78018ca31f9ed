//! TensorFlow's `Example` and `SequenceExample`, as named lists of values.

use bytes::Bytes;
use prost::{Message, Oneof};

use crate::value::{Cell, EXACT_FLOAT32};

/// The two messages agree in their first field, so this reads either.
#[derive(Message)]
pub(super) struct Example {
    #[prost(message, optional, tag = 1)]
    features: Option<Map>,
    #[prost(message, optional, tag = 2)]
    feature_lists: Option<Map>,
}

/// A protobuf map, in the writer's order.
#[derive(Message)]
struct Map {
    #[prost(message, repeated, tag = 1)]
    entries: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    #[prost(bytes = "bytes", tag = 1)]
    name: Bytes,
    /// Left encoded, since the table may not want it.
    #[prost(bytes = "bytes", tag = 2)]
    value: Bytes,
}

#[derive(Message)]
struct FeatureList {
    #[prost(message, repeated, tag = 1)]
    steps: Vec<Feature>,
}

#[derive(Message)]
struct Feature {
    #[prost(oneof = "Values", tags = "1, 2, 3")]
    values: Option<Values>,
}

#[derive(Oneof)]
pub(super) enum Values {
    #[prost(message, tag = 1)]
    Bytes(BytesList),
    #[prost(message, tag = 2)]
    Floats(FloatList),
    #[prost(message, tag = 3)]
    Integers(Int64List),
}

#[derive(Message)]
pub(super) struct BytesList {
    #[prost(bytes = "bytes", repeated, tag = 1)]
    items: Vec<Bytes>,
}

#[derive(Message)]
pub(super) struct FloatList {
    #[prost(float, repeated, tag = 1)]
    items: Vec<f32>,
}

#[derive(Message)]
pub(super) struct Int64List {
    #[prost(int64, repeated, tag = 1)]
    items: Vec<i64>,
}

/// One of an example's features.
pub(super) struct Named<'a> {
    pub(super) name: &'a str,
    encoded: &'a Bytes,
    /// Whether it is one of a `SequenceExample`'s feature lists.
    pub(super) is_sequence: bool,
}

impl Example {
    /// `None` if `record` is some other message. Protobuf passes over fields that it does not
    /// know, so such a message may well decode, but to nothing.
    pub(super) fn parse(record: Bytes) -> Option<Self> {
        let is_empty = record.is_empty();
        let example = Self::decode(record).ok()?;
        let is_example = is_empty || example.features.is_some() || example.feature_lists.is_some();
        let has_names = example
            .entries()
            .all(|(entry, _)| str::from_utf8(&entry.name).is_ok());
        (is_example && has_names).then_some(example)
    }

    pub(super) fn features(&self) -> impl Iterator<Item = Named<'_>> {
        self.entries().map(|(entry, is_sequence)| Named {
            name: str::from_utf8(&entry.name).unwrap_or_default(),
            encoded: &entry.value,
            is_sequence,
        })
    }

    fn entries(&self) -> impl Iterator<Item = (&Entry, bool)> {
        let features = self.features.iter().flat_map(|map| &map.entries);
        let lists = self.feature_lists.iter().flat_map(|map| &map.entries);
        (features.map(|entry| (entry, false))).chain(lists.map(|entry| (entry, true)))
    }
}

impl Named<'_> {
    /// The values at each step, of which a plain feature has one. `None` if they are damaged.
    pub(super) fn steps(&self) -> Option<Vec<Option<Values>>> {
        let encoded = self.encoded.clone();
        Some(match self.is_sequence {
            true => Vec::from_iter(
                FeatureList::decode(encoded)
                    .ok()?
                    .steps
                    .into_iter()
                    .map(|step| step.values),
            ),
            false => vec![Feature::decode(encoded).ok()?.values],
        })
    }
}

impl Values {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Bytes(list) => list.items.len(),
            Self::Floats(list) => list.items.len(),
            Self::Integers(list) => list.items.len(),
        }
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        (0..self.len()).map(move |at| match self {
            Self::Bytes(list) => Cell::from_bytes(&list.items[at]),
            Self::Floats(list) => Cell::from_float(list.items[at].into(), EXACT_FLOAT32),
            Self::Integers(list) => Cell::Int(list.items[at].into()),
        })
    }
}
