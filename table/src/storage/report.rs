//! Sums up an I/O trace: what was asked of the store, in what sizes and order, and how much at once.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::num::NonZero;
use std::path::Path;

use serde::Serialize;

use crate::store::trace::{FORMAT, Header, Op, Outcome, TracedOperation};
use crate::{Result, TableError};

const LONGEST_LINE: u64 = 16 << 10;
const SMALLEST_CLASS: u64 = 4 << 10;
/// Over 30 years, or 1 TiB. No real record has more, and below them no sum can overflow.
const LONGEST_US: u64 = 1 << 50;
const LARGEST_BYTES: u64 = 1 << 40;

#[derive(Debug, Serialize)]
pub struct IoReport {
    pub seconds: f64,
    pub operations: Vec<Operations>,
    /// Reads are of data files; the log and side objects are fetched whole, as `get`.
    pub reads: u64,
    pub read_bytes: u64,
    pub over_read_bytes: u64,
    pub read_sizes: Vec<SizeClass>,
    /// The share of reads that begin where the previous read of the same file ended.
    pub sequential_share: f64,
    pub timeline: Vec<Slice>,
}

/// The operations of one kind.
#[derive(Debug, Serialize)]
pub struct Operations {
    pub op: String,
    pub count: u64,
    pub failed: u64,
    pub bytes: u64,
    pub median_seconds: f64,
    pub p99_seconds: f64,
}

/// The reads of up to a power of two that are too large for the class before.
#[derive(Debug, PartialEq, Serialize)]
pub struct SizeClass {
    pub up_to_bytes: u64,
    pub reads: u64,
    pub bytes: u64,
}

/// A stretch of time. Its operations are those that began in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Slice {
    pub start_seconds: f64,
    pub operations: u64,
    pub bytes: u64,
    /// How many operations were under way.
    pub mean_queue_depth: f64,
    pub max_queue_depth: u64,
}

impl IoReport {
    /// Reads the trace at `path`, and cuts its time into `slices`.
    pub fn read(path: &Path, slices: NonZero<u16>) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::open(path).map_err(|error| unreadable(&name, error))?;
        Ok(Self::of(parse(BufReader::new(file), &name)?, slices))
    }

    fn of(mut records: Vec<TracedOperation>, slices: NonZero<u16>) -> Self {
        records.sort_by_key(|record| (record.start_us, record.offset));
        let is_read =
            |record: &&TracedOperation| record.op == Op::Read && record.outcome == Outcome::Ok;
        let reads: Vec<_> = records.iter().filter(is_read).collect();
        let first = records.first().map_or(0, |record| record.start_us);
        let last = records.iter().map(end_of).max().unwrap_or(0);
        Self {
            seconds: seconds(last - first),
            operations: by_kind(&records),
            reads: reads.len() as u64,
            read_bytes: total(reads.iter().map(|read| read.bytes)),
            over_read_bytes: total(reads.iter().map(|read| read.over_read)),
            read_sizes: size_classes(&reads),
            sequential_share: sequential_share(&reads),
            timeline: timeline(&records, first, last, slices),
        }
    }
}

fn unreadable(name: &str, error: impl std::fmt::Display) -> TableError {
    TableError::Invalid(format!(
        "cannot read {name}: {error}; give a file that `--io-trace FILE` wrote"
    ))
}

/// Passes over a last line that is still being written.
fn parse(mut input: impl BufRead, name: &str) -> Result<Vec<TracedOperation>> {
    let mut next_line = || {
        let mut line = Vec::new();
        let read = input
            .by_ref()
            .take(LONGEST_LINE)
            .read_until(b'\n', &mut line);
        let length = read.map_err(|error| unreadable(name, error))? as u64;
        Ok::<_, TableError>((line.ends_with(b"\n") || length == LONGEST_LINE).then_some(line))
    };
    let header = serde_json::from_slice::<Header>(&next_line()?.unwrap_or_default());
    let header = header.map_err(|_| unreadable(name, "it is not an I/O trace"))?;
    TableError::check_format(name, header.io_trace, FORMAT)?;
    let mut records = Vec::new();
    while let Some(line) = next_line()? {
        let record = serde_json::from_slice(&line)
            .ok()
            .filter(|record: &TracedOperation| {
                record.start_us.max(record.duration_us) <= LONGEST_US
                    && record.bytes <= LARGEST_BYTES
            });
        let number = records.len() + 2;
        let bad = || unreadable(name, format!("line {number} is not an operation"));
        records.push(record.ok_or_else(bad)?);
    }
    Ok(records)
}

fn by_kind(records: &[TracedOperation]) -> Vec<Operations> {
    let mut kinds = BTreeMap::<Op, Vec<&TracedOperation>>::new();
    for record in records {
        kinds.entry(record.op).or_default().push(record);
    }
    let sum_up = |(op, mut records): (Op, Vec<&TracedOperation>)| {
        records.sort_unstable_by_key(|record| record.duration_us);
        let percentile =
            |share: usize| seconds(records[(records.len() * share).div_ceil(100) - 1].duration_us);
        let failed = records.iter().filter(|r| r.outcome == Outcome::Failed);
        Operations {
            op: format!("{op:?}").to_lowercase(),
            count: records.len() as u64,
            failed: failed.count() as u64,
            bytes: total(records.iter().map(|record| record.bytes)),
            median_seconds: percentile(50),
            p99_seconds: percentile(99),
        }
    };
    kinds.into_iter().map(sum_up).collect()
}

fn size_classes(reads: &[&TracedOperation]) -> Vec<SizeClass> {
    let mut classes = BTreeMap::new();
    for read in reads {
        let up_to_bytes = read.bytes.next_power_of_two().max(SMALLEST_CLASS);
        let class = classes.entry(up_to_bytes).or_insert(SizeClass {
            up_to_bytes,
            reads: 0,
            bytes: 0,
        });
        class.reads += 1;
        class.bytes = class.bytes.saturating_add(read.bytes);
    }
    classes.into_values().collect()
}

fn sequential_share(reads: &[&TracedOperation]) -> f64 {
    let mut ends = HashMap::new();
    let continues = |read: &&&TracedOperation| {
        ends.insert(read.path.clone(), read.offset.saturating_add(read.bytes)) == Some(read.offset)
    };
    reads.iter().filter(continues).count() as f64 / reads.len().max(1) as f64
}

fn timeline(
    records: &[TracedOperation],
    first: u64,
    last: u64,
    slices: NonZero<u16>,
) -> Vec<Slice> {
    let width = (last - first).div_ceil(slices.get().into()).max(1);
    let count = (last - first).div_ceil(width) as usize;
    let mut timeline = vec![Slice::default(); count];
    let index_of = |time: u64| ((time - first) / width) as usize;
    let mut changes = Vec::with_capacity(2 * records.len());
    for record in records {
        changes.extend([(record.start_us, 1), (end_of(record), -1)]);
        let slice = &mut timeline[index_of(record.start_us)];
        slice.operations += 1;
        slice.bytes = slice.bytes.saturating_add(record.bytes);
    }
    changes.sort_unstable();
    let (mut now, mut depth) = (first, 0);
    for (time, change) in changes {
        while now < time {
            let index = index_of(now);
            let until = time.min(first + (index as u64 + 1) * width);
            let slice = &mut timeline[index];
            slice.mean_queue_depth += depth as f64 * (until - now) as f64 / width as f64;
            slice.max_queue_depth = slice.max_queue_depth.max(depth);
            now = until;
        }
        depth = depth.saturating_add_signed(change);
    }
    for (index, slice) in (0..).zip(&mut timeline) {
        slice.start_seconds = seconds(first + index * width);
    }
    timeline
}

/// An operation lasts at least a microsecond, so that it ends after it begins.
fn end_of(record: &TracedOperation) -> u64 {
    record.start_us + record.duration_us.max(1)
}

fn total(sizes: impl Iterator<Item = u64>) -> u64 {
    sizes.fold(0, u64::saturating_add)
}

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &str = "{\"io_trace\":1}\n";

    fn read(path: &str, offset: u64, bytes: u64, start_us: u64, duration_us: u64) -> String {
        let (op, path, outcome, over_read) = (Op::Read, path.into(), Outcome::Ok, bytes / 10);
        let record = TracedOperation {
            op,
            path,
            offset,
            bytes,
            over_read,
            start_us,
            duration_us,
            outcome,
        };
        serde_json::to_string(&record).unwrap() + "\n"
    }

    fn report(text: &str) -> Result<IoReport> {
        let records = parse(text.as_bytes(), "trace")?;
        Ok(IoReport::of(records, NonZero::new(2).unwrap()))
    }

    #[test]
    fn sizes_order_and_depth_are_those_of_the_records() {
        let lines = [
            HEADER.into(),
            read("a", 5000, 1000, 150, 50),
            read("a", 0, 5000, 100, 150),
            read("b", 6000, 1000, 160, 40),
            read("a", 9000, 1000, 275, 25),
            "{\"op\":\"re".into(),
        ];
        let report = report(&lines.concat()).unwrap();
        assert_eq!(
            (report.reads, report.read_bytes, report.over_read_bytes),
            (4, 8000, 800)
        );
        assert_eq!(report.sequential_share, 0.25);
        let sizes = report
            .read_sizes
            .iter()
            .map(|class| (class.up_to_bytes, class.reads));
        assert_eq!(sizes.collect::<Vec<_>>(), [(4096, 3), (8192, 1)]);
        let depths = (report.timeline.iter()).map(|s| {
            (
                s.operations,
                (s.mean_queue_depth * 100.0).round(),
                s.max_queue_depth,
            )
        });
        assert_eq!(depths.collect::<Vec<_>>(), [(3, 190.0, 3), (1, 75.0, 1)]);
        assert_eq!(report.operations[0].p99_seconds, 150e-6);
    }

    #[test]
    fn what_is_not_a_trace_is_refused_by_name() {
        assert!(report(HEADER).unwrap().timeline.is_empty());
        let huge = format!("{HEADER}{}", read("a", 0, 1, u64::MAX, 5));
        for (text, cause) in [
            ("", "not an I/O trace"),
            ("a,b\n1,2\n", "not an I/O trace"),
            ("{\"io_trace\":2}\n", "has format 2"),
            (&huge, "line 2"),
        ] {
            let message = report(text).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
