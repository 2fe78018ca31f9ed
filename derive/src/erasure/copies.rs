//! Replaces a lookup's copies of rows that its source has lost.
//!
//! A copy becomes what its row would have got without the erased row: the key's version before
//! that one, or else null. It never becomes a later version, which would leak the future.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::{ArrayRef, TimestampMicrosecondArray};
use foldhash::HashSet;
use futures::TryStreamExt;
use headrace_table::{BlockId, Result};

use super::amended::AmendedCells;
use super::fingerprint::{Fingerprinter, NULL};
use super::ghosts::{Ghost, Ghosts, Role};
use super::selection::{Scratch, Selected, Selector, ids_of, time_column};
use super::suspects::{ANY_TIME, Order, Suspects, combine};
use crate::definition::{Bound, Source};
use crate::engine::{Index, Kind, Rows, Rule};
use crate::patch::{Scan, Tape, invalid};

/// Whose rows some ghosts are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// Rows that were erased from the lookup's source.
    Source,
    /// Rows of the lookup's own table, whose keys a repair has changed.
    Own,
}

/// Lists in `patches` the new values for the blocks before `end`.
pub(super) async fn look_up_again(
    scan: &Scan,
    bound: &Bound,
    source: &Source,
    (ghosts, origin): (&[Ghosts], Origin),
    end: BlockId,
    patches: &mut Tape,
) -> Result<()> {
    let inputs = bound.source_inputs(&source.table)?;
    let theirs = Scan::new(&source.table, &source.keys, inputs.schema().clone());
    let own_keys = ids_of(&scan.schema, bound.own.key_names());
    let their_keys = ids_of(&theirs.schema, inputs.key_names());
    let (prints, ghost_keys, erased, moved) = match origin {
        Origin::Source => (
            Fingerprinter::new(&source.keys),
            &their_keys,
            ghosts,
            &[][..],
        ),
        Origin::Own => (Fingerprinter::new(&scan.keys), &own_keys, &[][..], ghosts),
    };
    let placing = Vec::from_iter(own_keys.iter().copied().chain([time_column(scan)]));
    let strays = AmendedCells::load(&scan.table, Some(bound.section.id), &placing, 0..u64::MAX);
    let strays = strays.await?;

    let by_time = bound.rule.kind == Kind::Lookup { by_time: true };
    let columns = [
        their_keys.clone(),
        ids_of(&theirs.schema, inputs.value_names()),
    ]
    .concat();
    let in_order = |ghost: Ghost| match by_time {
        true => Some(ghost),
        false => Some(Ghost {
            time: Some(ghost.position as i64),
            ..ghost
        }),
    };
    let for_strays = |ghost: Ghost| (!strays.is_empty()).then_some(ghost);
    let moved = moved.iter().flat_map(|ghosts| &ghosts.rows);
    let scratch = Scratch::new()?;
    // Without times, positions take their place, so that an earlier version can be asked for.
    let rule = Rule {
        kind: Kind::Lookup { by_time: true },
        ..bound.rule.clone()
    };
    let mut versions = Versions {
        index: scratch.index(0, &rule)?,
        by_time,
        prints,
        erased: Suspects::new(erased, &columns, 0, in_order).all_admitted(),
        erased_anywhere: Suspects::new(erased, &columns, own_keys.len(), for_strays).all_admitted(),
        lookalikes: BTreeSet::new(),
        moved: (moved
            .filter(|it| it.role == Role::Moved)
            .map(|it| it.position))
        .collect(),
        strays,
    };

    let keys = Suspects::new(ghosts, ghost_keys, 0, Some).all_admitted();
    let keys = versions.strays.is_empty().then_some(&keys);
    let selector = |scan, inputs| Selector {
        scan,
        inputs,
        prints,
        keys,
    };
    let (sources, readers) = (selector(&theirs, &inputs), selector(scan, &bound.own));
    let (source_keys, reader_keys) = (sources.key_ids(), readers.key_ids());
    let mut blocks = sources.each(&source_keys, source.table.head().next_block, |_| Vec::new());
    while let Some(selected) = blocks.try_next().await? {
        versions.absorb(&selected)?;
    }
    let mut blocks = readers.each(&reader_keys, end, |_| bound.output_ids());
    while let Some(selected) = blocks.try_next().await? {
        versions.replace_copies(bound, &selected, patches)?;
    }
    Ok(())
}

/// The source's rows that are left, for the keys that matter.
struct Versions {
    index: Index,
    by_time: bool,
    prints: Fingerprinter,
    erased: Suspects,
    /// For strays.
    erased_anywhere: Suspects,
    /// The rows that are left with the key and values of an erased one, by a hash of those.
    lookalikes: BTreeSet<(u64, Order)>,
    moved: HashSet<u64>,
    /// Rows whose own key or time has been amended. They may have copied any key's row.
    strays: AmendedCells,
}

impl Versions {
    fn absorb(&mut self, source: &Selected) -> Result<()> {
        let values = self.prints.of_each(&source.rows.values)?;
        let mut times = source.times.clone();
        for (row, position) in source.rows.positions.iter().enumerate() {
            if !self.by_time {
                times[row] = Some(position.0 as i64);
            }
            let cells = Vec::from_iter(source.keys.row(row).chain(values.row(row)));
            if let Some(time) = times[row].filter(|_| self.erased.include(&cells)) {
                (self.lookalikes).insert((combine(cells.into_iter()), (time, position.0)));
            }
        }
        let rows = at_times(&source.rows, times);
        (self.index.absorb(source.block.id, 0, &rows)).map_err(invalid)
    }

    fn replace_copies(&self, bound: &Bound, reader: &Selected, patches: &mut Tape) -> Result<()> {
        let stored = self.prints.of_each(&reader.stored(&bound.section))?;
        let (mut stale, mut times, mut cells) = (Vec::new(), Vec::new(), Vec::new());
        for (row, position) in reader.rows.positions.iter().enumerate() {
            cells.clear();
            cells.extend(reader.keys.row(row).chain(stored.row(row)));
            let newest_seen = reader.times[row].map(|it| if self.by_time { it } else { i64::MAX });
            // Without times, nulls may well be from before the key had any row.
            let is_blank = !self.by_time && stored.row(row).all(|cell| cell == NULL);
            let is_lost = self.strays.has_row(position.0) && self.erased_anywhere.include(&cells);
            let time = if self.moved.contains(&position.0) || is_lost && !is_blank {
                Some(newest_seen)
            } else {
                let newest_seen = newest_seen.filter(|_| !is_blank);
                newest_seen
                    .and_then(|it| self.copied_at(&cells, it))
                    .map(Some)
            };
            if time.is_some() {
                stale.extend((0..bound.section.columns.len()).map(|column| (row, column)));
            }
            times.push(time.flatten());
        }
        if stale.is_empty() {
            return Ok(());
        }
        let fresh = self.index.ask(&at_times(&reader.rows, times));
        reader.list(&bound.section, &fresh.map_err(invalid)?, &stale, patches)
    }

    /// If `cells` are a copy of an erased row, the time as of which to look up again.
    fn copied_at(&self, cells: &[u64], newest_seen: i64) -> Option<i64> {
        let ghost = self.erased.newest(cells, (i64::MIN, newest_seen))?;
        let hash = combine(cells.iter().copied());
        let seen = (hash, (i64::MIN, 0))..=(hash, (newest_seen, u64::MAX));
        match self.lookalikes.range(seen).next_back() {
            // Without times, nothing tells which of several equal versions a row has copied.
            Some(_) if !self.by_time => None,
            None if !self.by_time => Some(self.erased.oldest(cells)?.0),
            Some(&(_, lookalike)) if lookalike > ghost || ghost.0 == ANY_TIME => None,
            _ => Some(ghost.0.min(newest_seen)),
        }
    }
}

fn at_times(rows: &Rows, times: Vec<Option<i64>>) -> Rows {
    let times: ArrayRef = Arc::new(TimestampMicrosecondArray::from(times).with_timezone("UTC"));
    Rows {
        times,
        ..rows.clone()
    }
}
