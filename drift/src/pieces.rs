//! Cuts a row group into the pieces that are counted apart, since a shift may begin anywhere in it.

use std::ops::Range;

use headrace_table::{Block, Span};

const MOST_PIECES: usize = 64;
const MOST_PIECES_OF_A_BLOCK: usize = 16;
const LEAST_PIECE_ROWS: usize = 100;

/// Some whole blocks, or a part of one.
pub(crate) struct Piece<'a> {
    /// Never empty.
    pub blocks: &'a [Block],
    pub positions: Range<u64>,
    /// Among the span's stored rows.
    pub rows: Range<usize>,
}

impl<'a> Piece<'a> {
    /// The pieces that cover the positions `within`, which lie in `span`.
    pub fn cut(span: &'a Span, within: &Range<u64>) -> Vec<Self> {
        let stored = Vec::from_iter(span.positions().map(|position| position.0));
        let blocks = span.blocks();
        let blocks = &blocks[blocks.partition_point(|block| block.end().0 <= within.start)..];
        let blocks = &blocks[..blocks.partition_point(|block| block.first.0 < within.end)];
        let most_per_run = (MOST_PIECES / blocks.len().max(1)).clamp(1, MOST_PIECES_OF_A_BLOCK);

        let mut pieces = Vec::new();
        for run in blocks.chunks(blocks.len().div_ceil(MOST_PIECES).max(1)) {
            let start = within.start.max(run[0].first.0);
            let end = within.end.min(run[run.len() - 1].end().0);
            let [first, after] = [start, end].map(|at| stored.partition_point(|&p| p < at));
            let count = ((after - first) / LEAST_PIECE_ROWS).clamp(1, most_per_run);
            let row_at = |piece: usize| first + (after - first) * piece / count;
            let position_at = |piece: usize| match piece {
                0 => start,
                _ if piece == count => end,
                _ => stored[row_at(piece)],
            };
            pieces.extend((0..count).map(|piece| Self {
                blocks: run,
                positions: position_at(piece)..position_at(piece + 1),
                rows: row_at(piece)..row_at(piece + 1),
            }));
        }
        pieces
    }
}
