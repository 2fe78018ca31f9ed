//! Tells a field that a row leaves out from one that it gives as null. An import treats them
//! alike, but a command that changes stored rows must not.

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};

use super::{Parser, TextReader};
use crate::{DecodeError, Decoded, MAX_DECODED_BYTES};

impl TextReader<'_> {
    /// The names of the file's columns, each with the schema's column that it goes to. `None` for
    /// JSON, where each row names its own.
    pub fn header(&self) -> Option<Vec<(String, Option<usize>)>> {
        match &self.parser {
            Parser::Json(..) => None,
            Parser::Delimited(parser) => Some(parser.header()),
        }
    }

    /// As [`next_batch`](Self::next_batch), and for each column, which of the rows give it.
    pub fn next_batch_with_fields(
        &mut self,
        count: usize,
        bytes: usize,
    ) -> Result<Option<(Decoded, Vec<BooleanBuffer>)>, DecodeError> {
        let Parser::Json(framing, parser) = &mut self.parser else {
            let header = self.header().unwrap_or_default();
            return Ok(self.next_batch(count, bytes)?.map(|decoded| {
                let fields = decoded.fields_of_header(&header);
                (decoded, fields)
            }));
        };
        let rows = &mut self.rows;
        let mut given = Vec::from_iter(rows.columns.iter().map(|_| BooleanBufferBuilder::new(0)));
        let mut more = true;
        while more
            && rows.kept() < count.max(1)
            && rows.weight() < bytes.clamp(1, MAX_DECODED_BYTES)
        {
            let before = rows.kept();
            more = framing.read_row(&mut self.window, parser, rows)?;
            if rows.kept() > before {
                // A column that the row leaves out stays short until it is padded.
                for (given, column) in given.iter_mut().zip(&rows.columns) {
                    given.append(column.len() > before);
                }
            }
        }
        let given = given.iter_mut().map(BooleanBufferBuilder::finish).collect();
        Ok((rows.weight() > 0).then(|| (self.parser.finish(rows), given)))
    }
}

impl Decoded {
    /// For each column, which rows give it, where a [header](TextReader::header) speaks for all.
    pub fn fields_of_header(&self, header: &[(String, Option<usize>)]) -> Vec<BooleanBuffer> {
        let rows = self.batch.num_rows();
        let mut fields = vec![BooleanBuffer::new_unset(rows); self.batch.num_columns()];
        for column in header.iter().filter_map(|(_, column)| *column) {
            fields[column] = BooleanBuffer::new_set(rows);
        }
        fields
    }
}
