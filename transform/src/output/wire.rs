//! How tensors travel from a worker to a trainer.
//!
//! A message is a run of little-endian arrays, each padded to a multiple of 64 bytes:
//!
//! ```text
//! magic "HRT", version (1 byte), rows (u32)
//! positions, each label, each dense feature, sample weights
//! each sparse feature: offsets (if jagged), ids, weights (if weighted)
//! replaced counts as JSON, then passthrough as an Arrow IPC stream, each after its length (u64)
//! ```
//!
//! Both ends know the [`Layout`], so no array carries a type or a name.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_buffer::{ArrowNativeType, Buffer, ScalarBuffer, ToByteSlice};
use arrow_ipc::{reader::StreamReader, writer::StreamWriter};
use arrow_schema::ArrowError;
use arrow_select::concat::concat_batches;
use bytes::{BufMut, Bytes, BytesMut};

use super::sparse::StoredIds;
use super::{Layout, SparseColumn, SparseFeature, Tensors};
use crate::TransformError;

const MAGIC: &[u8; 3] = b"HRT";
const VERSION: u8 = 1;
/// A cache line. On AMD, `memcpy` is several times slower when it shifts data by a few bytes.
pub const WIRE_ALIGNMENT: usize = 64;
/// Smaller arrays are copied together, because each part of a message costs a write.
const LEAST_LENT_BYTES: usize = 64 << 10;

const _: () = assert!(
    cfg!(target_endian = "little"),
    "arrays are sent as they lie in memory"
);

impl Tensors {
    /// Encodes the rows in `ranges`, one range after another, as the parts of one message. Large
    /// arrays are not copied: their parts share this memory.
    ///
    /// # Panics
    /// If a range is not within `0..self.len()`.
    pub fn encode(&self, ranges: &[Range<usize>]) -> Vec<Bytes> {
        let rows: usize = ranges.iter().map(Range::len).sum();
        let replaced = serde_json::to_vec(&self.replaced).expect("pairs are valid JSON");
        let passthrough = self
            .encode_passthrough(ranges)
            .expect("writing to memory cannot fail");

        let layout = &self.layout;
        let floats = layout.label_names.len() + layout.dense_names.len() + 1;
        let sparse: usize = self
            .sparse
            .iter()
            .map(|column| column.encoded_size(ranges))
            .sum();
        let framing = WIRE_ALIGNMENT * (8 + floats + 4 * self.sparse.len());
        let size = rows * (8 + 4 * floats) + sparse + replaced.len() + passthrough.len() + framing;

        let mut out = Writer::new(size);
        out.copied.put_slice(MAGIC);
        out.copied.put_u8(VERSION);
        out.copied.put_u32_le(rows as u32);
        out.pad();
        out.rows(&self.positions, 1, ranges);
        for label in self.labels.iter() {
            out.rows(label, 1, ranges);
        }
        for (feature, &width) in self.dense.iter().zip(&layout.dense_widths) {
            out.rows(feature, width, ranges);
        }
        out.rows(&self.sample_weights, layout.sampled.into(), ranges);
        for column in self.sparse.iter() {
            out.sparse(column, ranges);
        }
        out.sized(&replaced);
        out.sized(&passthrough);
        out.end_part();
        out.parts
    }

    /// Reads what [`encode`](Self::encode) wrote, without copying if `bytes` is aligned.
    pub fn decode(layout: &Arc<Layout>, bytes: Bytes) -> Result<Self, TransformError> {
        let mut input = Reader(Buffer::from(bytes));
        let header = input.array::<u8>(8)?;
        if header[..3] != *MAGIC {
            return Err(damaged("this is not a tensor message"));
        }
        if header[3] != VERSION {
            return Err(TransformError::Wire(format!(
                "they are in tensor format {}, and this program reads format {VERSION}; \
                 run the same Headrace version on workers and trainers",
                header[3]
            )));
        }
        let rows = u32::from_le_bytes([header[4], header[5], header[6], header[7]]) as usize;
        let tensors = Self {
            layout: layout.clone(),
            positions: input.array(rows)?,
            labels: layout
                .label_names
                .iter()
                .map(|_| input.array(rows))
                .collect::<Result<_, _>>()?,
            dense: layout
                .dense_widths
                .iter()
                .map(|width| input.array(rows * width))
                .collect::<Result<_, _>>()?,
            sample_weights: input.array(rows * usize::from(layout.sampled))?,
            sparse: (layout.sparse.iter())
                .map(|feature| input.sparse(feature, rows))
                .collect::<Result<_, _>>()?,
            replaced: serde_json::from_slice(&input.sized()?).map_err(damaged)?,
            passthrough: decode_passthrough(layout, &input.sized()?, rows).map_err(damaged)?,
        };
        if !input.0.is_empty() {
            return Err(damaged("bytes are left over"));
        }
        Ok(tensors)
    }

    fn encode_passthrough(&self, ranges: &[Range<usize>]) -> Result<Vec<u8>, ArrowError> {
        if self.passthrough.num_columns() == 0 {
            return Ok(Vec::new());
        }
        let mut writer = StreamWriter::try_new(Vec::new(), &self.layout.passthrough)?;
        for range in ranges {
            writer.write(&self.passthrough.slice(range.start, range.len()))?;
        }
        writer.into_inner()
    }
}

fn decode_passthrough(
    layout: &Layout,
    bytes: &[u8],
    rows: usize,
) -> Result<RecordBatch, ArrowError> {
    let schema = &layout.passthrough;
    if schema.fields().is_empty() {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        return RecordBatch::try_new_with_options(schema.clone(), Vec::new(), &options);
    }
    let reader = StreamReader::try_new(bytes, None)?;
    let same_columns = reader.schema() == *schema;
    let parts = reader.collect::<Result<Vec<_>, _>>()?;
    if !same_columns || parts.iter().map(RecordBatch::num_rows).sum::<usize>() != rows {
        return Err(ArrowError::IpcError(
            "passthrough does not match the job".into(),
        ));
    }
    concat_batches(schema, &parts)
}

fn damaged(reason: impl ToString) -> TransformError {
    TransformError::Wire(reason.to_string())
}

struct Writer {
    parts: Vec<Bytes>,
    /// The length of `parts` together.
    ended: usize,
    copied: BytesMut,
}

impl Writer {
    fn new(size: usize) -> Self {
        Self {
            parts: Vec::new(),
            ended: 0,
            copied: BytesMut::with_capacity(size),
        }
    }

    fn push(&mut self, part: Bytes) {
        self.ended += part.len();
        self.parts.extend((!part.is_empty()).then_some(part));
    }

    fn end_part(&mut self) {
        let copied = self.copied.split().freeze();
        self.push(copied);
    }

    fn pad(&mut self) {
        let len = self.ended + self.copied.len();
        let padding = len.next_multiple_of(WIRE_ALIGNMENT) - len;
        self.copied.put_bytes(0, padding);
    }

    fn rows<T: ArrowNativeType>(
        &mut self,
        values: &ScalarBuffer<T>,
        width: usize,
        ranges: &[Range<usize>],
    ) {
        for range in ranges {
            let part = values.slice(range.start * width, range.len() * width);
            let part = part.into_inner();
            if part.len() < LEAST_LENT_BYTES {
                self.copied.put_slice(&part);
            } else {
                self.end_part();
                self.push(part.into());
            }
        }
        self.pad();
    }

    fn sparse(&mut self, column: &SparseColumn, ranges: &[Range<usize>]) {
        if let Some(offsets) = &column.offsets {
            let mut rebased = vec![0];
            for range in ranges {
                let shift = rebased[rebased.len() - 1] - offsets[range.start];
                let ends = &offsets[range.start + 1..range.end + 1];
                rebased.extend(ends.iter().map(|end| end + shift));
            }
            self.copied.put_slice(rebased.to_byte_slice());
            self.pad();
        }
        let items: Vec<_> = ranges.iter().map(|rows| column.items(rows)).collect();
        match &column.ids {
            StoredIds::Narrow(ids) => self.rows(ids, 1, &items),
            StoredIds::Wide(ids) => self.rows(ids, 1, &items),
        }
        if let Some(weights) = &column.weights {
            self.rows(weights, 1, &items);
        }
    }

    fn sized(&mut self, bytes: &[u8]) {
        self.copied.put_u64_le(bytes.len() as u64);
        self.pad();
        self.copied.put_slice(bytes);
        self.pad();
    }
}

/// The bytes not yet read.
struct Reader(Buffer);

impl Reader {
    fn array<T: ArrowNativeType>(&mut self, len: usize) -> Result<ScalarBuffer<T>, TransformError> {
        let size = len.saturating_mul(size_of::<T>());
        let padded = size.checked_next_multiple_of(WIRE_ALIGNMENT);
        let Some(padded) = padded.filter(|&padded| padded <= self.0.len()) else {
            return Err(damaged("the message is cut short"));
        };
        let bytes = self.0.slice_with_length(0, size);
        self.0.advance(padded);
        if bytes.as_ptr().cast::<T>().is_aligned() {
            Ok(bytes.into())
        } else {
            Ok(Buffer::from_slice_ref(bytes.as_slice()).into())
        }
    }

    fn sized(&mut self) -> Result<ScalarBuffer<u8>, TransformError> {
        let len = self.array::<u64>(1)?[0];
        self.array(usize::try_from(len).unwrap_or(usize::MAX))
    }

    fn sparse(
        &mut self,
        feature: &SparseFeature,
        rows: usize,
    ) -> Result<SparseColumn, TransformError> {
        let (mut offsets, mut items) = (None, rows);
        if feature.is_jagged() {
            let read = self.array::<i32>(rows + 1)?;
            if read[0] != 0 || !read.is_sorted() {
                return Err(damaged(format!(
                    "the offsets of `{}` are out of order",
                    feature.name
                )));
            }
            items = read[rows] as usize;
            offsets = Some(read);
        }
        let ids = if feature.is_narrow() {
            StoredIds::Narrow(self.array(items)?)
        } else {
            StoredIds::Wide(self.array(items)?)
        };
        let weights = feature.is_weighted.then(|| self.array(items)).transpose()?;
        Ok(SparseColumn {
            offsets,
            ids,
            weights,
        })
    }
}
