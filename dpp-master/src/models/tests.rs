//! A model's lag, clause by clause. Times are in seconds.

use std::collections::BTreeMap;
use std::time::Duration;

use headrace_proto::v1::{ProgressRequest, ReportModelRequest, RunMember, ServedWeights};
use headrace_table::{Position, Timestamp};

use super::*;
use crate::freshness::{Jobs, Unread, Upstream};
use crate::{ModelDelay, NodeState};

const SLA: f64 = 10.0;

/// A stream, a trainer and one follower, each of which can stop.
#[derive(Default)]
struct World {
    now: u64,
    /// When each row was accepted.
    rows: Vec<u64>,
    /// How many rows the trainer has learnt.
    learnt: u64,
    /// Makes the job a backfill, with an SLA, that learns this many rows a second.
    pace: Option<u64>,
    saved: Option<ServedWeights>,
    served: Option<ServedWeights>,
    refreshed: u64,
    jobs: Jobs,
    models: Models,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Stream,
    Training,
    Saving,
    Refreshing,
    Reporting,
}

fn at(seconds: u64) -> Timestamp {
    Timestamp(seconds as i64 * 1_000_000)
}

fn report(model: &str, follower: &str) -> ReportModelRequest {
    ReportModelRequest {
        model: model.into(),
        follower: follower.into(),
        freshness_sla_seconds: Some(SLA),
        ..ReportModelRequest::default()
    }
}

impl World {
    fn healthy() -> Self {
        let mut world = Self::default();
        world.run(30, &[]);
        world
    }

    /// The trainer is working through old rows that were imported together.
    fn backfilling() -> Self {
        let mut world = Self {
            now: 5000,
            rows: vec![1; 1000],
            pace: Some(2),
            ..Self::default()
        };
        world.run(5, &[]);
        world
    }

    fn unsaved_seconds(&mut self) -> f64 {
        self.statuses()[0].followers[0].unsaved_seconds
    }

    fn run(&mut self, seconds: u64, stopped: &[Part]) {
        for _ in 0..seconds {
            self.now += 1;
            self.tick(|part| !stopped.contains(&part));
        }
    }

    fn tick(&mut self, works: impl Fn(Part) -> bool) {
        self.rows.extend(works(Part::Stream).then_some(self.now));
        let head = self.rows.len() as u64;
        // As a checkpointer does, it saves only at a step.
        if works(Part::Training) && self.learnt < head {
            self.learnt = self.pace.map_or(head, |pace| head.min(self.learnt + pace));
            if works(Part::Saving) {
                self.saved = Some(ServedWeights {
                    job_name: "ctr".into(),
                    checkpoint: self.learnt,
                    position: Some(self.learnt - 1),
                    saved_at: at(self.now).0,
                    ..ServedWeights::default()
                });
            }
        }
        let progress = ProgressRequest {
            job_name: "ctr".into(),
            position: self.learnt,
            rows: self.learnt,
            freshness_sla_seconds: self.pace.map(|_| SLA),
            ..ProgressRequest::default()
        };
        let (member, now) = (RunMember::default(), at(self.now));
        self.jobs.hear(&member, &progress, Position(head), now);
        self.jobs.review(now);
        if works(Part::Refreshing) && works(Part::Reporting) {
            (self.served, self.refreshed) = (self.saved.clone(), self.now);
        }
        if works(Part::Reporting) {
            let said = ReportModelRequest {
                weights: self.served.clone(),
                seconds_since_refresh: (self.now - self.refreshed) as f64,
                ..report("ranker", "web-1")
            };
            self.models.hear(&said, now).unwrap();
        }
    }

    fn restart_master(&mut self) {
        let stored = serde_json::to_vec(&self.models.saved(at(self.now))).unwrap();
        (self.jobs, self.models) = Default::default();
        (self.models).restore(serde_json::from_slice(&stored).unwrap(), at(self.now));
    }

    fn statuses(&mut self) -> Vec<ModelStatus> {
        let (now, head) = (at(self.now), self.rows.len() as u64);
        let accepted = |row: u64| self.rows.get(row as usize).copied().map(at);
        let upstream = Upstream {
            last_event: self.rows.last().copied().map(at),
            ..Upstream::default()
        };
        let jobs = self.jobs.by_name.iter_mut().map(|(name, job)| {
            job.unread = Unread {
                since: accepted(self.learnt),
                ..Unread::default()
            };
            job.assess(name, upstream, now)
        });
        let statuses = Vec::from_iter(jobs);
        let rows = self.models.positions().into_iter().map(|last| {
            let next = last.map_or(0, |last| last.0 + 1);
            let rows = Rows {
                newest_held: last.and_then(|last| accepted(last.0)),
                oldest_lacking: accepted(next),
                lacking: head - next,
            };
            (last, rows)
        });
        let pipeline = Pipeline {
            rows: &BTreeMap::from_iter(rows),
            jobs: &self.jobs,
            statuses: &statuses,
            head: Position(head),
            last_event: upstream.last_event,
            upstream: Duration::ZERO,
        };
        self.models.review(now);
        self.models.assess(&pipeline, now)
    }

    fn verdict(&mut self) -> (f64, Option<ModelDelay>, Sla) {
        let model = self.statuses().remove(0);
        (model.lag_seconds, model.cause, model.sla.unwrap())
    }

    fn followers(&mut self) -> Vec<(String, NodeState)> {
        let followers = self
            .statuses()
            .into_iter()
            .flat_map(|model| model.followers);
        followers.map(|one| (one.id, one.state)).collect()
    }
}

#[test]
fn whichever_part_stops_is_blamed_for_the_age_of_the_oldest_event_that_the_weights_lack() {
    let causes = [
        (Part::Training, ModelDelay::Training),
        (Part::Saving, ModelDelay::Saving),
        (Part::Refreshing, ModelDelay::Refreshing),
        (Part::Reporting, ModelDelay::Refreshing),
    ];
    for (part, cause) in causes {
        let mut world = World::healthy();
        assert_eq!(world.verdict(), (0.0, None, Sla::Ok));
        world.run(61, &[part]);
        assert_eq!(world.verdict(), (60.0, Some(cause), Sla::Breached));
        assert_eq!(world.statuses()[0].age_seconds, Some(61.0));
        world.run(1, &[]);
        assert_eq!(world.verdict(), (0.0, None, Sla::Ok));
    }
}

#[test]
fn a_quiet_stream_ages_the_weights_and_is_no_breach_even_with_its_last_steps_unsaved() {
    let mut world = World::healthy();
    world.run(3, &[Part::Saving]);
    world.run(3600, &[Part::Stream]);
    let within_sla = (2.0, Some(ModelDelay::Saving), Sla::Ok);
    assert_eq!(world.verdict(), within_sla);
    assert_eq!(world.statuses()[0].age_seconds, Some(3603.0));

    world.restart_master();
    world.run(1, &[Part::Stream]);
    assert_eq!(world.verdict(), within_sla);

    // The trainer gets an SLA's time to save what it has, and then the hour counts.
    world.run(5, &[Part::Saving]);
    assert_eq!(world.verdict().2, Sla::Ok);
    world.run(10, &[Part::Saving]);
    assert_eq!(world.verdict(), (3618.0, within_sla.1, Sla::Breached));
}

#[test]
fn neither_a_pause_in_the_stream_nor_a_restart_of_the_master_excuses_a_trainer_that_did_not_save() {
    let mut world = World::healthy();
    world.run(61, &[Part::Saving]);
    world.run(100, &[Part::Stream]);
    let breach = (60.0, Some(ModelDelay::Saving), Sla::Breached);
    assert_eq!(world.verdict(), breach);
    world.restart_master();
    world.run(1, &[Part::Stream]);
    assert_eq!(world.verdict(), breach);
}

#[test]
fn a_backfill_excuses_the_training_but_not_the_saving_or_the_refreshing() {
    let causes = [
        (Part::Saving, ModelDelay::Saving),
        (Part::Refreshing, ModelDelay::Refreshing),
    ];
    for (part, blamed) in causes {
        let mut world = World::backfilling();
        let mut after = |seconds, stopped: &[Part]| {
            world.run(seconds, stopped);
            let (_, cause, sla) = world.verdict();
            (cause.unwrap(), sla)
        };
        assert_eq!(after(9, &[part]), (ModelDelay::Training, Sla::CatchingUp));
        assert_eq!(after(2, &[part]), (blamed, Sla::Breached));
        assert_eq!(after(1, &[]), (ModelDelay::Training, Sla::CatchingUp));
    }
}

#[test]
fn a_replica_that_is_stuck_during_a_backfill_is_not_hidden_by_a_healthy_one() {
    let mut world = World::backfilling();
    let stuck = ReportModelRequest {
        weights: world.served.clone(),
        ..report("ranker", "web-2")
    };
    world.run(20, &[]);
    world.models.hear(&stuck, at(world.now)).unwrap();
    assert_eq!(world.verdict().2, Sla::Breached);
    assert_eq!(world.followers()[0].0, "web-2");
}

#[test]
fn rows_are_unsaved_through_a_pause_and_a_restart_but_only_once_they_are_learnt() {
    let mut world = World::healthy();
    world.run(100, &[Part::Stream]);
    assert_eq!(world.unsaved_seconds(), 0.0);
    world.run(100, &[Part::Training]);
    assert_eq!(world.unsaved_seconds(), 0.0);
    world.run(1, &[]);
    world.run(3, &[Part::Saving]);
    world.run(100, &[Part::Stream]);
    assert_eq!(
        (world.unsaved_seconds(), world.verdict().2),
        (102.0, Sla::Ok)
    );
    world.restart_master();
    world.run(1, &[Part::Stream]);
    assert_eq!(world.unsaved_seconds(), 103.0);
    world.jobs = Jobs::default();
    assert_eq!(world.unsaved_seconds(), 103.0);
    world.run(1, &[]);
    assert_eq!(world.unsaved_seconds(), 0.0);
}

#[test]
fn a_follower_waits_for_its_first_checkpoint_even_if_there_are_no_rows() {
    let mut world = World::default();
    world.run(201, &[Part::Stream]);
    assert_eq!(
        (world.unsaved_seconds(), world.verdict().2),
        (200.0, Sla::Ok)
    );
}

#[test]
fn steps_that_are_far_apart_count_with_the_time_between_them() {
    let mut world = World::healthy();
    for _ in 0..5 {
        world.run(1, &[Part::Saving]);
        world.run(4, &[Part::Stream]);
    }
    assert_eq!(
        world.verdict(),
        (15.0, Some(ModelDelay::Saving), Sla::Breached)
    );
}

#[test]
fn with_no_trainer_in_sight_only_events_from_well_after_the_save_are_a_breach() {
    let mut world = World::healthy();
    world.run(3, &[Part::Saving]);
    world.run(100, &[Part::Stream]);
    world.jobs = Jobs::default();
    assert_eq!(world.verdict().2, Sla::Ok);
    world.run(1, &[Part::Saving]);
    world.jobs = Jobs::default();
    assert_eq!(
        world.verdict(),
        (103.0, Some(ModelDelay::Saving), Sla::Breached)
    );
}

#[test]
fn a_follower_that_never_finds_a_checkpoint_is_a_breach() {
    let mut world = World::default();
    world.run(21, &[Part::Saving]);
    assert_eq!(
        world.verdict(),
        (20.0, Some(ModelDelay::Saving), Sla::Breached)
    );
    assert_eq!(world.statuses()[0].age_seconds, None);
}

#[test]
fn the_last_follower_is_missed_across_restarts_until_it_is_replaced_or_removed() {
    let mut world = World::healthy();
    let dead = [("web-1".to_owned(), NodeState::Silent)];
    // It dies with the master, so the next one first gives it time to report.
    world.restart_master();
    assert_eq!(world.followers(), []);
    assert_eq!(
        world.models.remove_stopped("ranker", at(world.now)),
        Some(0)
    );
    world.run(3600, &[Part::Reporting]);
    assert_eq!(world.followers(), dead);
    world.restart_master();
    assert_eq!(world.followers(), dead);

    let now = at(world.now);
    world.models.hear(&report("ranker", "web-2"), now).unwrap();
    assert_eq!(world.followers(), [("web-2".to_owned(), NodeState::Up)]);
    let leaving = ReportModelRequest {
        leaving: true,
        ..report("ranker", "web-2")
    };
    world.models.hear(&leaving, now).unwrap();
    assert_eq!(world.followers(), [("web-2".to_owned(), NodeState::Left)]);
    assert_eq!(world.models.remove_stopped("ranker", now), Some(1));
    assert_eq!(world.models.remove_stopped("ranker", now), None);
}

#[test]
fn a_replica_that_dies_is_named_for_a_while_and_does_not_make_the_model_stale() {
    let mut world = World::healthy();
    (world.models.hear(&report("ranker", "web-2"), at(world.now))).unwrap();
    world.run(60, &[]);
    assert_eq!(
        world.followers()[1],
        ("web-2".to_owned(), NodeState::Silent)
    );
    assert_eq!(world.verdict(), (0.0, None, Sla::Ok));
    world.run(600, &[]);
    assert_eq!(world.followers().len(), 1);
}

#[test]
fn names_and_their_number_are_bounded_and_no_figure_is_trusted() {
    let mut models = Models::default();
    for name in ["", "a\nb", &"é".repeat(101)] {
        assert!(models.hear(&report(name, "f"), at(0)).is_err());
        assert!(models.hear(&report("m", name), at(0)).is_err());
    }
    for number in 0..MAX_FOLLOWERS {
        let said = report(&(number % MAX_MODELS).to_string(), &number.to_string());
        models.hear(&said, at(0)).unwrap();
    }
    assert!(models.hear(&report("0", "one more"), at(0)).is_err());
    models.hear(&report("0", "0"), at(0)).unwrap();
    models.hear(&report("one more", "f"), at(60)).unwrap();
    assert_eq!(models.by_name.len(), MAX_MODELS);

    let mut world = World::healthy();
    for (figure, saved_at) in [(f64::NAN, i64::MIN), (1e300, i64::MAX), (-1.0, 0)] {
        let said = ReportModelRequest {
            freshness_sla_seconds: Some(figure),
            seconds_since_refresh: figure,
            error: "é".repeat(100_000),
            weights: Some(ServedWeights {
                saved_at,
                ..ServedWeights::default()
            }),
            ..report("ranker", "web-1")
        };
        world.models.hear(&said, at(world.now)).unwrap();
        let json = serde_json::to_string(&world.statuses()).unwrap();
        assert!(json.len() < 1500, "{json}");
        serde_json::from_str::<Vec<ModelStatus>>(&json).unwrap();
    }
}
