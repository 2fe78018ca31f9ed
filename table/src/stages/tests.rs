use std::sync::Arc;

use object_store::memory::InMemory;

use super::*;
use crate::{ClaimKey, Environment, Keys, Progress, Schema, TableConfig};

const LANE: ClaimKey = ClaimKey([1; 16]);

fn at(second: i64) -> Timestamp {
    Timestamp(second * 1_000_000)
}

async fn table() -> Table {
    let schema = Schema::from_columns([("id".into(), "int64".parse().unwrap())]);
    let (env, keys) = (
        Environment::new(Arc::new(InMemory::new())),
        Keys::generate(),
    );
    let created = Table::create_in(env, &TableConfig::new("t"), schema, &keys).await;
    created.unwrap()
}

/// Its requests of ten events each were accepted at `seconds`.
fn node(time: i64, seconds: &[i64], spool_front: Option<i64>) -> Report<IngestReport> {
    let mut timeline = Timeline {
        lanes: vec![LANE],
        stretches: Vec::new(),
    };
    for (last_entry, &second) in (0..).zip(seconds) {
        timeline.push(Stretch {
            first: at(second),
            last: at(second),
            last_entry,
            events: 10,
        });
    }
    let key_use = seconds.last().map(|&second| KeyUse {
        key: "old".into(),
        until: at(second),
        last_entries: vec![(LANE, seconds.len() as u64 - 1)],
    });
    Report {
        id: "node".into(),
        time: at(time),
        key: "new".into(),
        details: IngestReport {
            relays: true,
            spool_front: spool_front.map(at),
            timelines: vec![timeline],
            key_uses: key_use.into_iter().collect(),
            ..IngestReport::default()
        },
        ..Report::default()
    }
}

fn compactor(id: &str, time: i64, progress: Option<TopicProgress>) -> Report<CompactorReport> {
    let partition = PartitionReport {
        topic: "t".into(),
        caught_up: at(time),
        unread_records: 0,
        progress,
    };
    Report {
        id: id.into(),
        time: at(time),
        details: CompactorReport {
            topics: vec!["t".into()],
            partitions: [("kafka/t/0".into(), partition)].into(),
            join: None,
        },
        ..Report::default()
    }
}

async fn publish<D: Details>(table: &Table, report: Report<D>) -> Stages {
    report.publish(table).await.unwrap();
    Stages::read(table).await.unwrap()
}

async fn claim(table: &Table, entries: std::ops::Range<u64>) {
    let mut progress = Progress::default();
    progress.permanent_claims.insert(LANE, entries.into());
    table.commit(Vec::new(), progress).await.unwrap();
}

async fn note(table: &Table, source: String, note: String) {
    let mut progress = Progress::default();
    progress.notes.insert(source, note);
    table.commit(Vec::new(), progress).await.unwrap();
}

/// In seconds: spool, Kafka, join.
fn lags(stages: &Stages, now: i64) -> [u64; 3] {
    let path = stages.summary(at(now));
    [Some(path.spool), path.kafka, path.join].map(|stage| stage.unwrap_or_default().lag.as_secs())
}

#[tokio::test]
async fn events_age_in_their_stage_until_the_table_claims_them() {
    let table = table().await;
    let stages = publish(&table, node(100, &[70, 80, 90], Some(90))).await;
    assert_eq!(lags(&stages, 101), [11, 31, 0]);
    let path = stages.summary(at(101));
    assert_eq!((path.spool.backlog, path.kafka.unwrap().backlog), (10, 20));
    assert_eq!(stages.settled_through(at(101)), at(70));

    claim(&table, 0..2).await;
    assert_eq!(lags(&stages, 101), [11, 0, 0]);
    assert_eq!(stages.needs_key("old", at(101)).len(), 1);
    claim(&table, 2..3).await;
    assert_eq!(lags(&stages, 101), [0, 0, 0]);
    assert_eq!(stages.settled_through(at(101)), at(100));
    assert!(stages.needs_key("old", at(101)).is_empty());
    assert_eq!(stages.needs_key("new", at(101)).len(), 1);
}

#[tokio::test]
async fn a_fast_clock_neither_makes_a_stream_look_idle_nor_hides_a_pause() {
    let table = table().await;
    let stages = publish(&table, node(103, &[103], None)).await;
    assert_eq!(stages.summary(at(100)).last_event, Some(at(100)));
    let far_ahead = Report {
        id: "fast".into(),
        ..node(4000, &[4000], None)
    };
    let stages = publish(&table, far_ahead).await;
    assert_eq!(stages.summary(at(200)).last_event, Some(at(103)));
}

#[tokio::test]
async fn a_silent_node_raises_the_lag_and_one_that_left_does_not() {
    let table = table().await;
    let stages = publish(&table, node(100, &[], None)).await;
    assert_eq!(lags(&stages, 160), [60, 0, 0]);
    assert_eq!(stages.needs_key("any", at(160)).len(), 1);
    assert!(Stages::forget(&table, "node").await.unwrap());
    assert!(!Stages::forget(&table, "../node").await.unwrap());

    let mut left = node(100, &[99], None);
    left.left = true;
    let stages = publish(&table, left).await;
    stages.tidy(at(160)).await.unwrap();
    assert_eq!(lags(&Stages::read(&table).await.unwrap(), 160), [0, 61, 0]);
    claim(&table, 0..1).await;
    assert_eq!(lags(&stages, 160), [0, 0, 0]);
    stages.tidy(at(160)).await.unwrap();
    assert!(!Stages::forget(&table, "node").await.unwrap());
}

#[tokio::test]
async fn rows_that_were_written_off_stop_ageing() {
    let table = table().await;
    let stages = publish(&table, node(100, &[70, 90], None)).await;
    note(&table, GAPS_SOURCE.into(), at(80).to_string()).await;
    assert_eq!(lags(&stages, 100), [0, 10, 0]);
}

#[tokio::test]
async fn a_joined_event_ages_from_its_window_in_the_stage_at_fault() {
    let table = table().await;
    let joined = |time, front| {
        let mut node = node(time, &[50], front);
        node.details.window = Some(Duration::from_secs(30));
        node
    };
    assert_eq!(lags(&publish(&table, joined(79, None)).await, 79), [0; 3]);
    let stuck_relay = publish(&table, joined(100, Some(60))).await;
    assert_eq!(lags(&stuck_relay, 100), [20, 0, 0]);
    let no_compactor = publish(&table, joined(100, None)).await;
    assert_eq!(lags(&no_compactor, 100), [0, 20, 0]);
    let stuck_join = publish(&table, compactor("a", 100, None)).await;
    assert_eq!(lags(&stuck_join, 100), [0, 0, 20]);

    let mut long = joined(100, None);
    long.details.timelines[0].stretches[0].last = at(75);
    let checkpoint = format!(r#"{{"emitted_through":{}}}"#, at(99).0);
    note(&table, join_source(0), checkpoint).await;
    assert_eq!(lags(&publish(&table, long).await, 100), [0, 0, 1]);
}

#[tokio::test]
async fn a_topic_that_nobody_reads_ages_until_a_compactor_takes_over() {
    let table = table().await;
    let idle = |id, time| {
        let progress = TopicProgress {
            read_through: Some(at(time - 1)),
            ..TopicProgress::default()
        };
        compactor(id, time, Some(progress))
    };
    let stages = publish(&table, idle("a", 100)).await;
    assert_eq!(lags(&stages, 102), [0, 0, 0]);
    assert_eq!(lags(&stages, 130), [0, 31, 0]);

    let mut standby = idle("b", 130);
    standby.details.partitions.clear();
    assert_eq!(lags(&publish(&table, standby).await, 130), [0, 31, 0]);
    let stages = publish(&table, idle("b", 131)).await;
    assert_eq!(lags(&stages, 131), [0, 0, 0]);
    assert_eq!(stages.summary(at(131)).processes.len(), 1);
}

#[tokio::test]
async fn a_node_that_left_is_remembered_until_the_last_node_is_forgotten() {
    let table = table().await;
    let departure = Departure {
        id: "first".into(),
        time: at(50),
    };
    let departed = async || {
        Stages::read(&table)
            .await
            .unwrap()
            .summary(at(100))
            .departure
    };
    for last in ["first", "node"] {
        departure.publish(&table).await.unwrap();
        assert!(!Stages::forget(&table, "another").await.unwrap());
        assert_eq!(departed().await.as_ref(), Some(&departure));
        publish(&table, node(100, &[], None)).await;
        assert!(Stages::forget(&table, last).await.unwrap());
        assert_eq!(departed().await, None);
    }
}

#[test]
fn a_long_outage_fits_a_small_report() {
    let seconds = Vec::from_iter(0..6_400);
    let stretches = node(0, &seconds, None)
        .details
        .timelines
        .remove(0)
        .stretches;
    assert_eq!(stretches.len(), 64);
    assert_eq!(stretches.iter().map(|s| s.events).sum::<u64>(), 64_000);
    assert!((stretches.iter()).all(|s| s.last.since(s.first) <= Duration::from_secs(200)));
}

#[tokio::test]
async fn a_newer_or_damaged_report_is_named() {
    let table = table().await;
    for (text, fault) in [(r#"{"format":2}"#, "format 2"), ("{", "delete this")] {
        let stored = table.put_side("stages/ingest/x", text.into()).await;
        stored.unwrap();
        let error = Stages::read(&table).await.unwrap_err().to_string();
        assert!(
            error.contains("stages/ingest/x") && error.contains(fault),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_silent_deriver_is_shown_with_its_faults_until_others_fill_all_of_its_sections() {
    let table = table().await;
    let deriver = |id: &str, time, sections: &[&str]| Report {
        id: id.into(),
        time: at(time),
        faults: vec![Fault {
            kind: "derive_failed".into(),
            message: id.into(),
            remedy: String::new(),
            since: at(time),
        }],
        details: DeriverReport {
            sections: sections.iter().map(|&name| name.into()).collect(),
            ..DeriverReport::default()
        },
        ..Report::default()
    };
    let shown = async |report: Report<DeriverReport>| {
        report.publish(&table).await.unwrap();
        let stages = Stages::read(&table).await.unwrap();
        stages.tidy(at(1000)).await.unwrap();
        let summary = stages.summary(at(1000));
        let mut ids = Vec::from_iter(summary.processes.into_iter().map(|process| process.id));
        let mut faults = Vec::from_iter(summary.faults.into_iter().map(|fault| fault.message));
        ids.sort();
        faults.sort();
        assert_eq!(faults, ids);
        (ids.join(" "), summary.derivers.len())
    };
    assert_eq!(
        shown(deriver("new", 1000, &["a"])).await,
        (String::new(), 0)
    );

    let mut schema = (*table.schema()).clone();
    schema.derived = Vec::from(["a", "b"].map(|name| {
        let column = (format!("{name}.n"), "int64".parse().unwrap());
        crate::Section::new(name, "", Vec::new(), [column])
    }));
    table.change_schema(&schema).await.unwrap();
    let old = deriver("old", 0, &["a", "b", "removed"]);
    assert_eq!(shown(old).await, ("new old".into(), 1));
    assert_eq!(
        shown(deriver("new", 1000, &["a", "b"])).await,
        ("new".into(), 1)
    );
    let left = Report {
        left: true,
        ..deriver("new", 1000, &["a", "b"])
    };
    assert_eq!(shown(left).await, ("old".into(), 0));
    assert!(Stages::forget(&table, "old").await.unwrap());
    let kept = Report::<DeriverReport>::list(&table).await.unwrap();
    assert_eq!(
        Vec::from_iter(kept.iter().map(|report| &*report.id)),
        ["new"]
    );
}

#[tokio::test]
async fn a_section_is_told_its_own_fault_though_another_names_it() {
    let table = table().await;
    let fault = |message: &str| Fault {
        kind: "derive_failed".into(),
        message: message.into(),
        remedy: String::new(),
        since: at(0),
    };
    let names = Vec::from(["item_1h", "item"].map(String::from));
    let report = Report {
        id: "deriver".into(),
        time: table.now().saturating_add(Duration::from_secs(3600)),
        faults: vec![fault("`item_1h` is too large"), fault("`item` is gone")],
        details: DeriverReport {
            sections: names.clone(),
            blocked: names.clone(),
            fault_sections: names,
            ..DeriverReport::default()
        },
        ..Report::default()
    };
    report.publish(&table).await.unwrap();
    let cause = table.why_underived("item").await.unwrap().unwrap();
    assert!(cause.to_string().contains("`item` is gone"), "{cause}");
}
