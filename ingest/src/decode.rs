//! Turns bytes from outside into Arrow batches of exactly the table's schema.
//!
//! The code is in [`headrace_formats`].

pub use headrace_formats::{
    DecimalMark, DecodeError, Decoded, Escape, Form, Inferred, MAX_COLUMNS, MAX_DEPTH,
    MAX_LIST_ITEMS, MAX_REQUEST_BYTES, MAX_ROW_BYTES, Options, ReadOptions, Rejected, TextReader,
    TimeFormat, arrow_ipc, conform, json,
};

pub(crate) use headrace_formats::{
    ArrowFile, Compression, Conformer, FileFormat, Layout, MAX_DECODED_BYTES, Meter, Room,
    StringNotes, TfRecordReader, UUID_METADATA, absent_note, arrow_ipc_within, bytes_saved,
    json_within, push_number, row_sizes, rows_at_once, sparse_batch,
};
