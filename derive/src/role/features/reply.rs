//! Encodes an answer's rows as they are computed.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, Schema, SchemaRef};
use headrace_table::Column;

use super::json::JsonRows;
use super::question::Encoding;

pub(super) enum Reply {
    Json(JsonRows),
    Arrow(SchemaRef, Box<StreamWriter<Vec<u8>>>),
}

impl Reply {
    pub fn new(encoding: Encoding, columns: &[Column]) -> Result<Self, ArrowError> {
        if encoding == Encoding::Json {
            return Ok(Self::Json(JsonRows::new(columns)));
        }
        let schema = Schema::new(Vec::from_iter(columns.iter().map(Column::to_arrow)));
        let writer = StreamWriter::try_new(Vec::new(), &schema)?;
        Ok(Self::Arrow(Arc::new(schema), Box::new(writer)))
    }

    /// The bytes so far.
    pub fn len(&self) -> usize {
        match self {
            Self::Json(rows) => rows.len(),
            Self::Arrow(_, writer) => writer.get_ref().len(),
        }
    }

    /// `arrays` are plain, one for each column.
    pub fn add(&mut self, arrays: Vec<ArrayRef>) -> Result<(), ArrowError> {
        match self {
            Self::Json(rows) => rows.add(&arrays),
            Self::Arrow(schema, writer) => {
                writer.write(&RecordBatch::try_new(schema.clone(), arrays)?)?
            }
        }
        Ok(())
    }

    pub fn finish(self, left_out: &[String], unknown: &[String]) -> Result<Vec<u8>, ArrowError> {
        match self {
            Self::Json(rows) => {
                Ok(rows.finish(&[("left_out", left_out), ("unknown_fields", unknown)]))
            }
            Self::Arrow(_, writer) => writer.into_inner(),
        }
    }
}
