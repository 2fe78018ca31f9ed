//! The positions that have yet to be read, and which to read next.
//!
//! Rows may come faster than the budget lets them be read. So the newest come first, and then the
//! gaps are halved: whatever has been read is spread over the whole window.

use std::ops::Range;

/// Beyond this many, the gaps that matter least are given up.
const MOST_GAPS: usize = 1024;

#[derive(Default)]
pub struct Unread {
    /// The positions that are watched.
    window: Range<u64>,
    /// In order. No two touch.
    gaps: Vec<Range<u64>>,
}

impl Unread {
    pub fn is_empty(&self) -> bool {
        self.gaps.is_empty()
    }

    /// Moves the window forward. The positions that come into it are unread.
    pub fn slide_to(&mut self, window: Range<u64>) {
        let new = self.window.end..window.end;
        self.window = window;
        self.add(new);
    }

    pub fn add(&mut self, positions: Range<u64>) {
        self.gaps.push(positions);
        self.gaps.sort_unstable_by_key(|gap| gap.start);
        let floor = self.window.start;
        self.gaps.retain_mut(|gap| {
            gap.start = gap.start.max(floor);
            gap.start < gap.end
        });
        self.gaps.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
    }

    /// The position to read next, and the gap that holds it.
    pub fn next(&self) -> Option<(u64, Range<u64>)> {
        let (oldest, newest) = (self.gaps.first()?, self.gaps.last()?);
        if newest.end == self.window.end {
            return Some((newest.end - 1, newest.clone()));
        }
        if oldest.start == self.window.start {
            return Some((oldest.start, oldest.clone()));
        }
        let gap = (self.gaps.iter()).max_by(|a, b| self.worth(a).total_cmp(&self.worth(b)))?;
        Some((gap.start.midpoint(gap.end), gap.clone()))
    }

    /// `positions` lie within one gap.
    pub fn remove(&mut self, positions: &Range<u64>) {
        let at = (self.gaps).partition_point(|gap| gap.end <= positions.start);
        let gap = &self.gaps[at];
        let rest = [gap.start..positions.start, positions.end..gap.end];
        (self.gaps).splice(at..=at, rest.into_iter().filter(|gap| !gap.is_empty()));
        while self.gaps.len() > MOST_GAPS {
            let worths = self.gaps.iter().map(|gap| self.worth(gap)).enumerate();
            let least = worths.min_by(|a, b| a.1.total_cmp(&b.1));
            self.gaps.remove(least.map_or(0, |(at, _)| at));
        }
    }

    /// A gap matters more near either end: the newest rows are judged, and the oldest may be the only
    /// ones from before a shift.
    fn worth(&self, gap: &Range<u64>) -> f64 {
        let from_an_end = (self.window.end - gap.start).min(gap.end - self.window.start);
        (gap.end - gap.start) as f64 / from_an_end as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads one block of 10 rows, and returns its first position.
    fn read(unread: &mut Unread) -> Option<u64> {
        let (position, gap) = unread.next()?;
        let first = position / 10 * 10;
        unread.remove(&(first.max(gap.start)..(first + 10).min(gap.end)));
        Some(first)
    }

    #[test]
    fn the_ends_are_read_first_and_in_the_end_every_block_once() {
        let mut unread = Unread::default();
        unread.slide_to(100..5000);
        let mut order = Vec::from_iter(std::iter::from_fn(|| read(&mut unread)));
        assert_eq!(order[..3], [4990, 100, 2550]);
        order.sort_unstable();
        assert!(order.into_iter().eq((100..5000).step_by(10)));
    }

    #[test]
    fn a_reader_that_never_catches_up_keeps_a_bounded_list_and_sees_the_newest_rows() {
        let mut unread = Unread::default();
        for turn in 1..1500 {
            unread.slide_to(0..turn * 1000);
            assert_eq!(read(&mut unread), Some(turn * 1000 - 10));
        }
        assert_eq!(unread.gaps.len(), MOST_GAPS);
    }
}
