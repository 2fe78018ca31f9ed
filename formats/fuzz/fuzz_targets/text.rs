//! Any file of text is read or refused, and a row that was set aside is still bad on its own.
#![no_main]

use headrace_fuzz::{SCHEMA, check};
use headrace_ingest::decode::{Options, TextReader};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    headrace_ingest::fuzzing::infer_columns(text);
    let options = Options::default();
    let Ok(mut reader) = TextReader::new(text, &SCHEMA, &options) else {
        return;
    };
    while let Ok(Some(decoded)) = reader.next_batch(3, 1 << 20) {
        check(&decoded);
        let rows = decoded
            .rejected
            .iter()
            .map(|row| (row.row, row.line, &row.raw[..]));
        assert_eq!(
            reader
                .form()
                .reread(rows, &SCHEMA, &options)
                .unwrap()
                .numbers,
            []
        );
    }
});
