//! Turns bytes from outside into Arrow batches of exactly the table's schema.
//!
//! `send`, `import` and the ingest service all decode here, so a value means the same on every path.
//!
//! | Input | Way in |
//! |---|---|
//! | A file of JSON or delimited text | [`TextReader`] |
//! | A TFRecord file | [`TfRecordReader`] |
//! | An Arrow IPC file | [`ArrowFile`], then a [`Conformer`] |
//! | A request of JSON | [`json()`] |
//! | A request of Arrow | [`arrow_ipc`] |
//! | Arrow batches, such as a Parquet reader's | [`conform`], or a [`Conformer`] for many |
//!
//! Each format hands its values to the same column builders, which hold the rules for numbers,
//! times and lists. All of them keep these promises:
//!
//! - Every input row is either kept or rejected, and a bad row does not affect the others.
//! - Text bound for a string column is never altered, unless an option asks for it. No number is
//!   wrapped or cut short.
//! - A value that could be read in two ways is rejected, and the reason names the flag to pass.
//! - A row's number depends on the input alone, not on the schema. The table remembers a file's
//!   loaded rows by these numbers, so they must be the same when the file is read again.
//! - Memory is bounded by limits such as [`MAX_ROW_BYTES`], whatever the input.

mod arrow;
mod column;
mod compression;
mod decoded;
mod delimited;
mod encoding;
mod error;
mod exact_sum;
mod excerpt;
mod fault;
mod format;
mod infer;
mod json;
mod limits;
mod meter;
mod names;
mod notes;
mod options;
mod rows;
mod run_ends;
mod sparse;
mod text;
mod tfrecord;
mod types;
mod value;
mod window;

pub use arrow::{arrow_ipc, conform};
pub use decoded::{Decoded, Rejected};
pub use error::DecodeError;
pub use infer::{Draft, DraftedColumn, Inferred, Meaning};
pub use limits::{MAX_COLUMNS, MAX_DEPTH, MAX_LIST_ITEMS, MAX_REQUEST_BYTES, MAX_ROW_BYTES};
pub use options::{DecimalMark, Escape, Options, ReadOptions, TimeFormat};
pub use text::{Form, TextReader, json};
pub use types::{ColumnType, ValueType};

// For Headrace's other crates, which decode within a memory budget and read files.
pub use arrow::{ArrowFile, Conformer, UUID_METADATA, arrow_ipc_within, row_sizes};
pub use compression::Compression;
pub use decoded::push_number;
pub use format::FileFormat;
pub use infer::{SAMPLE_BYTES, Sample, infer_arrow, infer_text};
pub use limits::MAX_DECODED_BYTES;
pub use meter::{Meter, Room, rows_at_once};
pub use notes::StringNotes;
pub use run_ends::run_lengths;
pub use sparse::{Layout, bytes_saved, sparse_batch};
pub use text::{absent_note, json_noting, json_within};
pub use tfrecord::TfRecordReader;

// For the join and the deriver, whose sums must not depend on the order of the rows.
pub use exact_sum::ExactSum;
