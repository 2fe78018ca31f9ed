use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::{Value, json};

use super::body::{DAY_SECONDS, History};
use super::day::{Day, check_history};
use super::episodes::MAX_EPISODES;
use super::series::MAX_JOBS;
use crate::{JobStatus, LagByStage, PipelineStage, Status};

/// The start of an hour.
const START: f64 = 1_767_225_600.0;

/// A master, its clock and its store.
struct World {
    day: Day,
    store: BTreeMap<String, Bytes>,
    status: Status,
    writes: usize,
}

fn job(name: &str, lag: f64) -> JobStatus {
    let job = json!({
        "name": name, "state": "running", "position": 0, "rows_behind": 0, "lag_seconds": lag,
        "lag_by_stage": LagByStage::default(), "slowest_stage": "trainer", "sla": "ok",
        "ranks": 1, "world_size": 1, "rows_per_second": 100.0, "stall_share": 0.0,
        "last_seen": 0.0, "lag_history": [],
    });
    serde_json::from_value(job).unwrap()
}

impl World {
    fn new() -> Self {
        let stage = json!({
            "name": "spool", "state": "up", "rows_per_second": 10.0, "backlog": 0,
            "backlog_unit": "rows", "lag_seconds": 0.0,
        });
        let status = json!({
            "time": START, "table": { "name": "clicks", "rows": 0 }, "stages": [stage], "nodes": [],
            "jobs": [job("ctr", 1.0)], "workers": [], "workers_wanted": 1, "rejects": [],
        });
        Self {
            day: Day::restore([]),
            store: BTreeMap::new(),
            status: serde_json::from_value(status).unwrap(),
            writes: 0,
        }
    }

    /// Shows the master `count` statuses, `seconds` apart.
    fn run(&mut self, count: usize, seconds: f64) {
        for _ in 0..count {
            self.status.time += seconds;
            self.day.observe(&self.status);
            for (path, json) in self.day.take_writes(false) {
                self.writes += 1;
                match json {
                    Some(json) => self.store.insert(path, json),
                    None => self.store.remove(&path),
                };
            }
        }
    }

    fn kill_and_restart(&mut self) {
        self.day = Day::restore(self.store.clone());
    }

    fn history(&self, seconds: f64) -> History {
        self.day.history(self.status.time, seconds, None)
    }

    fn set_problems(&mut self, problems: impl IntoIterator<Item = (&'static str, Option<String>)>) {
        let message = format!("At {}.", self.status.time - START);
        let problems = problems.into_iter().map(|(kind, job)| {
            json!({
                "kind": kind, "job": job, "summary": "", "message": message, "remedy": "",
                "since": self.status.time, "fails_check": kind != "hot_key",
            })
        });
        self.status.problems = serde_json::from_value(Value::from_iter(problems)).unwrap();
    }

    /// Each episode's start and end from the world's, whether it goes on, and how often it began.
    fn episodes(&self) -> Vec<(f64, f64, bool, u32)> {
        let episodes = self.history(DAY_SECONDS).problems.into_iter();
        Vec::from_iter(episodes.map(|e| (e.since - START, e.until - START, e.ongoing, e.times)))
    }
}

#[test]
fn a_day_outlasts_kills_and_keeps_each_minutes_peak_and_mean_rate() {
    let mut world = World::new();
    world.run(2 * 24 * 180 - 1, 20.0);
    for (lag, rate) in [(1.0, 0.0), (42.5, 0.0), (1.0, 30.0)] {
        world.status.jobs[0].lag_seconds = lag;
        world.status.stages[0].rows_per_second = rate;
        world.run(1, 20.0);
    }
    let peak_minute = START + 2.0 * DAY_SECONDS;
    // Too soon for the hour's object to have been stored since the peak.
    world.kill_and_restart();
    for _ in 0..20 {
        world.run(10, 20.0);
        world.kill_and_restart();
    }

    let history = world.history(DAY_SECONDS);
    let (lags, rates) = (&history.jobs[0].points, &history.stages[0].points);
    assert_eq!((lags.len(), history.step_seconds), (1440, 60.0));
    let peaks = Vec::from_iter(lags.iter().filter(|point| point.1 != 1.0));
    assert_eq!(
        peaks,
        [&(peak_minute, 42.5, Some(PipelineStage::Trainer), 100.0)]
    );
    assert!(rates.contains(&(peak_minute, 0.0, None, 10.0)));
    assert_eq!(world.store.len(), 17 + 26);
    for (path, json) in &world.store {
        assert_eq!(check_history(path, json), Ok(()));
    }
}

#[test]
fn the_status_gets_the_lags_that_earlier_masters_saw() {
    let mut world = World::new();
    world.status.jobs[0].lag_seconds = 7.0;
    world.run(1000, 1.0);
    world.kill_and_restart();
    world.status.jobs[0].lag_history = vec![(START + 1000.0, 2.0, None)];
    world.day.complete(&mut world.status);
    let expected = (21..=200).map(|step| {
        (
            START + 5.0 * f64::from(step),
            7.0,
            Some(PipelineStage::Trainer),
        )
    });
    assert_eq!(world.status.jobs[0].lag_history, Vec::from_iter(expected));
}

#[test]
fn writes_do_not_grow_with_the_jobs_and_objects_stay_bounded_as_names_come_and_go() {
    let writes = [1, MAX_JOBS].map(|jobs| {
        let mut world = World::new();
        for round in 0..3 {
            let names = (0..jobs).map(|number| format!("job-{round}-{number}"));
            world.status.jobs = names.map(|name| job(&name, 1.0)).collect();
            world.run(20, 1.0);
        }
        let writes = world.writes;
        world.kill_and_restart();
        // What a master restores is trimmed at its first look, before it stores anything.
        world.run(1, 1.0);
        let history = world.history(DAY_SECONDS);
        assert_eq!(
            history.jobs.len() + history.jobs_left_out,
            MAX_JOBS.min(3 * jobs)
        );
        let latest = world.day.history(world.status.time, 900.0, Some("job-2-0"));
        // Seconds 41 to 61 touch five steps of 5 s.
        assert_eq!(latest.jobs[0].points.len(), 5);
        assert!(world.store.values().all(|json| json.len() < 200_000));
        writes
    });
    assert_eq!(writes[0], writes[1]);
    assert!(writes[0] <= 15, "{writes:?} writes in a minute");
}

#[test]
fn a_breach_keeps_its_times_and_its_worst_moment_through_a_restart() {
    let mut world = World::new();
    world.run(10, 1.0);
    for lag in [20.0, 90.0, 30.0] {
        world.status.jobs[0].lag_seconds = lag;
        world.set_problems([("sla_breached", Some("ctr".into())), ("hot_key", None)]);
        world.run(40, 1.0);
        world.kill_and_restart();
    }
    world.run(1, 1.0);
    assert_eq!(world.episodes(), [(10.0, 131.0, true, 1)]);
    world.set_problems([]);
    world.run(1, 1.0);
    world.kill_and_restart();

    world.day.complete(&mut world.status);
    let [breach] = &world.status.past_problems[..] else {
        panic!("{:?}", world.status.past_problems);
    };
    assert_eq!(
        (breach.peak_lag_seconds, &*breach.message),
        (Some(90.0), "At 50.")
    );
    world.run(1, DAY_SECONDS - 10.0);
    assert_eq!(world.episodes(), [(10.0, 131.0, false, 1)]);
    world.run(1, 20.0);
    assert_eq!(world.episodes(), []);
}

#[test]
fn a_problem_that_flaps_is_one_episode_and_time_with_no_master_is_in_none() {
    let mut world = World::new();
    for _ in 0..3 {
        world.set_problems([("node_silent", None), ("node_silent", None)]);
        world.run(5, 1.0);
        world.set_problems([]);
        world.run(5, 1.0);
    }
    assert_eq!(world.episodes(), [(0.0, 25.0, false, 3)]);
    for _ in 0..2 {
        world.status.time += 1000.0;
        world.set_problems([("node_silent", None)]);
        world.run(1, 1.0);
        world.kill_and_restart();
    }
    let later = [(2031.0, 2032.0, true, 1), (1030.0, 1031.0, false, 1)];
    assert_eq!(world.episodes()[..2], later);
}

#[test]
fn the_oldest_episodes_make_room() {
    let mut world = World::new();
    for round in 0..3 {
        let names = (0..MAX_JOBS).map(|number| format!("job-{round}-{number}"));
        world.set_problems(names.map(|name| ("sla_breached", Some(name))));
        world.run(1, 1.0);
    }
    let episodes = world.episodes();
    assert_eq!(episodes.len(), MAX_EPISODES);
    assert!(episodes.iter().all(|episode| episode.0 > 0.0));
}

#[test]
fn a_clock_that_jumps_a_day_ahead_for_a_moment_erases_nothing() {
    let mut world = World::new();
    world.set_problems([("spool_full", None)]);
    world.run(1, 1.0);
    world.set_problems([]);
    world.run(30, 60.0);
    let before = world.history(DAY_SECONDS);
    world.run(1, DAY_SECONDS);
    world.run(1, -DAY_SECONDS);
    world.kill_and_restart();
    let after = world.history(DAY_SECONDS);
    assert_eq!(after.jobs[0].points, before.jobs[0].points);
    assert_eq!((after.problems.len(), after.problems), (1, before.problems));
}

#[test]
fn a_damaged_object_hides_only_itself_and_a_newer_one_is_not_overwritten() {
    let mut world = World::new();
    world.run(179, 1.0);
    let path = format!("history/minutes/{}.json", START + 60.0);
    let cut = world.store[&path].slice(..30);
    assert!(check_history(&path, &cut).unwrap_err().contains("damaged"));
    world.store.insert(path.clone(), cut);
    world.kill_and_restart();
    assert_eq!(world.history(900.0).jobs[0].points.len(), 24);

    world.store.insert(path, r#"{"format": 3}"#.into());
    world.kill_and_restart();
    let stored = world.store.clone();
    world.run(120, 1.0);
    assert_eq!(world.store, stored);
    assert!(world.day.too_new.unwrap().contains("has format 3"));
}
