//! Erases the rows that a change took out of a Delta table, by their keys.
//!
//! An erasure cannot be undone, and a key may also belong to a row that the Delta table still has.
//! So unless the table's rows with those keys are exactly rows that are gone, the keys are first
//! looked for in all the Delta table's files.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use headrace_table::{BlockReader, ColumnId, Erasure, Position, TableError};
use parking_lot::Mutex;

use super::actions::Commit;
use super::changes::{Gone, Print, keys_among, prints};
use super::layout::Layout;
use super::step::{Context, RESTART};
use crate::files::FileError;

/// The keys of some of the table's rows.
type Found = BTreeMap<Position, Print>;

pub(super) struct Erasing<'a> {
    pub context: &'a Context,
    pub commit: &'a Commit,
    /// No row from here on came before the commit.
    pub end: Position,
    pub erased: u64,
    /// Rows that stay because only a duplicate of theirs is gone.
    pub spared: usize,
}

impl Erasing<'_> {
    pub async fn erase(&mut self, mut gone: Gone) -> Result<(), FileError> {
        let (context, change) = (self.context, self.commit.describe());
        let (table, keys) = (&context.ledger.table, &context.ledger.keys);
        let refuse = |cause: String| {
            let remedy = "Give --erase-by columns that identify one row, or first erase them all \
                          with `headrace erase`";
            context.stop(&format!("{cause}, so they were not erased"), remedy)
        };
        let found = Arc::new(Mutex::new(Found::new()));
        let (count, _) = self
            .choosing(&gone, found.clone())
            .count(table, keys)
            .await?;
        if count > gone.rows {
            return Err(refuse(format!(
                "{change} took out {} of its rows, but {count} of this table's have the same key",
                gone.rows
            )));
        }
        let found = std::mem::take(&mut *found.lock());
        let may_be_copies = !context.dedupe_key.is_empty();
        if !found.is_empty() && (may_be_copies || !self.are_all_gone(&found, &gone).await?) {
            let still_there = self.still_there(&gone.keys).await?;
            gone.carried_keys.extend(still_there);
        }
        let shared = found
            .values()
            .filter(|&key| gone.carried_keys.contains(key))
            .count();
        if shared > 0 && context.dedupe_key != context.reading.key {
            return Err(refuse(format!(
                "{change} took out rows whose keys it still has, as do {shared} of this table's rows"
            )));
        }
        self.spared += shared;
        gone.keys.retain(|key| !gone.carried_keys.contains(key));
        // Even with none found, this finishes an erasure that was interrupted.
        let erasure = self.choosing(&gone, Arc::default());
        self.erased += (context.erase)(table, keys, erasure).await?;
        Ok(())
    }

    /// Chooses the rows that have `gone`'s keys, and puts in `found` as many as are gone.
    fn choosing(&self, gone: &Gone, found: Arc<Mutex<Found>>) -> Erasure {
        let (keys, most, end) = (gone.keys.clone(), gone.rows as usize, self.end);
        let stored = Stored::new(self.context, self.context.reading.key.iter().copied());
        let ids = stored.ids.clone();
        Erasure::new(self.context.schema.clone(), &ids, move |rows| {
            let mut chosen = stored.prints(rows)?;
            chosen.retain(|(position, key)| *position < end && keys.contains(key));
            let mut found = found.lock();
            if found.len() < most {
                found.extend(chosen.iter().copied());
            }
            Ok(chosen.into_iter().map(|(position, _)| position).collect())
        })
    }

    /// Whether each row that was `found` has all the values of one that is gone.
    async fn are_all_gone(&self, found: &Found, gone: &Gone) -> Result<bool, TableError> {
        let Context { ledger, schema, .. } = self.context;
        let reader = BlockReader::new(ledger.table.clone(), ledger.keys.clone());
        let (stored, mut next) = (
            Stored::new(self.context, 0..schema.columns.len()),
            Position(0),
        );
        while let Some((&position, _)) = found.range(next..).next() {
            let Some(block) = ledger.table.block_at(position).await? else {
                return Ok(false);
            };
            let fetched = match reader.fetch(&block, schema, &stored.ids).await {
                Err(TableError::Erased { .. } | TableError::Expired { .. }) => return Ok(false),
                fetched => fetched?,
            };
            for (position, values) in stored.prints(&fetched.decode(&stored.ids)?)? {
                if found.contains_key(&position) && !gone.values.contains(&values) {
                    return Ok(false);
                }
            }
            next = Position(block.first.0 + u64::from(block.rows));
        }
        Ok(true)
    }

    /// Those of `keys` that are in the files that the commit left alone.
    async fn still_there(&self, keys: &HashSet<Print>) -> Result<HashSet<Print>, FileError> {
        let (context, version) = (self.context, self.commit.version);
        let Some(snapshot) = context.log.snapshot_at(version).await? else {
            return Err(context.stop("its log has just been cleaned up", RESTART));
        };
        let added =
            HashSet::<String>::from_iter(self.commit.data_added().into_iter().map(|it| it.path));
        let (layout, mut parts) = (Layout::of(&snapshot), Vec::new());
        for file in context.log.files(&snapshot).await? {
            if !added.contains(&file.path) {
                context.require(&file, version).await?;
                parts.push(layout.part(&context.log, &file, None).await?);
            }
        }
        let (keys, reading) = (keys.clone(), context.reading.clone());
        let search = tokio::task::spawn_blocking(move || keys_among(parts, &keys, &reading));
        search.await.expect("searching does not panic")
    }
}

/// Some of the table's columns, to be read with `_position` after them.
struct Stored {
    ids: Vec<ColumnId>,
    types: Vec<arrow_schema::DataType>,
}

impl Stored {
    fn new(context: &Context, places: impl Iterator<Item = usize>) -> Self {
        let columns = places.map(|at| &context.schema.columns[at]);
        let (mut ids, types): (Vec<_>, _) = columns.map(|it| (it.id, it.ty.to_arrow())).unzip();
        ids.push(ColumnId::POSITION);
        Self { ids, types }
    }

    fn prints(&self, rows: &RecordBatch) -> Result<Vec<(Position, Print)>, TableError> {
        let columns = rows.columns().iter().zip(&self.types);
        let plain: Result<Vec<_>, _> = columns.map(|(it, ty)| arrow_cast::cast(it, ty)).collect();
        let prints = plain.and_then(|plain| prints(&plain));
        let prints = prints.map_err(|error| TableError::Invalid(error.to_string()))?;
        let positions = rows.column(self.types.len()).as_primitive::<Int64Type>();
        let positions = positions.values().iter().map(|&at| Position(at as u64));
        Ok(positions.zip(prints).collect())
    }
}
