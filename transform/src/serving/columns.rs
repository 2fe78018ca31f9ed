//! The columns that rows may have at serving time, and the conversion of Arrow data to their types.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use foldhash::HashMap;
use headrace_formats::{
    Conformer, DecodeError, Layout, MAX_DECODED_BYTES, Meter, Options, Rejected,
};

use crate::fit::generation;
use crate::plan::cast_strictly;
use crate::types::Type;
use crate::{Plan, TransformError};

#[derive(Clone, Debug)]
pub(super) struct Columns {
    /// All of the schema's that a table could hold, with the table's types.
    pub all: SchemaRef,
    places: HashMap<String, usize>,
    /// Those that the job reads.
    pub read: Vec<ReadColumn>,
}

#[derive(Clone, Debug)]
pub(super) struct ReadColumn {
    /// In [`Columns::all`].
    pub place: usize,
    pub field: FieldRef,
    pub origin: Origin,
    /// Whether the caller has heard that it may be a derived column.
    pub is_warned_of: Arc<AtomicBool>,
    /// Whether its strings become ids, and the caller has not heard of any written as floats.
    pub watches_ids: Arc<AtomicBool>,
    /// The same type with no time zone, so that a cast to it never shifts an instant.
    cast_to: DataType,
}

/// Where a column's values come from in training.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    Producer,
    System,
    Derived,
    /// A dotted name in a schema that does not mark derived columns: one, or a struct's field.
    Unknown,
}

fn is_system(name: &str) -> bool {
    let empty = headrace_table::Schema::from_columns([]);
    empty.column_id(name).is_some()
}

impl Columns {
    pub fn new(schema: &Schema, plan: &Plan, of_dotted_names: Origin) -> Self {
        let (mut fields, mut places) = (Vec::new(), HashMap::default());
        for field in schema.fields() {
            if let Some(ty) = Type::of(field.data_type())
                && !places.contains_key(field.name())
            {
                places.insert(field.name().clone(), fields.len());
                fields.push(Arc::new(Field::clone(field).with_data_type(ty.to_arrow())));
            }
        }
        let string_ids = plan.string_id_columns();
        let read = plan.value_columns().iter().map(|name| {
            let (place, field) = (places[name], &fields[places[name]]);
            let origin = match name {
                _ if generation(field).is_some() => Origin::Derived,
                _ if is_system(name) => Origin::System,
                _ if name.contains('.') => of_dotted_names,
                _ => Origin::Producer,
            };
            ReadColumn {
                place,
                field: field.clone(),
                origin,
                is_warned_of: Arc::default(),
                watches_ids: Arc::new(string_ids.binary_search(&name.as_str()).is_ok().into()),
                cast_to: stored_type(field.data_type()),
            }
        });
        Self {
            read: read.collect(),
            all: Arc::new(Schema::new(fields)),
            places,
        }
    }

    /// Each of `wanted`, if `rows` have it.
    pub fn convert(
        &self,
        rows: &RecordBatch,
        wanted: &[&ReadColumn],
    ) -> Result<Vec<Option<ArrayRef>>, TransformError> {
        let mut found: Vec<_> = wanted.iter().map(|column| column.cast(rows)).collect();
        let rest: Vec<usize> = (0..found.len()).filter(|&at| found[at].is_none()).collect();
        if !rest.is_empty() {
            let columns: Vec<_> = rest.iter().map(|&at| wanted[at]).collect();
            for (at, array) in rest.into_iter().zip(self.conform(rows, &columns)?) {
                found[at] = array;
            }
        }
        Ok(found)
    }

    /// Finds and converts columns by all of `import`'s rules.
    fn conform(
        &self,
        rows: &RecordBatch,
        wanted: &[&ReadColumn],
    ) -> Result<Vec<Option<ArrayRef>>, TransformError> {
        // Names are matched loosely, so keep back the inputs that are exactly another column's.
        let is_candidate = |field: &Field| {
            let place = self.places.get(field.name());
            matches!(field.data_type(), DataType::Struct(_))
                || place.is_none_or(|&place| wanted.iter().any(|column| column.place == place))
        };
        let given = rows.schema_ref();
        let candidates = (0..rows.num_columns()).filter(|&at| is_candidate(given.field(at)));
        let rows = rows.project(&Vec::from_iter(candidates))?;
        let fields = wanted.iter().map(|column| column.field.clone());
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let conformer =
            match Conformer::new(rows.schema_ref().fields(), &schema, &Options::default()) {
                // The input has none of them.
                Err(DecodeError::Malformed(_)) => return Ok(vec![None; wanted.len()]),
                conformer => conformer.map_err(undecodable)?,
            };
        let part = conformer.conform(&rows, &mut Meter::new(MAX_DECODED_BYTES, &mut |_| true));
        let decoded = part.and_then(|part| conformer.complete(vec![part], Layout::Plain));
        let decoded = decoded.map_err(undecodable)?;
        if let Some(first) = decoded.rejected.first() {
            return Err(misfit(first, Some(given)));
        }
        let mut arrays: Vec<_> = decoded.batch.columns().iter().cloned().map(Some).collect();
        for absent in conformer.absent_columns() {
            arrays[absent] = None;
        }
        Ok(arrays)
    }
}

impl ReadColumn {
    pub fn name(&self) -> &str {
        self.field.name()
    }

    /// The usual case, which is quick: the rows have the very name, and a type of the same kind.
    fn cast(&self, rows: &RecordBatch) -> Option<ArrayRef> {
        let given = rows.column_by_name(self.name())?;
        if given.data_type() == self.field.data_type() {
            return Some(given.clone());
        }
        is_convertible(&stored_type(given.data_type()), &self.cast_to)
            .then(|| cast_strictly(given, &self.cast_to).ok())?
    }
}

/// A user's schema, with the types in which a table would hold its columns.
pub(super) fn as_stored(schema: &Schema) -> Schema {
    let stored = |field: &FieldRef| {
        Field::new(field.name(), stored_type(field.data_type()), true)
            .with_metadata(field.metadata().clone())
    };
    Schema::new(schema.fields().iter().map(stored).collect::<Vec<_>>())
}

/// The table type that holds every value of `given`, or else `given` itself.
fn stored_type(given: &DataType) -> DataType {
    match given {
        DataType::Int8 | DataType::Int16 | DataType::UInt8 | DataType::UInt16 => DataType::Int32,
        DataType::UInt32 => DataType::Int64,
        DataType::Float16 => DataType::Float32,
        DataType::LargeUtf8 | DataType::Utf8View => DataType::Utf8,
        DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 => {
            DataType::Timestamp(TimeUnit::Microsecond, None)
        }
        DataType::Dictionary(_, values) => stored_type(values),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            DataType::new_list(stored_type(item.data_type()), true)
        }
        other => other.clone(),
    }
}

/// Whether a cast keeps a value's meaning. One that is out of range fails when it is made.
fn is_convertible(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::List(from), DataType::List(to)) => {
            is_convertible(from.data_type(), to.data_type())
        }
        _ if from.is_integer() => to.is_integer() || to.is_floating(),
        _ if from.is_floating() => to.is_floating(),
        _ => from == to || from.is_null(),
    }
}

pub(super) fn undecodable(error: DecodeError) -> TransformError {
    TransformError::Input(format!("cannot read the rows: {error}"))
}

/// `given` is the schema of the rows, if they came as Arrow.
pub(super) fn misfit(rejected: &Rejected, given: Option<&SchemaRef>) -> TransformError {
    let Rejected { row, reason, .. } = rejected;
    let Some(column) = &rejected.column else {
        return TransformError::Input(format!("row {row}: {reason}"));
    };
    TransformError::Input(
        match given.and_then(|given| given.column_with_name(column)) {
            Some((_, field)) => format!(
                "row {row}: column `{column}` is {}, and does not convert: {reason}",
                field.data_type()
            ),
            None => format!("row {row}: column `{column}`: {reason}"),
        },
    )
}
