//! A gap is consecutive rows that give a column no value. In the sparse layout a long gap is stored
//! as one null, and becomes a run when the column is finished.

use arrow_array::ArrayRef;

use super::Column;
use crate::sparse::runs;

#[derive(Default)]
pub(super) struct Gaps {
    /// The place of each null that stands for a gap, and how many more rows it stands for.
    stand_ins: Vec<(u32, u32)>,
    /// How many rows the gaps have beyond their stored nulls.
    pub(super) rows_left_out: usize,
}

impl Column {
    /// Adds nulls until the column has `rows` rows.
    #[inline(never)]
    pub(crate) fn pad_to(&mut self, rows: usize, shortest_run: usize) {
        let gap = rows - self.len();
        if gap < shortest_run {
            return (0..gap).for_each(|_| self.push_null());
        }
        let stand_in = (self.stored_rows() as u32, gap as u32 - 1);
        self.gaps.stand_ins.push(stand_in);
        self.gaps.rows_left_out += gap - 1;
        self.push_null();
    }
}

impl Gaps {
    pub(super) fn bytes(&self) -> usize {
        size_of_val(self.stand_ins.as_slice())
    }

    /// The whole column, given the rows that were stored.
    pub(super) fn restore(self, stored: ArrayRef) -> ArrayRef {
        if self.stand_ins.is_empty() {
            return stored;
        }
        let (mut stand_ins, mut end) = (self.stand_ins.into_iter().peekable(), 0);
        let ends = (0..stored.len() as u32).map(|place| {
            let stand_in = stand_ins.next_if(|&(at, _)| at == place);
            end += 1 + stand_in.map_or(0, |(_, more)| more as i32);
            end
        });
        let encoded = runs(ends.collect(), &stored);
        if self.rows_left_out >= stored.len() {
            return encoded;
        }
        // The runs' ends would cost more than the nulls do.
        arrow_cast::cast(&encoded, stored.data_type()).expect("runs expand to their own type")
    }
}
