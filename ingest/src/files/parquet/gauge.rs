//! Works out from one column's pages, before they are decoded, the most that a row or a batch of
//! that column can take. A few bytes of runs can stand for a list of any length.

use std::io;

use parquet::basic::Type;
use parquet::column::page::Page;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::encodings::{DataPage, Levels, impossible};
use crate::decode::MAX_DECODED_BYTES;

/// A string, as Arrow's view of its text.
const VIEW_BYTES: u64 = 16;

/// Why a page is not read.
pub(super) enum Excess {
    /// It has too many strings to unpack their lengths.
    Strings(u64),
    Damage(io::Error),
}

impl From<io::Error> for Excess {
    fn from(error: io::Error) -> Self {
        Self::Damage(error)
    }
}

pub(super) struct Gauge {
    pub column: ColumnDescPtr,
    /// How many rows have begun, and which one came to `row.most`.
    rows: u64,
    pub largest_row: u64,
    pub row: Groups,
    pub batch: Groups,
    /// The size of the last dictionary, and the count of batches when it came.
    dictionary: (u64, u64),
}

/// Follows consecutive groups of a fixed number of rows.
pub(super) struct Groups {
    rows: u64,
    begun: u64,
    /// How many more rows the newest group takes, and its bytes so far.
    room: u64,
    bytes: u64,
    /// The most bytes in any group that the current page has a part in.
    pub most: u64,
}

impl Gauge {
    pub(super) fn new(column: ColumnDescPtr, batch_rows: usize) -> Self {
        Self {
            column,
            rows: 0,
            largest_row: 0,
            row: Groups::new(1),
            batch: Groups::new(batch_rows as u64),
            dictionary: (0, 0),
        }
    }

    pub(super) fn add(&mut self, page: &Page) -> Result<(), Excess> {
        if page.is_dictionary_page() {
            return self.add_dictionary(page);
        }
        let data = DataPage::of(page, &self.column);
        let lengths = data.lengths()?;
        if lengths > MAX_DECODED_BYTES as u64 / 8 {
            return Err(Excess::Strings(lengths));
        }
        // Views keep their pages in memory for as long as their batch.
        let text = match self.column.physical_type() {
            Type::BYTE_ARRAY => page.buffer().len() as u64 / data.levels.max(1),
            _ => 0,
        };
        let (own_bytes, prefixes) = (value_bytes(&self.column) + text, data.prefixes()?);
        let whole_page = own_bytes.saturating_mul(data.levels) + prefixes.total;
        let ceilings = [&mut self.row, &mut self.batch].map(|groups| {
            groups.most = 0;
            groups.bytes.saturating_add(whole_page)
        });
        let bytes = own_bytes + prefixes.longest;
        data.visit_levels(|levels| self.add_levels(levels, bytes))?;
        for (groups, ceiling) in [&mut self.row, &mut self.batch].into_iter().zip(ceilings) {
            (groups.bytes, groups.most) = (groups.bytes.min(ceiling), groups.most.min(ceiling));
        }
        Ok(())
    }

    #[inline]
    fn add_levels(&mut self, levels: Levels, bytes_each: u64) {
        let before = self.row.most;
        match levels {
            Levels::BeginRows(0) => {}
            Levels::BeginRows(rows) => {
                self.row.begin_rows(rows, bytes_each);
                self.batch.begin_rows(rows, bytes_each);
                if self.row.most > before {
                    self.largest_row = self.rows;
                }
                self.rows += rows;
            }
            Levels::ContinueRow(items) => {
                self.row.add(items, bytes_each);
                self.batch.add(items, bytes_each);
                if self.row.most > before {
                    self.largest_row = self.rows.saturating_sub(1);
                }
            }
        }
    }

    fn add_dictionary(&mut self, page: &Page) -> Result<(), Excess> {
        let bytes = page.buffer().len() as u64;
        let least_each = match self.column.physical_type() {
            Type::BOOLEAN => 1,
            Type::FIXED_LEN_BYTE_ARRAY => 8 * self.column.type_length().max(1) as u64,
            _ => 32,
        };
        if u64::from(page.num_values()) > 8 * bytes / least_each {
            return Err(impossible("a dictionary counts more values than it holds").into());
        }
        // A batch that spans whole row groups holds all their dictionaries.
        let (earlier, begun) = std::mem::replace(&mut self.dictionary, (bytes, self.batch.begun));
        if begun == self.batch.begun {
            self.batch.add(1, earlier);
        }
        Ok(())
    }
}

/// What a value or a null takes in memory, less any text.
fn value_bytes(column: &ColumnDescriptor) -> u64 {
    match column.physical_type() {
        Type::BOOLEAN | Type::INT32 | Type::FLOAT => 4,
        Type::INT64 | Type::DOUBLE => 8,
        Type::INT96 => 12,
        Type::BYTE_ARRAY => VIEW_BYTES,
        Type::FIXED_LEN_BYTE_ARRAY => column.type_length().max(8) as u64,
    }
}

impl Groups {
    fn new(rows: u64) -> Self {
        Self {
            rows,
            begun: 0,
            room: 0,
            bytes: 0,
            most: 0,
        }
    }

    #[inline]
    fn add(&mut self, count: u64, bytes_each: u64) {
        self.bytes = self.bytes.saturating_add(count.saturating_mul(bytes_each));
        self.most = self.most.max(self.bytes);
    }

    /// Rows of one level each. They may fill any number of groups.
    #[inline]
    fn begin_rows(&mut self, mut rows: u64, bytes_each: u64) {
        while rows > 0 {
            if self.room == 0 {
                (self.begun, self.room, self.bytes) = (self.begun + 1, self.rows, 0);
                // Whole groups are all alike, so one stands for the rest.
                if rows > 2 * self.rows {
                    rows = self.rows + rows % self.rows;
                }
            }
            let taken = rows.min(self.room);
            self.add(taken, bytes_each);
            (rows, self.room) = (rows - taken, self.room - taken);
        }
    }
}
