//! Finds an erased row's values where they have outlived the rows that copied them.
//!
//! A history, `min` or `max` can show a lookup's copy long after that row has expired. No repair of
//! the lookup leaves a ghost for such a row, so the stored values themselves are searched.

use foldhash::HashSet;
use futures::TryStreamExt;
use headrace_table::{BlockId, ColumnId, Result};

use super::amended::AmendedCells;
use super::entries::{Entries, groups_of};
use super::fingerprint::{Fingerprinter, NULL};
use super::ghosts::{BATCH_BYTES, Ghost, Ghosts, Role};
use super::repair::repair;
use super::selection::ids_of;
use super::suspects::{Suspects, combine};
use crate::definition::{Bound, Kind, Source};
use crate::patch::{Scan, distinct};

/// Columns whose values are all from one row of the source, as pairs of ours and the source's.
struct Carrier {
    keys: Vec<(ColumnId, ColumnId)>,
    copies: Vec<(ColumnId, ColumnId)>,
}

/// Repairs the sections of `reader` that show copies from `source`, whose ghosts are at `paths`.
/// Returns their names, each with the number of rows that changed.
pub(super) async fn repair_outliving_copies(
    reader: &Source,
    source: &Source,
    paths: &[String],
) -> Result<Vec<(String, u64)>> {
    let scan = Scan::new(&reader.table, &reader.keys, reader.table.schema());
    let store = Scan::new(&source.table, &source.keys, source.table.schema());
    let (mut carriers, mut repaired) = (Vec::<Carrier>::new(), Vec::new());
    for section in &scan.schema.derived {
        let bound = Bound::load(&scan.table, &scan.keys, &scan.schema, section).await?;
        let keys = ids_of(&scan.schema, bound.own.key_names());
        if let Kind::Lookup { column_ids, .. } = &bound.definition.kind {
            let own = keys.iter().copied().chain(section.column_ids());
            let mut pairs = Vec::from_iter(own.zip(column_ids.iter().copied()));
            let copies = pairs.split_off(keys.len().min(pairs.len()));
            if bound.source_table() == Some(source.table.id()) {
                carriers.push(Carrier {
                    keys: pairs,
                    copies,
                });
            }
            continue;
        }
        let copies = Vec::from_iter(carriers.iter().flat_map(|it| it.copies.iter().copied()));
        let mut groups = groups_of(&bound, &scan.schema);
        groups.retain(|(_, shown)| copies.iter().any(|(own, _)| shown.contains(own)));
        if groups.is_empty() {
            continue;
        }
        let (mut paths, mut rows) = (paths, 0);
        while !paths.is_empty() {
            let (erased, rest) = Ghosts::load(&store, paths).await?;
            let search = Search::new(&scan, &bound, &groups, &carriers, (&store, &erased)).await?;
            let mut next = Some(BlockId(0));
            while let Some(from) = next {
                let (found, rest) = search.run(from).await?;
                if found.iter().any(|ghosts| !ghosts.rows.is_empty()) {
                    rows += repair(reader, section.id, &found, None).await?;
                }
                next = rest;
            }
            paths = rest;
        }
        repaired.push((section.name.clone(), rows));
        // A `min` or `max` of a copy is a copy too.
        if let Kind::Window { .. } = bound.definition.kind {
            for (places, shown) in &groups {
                let theirs = copies.iter().filter(|(own, _)| *own == shown[0]);
                carriers.extend(theirs.map(|&(_, theirs)| Carrier {
                    keys: Vec::new(),
                    copies: vec![(section.columns[places[0]].id, theirs)],
                }));
            }
        }
    }
    Ok(repaired)
}

/// Searches one section's stored values for some erased rows.
struct Search<'a> {
    scan: &'a Scan,
    bound: &'a Bound,
    /// The source's, which its ghosts were made with.
    prints: Fingerprinter,
    groups: Vec<Group>,
}

struct Group {
    places: Vec<usize>,
    /// The section's keys, and then the columns that the group shows.
    columns: Vec<ColumnId>,
    patterns: Vec<Pattern>,
}

/// One way in which a group can show an erased row. The numbers are places in [`Group::columns`].
struct Pattern {
    compared: Vec<usize>,
    copies: Vec<usize>,
    erased: Suspects,
}

impl<'a> Search<'a> {
    async fn new(
        scan: &'a Scan,
        bound: &'a Bound,
        groups: &[(Vec<usize>, Vec<ColumnId>)],
        carriers: &[Carrier],
        (source, erased): (&Scan, &[Ghosts]),
    ) -> Result<Self> {
        let keys = ids_of(&scan.schema, bound.own.key_names());
        let amended = AmendedCells::load(&scan.table, Some(bound.section.id), &keys, 0..u64::MAX);
        // An amended key says nothing of the rows that its row's values show.
        let first_telling = if amended.await?.is_empty() {
            0
        } else {
            keys.len()
        };
        let group = |(places, shown): &(Vec<usize>, Vec<ColumnId>)| {
            let columns = [keys.clone(), shown.clone()].concat();
            let among = |pairs: &[(ColumnId, ColumnId)], first: usize| {
                let theirs = |at: usize| Some((at, pairs.iter().find(|it| it.0 == columns[at])?.1));
                Vec::from_iter((first..columns.len()).filter_map(theirs))
            };
            let pattern = |carrier: &Carrier| {
                let copies = among(&carrier.copies, keys.len());
                let all = among(&carrier.keys, first_telling)
                    .into_iter()
                    .chain(copies.clone());
                let (compared, theirs): (Vec<_>, Vec<_>) = all.unzip();
                (!copies.is_empty()).then(|| Pattern {
                    compared,
                    copies: Vec::from_iter(copies.iter().map(|&(at, _)| at)),
                    erased: Suspects::new(erased, &theirs, 0, Some).all_admitted(),
                })
            };
            Group {
                places: places.clone(),
                patterns: carriers.iter().filter_map(pattern).collect(),
                columns,
            }
        };
        Ok(Self {
            scan,
            bound,
            prints: Fingerprinter::new(&source.keys),
            groups: groups.iter().map(group).collect(),
        })
    }

    /// A batch of what it finds in the blocks `from` on, and the block to go on from, if any.
    async fn run(&self, from: BlockId) -> Result<(Vec<Ghosts>, Option<BlockId>)> {
        let (scan, section) = (self.scan, &self.bound.section);
        let key_names = self.bound.own.key_names();
        let reads =
            distinct((ids_of(&scan.schema, key_names).into_iter()).chain(section.column_ids()));
        let end = scan.table.filled_to(section.id).unwrap_or(from);
        let own_prints = Fingerprinter::new(&scan.keys);
        let mut found =
            Vec::from_iter(self.groups.iter().map(|it| Ghosts::new(it.columns.clone())));
        let mut seen = HashSet::default();
        let ghost = Ghost {
            role: Role::Expired,
            position: 0,
            time: None,
        };
        let mut blocks = scan.each(from..end, &reads, |_| true);
        while let Some((block, rows)) = blocks.try_next().await? {
            let keys = Vec::from_iter(key_names.iter().map(|name| rows[name.as_str()].clone()));
            let stored = Vec::from_iter(
                section
                    .columns
                    .iter()
                    .map(|it| rows[it.name.as_str()].clone()),
            );
            let (their_keys, own_keys) = (self.prints.of_each(&keys)?, own_prints.of_each(&keys)?);
            for (index, (group, found)) in self.groups.iter().zip(&mut found).enumerate() {
                let theirs = Entries::new(self.prints, &stored, &group.places)?;
                let own = Entries::new(own_prints, &stored, &group.places)?;
                let (mut cells, mut compared) = (Vec::new(), Vec::new());
                let entries = |row| theirs.of_row(row).map(move |entry| (row, entry));
                for (row, entry) in (0..rows.num_rows()).flat_map(entries) {
                    cells.clear();
                    cells.extend(their_keys.row(row).chain(theirs.cells.row(entry)));
                    if !(group.patterns.iter()).any(|it| it.matches(&cells, &mut compared)) {
                        continue;
                    }
                    let own_cells = || own_keys.row(row).chain(own.cells.row(entry));
                    if seen.insert((index, combine(own_cells()))) {
                        found.push(ghost, own_cells());
                    }
                }
            }
            if found.iter().map(Ghosts::bytes).sum::<usize>() >= BATCH_BYTES {
                return Ok((found, Some(BlockId(block.id.0 + 1))));
            }
        }
        Ok((found, None))
    }
}

impl Pattern {
    fn matches(&self, cells: &[u64], scratch: &mut Vec<u64>) -> bool {
        scratch.clear();
        scratch.extend(self.compared.iter().map(|&at| cells[at]));
        self.copies.iter().any(|&at| cells[at] != NULL) && self.erased.include(scratch)
    }
}
