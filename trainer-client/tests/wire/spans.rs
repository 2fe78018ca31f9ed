//! Splits that span several blocks, between roles of one version and of two.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use headrace_master::bulletin::Notices;
use headrace_proto::WIRE_VERSION;
use headrace_proto::v1::master_client::MasterClient;
use headrace_proto::v1::{FetchRequest, LeaseRequest, SpanName, Split, WorkerInfo};
use headrace_table::wire::Wire;
use headrace_table::{Block, BlockId};
use tonic::Code;

use crate::panics::BuggyStore;
use crate::rig::{PATIENCE, ROWS, Rig};

const BLOCKS: u32 = 5;

async fn add_span(rig: &Rig) {
    for _ in 0..BLOCKS {
        rig.add_block().await;
    }
    rig.merge().await;
}

fn fetch_by_name(rig: &Rig, first_block: u64, blocks: u32, probes: Vec<u32>) -> FetchRequest {
    let span = SpanName {
        first_block,
        blocks,
        revision: 0,
    };
    FetchRequest {
        split: Some(Split {
            job: Some(rig.spec()),
            span: Some(span),
            ..Split::default()
        }),
        probes,
        wire_version: WIRE_VERSION,
        ..FetchRequest::default()
    }
}

#[tokio::test]
async fn a_row_group_is_one_split_in_a_bulletin_and_one_fetch() {
    let store = Arc::new(BuggyStore::default());
    let rig = Rig::over(store.clone()).await;
    add_span(&rig).await;
    rig.start_roles();

    let plan = rig.plan(WIRE_VERSION).await.unwrap();
    assert!(plan.blocks.is_empty() && plan.complete_through.is_some());
    let notices = Notices::read(&plan.bulletins[0], BlockId(0)).unwrap();
    assert_eq!(
        Vec::from_iter(notices.splits().map(|split| split.name().blocks)),
        [BLOCKS]
    );
    let blocks = rig.table.blocks(BlockId(0), usize::MAX).await.unwrap();
    for (notice, block) in notices.blocks().iter().zip(blocks) {
        assert_eq!(
            (notice.first, notice.commit_time),
            (block.first, block.commit_time)
        );
        assert_eq!(notice.counts.kept, ROWS as u64);
    }

    // Any further read would now fail.
    store.is_armed.store(true, Ordering::Relaxed);
    let request = fetch_by_name(&rig, 0, BLOCKS, vec![0, 19]);
    let reply = rig.worker_client().fetch(request).await.unwrap();
    assert_eq!(reply.get_ref().positions, [0, 19]);
}

#[tokio::test]
async fn a_worker_finds_any_part_of_a_row_group_by_name_and_refuses_other_names() {
    let rig = Rig::new().await;
    add_span(&rig).await;
    rig.add_block().await;
    let mut worker = rig.worker_client();
    let reply = worker.fetch(fetch_by_name(&rig, 2, 2, vec![0, 7])).await;
    assert_eq!(reply.unwrap().get_ref().positions, [8, 15]);

    let mut of_a_later_revision = fetch_by_name(&rig, 0, 1, vec![0]);
    let split = of_a_later_revision.split.as_mut().unwrap();
    split.span.as_mut().unwrap().revision = 1;
    for request in [
        fetch_by_name(&rig, 2, 2, vec![8]),
        fetch_by_name(&rig, 2, 0, vec![]),
        fetch_by_name(&rig, 4, 2, vec![]),
        fetch_by_name(&rig, 6, 1, vec![]),
        fetch_by_name(&rig, 0, u32::MAX, vec![]),
        fetch_by_name(&rig, u64::MAX, 2, vec![]),
        of_a_later_revision,
    ] {
        let refusal = worker.fetch(request).await.unwrap_err();
        assert_eq!(refusal.code(), Code::FailedPrecondition, "{refusal}");
    }
}

#[tokio::test]
async fn an_older_loader_gets_each_block_of_a_span_that_was_read_once() {
    let store = Arc::new(BuggyStore::default());
    let rig = Rig::over(store.clone()).await;
    add_span(&rig).await;
    rig.start_roles();

    for wire_version in [0, 1] {
        let plan = rig.plan(wire_version).await.unwrap();
        assert_eq!(
            (plan.blocks.len(), plan.bulletins.len()),
            (BLOCKS as usize, 0)
        );
        store.is_armed.store(true, Ordering::Relaxed);
        for planned in plan.blocks {
            assert_eq!(planned.counts.unwrap().kept, ROWS as u64);
            let block = Block::from_either(planned.block, &planned.block_json).unwrap();
            let (mut worker, mut request) = (rig.worker_client(), rig.fetch_request(&block));
            let reply = worker.fetch(request.clone()).await.unwrap().into_inner();
            assert_eq!(reply.positions, [block.end().0 - 1]);
            assert_eq!(
                rig.positions_in(reply.tensors),
                Vec::from_iter(block.first.0..block.end().0)
            );

            request.slices[0].end += 1;
            let refusal = worker.fetch(request).await.unwrap_err();
            assert!(refusal.message().contains("does not have"), "{refusal}");
        }
    }
}

#[tokio::test]
async fn an_older_worker_is_told_to_upgrade_rather_than_given_a_span() {
    let rig = Rig::new().await;
    add_span(&rig).await;
    let request = LeaseRequest {
        worker: Some(WorkerInfo {
            table_id: rig.table.id().to_string(),
            ..WorkerInfo::default()
        }),
        wire_version: 1,
        report: None,
    };
    let mut master = MasterClient::new(rig.master_link());
    let leasing = async {
        loop {
            match master.lease(request.clone()).await {
                Ok(reply) => assert_eq!(reply.get_ref().split, None),
                Err(refusal) => return refusal,
            }
        }
    };
    tokio::select! {
        refusal = tokio::time::timeout(PATIENCE, leasing) => {
            assert!(refusal.unwrap().message().contains("upgrade it too"));
        }
        plan = rig.plan(WIRE_VERSION) => panic!("no worker has run the split: {plan:?}"),
    }
}
