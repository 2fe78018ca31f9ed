//! Makes the ghosts of rows that are about to be erased or repaired, while they can still be read.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use headrace_table::{
    Block, BlockId, ColumnId, Keys, NewValues, RangeSet, Result, Section, Table, TableFile,
};

use super::amended::AmendedCells;
use super::fingerprint::{Fingerprinter, NULL, Prints, UNKNOWN, micros};
use super::ghosts::{Audience, Ghost, Ghosts, Role};
use super::selection::{extremes, ids_of, time_column};
use crate::definition::{Bound, Inputs, Reader};
use crate::engine::Kind;
use crate::patch::{ListedBlock, Scan, distinct, invalid, positions};

/// Stores the ghosts of the rows that `file` is about to lose.
pub(super) async fn before_erasure(
    table: &Table,
    keys: &Arc<Keys>,
    file: &TableFile,
    holes: &BTreeMap<BlockId, RangeSet>,
) -> Result<()> {
    let scan = Scan::new(table, keys, table.schema());
    let mut witnesses = Witness::of_sections(&scan, file, |_| true).await?;
    witnesses.retain(|witness| witness.shows_rows);
    if Reader::list(table).await?.is_empty() {
        for_late_readers(&scan, file).await?;
    } else {
        witnesses.push(Witness::of_readers(&scan, file).await?);
    }
    for mut witness in witnesses {
        for block in ListedBlock::all_in(file) {
            let Some(holes) = holes.get(&block.id) else {
                continue;
            };
            let seen = witness.see(&scan, &scan.read(&block, &witness.reads).await?)?;
            for (row, position) in block.positions().enumerate() {
                if holes.contains(position.0 - block.first.0) {
                    witness.add(&scan, &block, Role::Left, &seen, row).await?;
                }
            }
        }
        witness.finish(&scan, file).await?;
    }
    Ok(())
}

/// A first lookup may be added, and filled, before `file` has lost its rows. Hashing every column
/// for so rare a case would slow all erasures, so one ghost that matches anything stands for them.
async fn for_late_readers(scan: &Scan, file: &TableFile) -> Result<()> {
    let mut ghosts = Ghosts::new(copyable_columns(scan));
    let ghost = Ghost {
        role: Role::Left,
        position: file.blocks[file.blocks.len() - 1].end().0 - 1,
        time: None,
    };
    ghosts.push(ghost, vec![UNKNOWN; ghosts.columns.len()]);
    ghosts.store(scan, Audience::Readers, &file.blocks[0]).await
}

fn copyable_columns(scan: &Scan) -> Vec<ColumnId> {
    let system = [
        ColumnId::POSITION,
        ColumnId::ACCEPT_TIME,
        ColumnId::PRODUCER,
    ];
    distinct((scan.schema.columns.iter().map(|it| it.id)).chain(system))
}

/// Gathers one audience's ghosts from one file.
pub(super) struct Witness {
    audience: Audience,
    /// A section's. Its ghosts have its keys and then its values.
    inputs: Option<Inputs>,
    /// Whether the audience's values can be those of the table's other rows.
    shows_rows: bool,
    reads: Vec<ColumnId>,
    time: ColumnId,
    tested: Vec<ColumnId>,
    amended: AmendedCells,
    ghosts: Ghosts,
}

/// What an audience can know of a block's rows.
struct Seen {
    positions: Vec<u64>,
    times: Vec<Option<i64>>,
    cells: Prints,
    /// Whether later rows can see each row.
    is_visible: Vec<bool>,
}

impl Witness {
    /// For each of the `chosen` sections that is filled in `file`, and has values that a repair changes.
    pub async fn of_sections(
        scan: &Scan,
        file: &TableFile,
        chosen: impl Fn(&Section) -> bool,
    ) -> Result<Vec<Self>> {
        let mut witnesses = Vec::new();
        for section in &scan.schema.derived {
            // Fills go in order, so if the file is not filled, neither is any row that could see it.
            let is_filled = scan.table.filled_to(section.id) > Some(file.blocks[0].id);
            if !is_filled || !chosen(section) {
                continue;
            }
            let bound = Bound::load(&scan.table, &scan.keys, &scan.schema, section).await?;
            if matches!(bound.rule.kind, Kind::Window { .. }) && extremes(&bound.rule).is_empty() {
                continue;
            }
            let own = &bound.own;
            let columns = ids_of(
                &scan.schema,
                own.key_names().iter().chain(own.value_names()),
            );
            let reads = own.columns().to_vec();
            witnesses.push(Self {
                audience: Audience::Section(section.id),
                shows_rows: bound.source_table().is_none(),
                time: time_column(scan),
                tested: ids_of(&scan.schema, own.where_names()),
                amended: amended_in(scan, file, Some(section), &reads).await?,
                ghosts: Ghosts::new(columns),
                inputs: Some(bound.own),
                reads,
            });
        }
        Ok(witnesses)
    }

    async fn of_readers(scan: &Scan, file: &TableFile) -> Result<Self> {
        let reads = copyable_columns(scan);
        Ok(Self {
            audience: Audience::Readers,
            inputs: None,
            shows_rows: true,
            time: time_column(scan),
            tested: Vec::new(),
            amended: amended_in(scan, file, None, &reads).await?,
            ghosts: Ghosts::new(reads.clone()),
            reads,
        })
    }

    /// Notes the rows of `block` that look different to its section once `new` is stored.
    pub async fn before_repair(
        &mut self,
        scan: &Scan,
        block: &ListedBlock,
        new: &NewValues,
    ) -> Result<()> {
        let new_for = |id: &ColumnId| new.iter().find(|(changed, _)| changed == id);
        if self.reads.iter().all(|id| new_for(id).is_none()) {
            return Ok(());
        }
        let stored = scan.read(block, &self.reads).await?;
        let columns = (self.reads.iter().zip(stored.columns())).zip(stored.schema_ref().fields());
        let repaired = RecordBatch::try_from_iter(columns.map(|((id, old), field)| {
            (
                field.name(),
                new_for(id).map_or(old, |(_, new)| new).clone(),
            )
        }));
        let repaired = repaired.map_err(invalid)?;
        let (before, after) = (self.see(scan, &stored)?, self.see(scan, &repaired)?);
        let keys = self.inputs.as_ref().map_or(0, |it| it.key_names().len());
        for row in 0..stored.num_rows() {
            let same_in_first =
                |count| (before.cells.row(row).take(count)).eq(after.cells.row(row).take(count));
            let has_moved = !same_in_first(keys);
            let differs =
                !same_in_first(usize::MAX) || before.is_visible[row] != after.is_visible[row];
            if has_moved {
                self.add(scan, block, Role::Moved, &after, row).await?;
            }
            if differs && self.shows_rows {
                self.add(scan, block, Role::Left, &before, row).await?;
                self.add(scan, block, Role::Came, &after, row).await?;
            }
        }
        Ok(())
    }

    pub async fn finish(mut self, scan: &Scan, file: &TableFile) -> Result<()> {
        (self.ghosts.store(scan, self.audience, &file.blocks[0])).await
    }

    /// `rows` has the columns `self.reads`, in that order.
    fn see(&self, scan: &Scan, rows: &RecordBatch) -> Result<Seen> {
        let column = |id: &ColumnId| -> &ArrayRef {
            rows.column((self.reads.binary_search(id)).expect("it reads what it needs"))
        };
        let cells =
            Fingerprinter::new(&scan.keys).of_each(self.ghosts.columns.iter().map(column))?;
        let times = micros(column(&self.time))?;
        let mut is_visible = Vec::from_iter(times.iter().map(Option::is_some));
        if let Some(inputs) = &self.inputs {
            let (passes, keys) = (inputs.rows(rows)?.passes_where, inputs.key_names().len());
            for (row, is_visible) in is_visible.iter_mut().enumerate() {
                *is_visible &= passes.as_ref().is_none_or(|passes| passes.value(row))
                    && cells.row(row).take(keys).all(|cell| cell != NULL);
            }
        }
        Ok(Seen {
            positions: Vec::from_iter(positions(rows).iter().map(|&at| at as u64)),
            times,
            cells,
            is_visible,
        })
    }

    async fn add(
        &mut self,
        scan: &Scan,
        block: &Block,
        role: Role,
        seen: &Seen,
        row: usize,
    ) -> Result<()> {
        let position = seen.positions[row];
        // Stored values were derived from the row as it was before any amendment.
        let is_unknown = |id: &ColumnId| role == Role::Left && self.amended.has(*id, position);
        let keys = self.inputs.as_ref().map_or(0, |it| it.key_names().len());
        let deciding = self.ghosts.columns[..keys].iter().chain(&self.tested);
        let may_be_visible = seen.is_visible[row] || deciding.chain([&self.time]).any(is_unknown);
        if role != Role::Moved && !may_be_visible {
            return Ok(());
        }
        let cells = self.ghosts.columns.iter().zip(seen.cells.row(row));
        let cells =
            Vec::from_iter(cells.map(|(id, cell)| if is_unknown(id) { UNKNOWN } else { cell }));
        let ghost = Ghost {
            role,
            position,
            time: seen.times[row].filter(|_| !is_unknown(&self.time)),
        };
        self.ghosts.push(ghost, cells);
        if self.ghosts.is_full() {
            self.ghosts.store(scan, self.audience, block).await?;
        }
        Ok(())
    }
}

async fn amended_in(
    scan: &Scan,
    file: &TableFile,
    section: Option<&Section>,
    columns: &[ColumnId],
) -> Result<AmendedCells> {
    if (file.blocks.iter()).all(|block| block.amended_revision(columns) == 0) {
        return Ok(AmendedCells::default());
    }
    let within = file.blocks[0].first.0..file.blocks[file.blocks.len() - 1].end().0;
    AmendedCells::load(&scan.table, section.map(|it| it.id), columns, within).await
}
