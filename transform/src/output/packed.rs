//! A batch whose arrays lie in one buffer, so that one transfer takes them to a device.
//!
//! The large arrays are made a piece at a time, and each piece is copied while it is in cache.

use std::iter::once;
use std::sync::Arc;

use bytemuck::{NoUninit, cast_slice};

use super::batch::Part;
use super::{Batch, Ids, Layout, dense, sparse};
use crate::{IdType, TransformError};

/// Device kernels load up to this many bytes at once from an array that is aligned to it.
const ALIGNMENT: usize = 256;
const DENSE_PIECE_BYTES: usize = 128 << 10;

/// Where a batch's arrays lie in its buffer.
#[derive(Clone, Debug, Default)]
pub struct Packing {
    /// How much of the buffer is used.
    pub bytes: usize,
    pub arrays: Vec<PackedArray>,
    /// How many ids each of the layout's `sparse` features has.
    pub length_per_key: Vec<usize>,
    /// The same for its `shared` ones.
    pub shared_length_per_key: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct PackedArray {
    /// A field of [`Batch`], or `shared.` and one of [`SharedLists`](super::SharedLists).
    pub name: &'static str,
    /// As NumPy and PyTorch both name it.
    pub dtype: &'static str,
    pub shape: Vec<usize>,
    pub offset: usize,
}

/// An element's name and size.
type Dtype = (&'static str, usize);
const BOOL: Dtype = ("bool", 1);
const FLOAT32: Dtype = ("float32", 4);
const INT32: Dtype = ("int32", 4);
const INT64: Dtype = ("int64", 8);

impl Packing {
    /// As [`Batch::assemble`], but into the buffer that `buffer_of` gives for a size in bytes.
    /// The batch that is returned lacks its dense and unshared sparse features.
    pub fn assemble<B: AsMut<[u8]>>(
        layout: &Arc<Layout>,
        parts: &[Part],
        buffer_of: impl FnOnce(usize) -> B,
    ) -> Result<(Batch, Self, B), TransformError> {
        let batch = Batch::without_features(layout, parts)?;
        let mut packing = Self::default();
        let (rows, keys) = (batch.rows, layout.sparse.len());
        let ids_of = |f: usize| parts.iter().map(move |(t, r)| t.sparse[f].items(r).len());
        packing.length_per_key = Vec::from_iter((0..keys).map(|f| ids_of(f).sum()));
        let ids = packing.length_per_key.iter().sum();
        let id_type = match layout.id_type {
            IdType::Int32 => INT32,
            IdType::Int64 => INT64,
        };

        let mut dense = packing.add("dense", FLOAT32, &[rows, layout.dense_names.len()]);
        let mut values = packing.add("values", id_type, &[ids]);
        let mut lengths = packing.add("lengths", INT32, &[keys * rows]);
        let mut weights = (layout.is_weighted()).then(|| packing.add("weights", FLOAT32, &[ids]));
        let finished = packing.add_finished(&batch, layout, id_type);

        let mut buffer = buffer_of(packing.bytes);
        let out = buffer.as_mut();
        for (mut place, bytes) in finished {
            place.append(out, bytes);
        }
        write_dense(layout, parts, &mut dense, out);
        for feature in 0..keys {
            for (tensors, rows) in parts {
                let column = once((&tensors.sparse[feature], rows));
                let piece = sparse::join(&layout.sparse, layout.id_type, column);
                values.append(out, id_bytes(&piece.0));
                lengths.append(out, &piece.1);
                if let (Some(weights), Some(piece)) = (&mut weights, &piece.2) {
                    weights.append(out, piece);
                }
            }
        }
        Ok((batch, packing, buffer))
    }

    /// Makes room for the arrays that `batch` already has, and gives each one's place and bytes.
    fn add_finished<'a>(
        &mut self,
        batch: &'a Batch,
        layout: &Layout,
        id_type: Dtype,
    ) -> Vec<(Place, &'a [u8])> {
        let shape = [batch.rows, layout.label_names.len()];
        let mut finished = vec![
            (
                self.add("labels", FLOAT32, &shape),
                cast_slice(&batch.labels),
            ),
            (
                self.add("label_mask", BOOL, &shape),
                cast_slice(&batch.label_mask),
            ),
        ];
        let mut vector = |name, dtype: Dtype, bytes: &'a [u8]| {
            finished.push((self.add(name, dtype, &[bytes.len() / dtype.1]), bytes));
        };
        if let Some(weights) = &batch.sample_weights {
            vector("sample_weights", FLOAT32, cast_slice(weights));
        }
        if let Some(shared) = &batch.shared {
            vector("shared.values", id_type, id_bytes(&shared.values));
            vector("shared.lengths", INT32, cast_slice(&shared.lengths));
            vector("shared.inverse", INT64, cast_slice(&shared.inverse));
            if let Some(weights) = &shared.weights {
                vector("shared.weights", FLOAT32, cast_slice(weights));
            }
            let lengths_of = |f: usize| &shared.lengths[f * shared.groups..][..shared.groups];
            self.shared_length_per_key = (0..layout.shared.len())
                .map(|f| lengths_of(f).iter().map(|&length| length as usize).sum())
                .collect();
        }
        finished
    }

    fn add(&mut self, name: &'static str, (dtype, size): Dtype, shape: &[usize]) -> Place {
        let offset = self.bytes.next_multiple_of(ALIGNMENT);
        self.bytes = offset + size * shape.iter().product::<usize>();
        self.arrays.push(PackedArray {
            name,
            dtype,
            shape: shape.to_vec(),
            offset,
        });
        Place(offset)
    }
}

/// Where an array's next piece goes.
struct Place(usize);

impl Place {
    fn append<T: NoUninit>(&mut self, buffer: &mut [u8], piece: &[T]) {
        let bytes: &[u8] = cast_slice(piece);
        buffer[self.0..][..bytes.len()].copy_from_slice(bytes);
        self.0 += bytes.len();
    }
}

fn id_bytes(ids: &Ids) -> &[u8] {
    match ids {
        Ids::I32(ids) => cast_slice(ids),
        Ids::I64(ids) => cast_slice(ids),
    }
}

fn write_dense(layout: &Layout, parts: &[Part], place: &mut Place, buffer: &mut [u8]) {
    let row_bytes = size_of::<f32>() * layout.dense_names.len().max(1);
    let piece_rows = (DENSE_PIECE_BYTES / row_bytes).max(dense::MIN_TILE_ROWS);
    let mut piece = Vec::new();
    for (tensors, rows) in parts {
        for first in rows.clone().step_by(piece_rows) {
            let rows = first..rows.end.min(first + piece_rows);
            piece.clear();
            dense::interleave(&mut piece, &tensors.dense, &layout.dense_widths, rows);
            place.append(buffer, &piece);
        }
    }
}
