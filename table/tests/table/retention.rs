//! Retention removes the oldest rows, as far as holds allow, and says so to whoever asks for them.

use std::time::Duration;

use headrace_settings::{Size, Span};
use headrace_table::*;
use tokio::time::{advance, sleep};

use crate::faulty_store::{FaultyStore, NAP};
use crate::fixture::{Fixture, impatient};

const HOUR: Duration = Duration::from_secs(60 * 60);

/// With no merges, so that each commit expires by itself.
fn retaining(age: Duration) -> UpkeepConfig {
    UpkeepConfig {
        retain_age: Some(Span(age)),
        file_size: Size(1),
        ..impatient()
    }
}

fn oldest_in<T>(outcome: Result<T>) -> Option<u64> {
    match outcome {
        Err(TableError::Expired { oldest }) => Some(oldest.0),
        _ => None,
    }
}

#[tokio::test(start_paused = true)]
async fn old_rows_expire_and_asking_for_them_is_an_error() {
    let fixture = Fixture::simulated().await;
    fixture.count_on(30).await;
    let stale = fixture.reopen().await.unwrap();
    let last = stale.block_at(Position(89)).await.unwrap().unwrap();
    advance(2 * HOUR).await;
    fixture.count_on(10).await;
    assert_eq!(fixture.tidy(&retaining(HOUR)).await.rows_expired, 90);
    assert!(fixture.numbers().await.unwrap().into_iter().eq(90..120));
    assert_eq!(fixture.stored("data").await.len(), 10);
    assert_eq!(fixture.stored("index").await.len(), 2);

    let table = &fixture.table;
    assert_eq!(oldest_in(table.blocks(last.id, 5).await), Some(90));
    assert_eq!(oldest_in(table.block_at(Position(89)).await), Some(90));
    assert_eq!(
        oldest_in(table.first_block_since(last.commit_time).await),
        Some(90)
    );
    let since = table.first_block_since(Timestamp(last.commit_time.0 + 1));
    assert_eq!(since.await.unwrap().unwrap().first, Position(90));
    let reader = BlockReader::new(stale, fixture.keys.clone());
    let fetched = reader.fetch(&last, &table.schema(), &[ColumnId(1)]).await;
    assert_eq!(oldest_in(fetched), Some(90));

    advance(2 * HOUR).await;
    fixture.tidy(&retaining(HOUR)).await;
    assert_eq!(
        [fixture.stored("data").await, fixture.stored("index").await],
        [[""; 0]; 2]
    );
    fixture.count_on(12).await;
    assert!(fixture.numbers().await.unwrap().into_iter().eq(120..156));
    assert_eq!((table.usage().rows, table.usage().expired_rows), (36, 120));
}

#[tokio::test(start_paused = true)]
async fn the_table_shrinks_to_its_size_but_keeps_its_newest_file() {
    let fixture = Fixture::simulated().await;
    fixture.count_on(12).await;
    let newest: u64 = fixture.files().await[7..]
        .iter()
        .map(TableFile::bytes)
        .sum();
    for (size, files) in [(newest, 5), (newest - 1, 4), (1, 1)] {
        let retain_size = Some(Size(size));
        fixture
            .tidy(&UpkeepConfig {
                retain_size,
                ..impatient()
            })
            .await;
        assert_eq!(fixture.stored("data").await.len(), files);
    }
    assert_eq!(fixture.numbers().await.unwrap(), [33, 34, 35]);
}

#[tokio::test(start_paused = true)]
async fn a_hold_keeps_its_rows_and_its_cursors_until_it_lapses_or_is_released() {
    let fixture = Fixture::simulated().await;
    let table = &fixture.table;
    fixture.count_on(10).await;
    table
        .hold("job", Position(9), Some(3 * HOUR))
        .await
        .unwrap();
    table.hold("mark ../x", Position(22), None).await.unwrap();
    for (holder, oldest) in [("job", 6), ("mark ../x", 21), ("mark ../x", 21)] {
        advance(2 * HOUR).await;
        let pass = fixture.tidy(&retaining(HOUR)).await;
        assert_eq!(pass.held_by.unwrap().holder, holder);
        assert_eq!(table.head().oldest_position, Position(oldest));
    }
    table.release("mark ../x").await.unwrap();
    advance(24 * HOUR).await;
    assert_eq!(fixture.tidy(&retaining(HOUR)).await.rows_expired, 9);
    assert_eq!(fixture.stored("side/holds").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_comes_in_the_middle_of_an_expiry_stops_it() {
    // Retention pauses before each commit: the hold comes before its notice, or just after.
    for delay in [HOUR / 2, HOUR * 3 / 2] {
        let fixture = Fixture::simulated_on(FaultyStore::new(0)).await;
        fixture.count_on(3).await;
        advance(2 * HOUR).await;
        let (master, mut upkeep) = (
            fixture.reopen().await.unwrap(),
            fixture.upkeep(&retaining(HOUR)),
        );
        let hold = async {
            sleep(delay).await;
            master.hold("job", Position(0), None).await.unwrap();
        };
        tokio::join!(
            NAP.scope(Box::new(|| [HOUR, Duration::ZERO]), upkeep.finish()),
            hold
        );
        assert!(fixture.numbers().await.unwrap().into_iter().eq(0..9));
    }
}
