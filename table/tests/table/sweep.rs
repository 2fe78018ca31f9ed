//! Sweeping deletes what was never committed, and nothing else.

use std::fs;
use std::time::Duration;

use headrace_table::*;

use crate::fixture::{Fixture, schema};

const HOUR: Duration = Duration::from_secs(60 * 60);

#[tokio::test(start_paused = true)]
async fn a_swept_file_can_no_longer_be_committed() {
    let fixture = Fixture::simulated().await;
    let paused = fixture.reopen().await.unwrap();
    let mut orphans = Vec::new();
    for n in 0..12 {
        fixture.append_numbers(&[n]).await;
        orphans.push(fixture.stage(&paused, &[-1]).await.unwrap());
        tokio::time::advance(HOUR / 2).await;
    }
    assert_eq!(fixture.table.sweep(HOUR).await.unwrap(), 10);

    let outcome = paused.commit(vec![orphans[9].clone()], Progress::default());
    assert!(matches!(outcome.await, Err(TableError::Conflict(_))));
    paused
        .commit(vec![orphans[10].clone()], Progress::default())
        .await
        .unwrap();
    tokio::time::advance(HOUR).await;
    assert_eq!(fixture.table.sweep(HOUR).await.unwrap(), 1);
    assert!(
        fixture
            .numbers()
            .await
            .unwrap()
            .into_iter()
            .eq((0..12).chain([-1]))
    );
}

#[tokio::test(start_paused = true)]
async fn a_sweep_that_finds_nothing_commits_nothing() {
    let fixture = Fixture::simulated().await;
    fixture.append_numbers(&[1]).await;
    let head = fixture.table.head();
    tokio::time::advance(HOUR).await;
    assert_eq!(fixture.table.sweep(Duration::ZERO).await.unwrap(), 0);
    assert_eq!(fixture.table.head(), head);
}

#[tokio::test]
async fn partly_written_files_go_and_strangers_stay() {
    let fixture = Fixture::on_disk(schema(&[("n", "int64")])).await;
    fixture.append_numbers(&[1]).await;
    let orphan = fixture.stage(&fixture.table, &[2]).await.unwrap();
    let partial = fixture.path(&format!("{}#1", orphan.path()));
    let stranger = partial.with_file_name("1-2.parquet");
    fs::rename(fixture.path(orphan.path()), &partial).unwrap();
    fs::write(&stranger, "not ours").unwrap();

    assert_eq!(fixture.table.sweep(Duration::ZERO).await.unwrap(), 1);
    assert!(!partial.exists() && stranger.exists());
    assert_eq!(fixture.numbers().await.unwrap(), [1]);
}
