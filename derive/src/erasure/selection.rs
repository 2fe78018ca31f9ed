//! What both kinds of repair need: the rows whose keys a ghost had, and a state to put them in.

use std::future::ready;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use headrace_table::{Block, BlockId, ColumnId, Result, Schema, Section};
use ring::rand::{SecureRandom, SystemRandom};
use tempfile::TempDir;
use zeroize::Zeroizing;

use super::fingerprint::{Fingerprinter, Prints, micros};
use super::suspects::Suspects;
use crate::definition::Inputs;
use crate::engine::{Aggregate, Index, Kind, Rows, Rule, State};
use crate::patch::{Cells, ListedBlock, Scan, Tape, append_cell, distinct, invalid};

/// For the state of one repair. What does not fit goes to its folder.
const STATE_MEMORY: usize = 256 << 20;

/// Chooses a table's rows by their keys.
pub(super) struct Selector<'a> {
    pub scan: &'a Scan,
    pub inputs: &'a Inputs,
    pub prints: Fingerprinter,
    /// `None` for every key.
    pub keys: Option<&'a Suspects>,
}

/// The chosen rows of one block.
pub(super) struct Selected {
    pub block: ListedBlock,
    pub batch: RecordBatch,
    pub rows: Rows,
    pub keys: Prints,
    pub times: Vec<Option<i64>>,
}

impl<'a> Selector<'a> {
    pub fn key_ids(&self) -> Vec<ColumnId> {
        distinct(ids_of(&self.scan.schema, self.inputs.key_names()))
    }

    /// The chosen rows before block `end`, with their inputs and the columns that `extra` gives for
    /// their block. Of a block that has none, only the `key_ids` are read.
    pub fn each(
        &'a self,
        key_ids: &'a [ColumnId],
        end: BlockId,
        extra: impl Fn(&Block) -> Vec<ColumnId> + Send + 'a,
    ) -> BoxStream<'a, Result<Selected>> {
        (self.scan.each(BlockId(0)..end, key_ids, |_| true))
            .try_filter_map(move |(block, keys)| {
                let any = self.choose(&keys).map(|chosen| chosen.true_count() > 0);
                ready(any.map(|any| any.then_some(block)))
            })
            .try_filter_map(move |block| {
                let extra = extra(&block);
                self.read(block, extra)
            })
            .boxed()
    }

    async fn read(&self, block: ListedBlock, extra: Vec<ColumnId>) -> Result<Option<Selected>> {
        let columns = distinct(self.inputs.columns().iter().copied().chain(extra));
        let Some(batch) = self.scan.read_latest(&block, &columns).await? else {
            return Ok(None);
        };
        let batch = filter_record_batch(&batch, &self.choose(&batch)?).map_err(invalid)?;
        let rows = self.inputs.rows(&batch)?;
        Ok(Some(Selected {
            keys: self.prints.of_each(&rows.keys)?,
            times: micros(&rows.times)?,
            block,
            batch,
            rows,
        }))
    }

    fn choose(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let Some(suspects) = self.keys else {
            return Ok(vec![true; batch.num_rows()].into());
        };
        let names = self.inputs.key_names().iter();
        let keys = self
            .prints
            .of_each(names.map(|name| &batch[name.as_str()]))?;
        let mut cells = Vec::new();
        let chosen = (0..batch.num_rows()).map(|row| {
            cells.clear();
            cells.extend(keys.row(row));
            suspects.include(&cells)
        });
        Ok(Vec::from_iter(chosen).into())
    }
}

impl Selected {
    /// The stored values of `section`, which must have been read.
    pub fn stored(&self, section: &Section) -> Vec<ArrayRef> {
        let columns = section.columns.iter();
        Vec::from_iter(columns.map(|column| self.batch[column.name.as_str()].clone()))
    }

    /// Lists the `fresh` values of `section` that are `stale`: pairs of a row and a column, in order.
    pub fn list(
        &self,
        section: &Section,
        fresh: &[ArrayRef],
        stale: &[(usize, usize)],
        patches: &mut Tape,
    ) -> Result<()> {
        if stale.is_empty() {
            return Ok(());
        }
        let cells = (fresh.iter().zip(&section.columns)).map(|(array, it)| Cells::of(array, it.ty));
        let cells = cells.collect::<Result<Vec<_>>>()?;
        let mut record = Vec::new();
        for of_row in stale.chunk_by(|a, b| a.0 == b.0) {
            record.clear();
            for &(row, column) in of_row {
                append_cell(&mut record, section.columns[column].id, &cells[column], row);
            }
            patches.push(self.rows.positions[of_row[0].0].0.into(), &record)?;
        }
        Ok(())
    }
}

/// A state in a temporary folder, under a key that dies with this process.
pub(super) struct Scratch {
    state: State,
    _folder: TempDir,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("headrace-erase-").tempdir();
        let folder = folder.map_err(|error| {
            invalid(format!(
                "cannot make a temporary folder: {error}; set TMPDIR to a folder with room"
            ))
        })?;
        let mut key = Zeroizing::new([0; 32]);
        (SystemRandom::new().fill(&mut *key)).expect("the operating system supplies randomness");
        Ok(Self {
            state: State::open(folder.path(), &key, STATE_MEMORY).map_err(invalid)?,
            _folder: folder,
        })
    }

    pub fn index(&self, id: u64, rule: &Rule) -> Result<Index> {
        self.state.index(id, rule).map_err(invalid)
    }
}

/// A window's `min` and `max` columns: the place of each among its columns, and of what it reads
/// among its values.
pub(super) fn extremes(rule: &Rule) -> Vec<(usize, usize)> {
    let Kind::Window { aggregates, .. } = &rule.kind else {
        return Vec::new();
    };
    let extreme = |(place, aggregate): (usize, &Aggregate)| match *aggregate {
        Aggregate::Min(value) | Aggregate::Max(value) => Some((place, value)),
        _ => None,
    };
    aggregates.iter().enumerate().filter_map(extreme).collect()
}

pub(super) fn ids_of<'a>(
    schema: &Schema,
    names: impl IntoIterator<Item = &'a String>,
) -> Vec<ColumnId> {
    Vec::from_iter(names.into_iter().filter_map(|name| schema.column_id(name)))
}

/// The column that holds a row's time.
pub(super) fn time_column(scan: &Scan) -> ColumnId {
    let event_time = scan.table.event_time_column();
    (event_time.and_then(|name| scan.schema.column_id(name))).unwrap_or(ColumnId::ACCEPT_TIME)
}
