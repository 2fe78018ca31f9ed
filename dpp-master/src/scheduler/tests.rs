//! The scheduler's rules, one at a time.

use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use headrace_proto::v1::RowCounts;
use headrace_proto::v1::report_request::Outcome;
use headrace_table::Position;

use super::*;
use crate::RunEnd;

const BLOCK_BYTES: u64 = 4 << 20;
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

fn reading<'a>(id: &'a str, job: &'a JobSpec) -> Reading<'a> {
    Reading {
        id,
        run: id.len() as u64,
        job,
        end: RunEnd::default(),
        is_urgent: id.starts_with("urgent"),
    }
}

/// Gives the reader as many of `blocks` as its window takes.
pub fn want(
    scheduler: &mut Scheduler,
    reader: &str,
    job: &JobSpec,
    blocks: Range<u64>,
    now: Instant,
) -> Ready {
    let reading = reading(reader, job);
    let (next, _) = scheduler.move_reader(&reading, BlockId(blocks.start), now);
    for id in next.0..blocks.end {
        let block = Wanted {
            id: BlockId(id),
            first: Position(id),
            bytes: BLOCK_BYTES,
            revision: scheduler.revision(),
            ..Wanted::default()
        };
        let describe = || BlockInfo {
            id,
            ..BlockInfo::default()
        };
        if !scheduler.extend(&reading, block, describe, now) {
            break;
        }
    }
    let (next, _) = scheduler.move_reader(&reading, BlockId(blocks.start), now);
    let window = BlockId(blocks.start)..next;
    scheduler.ready(&reading, window, now).unwrap()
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
    Some((lease.job.digest[0], lease.block.id))
}

/// Readers that take each result as soon as it is ready, from a worker that does one split at a
/// time. Each is a name, a job and a first block. Returns how many blocks each got.
fn race<const N: usize>(readers: [(&str, u8, u64); N], costs: [f64; 2], splits: u32) -> [u64; N] {
    let now = Instant::now();
    let mut scheduler = two_workers(&[], now);
    let mut at = readers.map(|(_, _, from)| from);
    for _ in 0..splits {
        for ((name, job, _), at) in readers.iter().zip(&mut at) {
            let mut ask = |at| want(&mut scheduler, name, &spec(*job), at..u64::MAX, now);
            *at += ask(*at).blocks.len() as u64;
            ask(*at);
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
        let ready = want(&mut scheduler, "0", &spec(0), 0..2, now);
        assert_eq!(ready.obstacle, expected);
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
    let ready = |scheduler: &mut _| want(scheduler, "0", &spec(0), 0..2, now).blocks.len();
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
    let ready = scheduler.ready(&reading("0", &job), BlockId(0)..BlockId(2), now);
    assert!(ready.is_none());
}

#[test]
fn a_reply_takes_an_eighth_of_the_workers_memory_at_most() {
    let now = Instant::now();
    let mut scheduler = two_workers(&[], now);
    want(&mut scheduler, "0", &spec(0), 0..10, now);
    (0..10).for_each(|block| scheduler.report(&done("0.0", 0, block), now));
    let ready = want(&mut scheduler, "0", &spec(0), 0..10, now);
    assert_eq!(ready.blocks.len() as u64, 2 * RESULTS_PER_WORKER / 8);
    assert!(!ready.is_whole);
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
    let remembered = scheduler.streams[&spec(0).digest].splits.len() as u64;
    assert!(remembered <= 3 * RESULTS_PER_WORKER, "{remembered}");
    scheduler.remove_reader("0");
    assert!(scheduler.streams.is_empty());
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
        ("behind", spec(2), 900),
        ("its other rank", spec(2), 899),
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
    scheduler.move_reader(&ends_sooner, BlockId(950), now);
    for _ in 0..2 {
        want(&mut scheduler, "me", &spec(1), 1000..1002, now);
    }
    let first = scheduler.lease("0.0", now).unwrap();
    scheduler.report(&done("0.0", 1, 1000), now);
    assert_eq!(first.runs, ["me".len() as u64]);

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
