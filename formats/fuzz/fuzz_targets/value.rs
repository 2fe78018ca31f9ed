//! Any text is kept or rejected by any column, and an integer is the one that Rust reads.
#![no_main]

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use headrace_formats::{self as formats, Options};
use headrace_formats_fuzz::{SCHEMA, check};

libfuzzer_sys::fuzz_target!(|input: &str| {
    // A second line is a time format.
    let (text, format) = input.split_once('\n').unwrap_or((input, ""));
    let options = Options {
        time_format: format.parse().ok(),
        ..Options::default()
    };
    let rows = SCHEMA
        .fields()
        .iter()
        .map(|field| format!("{}\n", serde_json::json!({ field.name(): text })));
    let decoded = formats::json(rows.collect::<String>().as_bytes(), &SCHEMA, &options).unwrap();
    check(&decoded);
    assert_eq!(
        decoded.batch.num_rows() + decoded.rejected.len(),
        SCHEMA.fields().len()
    );
    if let Ok(expected) = text.parse::<i32>() {
        assert_eq!(
            decoded.batch["a"].as_primitive::<Int32Type>().value(0),
            expected
        );
    }
});
