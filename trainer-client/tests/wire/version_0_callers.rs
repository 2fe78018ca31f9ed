//! Trainers and workers of wire version 0, with today's servers.

use headrace_proto::WIRE_VERSION;
use headrace_proto::v1::master_client::MasterClient;
use headrace_proto::v1::report_request::Outcome;
use headrace_proto::v1::{
    AttachRequest, HeartbeatRequest, LeaseRequest, ProgressRequest, ReportRequest, RowCounts,
    RunMember, WorkerInfo,
};
use headrace_table::wire::Wire;
use headrace_table::{Block, Head, Schema};

use crate::rig::{PATIENCE, ROWS, Rig};

fn member(rank: u32) -> Option<RunMember> {
    Some(RunMember {
        run_key: "run".into(),
        rank,
        world_size: 2,
        reader_id: rank.to_string(),
    })
}

#[tokio::test]
async fn an_attach_is_answered_in_the_callers_form_alone() {
    let rig = Rig::new().await;
    let (mut master, earlier) = (MasterClient::new(rig.master_link()), rig.table.head());
    rig.add_block().await;

    let request = AttachRequest {
        head_json: Some(serde_json::to_string(&earlier).unwrap()),
        ..AttachRequest::default()
    };
    let reply = master.attach(request).await.unwrap().into_inner();
    let head: Head = serde_json::from_str(&reply.head_json).unwrap();
    let schema: Schema = serde_json::from_str(&reply.schema_json).unwrap();
    assert_eq!((head, &schema), (earlier, &*rig.table.schema()));
    assert_eq!((reply.head, reply.schema), (None, None));

    let request = AttachRequest {
        head: Some(earlier.to_message()),
        wire_version: WIRE_VERSION,
        ..AttachRequest::default()
    };
    let reply = master.attach(request).await.unwrap().into_inner();
    assert_eq!(reply.head, Some(earlier.to_message()));
    assert_eq!(reply.schema, Some(schema.to_message()));
    assert_eq!((&*reply.head_json, &*reply.schema_json), ("", ""));
}

#[tokio::test]
async fn ranks_of_two_versions_share_one_head() {
    let rig = Rig::new().await;
    let (mut master, pinned) = (MasterClient::new(rig.master_link()), rig.table.head());
    rig.add_block().await;

    let older = ProgressRequest {
        member: member(0),
        head_json: Some(serde_json::to_string(&pinned).unwrap()),
        ..ProgressRequest::default()
    };
    let reply = master.progress(older).await.unwrap().into_inner();
    assert!(!reply.all_attached);

    let newer = AttachRequest {
        member: member(1),
        wire_version: WIRE_VERSION,
        ..AttachRequest::default()
    };
    let reply = master.attach(newer).await.unwrap().into_inner();
    assert_eq!(reply.head, Some(pinned.to_message()));
}

#[tokio::test]
async fn a_split_is_leased_planned_and_fetched_as_json() {
    let rig = Rig::new().await;
    let (mut master, block) = (MasterClient::new(rig.master_link()), rig.add_block().await);
    let worker = Some(WorkerInfo {
        id: "older".into(),
        threads: 1,
        result_bytes: 1 << 30,
        table_id: rig.table.id().to_string(),
        ..WorkerInfo::default()
    });
    let heartbeat = HeartbeatRequest {
        worker: worker.clone(),
        leaving: false,
    };
    master.heartbeat(heartbeat).await.unwrap();

    let work = async {
        let request = LeaseRequest {
            worker,
            ..LeaseRequest::default()
        };
        let split = loop {
            let lease = master.lease(request.clone()).await.unwrap();
            if let Some(split) = lease.into_inner().split {
                break split;
            }
        };
        let report = ReportRequest {
            worker_id: "older".into(),
            digest: rig.spec().digest,
            block: block.id.0,
            outcome: Some(Outcome::Done(RowCounts::default())),
            ..ReportRequest::default()
        };
        master.report(report).await.unwrap();
        split
    };
    let (split, plan) = tokio::join!(tokio::time::timeout(PATIENCE, work), rig.plan(0));
    let (split, planned) = (split.unwrap(), plan.unwrap().blocks.remove(0));
    for (message, json) in [
        (split.block, split.block_json),
        (planned.block, planned.block_json),
    ] {
        assert_eq!(serde_json::from_str::<Block>(&json).unwrap(), block);
        assert_eq!(message, None);
    }

    // A newer trainer shares that result, and is sent no JSON. The worker needs the block described.
    let planned = rig.plan(WIRE_VERSION).await.unwrap().blocks.remove(0);
    assert_eq!(planned.block, Some(block.to_message()));
    assert_eq!(planned.block_json, "");

    let fetched = rig.worker_client().fetch(rig.fetch_request(&block)).await;
    let fetched = fetched.unwrap().into_inner();
    assert_eq!(fetched.positions, [ROWS as u64 - 1]);
    assert!(!fetched.tensors.is_empty());
}
