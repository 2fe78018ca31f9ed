//! The features that are left for a device to compute: their columns, and the rows that were chosen.

mod chosen;

use std::ops::Range;

use headrace_table::packed::PackedColumn;

pub(crate) use self::chosen::ChosenRows;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unfinished {
    /// Which they are, of the job's dense features and then its unshared sparse ones.
    pub features: Vec<bool>,
    pub chosen: ChosenRows,
    /// For each column of the job's device plan, if one of these features reads it.
    pub columns: Vec<Option<PackedColumn>>,
}

impl Unfinished {
    /// The chosen rows in `ranges`, one range after another, with few others beside them.
    pub fn cut(&self, ranges: &[Range<usize>]) -> Self {
        let (chosen, stored) = self.chosen.cut(ranges);
        let take = |column: &PackedColumn| match &stored {
            Some(rows) => column.take(rows),
            None => column.clone(),
        };
        let columns = self.columns.iter().map(|column| column.as_ref().map(take));
        Self {
            features: self.features.clone(),
            chosen,
            columns: columns.collect(),
        }
    }

    pub fn byte_size(&self) -> usize {
        let columns = self.columns.iter().flatten().map(PackedColumn::byte_size);
        size_of_val(self.chosen.rows()) + columns.sum::<usize>()
    }
}
