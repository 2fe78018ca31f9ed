//! The rows that the fuzz targets start from.

use std::sync::LazyLock;

use arrow_array::RecordBatch;
pub use headrace_formats_fuzz::{SCHEMA, damaged};
use headrace_formats_fuzz::{columns, rows};
use headrace_table::Schema;

/// A few rows as a job sees them, system columns included.
pub static ROWS: LazyLock<RecordBatch> =
    LazyLock::new(|| rows(&Schema::from_columns(columns()).to_arrow_with_system()));
