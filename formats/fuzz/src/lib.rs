//! The table and the rows that the fuzz targets start from.

use std::sync::{Arc, LazyLock};

use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema, SchemaRef};
use headrace_formats::{self as formats, ColumnType, Decoded, Options};

/// A column of every kind.
pub fn columns() -> [(String, ColumnType); 7] {
    let columns = [
        ("a", "int32"),
        ("b", "string"),
        ("c", "list<float32>"),
        ("d", "timestamp"),
        ("e", "bool"),
        ("f.g", "list<string>"),
        ("f.h", "list<uint64>"),
    ];
    columns.map(|(name, ty)| (name.into(), ty.parse().unwrap()))
}

pub static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let fields = columns().map(|(name, ty)| Field::new(name, ty.to_arrow(), true));
    Arc::new(Schema::new(fields.to_vec()))
});

/// A few rows of [`columns`] and `_position`, decoded to `schema`.
pub fn rows(schema: &SchemaRef) -> RecordBatch {
    let rows = br#"{"_position": 0, "a": -2147483648, "b": "x", "c": [0.5], "d": 0, "e": true}
        {"_position": 1, "a": 0, "b": "", "f": [{"g": "y", "h": 1}, {}]}
        {"_position": 2, "a": null}"#;
    formats::json(rows, schema, &Options::default())
        .unwrap()
        .batch
}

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
