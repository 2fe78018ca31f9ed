//! The log stays short, and whoever sleeps through a trim is not misled by it.

use std::time::Duration;

use headrace_table::*;
use tokio::time::sleep;

use crate::faulty_store::{FaultyStore, NAP};
use crate::fixture::{Fixture, impatient, offsets};

const HOUR: Duration = Duration::from_secs(60 * 60);

fn keeping(keep_commits: u64) -> UpkeepConfig {
    UpkeepConfig {
        keep_commits,
        ..impatient()
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_table_stays_the_same_size() {
    let fixture = Fixture::simulated().await;
    let (table, follower) = (&fixture.table, fixture.reopen().await.unwrap());
    table.commit(vec![], offsets("kafka", 0..7)).await.unwrap();
    fixture.count_on(1).await;
    let mut upkeep = fixture.upkeep(&keeping(20));
    for _ in 0..60 {
        for _ in 0..5 {
            sleep(Duration::from_secs(2)).await;
            table.commit(vec![], Progress::default()).await.unwrap();
        }
        assert!(upkeep.pass().await.failures.is_empty());
        // 25 commits, 4 floors, 2 checkpoints and the data file.
        assert!(fixture.stored("").await.len() <= 32);
    }
    assert_eq!(follower.refresh().await.unwrap(), table.head());
    assert_eq!(*follower.watch().borrow(), table.head());

    let log = table.commits(CommitNumber(0)..CommitNumber(999)).await;
    let oldest = log.unwrap()[0].head();
    assert!((19..25).contains(&(table.head().commit.0 - oldest.commit.0)));
    assert_eq!(table.head_at(oldest.commit).await.unwrap(), oldest);
    let trimmed = table.head_at(CommitNumber(oldest.commit.0 - 1)).await;
    assert!(
        trimmed
            .unwrap_err()
            .to_string()
            .contains("is not in the log")
    );

    let store = &fixture.env.as_ref().unwrap().store;
    for path in fixture.stored("checkpoints").await {
        object_store::ObjectStoreExt::delete(store, &path.into())
            .await
            .unwrap();
    }
    assert_eq!(fixture.reopen().await.unwrap().offset("kafka"), Some(7));
    assert_eq!(fixture.numbers().await.unwrap(), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_sleeps_through_a_trim_commits_once() {
    // Asleep before its put, it creates a trimmed number. Asleep after it, its commit is real.
    for nap in [[HOUR, HOUR], [Duration::ZERO, HOUR]] {
        let fixture = Fixture::simulated_on(FaultyStore::new(0)).await;
        let open = async || fixture.reopen().await.unwrap();
        let (sleeper, follower) = (open().await, open().await);
        let file = fixture.stage(&sleeper, &[-1]).await.unwrap();
        let commit = async || {
            sleeper
                .commit(vec![file.clone()], Progress::default())
                .await
        };
        let others = async {
            sleep(HOUR / 2).await;
            fixture.count_on(12).await;
            fixture.tidy(&keeping(2)).await;
            sleep(HOUR).await;
            assert_eq!(follower.refresh().await.unwrap(), fixture.table.head());
        };
        let (outcome, ()) = tokio::join!(NAP.scope(Box::new(move || nap), commit()), others);
        assert!(outcome.unwrap_err().is_retryable());
        assert_eq!(fixture.stored("log").await.len(), 2);

        commit().await.unwrap();
        let numbers = fixture.numbers().await.unwrap();
        assert_eq!(numbers.len(), 37);
        assert_eq!(numbers[if nap[0].is_zero() { 0 } else { 36 }], -1);
    }
}
