//! Any file of text is read or refused, and a row that was set aside is still bad on its own.
#![no_main]

use std::io::Cursor;

use headrace_formats::{Options, TextReader, infer_text};
use headrace_formats_fuzz::{SCHEMA, check};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let options = Options::default();
    infer_text(Box::new(Cursor::new(text.to_vec())), &options).ok();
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
