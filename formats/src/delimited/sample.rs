//! The first records of a file, split by one candidate delimiter.

use foldhash::HashMap;

use super::split::{Quoting, split};
use crate::Escape;
use crate::window::LOOKAHEAD;

pub(super) struct Sample {
    pub(super) delimiter: String,
    pub(super) padded: bool,
    pub(super) escape: Escape,
    /// The records that are not blank lines, so a record's place here is its row number.
    pub(super) records: Vec<SampleRecord>,
}

pub(super) struct SampleRecord {
    pub(super) cells: Vec<String>,
    pub(super) all_quoted: bool,
    /// Whether any quoted cell has a backslash, where those are escapes.
    pub(super) has_escapes: bool,
    pub(super) line: u64,
    /// The bytes and the lines of the file up to this record's end.
    pub(super) end: (usize, u64),
}

impl SampleRecord {
    pub(super) fn is_empty(&self) -> bool {
        self.cells.iter().all(|cell| cell.trim().is_empty())
    }

    /// How many cells it has, not counting empty ones at its end.
    pub(super) fn used_width(&self) -> usize {
        self.cells
            .iter()
            .rposition(|cell| !cell.is_empty())
            .map_or(0, |last| last + 1)
    }
}

impl Sample {
    pub(super) fn take(
        head: &[u8],
        delimiter: &str,
        padded: bool,
        escape: Escape,
        limit: usize,
    ) -> Self {
        let (mut at, mut lines) = (0, 0);
        let (mut records, mut spans) = (Vec::new(), Vec::new());
        while at < head.len() && records.len() < limit {
            let record = split(
                &head[at..],
                delimiter.as_bytes(),
                padded,
                escape,
                &mut spans,
            );
            let raw = &head[at..at + record.length];
            let line = lines + 1;
            (at, lines) = (at + record.consumed, lines + record.lines);
            let may_go_on = at == LOOKAHEAD && !records.is_empty();
            if !may_go_on && !raw.trim_ascii().is_empty() {
                records.push(SampleRecord {
                    cells: spans
                        .iter()
                        .map(|span| span.text(raw).into_owned())
                        .collect(),
                    all_quoted: escape != Escape::Hive
                        && spans.iter().all(|span| span.quoting != Quoting::None),
                    has_escapes: spans.iter().any(|span| span.quoting == Quoting::Spark),
                    line,
                    end: (at, lines),
                });
            }
        }
        Self {
            delimiter: delimiter.into(),
            padded,
            escape,
            records,
        }
    }

    /// The commonest number of cells, and how many records have it. The wider wins a tie, since
    /// titles are narrow.
    pub(super) fn usual_width(&self) -> (usize, usize) {
        let mut counts = HashMap::<usize, usize>::default();
        for record in self.records.iter().filter(|record| !record.is_empty()) {
            *counts.entry(record.cells.len()).or_default() += 1;
        }
        counts
            .into_iter()
            .max_by_key(|&(width, count)| (count, width))
            .unwrap_or_default()
    }
}
