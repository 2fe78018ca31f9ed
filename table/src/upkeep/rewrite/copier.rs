//! The new file of a rewrite, block by block. No I/O: it moves to a CPU thread for each step.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, ArrayRef, RecordBatch};
use bytes::Bytes;

use super::edit::Edit;
use super::replacement::Replacement;
use crate::block::LaterColumns;
use crate::cut::array_bytes;
use crate::file::{Assembler, FileKey};
use crate::log::{BlockEdit, EventTimes};
use crate::whole_file::{FilePart, seal_rows};
use crate::{
    Block, BlockId, ColumnId, DataFile, Keys, Result, Schema, Table, TableError, Timestamp,
    ValueType,
};

pub(super) struct Copier {
    pub replacement: Arc<Replacement>,
    /// The new file's columns.
    pub schema: Arc<Schema>,
    later: LaterColumns,
    /// The table's, when the rewrite began.
    current: Arc<Schema>,
    event_time: Option<ColumnId>,
    key: FileKey,
    assembler: Assembler,
    edits: BTreeMap<BlockId, BlockEdit>,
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
            key: FileKey::generate(keys, table.id(), path),
            assembler: Assembler::new(path.to_owned(), &schema, &replacement.order),
            event_time: (table.event_time_column()).and_then(|name| current.column_id(name)),
            schema,
            later,
            current,
            edits: BTreeMap::new(),
        })
    }

    /// Adds `block`, which `source` holds, with `new` in place of those columns. Returns the file's
    /// next bytes.
    pub fn add_block(
        &mut self,
        source: &FilePart,
        block: &Block,
        new: &[(ColumnId, ArrayRef)],
    ) -> Result<Bytes> {
        if let Some(edit) = &self.replacement.edit {
            self.check(edit, block, new)?;
            if !new.is_empty() {
                let described = self.describe(edit, block, new)?;
                self.edits.insert(block.id, described);
            }
        }
        let row_group = (block.id.0 - self.replacement.first_block().0) as u16;
        let holes = self.replacement.holes.get(&block.id);
        let group = source.copy(block, holes, new, row_group, &self.schema, &self.key)?;
        Ok(self.assembler.add(group))
    }

    /// Adds a block from its decoded rows.
    pub fn add_rows(&mut self, rows: &RecordBatch, row_group: u16) -> Result<Bytes> {
        let group = seal_rows(rows, &self.schema, &self.key, row_group)?;
        Ok(self.assembler.add(group))
    }

    /// The file's last bytes, and what the log is to say of it and of its blocks.
    pub fn finish(self) -> Result<(Bytes, DataFile, BTreeMap<BlockId, BlockEdit>)> {
        let finished = self.assembler.finish(&self.schema, &self.key);
        let (footer, mut file) = finished.map_err(TableError::cannot_encode)?;
        file.later = self.later;
        Ok((footer, file, self.edits))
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
            if !is_allowed(*id) || self.schema.column(*id).is_none() {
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
