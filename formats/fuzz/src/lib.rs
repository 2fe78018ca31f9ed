//! The table and the rows that the fuzz targets start from.

use std::sync::LazyLock;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use headrace_ingest::decode::{self, Decoded, Options};
use headrace_table::Schema;

/// A column of every kind.
pub static TABLE: LazyLock<Schema> = LazyLock::new(|| {
    let columns = [
        ("a", "int32"),
        ("b", "string"),
        ("c", "list<float32>"),
        ("d", "timestamp"),
        ("e", "bool"),
        ("f.g", "list<string>"),
        ("f.h", "list<uint64>"),
    ];
    Schema::from_columns(columns.map(|(name, ty)| (name.into(), ty.parse().unwrap())))
});

pub static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| TABLE.to_arrow());

/// A few rows as a job sees them, system columns included.
pub static ROWS: LazyLock<RecordBatch> = LazyLock::new(|| {
    let rows = br#"{"_position": 0, "a": -2147483648, "b": "x", "c": [0.5], "d": 0, "e": true}
        {"_position": 1, "a": 0, "b": "", "f": [{"g": "y", "h": 1}, {}]}
        {"_position": 2}"#;
    let schema = TABLE.to_arrow_with_system();
    decode::json(rows, &schema, &Options::default())
        .unwrap()
        .batch
});

/// What must hold of anything that is decoded.
pub fn check(decoded: &Decoded) {
    assert_eq!(decoded.batch.schema(), *SCHEMA);
    let numbers: Vec<u64> = decoded.numbers.iter().cloned().flatten().collect();
    assert_eq!(numbers.len(), decoded.batch.num_rows());
    assert!(numbers.is_sorted_by(|one, next| one < next));
    assert!(
        decoded
            .rejected
            .iter()
            .all(|row| numbers.binary_search(&row.row).is_err())
    );
    for column in decoded.batch.columns() {
        column.to_data().validate_full().unwrap();
    }
}

/// `valid` with some bytes overwritten: `edits` gives two bytes of place, then the new byte.
/// Random bytes would rarely get past a binary format's first check.
pub fn damaged(valid: &[u8], edits: &[u8]) -> Vec<u8> {
    let mut bytes = valid.to_vec();
    for &[low, high, byte] in edits.as_chunks().0 {
        bytes[usize::from(u16::from_le_bytes([low, high])) % valid.len()] = byte;
    }
    bytes
}
