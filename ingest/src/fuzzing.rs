//! Ways into private parsers, for the targets in `fuzz/`.

use arrow_schema::SchemaRef;
use bytes::Bytes;
use headrace_table::Timestamp;

use crate::decode::Options;
use crate::entry::{Assembler, SealedEntry};
use crate::files;

/// Goes as far as the seal: only a holder of the keys can write what lies under it.
pub fn spool_entry(bytes: &[u8]) {
    if let Ok(Some(record)) = SealedEntry::parse(Bytes::copy_from_slice(bytes)) {
        assert_eq!(record.encode(), bytes);
        Assembler::default().add(0, record, Timestamp(0));
    }
}

/// Reads what a sender may report, and then its rows as a replay would.
pub fn rejects_record(bytes: &[u8], schema: &SchemaRef) {
    if let Ok(record) = files::RejectBatch::decode(bytes, "the input") {
        let rows = record
            .rows
            .iter()
            .map(|row| (row.row, row.line, &row.raw[..]));
        record.form.reread(rows, schema, &Options::default()).ok();
    }
}
