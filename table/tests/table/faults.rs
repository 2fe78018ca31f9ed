//! Racing writers and a sweeper on a faulty store.

use std::sync::atomic::Ordering;
use std::time::Duration;

use headrace_table::{Table, TableError};
use object_store::ObjectStore;
use tokio::time::sleep;

use crate::faulty_store::FaultyStore;
use crate::fixture::{Fixture, offsets};

const ROWS: u64 = 24;

fn assert_passing(error: &TableError, seed: u64) {
    let passing = error.is_retryable() || matches!(error, TableError::Conflict(_));
    assert!(passing, "seed {seed}: {error}");
}

/// Copies the numbers below `ROWS` into the table, as a compactor would.
async fn copy_numbers(fixture: &Fixture, table: Table, seed: u64) {
    while let from @ ..ROWS = table.offset("source").unwrap_or(0) {
        let attempt = async {
            let file = fixture.stage(&table, &[from as i64]).await?;
            table
                .commit(vec![file], offsets("source", from..from + 1))
                .await
        };
        attempt
            .await
            .err()
            .inspect(|error| assert_passing(error, seed));
    }
}

async fn keep_sweeping(table: Table, seed: u64) {
    loop {
        sleep(Duration::from_millis(300)).await;
        let outcome = table.sweep(Duration::from_millis(30)).await;
        outcome.err().inspect(|error| assert_passing(error, seed));
    }
}

#[tokio::test(start_paused = true)]
async fn every_row_lands_once_and_only_committed_files_remain() {
    for seed in 0..40 {
        let store = FaultyStore::new(seed);
        let fixture = Fixture::simulated_on(store.clone()).await;
        let open = async || fixture.reopen().await.unwrap();
        let (first, second, sweeper) = (open().await, open().await, open().await);

        store.faulty.store(true, Ordering::Relaxed);
        let writers = [first, second].map(|table| copy_numbers(&fixture, table, seed));
        tokio::select! {
            biased;
            _ = futures::future::join_all(writers) => {}
            () = keep_sweeping(sweeper, seed) => {}
        }
        store.faulty.store(false, Ordering::Relaxed);
        sleep(Duration::from_secs(1)).await;

        fixture.table.sweep(Duration::ZERO).await.unwrap();
        let numbers = fixture.numbers().await;
        assert_eq!(
            numbers.ok(),
            Some((0..ROWS as i64).collect()),
            "seed {seed}"
        );
        let files = futures::StreamExt::count(store.list(Some(&"data".into()))).await;
        assert_eq!(files as u64, ROWS, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn repeating_an_ambiguous_commit_adds_its_files_once() {
    for seed in 0..20 {
        let store = FaultyStore::new(seed);
        let fixture = Fixture::simulated_on(store.clone()).await;
        for n in 0..20 {
            let file = fixture.stage(&fixture.table, &[n]).await.unwrap();
            store.faulty.store(true, Ordering::Relaxed);
            while let Err(error) = fixture
                .table
                .commit(vec![file.clone()], Default::default())
                .await
            {
                assert!(error.is_retryable(), "seed {seed}: {error}");
            }
            store.faulty.store(false, Ordering::Relaxed);
        }
        assert_eq!(
            fixture.numbers().await.ok(),
            Some((0..20).collect()),
            "seed {seed}"
        );
    }
}
