//! How a row lies in memory.
//!
//! An *entry* is a row as a fixed number of 64-bit words: its time, its position, a bit for each
//! null, and a word for each value. A string or a list is a *span*: a word that says where its
//! bytes lie in a *heap* beside the entries. A null's word is 0.

use std::ops::Range;
use std::slice::ChunksExact;

use headrace_table::{ColumnType, ValueType};

use super::rule::{Aggregate, Kind, Rule};

/// The words of the time and the position.
const PLACE_WORDS: usize = 2;

/// Where a row sorts among those of its key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub time: i64,
    pub position: u64,
}

impl Place {
    #[inline]
    pub fn of(entry: &[u64]) -> Self {
        Self {
            time: entry[0] as i64,
            position: entry[1],
        }
    }

    #[inline]
    pub fn put(self, entry: &mut [u64]) {
        entry[..PLACE_WORDS].copy_from_slice(&[self.time as u64, self.position]);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Number,
    Span,
    /// The column is only counted, so its values are not kept.
    Presence,
}

/// Where a value column lies in an entry.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub form: Form,
    pub word: usize,
    pub null_word: usize,
    pub null_bit: u64,
}

impl Slot {
    #[inline]
    pub fn is_null(self, entry: &[u64]) -> bool {
        entry[self.null_word] & self.null_bit != 0
    }
}

pub(super) struct Layout {
    /// The words in an entry.
    pub stride: usize,
    pub slots: Vec<Slot>,
    /// For each word of an entry.
    pub is_span: Vec<bool>,
}

impl Layout {
    pub fn of(rule: &Rule) -> Self {
        let is_read = |column| match &rule.kind {
            Kind::Window { aggregates, .. } => (aggregates.iter())
                .any(|&each| each.column() == Some(column) && each != Aggregate::Count(column)),
            Kind::History { .. } | Kind::Lookup { .. } => true,
        };
        let mut is_span = vec![false; PLACE_WORDS + rule.values.len().div_ceil(64)];
        let mut slots = Vec::new();
        for (column, ty) in rule.values.iter().enumerate() {
            let form = match ty {
                _ if !is_read(column) => Form::Presence,
                ColumnType::Single(ValueType::String) | ColumnType::List(_) => Form::Span,
                ColumnType::Single(_) => Form::Number,
            };
            slots.push(Slot {
                form,
                word: is_span.len(),
                null_word: PLACE_WORDS + column / 64,
                null_bit: 1 << (column % 64),
            });
            if form != Form::Presence {
                is_span.push(form == Form::Span);
            }
        }
        Self {
            stride: is_span.len(),
            slots,
            is_span,
        }
    }
}

/// Entries that follow each other, with their heap.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    pub words: &'a [u64],
    pub heap: &'a [u8],
    pub stride: usize,
}

impl<'a> Run<'a> {
    #[inline]
    pub fn entries(self) -> ChunksExact<'a, u64> {
        self.words.chunks_exact(self.stride)
    }

    #[inline]
    pub fn rows(self) -> usize {
        self.words.len() / self.stride
    }

    /// The last `rows` entries, or all if there are fewer.
    #[inline]
    pub fn newest(self, rows: usize) -> Self {
        let words = &self.words[self.words.len().saturating_sub(rows * self.stride)..];
        Self { words, ..self }
    }

    #[inline]
    pub fn bytes(self, span: u64) -> &'a [u8] {
        &self.heap[range_of(span)]
    }
}

#[inline]
pub(super) fn span_of(range: Range<usize>) -> u64 {
    (range.start as u64) << 32 | (range.end - range.start) as u64
}

#[inline]
pub(super) fn range_of(span: u64) -> Range<usize> {
    let start = (span >> 32) as usize;
    start..start + span as u32 as usize
}

/// Appends `bytes` to `heap`, and returns their span.
#[inline]
pub(super) fn push_span(heap: &mut Vec<u8>, bytes: &[u8]) -> u64 {
    heap.extend_from_slice(bytes);
    span_of(heap.len() - bytes.len()..heap.len())
}
