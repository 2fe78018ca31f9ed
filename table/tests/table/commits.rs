//! The log: order, fencing, claims, and finding blocks in a long one.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use headrace_table::*;
use object_store::ObjectStoreExt;

use crate::fixture::{Fixture, offsets, schema};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const KEY: ClaimKey = ClaimKey([7; 16]);

fn claim(numbers: std::ops::Range<u64>) -> Progress {
    Progress {
        claims: [(KEY, numbers.into())].into(),
        ..Progress::default()
    }
}

fn is_conflict<T>(outcome: Result<T>) -> bool {
    matches!(outcome, Err(TableError::Conflict(_)))
}

#[tokio::test]
async fn a_store_holds_one_table() {
    let fixture = Fixture::on_disk(schema(&[("n", "int64")])).await;
    assert_eq!(fixture.reopen().await.unwrap().id(), fixture.table.id());
    let again = Table::create(&fixture.config, schema(&[("m", "bool")]), &fixture.keys);
    assert!(matches!(again.await, Err(TableError::TableExists { .. })));

    let refusal = async |change: fn(&mut TableConfig)| {
        let mut config = fixture.config.clone();
        change(&mut config);
        Table::open(&config).await.unwrap_err().to_string()
    };
    assert!(
        refusal(|c| c.name = "views".into())
            .await
            .contains("holds the table \"clicks\"")
    );
    assert!(
        refusal(|c| c.store.push("absent"))
            .await
            .contains("headrace init")
    );
    assert!(
        refusal(|c| c.store = "gs://b/p".into())
            .await
            .contains("is not supported")
    );
}

#[tokio::test(start_paused = true)]
async fn commit_times_rise_even_when_the_clock_does_not() {
    let table = Fixture::simulated().await.table;
    let mut watched = table.watch();
    let before = table.head();
    let after = table.commit(vec![], Progress::default()).await.unwrap();
    assert_eq!(after.time.0, before.time.0 + 1);
    assert_eq!(after.next_position, Position(0));
    assert!(watched.has_changed().unwrap());
    assert_eq!(*watched.borrow_and_update(), after);
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_wakes_late_is_fenced() {
    let fixture = Fixture::simulated().await;
    let (awake, paused) = (&fixture.table, &fixture.reopen().await.unwrap());
    let late = fixture.stage(paused, &[1, 2]).await.unwrap();
    let file = fixture.stage(awake, &[1, 2]).await.unwrap();
    awake
        .commit(vec![file], offsets("kafka", 10..12))
        .await
        .unwrap();

    assert!(is_conflict(
        paused.commit(vec![late], offsets("kafka", 10..12)).await
    ));
    assert_eq!(paused.offset("kafka"), Some(12));
    assert!(
        is_conflict(paused.commit(vec![], offsets("kafka", 13..14)).await),
        "a gap"
    );
    assert_eq!(fixture.numbers().await.unwrap(), [1, 2]);

    let mut rewind = offsets("kafka", std::ops::Range { start: 12, end: 0 });
    rewind.notes.insert("kafka".into(), "recreated".into());
    paused.commit(vec![], rewind).await.unwrap();
    let source = &fixture.reopen().await.unwrap().sources()["kafka"];
    assert_eq!(
        (source.offset, source.note.as_deref()),
        (0, Some("recreated"))
    );
}

#[tokio::test(start_paused = true)]
async fn claims_leave_gaps_open_and_refuse_overlaps() {
    let fixture = Fixture::simulated().await;
    let table = &fixture.table;
    table.commit(vec![], claim(6..7)).await.unwrap();
    table.commit(vec![], claim(0..5)).await.unwrap();
    assert_eq!(table.unclaimed(KEY, 2..9), [5..6, 7..9]);
    assert!(is_conflict(table.commit(vec![], claim(5..7)).await));
    assert!(!table.is_claimed(KEY, 5));
    table.commit(vec![], claim(5..6)).await.unwrap();
    assert_eq!(fixture.reopen().await.unwrap().claimed(KEY), (0..7).into());
}

#[tokio::test(start_paused = true)]
async fn claims_expire_range_by_range_unless_permanent() {
    let fixture = Fixture::simulated().await;
    let (table, file) = (&fixture.table, ClaimKey([8; 16]));
    let mut first = claim(0..5);
    first.permanent_claims.insert(file, (0..3).into());
    table.commit(vec![], first).await.unwrap();

    tokio::time::advance(7 * DAY).await;
    table.commit(vec![], claim(5..9)).await.unwrap();
    assert_eq!(table.claimed(KEY), (0..9).into());

    tokio::time::advance(DAY / 2).await;
    table.commit(vec![], Progress::default()).await.unwrap();
    let reopened = fixture.reopen().await.unwrap();
    assert_eq!(reopened.claimed(KEY), (5..9).into());
    assert_eq!(reopened.claimed(file), (0..3).into());
}

#[tokio::test(start_paused = true)]
async fn a_long_log_is_searched_through_pages_and_opened_from_a_checkpoint() {
    let fixture = Fixture::simulated().await;
    let follower = fixture.reopen().await.unwrap();
    for n in 0..43 {
        fixture.append_numbers(&[n, n, n]).await;
    }
    follower.refresh().await.unwrap();
    let commits = follower
        .commits(CommitNumber(1)..CommitNumber(99))
        .await
        .unwrap();
    assert_eq!(commits.len(), 43);

    let store = &fixture.env.as_ref().unwrap().store;
    let count = async |folder: &str| {
        let objects: Vec<_> = store
            .list(Some(&folder.into()))
            .try_collect()
            .await
            .unwrap();
        objects.len()
    };
    // Nine pages of blocks, and two that list four of those each.
    assert_eq!((count("index").await, count("checkpoints").await), (11, 2));
    for number in 0..40 {
        let path = format!("log/{number:020}.json");
        store.delete(&path.into()).await.unwrap();
    }

    for table in [fixture.reopen().await.unwrap(), follower] {
        let blocks = table.blocks(BlockId(0), 99).await.unwrap();
        assert!(blocks.iter().map(|block| block.id.0).eq(0..43));
        assert_eq!(table.blocks(BlockId(3), 37).await.unwrap(), blocks[3..40]);
        for (block, commit) in blocks.iter().zip(&commits) {
            assert_eq!(block.first..block.end(), commit.positions());
            for position in [block.first, Position(block.end().0 - 1)] {
                assert_eq!(
                    table.block_at(position).await.unwrap().as_ref(),
                    Some(block)
                );
            }
            assert_eq!(
                table.first_block_since(commit.time).await.unwrap().as_ref(),
                Some(block)
            );
        }
        let head = table.head();
        assert_eq!(table.block_at(head.next_position).await.unwrap(), None);
        assert_eq!(
            table
                .first_block_since(Timestamp(head.time.0 + 1))
                .await
                .unwrap(),
            None
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_is_committed_once_however_late_the_call_is_repeated() {
    let fixture = Fixture::simulated().await;
    let file = fixture.append_numbers(&[0]).await;
    for n in 1..20 {
        fixture.append_numbers(&[n]).await;
        let again = fixture
            .table
            .commit(vec![file.clone()], Progress::default());
        assert_eq!(again.await.unwrap().next_position, Position(n as u64 + 1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_that_race_on_a_folder_all_land_once() {
    let fixture = Arc::new(Fixture::on_disk(schema(&[("n", "int64")])).await);
    let writers = (0..4).map(|writer| {
        let fixture = fixture.clone();
        tokio::spawn(async move {
            let table = fixture.reopen().await.unwrap();
            for n in writer * 10..writer * 10 + 10 {
                let file = fixture.stage(&table, &[n]).await.unwrap();
                table.commit(vec![file], Progress::default()).await.unwrap();
            }
        })
    });
    futures::future::try_join_all(writers).await.unwrap();
    let mut numbers = fixture.numbers().await.unwrap();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..40));
}

#[tokio::test]
async fn a_writer_stops_when_its_table_is_replaced() {
    let fixture = Fixture::on_disk(schema(&[("n", "int64")])).await;
    std::fs::remove_dir_all(&fixture.config.store).unwrap();
    let new = Table::create(&fixture.config, schema(&[("n", "int64")]), &fixture.keys);
    let new = new.await.unwrap();
    let error = fixture
        .table
        .commit(vec![], Progress::default())
        .await
        .unwrap_err();
    assert!(error.to_string().contains("replaced"), "{error}");
    assert_eq!(new.refresh().await.unwrap().commit, CommitNumber(0));
    new.commit(vec![], Progress::default()).await.unwrap();
    assert!(fixture.table.refresh().await.is_err());
}

#[tokio::test]
async fn side_objects_stay_beside_the_log() {
    let table = &Fixture::simulated().await.table;
    assert!(
        table
            .create_side("marks/a", Bytes::from("1"))
            .await
            .unwrap()
    );
    assert!(
        !table
            .create_side("marks/a", Bytes::from("2"))
            .await
            .unwrap()
    );
    table.put_side("marks/b", Bytes::from("3")).await.unwrap();
    assert_eq!(table.get_side("marks/a").await.unwrap().unwrap(), "1");
    assert_eq!(
        table.list_side("marks/").await.unwrap(),
        ["marks/a", "marks/b"]
    );
    table.delete_side("marks/a").await.unwrap();
    assert_eq!(table.get_side("marks/a").await.unwrap(), None);
    for path in ["../log/x", "", "a//b", "a b"] {
        assert!(table.put_side(path, Bytes::new()).await.is_err(), "{path}");
    }
}
