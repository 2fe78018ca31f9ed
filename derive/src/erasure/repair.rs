//! Repairs one section for one batch of ghosts: computes the new values, and then stores them.
//!
//! A new value is made of other rows, and a second erasure may take one of those meanwhile. So
//! each commit is fenced by the table's revision, and the values are computed again if a row or a
//! derived input that they could hold has changed.

use headrace_table::{
    BlockId, ColumnId, Edit, Head, Position, RangeSet, Result, Section, SectionId, Table,
    TableError, TableFile,
};

use super::copies::{Origin, look_up_again};
use super::ghosts::Ghosts;
use super::replay::replay;
use super::witness::Witness;
use crate::definition::{Bound, Source};
use crate::engine::MAX_OUTPUT_BYTES;
use crate::patch::{Changes, Listed, ListedBlock, Patch, Scan, Tape, invalid, is_overtaken};

/// New values beyond this wait on disk.
const PATCH_MEMORY: usize = 64 << 20;
/// How often in a row other processes may get in the way.
const MAX_ATTEMPTS: usize = 100;

/// Returns the number of rows that changed. A lookup needs its `source`.
pub(super) async fn repair(
    subject: &Source,
    section: SectionId,
    ghosts: &[Ghosts],
    source: Option<(&Source, Origin)>,
) -> Result<u64> {
    let (table, mut rows) = (&subject.table, 0);
    for _ in 0..MAX_ATTEMPTS {
        let seen = table.catch_up().await?;
        let scan = Scan::new(table, &subject.keys, table.schema());
        let found = scan.schema.derived.iter().find(|it| it.id == section);
        // A section that has been removed or rebuilt meanwhile needs no repair.
        let (Some(section), Some(end)) = (found, table.filled_to(section)) else {
            return Ok(rows);
        };
        let mut attempt = Attempt {
            scan: &scan,
            bound: Bound::load(table, &scan.keys, &scan.schema, section).await?,
            end,
            seen,
            source: None,
            rows: &mut rows,
        };
        match attempt.run(ghosts, source).await {
            Ok(true) => return Ok(rows),
            Ok(false) => {}
            Err(_) if table.schema().version != scan.schema.version => {}
            Err(error) => return Err(error),
        }
    }
    Err(invalid("other erasures kept changing the same rows"))
}

struct Attempt<'a> {
    scan: &'a Scan,
    bound: Bound,
    /// Later blocks were filled after the change that the ghosts tell of.
    end: BlockId,
    /// The new values are known to be right as of this commit.
    seen: Head,
    /// A lookup's source, and its revision when it was read.
    source: Option<(&'a Table, u64)>,
    rows: &'a mut u64,
}

impl<'a> Attempt<'a> {
    /// False if the values must be computed again.
    async fn run(
        &mut self,
        ghosts: &[Ghosts],
        source: Option<(&'a Source, Origin)>,
    ) -> Result<bool> {
        let (scan, mut tape) = (self.scan, Tape::new(PATCH_MEMORY));
        if let Some((source, origin)) = source {
            self.source = Some((&source.table, source.table.catch_up().await?.revision));
            look_up_again(
                scan,
                &self.bound,
                source,
                (ghosts, origin),
                self.end,
                &mut tape,
            )
            .await?;
        } else {
            replay(scan, &self.bound, ghosts, self.end, &mut tape).await?;
        }
        let patch = Listed::new(tape, self.bound.output_ids(), MAX_OUTPUT_BYTES);
        let (mut done, mut attempts) = (0, 0);
        while let Some(position) = patch.next_from(done)? {
            if !self.is_still_right().await? {
                return Ok(false);
            }
            attempts += 1;
            match self.repair_file_at(Position(position), &patch).await {
                Ok(end) => (done, attempts) = (end.0, 0),
                Err(TableError::Expired { oldest }) if oldest.0 > position => done = oldest.0,
                Err(error) if is_overtaken(&error) && attempts < MAX_ATTEMPTS => {}
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }

    async fn is_still_right(&mut self) -> Result<bool> {
        let Scan { table, schema, .. } = self.scan;
        let head = table.catch_up().await?;
        // After this table's head: the source's erasure raises this table's revision afterwards.
        if let Some((source, revision)) = self.source
            && source.catch_up().await?.revision != revision
        {
            return Ok(false);
        }
        let inputs = self.bound.own.columns().iter().copied();
        let derived: Vec<ColumnId> = inputs
            .filter(|&id| schema.section_of(id).is_some())
            .collect();
        let revised = table.blocks_revised_since(&self.seen).await?;
        let is_overtaken = (revised.iter())
            .any(|block| block.id < self.end && block.revision_for(&derived) > self.seen.revision);
        self.seen = head;
        Ok(!is_overtaken && head.schema_version == schema.version)
    }

    /// Returns the position after the file.
    async fn repair_file_at(&mut self, position: Position, patch: &Listed) -> Result<Position> {
        let (scan, table) = (self.scan, &self.scan.table);
        let lost = || invalid(format!("the table no longer has position {position}"));
        let block = table.block_at(position).await?.ok_or_else(lost)?;
        let file: TableFile = table.file_from(block.id).await?.ok_or_else(lost)?;
        let end = file.blocks.last().map_or(position, |block| block.end());

        let outputs = &self.bound.section.columns;
        let reads_output =
            |other: &Section| outputs.iter().any(|it| other.reads.contains(&it.name));
        let mut witnesses = Witness::of_sections(scan, &file, reads_output).await?;
        let (mut changed, mut rows) = (RangeSet::default(), 0);
        for block in ListedBlock::all_in(&file) {
            if !patch.may_touch(&block) {
                continue;
            }
            let changes = Changes::of(
                patch,
                &scan.schema,
                &scan.read(&block, patch.reads()).await?,
            )?;
            let count = changes.rows().count() as u64;
            if count == 0 {
                continue;
            }
            rows += count;
            changed.insert_one(block.id.0);
            if !witnesses.is_empty() {
                let new = changes.into_values()?;
                for witness in &mut witnesses {
                    witness.before_repair(scan, &block, &new).await?;
                }
            }
        }
        if rows > 0 {
            for witness in witnesses {
                witness.finish(scan, &file).await?;
            }
            let revision = self.seen.revision;
            (scan.rewrite(file, &changed, patch, Edit::Repair { revision })).await?;
            *self.rows += rows;
        }
        Ok(end)
    }
}
