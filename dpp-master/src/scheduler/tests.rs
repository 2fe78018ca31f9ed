//! The scheduler's rules, one at a time.

use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use headrace_proto::v1::RowCounts;
use headrace_proto::v1::report_request::Outcome;
use headrace_table::Position;

use super::*;
use crate::RunEnd;
use crate::bulletin::{BlockNotice, Notices};

const BLOCK_BYTES: u64 = 4 << 20;
pub const BLOCK_ROWS: u32 = 100;
const RESULTS_PER_WORKER: u64 = 16;

/// Job n reads column 0 and column n.
pub fn spec(job: u8) -> JobSpec {
    let mut columns = vec![0, job.into()];
    columns.dedup();
    JobSpec {
        digest: Bytes::from(vec![job]),
        columns,
        ..JobSpec::default()
    }
}

pub fn worker(slot: usize, life: u32) -> WorkerInfo {
    WorkerInfo {
        id: format!("{slot}.{life}"),
        address: slot.to_string(),
        threads: 1,
        result_bytes: RESULTS_PER_WORKER * BLOCK_BYTES,
        wire_version: headrace_proto::WIRE_VERSION,
        ..WorkerInfo::default()
    }
}

pub fn report(worker: &str, job: u8, block: u64, outcome: Outcome) -> ReportRequest {
    ReportRequest {
        worker_id: worker.into(),
        digest: Bytes::from(vec![job]),
        block,
        outcome: Some(outcome),
        ..ReportRequest::default()
    }
}

fn done(worker: &str, job: u8, block: u64) -> ReportRequest {
    report(worker, job, block, Outcome::Done(RowCounts::default()))
}

/// Readers whose names are alike up to a `/` are ranks of one run.
fn reading<'a>(id: &'a str, job: &'a JobSpec) -> Reading<'a> {
    Reading {
        id,
        run: run_of(id),
        job,
        end: RunEnd::default(),
        is_urgent: id.starts_with("urgent"),
        is_older: id.starts_with("older"),
    }
}

fn run_of(reader: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(reader.split('/').next().unwrap().as_bytes())
}

/// Gives the reader as many of `blocks` as its window takes, in row groups of `group` blocks.
pub fn want_spans(
    scheduler: &mut Scheduler,
    reader: &str,
    job: &JobSpec,
    (blocks, group): (Range<u64>, u64),
    now: Instant,
) {
    let (reading, from) = (reading(reader, job), BlockId(blocks.start));
    let frontier = scheduler.stand(&reading, from, now);
    let mut next = frontier.map_or(blocks.end, |frontier| frontier.next.0);
    while next < blocks.end {
        let end = (next + 1).next_multiple_of(group).min(blocks.end);
        let block = |id| BlockNotice {
            id: BlockId(id),
            first: Position(id),
            rows: BLOCK_ROWS,
            ..BlockNotice::default()
        };
        let revised = (scheduler.revision() > 0).then_some((BlockId(next), scheduler.revision()));
        let span = Wanted {
            blocks: (next..end).map(block).collect(),
            revised: revised.into_iter().collect(),
            bytes: BLOCK_BYTES,
            description: None,
        };
        if !scheduler.extend(&reading, from, span, now) {
            break;
        }
        next = end;
    }
}

pub fn want(
    scheduler: &mut Scheduler,
    reader: &str,
    job: &JobSpec,
    blocks: Range<u64>,
    now: Instant,
) {
    want_spans(scheduler, reader, job, (blocks, 1), now);
}

/// What a reader is told of the blocks from `from` on.
#[derive(Default)]
pub struct Told {
    /// Each block's kept rows, and its worker's address.
    pub blocks: Vec<(u64, String)>,
    pub obstacle: Option<Obstacle>,
}

pub fn hear(
    scheduler: &mut Scheduler,
    reader: &str,
    job: &JobSpec,
    from: u64,
    now: Instant,
) -> Told {
    let (reading, mut told) = (reading(reader, job), Told::default());
    told.obstacle = scheduler.post(&reading, BlockId(from), now);
    for bulletin in scheduler.bulletins(&reading, BlockId(from)) {
        let next = BlockId(from + told.blocks.len() as u64);
        for split in Notices::read(&bulletin.encoded, next).unwrap().splits() {
            let address = scheduler.fleet.roster.address(split.worker).unwrap();
            let blocks = split.blocks.iter();
            (told.blocks).extend(blocks.map(|block| (block.counts.kept, address.to_owned())));
        }
    }
    told
}

fn ask(scheduler: &mut Scheduler, reader: &str, job: u8, blocks: Range<u64>, now: Instant) -> Told {
    want(scheduler, reader, &spec(job), blocks.clone(), now);
    hear(scheduler, reader, &spec(job), blocks.start, now)
}

/// Two workers, and the given jobs each wanting two blocks.
fn two_workers(jobs: &[u8], now: Instant) -> Scheduler {
    let mut scheduler = Scheduler::default();
    (0..2).for_each(|slot| scheduler.hear_from_worker(worker(slot, 0), now));
    for job in jobs {
        want(&mut scheduler, &job.to_string(), &spec(*job), 0..2, now);
    }
    scheduler
}

fn lease(scheduler: &mut Scheduler, worker_id: &str, now: Instant) -> Option<(u8, u64)> {
    let lease = scheduler.lease(worker_id, now)?;
    Some((lease.job.digest[0], lease.span.first_block))
}

/// Readers that take each result as soon as it is ready, from a worker that does one split at a
/// time. Each is a name, a job and a first block. Returns how many blocks each got.
fn race<const N: usize>(readers: [(&str, u8, u64); N], costs: [f64; 2], splits: u32) -> [u64; N] {
    let now = Instant::now();
    let mut scheduler = two_workers(&[], now);
    let mut at = readers.map(|(_, _, from)| from);
    for _ in 0..splits {
        for ((name, job, _), at) in readers.iter().zip(&mut at) {
            *at += ask(&mut scheduler, name, *job, *at..u64::MAX, now)
                .blocks
                .len() as u64;
            want(&mut scheduler, name, &spec(*job), *at..u64::MAX, now);
        }
        let (job, block) = lease(&mut scheduler, "0.0", now).unwrap();
        let report = ReportRequest {
            compute_seconds: costs[usize::from(job)],
            ..done("0.0", job, block)
        };
        scheduler.report(&report, now);
    }
    std::array::from_fn(|index| at[index] - readers[index].2)
}

#[test]
fn jobs_get_equal_shares_of_workers_time_whatever_their_splits_cost() {
    let [cheap, dear] = race([("a", 0, 0), ("b", 1, 0)], [0.01, 0.04], 500);
    assert!(cheap.abs_diff(400) < 10 && dear.abs_diff(100) < 10);
}

#[test]
fn jobs_with_one_digest_take_turns_when_far_apart_and_share_when_near() {
    let [behind, ahead] = race([("a", 0, 0), ("b", 0, 100_000)], [0.01; 2], 500);
    assert!(behind.abs_diff(ahead) < 40, "{behind} and {ahead}");

    let trials = [("a", 0, 0), ("b", 0, 30), ("c", 0, 60), ("d", 0, 100)];
    assert_eq!(race(trials, [0.01; 2], 1001), [1000, 970, 940, 900]);
}

#[test]
fn a_job_under_an_sla_goes_before_backfills_even_of_its_own_digest_but_cannot_starve_them() {
    let now = Instant::now();
    let mut scheduler = two_workers(&[0, 1, 2], now);
    want(&mut scheduler, "urgent", &spec(2), 50..51, now);
    assert_eq!(lease(&mut scheduler, "0.0", now), Some((2, 50)));

    let shares = race([("a", 0, 0), ("urgent", 1, 0)], [0.01; 2], 801);
    assert_eq!(shares, [100, 700]);
}

#[test]
fn time_spent_at_the_head_is_not_held_against_a_job_or_others_of_its_digest() {
    for (same, other) in [("a", "b"), ("urgent", "urgent too")] {
        let now = Instant::now();
        let mut scheduler = two_workers(&[], now);
        for block in 1000..1100 {
            want(&mut scheduler, "urgent", &spec(0), block..block + 1, now);
            assert_eq!(lease(&mut scheduler, "0.0", now), Some((0, block)));
        }
        want(&mut scheduler, same, &spec(0), 2000..2004, now);
        want(&mut scheduler, other, &spec(1), 2000..2004, now);
        let jobs = [(); 4].map(|()| lease(&mut scheduler, "0.0", now).unwrap().0);
        assert_eq!(jobs.iter().sum::<u8>(), 2, "{same} and {other}: {jobs:?}");
    }
}

#[test]
fn a_job_that_comes_late_has_no_credit_saved_up() {
    let now = Instant::now();
    let mut scheduler = two_workers(&[], now);
    for block in 0..100 {
        want(&mut scheduler, "a", &spec(0), block..block + 4, now);
        lease(&mut scheduler, "0.0", now);
    }
    want(&mut scheduler, "b", &spec(1), 0..4, now);
    let jobs = [(); 4].map(|()| lease(&mut scheduler, "0.0", now).unwrap().0);
    assert_eq!(jobs, [1, 0, 1, 0]);
}

#[test]
fn a_slow_split_goes_to_another_worker_and_at_last_to_any() {
    let now = Instant::now();
    let after = |seconds| now + Duration::from_secs(seconds);
    let mut scheduler = two_workers(&[0], now);
    assert_eq!(lease(&mut scheduler, "0.0", now), Some((0, 0)));
    assert_eq!(lease(&mut scheduler, "0.0", now), Some((0, 1)));
    scheduler.review(now);
    assert_eq!(lease(&mut scheduler, "1.0", now), None);
    scheduler.review(after(2));
    assert_eq!(lease(&mut scheduler, "0.0", after(2)), None);
    assert_eq!(lease(&mut scheduler, "1.0", after(2)), Some((0, 0)));
    assert_eq!(lease(&mut scheduler, "0.0", after(10)), Some((0, 1)));
}

#[test]
fn a_split_fails_only_once_every_worker_has_failed_it() {
    let now = Instant::now();
    let mut scheduler = two_workers(&[0], now);
    let failure = Obstacle::Final("block 0 failed on every worker: bad".into());
    for (worker_id, expected) in [("0.0", None), ("1.0", Some(failure))] {
        assert_eq!(lease(&mut scheduler, worker_id, now), Some((0, 0)));
        scheduler.report(&report(worker_id, 0, 0, Outcome::Failed("bad".into())), now);
        assert_eq!(ask(&mut scheduler, "0", 0, 0..2, now).obstacle, expected);
    }
}

#[test]
fn a_reader_that_pauses_for_minutes_is_forgotten_and_then_served_again() {
    let now = Instant::now();
    let later = now + Duration::from_secs(600);
    let mut scheduler = two_workers(&[0], now);
    scheduler.hear_from_worker(worker(0, 0), later);
    scheduler.review(later);
    assert_eq!(lease(&mut scheduler, "0.0", later), None);
    want(&mut scheduler, "0", &spec(0), 1..3, later);
    assert_eq!(lease(&mut scheduler, "0.0", later), Some((0, 1)));
}

#[test]
fn counts_from_before_an_erasure_are_never_handed_out_after_it() {
    let now = Instant::now();
    let mut scheduler = two_workers(&[0], now);
    scheduler.report(&done("0.0", 0, 0), now);
    assert!(scheduler.follow_revisions(1, |_| 0));
    assert_eq!(
        scheduler.streams.len(),
        1,
        "its own columns have not changed"
    );
    assert!(scheduler.follow_revisions(2, |_| 2));
    let ready = |scheduler: &mut _| ask(scheduler, "0", 0, 0..2, now).blocks.len();
    assert_eq!(ready(&mut scheduler), 0);
    scheduler.report(&done("0.0", 0, 0), now);
    assert_eq!(ready(&mut scheduler), 0, "a late report");
    let revised = ReportRequest {
        revision: 2,
        ..done("0.0", 0, 0)
    };
    scheduler.report(&revised, now);
    assert_eq!(ready(&mut scheduler), 1);
}

#[test]
fn a_request_is_not_answered_from_a_window_that_another_has_moved() {
    let now = Instant::now();
    let (mut scheduler, job) = (two_workers(&[0], now), spec(0));
    want(&mut scheduler, "0", &job, 1..2, now);
    scheduler.report(&done("0.0", 0, 1), now);
    assert!(hear(&mut scheduler, "0", &job, 0, now).blocks.is_empty());
    assert_eq!(hear(&mut scheduler, "0", &job, 1, now).blocks.len(), 1);
}

#[test]
fn a_reply_takes_an_eighth_of_the_workers_memory_at_most() {
    let now = Instant::now();
    let mut scheduler = two_workers(&[], now);
    want(&mut scheduler, "0", &spec(0), 0..10, now);
    (0..10).for_each(|block| scheduler.report(&done("0.0", 0, block), now));
    let ready = ask(&mut scheduler, "0", 0, 0..10, now);
    assert_eq!(ready.blocks.len() as u64, 2 * RESULTS_PER_WORKER / 8);
}

#[test]
fn the_window_fills_every_slot_of_a_large_fleet_and_fits_its_memory() {
    let now = Instant::now();
    for (results_per_worker, expected) in [(100, 6000), (2, 1000)] {
        let mut scheduler = Scheduler::default();
        for slot in 0..1000 {
            let info = WorkerInfo {
                slots: 3,
                result_bytes: results_per_worker * BLOCK_BYTES,
                ..worker(slot, 0)
            };
            scheduler.hear_from_worker(info, now);
        }
        want(&mut scheduler, "0", &spec(0), 0..u64::MAX, now);
        assert_eq!(scheduler.backlog(), expected);
    }
}

#[test]
fn what_is_remembered_does_not_grow_with_the_blocks_read() {
    let now = Instant::now();
    let mut scheduler = two_workers(&[], now);
    for block in 0..20_000 {
        want(&mut scheduler, "0", &spec(0), block..u64::MAX, now);
        lease(&mut scheduler, "0.0", now);
        scheduler.report(&done("0.0", 0, block), now);
    }
    let remembered = scheduler.streams[&spec(0).digest].splits.all.len() as u64;
    assert!(remembered <= 3 * RESULTS_PER_WORKER, "{remembered}");
    scheduler.remove_reader("0");
    assert!(scheduler.streams.is_empty());
}

#[test]
fn the_ranks_of_a_run_share_one_window_and_one_bulletin() {
    let now = Instant::now();
    let (mut scheduler, job) = (two_workers(&[], now), spec(0));
    want(&mut scheduler, "run/0", &job, 0..8, now);
    (0..3).for_each(|block| scheduler.report(&done("0.0", 0, block), now));
    assert_eq!(ask(&mut scheduler, "run/1", 0, 0..8, now).blocks.len(), 3);
    scheduler.report(&done("0.0", 0, 3), now);

    let first = scheduler.bulletins(&reading("run/1", &job), BlockId(0));
    for rank in (2..100).map(|rank| format!("run/{rank}")) {
        let reading = reading(&rank, &job);
        assert_eq!(scheduler.stand(&reading, BlockId(0), now), None);
        let same = scheduler.bulletins(&reading, BlockId(0));
        assert!(same.len() == 1 && Arc::ptr_eq(&same[0], &first[0]));
        want(&mut scheduler, &rank, &job, 3..8, now);
    }
    assert_eq!(scheduler.streams[&job.digest].windows().count(), 1);
    assert_eq!(ask(&mut scheduler, "run/7", 0, 3..8, now).blocks.len(), 1);
    let trailing = ask(&mut scheduler, "run/0", 0, 0..8, now);
    assert_eq!(trailing.blocks.len(), 4, "both bulletins");
}

#[test]
fn ranks_that_ask_from_different_blocks_come_to_share_a_window() {
    let now = Instant::now();
    let (mut scheduler, job) = (two_workers(&[], now), spec(0));
    want(&mut scheduler, "run/0", &job, 0..8, now);
    want(&mut scheduler, "run/1", &job, 2..8, now);
    (0..4).for_each(|block| scheduler.report(&done("0.0", 0, block), now));
    assert_eq!(scheduler.streams[&job.digest].windows().count(), 2);
    assert_eq!(ask(&mut scheduler, "run/0", 0, 0..8, now).blocks.len(), 2);
    assert_eq!(scheduler.streams[&job.digest].windows().count(), 1);
    assert_eq!(scheduler.backlog(), 4);
}

#[test]
fn results_gather_only_for_many_ranks_and_never_for_a_lone_block_at_the_head() {
    let (start, job) = (Instant::now(), spec(0));
    let now = start + Duration::from_secs(1);
    for (ranks, end, expected) in [(100, 8, Some(50)), (8, 8, None), (100, 2, None)] {
        let mut scheduler = two_workers(&[], start);
        for rank in 0..ranks {
            want(&mut scheduler, &format!("run/{rank}"), &job, 0..end, start);
        }
        assert_eq!(lease(&mut scheduler, "0.0", start), Some((0, 0)));
        scheduler.report(&done("0.0", 0, 0), now);
        let reading = reading("run/0", &job);
        assert_eq!(scheduler.gathering(&reading, BlockId(0), now), None);
        hear(&mut scheduler, "run/0", &job, 0, now);
        scheduler.report(&done("0.0", 0, 1), now);
        let gathering = |now| scheduler.gathering(&reading, BlockId(1), now);
        assert_eq!(gathering(now), expected.map(Duration::from_millis));
        assert_eq!(gathering(now + Duration::from_millis(50)), None);
    }
}

#[test]
fn a_span_is_one_lease_and_its_report_must_count_every_block() {
    let now = Instant::now();
    let (mut scheduler, job) = (two_workers(&[], now), spec(0));
    want_spans(&mut scheduler, "0", &job, (7..25, 10), now);
    let leases = std::iter::from_fn(|| scheduler.lease("0.0", now));
    let spans = Vec::from_iter(leases.map(|lease| (lease.span.first_block, lease.span.blocks)));
    assert_eq!(spans, [(7, 3), (10, 10), (20, 5)]);

    let counts = |kept| RowCounts {
        kept,
        ..RowCounts::default()
    };
    for (further_blocks, further, expected) in [
        (0, &[][..], &[][..]),
        (2, &[5], &[]),
        (2, &[5, 101], &[]),
        (2, &[5, 100], &[0, 5, 100]),
    ] {
        let report = ReportRequest {
            further_blocks,
            further_counts: further.iter().copied().map(counts).collect(),
            ..done("0.0", 0, 7)
        };
        scheduler.report(&report, now);
        let told = hear(&mut scheduler, "0", &job, 7, now).blocks;
        assert_eq!(Vec::from_iter(told.iter().map(|block| block.0)), expected);
    }
}

#[test]
fn a_reader_that_is_told_of_blocks_in_full_is_told_of_fewer_at_once() {
    let (now, job) = (Instant::now(), spec(0));
    let mut scheduler = two_workers(&[], now);
    for (reader, expected) in [("current", 2400), ("older", 1200)] {
        want_spans(&mut scheduler, reader, &job, (0..2400, 600), now);
        for first in [0, 600, 1200, 1800] {
            let report = ReportRequest {
                further_blocks: 599,
                further_counts: vec![RowCounts::default(); 599],
                ..done("0.0", 0, first)
            };
            scheduler.report(&report, now);
        }
        assert_eq!(
            hear(&mut scheduler, reader, &job, 0, now).blocks.len(),
            expected
        );
        scheduler.remove_reader(reader);
    }
}

#[test]
fn bulletins_are_dropped_with_the_roster_whose_numbers_they_use() {
    let now = Instant::now();
    let mut scheduler = two_workers(&[0], now);
    scheduler.report(&done("1.0", 0, 0), now);
    let told = ask(&mut scheduler, "0", 0, 0..2, now).blocks;
    (1..2000).for_each(|life| scheduler.hear_from_worker(worker(0, life), now));
    scheduler.remove_worker("0.1999", now);
    scheduler.review(now);
    assert_eq!(scheduler.fleet.roster.addresses, ["1"]);
    assert_eq!(ask(&mut scheduler, "0", 0, 0..2, now).blocks, told);
}

fn two_caching_workers(now: Instant) -> Scheduler {
    let mut scheduler = Scheduler::default();
    for slot in 0..2 {
        let info = WorkerInfo {
            cache_bytes: 1 << 30,
            ..worker(slot, 0)
        };
        scheduler.hear_from_worker(info, now);
    }
    scheduler
}

#[test]
fn a_lease_names_the_runs_that_have_still_to_read_its_columns() {
    let now = Instant::now();
    let mut scheduler = two_caching_workers(now);
    let (unrelated, bounded) = (
        JobSpec {
            columns: vec![9],
            ..spec(9)
        },
        spec(4),
    );
    for (reader, job, from) in [
        ("behind/0", spec(2), 900),
        ("behind/1", spec(2), 899),
        ("same digest, far behind", spec(1), 100),
        ("same digest, sharing", spec(1), 999),
        ("ahead", spec(3), 1001),
        ("other columns", unrelated, 950),
    ] {
        want(&mut scheduler, reader, &job, from..from, now);
    }
    let ends_sooner = Reading {
        end: RunEnd::new(Some(1000), None),
        ..reading("ends sooner", &bounded)
    };
    scheduler.stand(&ends_sooner, BlockId(950), now);
    for _ in 0..2 {
        want(&mut scheduler, "me", &spec(1), 1000..1002, now);
    }
    let first = scheduler.lease("0.0", now).unwrap();
    scheduler.report(&done("0.0", 1, 1000), now);
    assert_eq!(first.runs, [run_of("me")]);

    let second = scheduler.lease("0.0", now).unwrap();
    let reads = second.later_reads.into_iter();
    let reads: Vec<_> = reads.map(|r| (r.blocks_behind, r.columns)).collect();
    assert_eq!(reads, [(0, vec![0]), (101, vec![0]), (901, vec![0, 1])]);
}

#[test]
fn a_split_waits_briefly_for_the_worker_that_has_its_block_cached() {
    let now = Instant::now();
    let mut scheduler = two_caching_workers(now);
    want(&mut scheduler, "follower", &spec(2), 0..0, now);
    want(&mut scheduler, "leader", &spec(1), 0..3, now);
    for (block, cached) in [(0, true), (1, false), (2, true)] {
        assert_eq!(lease(&mut scheduler, "0.0", now), Some((1, block)));
        let report = ReportRequest {
            cached,
            ..done("0.0", 1, block)
        };
        scheduler.report(&report, now);
    }
    want(&mut scheduler, "follower", &spec(2), 0..3, now);
    assert_eq!(scheduler.take_summoned(), ["0.0".into(), "0.0".into()]);
    assert_eq!(lease(&mut scheduler, "1.0", now), Some((2, 1)));
    assert_eq!(lease(&mut scheduler, "1.0", now), None);
    assert_eq!(lease(&mut scheduler, "0.0", now), Some((2, 0)));

    let later = now + Duration::from_millis(300);
    scheduler.review(later);
    assert_eq!(lease(&mut scheduler, "1.0", later), Some((2, 2)));
}

fn geohash(version: &str) -> Vec<OperatorVersion> {
    vec![OperatorVersion {
        name: "geohash".into(),
        version: version.into(),
    }]
}

fn worker_with(slot: usize, operators: Vec<OperatorVersion>) -> WorkerInfo {
    WorkerInfo {
        operators,
        ..worker(slot, 0)
    }
}

fn calling(job: u8, operators: Vec<OperatorVersion>) -> JobSpec {
    JobSpec {
        operators,
        ..spec(job)
    }
}

#[test]
fn a_job_that_calls_an_operator_goes_only_to_workers_with_its_version() {
    let (now, job) = (Instant::now(), calling(1, geohash("2")));
    let mut scheduler = two_workers(&[], now);
    scheduler.hear_from_worker(worker_with(2, geohash("1")), now);
    want(&mut scheduler, "a", &job, 0..2, now);
    let Some(Obstacle::Workers(cause)) = hear(&mut scheduler, "a", &job, 0, now).obstacle else {
        panic!("the trainer must hear why it waits");
    };
    assert!(cause.contains("version 2 of the operator `geohash`, only version 1"));
    assert_eq!(scheduler.useful_load().0, 0);

    scheduler.hear_from_worker(worker_with(3, geohash("2")), now);
    want(&mut scheduler, "a", &job, 0..2, now);
    assert!(scheduler.has_offers(&geohash("2")));
    assert!(!scheduler.has_offers(&geohash("1")) && !scheduler.has_offers(&[]));
    assert_eq!(scheduler.useful_load().0, 1);
    let leases = ["0.0", "2.0", "3.0"].map(|id| lease(&mut scheduler, id, now));
    assert_eq!(leases, [None, None, Some((1, 0))]);
    for block in 0..20 {
        let picked = scheduler.fleet.pick(BlockId(block), &job.operators, &[]);
        assert_eq!(&*picked.unwrap().id, "3.0");
    }

    // It still takes jobs that call nothing, and those can use every worker.
    want(&mut scheduler, "b", &spec(0), 0..1, now);
    assert_eq!(lease(&mut scheduler, "3.0", now), Some((0, 0)));
    assert_eq!(scheduler.useful_load().0, 4);

    scheduler.remove_worker("3.0", now);
    assert!(scheduler.fleet.pools.shortage_of(&job.operators).is_some());
}

#[test]
fn a_split_has_failed_once_every_worker_that_could_run_it_has_failed() {
    let (now, job) = (Instant::now(), calling(1, geohash("1")));
    let mut scheduler = two_workers(&[], now);
    scheduler.hear_from_worker(worker_with(2, geohash("1")), now);
    want(&mut scheduler, "a", &job, 0..1, now);
    assert_eq!(lease(&mut scheduler, "2.0", now), Some((1, 0)));
    scheduler.report(&report("2.0", 1, 0, Outcome::Failed("no luck".into())), now);
    let obstacle = hear(&mut scheduler, "a", &job, 0, now).obstacle;
    assert!(matches!(obstacle, Some(Obstacle::Final(cause)) if cause.contains("no luck")));
}

#[test]
fn a_job_does_not_wait_for_an_operator_that_another_with_its_digest_calls() {
    let now = Instant::now();
    let mut scheduler = two_workers(&[], now);
    want(&mut scheduler, "a", &calling(1, geohash("1")), 0..1, now);
    want(&mut scheduler, "b", &spec(1), 0..1, now);
    let lease = scheduler.lease("0.0", now).unwrap();
    assert!(lease.job.operators.is_empty());
}
