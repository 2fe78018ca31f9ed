//! Any file is recognised or refused, and so is any Arrow file or TFRecord example.
#![no_main]

use std::io::{Cursor, Read};
use std::sync::{Arc, LazyLock};

use headrace_formats::{ArrowFile, FileFormat, ReadOptions, TfRecordReader};
use headrace_formats_fuzz::{SCHEMA, check, damaged, rows};

static VALID: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut writer = arrow_ipc::writer::FileWriter::try_new(Vec::new(), &SCHEMA).unwrap();
    writer.write(&rows(&SCHEMA)).unwrap();
    writer.into_inner().unwrap()
});

/// `bytes`, followed by their checksum as TFRecord stores it.
fn checked(bytes: &[u8]) -> Vec<u8> {
    let checksum = crc_fast::crc32_iscsi(bytes).rotate_right(15);
    [bytes, &checksum.wrapping_add(0xa282_ead8).to_le_bytes()].concat()
}

libfuzzer_sys::fuzz_target!(
    // The reader contains Arrow's own panics; libFuzzer's hook would abort on them first.
    init: drop(std::panic::take_hook()),
    |input: &[u8]| {
        FileFormat::of(input).ok();

        let record = [checked(&(input.len() as u64).to_le_bytes()), checked(input)].concat();
        let mut reader = TfRecordReader::new(&record[..], &SCHEMA, &ReadOptions::default()).unwrap();
        while let Ok(Some((decoded, _))) = reader.next_batch(8, 1 << 20) {
            check(&decoded);
        }

        let bytes = Arc::<[u8]>::from(damaged(&VALID, input));
        let length = bytes.len() as u64;
        let reader_at = move |offset| {
            let mut reader = Cursor::new(bytes.clone());
            reader.set_position(offset);
            Box::new(reader) as Box<dyn Read>
        };
        if let Ok(mut file) = ArrowFile::open(Box::new(reader_at), length) {
            while let Ok(Some(_)) = file.next_batch(&mut |_| true) {}
        }
    }
);
