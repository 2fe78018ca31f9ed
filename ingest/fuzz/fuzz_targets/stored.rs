//! Any bytes from Kafka, the spool or `send` are refused, or are a record that encodes back.
#![no_main]

use headrace_fuzz::SCHEMA;
use headrace_ingest::fuzzing;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fuzzing::spool_entry(bytes);
    fuzzing::rejects_record(bytes, &SCHEMA);
});
