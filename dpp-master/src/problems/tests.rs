use headrace_table::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::{DeriveStatus, SectionStatus};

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

/// A pipeline with one section, which a deriver keeps filled but for `change`.
fn deriving(change: impl FnOnce(&mut DeriveStatus, &mut SectionStatus)) -> Status {
    let mut section = SectionStatus {
        name: "clicked".into(),
        derivers: 1,
        rows_behind: 5,
        ..SectionStatus::default()
    };
    let (mut derive, mut status) = (DeriveStatus::default(), status(&[]));
    change(&mut derive, &mut section);
    derive.sections.push(section);
    status.derive = Some(derive);
    status
}

/// Each problem's kind, and the seconds until the status fails the check.
fn outcome(mut status: Status) -> (Vec<String>, Option<u32>) {
    let grace = grace(status.clone(), &Evidence::default());
    Onsets::default().conclude(&mut status, &Evidence::default());
    let kinds = status.problems.into_iter().map(|problem| problem.kind);
    (kinds.collect(), grace)
}

#[test]
fn derived_rows_that_are_not_coming_are_never_green_and_a_moving_backfill_is_no_outage() {
    type Change = fn(&mut SectionStatus);
    #[rustfmt::skip]
    let cases: [(Change, &[&str], Option<u32>); 9] = [
        (|_| {}, &[], None),
        (|s| (s.derivers, s.rows_behind) = (0, 0), &[], None),
        (|s| s.derivers = 0, &["stage_down"], Some(15)),
        (|s| (s.derivers, s.lag_seconds) = (0, 301.0), &["stage_down"], Some(0)),
        (|s| s.stalled_seconds = 16.0, &["derive_delayed"], None),
        (|s| s.lag_seconds = 301.0, &["derive_delayed"], None),
        (|s| (s.losing_ground, s.lag_seconds) = (true, 301.0), &["derive_delayed"], Some(0)),
        (|s| (s.backfill, s.lag_seconds) = (Some(0.5), 9000.0), &["derive_backfill"], None),
        (|s| (s.backfill, s.stalled_seconds) = (Some(0.5), 301.0), &["derive_delayed", "derive_backfill"], Some(0)),
    ];
    for (change, kinds, grace) in cases {
        let (found, after) = outcome(deriving(|_, section| change(section)));
        assert_eq!(
            (found, after),
            (Vec::from_iter(kinds.iter().map(|&kind| kind.into())), grace)
        );
    }
}

#[test]
fn a_share_of_disordered_or_differently_served_rows_is_a_notice_once_there_are_enough() {
    let found = |rows, share| {
        outcome(deriving(|derive, _| {
            (derive.recent_rows, derive.out_of_order_share) = (rows, Some(share));
            (derive.recent_served, derive.served_differently_share) = (rows, Some(share));
        }))
    };
    assert_eq!(found(10, 1.0), (vec![], None));
    assert_eq!(found(5000, 0.04), (vec![], None));
    let both = vec!["rows_out_of_order".into(), "served_differently".into()];
    assert_eq!(found(5000, 0.06), (both, None));
}

#[test]
fn a_follower_fails_the_check_if_it_was_the_last_of_a_model_with_an_sla_or_cannot_refresh() {
    let found = |sla: Option<f64>, followers: &[(&str, Option<&str>)]| {
        let followers = followers.iter().map(|(state, error)| {
            json!({"id": "web", "state": state, "lag_seconds": 0, "rows_behind": 0,
                   "last_refresh": 1000, "error": error, "last_seen": 1000})
        });
        let model = json!({"name": "ranker", "job": "ctr", "lag_seconds": 0, "rows_behind": 0,
                           "sla": sla.map(|_| "ok"), "sla_seconds": sla,
                           "followers": Vec::from_iter(followers)});
        let mut status = status(&[]);
        status.models.push(serde_json::from_value(model).unwrap());
        outcome(status)
    };
    let (up, silent, gone) = (("up", None), ("silent", None), vec!["follower_gone".into()]);
    assert_eq!(found(Some(5.0), &[up]), (vec![], None));
    assert_eq!(found(Some(5.0), &[up, silent]), (gone.clone(), None));
    assert_eq!(found(None, &[silent]), (gone.clone(), None));
    assert_eq!(found(Some(5.0), &[silent, silent]), (gone, Some(15)));
    let failing = (vec!["follower_failing".into()], Some(15));
    assert_eq!(
        found(None, &[up, ("up", Some("a link is damaged"))]),
        failing
    );
}

#[test]
fn checkpoints_that_do_not_come_are_a_notice_with_or_without_an_sla() {
    let cases = [
        (None, None, 100, None),
        (None, None, 121, Some("checkpoint_missing")),
        (Some(3600), None, 121, Some("checkpoint_missing")),
        (Some(5), Some(1), 59, None),
        (Some(5), Some(1), 61, Some("model_unsaved")),
        (Some(100), Some(1), 299, None),
        (Some(100), Some(1), 301, Some("model_unsaved")),
        (None, Some(1), 599, None),
        (None, Some(1), 601, Some("model_unsaved")),
    ];
    for (sla, checkpoint, unsaved, kind) in cases {
        let follower = json!({"id": "web", "state": "up", "checkpoint": checkpoint,
                              "lag_seconds": 0, "rows_behind": 4, "unsaved_seconds": unsaved,
                              "last_refresh": 1000, "last_seen": 1000});
        let model = json!({"name": "ranker", "lag_seconds": 0, "rows_behind": 4,
                           "sla": sla.map(|_| "ok"), "sla_seconds": sla, "followers": [follower]});
        let mut status = status(&[]);
        status.models.push(serde_json::from_value(model).unwrap());
        let notices = Vec::from_iter(kind.map(String::from));
        assert_eq!(outcome(status), (notices, None), "{sla:?}, {unsaved}");
    }
}

#[test]
fn a_lake_that_is_far_behind_fails_the_check_only_if_nothing_is_loaded() {
    let behind = |lag: u32, stalled: u32| {
        let lake = json!({
            "id": "a", "location": "lake", "state": "up", "failed": false, "last_seen": 1000,
            "files": 9, "waiting_files": 5, "lag_seconds": lag, "stalled_seconds": stalled,
            "stuck_files": 0, "stuck": [],
        });
        let mut status = status(&[]);
        status.lakes.push(serde_json::from_value(lake).unwrap());
        Onsets::default().conclude(&mut status, &Evidence::default());
        let delayed = status.problems.iter().find(|it| it.kind == "lake_delayed");
        delayed.map(|problem| problem.fails_check)
    };
    assert_eq!(behind(200, 200), None);
    assert_eq!(behind(9_000, 3), Some(false));
    assert_eq!(behind(9_000, 400), Some(true));
}
