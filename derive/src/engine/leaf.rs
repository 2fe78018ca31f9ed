//! A leaf of a key's tree: entries in order of place.

use super::entry::{Form, Layout, Place, Run, push_span};
use super::limits::{Limits, allocated};
use super::varint::{self, Reader};

#[derive(Default)]
pub(super) struct Leaf {
    words: Vec<u64>,
    /// The bytes of removed entries stay here until the leaf splits, but are never written.
    heap: Vec<u8>,
}

impl Leaf {
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// The leaf must not be empty.
    pub fn first(&self) -> Place {
        Place::of(&self.words)
    }

    #[inline]
    pub fn all(&self, layout: &Layout) -> Run<'_> {
        Run {
            words: &self.words,
            heap: &self.heap,
            stride: layout.stride,
        }
    }

    /// The entries from time `first` to time `last`, both included.
    #[inline]
    pub fn between(&self, layout: &Layout, (first, last): (i64, i64)) -> Run<'_> {
        let start = self.words_while(layout, |place| place.time < first);
        let end = self.words_while(layout, |place| place.time <= last);
        Run {
            words: &self.words[start..end],
            ..self.all(layout)
        }
    }

    /// How many words the entries take for which `is_before` holds. It is usually all or none.
    #[inline]
    fn words_while(&self, layout: &Layout, is_before: impl Fn(Place) -> bool) -> usize {
        let holds_at = |word: usize| is_before(Place::of(&self.words[word..]));
        if self.is_empty() || holds_at(self.words.len() - layout.stride) {
            return self.words.len();
        }
        if !holds_at(0) {
            return 0;
        }
        let (mut holds, mut unknown) = (0, self.all(layout).rows() - 1);
        while unknown > 1 {
            let middle = holds + unknown / 2;
            holds =
                std::hint::select_unpredictable(holds_at(middle * layout.stride), middle, holds);
            unknown -= unknown / 2;
        }
        (holds + 1) * layout.stride
    }

    /// Inserts a run of one entry, and returns whether it went last.
    #[inline]
    pub fn insert(&mut self, layout: &Layout, row: Run) -> bool {
        let place = Place::of(row.words);
        let (at, end) = (
            self.words_while(layout, |held| held < place),
            self.words.len(),
        );
        grow(&mut self.words, layout.stride);
        let spans = layout.slots.iter().filter(|slot| slot.form == Form::Span);
        let bytes = spans.map(|slot| row.bytes(row.words[slot.word]).len());
        grow(&mut self.heap, bytes.sum());
        self.append(layout, row);
        if at < end {
            self.words[at..].rotate_right(layout.stride);
        }
        at == end
    }

    #[inline]
    fn append(&mut self, layout: &Layout, run: Run) {
        let start = self.words.len();
        self.words.extend_from_slice(run.words);
        for entry in self.words[start..].chunks_exact_mut(layout.stride) {
            for slot in layout.slots.iter().filter(|slot| slot.form == Form::Span) {
                entry[slot.word] = push_span(&mut self.heap, run.bytes(entry[slot.word]));
            }
        }
    }

    /// Returns whether it held an entry there.
    pub fn remove(&mut self, layout: &Layout, place: Place) -> bool {
        let at = self.words_while(layout, |held| held < place);
        let is_held = at < self.words.len() && Place::of(&self.words[at..]) == place;
        if is_held {
            self.words.drain(at..at + layout.stride);
            if self.is_empty() {
                *self = Self::default();
            }
        }
        is_held
    }

    #[inline]
    pub fn is_too_large(&self, layout: &Layout, limits: &Limits) -> bool {
        self.words.len() > limits.leaf_rows * layout.stride
            || (self.heap.len() > limits.leaf_heap_bytes && self.words.len() > layout.stride)
    }

    /// Keeps the first `rows` entries, and returns the rest.
    pub fn split_off(&mut self, layout: &Layout, rows: usize) -> Self {
        let all = self.all(layout);
        let (left, right) = all.words.split_at(rows * layout.stride);
        let [left, right] = [left, right].map(|words| {
            let mut half = Self {
                words: Vec::with_capacity(words.len()),
                heap: Vec::with_capacity(all.heap.len() * words.len() / all.words.len()),
            };
            half.append(layout, Run { words, ..all });
            half
        });
        *self = left;
        right
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        allocated(self.words.capacity() * size_of::<u64>()) + allocated(self.heap.capacity())
    }

    /// Each number is written as its change from the entry before.
    pub fn write(&self, layout: &Layout, out: &mut Vec<u8>) {
        let (all, mut before) = (self.all(layout), None::<&[u64]>);
        varint::push(out, all.rows() as u64);
        for entry in all.entries() {
            for (at, (&word, &is_span)) in entry.iter().zip(&layout.is_span).enumerate() {
                match is_span {
                    true => varint::push_bytes(out, all.bytes(word)),
                    false => varint::push_change(out, before.map_or(0, |words| words[at]), word),
                }
            }
            before = Some(entry);
        }
    }

    pub fn read(layout: &Layout, reader: &mut Reader) -> Option<Self> {
        let (rows, mut leaf) = (reader.count()?, Self::default());
        // A leaf is usually read in order to add a row to it.
        leaf.words.reserve_exact((rows + 1) * layout.stride);
        for _ in 0..rows {
            for &is_span in &layout.is_span {
                let before = leaf.words.len().checked_sub(layout.stride);
                let word = match is_span {
                    true => push_span(&mut leaf.heap, reader.bytes()?),
                    false => reader.change(before.map_or(0, |at| leaf.words[at]))?,
                };
                leaf.words.push(word);
            }
        }
        Some(leaf)
    }
}

/// Grows by half rather than doubling, since most of the cache is leaves.
#[inline]
fn grow<T>(items: &mut Vec<T>, more: usize) {
    if items.capacity() - items.len() < more {
        items.reserve_exact(more + items.len() / 2);
    }
}
