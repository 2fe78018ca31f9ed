//! How tensors travel from a worker to a trainer.
//!
//! ```text
//! magic "HRT", format (1 byte), rows (u32)
//! in format 3 only, the features that are left for a device, as `unfinished` describes them
//! positions, each label, each dense feature, sample weights, each sparse feature
//! the shared features, if the job has any, always as `compact` describes them
//! replaced counts as JSON, then passthrough as an Arrow IPC stream, each after its length (u64)
//! ```
//!
//! In format 1 each of those is a plain array, but for the sparse features, which `expanded` describes.
//! `compact` describes format 2. Both ends know the [`Layout`], so nothing carries a type or a name.

mod compact;
mod expanded;
mod framing;
mod unfinished;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_ipc::{reader::StreamReader, writer::StreamWriter};
use arrow_schema::ArrowError;
use arrow_select::concat::concat_batches;
use bytes::Bytes;

pub use self::framing::WIRE_ALIGNMENT;
pub(super) use self::framing::{Reader, Writer, damaged};
use super::column::Column;
use super::{Layout, Tensors};
use crate::TransformError;

const MAGIC: [u8; 3] = *b"HRT";
/// The first wire version whose callers read the compact format.
const COMPACT_FROM: u32 = 2;
/// The smallest array that is a part of its own, if each part costs a write to a socket.
const LEAST_LENT_TO_SOCKET: usize = 64 << 10;
/// The same, if the parts are only copied.
const LEAST_LENT: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Expanded = 1,
    Compact = 2,
}

/// The number of the compact format when it has unfinished features. Only a job that asks gets it.
const UNFINISHED_FORMAT: u8 = 3;

impl Tensors {
    /// Encodes the rows in `ranges`, one range after another, as the parts of one message. Large
    /// arrays are not copied: their parts share this memory.
    ///
    /// # Panics
    /// If a range is not within `0..self.len()`.
    pub fn encode(&self, ranges: &[Range<usize>]) -> Vec<Bytes> {
        self.encode_for(ranges, COMPACT_FROM)
    }

    /// As [`encode`](Self::encode), in the format that a caller of `wire_version` reads.
    pub fn encode_for(&self, ranges: &[Range<usize>], wire_version: u32) -> Vec<Bytes> {
        let format = match wire_version {
            ..COMPACT_FROM => Format::Expanded,
            _ => Format::Compact,
        };
        self.write(ranges, format, LEAST_LENT_TO_SOCKET)
    }

    /// The message that [`encode`](Self::encode) gives, in more parts and with less copied, for a
    /// caller that will copy them together itself.
    pub fn encode_lending(&self, ranges: &[Range<usize>]) -> Vec<Bytes> {
        self.write(ranges, Format::Compact, LEAST_LENT)
    }

    fn write(&self, ranges: &[Range<usize>], format: Format, least_lent: usize) -> Vec<Bytes> {
        let rows: usize = ranges.iter().map(Range::len).sum();
        let replaced = serde_json::to_vec(&self.replaced).expect("pairs are valid JSON");
        let passthrough = self
            .encode_passthrough(ranges)
            .expect("writing to memory cannot fail");

        let layout = &self.layout;
        let arrays = 8 + self.labels.len() + 2 * self.dense.len() + 4 * self.sparse.len();
        let likely_size = self.byte_size() * rows / self.len().max(1) + arrays * WIRE_ALIGNMENT;
        let mut out = Writer::new(likely_size, least_lent);
        let (format, number) = match self.unfinished {
            Some(_) => (Format::Compact, UNFINISHED_FORMAT),
            None => (format, format as u8),
        };
        out.word(u32::from_le_bytes([MAGIC[0], MAGIC[1], MAGIC[2], number]));
        out.word(rows as u32);
        if let Some(unfinished) = &self.unfinished {
            out.unfinished(&unfinished.cut(ranges));
        }
        match format {
            Format::Expanded => out.rows(&self.positions, 1, ranges),
            Format::Compact => out.positions(&self.positions, ranges),
        }
        for label in self.labels.iter() {
            out.rows(label, 1, ranges);
        }
        for (column, &width) in self.dense.iter().zip(&layout.dense_widths) {
            let items = |rows: &Range<usize>| rows.start * width..rows.end * width;
            let items: Vec<_> = ranges.iter().map(items).collect();
            match format {
                Format::Expanded => out.expanded(column, &items),
                Format::Compact => out.column(column, &items),
            }
        }
        out.rows(&self.sample_weights, layout.sampled.into(), ranges);
        for (feature, column) in layout.sparse.iter().zip(self.sparse.iter()) {
            match format {
                Format::Expanded => expanded::write_sparse(&mut out, feature, column, ranges),
                Format::Compact => out.sparse(column, ranges),
            }
        }
        if let Some(shared) = &self.shared {
            out.shared(shared, ranges);
        }
        out.sized(&replaced);
        out.sized(&passthrough);
        out.finish()
    }

    /// Reads a message in any format. The tensors share the memory of `bytes`, if that is aligned.
    pub fn decode(layout: &Arc<Layout>, bytes: Bytes) -> Result<Self, TransformError> {
        let mut input = Reader::new(bytes);
        let (format, is_unfinished) = Format::read(&mut input)?;
        let rows = input.word()? as usize;
        let unfinished = is_unfinished.then(|| input.unfinished(layout, rows));
        let unfinished = unfinished.transpose()?.map(Arc::new);
        let layout = &layout.without(unfinished.as_ref().map_or(&[], |left| &left.features));
        let tensors = Self {
            layout: layout.clone(),
            unfinished,
            positions: match format {
                Format::Expanded => input.array(rows)?,
                Format::Compact => input.positions(rows)?,
            },
            labels: (layout.label_names.iter())
                .map(|_| input.array(rows))
                .collect::<Result<_, _>>()?,
            dense: (layout.dense_widths.iter())
                .map(|width| match format {
                    Format::Expanded => input.array(rows * width).map(Column::plain),
                    Format::Compact => input.column(rows * width),
                })
                .collect::<Result<_, _>>()?,
            sample_weights: input.array(rows * usize::from(layout.sampled))?,
            sparse: (layout.sparse.iter())
                .map(|feature| match format {
                    Format::Expanded => expanded::read_sparse(&mut input, feature, rows),
                    Format::Compact => input.sparse(feature, rows),
                })
                .collect::<Result<_, _>>()?,
            shared: (!layout.shared.is_empty())
                .then(|| input.shared(&layout.shared, rows))
                .transpose()?,
            replaced: serde_json::from_slice(&input.sized()?).map_err(damaged)?,
            passthrough: decode_passthrough(layout, &input.sized()?, rows).map_err(damaged)?,
        };
        input.finish()?;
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

impl Format {
    /// Also says whether there are unfinished features.
    fn read(input: &mut Reader) -> Result<(Self, bool), TransformError> {
        let [magic @ .., number] = input.word()?.to_le_bytes();
        match number {
            _ if magic != MAGIC => Err(damaged("this is not a tensor message")),
            1 => Ok((Self::Expanded, false)),
            2 => Ok((Self::Compact, false)),
            UNFINISHED_FORMAT => Ok((Self::Compact, true)),
            _ => Err(damaged(format!(
                "they are in tensor format {number}, and this program reads formats 1 to 3; \
                 run the same Headrace version on workers and trainers"
            ))),
        }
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
