//! The key file and the envelope.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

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
