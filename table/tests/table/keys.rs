//! The key file, its rotation, and the envelope.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use headrace_table::keys::KeyFile;
use headrace_table::*;

use crate::fixture::{Fixture, schema};

#[test]
fn a_key_file_is_private_and_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("keys.toml");
    let created = Keys::create(&path).unwrap();
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert!(Keys::create(&path).is_err());

    let loaded = Keys::load(&path).unwrap();
    assert_eq!(
        loaded
            .open("p", b"a", &created.seal("p", b"a", b"x"))
            .unwrap(),
        b"x"
    );
    assert_eq!(loaded.keyed_hash("p", b"x"), created.keyed_hash("p", b"x"));
    assert_ne!(loaded.keyed_hash("px", b""), created.keyed_hash("p", b"x"));
    assert_ne!(
        loaded.keyed_hash("p", b"x"),
        Keys::generate().keyed_hash("p", b"x")
    );
}

#[test]
fn a_bad_key_file_is_named_but_not_quoted() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("keys.toml");
    let keys = Keys::create(&path).unwrap();
    let text = fs::read_to_string(&path).unwrap();
    let master = text.rsplit('"').nth(1).unwrap();
    assert!(!format!("{keys:?}").contains(master));

    let another = format!("{}=", "A".repeat(43));
    for (changed, expected) in [
        (
            text.trim_end().trim_end_matches('"'),
            "not a valid key file",
        ),
        (&text.replace(master, &another), "not a valid key file"),
        (&text.replace("format = 1", "format = 2"), "has format 2"),
    ] {
        fs::write(&path, changed).unwrap();
        let error = Keys::load(&path).unwrap_err().to_string();
        assert!(
            error.contains("keys.toml") && error.contains(expected),
            "{error}"
        );
        assert!(!error.contains(&master[..16]));
    }
}

#[test]
fn an_envelope_opens_only_whole_and_where_it_was_sealed() {
    let keys = Keys::generate();
    let sealed = keys.seal("spool", b"7", b"rows");
    assert_ne!(sealed, keys.seal("spool", b"7", b"rows"));
    assert!(keys.open("kafka", b"7", &sealed).is_err());
    assert!(keys.open("spool", b"8", &sealed).is_err());
    let error = Keys::generate().open("spool", b"7", &sealed).unwrap_err();
    assert!(error.to_string().starts_with("wrong key"), "{error}");
    for at in 0..sealed.len() {
        let mut altered = sealed.clone();
        altered[at] ^= 1;
        assert!(keys.open("spool", b"7", &altered).is_err());
        assert!(keys.open("spool", b"7", &sealed[..at]).is_err());
    }
}

#[tokio::test]
async fn another_tables_keys_neither_read_nor_write() {
    let mut fixture = Fixture::on_disk(schema(&[("n", "int64")])).await;
    fixture.append_numbers(&[1]).await;
    fixture.keys = Arc::new(Keys::generate());
    let reading = fixture.numbers().await.unwrap_err();
    let writing = fixture.stage(&fixture.table, &[2]).await.unwrap_err();
    for error in [reading, writing] {
        assert!(error.to_string().starts_with("wrong key"), "{error}");
    }
}

fn rotate(path: &Path) -> String {
    let mut file = KeyFile::edit(path).unwrap();
    let id = file.rotate();
    file.save().unwrap();
    id
}

#[test]
fn loaded_keys_open_what_a_later_rotation_seals() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("keys.toml");
    let running = Keys::create(&path).unwrap();
    let (old, hash) = (running.seal("p", b"", b"old"), running.keyed_hash("p", b""));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o440)).unwrap();

    let id = rotate(&path);
    let fresh = Keys::load(&path).unwrap();
    let new = fresh.seal("p", b"", b"new");
    assert_eq!(Keys::sealed_by(&new), Some(id.clone()));
    assert_eq!(running.open("p", b"", &new).unwrap(), b"new");
    assert_eq!(running.current_id(), id);
    assert_eq!(fresh.open("p", b"", &old).unwrap(), b"old");
    assert_eq!(fresh.keyed_hash("p", b""), hash);
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o440
    );
}

#[test]
fn rotations_at_the_same_time_lose_no_key() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("keys.toml");
    Keys::create(&path).unwrap();
    std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| rotate(&path))));
    assert_eq!(Keys::load(&path).unwrap().masters().len(), 9);
}

#[test]
fn a_file_that_goes_bad_leaves_the_loaded_keys_as_they_were() {
    let folder = tempfile::tempdir().unwrap();
    let [path, foreign] = ["keys.toml", "foreign.toml"].map(|name| folder.path().join(name));
    let first = Keys::create(&path).unwrap().current_id();
    let before_retiring = fs::read_to_string(&path).unwrap();
    let second = rotate(&path);
    let mut file = KeyFile::edit(&path).unwrap();
    assert!(file.retire(&second).is_err());
    file.retire(&first).unwrap();
    file.save().unwrap();

    let running = Keys::load(&path).unwrap();
    let unknown = Keys::create(&foreign).unwrap().seal("p", b"", b"");
    for (text, cause) in [
        (before_retiring, "gone back to a retired key"),
        (
            fs::read_to_string(&foreign).unwrap(),
            "another table's keys",
        ),
        (String::new(), "not a valid key file"),
    ] {
        fs::write(&path, text).unwrap();
        let error = running.open("p", b"", &unknown).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(running.current_id(), second);
    }
}
