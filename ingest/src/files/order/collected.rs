//! The rows of a sort while their files are read.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use headrace_table::RangeSet;

use super::claims::{Share, owed_rows};
use crate::files::batch::Numbered;
use crate::files::import::Importer;
use crate::files::sorter::{Merge, SortKey, Sorter};
use crate::files::{FileError, Origin};

/// Its calls block.
pub(super) struct Collected {
    key: Arc<SortKey>,
    /// The table's columns, and then the place of the row's share in `shares`.
    schema: SchemaRef,
    /// Or why it lacks some rows.
    sorter: Result<Sorter, String>,
    /// Two for each file: the rows that an interrupted sort owes, and the others.
    shares: Vec<Share>,
    /// For each file's id, the place of its first share, and its owed rows.
    files: HashMap<[u8; 32], (usize, RangeSet)>,
}

impl Collected {
    pub fn new(columns: &Schema, key: &Arc<SortKey>, memory: usize) -> Self {
        let mut fields = columns.fields().to_vec();
        fields.push(Field::new("share", DataType::UInt32, false).into());
        Self {
            key: key.clone(),
            schema: Arc::new(Schema::new(fields)),
            sorter: Ok(Sorter::new(key.clone(), memory)),
            shares: Vec::new(),
            files: HashMap::new(),
        }
    }

    /// Returns how many of `rows` it did not have.
    pub fn push(
        &mut self,
        importer: &Importer,
        origin: &Origin,
        rows: Numbered,
    ) -> Result<u64, FileError> {
        let sorter = (self.sorter.as_mut()).map_err(|cause| FileError::Input(cause.clone()))?;
        let (first, owed) = self.files.entry(origin.id).or_insert_with(|| {
            (self.shares).extend([true, false].map(|is_owed| Share::new(origin.clone(), is_owed)));
            let owed = owed_rows(&importer.table, &importer.keys, &origin.id);
            (self.shares.len() - 2, owed)
        });
        let shares = &mut self.shares[*first..*first + 2];
        // A copy of an earlier file has nothing more.
        let rows = rows.without(&shares[0].numbers).without(&shares[1].numbers);
        let keys = self.key.of(&rows.batch)?;

        let (mut places, mut row) = (Vec::with_capacity(keys.num_rows()), 0);
        for range in &rows.numbers {
            let mut next = range.start;
            for fresh in owed
                .missing(range.clone())
                .into_iter()
                .chain(std::iter::once(range.end..range.end))
            {
                for (share, numbers) in [next..fresh.start, fresh.clone()].into_iter().enumerate() {
                    let end = row + (numbers.end - numbers.start) as usize;
                    shares[share].add(numbers, (row..end).map(|row| keys.row(row)));
                    places.resize(end, (*first + share) as u32);
                    row = end;
                }
                next = fresh.end;
            }
        }
        let places: ArrayRef = Arc::new(UInt32Array::from(places));
        let columns = [rows.batch.columns(), &[places]].concat();
        let batch = RecordBatch::try_new(self.schema.clone(), columns);
        let pushed = sorter.push(batch.expect("the rows have the table's schema"), keys);
        pushed.inspect_err(|error| self.sorter = Err(error.to_string()))?;
        Ok(rows.len())
    }

    pub fn sort(mut self, importer: &Importer) -> Result<(Merge, Vec<Share>), FileError> {
        let sorter = self.sorter.map_err(FileError::Input)?;
        for share in &mut self.shares {
            share.resume(&importer.table, &importer.keys)?;
        }
        Ok((sorter.finish()?, self.shares))
    }
}
