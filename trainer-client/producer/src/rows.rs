//! Rows encoded for sending, in pieces that can be put end to end to make a request.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch, RecordBatchOptions};
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Schema};
use bytes::Bytes;
use headrace_proto::v1::RowKind;

use crate::error::{ProducerError, ProducerErrorCause};

/// Large enough to spread the cost of an fsync, and small enough to keep a node's memory low.
pub(crate) const REQUEST_BYTES: usize = 8 << 20;
pub(crate) const REQUEST_ROWS: u64 = 16_384;

/// Events, unless marked as outcomes. They are copied, so their source can be changed at once.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    pub(crate) pieces: Vec<Piece>,
    pub(crate) kind: RowKind,
    pub(crate) sequence: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) struct Piece {
    /// The message that opens an Arrow stream. `None` for JSON Lines.
    pub schema: Option<Bytes>,
    /// One record batch message, or whole lines.
    pub data: Bytes,
    pub rows: u64,
}

impl Piece {
    pub fn byte_size(&self) -> usize {
        self.schema.as_ref().map_or(0, Bytes::len) + self.data.len()
    }
}

impl Rows {
    /// One JSON object on each line.
    pub fn json_lines(text: impl Into<Vec<u8>>) -> Self {
        let mut text = text.into();
        if text.last().is_some_and(|&last| last != b'\n') {
            text.push(b'\n');
        }
        let (mut rest, mut rows) = (Bytes::from(text), Self::default());
        while !rest.is_empty() {
            let (mut length, mut count) = (0, 0);
            for line in rest.split_inclusive(|&byte| byte == b'\n') {
                (length, count) = (length + line.len(), count + 1);
                if length >= REQUEST_BYTES || count == REQUEST_ROWS {
                    break;
                }
            }
            rows.pieces.push(Piece {
                schema: None,
                data: rest.split_to(length),
                rows: count,
            });
        }
        rows
    }

    /// Columns are matched to the table's by name.
    pub fn arrow<'a>(
        batches: impl IntoIterator<Item = &'a RecordBatch>,
    ) -> Result<Self, ProducerError> {
        let mut rows = Self::default();
        for batch in batches {
            rows.push_batch(batch).map_err(ProducerErrorCause::Encode)?;
        }
        Ok(rows)
    }

    /// Marks them as outcomes for the table's join.
    #[must_use]
    pub fn outcomes(self) -> Self {
        let kind = RowKind::Outcomes;
        Self { kind, ..self }
    }

    /// Sends them as one request with this number, so that a later run of the same producer id can
    /// send them again safely. The producer's own numbers are 2^63 and above.
    #[must_use]
    pub fn sequence(self, sequence: u64) -> Self {
        let sequence = Some(sequence);
        Self { sequence, ..self }
    }

    pub(crate) fn count(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.rows).sum()
    }

    fn push_batch(&mut self, batch: &RecordBatch) -> Result<(), ArrowError> {
        let count = batch.num_rows();
        if count == 0 {
            return Ok(());
        }
        if count as u64 <= REQUEST_ROWS {
            let (plain, size) = without_shared_buffers(batch)?;
            if size <= REQUEST_BYTES || count == 1 {
                self.pieces.push(encode(&plain, size)?);
                return Ok(());
            }
        }
        self.push_batch(&batch.slice(0, count / 2))?;
        self.push_batch(&batch.slice(count / 2, count - count / 2))
    }
}

fn encode(batch: &RecordBatch, size: usize) -> Result<Piece, ArrowError> {
    let capacity = size + 512 * batch.num_columns();
    let mut writer = StreamWriter::try_new(Vec::with_capacity(capacity), batch.schema_ref())?;
    let schema_length = writer.get_ref().len();
    writer.write(batch)?;
    let mut data = Bytes::from(std::mem::take(writer.get_mut()));
    Ok(Piece {
        schema: Some(data.split_to(schema_length)),
        data,
        rows: batch.num_rows() as u64,
    })
}

/// A slice of views or of a dictionary would carry all of its parent's values. Also returns about
/// how many bytes the rows take.
fn without_shared_buffers(batch: &RecordBatch) -> Result<(RecordBatch, usize), ArrowError> {
    let fields: Vec<FieldRef> = batch
        .schema_ref()
        .fields()
        .iter()
        .map(plain_field)
        .collect();
    let (mut columns, mut size) = (Vec::new(), 0);
    for (column, field) in batch.columns().iter().zip(&fields) {
        let column = arrow_cast::cast(column, field.data_type())?;
        size += used_bytes(&column)?;
        columns.push(column);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    let batch = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options);
    Ok((batch?, size))
}

/// Arrow's own measure of a sliced list counts every item of the whole.
fn used_bytes(array: &dyn Array) -> Result<usize, ArrowError> {
    let (items, first, last) = if let Some(list) = array.as_list_opt::<i32>() {
        let offsets = list.offsets();
        (
            list.values(),
            offsets[0] as usize,
            offsets[array.len()] as usize,
        )
    } else if let Some(list) = array.as_list_opt::<i64>() {
        let offsets = list.offsets();
        (
            list.values(),
            offsets[0] as usize,
            offsets[array.len()] as usize,
        )
    } else if let Some(map) = array.as_map_opt() {
        let offsets = map.offsets();
        let (first, last) = (offsets[0] as usize, offsets[array.len()] as usize);
        let entries = map.entries().slice(first, last - first);
        return Ok(size_of::<i64>() * array.len() + used_bytes(&entries)?);
    } else if let Some(record) = array.as_struct_opt() {
        return record.columns().iter().map(|field| used_bytes(field)).sum();
    } else {
        return array.to_data().get_slice_memory_size();
    };
    Ok(size_of::<i64>() * array.len() + used_bytes(&items.slice(first, last - first))?)
}

fn plain_field(field: &FieldRef) -> FieldRef {
    // Only its metadata tells a UUID from other bytes.
    if field.data_type() == &DataType::FixedSizeBinary(16) {
        return Arc::new(Field::clone(field).with_nullable(true));
    }
    Arc::new(Field::new(
        field.name(),
        plain_type(field.data_type()),
        true,
    ))
}

/// A map's entries and keys must stay declared as never null.
fn plain_entries(entries: &FieldRef) -> FieldRef {
    let DataType::Struct(fields) = entries.data_type() else {
        return entries.clone();
    };
    let plain =
        |field: &FieldRef| Field::clone(&plain_field(field)).with_nullable(field.is_nullable());
    let fields = DataType::Struct(fields.iter().map(plain).collect());
    Arc::new(Field::new(entries.name(), fields, false))
}

fn plain_type(ty: &DataType) -> DataType {
    match ty {
        DataType::Utf8View => DataType::LargeUtf8,
        DataType::BinaryView => DataType::LargeBinary,
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::List(item) => DataType::List(plain_field(item)),
        DataType::LargeList(item) => DataType::LargeList(plain_field(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(plain_field(item), *size),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(plain_field).collect()),
        DataType::Map(entries, sorted) => DataType::Map(plain_entries(entries), *sorted),
        other => other.clone(),
    }
}
