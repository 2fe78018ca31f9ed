//! Any Arrow stream is decoded or refused.
#![no_main]

use std::sync::LazyLock;

use headrace_fuzz::{ROWS, SCHEMA, check, damaged};
use headrace_ingest::decode;

static VALID: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut writer =
        arrow_ipc::writer::StreamWriter::try_new(Vec::new(), ROWS.schema_ref()).unwrap();
    writer.write(&ROWS).unwrap();
    writer.into_inner().unwrap()
});

libfuzzer_sys::fuzz_target!(
    // The decoder contains Arrow's own panics; libFuzzer's hook would abort on them first.
    init: drop(std::panic::take_hook()),
    |input: &[u8]| {
        for stream in [input.to_vec(), damaged(&VALID, input)] {
            if let Ok(decoded) = decode::arrow_ipc(stream.into(), &SCHEMA) {
                check(&decoded);
            }
        }
    }
);
