//! Operators that combine ids: within a list, or across two features. Null ids take no part.

use arrow_buffer::{BooleanBuffer, NullBuffer};

use super::hash::mix;
use crate::job::Score;
use crate::series::{Series, Values, ranges};
use crate::simd;

/// The longest list that a table holds, and so the most that a row may cross into.
const MAX_CROSS: usize = 65_536;
/// 1 GiB of ids.
const MAX_CROSS_PER_BLOCK: usize = 1 << 27;

/// One id for an ordered pair.
#[inline(always)]
fn pair(first: i64, second: i64) -> i64 {
    mix(second as u64, first as u64) as i64
}

/// One id for each run of `n` neighbours.
pub(super) fn ngram(series: Series, n: usize) -> Series {
    let series = series.without_nulls();
    let ids = series.item_ids();
    // Fold all windows at once, which vectorises, and then drop those that span two rows.
    let mut folded = ids.to_vec();
    for ahead in 1..n.min(ids.len()) {
        simd::update_zip(&mut folded, &ids[ahead..], pair);
    }
    let (mut offsets, mut kept) = (vec![0], 0);
    for items in ranges(&series.offsets()) {
        let count = items.len().saturating_sub(n - 1);
        folded.copy_within(items.start..items.start + count, kept);
        kept += count;
        offsets.push(kept as i32);
    }
    folded.truncate(kept);
    Series::lists(offsets, Values::Int(folded.into()))
}

/// One id for each pair of an id from `a` and an id from `b`, with `b` varying fastest.
pub(super) fn cross(a: Series, b: Series, matters: &BooleanBuffer) -> Result<Series, String> {
    if a.offsets.is_none() && b.offsets.is_none() {
        let mut ids = Vec::new();
        simd::extend_zip(&mut ids, &a.item_ids(), &b.item_ids(), pair);
        let nulls = NullBuffer::union(a.item_nulls().as_ref(), b.item_nulls().as_ref());
        return Ok(Series::single(Values::Int(ids.into()), nulls));
    }
    let (a, b) = (a.without_nulls(), b.without_nulls());
    let (a_offsets, b_offsets) = (a.offsets(), b.offsets());
    let rows = || ranges(&a_offsets).zip(ranges(&b_offsets)).zip(matters);
    let (mut offsets, mut total) = (vec![0], 0);
    for ((a, b), matters) in rows() {
        let count = if matters { a.len() * b.len() } else { 0 };
        if count > MAX_CROSS {
            return Err(format!(
                "a row would cross into {count} ids, and the limit is {MAX_CROSS}; shorten the lists with `first` or `last`"
            ));
        }
        total += count;
        offsets.push(total as i32);
    }
    if total > MAX_CROSS_PER_BLOCK {
        return Err(format!(
            "a block would cross into {total} ids, and the limit is {MAX_CROSS_PER_BLOCK}; shorten the lists with `first` or `last`"
        ));
    }
    let (a_ids, b_ids) = (a.item_ids(), b.item_ids());
    // Pairs are gathered a few rows at a time, so that hashing them vectorises.
    let (mut ids, mut firsts, mut seconds) = (Vec::with_capacity(total), Vec::new(), Vec::new());
    for ((a, b), _) in rows().filter(|(_, matters)| *matters) {
        for &first in &a_ids[a] {
            firsts.resize(firsts.len() + b.len(), first);
            seconds.extend_from_slice(&b_ids[b.clone()]);
        }
        if firsts.len() >= 512 || ids.len() + firsts.len() == total {
            simd::extend_zip(&mut ids, &firsts, &seconds, pair);
            firsts.clear();
            seconds.clear();
        }
    }
    Ok(Series::lists(offsets, Values::Int(ids.into())))
}

/// The distinct ids of `a` that `b` has too, in the order that `a` first has them.
pub(super) fn intersect(a: Series, b: &Series) -> Series {
    let (a, b) = (a.without_nulls(), b.clone().without_nulls());
    let (a_ids, b_ids, b_offsets) = (a.item_ids(), b.item_ids(), b.offsets());
    let mut shared = vec![false; a_ids.len()];
    let mut seen = RowSet::default();
    for (mine, theirs) in ranges(&a.offsets()).zip(ranges(&b_offsets)) {
        seen.start_row(mine.len() + theirs.len());
        for &id in &b_ids[theirs] {
            seen.mark(id, IN_B);
        }
        for item in mine {
            shared[item] = seen.mark(a_ids[item], IN_A) == IN_B;
        }
    }
    a.keep_items(|_, item| shared[item])
}

/// How much two rows' sets of ids have in common; 0 if either is empty.
pub(super) fn overlap(a: Series, b: &Series, score: Score) -> Series {
    let (a, b) = (a.without_nulls(), b.clone().without_nulls());
    let (a_ids, b_ids, b_offsets) = (a.item_ids(), b.item_ids(), b.offsets());
    let mut seen = RowSet::default();
    let mut scores = Vec::with_capacity(a.rows());
    for (mine, theirs) in ranges(&a.offsets()).zip(ranges(&b_offsets)) {
        seen.start_row(mine.len() + theirs.len());
        let in_b = b_ids[theirs]
            .iter()
            .filter(|&&id| seen.mark(id, IN_B) == 0)
            .count() as f64;
        let (mut in_a, mut in_both) = (0u32, 0u32);
        for &id in &a_ids[mine] {
            let marks = seen.mark(id, IN_A);
            in_a += u32::from(marks & IN_A == 0);
            in_both += u32::from(marks == IN_B);
        }
        let (in_a, in_both) = (f64::from(in_a), f64::from(in_both));
        scores.push(match score {
            _ if in_both == 0.0 => 0.0,
            Score::Count => in_both,
            Score::Any => 1.0,
            Score::Jaccard => in_both / (in_a + in_b - in_both),
            Score::Cosine => in_both / (in_a * in_b).sqrt(),
        });
    }
    Series::single(Values::Float(scores.into()), None)
}

const IN_A: u32 = 1;
const IN_B: u32 = 2;

/// The ids of one row, each with its marks. A slot belongs to the row that last wrote it, so moving
/// to the next row clears nothing.
#[derive(Default)]
struct RowSet {
    slots: Vec<Slot>,
    row: u32,
    hasher: foldhash::fast::RandomState,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    id: i64,
    row: u32,
    marks: u32,
}

impl RowSet {
    fn start_row(&mut self, most_ids: usize) {
        // Nearly empty, so that a probe seldom takes a second step.
        let wanted = (4 * most_ids).max(1024);
        if self.slots.len() < wanted {
            self.slots
                .resize(wanted.next_power_of_two(), Slot::default());
        }
        self.row += 1;
    }

    /// Adds a mark to `id`, and returns those that it had.
    #[inline]
    fn mark(&mut self, id: i64, mark: u32) -> u32 {
        let mask = self.slots.len() - 1;
        let mut at = std::hash::BuildHasher::hash_one(&self.hasher, id) as usize;
        loop {
            let slot = &mut self.slots[at & mask];
            if slot.row != self.row {
                *slot = Slot {
                    id,
                    row: self.row,
                    marks: mark,
                };
                return 0;
            }
            if slot.id == id {
                let had = slot.marks;
                slot.marks |= mark;
                return had;
            }
            at = at.wrapping_add(1);
        }
    }
}
