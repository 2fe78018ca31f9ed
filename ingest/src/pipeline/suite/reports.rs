//! What the stage reports of running roles say, read as the master and `keys retire` read them.

use std::sync::Arc;
use std::time::Duration;

use headrace_proto::v1::{RowKind, SendRequest};
use headrace_table::Keys;
use headrace_table::keys::KeyFile;
use headrace_table::stages::{Stages, WritePath};

use super::rig::{Backend, Rig, json, rows};

const SECOND: Duration = Duration::from_secs(1);

impl Rig {
    async fn stages_when(&self, what: &str, condition: impl Fn(&Stages) -> bool) -> Stages {
        let waiting = async {
            loop {
                let stages = Stages::read(&self.pipeline.table).await.unwrap();
                if condition(&stages) {
                    return stages;
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        let waited = tokio::time::timeout(60 * SECOND, waiting).await;
        waited.unwrap_or_else(|_| panic!("the reports never showed {what}"))
    }

    async fn path_when(&self, what: &str, condition: impl Fn(&WritePath) -> bool) -> WritePath {
        let summary = |stages: &Stages| stages.summary(self.pipeline.table.now());
        summary(&self.stages_when(what, |s| condition(&summary(s))).await)
    }
}

fn is_idle(path: &WritePath) -> bool {
    let mut stages = [Some(path.spool), path.kafka, path.join]
        .into_iter()
        .flatten();
    stages.all(|stage| stage.lag.is_zero() && stage.backlog == 0)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_lag_follows_events_from_a_cut_off_spool_through_kafka_to_the_table() {
    let mut rig = Rig::new(Backend::Kafka).await;
    let reachable = rig.pipeline.kafka.clone();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    rig.pipeline.kafka.as_mut().unwrap().brokers = silent.local_addr().unwrap().to_string();
    let node = rig.start_node().await;
    node.send(rows(0..7)).await;
    let accepted = rig.pipeline.table.now();
    let path = (rig.path_when("a stuck spool", |path| path.spool.lag > SECOND)).await;
    assert_eq!((path.spool.backlog, path.kafka.unwrap().backlog), (7, 0));
    // Too late for a report: the next run must find these in its spool.
    node.send(rows(7..9)).await;
    node.crash().await;

    rig.pipeline.kafka = reachable;
    let node = rig.start_node_when_free().await;
    let age = rig.pipeline.table.now().since(accepted);
    let path = (rig.path_when("an empty spool", |path| path.spool_bytes == 0)).await;
    let kafka = path.kafka.unwrap();
    assert!(path.spool.lag.is_zero() && kafka.lag >= age && kafka.backlog > 7);
    node.stop().await;
    let path = rig
        .path_when("that it left", |path| path.processes[0].left)
        .await;
    assert!(path.kafka.unwrap().lag > kafka.lag);

    let _running = rig.start().await;
    rig.path_when("an idle stream", is_idle).await;
    assert_eq!(rig.pipeline.table.head().next_position.0, 9);
}

#[tokio::test(flavor = "multi_thread")]
async fn rejects_and_labels_are_reported_without_a_value() {
    let rig = Rig::new(Backend::Embedded).await.with_join("1s");
    let running = rig.start().await;
    let outcomes = |lines| SendRequest {
        kind: RowKind::Outcomes.into(),
        ..json(lines)
    };
    let clicks = r#"[{"id":1,"click":1},{"id":2,"click":0},{"click":1}]"#;
    running.send(outcomes(clicks)).await;
    running.send(rows(0..4)).await;
    (running.send(json("{\"id\":\"secret\"}\n{\"id\":\"secret\"}\n{secret"))).await;

    let is_complete = |path: &WritePath| {
        let labels = path.labels.as_ref();
        path.rejects.len() == 3 && labels.is_some_and(|l| l.match_rate.is_some()) && is_idle(path)
    };
    let path = rig.path_when("rejects and labels", is_complete).await;
    let reasons = path.rejects.iter();
    let mut reasons = Vec::from_iter(reasons.map(|r| (r.column.as_deref(), &*r.kind, r.rows)));
    reasons.sort_unstable();
    let expected = [
        (None, "the row cannot be read", 1),
        (Some("id"), "an outcome lacks its key", 1),
        (Some("id"), "does not fit int64", 2),
    ];
    assert_eq!(reasons, expected);
    assert_eq!(path.labels.unwrap().outcomes[0].name, "click");
    let labelled = r#"headrace_join_events_labelled_total{outcome="click"}"#;
    assert_eq!(running.metric(labelled), 1);

    running.stop().await;
    let is_tidy = |path: &WritePath| path.processes.iter().all(|process| process.left);
    assert!(is_idle(&rig.path_when("that all left", is_tidy).await));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rotation_loses_nothing_and_frees_the_old_key() {
    let mut rig = Rig::new(Backend::Kafka).await;
    let table = rig.pipeline.table.clone();
    let [at_node, at_compactor] = ["keys.toml", "copy.toml"].map(|f| rig.folder.path().join(f));
    std::fs::copy(&at_node, &at_compactor).unwrap();
    let old = rig.pipeline.keys.current_id();
    let node = rig.start_node().await;
    node.send(rows([0])).await;

    let mut file = KeyFile::edit(&at_node).unwrap();
    let new = file.rotate();
    file.save().unwrap();
    let only_entries = |stages: &Stages| match &stages.needs_key(&old, table.now())[..] {
        [cause] => cause.contains("still in its spool, Kafka"),
        _ => false,
    };
    rig.stages_when("the rotation", only_entries).await;
    node.send(rows([1])).await;

    // The new key has not reached the compactor's machine yet.
    rig.pipeline.keys = Arc::new(Keys::load(&at_compactor).unwrap());
    let compactor = rig.start_compactor().await;
    rig.path_when("a waiting compactor", |path| {
        path.kafka.unwrap().events_per_second > 0.0
    })
    .await;
    compactor.stop().await;
    assert_eq!(table.head().next_position.0, 1);
    assert!(rig.stages_when("", |_| true).await.vouches_for_key(&new));

    let compactor = rig.start_compactor().await;
    let is_reading = |_: &Stages| compactor.metric("headrace_compactor_partitions") > 0;
    rig.stages_when("another", is_reading).await;
    std::fs::rename(&at_node, &at_compactor).unwrap();
    assert_eq!(rig.ids(2).await, [0, 1]);
    assert_eq!(
        compactor.metric("headrace_compactor_records_unusable_total"),
        0
    );
    let is_free = |stages: &Stages| stages.needs_key(&old, table.now()).is_empty();
    rig.stages_when("a free key", is_free).await;
}
