//! Lays out a few consecutive steps in one buffer, as `format` describes it.

mod arrays;
mod format;
mod part;

use std::ops::Range;

use self::arrays::Arrays;
pub use self::format::RECORDS;
use self::format::{ABSENT, FORMAT, Header, Step, TILE_ROWS, Tile};
use self::part::{Part, Tables};
use super::features::DevicePlan;
use crate::{Batch, IdType, Ids, Layout, SharedLists, Tensors, TransformError};

/// Some consecutive rows of one step.
#[derive(Clone)]
pub struct Piece<'a> {
    pub tensors: &'a Tensors,
    /// Of the tensors' job, from the [`Program`](super::Program) that the device has.
    pub plan: &'a DevicePlan,
    pub rows: Range<usize>,
}

/// All that a device needs to make some steps. It shares their tensors' memory until it is written.
#[derive(Debug)]
pub struct Handover(Arrays);

/// The tables that grow with the steps.
#[derive(Default)]
struct Tiling {
    steps: Vec<Step>,
    key_ids: Vec<i64>,
    tiles: Vec<Tile>,
    tile_ids: Vec<i32>,
}

impl Handover {
    /// Also gives a batch for each step, of which only `rows`, `positions` and `passthrough` are filled.
    pub fn assemble(
        layout: &Layout,
        steps: &[Vec<Piece>],
    ) -> Result<(Self, Vec<Batch>), TransformError> {
        let on_host = |pieces: &Vec<Piece>| {
            let parts = pieces
                .iter()
                .map(|piece| (piece.tensors, piece.rows.clone()));
            Batch::assemble_for_host(layout, &Vec::from_iter(parts))
        };
        let mut batches = steps.iter().map(on_host).collect::<Result<Vec<_>, _>>()?;

        let mut tables = Tables {
            arrays: Arrays::after(size_of::<Header>()),
            features: Vec::new(),
            inputs: Vec::new(),
        };
        let pieces = Vec::from_iter(steps.iter().flatten());
        // Each piece's part, and its first row there.
        let (mut parts, mut places) = (Vec::new(), Vec::new());
        for same in pieces.chunk_by(|a, b| std::ptr::eq(a.tensors, b.tensors)) {
            let ranges = Vec::from_iter(same.iter().map(|piece| piece.rows.clone()));
            let mut row = 0;
            for range in &ranges {
                places.push((parts.len(), row..row + range.len()));
                row += range.len();
            }
            parts.push(tables.add_part(layout, (same[0].tensors, same[0].plan), &ranges)?);
        }

        let (mut tiling, mut places) = (Tiling::default(), places.into_iter());
        for (pieces, batch) in steps.iter().zip(&mut batches) {
            let shared = place_shared(&mut tables.arrays, batch.shared.take());
            let pieces = places.by_ref().take(pieces.len());
            tiling.add_step(shared, pieces, &parts, layout.sparse.len())?;
        }
        Ok((Self::finish(layout, tables, tiling, parts.len()), batches))
    }

    fn finish(layout: &Layout, tables: Tables, tiling: Tiling, parts: usize) -> Self {
        let Tables {
            mut arrays,
            features,
            inputs,
        } = tables;
        let last = tiling.steps.last().copied().unwrap_or_default();
        let finished = layout.label_names.len() + usize::from(layout.sampled);
        let mut header = Header {
            format: FORMAT,
            bytes: 0,
            steps: tiling.steps.len() as i64,
            tiles: tiling.tiles.len() as i64,
            parts: parts as i64,
            features: (finished + layout.dense_widths.len() + layout.sparse.len()) as i64,
            labels: layout.label_names.len() as i64,
            dense_columns: layout.dense_names.len() as i64,
            sparse_features: layout.sparse.len() as i64,
            id_bytes: match layout.id_type {
                IdType::Int32 => 4,
                IdType::Int64 => 8,
            },
            is_weighted: layout.is_weighted().into(),
            is_sampled: layout.sampled.into(),
            rows: last.first_row + last.rows,
            ids: last.first_id + last.ids,
            steps_at: arrays.place_vec(Step::table(&tiling.steps)),
            key_ids_at: arrays.place_vec(tiling.key_ids),
            tiles_at: arrays.place_vec(Tile::table(&tiling.tiles)),
            tile_ids_at: arrays.place_vec(tiling.tile_ids),
            features_at: arrays.place_vec(format::Feature::table(&features)),
            inputs_at: arrays.place_vec(format::Input::table(&inputs)),
            inputs: inputs.len() as i64,
        };
        header.bytes = arrays.bytes() as i64;
        arrays.set_header(Header::table(&[header]));
        Self(arrays)
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    /// Sets each of the first [`bytes`](Self::bytes) of `out`.
    ///
    /// # Panics
    /// If it has fewer.
    pub fn write(&self, out: &mut [u8]) {
        self.0.write(&mut out[..self.bytes()]);
    }
}

/// A step with only its shared lists.
fn place_shared(arrays: &mut Arrays, shared: Option<SharedLists>) -> Step {
    let Some(shared) = shared else {
        return Step {
            shared_values_at: ABSENT,
            shared_lengths_at: ABSENT,
            shared_weights_at: ABSENT,
            shared_inverse_at: ABSENT,
            ..Step::default()
        };
    };
    let (ids, shared_values_at) = match shared.values {
        Ids::I32(ids) => (ids.len(), arrays.place_vec(ids)),
        Ids::I64(ids) => (ids.len(), arrays.place_vec(ids)),
    };
    Step {
        shared_groups: shared.groups as i64,
        shared_ids: ids as i64,
        shared_values_at,
        shared_lengths_at: arrays.place_vec(shared.lengths),
        shared_weights_at: (shared.weights).map_or(ABSENT, |weights| arrays.place_vec(weights)),
        shared_inverse_at: arrays.place_vec(shared.inverse),
        ..Step::default()
    }
}

impl Tiling {
    /// Each of `pieces` is a part's number, and some of its rows.
    fn add_step(
        &mut self,
        mut step: Step,
        pieces: impl Iterator<Item = (usize, Range<usize>)>,
        parts: &[Part],
        keys: usize,
    ) -> Result<(), TransformError> {
        let first_tile = self.tiles.len();
        for (part, rows) in pieces {
            for first in rows.clone().step_by(TILE_ROWS) {
                let count = TILE_ROWS.min(rows.end - first) as i64;
                self.tiles.push(Tile {
                    step: self.steps.len() as i64,
                    part: part as i64,
                    rows: count,
                    step_row: step.rows,
                    part_row: first as i64,
                    rows_bit: parts[part].rows.0,
                    rows_width: parts[part].rows.1,
                });
                step.rows += count;
            }
        }
        self.tile_ids.resize(2 * keys * self.tiles.len(), 0);
        for key in 0..keys {
            let before = step.ids;
            for (number, tile) in self.tiles.iter().enumerate().skip(first_tile) {
                let rows = tile.part_row as usize..(tile.part_row + tile.rows) as usize;
                let ids = parts[tile.part as usize].ids(key, rows);
                let at = 2 * (number * keys + key);
                self.tile_ids[at..at + 2].copy_from_slice(&[step.ids as i32, ids as i32]);
                step.ids += ids as i64;
                if step.ids > i32::MAX.into() {
                    let problem = "a batch would have over 2^31 ids; lower `batch_size`";
                    return Err(TransformError::Value(problem.into()));
                }
            }
            self.key_ids.push(step.ids - before);
        }
        let earlier = self.steps.last().copied().unwrap_or_default();
        self.steps.push(Step {
            first_row: earlier.first_row + earlier.rows,
            first_id: earlier.first_id + earlier.ids,
            first_tile: first_tile as i64,
            tiles: (self.tiles.len() - first_tile) as i64,
            ..step
        });
        Ok(())
    }
}
