//! Finds what a *change* did: a commit that deletes, updates, merges, overwrites or restores.
//!
//! The log says only which files it removed and added, and a rewritten file repeats all the rows
//! that did not change. So the rows of both sides are compared, by the table's columns. A row on
//! both sides is *carried*, one that was only removed is *gone*, and one that was only added is new.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use arrow_row::{RowConverter, SortField};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use roaring::RoaringTreemap;

use crate::decode::{Decoded, ReadOptions};
use crate::files::batch::BatchSize;
use crate::files::content::Content;
use crate::files::data_set::Part;
use crate::files::part_reader::PartReader;
use crate::files::sorter::{Merge, SortKey, Sorter};
use crate::files::{FileError, Source};

const BATCH: BatchSize = BatchSize {
    rows: 16_384,
    bytes: 4 << 20,
};
/// Stands in `file` for the removed side.
const REMOVED: u64 = u64::MAX;

/// A hash of a row's values, or of some of them.
pub(super) type Print = [u64; 2];

pub(super) fn prints(columns: &[ArrayRef]) -> Result<Vec<Print>, ArrowError> {
    let types = columns.iter().map(|column| column.data_type().clone());
    let rows = RowConverter::new(types.map(SortField::new).collect())?.convert_columns(columns)?;
    Ok(rows.iter().map(|row| print(row.data())).collect())
}

fn print(bytes: &[u8]) -> Print {
    let hash = blake3::hash(bytes);
    let (words, _) = hash.as_bytes().as_chunks();
    [words[0], words[1]].map(u64::from_le_bytes)
}

/// Some of the rows that are gone, with all the others that have the same keys.
#[derive(Default)]
pub(super) struct Gone {
    pub keys: HashSet<Print>,
    pub values: HashSet<Print>,
    pub rows: u64,
    /// Those of the keys that a carried row has too.
    pub carried_keys: HashSet<Print>,
}

/// How to read the files.
pub(super) struct Reading {
    pub schema: SchemaRef,
    pub format: ReadOptions,
    /// The columns that [`Gone`] names rows by. With none, no row is reported as gone.
    pub key: Vec<usize>,
    pub memory: usize,
}

/// Its calls block.
pub(super) struct Comparison {
    /// A *mark* for each row: the prints of its key and its values, its file, and its number there.
    /// They are in order of the prints, with the removed rows first.
    marks: Merge,
    keys_at_once: usize,
    /// The prints of the last mark, and how many removed rows with them no added row has matched.
    unmatched: ([Print; 2], u64),
    last_carried_key: Print,
    /// For each added file.
    pub carried: Vec<RoaringTreemap>,
}

impl Comparison {
    pub fn new(removed: Vec<Part>, added: Vec<Part>, reading: &Reading) -> Result<Self, FileError> {
        let names = ["key", "key'", "values", "values'", "file", "number"];
        let fields = names.map(|name| Field::new(name, DataType::UInt64, false));
        let schema = Arc::new(Schema::new(fields.to_vec()));
        let order = SortKey::new(&schema, vec![0, 1, 2, 3])?;
        let mut sorter = Sorter::new(order.clone(), reading.memory / 4);
        let carried = vec![RoaringTreemap::new(); added.len()];
        let removed = removed.into_iter().map(|part| (REMOVED, part));
        for (file, part) in removed.chain((0..).zip(added)) {
            read(part, reading, |decoded| {
                let marks = marks(&decoded, file, &reading.key)
                    .and_then(|columns| RecordBatch::try_new(schema.clone(), columns))
                    .map_err(invalid)?;
                let keys = order.of(&marks)?;
                sorter.push(marks, keys)
            })?;
        }
        Ok(Self {
            marks: sorter.finish()?,
            keys_at_once: reading.memory / 64 / size_of::<Print>(),
            unmatched: Default::default(),
            last_carried_key: Print::default(),
            carried,
        })
    }

    /// Goes on until it has found as many gone rows as fit in memory. Once it returns `None`,
    /// `carried` is complete.
    pub fn next_gone(&mut self) -> Result<Option<Gone>, FileError> {
        let mut gone = Gone::default();
        while let Some(marks) = self.marks.next_batch(BATCH)? {
            let columns: [&[u64]; 6] =
                std::array::from_fn(
                    |at| &marks.column(at).as_primitive::<UInt64Type>().values()[..],
                );
            for row in 0..marks.num_rows() {
                let [a, b, c, d, file, number] = columns.map(|column| column[row]);
                if self.unmatched.0 != [[a, b], [c, d]] {
                    self.count_gone(&mut gone, [[a, b], [c, d]]);
                }
                if file == REMOVED {
                    self.unmatched.1 += 1;
                } else if self.unmatched.1 > 0 {
                    self.unmatched.1 -= 1;
                    self.carried[file as usize].insert(number);
                    self.last_carried_key = [a, b];
                    gone.carried_keys.extend(gone.keys.get(&[a, b]));
                }
            }
            if gone.keys.len() >= self.keys_at_once && !gone.keys.contains(&self.unmatched.0[0]) {
                return Ok(Some(gone));
            }
        }
        self.count_gone(&mut gone, Default::default());
        Ok((gone.rows > 0).then_some(gone))
    }

    /// Adds the unmatched rows to `gone`, as the marks move on to the prints `next`.
    fn count_gone(&mut self, gone: &mut Gone, next: [Print; 2]) {
        let ([key, values], rows) = std::mem::replace(&mut self.unmatched, (next, 0));
        if rows > 0 && key != Print::default() {
            gone.keys.insert(key);
            gone.values.insert(values);
            gone.rows += rows;
            (gone.carried_keys).extend((key == self.last_carried_key).then_some(key));
        }
    }
}

/// Those of `keys` that a row of `parts` has. Blocks.
pub(super) fn keys_among(
    parts: Vec<Part>,
    keys: &HashSet<Print>,
    reading: &Reading,
) -> Result<HashSet<Print>, FileError> {
    let mut found = HashSet::new();
    for part in parts {
        read(part, reading, |decoded| {
            let key = decoded.batch.project(&reading.key).map_err(invalid)?;
            let all = prints(key.columns()).map_err(invalid)?;
            found.extend(all.into_iter().filter(|key| keys.contains(key)));
            Ok(())
        })?;
    }
    Ok(found)
}

fn read(
    part: Part,
    reading: &Reading,
    mut take: impl FnMut(Decoded) -> Result<(), FileError>,
) -> Result<(), FileError> {
    let (source, Reading { schema, format, .. }) = (Source::from(part), reading);
    let mut read_all = || {
        let content = Content::open(&source, None)?;
        let mut reader = PartReader::open(&source, &content, None, schema, format, BATCH)?;
        while let Some(decoded) = reader.next_batch()? {
            take(decoded)?;
        }
        Ok(())
    };
    read_all().map_err(|error| match error {
        FileError::Input(_) | FileError::Decode(_) => {
            FileError::Input(format!("{source}: {error}"))
        }
        other => other,
    })
}

fn invalid(error: ArrowError) -> FileError {
    FileError::Input(error.to_string())
}

/// A rejected row is compared by its text, and has no key, since the table never had it.
fn marks(decoded: &Decoded, file: u64, key: &[usize]) -> Result<Vec<ArrayRef>, ArrowError> {
    let Decoded {
        batch, rejected, ..
    } = decoded;
    let mut values = prints(batch.columns())?;
    values.extend(rejected.iter().map(|row| print(&row.raw)));
    let mut keys = match key {
        [] => Vec::new(),
        key => prints(batch.project(key)?.columns())?,
    };
    keys.resize(values.len(), Print::default());
    let half = |prints: &[Print], at: usize| prints.iter().map(|print| print[at]).collect();
    let numbers = decoded.numbers.iter().cloned().flatten();
    let columns: [Vec<u64>; 6] = [
        half(&keys, 0),
        half(&keys, 1),
        half(&values, 0),
        half(&values, 1),
        vec![file; values.len()],
        numbers.chain(rejected.iter().map(|row| row.row)).collect(),
    ];
    let array = |column| Arc::new(UInt64Array::from(column)) as ArrayRef;
    Ok(columns.map(array).into())
}
