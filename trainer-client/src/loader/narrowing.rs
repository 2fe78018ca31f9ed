//! Restates cuts in terms of only the blocks that they need.
//!
//! A worker refuses a whole span once any of its blocks has changed. A change to a block that has
//! none of a rank's rows must not stop that rank, just as it would not have before the merge.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use super::cutter::Cut;
use super::planned::Planned;

/// None if the cuts need every block of their spans.
pub fn narrowed(cuts: &[Cut<Arc<Planned>>]) -> Option<Vec<Cut<Arc<Planned>>>> {
    let mut needed = HashMap::new();
    for (planned, rows) in cuts.iter().flat_map(rows_needed) {
        let entry = needed.entry(Arc::as_ptr(planned));
        let (_, blocks) = entry.or_insert_with(|| (planned, BTreeSet::new()));
        blocks.extend(planned.blocks_with(rows));
    }
    let is_whole = |(planned, blocks): &(&Arc<Planned>, BTreeSet<usize>)| {
        blocks.len() == planned.name.blocks as usize
    };
    if needed.values().all(is_whole) {
        return None;
    }
    let parts = needed.into_iter().map(|(key, (planned, blocks))| {
        let blocks = Vec::from_iter(blocks);
        let runs = blocks.chunk_by(|a, b| a + 1 == *b);
        let parts = runs.map(|run| planned.part(run[0]..run[0] + run.len()));
        (key, Vec::from_iter(parts))
    });
    let parts: HashMap<_, _> = parts.collect();
    let restate = |planned: &Arc<Planned>, rows: Range<usize>| {
        let parts = parts[&Arc::as_ptr(planned)].iter();
        parts.filter_map(move |(part, own)| {
            let (start, end) = (rows.start.max(own.start), rows.end.min(own.end));
            (start < end).then(|| (part.clone(), start - own.start..end - own.start))
        })
    };
    let cuts = cuts.iter().map(|cut| {
        let Cut::Step { pieces, last } = cut else {
            return Some(Cut::Idle);
        };
        let pieces = (pieces.iter()).flat_map(|(planned, rows)| restate(planned, rows.clone()));
        let (planned, row) = restate(&last.0, last.1..last.1 + 1).next()?;
        Some(Cut::Step {
            pieces: pieces.collect(),
            last: (planned, row.start),
        })
    });
    cuts.collect()
}

/// A rank's own rows of a step, and the last one, whose position makes the cursor.
fn rows_needed(cut: &Cut<Arc<Planned>>) -> Vec<(&Arc<Planned>, Range<usize>)> {
    let Cut::Step { pieces, last } = cut else {
        return Vec::new();
    };
    let own = pieces.iter().map(|(planned, rows)| (planned, rows.clone()));
    own.chain([(&last.0, last.1..last.1 + 1)]).collect()
}
