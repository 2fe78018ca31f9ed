//! The new file of a rewrite, a row group at a time. No I/O: it moves to a CPU thread for each step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, ArrayRef, RecordBatch};
use bytes::Bytes;

use super::destination::Destination;
use super::edit::{Edit, NewValues};
use super::joiner::Joiner;
use super::replacement::Replacement;
use super::row_group;
use crate::block::LaterColumns;
use crate::cut::array_bytes;
use crate::file::{Assembler, FileKey, RowGroup};
use crate::log::{BlockEdit, EventTimes};
use crate::whole_file::FilePart;
use crate::{
    Block, BlockId, ColumnId, DataFile, Keys, Result, Schema, Span, Table, TableError, Timestamp,
    ValueType,
};

pub(super) struct Copier {
    pub replacement: Arc<Replacement>,
    destination: Destination,
    later: LaterColumns,
    /// The table's, when the rewrite began.
    current: Arc<Schema>,
    event_time: Option<ColumnId>,
    /// See [`Replacement::joins`].
    joins: BTreeSet<BlockId>,
    joiner: Joiner,
    assembler: Assembler,
    edits: BTreeMap<BlockId, BlockEdit>,
}

/// What came of adding a row group.
pub(super) enum Step {
    /// The next row group is to join it.
    Gathered,
    /// [`Copier::seal_more`] has work to do.
    Sealing,
    /// The file's next bytes.
    Wrote(Bytes),
}

impl Copier {
    pub fn new(
        table: &Table,
        keys: &Keys,
        replacement: &Arc<Replacement>,
        path: &str,
    ) -> Result<Self> {
        let (old, current) = (replacement.old[0].data(), table.schema());
        let mut later = old.later.clone();
        if let Some(edit) = &replacement.edit {
            later.sections.extend(edit.sections());
            let held = table.schema_of(old)?;
            for column in edit.amended(&current)? {
                if held.column(column.id) != Some(column) {
                    later.amended.retain(|narrow| narrow.id != column.id);
                    later.amended.push(column.clone());
                }
            }
        }
        (later.sections).retain(|&id| current.derived.iter().any(|section| section.id == id));
        later.sections.sort_unstable();
        later.sections.dedup();
        later.amended.sort_by_key(|column| column.id);
        let schema = table.schema_with(old, &later)?;
        Ok(Self {
            replacement: Arc::clone(replacement),
            joins: replacement.joins(),
            joiner: Joiner::default(),
            assembler: Assembler::new(path.to_owned(), &schema, &replacement.order),
            event_time: (table.event_time_column()).and_then(|name| current.column_id(name)),
            destination: Destination {
                schema,
                key: FileKey::generate(keys, table.id(), path),
                format: table.format(),
            },
            later,
            current,
            edits: BTreeMap::new(),
        })
    }

    /// The new file's columns.
    pub fn schema(&self) -> &Schema {
        &self.destination.schema
    }

    /// Adds the old row group `span`, which `source` holds. For an edit, `new` has each block's new
    /// columns.
    pub fn add(&mut self, source: &FilePart, span: &Span, new: &[NewValues]) -> Result<Step> {
        self.note_edits(span, new)?;
        let (destination, number) = (&self.destination, self.assembler.next_row_group());
        let is_joined_by_next = self.joins.contains(&span.ids().end);
        if self.joiner.is_empty() && !is_joined_by_next {
            let holes = &self.replacement.holes;
            let group = row_group::copy(source, span, holes, new, (destination, number))?;
            return Ok(Step::Wrote(self.assembler.add(group)));
        }
        self.joiner.add(source, span, &destination.schema)?;
        Ok(match is_joined_by_next {
            true => Step::Gathered,
            false => Step::Sealing,
        })
    }

    pub fn seal_more(&mut self) -> Result<Step> {
        let number = self.assembler.next_row_group();
        Ok(match self.joiner.seal_next(&self.destination, number)? {
            Some(group) => Step::Wrote(self.assembler.add(group)),
            None => Step::Sealing,
        })
    }

    /// Adds the row group `span` from its decoded `rows`, which are all that it has stored, or none.
    pub fn add_rows(&mut self, span: &Span, rows: &RecordBatch) -> Result<Bytes> {
        let places = self.destination.places(self.assembler.next_row_group());
        let chunks = (places.zip(rows.columns()))
            .map(|((place, column), values)| self.destination.seal(values, column, place));
        let chunks = chunks.collect::<Result<_>>()?;
        let block_rows = match rows.num_rows() {
            0 => vec![0; span.blocks().len()],
            _ => span.blocks().iter().map(Block::stored_rows).collect(),
        };
        Ok(self.assembler.add(RowGroup { block_rows, chunks }))
    }

    /// The file's last bytes, and what the log is to say of it and of its blocks.
    pub fn finish(self) -> Result<(Bytes, DataFile, BTreeMap<BlockId, BlockEdit>)> {
        let Destination {
            schema,
            key,
            format,
        } = self.destination;
        let finished = self.assembler.finish(&schema, &key, format);
        let (footer, mut file) = finished.map_err(TableError::cannot_encode)?;
        file.later = self.later;
        Ok((footer, file, self.edits))
    }

    fn note_edits(&mut self, span: &Span, new: &[NewValues]) -> Result<()> {
        let Some(edit) = &self.replacement.edit else {
            return Ok(());
        };
        for (block, new) in span.blocks().iter().zip(new) {
            self.check(edit, block, new)?;
            if !new.is_empty() {
                let described = self.describe(edit, block, new)?;
                self.edits.insert(block.id, described);
            }
        }
        Ok(())
    }

    /// A column that is missing or of the wrong length would be stored as if it were right.
    fn check(&self, edit: &Edit, block: &Block, new: &[(ColumnId, ArrayRef)]) -> Result<()> {
        let is_filled = |id: ColumnId| {
            let section = self.current.section_of(id);
            section.is_some_and(|section| edit.sections().contains(&section.id))
        };
        let is_allowed = |id: ColumnId| match edit {
            Edit::Fill { .. } => is_filled(id),
            Edit::Amend { columns, .. } => columns.contains(&id),
            Edit::Repair { .. } => self.current.section_of(id).is_some(),
        };
        for (id, values) in new {
            if !is_allowed(*id) || self.schema().column(*id).is_none() {
                return Err(TableError::Conflict(format!(
                    "column {id} is not one that this rewrite may change"
                )));
            }
            if values.len() != block.stored_rows() as usize {
                let (count, block) = (values.len(), block.id);
                return Err(TableError::Invalid(format!(
                    "column {id} has {count} new values, which is not the length of block {block}"
                )));
            }
        }
        let is_given = |id: ColumnId| new.iter().any(|(given, _)| *given == id);
        let sections = self.current.derived.iter();
        let filled = sections.filter(|section| edit.sections().contains(&section.id));
        let mut columns = filled.flat_map(|section| &section.columns);
        match columns.find(|column| !is_given(column.id)) {
            Some(column) => Err(TableError::Invalid(format!(
                "the fill of block {} lacks {:?}",
                block.id, column.name
            ))),
            None => Ok(()),
        }
    }

    fn describe(
        &self,
        edit: &Edit,
        block: &Block,
        new: &[(ColumnId, ArrayRef)],
    ) -> Result<BlockEdit> {
        let mut described = BlockEdit::default();
        for (id, values) in new {
            let bytes = array_bytes(values, 0..values.len());
            described.bytes.insert(*id, bytes as u64);
            if edit.revises(&self.current, block, *id) {
                described.revised.insert(*id);
            }
            if Some(*id) == self.event_time {
                let times = arrow_cast::cast(values, &ValueType::Timestamp.to_arrow());
                let times = times.map_err(TableError::cannot_encode)?;
                let times = times.as_primitive::<TimestampMicrosecondType>();
                let present = || times.iter().flatten().map(Timestamp);
                let range = present().min().zip(present().max());
                described.event_times = Some(EventTimes { range });
            }
        }
        Ok(described)
    }
}
