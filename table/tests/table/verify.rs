//! Whichever stored object is damaged, and however, verification names it.

use headrace_settings::Size;
use headrace_table::*;
use object_store::ObjectStoreExt;

use crate::fixture::{Fixture, erasure, impatient};

/// A table with an object of every kind, and none that waits to be deleted.
async fn lived_in() -> Fixture {
    let fixture = Fixture::simulated().await;
    let table = &fixture.table;
    let config = UpkeepConfig {
        keep_commits: 4,
        file_size: Size(2600),
        ..impatient()
    };
    for holder in ["a", "b"] {
        fixture.count_on(11).await;
        fixture.tidy(&config).await;
        table.hold(holder, Position(3), None).await.unwrap();
        let path = format!("jobs/{holder}");
        let sealed = fixture.keys.seal("job", path.as_bytes(), b"text");
        table.put_side(&path, sealed.into()).await.unwrap();
    }
    let erasure = erasure(table, |n| n == 5);
    erasure.run(table, &fixture.keys).await.unwrap();
    table.note_columns_read(&[ColumnId(1)]).await.unwrap();
    fixture
}

#[tokio::test(start_paused = true)]
async fn any_object_that_is_altered_cut_swapped_or_missing() {
    let fixture = lived_in().await;
    let store = &fixture.env.as_ref().unwrap().store;
    let get = async |path: &str| {
        let object = store.get(&path.into()).await.unwrap();
        object.bytes().await.unwrap().to_vec()
    };
    assert_eq!(fixture.problems().await, [""; 0]);

    for folder in [
        "data",
        "index",
        "log",
        "floor",
        "checkpoints",
        "side/holds",
        "side/jobs",
        "side/reads",
    ] {
        let paths = fixture.stored(folder).await;
        assert!(
            paths.len() > usize::from(folder != "side/reads"),
            "{folder}"
        );
        for (index, path) in paths.iter().enumerate() {
            let (at, intact) = (&path.as_str().into(), get(path).await);
            let mut altered = intact.clone();
            altered[intact.len() / 2] ^= 1;
            let mut versions = vec![altered, intact[..intact.len() - 1].into()];
            if paths.len() > 1 {
                versions.push(get(&paths[(index + 1) % paths.len()]).await);
            }
            let is_named = async || fixture.problems().await.iter().any(|p| p.contains(path));
            for (how, bytes) in versions.into_iter().enumerate() {
                store.put(at, bytes.into()).await.unwrap();
                assert!(
                    is_named().await,
                    "{path}, {how}: {:?}",
                    fixture.problems().await
                );
            }
            // Losing the newest commit leaves a valid shorter log.
            if ["data", "index"].contains(&folder) || folder == "log" && index + 1 < paths.len() {
                store.delete(at).await.unwrap();
                assert!(is_named().await, "{path}: {:?}", fixture.problems().await);
            }
            store.put(at, intact.into()).await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_damaged_file_is_listed_even_without_the_keys() {
    let fixture = lived_in().await;
    let store = &fixture.env.as_ref().unwrap().store;
    let paths = fixture.stored("data").await;
    for path in &paths {
        store.put(&path.as_str().into(), "".into()).await.unwrap();
    }
    let report = fixture.table.verify(None, drop).await.unwrap();
    assert_eq!(
        [report.problems.len(), report.files as usize],
        [paths.len(); 2]
    );
}
