//! A table keeps its format until it is upgraded, and then has its merged files regrouped.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use headrace_settings::Size;
use headrace_table::*;
use object_store::memory::InMemory;
use tokio::time::advance;

use crate::fixture::{Fixture, erasure, impatient};
use crate::spans::{decrypt, row_groups};

const MINUTE: Duration = Duration::from_secs(60);

async fn old_table() -> Fixture {
    Fixture::simulated_as(Format::FIRST, Arc::new(InMemory::new())).await
}

async fn record_paths(fixture: &Fixture) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    for folder in ["log", "checkpoints", "floor", "index"] {
        let stored = fixture.stored(folder).await;
        assert!(!stored.is_empty(), "{folder}");
        paths.extend(stored);
    }
    paths
}

async fn formats_of(fixture: &Fixture, paths: impl Iterator<Item = &String>) -> BTreeSet<u64> {
    let mut formats = BTreeSet::new();
    for path in paths {
        let bytes = fixture.bytes_of(path).await;
        let record: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
        formats.insert(record["format"].as_u64().unwrap());
    }
    formats
}

#[tokio::test(start_paused = true)]
async fn every_record_has_the_old_format_before_an_upgrade_and_the_new_one_after() {
    let fixture = old_table().await;
    let config = UpkeepConfig {
        keep_commits: 4,
        ..impatient()
    };
    fixture.count_on(20).await;
    fixture.tidy(&config).await;
    assert_eq!(row_groups(&fixture).await, [1; 20]);
    let before = record_paths(&fixture).await;
    assert_eq!(formats_of(&fixture, before.iter()).await, [1].into());

    assert!(fixture.table.upgrade().await.unwrap());
    assert!(!fixture.table.upgrade().await.unwrap());
    fixture.count_on(20).await;
    fixture.tidy(&config).await;
    let after = record_paths(&fixture).await;
    let formats = formats_of(&fixture, after.difference(&before)).await;
    assert_eq!(formats, [3].into());
    assert_eq!(fixture.reopen().await.unwrap().format(), Format::LATEST);
    assert_eq!(row_groups(&fixture).await, [40]);
    assert!(fixture.numbers().await.unwrap().into_iter().eq(0..120));
    assert_eq!(fixture.problems().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn data_files_have_the_tables_format_whether_written_merged_or_erased_from() {
    for (format, number) in [(Format::FIRST, 1), (Format::SPANNING, 3)] {
        let fixture = Fixture::simulated_as(format, Arc::new(InMemory::new())).await;
        let check = async || {
            for file in fixture.files().await {
                let (_, directory) = decrypt(&fixture, &file).await;
                assert_eq!(directory[0], number);
            }
        };
        fixture.count_on(3).await;
        check().await;
        fixture.tidy(&impatient()).await;
        check().await;
        let erasure = erasure(&fixture.table, |n| n == 4);
        erasure.run(&fixture.table, &fixture.keys).await.unwrap();
        check().await;
    }
}

#[tokio::test(start_paused = true)]
async fn running_upkeep_goes_back_to_regroup_the_files_that_it_had_merged_for_good() {
    let fixture = old_table().await;
    let bytes = fixture.append_numbers(&[0, 1, 2]).await.bytes();
    fixture.count_on(29).await;
    advance(MINUTE).await;
    let mut upkeep = fixture.upkeep(&UpkeepConfig {
        file_size: Size(bytes * 13 / 2),
        ..impatient()
    });
    assert!(upkeep.finish().await.failures.is_empty());
    assert_eq!(fixture.files().await.len(), 5);

    let other_process = fixture.reopen().await.unwrap();
    other_process.upgrade().await.unwrap();
    assert!(upkeep.finish().await.failures.is_empty());
    let groups = row_groups(&fixture).await;
    assert!(groups.iter().all(|&blocks| blocks >= 6), "{groups:?}");
    assert!(fixture.numbers().await.unwrap().into_iter().eq(0..90));
    let idle = fixture.table.head();
    upkeep.finish().await;
    assert_eq!(fixture.table.head(), idle);
}
