//! Any Arrow stream is decoded or refused.
#![no_main]

use std::sync::LazyLock;

use headrace_formats as formats;
use headrace_formats_fuzz::{SCHEMA, check, damaged, rows};

static VALID: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut writer = arrow_ipc::writer::StreamWriter::try_new(Vec::new(), &SCHEMA).unwrap();
    writer.write(&rows(&SCHEMA)).unwrap();
    writer.into_inner().unwrap()
});

libfuzzer_sys::fuzz_target!(
    // The decoder contains Arrow's own panics; libFuzzer's hook would abort on them first.
    init: drop(std::panic::take_hook()),
    |input: &[u8]| {
        for stream in [input.to_vec(), damaged(&VALID, input)] {
            if let Ok(decoded) = formats::arrow_ipc(stream.into(), &SCHEMA) {
                check(&decoded);
            }
        }
    }
);
