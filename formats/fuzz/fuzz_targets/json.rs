//! Any request is decoded or refused, and a row that is kept has the string that `serde_json` reads.
#![no_main]

use arrow_array::cast::AsArray;
use headrace_formats::{self as formats, Options};
use headrace_formats_fuzz::{SCHEMA, check};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let Ok(decoded) = formats::json(body, &SCHEMA, &Options::default()) else {
        return;
    };
    check(&decoded);
    if let Ok(Value::Object(row)) = serde_json::from_slice(body)
        && let Some(Value::String(expected)) = row.get("b")
        && decoded.rejected.is_empty()
    {
        assert_eq!(decoded.batch["b"].as_string::<i32>().value(0), expected);
    }
});
