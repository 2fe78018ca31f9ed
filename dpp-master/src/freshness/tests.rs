//! The definition of lag, clause by clause. Times are in seconds, and row n was accepted at time n.

use std::time::Duration;

use headrace_proto::v1::{Delay, ProgressRequest, RunMember, TimeSpent};
use headrace_table::{Position, Timestamp};

use super::*;
use crate::{Bottleneck, JobStatus, PipelineStage, Sla};

const SLA: f64 = 5.0;

#[derive(Default)]
struct World {
    jobs: Jobs,
    now: u64,
    head: u64,
    upstream: Upstream,
}

fn at(seconds: u64) -> Timestamp {
    Timestamp(seconds as i64 * 1_000_000)
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn progress(position: u64) -> ProgressRequest {
    ProgressRequest {
        job_name: "ctr".into(),
        position,
        freshness_sla_seconds: Some(SLA),
        ..ProgressRequest::default()
    }
}

fn spending(position: u64, time_spent: TimeSpent) -> ProgressRequest {
    ProgressRequest {
        time_spent: Some(time_spent),
        ..progress(position)
    }
}

impl World {
    /// The table has a row for every second so far.
    fn at(now: u64) -> Self {
        Self {
            now,
            head: now,
            ..Self::default()
        }
    }

    fn hear_rank(&mut self, reader: &str, (rank, world_size): (u32, u32), said: ProgressRequest) {
        let member = RunMember {
            rank,
            world_size,
            reader_id: reader.into(),
            ..RunMember::default()
        };
        (self.jobs).hear(&member, &said, Position(self.head), at(self.now));
        self.jobs.review(at(self.now));
    }

    fn hear(&mut self, said: ProgressRequest) {
        self.hear_rank("only", (0, 1), said);
    }

    fn flow(&mut self, seconds: u64) {
        self.now += seconds;
        self.head += seconds;
    }

    fn status(&mut self) -> JobStatus {
        self.jobs.review(at(self.now));
        let job = self.jobs.by_name.get_mut("ctr").unwrap();
        job.unread = job.reading().map_or_else(Unread::default, |(from, end)| {
            let until = end.position.map_or(self.head, |end| end.0.min(self.head));
            Unread {
                rows: until - from.0,
                since: (from.0 < until).then(|| at(from.0)),
                underived_since: None,
                is_all: end.excludes(Position(self.head), at(self.now)),
            }
        });
        job.assess("ctr", self.upstream, at(self.now))
    }

    fn verdict(&mut self) -> (f64, Option<PipelineStage>, Sla) {
        let status = self.status();
        assert_eq!(status.lag_by_stage.total(), status.lag_seconds);
        let lag = (status.lag_seconds * 1000.0).round() / 1000.0;
        (lag, status.slowest_stage, status.sla.unwrap())
    }
}

#[test]
fn an_idle_stream_has_no_lag_and_is_no_breach() {
    let mut world = World::at(100);
    world.hear(progress(100));
    world.now += 86_400;
    world.hear(progress(100));
    assert_eq!(world.verdict(), (0.0, None, Sla::Ok));
}

#[test]
fn lag_is_the_slowest_ranks_even_when_that_one_has_died() {
    let mut world = World::at(100);
    world.hear_rank("a", (0, 2), progress(100));
    world.hear_rank("b", (1, 2), progress(100));
    world.flow(30);
    world.hear_rank("a", (0, 2), progress(130));
    assert_eq!(
        world.verdict(),
        (30.0, Some(PipelineStage::Trainer), Sla::Breached)
    );
    let status = world.status();
    assert_eq!((status.ranks, status.world_size), (1, 2));
    assert_eq!((status.state, status.rows_behind), (JobState::Running, 30));
}

#[test]
fn a_stuck_stage_of_the_write_path_is_blamed_for_what_it_adds() {
    let stuck = |spool, kafka, join, unreadable| Upstream {
        spool: seconds(spool),
        kafka: seconds(kafka),
        join: seconds(join),
        unreadable: seconds(unreadable),
        last_event: None,
    };
    for (upstream, lag, stage) in [
        (stuck(60, 0, 0, 0), 60.0, PipelineStage::Spool),
        (stuck(60, 61, 62, 0), 62.0, PipelineStage::Spool),
        (stuck(1, 60, 0, 0), 60.0, PipelineStage::Kafka),
        (stuck(1, 2, 60, 0), 60.0, PipelineStage::Join),
        (stuck(1, 0, 0, 60), 61.0, PipelineStage::Table),
    ] {
        let mut world = World::at(100);
        world.hear(progress(100));
        world.upstream = upstream;
        assert_eq!(world.verdict(), (lag, Some(stage), Sla::Breached));
    }
}

#[test]
fn unread_rows_are_blamed_on_workers_if_the_rank_waits_and_on_the_trainer_if_it_does_not() {
    let idle = TimeSpent {
        no_new_data: 1000.0,
        trainer: 1.0,
        ..TimeSpent::default()
    };
    type Spend = fn(&mut TimeSpent);
    let cases: [(Spend, _, _); 4] = [
        (
            |t| t.trainer += 1.0,
            PipelineStage::Trainer,
            Bottleneck::Trainer,
        ),
        (
            |t| t.storage += 1.0,
            PipelineStage::Workers,
            Bottleneck::Storage,
        ),
        (
            |t| t.network += 1.0,
            PipelineStage::Workers,
            Bottleneck::Network,
        ),
        (
            |t| t.worker_cpu += 1.0,
            PipelineStage::Workers,
            Bottleneck::WorkerCpu,
        ),
    ];
    for (spend, stage, bottleneck) in cases {
        let (mut world, mut spent) = (World::at(100), idle);
        for _ in 0..10 {
            world.now += 1;
            spent.no_new_data += 1.0;
            world.hear(spending(100, spent));
        }
        assert_eq!(world.status().bottleneck, Some(Bottleneck::NoNewData));
        assert_eq!(world.status().stall_share, 1.0);
        for _ in 0..6 {
            world.flow(1);
            spend(&mut spent);
            world.hear(spending(100, spent));
        }
        assert_eq!(world.verdict(), (16.0, Some(stage), Sla::Breached));
        assert_eq!(world.status().bottleneck, Some(bottleneck));
    }
}

#[test]
fn a_run_is_owed_nothing_past_its_end() {
    let bounded = |position, finished| ProgressRequest {
        end_position: Some(90),
        finished,
        ..progress(position)
    };
    let mut world = World::at(100);
    world.upstream.spool = seconds(500);
    world.hear(bounded(80, false));
    assert_eq!(world.verdict().0, 20.0);
    world.hear(bounded(90, true));
    assert_eq!(world.verdict(), (0.0, None, Sla::Ok));
    assert_eq!(world.status().state, JobState::Finished);
    world.jobs.review(at(world.now + 3600));
    assert!(world.jobs.by_name.is_empty());
}

#[test]
fn a_backfill_is_catching_up_until_it_nears_a_head_that_keeps_moving() {
    let mut world = World::at(1000);
    for position in [0, 500, 1000] {
        world.hear(progress(position));
        assert_eq!(world.verdict().2, Sla::CatchingUp);
        assert!(!world.jobs.is_urgent("only"));
        world.flow(20);
    }
    for _ in 0..3 {
        world.flow(1);
        world.hear(progress(world.head - 1));
    }
    assert_eq!(world.verdict().2, Sla::Ok);
    assert!(world.jobs.is_urgent("only"));
    world.flow(10);
    world.hear(progress(world.head - 11));
    assert_eq!(world.verdict().2, Sla::Breached);
}

#[test]
fn a_backfill_that_is_stuck_or_gone_is_breached() {
    let mut world = World::at(1000);
    world.hear(progress(10));
    world.flow(61);
    world.hear(progress(10));
    assert_eq!(world.verdict().2, Sla::Breached);
    world.hear(progress(11));
    assert_eq!(world.verdict().2, Sla::CatchingUp);
    world.flow(6);
    assert_eq!(world.verdict().2, Sla::Breached);
}

impl World {
    /// A new reader resumes at `position`, and reads so many rows in every ten seconds. Gives the
    /// verdict of each second.
    fn relaunch(&mut self, position: u64, rows_in_ten: u64, seconds: u64) -> Vec<Sla> {
        let reader = format!("at {}", self.now);
        // A loader reports the job's start until it is given its cursor.
        self.hear_rank(&reader, (0, 1), progress(0));
        let mut verdicts = vec![self.verdict().2];
        for second in 1..=seconds {
            self.flow(1);
            let said = ProgressRequest {
                rows: second,
                ..progress(position + second * rows_in_ten / 10)
            };
            self.hear_rank(&reader, (0, 1), said);
            verdicts.push(self.verdict().2);
        }
        verdicts
    }
}

#[test]
fn a_breached_trainer_that_is_relaunched_stays_breached_until_its_lag_falls() {
    let mut world = World::at(100);
    world.hear(progress(100));
    world.flow(100);
    assert_eq!(world.verdict().2, Sla::Breached);
    assert_eq!(world.relaunch(100, 5, 400), [Sla::Breached; 401]);
    world.flow(10);
    let faster = world.relaunch(300, 20, 60);
    assert_eq!(faster[..6], [Sla::Breached; 6]);
    assert_eq!(faster[6..], [Sla::CatchingUp; 55]);
}

#[test]
fn a_relaunch_excuses_a_trainer_that_was_keeping_up_for_only_a_moment() {
    let mut world = World::at(100);
    world.hear(ProgressRequest {
        leaving: true,
        ..progress(100)
    });
    assert_eq!(world.verdict().2, Sla::Ok);
    world.flow(1);
    let verdicts = world.relaunch(90, 5, 60);
    assert_eq!(verdicts[..22], [Sla::CatchingUp; 22]);
    assert_eq!(verdicts[22..], [Sla::Breached; 39]);
}

#[test]
fn a_backfill_that_loses_ground_is_breached_at_the_next_comparison() {
    let mut world = World::at(1000);
    let verdicts = world.relaunch(0, 5, 300);
    assert_eq!(verdicts[299..], [Sla::CatchingUp, Sla::Breached]);
}

#[test]
fn max_idle_makes_an_idle_stream_a_breach_until_the_next_event() {
    let mut world = World::at(100);
    world.upstream.last_event = Some(at(100));
    for (pause, sla) in [(60, Sla::Ok), (1, Sla::Breached)] {
        world.now += pause;
        world.hear(ProgressRequest {
            max_idle_seconds: Some(60.0),
            ..progress(100)
        });
        assert_eq!(world.verdict(), (0.0, None, sla));
    }
    world.upstream.last_event = Some(at(world.now));
    assert_eq!(world.verdict().2, Sla::Ok);
}

#[test]
fn a_rank_is_missing_unless_it_reports_or_has_finished_the_same_run() {
    let short = |world: &World| {
        let job = &world.jobs.by_name["ctr"];
        job.signs(world.upstream, at(world.now)).short_of_ranks
    };
    let said = |run: &str, finished| ProgressRequest {
        run: run.into(),
        finished,
        leaving: finished,
        ..progress(100)
    };
    let mut world = World::at(100);
    world.hear_rank("a", (0, 2), said("first", false));
    world.hear_rank("notebook", (0, 1), said("", false));
    assert_eq!(short(&world), Some((1, 2)));
    world.flow(10);
    world.hear_rank("b", (1, 2), said("first", true));
    world.hear_rank("a", (0, 2), said("first", false));
    assert_eq!(short(&world), None);
    world.flow(10);
    assert_eq!(short(&world), None, "the job has gone");
    world.hear_rank("c", (0, 2), said("second", false));
    assert_eq!(short(&world), Some((1, 2)));
}

#[test]
fn a_backfill_gains_while_either_its_lag_or_its_rows_fall() {
    for (rows, lag, is_widening) in [(90, 400.0, false), (900, 90.0, false), (101, 101.0, true)] {
        let mut gap = gap::Gap::default();
        gap.observe(100, 100.0, at(0));
        gap.observe(rows, lag, at(300));
        assert_eq!(gap.is_widening, is_widening);
    }
}

#[test]
fn a_job_whose_trainer_has_gone_stays_with_a_rising_lag_through_a_restart() {
    let mut world = World::at(100);
    world.hear(ProgressRequest {
        leaving: true,
        ..progress(100)
    });
    world.flow(1_000_000);
    assert_eq!(world.status().state, JobState::Gone);
    let saved = world.jobs.by_name["ctr"].saved("ctr", at(world.now));

    world.jobs = Jobs::default();
    world.jobs.restore(&saved.unwrap(), at(world.now));
    assert_eq!(
        world.verdict(),
        (1e6, Some(PipelineStage::Trainer), Sla::Breached)
    );
    assert_eq!(world.status().last_seen, 100.0);
    world.hear(progress(world.head));
    assert_eq!(world.verdict(), (0.0, None, Sla::Ok));
}

#[test]
fn a_relaunch_replaces_the_old_ranks_at_any_world_size() {
    for world_size in 1..4 {
        let mut world = World::at(100);
        (0..2).for_each(|rank| world.hear_rank(&format!("old {rank}"), (rank, 2), progress(100)));
        world.flow(60);
        for rank in 0..world_size {
            world.hear_rank(&format!("new {rank}"), (rank, world_size), progress(160));
        }
        assert_eq!(world.verdict(), (0.0, None, Sla::Ok));
        assert_eq!(world.status().world_size, world_size);
    }
}

#[test]
fn a_name_that_is_used_again_from_the_start_is_a_backfill() {
    let mut world = World::at(100);
    world.hear_rank("first", (0, 1), progress(100));
    world.flow(60);
    world.hear_rank("second", (0, 1), progress(0));
    assert_eq!(world.verdict().2, Sla::CatchingUp);
}

#[test]
fn a_reader_that_shares_the_name_lifts_the_sla_only_once_it_is_alone() {
    let without_sla = || ProgressRequest {
        freshness_sla_seconds: None,
        ..progress(100)
    };
    let mut world = World::at(100);
    world.hear(progress(100));
    world.hear_rank("notebook", (0, 1), without_sla());
    assert_eq!(world.status().sla_seconds, Some(SLA));
    world.flow(60);
    world.hear_rank("notebook", (0, 1), without_sla());
    assert_eq!(world.status().sla_seconds, None);
}

#[test]
fn retention_keeps_the_cursors_rows_until_the_rank_leaves_or_is_long_dead() {
    let said = |leaving| ProgressRequest {
        resume_position: Some(40),
        leaving,
        ..progress(100)
    };
    let mut world = World::at(100);
    world.hear(said(false));
    assert_eq!(world.jobs.needed_from(at(600)), Some(Position(40)));
    assert_eq!(world.jobs.needed_from(at(700)), None);
    world.hear(said(true));
    assert_eq!(world.jobs.needed_from(at(100)), None);
}

#[test]
fn history_keeps_each_steps_peak_and_is_bounded() {
    let mut world = World::at(100);
    for behind in [1, 9, 2] {
        world.hear(progress(100 - behind));
        world.status();
    }
    let peak = (100.0, 9.0, Some(PipelineStage::Trainer));
    assert_eq!(world.status().lag_history, [peak]);
    for _ in 0..500 {
        world.flow(5);
        world.status();
    }
    assert_eq!(world.status().lag_history.len(), 180);
}

#[test]
fn odd_reports_leave_the_figures_finite_and_the_jobs_bounded() {
    let mut world = World::at(100);
    for figure in [f64::NAN, f64::INFINITY, -1.0, f64::MAX] {
        world.hear(ProgressRequest {
            freshness_sla_seconds: Some(figure),
            buffer_fill: figure,
            delays: vec![Delay {
                since_accept_seconds: figure,
                since_event_seconds: Some(figure),
            }],
            time_spent: Some(TimeSpent {
                storage: figure,
                ..TimeSpent::default()
            }),
            ..progress(0)
        });
        let status = world.status();
        assert!(status.lag_seconds.is_finite() && status.stall_share.is_finite());
    }
    assert_eq!(world.jobs.by_name["ctr"].since_event.count(), 4);

    world.hear(progress(0));
    for trial in 0..MAX_JOBS + 5 {
        let said = ProgressRequest {
            job_name: format!("{trial}{}", "é".repeat(500)),
            ..ProgressRequest::default()
        };
        (world.jobs).hear(&RunMember::default(), &said, Position(0), at(200));
    }
    world.jobs.review(at(300));
    assert_eq!(world.jobs.by_name.len(), MAX_JOBS);
    assert!(world.jobs.by_name.contains_key("ctr"), "it has an SLA");
    assert!((world.jobs.by_name.keys()).all(|name| name.len() <= MAX_NAME_BYTES));
}

#[test]
fn a_job_that_waits_for_a_derived_column_blames_neither_workers_nor_trainer() {
    let mut world = World::at(100);
    let waiting_for_workers = |worker_cpu| {
        let time_spent = TimeSpent {
            worker_cpu,
            ..TimeSpent::default()
        };
        spending(90, time_spent)
    };
    world.hear(waiting_for_workers(0.0));
    world.flow(20);
    world.jobs.note_wait("only", |_| true);
    world.hear(waiting_for_workers(20.0));
    world.upstream.spool = seconds(2);
    let status = world.status();
    let lag = status.lag_by_stage;
    assert_eq!((lag.spool, lag.derive, lag.total()), (2.0, 28.0, 30.0));
    assert_eq!(status.bottleneck, Some(Bottleneck::Derive));
    let time_use = world.jobs.by_name["ctr"].time_use(at(world.now));
    assert_eq!((time_use.supply_share(), time_use.dry_share()), (0.0, 1.0));
}

#[test]
fn a_slow_trainer_is_blamed_for_the_rows_that_are_derived_already() {
    let mut world = World::at(100);
    world.hear(progress(40));
    world.status();
    let job = world.jobs.by_name.get_mut("ctr").unwrap();
    job.unread.underived_since = Some(at(90));
    let lag = job.assess("ctr", Upstream::default(), at(100)).lag_by_stage;
    assert_eq!((lag.derive, lag.trainer), (10.0, 50.0));
}

#[test]
fn a_job_asks_for_quicker_commits_only_while_it_waits_for_rows() {
    let asks = |world: &World| Some(world.jobs.demand(at(world.now))?.step_rows);
    let following = |position, no_new_data| {
        let spent = TimeSpent {
            no_new_data,
            ..TimeSpent::default()
        };
        ProgressRequest {
            step_rows: Some(64),
            ..spending(position, spent)
        }
    };
    let mut world = World::at(100);
    world.hear_rank("shuffled", (0, 1), progress(100));
    world.hear(following(10, 0.0));
    assert_eq!(asks(&world), None, "a backfill");
    world.hear(following(100, 0.0));
    assert_eq!(asks(&world), Some(64));

    world.flow(4);
    world.hear(following(101, 0.0));
    assert_eq!(asks(&world), None, "its trainer is busy");
    world.hear(following(103, 0.5));
    assert_eq!(
        asks(&world),
        Some(64),
        "a busy table's head is never reached"
    );
    world.hear(ProgressRequest {
        leaving: true,
        ..following(104, 0.6)
    });
    assert_eq!(asks(&world), None);
}
