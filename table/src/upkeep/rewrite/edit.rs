//! Rewrites that give some columns new values: filling derived columns, amending and repairing.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow_array::ArrayRef;
use futures::stream::BoxStream;

use crate::log::State;
use crate::{
    Block, ClaimKey, Column, ColumnId, CommitNumber, Progress, Reason, Result, Schema, SectionId,
    TableError, TableFile,
};

/// One block's new columns, with a value for each row that it stores. They may be dictionaries.
pub type NewValues = Vec<(ColumnId, ArrayRef)>;

pub(crate) type BlockValues<'a> = BoxStream<'a, Result<NewValues>>;

/// Why a file gets new values.
#[derive(Clone, Debug)]
pub enum Edit {
    /// Every block gives all the columns of `sections`, which must be filled just up to this file.
    Fill {
        sections: Vec<SectionId>,
        /// The table's revision when the values were computed. If rows have been erased or amended
        /// since, the values may hold them as they were, and the fill is refused.
        revision: u64,
        /// For each lookup, the commit of its source table that it saw.
        sources: BTreeMap<String, CommitNumber>,
    },
    /// A block gives those of the producers' `columns` that change in it.
    Amend {
        columns: Vec<ColumnId>,
        rows: u64,
        /// Claimed for good, so that an amendment that is run again knows what it has done.
        claim: (ClaimKey, Range<u64>),
    },
    /// A block gives the derived columns that held an erased row. `revision` is as for a fill.
    Repair { revision: u64 },
}

impl Edit {
    pub(super) fn reason(&self) -> Reason {
        match self {
            Self::Fill { .. } => Reason::Fill,
            Self::Amend { .. } => Reason::Amend,
            Self::Repair { .. } => Reason::Repair,
        }
    }

    pub(super) fn sections(&self) -> &[SectionId] {
        match self {
            Self::Fill { sections, .. } => sections,
            _ => &[],
        }
    }

    /// The columns that the new file must have as `schema` has them.
    pub(super) fn amended<'a>(&self, schema: &'a Schema) -> Result<Vec<&'a Column>> {
        let Self::Amend { columns, .. } = self else {
            return Ok(Vec::new());
        };
        let find = |id: &ColumnId| {
            let column = schema.columns.iter().find(|column| column.id == *id);
            column.ok_or_else(|| {
                TableError::Invalid(format!("column {id} cannot be amended; was it retired?"))
            })
        };
        columns.iter().map(find).collect()
    }

    /// Whether a job may have read other values in `column` of `block`. None has before a first fill.
    pub(super) fn revises(&self, schema: &Schema, block: &Block, column: ColumnId) -> bool {
        let Self::Fill { .. } = self else {
            return true;
        };
        (schema.section_of(column))
            .is_some_and(|section| section.generation() > 0 && block.id < section.first_new_block)
    }

    /// What the commit claims.
    pub(super) fn progress(&self) -> Progress {
        let mut progress = Progress::default();
        if let Self::Amend { claim, .. } = self {
            let (key, numbers) = claim.clone();
            progress
                .permanent_claims
                .entry(key)
                .or_default()
                .insert(numbers);
        }
        progress
    }

    /// Refuses an edit that is out of turn, or was computed from rows that have changed.
    pub(super) fn check(&self, state: &State, file: &TableFile) -> Result<()> {
        let refuse = |cause: &str| Err(TableError::Conflict(cause.into()));
        let is_next = |section| state.filled.get(section) == Some(&file.first().id);
        match self {
            _ if !self.sections().iter().all(is_next) => {
                refuse("another process has filled these columns, or changed their definition")
            }
            Self::Fill { revision, .. } | Self::Repair { revision }
                if state.last_edit > *revision =>
            {
                refuse("rows were erased or amended meanwhile")
            }
            _ => state.check_progress(&self.progress()),
        }
    }
}
