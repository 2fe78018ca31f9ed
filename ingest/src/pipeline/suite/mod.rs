//! One suite, run on the spool alone and through a real Kafka broker.

mod reports;
mod rig;

use std::ops::Range;
use std::path::Path;

use headrace_proto::v1::{ArrivedRequest, FileRows, RowKind, RowRange, SendRequest, send_request};
use rand::distr::{Alphanumeric, SampleString};
use rand::{SeedableRng, rngs::StdRng};
use tonic::Code;

use self::rig::{Backend, Rig, json, numbered, rows, schema};

macro_rules! on_both_backends {
    ($($case:ident,)*) => {
        mod embedded {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $case() { super::$case(super::Backend::Embedded).await })*
        }
        mod kafka {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $case() { super::$case(super::Backend::Kafka).await })*
        }
    };
}

on_both_backends! {
    rows_keep_their_order_across_restarts,
    a_resent_request_is_kept_once,
    a_request_larger_than_a_kafka_record_arrives_whole,
    a_file_sent_again_adds_only_its_missing_rows,
    old_and_new_senders_share_a_changing_table,
    outcomes_meet_events_across_a_restart,
}

async fn rows_keep_their_order_across_restarts(backend: Backend) {
    let rig = Rig::new(backend).await;
    for run in 0..3 {
        let running = rig.start().await;
        for id in run * 20..(run + 1) * 20 {
            assert_eq!(running.send(rows([id])).await.accepted, 1);
        }
        running.stop().await;
    }
    let _running = rig.start().await;
    assert_eq!(rig.ids(60).await, Vec::from_iter(0..60));
}

async fn a_resent_request_is_kept_once(backend: Backend) {
    let rig = Rig::new(backend).await;
    let running = rig.start().await;
    for sequence in [6, 5, 6] {
        running
            .send(numbered(rows([sequence]), "a", sequence as u64))
            .await;
    }
    assert_eq!(rig.ids(2).await, [6, 5]);
    running.send(numbered(rows([5]), "a", 5)).await;
    running.send(numbered(rows([7]), "b", 5)).await;
    assert_eq!(rig.ids(3).await, [6, 5, 7]);
    assert_eq!(running.metric("headrace_compactor_rows_repeated_total"), 2);
}

async fn a_request_larger_than_a_kafka_record_arrives_whole(backend: Backend) {
    let rig = Rig::new(backend).await;
    let running = rig.start().await;
    let mut rng = StdRng::seed_from_u64(1);
    let line = |id| {
        let text = Alphanumeric.sample_string(&mut rng, 100_000);
        format!("{{\"id\":{id},\"text\":{text:?}}}\n")
    };
    running
        .send(json(String::from_iter((0..50).map(line))))
        .await;
    running.send(rows([50])).await;
    assert_eq!(rig.ids(51).await, Vec::from_iter(0..51));
}

fn of_file(request: SendRequest, Range { start, end }: Range<u64>) -> SendRequest {
    let file = FileRows {
        content_hash: vec![1; 32].into(),
        rows: vec![RowRange { start, end }],
        name: "day.jsonl".into(),
    };
    SendRequest {
        identity: Some(send_request::Identity::File(file)),
        ..request
    }
}

async fn a_file_sent_again_adds_only_its_missing_rows(backend: Backend) {
    let rig = Rig::new(backend).await;
    let mut running = rig.start().await;
    let flawed = json("{\"id\":0}\n{\"id\":\"one\"}\n{\"id\":2}");
    let reply = running.send(of_file(flawed, 0..3)).await;
    assert_eq!((reply.accepted, reply.rejected[0].line), (2, 2));
    running.send(of_file(rows(0..5), 0..5)).await;
    assert_eq!(rig.ids(5).await, [0, 2, 1, 3, 4]);

    let content_hash = vec![1; 32].into();
    let arrived = running
        .client
        .arrived(ArrivedRequest { content_hash })
        .await;
    assert_eq!(
        arrived.unwrap().into_inner().rows,
        [RowRange { start: 0, end: 5 }]
    );
}

async fn old_and_new_senders_share_a_changing_table(backend: Backend) {
    let rig = Rig::new(backend).await;
    let running = rig.start().await;
    let change = async |columns| rig.pipeline.table.change_schema(&schema(columns)).await;

    running.send(json(r#"{"id":0,"text":"9","click":1}"#)).await;
    change(&[("id", "int64"), ("click", "int64")])
        .await
        .unwrap();
    let reply = running.send(json(r#"{"id":1,"text":"9","click":2}"#)).await;
    assert_eq!(reply.unknown_fields, ["text"]);
    change(&[("id", "int64"), ("click", "int64"), ("text", "int32")])
        .await
        .unwrap();
    running
        .send(json(r#"{"id":2,"text":3,"click":5000000000}"#))
        .await;

    assert_eq!(
        rig.numbers("click", 3).await,
        [1, 2, 5_000_000_000].map(Some)
    );
    assert_eq!(rig.numbers("text", 3).await, [None, None, Some(3)]);
}

async fn outcomes_meet_events_across_a_restart(backend: Backend) {
    let rig = Rig::new(backend).await.with_join("3s");
    let clicks = |lines: &str| SendRequest {
        kind: RowKind::Outcomes.into(),
        ..json(lines)
    };
    let running = rig.start().await;
    running
        .send(numbered(clicks(r#"{"id":1,"click":1}"#), "a", 0))
        .await;
    running.send(numbered(rows(0..8), "a", 0)).await;
    running
        .send(clicks(r#"[{"id":6,"click":2},{"id":1,"click":3}]"#))
        .await;
    running.stop().await;
    std::fs::remove_dir_all(&rig.pipeline.join.as_ref().unwrap().state).unwrap();

    let _running = rig.start().await;
    assert_eq!(rig.ids(8).await, Vec::from_iter(0..8));
    assert_eq!(
        rig.numbers("click", 8).await,
        [0, 1, 0, 0, 0, 0, 2, 0].map(Some)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_malformed_request_is_refused_with_its_fault() {
    let rig = Rig::new(Backend::Embedded).await;
    let mut running = rig.start().await;
    let with_kind = |kind| SendRequest { kind, ..rows([0]) };
    let backwards = Range { start: 5, end: 4 };
    for (request, fault) in [
        (SendRequest::default(), "no payload"),
        (with_kind(9), "neither events nor outcomes"),
        (with_kind(RowKind::Outcomes.into()), "[join]"),
        (numbered(rows([0]), "", 1), "without a producer id"),
        (numbered(rows([0]), &"p".repeat(257), 1), "256 bytes"),
        (numbered(rows([0]), "p", u64::MAX), "must be below"),
        (of_file(rows([0]), 0..u64::MAX), "one number for each row"),
        (of_file(rows([0]), backwards), "must ascend"),
        (json(" ".repeat(66 << 20)), "64 MiB"),
    ] {
        let status = running.client.send(request).await.unwrap_err();
        assert_eq!(status.code(), Code::InvalidArgument, "{status}");
        assert!(status.message().contains(fault), "{status}");
    }
    running.send(rows([1])).await;
    assert_eq!(rig.ids(1).await, [1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copied_spool_loses_and_repeats_nothing() {
    let mut rig = Rig::new(Backend::Kafka).await;
    let running = rig.start().await;
    running.send(rows([0])).await;
    running.stop().await;
    let (original, copy) = (
        rig.pipeline.ingest.spool.clone(),
        rig.folder.path().join("copy"),
    );
    copy_folder(&original, &copy);

    for (id, spool) in [(1, original), (2, copy)] {
        rig.pipeline.ingest.spool = spool;
        let running = rig.start().await;
        running.send(rows([id])).await;
        assert_eq!(rig.ids(id as u64 + 1).await, Vec::from_iter(0..=id));
        running.stop().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn kafka_can_be_added_and_taken_away() {
    let mut rig = Rig::new(Backend::Kafka).await;
    let kafka = rig.pipeline.kafka.clone();
    for (id, kafka) in (0..).zip([None, kafka, None]) {
        rig.pipeline.kafka = kafka;
        let running = rig.start().await;
        running.send(rows([id])).await;
        assert_eq!(rig.ids(id as u64 + 1).await, Vec::from_iter(0..=id));
        running.stop().await;
    }
}

fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir(to).unwrap();
    for file in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}
