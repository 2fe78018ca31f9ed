use headrace_table::Timestamp;
use serde_json::{Value, json};

use super::*;

/// A healthy pipeline at 1,000 s, with `changes` by their JSON pointers. It has only the fields that
/// the first release sends.
fn status(changes: &[(&str, Value)]) -> Status {
    let stages = ["spool", "kafka", "join", "table", "workers", "trainer"].map(|name| {
        json!({"name": name, "state": "up", "rows_per_second": 0, "backlog": 0,
               "backlog_unit": "rows", "lag_seconds": 0})
    });
    let jobs = ["ctr", "other"].map(|name| {
        json!({"name": name, "state": "running", "position": 0, "rows_behind": 0, "lag_seconds": 0,
               "lag_by_stage": crate::LagByStage::default(), "sla": "ok", "sla_seconds": 5,
               "ranks": 1, "world_size": 1, "rows_per_second": 0, "stall_share": 0,
               "last_seen": 1000, "lag_history": []})
    });
    let nodes = [("a", "ingest"), ("b", "compactor")]
        .map(|(id, role)| json!({"id": id, "role": role, "state": "up", "last_seen": 1000}));
    let mut status = json!({
        "time": 1000, "table": {"name": "t", "rows": 1, "error": null}, "stages": stages,
        "nodes": nodes, "jobs": jobs, "workers": [], "workers_wanted": 1, "rejects": [],
    });
    for (pointer, value) in changes {
        *status.pointer_mut(pointer).unwrap() = value.clone();
    }
    serde_json::from_value(status).unwrap()
}

fn breached() -> [(&'static str, Value); 2] {
    [
        ("/jobs/0/sla", json!("breached")),
        ("/jobs/0/lag_seconds", json!(9)),
    ]
}

fn fault(kind: &str, message: &str) -> Fault {
    Fault {
        kind: kind.into(),
        message: message.into(),
        remedy: "Run `this`.".into(),
        since: Timestamp(990_000_000),
    }
}

fn failing(status: &Status) -> Vec<&str> {
    let problems = status.problems.iter().filter(|p| p.fails_check);
    problems.map(|problem| &*problem.kind).collect()
}

/// For how many seconds the status stays so before it fails the check.
fn grace(mut status: Status, evidence: &Evidence) -> Option<u32> {
    let mut onsets = Onsets::default();
    (0..600).find(|&second| {
        status.time = 1000.0 + f64::from(second);
        onsets.conclude(&mut status, evidence);
        !failing(&status).is_empty()
    })
}

#[test]
fn the_cause_heads_the_list_and_is_shown_once() {
    let faults = vec![
        fault("commit_times_ahead", "Harmless"),
        fault("requests_refused", "Every request is refused."),
        fault("spool_full", "The disk is full."),
        fault("spool_full", "The disk is full."),
        fault("of_a_newer_version", "Something new"),
    ];
    let evidence = Evidence {
        faults,
        ..Evidence::default()
    };
    let mut status = status(&breached());
    Onsets::default().conclude(&mut status, &evidence);
    let kinds = ["spool_full", "of_a_newer_version", "sla_breached"];
    assert_eq!(failing(&status), kinds);
    assert_eq!(status.headline, "The disk is full");
    assert_eq!(status.problems[0].since, 990.0);
    assert_eq!(status.problems[3].message, "Harmless.");
}

#[test]
fn a_stopped_or_silent_role_has_time_to_restart() {
    let after = |changes: &[_]| grace(status(changes), &Evidence::default());
    let (left, down) = (|| json!("left"), || json!("down"));
    assert_eq!(after(&[]), None);
    assert_eq!(
        after(&[("/nodes", json!([]))]),
        None,
        "only imports feed it"
    );
    assert_eq!(after(&[("/nodes/0/state", json!("silent"))]), Some(15));
    assert_eq!(after(&[("/nodes/0/state", left())]), Some(15));
    let by_a_fast_clock = [
        ("/nodes/0/state", left()),
        ("/nodes/0/last_seen", json!(5000)),
    ];
    assert_eq!(after(&by_a_fast_clock), Some(15));
    let no_compactor = [("/nodes/1/state", left()), ("/stages/1/state", down())];
    assert_eq!(after(&no_compactor), Some(15));
    assert_eq!(after(&[("/stages/4/state", down())]), Some(15));
    let unneeded = [("/stages/4/state", down()), ("/jobs", json!([]))];
    assert_eq!(after(&unneeded), None);
    assert_eq!(after(&[("/stages/0/lag_seconds", json!(301))]), Some(0));
}

#[test]
fn a_node_that_left_matters_only_if_no_other_runs() {
    let evidence = Evidence {
        departure: Some(Departure {
            id: "old".into(),
            time: Timestamp(995_000_000),
        }),
        ..Evidence::default()
    };
    assert_eq!(grace(status(&[]), &evidence), None);
    assert_eq!(grace(status(&[("/nodes", json!([]))]), &evidence), Some(10));
}

/// The first second at which the check fails with so many of four ranks, and the headline then.
fn first_failure(ranks_at: impl Fn(u32) -> u32) -> Option<(u32, String)> {
    let (mut onsets, mut status) = (Onsets::default(), status(&[]));
    let second = (0..100).find(|&second| {
        let signs = Signs {
            short_of_ranks: Some((ranks_at(second), 4)),
            ..Signs::default()
        };
        let evidence = Evidence {
            signs: [("ctr".into(), signs)].into(),
            ..Evidence::default()
        };
        status.time = second.into();
        onsets.conclude(&mut status, &evidence);
        !failing(&status).is_empty()
    });
    Some((second?, status.headline))
}

#[test]
fn each_rank_that_turns_up_gives_the_others_more_time() {
    let headline = "Only 3 of 4 ranks of ctr are running";
    let starting = first_failure(|second| (1 + second / 15).min(3));
    assert_eq!(starting, Some((50, headline.into())));
}

#[test]
fn a_rank_that_keeps_crashing_gives_them_no_more() {
    let crashing = first_failure(|second| 1 + second / 10 % 2);
    assert_eq!(crashing.map(|(second, _)| second), Some(30));
}

#[test]
fn an_idle_stream_is_in_the_headline_and_is_no_problem() {
    for (last_event, headline) in [
        (990.0, "Every job is getting fresh data"),
        (745.0, "No new events for 4 min"),
    ] {
        let mut status = status(&[]);
        status.last_event = Some(last_event);
        Onsets::default().conclude(&mut status, &Evidence::default());
        assert_eq!((&*status.headline, status.problems.len()), (headline, 0));
    }
}

#[test]
fn a_client_concludes_for_an_older_master_and_for_the_jobs_that_it_kept() {
    let mut status = status(&breached());
    status.conclude_for_listed_jobs();
    assert_eq!(failing(&status), ["sla_breached"]);
    assert_eq!(status.headline, "1 of 2 jobs is not getting fresh data");
    let past = json!({"kind": "sla_breached", "job": "ctr", "message": "", "since": 1, "until": 2,
                      "ongoing": false, "times": 1});
    status.past_problems = vec![serde_json::from_value(past).unwrap()];
    status.jobs.remove(0);
    status.conclude_for_listed_jobs();
    assert_eq!((status.problems.len(), status.past_problems.len()), (0, 0));
    assert_eq!(status.headline, "Every job is getting fresh data");
}
