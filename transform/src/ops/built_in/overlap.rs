//! `intersect` and `overlap`: the ids that two features share. Null ids take no part.

use serde::{Deserialize, Serialize};

use super::checks::{require, require_ids};
use crate::ops::fast_path::{Binding, FastPath, Kernel};
use crate::series::{Series, Values, ranges};
use crate::types::{Kind, Shape, Type};

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Intersect {
    with: String,
}

impl FastPath for Intersect {
    fn operands(&self) -> &[String] {
        std::slice::from_ref(&self.with)
    }

    fn bind(&self, input: Type, operands: &[Type]) -> Result<Binding, String> {
        require_comparable(input, operands[0])?;
        let kernel = Kernel::new(|series, operands, _| Ok(intersect(series, &operands[0])));
        Ok(kernel.giving(input.with_shape(Shape::List)))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Overlap {
    with: String,
    #[serde(default)]
    score: Score,
}

impl FastPath for Overlap {
    fn operands(&self) -> &[String] {
        std::slice::from_ref(&self.with)
    }

    fn bind(&self, input: Type, operands: &[Type]) -> Result<Binding, String> {
        require_comparable(input, operands[0])?;
        let score = self.score;
        let kernel =
            Kernel::new(move |series, operands, _| Ok(overlap(series, &operands[0], score)));
        Ok(kernel.giving(Type::new(Kind::Float64, Shape::Single)))
    }
}

/// How `overlap` compares two lists' distinct ids.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Score {
    #[default]
    Count,
    Any,
    Jaccard,
    Cosine,
}

fn require_comparable(input: Type, other: Type) -> Result<(), String> {
    require_ids(input).and(require_ids(other))?;
    require(
        (input.kind == Kind::Text) == (other.kind == Kind::Text),
        &format!("ids of {input} and {other} never match; use two features of one type"),
    )
}

/// The distinct ids of `a` that `b` has too, in the order that `a` first has them.
fn intersect(a: Series, b: &Series) -> Series {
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
fn overlap(a: Series, b: &Series, score: Score) -> Series {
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
