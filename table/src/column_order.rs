//! Where a merge puts each column, so that a job's columns can be read in few requests.
//!
//! Workers note which columns they read together. Columns that the same jobs read form a class, and
//! the classes are lined up so that as few jobs as possible start or stop reading at each boundary.
//! Each such start is a request, or else a gap that is read for nothing.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::{ColumnId, Schema};

/// A trip costs the square of the number of classes, and trips are tried up to this cost.
const SEARCH_EFFORT: usize = 1 << 21;
const MOST_IMPROVING_PASSES: usize = 8;

/// One bit for each job that reads a column.
type Readers = u64;
/// How many jobs an order can take into account.
pub(crate) const MOST_JOBS: usize = Readers::BITS as usize;

/// The columns that go first in a row group. The rest follow in the schema's order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ColumnOrder(Arc<[ColumnId]>);

impl ColumnOrder {
    /// An order that suits jobs that read these sets of columns. Only the first 64 count.
    ///
    /// ```
    /// use headrace_table::{ColumnId, ColumnOrder};
    ///
    /// let jobs = [[1, 5, 9], [2, 5, 7]].map(|ids| ids.map(ColumnId).to_vec());
    /// assert_eq!(ColumnOrder::for_jobs(&jobs).columns(), [1, 9, 5, 2, 7].map(ColumnId));
    /// ```
    pub fn for_jobs(jobs: &[Vec<ColumnId>]) -> Self {
        let mut readers: BTreeMap<ColumnId, Readers> = BTreeMap::new();
        for (bit, columns) in (0..Readers::BITS).zip(jobs) {
            for &column in columns.iter().filter(|&&id| id != ColumnId::POSITION) {
                *readers.entry(column).or_default() |= 1 << bit;
            }
        }
        let mut classes: BTreeMap<Readers, Vec<ColumnId>> = BTreeMap::new();
        for (column, readers) in readers {
            classes.entry(readers).or_default().push(column);
        }
        let line = line_up(classes.keys().copied().collect());
        Self(
            line.iter()
                .flat_map(|class| &classes[class])
                .copied()
                .collect(),
        )
    }

    pub fn columns(&self) -> &[ColumnId] {
        &self.0
    }

    /// The indices of `schema`'s stored columns, in this order.
    pub(crate) fn places(&self, schema: &Schema) -> Vec<usize> {
        let ranks: HashMap<ColumnId, usize> = self.0.iter().copied().zip(0..).collect();
        let rank = |id| ranks.get(&id).copied().unwrap_or(usize::MAX);
        let mut places: Vec<_> = (schema.stored_columns().map(|c| rank(c.id)))
            .zip(0..)
            .collect();
        places.sort_unstable();
        places.into_iter().map(|(_, place)| place).collect()
    }

    /// Zero if this is `schema`'s own order.
    pub(crate) fn digest(&self, schema: &Schema) -> u64 {
        let places = self.places(schema);
        let bytes = places.iter().flat_map(|&at| (at as u16).to_le_bytes());
        if places.is_sorted() {
            0
        } else {
            xxh3_64(&Vec::from_iter(bytes))
        }
    }
}

/// The shortest of several round trips through `classes`, from and to the class that no job reads.
fn line_up(mut classes: Vec<Readers>) -> Vec<Readers> {
    classes.sort_by_key(|class| class.count_ones());
    let starts = (SEARCH_EFFORT / classes.len().pow(2).max(1)).max(1);
    let trips = (0..classes.len().min(starts)).map(|start| trip_from(start, classes.clone()));
    let length = |trip: &Vec<Readers>| trip.windows(2).map(|p| distance(p[0], p[1])).sum::<u32>();
    let mut shortest = trips.min_by_key(length).unwrap_or_default();
    shortest.retain(|&class| class != 0);
    shortest
}

fn distance(a: Readers, b: Readers) -> u32 {
    (a ^ b).count_ones()
}

/// Goes to the nearest class each time, then reverses any stretch whose reversal shortens the trip.
fn trip_from(start: usize, mut classes: Vec<Readers>) -> Vec<Readers> {
    let mut trip = vec![0, classes.swap_remove(start)];
    while let Some(nearest) = (0..classes.len()).min_by_key(|&index| {
        let class = classes[index];
        (
            distance(trip[trip.len() - 1], class),
            Reverse(class.count_ones()),
            class,
        )
    }) {
        trip.push(classes.swap_remove(nearest));
    }
    trip.push(0);
    let end = trip.len() - 1;
    for _ in 0..MOST_IMPROVING_PASSES {
        let mut has_improved = false;
        for first in 1..end {
            for last in first + 1..end {
                let (before, after) = (trip[first - 1], trip[last + 1]);
                if distance(before, trip[last]) + distance(trip[first], after)
                    < distance(before, trip[first]) + distance(trip[last], after)
                {
                    trip[first..=last].reverse();
                    has_improved = true;
                }
            }
        }
        if !has_improved {
            break;
        }
    }
    trip
}
