//! Damage anywhere is an error that names the file: never a panic, and never other values.

use std::fs;

use headrace_table::*;

use crate::fixture::{Fixture, schema};

async fn two_commits() -> (Fixture, [StagedFile; 2]) {
    let fixture = Fixture::on_disk(schema(&[("n", "int64")])).await;
    let files = [
        fixture.append_numbers(&[1, 1, 1, 2, 2, 2]).await,
        fixture.append_numbers(&[3, 3, 3, 4, 4, 4]).await,
    ];
    (fixture, files)
}

async fn assert_named(fixture: &Fixture, path: &str) {
    let columns = ["n", "_accept_time", "_producer"];
    let error = fixture
        .read(&fixture.table.schema(), &columns)
        .await
        .unwrap_err();
    assert!(matches!(error, TableError::Damaged { .. }), "{error}");
    assert!(
        error
            .to_string()
            .contains(fixture.path(path).to_str().unwrap()),
        "{error}"
    );
}

#[tokio::test]
async fn any_changed_byte_of_a_data_file() {
    let (fixture, [file, _]) = two_commits().await;
    let path = fixture.path(file.path());
    let intact = fs::read(&path).unwrap();
    // The magic at the start is the only part that a reader has no use for.
    for at in 4..intact.len() {
        let mut altered = intact.clone();
        altered[at] ^= 0x80 >> (at % 8);
        fs::write(&path, altered).unwrap();
        assert_named(&fixture, file.path()).await;
    }
}

#[tokio::test]
async fn a_data_file_that_is_cut_swapped_or_missing() {
    let (fixture, [file, other]) = two_commits().await;
    let path = fixture.path(file.path());
    let intact = fs::read(&path).unwrap();
    let swapped = fs::read(fixture.path(other.path())).unwrap();
    for bytes in [
        &[][..],
        &intact[..10],
        &intact[..intact.len() - 1],
        &swapped,
    ] {
        fs::write(&path, bytes).unwrap();
        assert_named(&fixture, file.path()).await;
    }
    fs::remove_file(&path).unwrap();
    assert_named(&fixture, file.path()).await;
}

#[tokio::test]
async fn a_commit_that_is_altered_moved_missing_or_newer() {
    let (fixture, _) = two_commits().await;
    let [first, second] = [1, 2].map(|number| format!("log/{number:020}.json"));
    let intact = fs::read_to_string(fixture.path(&first)).unwrap();
    for text in [
        intact.replace("\"rows\":6", "\"rows\":7"),
        intact.replace("\"format\":3", "\"format\":0"),
        intact[..intact.len() / 2].into(),
        fs::read_to_string(fixture.path(&second)).unwrap(),
    ] {
        fs::write(fixture.path(&first), text).unwrap();
        assert_named(&fixture, &first).await;
    }
    fs::remove_file(fixture.path(&first)).unwrap();
    assert_named(&fixture, &first).await;

    fs::write(fixture.path(&first), r#"{"format": 99}"#).unwrap();
    let error = fixture.reopen().await.unwrap_err().to_string();
    assert!(
        error.contains(&first) && error.contains("has format 99"),
        "{error}"
    );
}

#[tokio::test]
async fn a_damaged_checkpoint_is_passed_over() {
    let (fixture, _) = two_commits().await;
    fs::create_dir(fixture.path("checkpoints")).unwrap();
    fs::write(fixture.path("checkpoints/00000000000000000002.json"), "{").unwrap();
    assert_eq!(fixture.reopen().await.unwrap().head(), fixture.table.head());
}
