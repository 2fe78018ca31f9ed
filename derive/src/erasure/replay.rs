//! Computes again the histories, minima and maxima that hold a ghost.
//!
//! The rows of the ghosts' keys are replayed through a state of their own. A value is replaced if
//! it shows a ghost's values, and its row could see that ghost.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType};
use arrow_array::{ArrayRef, Int64Array};
use foldhash::{HashMap, HashSet};
use futures::TryStreamExt;
use headrace_table::{Block, BlockId, ColumnId, ColumnType, Result, ValueType};

use super::amended::AmendedCells;
use super::entries::{Entries, groups_of};
use super::fingerprint::{Fingerprinter, Prints};
use super::ghosts::{Ghost, Ghosts, Role};
use super::selection::{Scratch, Selected, Selector, ids_of, time_column};
use super::suspects::{Order, Suspects, combine};
use crate::definition::Bound;
use crate::engine::{Kind, Rows, Rule};
use crate::patch::{Scan, Tape, invalid};

/// Lists in `patches` the new values for the blocks before `end`.
pub(super) async fn replay(
    scan: &Scan,
    bound: &Bound,
    ghosts: &[Ghosts],
    end: BlockId,
    patches: &mut Tape,
) -> Result<()> {
    let (own, section) = (&bound.own, &bound.section);
    let key_ids = ids_of(&scan.schema, own.key_names());
    let placing = Vec::from_iter(key_ids.iter().copied().chain([time_column(scan)]));
    let mut deciding = [placing.clone(), ids_of(&scan.schema, own.where_names())].concat();
    deciding.retain(|&id| scan.schema.section_of(id).is_none());
    let strays = AmendedCells::load(&scan.table, Some(section.id), &placing, 0..u64::MAX).await?;
    let mut judge = Judge::new(scan, bound, ghosts, strays);

    let keys = Suspects::new(ghosts, &key_ids, 0, Some).all_admitted();
    let selector = Selector {
        scan,
        inputs: own,
        prints: judge.prints,
        keys: judge.strays.is_empty().then_some(&keys),
    };
    let all = ghosts.iter().flat_map(|ghosts| &ghosts.rows);
    let first = all.map(|ghost| ghost.position).min().unwrap_or(u64::MAX);
    let may_hold_one = |block: &Block| block.end().0 > first;
    let outputs = |block: &Block| match may_hold_one(block) {
        true => bound.output_ids(),
        false => Vec::new(),
    };

    let scratch = Scratch::new()?;
    let values = scratch.index(0, &bound.rule)?;
    // A second history tells which rows are in the first.
    let order_rule = Rule {
        values: Vec::from([ValueType::Timestamp, ValueType::Int64].map(ColumnType::Single)),
        ..bound.rule.clone()
    };
    let orders = (judge.last.map(|_| scratch.index(1, &order_rule))).transpose()?;
    let read_first = selector.key_ids();
    let mut blocks = selector.each(&read_first, end, outputs);
    while let Some(selected) = blocks.try_next().await? {
        let (id, rows) = (selected.block.id, &selected.rows);
        judge.knows_members &= selected.block.amended_revision(&deciding) == 0;
        let orders = orders.as_ref().map(|index| (index, with_orders(rows)));
        if !may_hold_one(&selected.block) {
            values.absorb(id, 0, rows).map_err(invalid)?;
            if let Some((index, rows)) = orders {
                index.absorb(id, 0, &rows).map_err(invalid)?;
            }
            continue;
        }
        let fresh = values.advance(id, 0, rows).map_err(invalid)?;
        let orders = orders.map(|(index, rows)| index.advance(id, 0, &rows));
        let orders = orders.transpose().map_err(invalid)?;
        let stale = judge.stale(&selected, &fresh, orders.as_deref())?;
        selected.list(section, &fresh, &stale, patches)?;
    }
    Ok(())
}

fn with_orders(rows: &Rows) -> Rows {
    let positions = Int64Array::from_iter_values(rows.positions.iter().map(|at| at.0 as i64));
    Rows {
        values: vec![rows.times.clone(), Arc::new(positions)],
        ..rows.clone()
    }
}

/// Decides which of a section's values to replace, for rows in order of position.
struct Judge<'a> {
    bound: &'a Bound,
    prints: Fingerprinter,
    /// A history's length.
    last: Option<usize>,
    groups: Vec<Group>,
    moved: HashSet<u64>,
    /// Rows whose own key or time has been amended. Their values may hold any key's rows.
    strays: AmendedCells,
    /// Whether the rows that a history is computed from are still those that it was derived from.
    knows_members: bool,
}

/// Columns that are replaced together: all of a history's, or one `min` or `max`.
struct Group {
    columns: Vec<usize>,
    left: Suspects,
    came: Suspects,
    expired: Suspects,
    /// For strays.
    left_anywhere: Suspects,
}

impl<'a> Judge<'a> {
    fn new(scan: &Scan, bound: &'a Bound, ghosts: &[Ghosts], strays: AmendedCells) -> Self {
        let keys = ids_of(&scan.schema, bound.own.key_names());
        let group = |(columns, values): (Vec<usize>, Vec<ColumnId>)| {
            let ids = [keys.clone(), values].concat();
            let of = |role| Suspects::new(ghosts, &ids, 0, |it| (it.role == role).then_some(it));
            let for_strays = |ghost: Ghost| {
                let is_needed = ghost.role == Role::Left && !strays.is_empty();
                is_needed.then_some(Ghost {
                    time: None,
                    ..ghost
                })
            };
            Group {
                columns,
                left: of(Role::Left),
                came: of(Role::Came),
                expired: of(Role::Expired).all_admitted(),
                left_anywhere: Suspects::new(ghosts, &ids, keys.len(), for_strays),
            }
        };
        let groups = Vec::from_iter(groups_of(bound, &scan.schema).into_iter().map(group));
        let last = match bound.rule.kind {
            Kind::History { last, .. } => Some(last),
            _ => None,
        };
        let all = ghosts.iter().flat_map(|ghosts| &ghosts.rows);
        let moved = all.filter(|ghost| ghost.role == Role::Moved);
        Self {
            bound,
            prints: Fingerprinter::new(&scan.keys),
            last,
            groups,
            moved: moved.map(|ghost| ghost.position).collect(),
            strays,
            knows_members: true,
        }
    }

    /// Pairs of a row and a column. `orders` are the times and positions in `fresh` histories.
    fn stale(
        &mut self,
        selected: &Selected,
        fresh: &[ArrayRef],
        orders: Option<&[ArrayRef]>,
    ) -> Result<Vec<(usize, usize)>> {
        let stored = selected.stored(&self.bound.section);
        let mut stale = Vec::new();
        for group in &mut self.groups {
            let entries = |arrays: &[ArrayRef]| Entries::new(self.prints, arrays, &group.columns);
            let (stored, fresh) = (entries(&stored)?, entries(fresh)?);
            let mut cells = Vec::new();
            for (row, position) in selected.rows.positions.iter().map(|at| at.0).enumerate() {
                for suspects in [&mut group.left, &mut group.came, &mut group.left_anywhere] {
                    suspects.admit_before(position);
                }
                let span = selected.times[row].and_then(|time| self.bound.rule.times_seen(time));
                let mut newest = |entries: &Entries, suspects: &Suspects, span| {
                    let entries_of_row = entries.of_row(row).filter(|_| !suspects.is_empty());
                    let found = entries_of_row.filter_map(|entry| {
                        cells.clear();
                        cells.extend(selected.keys.row(row).chain(entries.cells.row(entry)));
                        suspects.newest(&cells, span)
                    });
                    found.max()
                };
                // A full history of newer rows had no room for the ghost, so it shows a lookalike.
                let cutoff = orders.zip(self.last).filter(|_| self.knows_members);
                let cutoff = cutoff.and_then(|(orders, last)| oldest_if_full(orders, row, last));
                let is_stale = self.moved.contains(&position)
                    || span.is_some_and(|span| {
                        newest(&stored, &group.left, span).is_some_and(|it| Some(it) >= cutoff)
                            || newest(&fresh, &group.came, span).is_some()
                    })
                    || self.strays.has_row(position)
                        && newest(&stored, &group.left_anywhere, (0, 0)).is_some();
                let keys = &selected.keys;
                if is_stale || shows_expired(&group.expired, keys, row, &stored, &fresh) {
                    stale.extend(group.columns.iter().map(|&column| (row, column)));
                }
            }
        }
        stale.sort_unstable();
        Ok(stale)
    }
}

/// Whether `row` shows one of the `expired` more often than the rows that are left account for.
fn shows_expired(
    expired: &Suspects,
    keys: &Prints,
    row: usize,
    stored: &Entries,
    fresh: &Entries,
) -> bool {
    if expired.is_empty() {
        return false;
    }
    let mut excess = HashMap::<u64, i64>::default();
    for (entries, step) in [(stored, 1), (fresh, -1)] {
        for entry in entries.of_row(row) {
            let cells = Vec::from_iter(keys.row(row).chain(entries.cells.row(entry)));
            if expired.include(&cells) {
                *excess.entry(combine(cells.into_iter())).or_default() += step;
            }
        }
    }
    excess.values().any(|&count| count > 0)
}

/// The first row in the history of `row`, if that has `last` rows.
fn oldest_if_full(orders: &[ArrayRef], row: usize, last: usize) -> Option<Order> {
    let (times, positions) = (orders[0].as_list::<i32>(), orders[1].as_list::<i32>());
    (times.value_length(row) as usize == last).then(|| {
        let time = (times.values().as_primitive::<TimestampMicrosecondType>())
            .value(times.offsets()[row] as usize);
        let position = (positions.values().as_primitive::<Int64Type>())
            .value(positions.offsets()[row] as usize);
        (time, position as u64)
    })
}
