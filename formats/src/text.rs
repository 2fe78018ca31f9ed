//! Decodes text: a request's body all at once, or a file a batch at a time.

mod fields;
mod header;

use std::io::{self, Read};

use arrow_schema::SchemaRef;
use serde::{Deserialize, Serialize};

use crate::compression::Compression;
use crate::delimited::{self, Dialect};
use crate::error::{Malformed, TooLarge};
use crate::excerpt::some_of;
use crate::fault::{Cause, Fault};
use crate::json::{self, Framing};
use crate::limits::MAX_REQUEST_REJECTS;
use crate::meter::{Room, ask};
use crate::rows::Rows;
use crate::sparse::{Layout, SHORTEST_SAVING_RUN};
use crate::value::Spelling;
use crate::window::Window;
use crate::{
    DecodeError, Decoded, FileFormat, MAX_DECODED_BYTES, MAX_REQUEST_BYTES, MAX_ROW_BYTES, Options,
    ReadOptions,
};

/// Measuring the rows' memory visits every column, so it is done only when their estimated size
/// ([`Rows::weight`]) has grown by this much.
const MEASURE_EVERY_BYTES: usize = 256 << 10;
/// Once the rows take more than this, and more than the request's text, even short gaps of nulls
/// are run-end encoded. That is slower, but saves memory.
const THRIFTY_FROM_BYTES: usize = 8 << 20;

/// Decodes a request of JSON Lines or a JSON array, plain or under gzip or zstd.
///
/// ```
/// use std::sync::Arc;
/// use arrow_schema::{DataType, Field, Schema};
/// use headrace_formats::{DecodeError, Options, json};
///
/// let schema = Arc::new(Schema::new(vec![Field::new("clicks", DataType::Int32, true)]));
/// let body = b"{\"clicks\": 2}\n{\"clicks\": 2.5}\n{\"Clicks\": \"3\"}\n";
/// let decoded = json(body, &schema, &Options::default())?;
/// assert_eq!(decoded.batch.num_rows(), 2);
/// assert_eq!(decoded.rejected[0].line, 2);
/// # Ok::<(), DecodeError>(())
/// ```
pub fn json(bytes: &[u8], schema: &SchemaRef, options: &Options) -> Result<Decoded, DecodeError> {
    json_within(bytes, schema, options, Layout::Plain, &mut |_| true)
}

/// As [`json`], asking `room` for memory as the rows grow.
pub fn json_within(
    bytes: &[u8],
    schema: &SchemaRef,
    options: &Options,
    layout: Layout,
    room: Room,
) -> Result<Decoded, DecodeError> {
    read_json(bytes, schema, options, layout, room, |_| {})
}

/// As [`json`], calling `given` with a good row's place in the batch and a column's, for each value
/// that the text gives, even a null. The batch alone cannot tell a null from a field left out.
pub fn json_noting(
    bytes: &[u8],
    schema: &SchemaRef,
    mut given: impl FnMut(usize, usize),
) -> Result<Decoded, DecodeError> {
    let mut noted = 0;
    let note = |rows: &Rows| {
        if rows.kept() > noted {
            // A column that the row leaves out stays short.
            let columns = rows.columns.iter().enumerate();
            let filled = columns.filter(|(_, column)| column.len() > noted);
            filled.for_each(|(column, _)| given(noted, column));
            noted += 1;
        }
    };
    let options = Options::default();
    read_json(bytes, schema, &options, Layout::Plain, &mut |_| true, note)
}

#[inline]
fn read_json(
    bytes: &[u8],
    schema: &SchemaRef,
    options: &Options,
    layout: Layout,
    room: Room,
    mut after_row: impl FnMut(&Rows),
) -> Result<Decoded, DecodeError> {
    // Decompress once without keeping the output, to refuse a compression bomb before it takes
    // memory.
    let compression = Compression::of(bytes);
    let length = match compression {
        Compression::None => bytes.len() as u64,
        _ => io::copy(
            &mut compression.undo(bytes)?.take(MAX_REQUEST_BYTES as u64 + 1),
            &mut io::sink(),
        )?,
    };
    if length > MAX_REQUEST_BYTES as u64 {
        return Err(TooLarge::Request.into());
    }
    // A reply cannot carry a note that Latin-1 was guessed, so a request's encoding is never
    // Latin-1 unless the options say so.
    let encoding = options.encoding.as_deref().unwrap_or("utf-8");
    let mut window = Window::new(compression.undo(bytes)?, Some(encoding))?;
    if let Some(format) = FileFormat::signed(window.ahead()?).map(FileFormat::name) {
        return Err(Malformed::NotJson { format }.into());
    }
    let mut framing = Framing::of(window.ahead()?);
    let mut parser = json::RowParser::new(schema);
    let mut rows = Rows::new(schema, Spelling::default().overridden_by(options))?;
    rows.shortest_run = layout.shortest_run();
    let mut measured_at = 0;
    while framing.read_row(&mut window, &mut parser, &mut rows)? {
        after_row(&rows);
        if rows.weight() > MAX_DECODED_BYTES {
            return Err(TooLarge::OnceDecoded.into());
        } else if rows.rejected().len() > MAX_REQUEST_REJECTS {
            let first = rows.rejected()[0].clone();
            return Err(Malformed::TooManyRejects { first }.into());
        } else if rows.weight() - measured_at >= MEASURE_EVERY_BYTES {
            measured_at = rows.weight();
            let held = rows.bytes();
            ask(room, held)?;
            if layout == Layout::Sparse && held > THRIFTY_FROM_BYTES.max(length as usize) {
                rows.shortest_run = SHORTEST_SAVING_RUN;
            }
        }
    }
    Ok(rows.finish(parser.take_unknown_fields()))
}

/// How an input writes its rows: all that is needed to read one of them again, on its own.
/// The default is JSON.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Form {
    dialect: Option<Dialect>,
    spelling: Spelling,
}

impl Form {
    /// The form of JSON whose values are spelled as `options` say.
    pub fn json(options: &Options) -> Self {
        Self::default().with(&options.into())
    }

    /// The same form, but for what `options` say of values and escapes.
    pub fn with(mut self, options: &ReadOptions) -> Self {
        if let (Some(dialect), Some(escape)) = (&mut self.dialect, options.escape) {
            dialect.escape = escape;
        }
        self.spelling = self.spelling.given(options);
        self
    }

    /// Whether it has none of what [`ReadOptions`] adds to [`Options`].
    pub fn is_basic(&self) -> bool {
        let has_escapes = self.dialect.iter().any(|dialect| !dialect.escape.is_none());
        !has_escapes && self.spelling.null.is_none() && self.spelling.float_ids.is_empty()
    }

    /// Decodes rejected rows again, each given as its number, line and text. Numbers must ascend.
    pub fn reread<'r>(
        &self,
        set_aside: impl IntoIterator<Item = (u64, u64, &'r [u8])>,
        schema: &SchemaRef,
        options: &Options,
    ) -> Result<Decoded, DecodeError> {
        self.reread_as(Layout::Plain, set_aside, schema, options)
    }

    /// As [`reread`](Self::reread), in the given layout.
    pub fn reread_as<'r>(
        &self,
        layout: Layout,
        set_aside: impl IntoIterator<Item = (u64, u64, &'r [u8])>,
        schema: &SchemaRef,
        options: &Options,
    ) -> Result<Decoded, DecodeError> {
        let mut rows = Rows::new(schema, self.spelling.clone().overridden_by(options))?;
        rows.shortest_run = layout.shortest_run();
        let mut parser = self.parser(schema, Framing::Lines)?;
        for (number, line, raw) in set_aside {
            rows.number = number;
            let outcome = match &mut parser {
                _ if raw.is_empty() || raw.len() > MAX_ROW_BYTES => {
                    Err(Fault::of_row(Cause::TooLong))
                }
                Parser::Json(_, parser) => parser.parse(raw, &mut rows),
                Parser::Delimited(parser) => parser.parse(raw, &mut rows),
            };
            rows.end(outcome, line, raw);
            if layout == Layout::Sparse && rows.weight() > THRIFTY_FROM_BYTES {
                rows.shortest_run = SHORTEST_SAVING_RUN;
            }
        }
        Ok(parser.finish(&mut rows))
    }

    fn parser(&self, schema: &SchemaRef, framing: Framing) -> Result<Parser, DecodeError> {
        Ok(match self.dialect.clone() {
            Some(dialect) => Parser::Delimited(delimited::RowParser::new(dialect, schema)?),
            None => Parser::Json(framing, json::RowParser::new(schema)),
        })
    }
}

enum Parser {
    Json(Framing, json::RowParser),
    Delimited(delimited::RowParser),
}

impl Parser {
    fn finish(&mut self, rows: &mut Rows) -> Decoded {
        rows.finish(match self {
            Self::Json(_, parser) => parser.take_unknown_fields(),
            Self::Delimited(parser) => parser.take_unknown_fields(),
        })
    }
}

/// Reads JSON or delimited text of any length in bounded memory. Its form is told from its content.
pub struct TextReader<'a> {
    window: Window<'a>,
    form: Form,
    parser: Parser,
    rows: Rows,
    has_header: bool,
    notes: Vec<String>,
}

impl<'a> TextReader<'a> {
    /// `source` must already be decompressed.
    pub fn new(
        source: impl Read + Send + 'a,
        schema: &SchemaRef,
        options: &Options,
    ) -> Result<Self, DecodeError> {
        Self::for_file(source, schema, &options.into())
    }

    /// As [`new`](Self::new), with all the options.
    pub fn for_file(
        source: impl Read + Send + 'a,
        schema: &SchemaRef,
        options: &ReadOptions,
    ) -> Result<Self, DecodeError> {
        let mut window = Window::new(Box::new(source), options.encoding.as_deref())?;
        let head = window.ahead()?;
        if json::is_json(head) {
            let form = Form::default().with(options);
            let parser = form.parser(schema, Framing::of(head))?;
            let rows = Rows::new(schema, form.spelling.clone())?;
            return Ok(Self {
                window,
                form,
                parser,
                rows,
                has_header: false,
                notes: Vec::new(),
            });
        }
        let detected = delimited::detect(head, schema, options)?;
        let form = Form {
            dialect: Some(detected.dialect),
            spelling: detected.spelling,
        };
        let parser = form.parser(schema, Framing::Lines)?;
        let mut rows = Rows::new(schema, form.spelling.clone())?;
        let (bytes, lines, numbers) = detected.preamble;
        window.advance(bytes, lines);
        rows.number = numbers;
        let mut notes = detected.notes;
        if let Parser::Delimited(parser) = &parser {
            notes.extend(absent_note(parser.absent_columns(), schema));
        }
        Ok(Self {
            window,
            form,
            parser,
            rows,
            has_header: numbers > 0,
            notes,
        })
    }

    pub fn form(&self) -> &Form {
        &self.form
    }

    /// What has been assumed about the text so far, where the user may want to know.
    pub fn notes(&self) -> Vec<String> {
        let latin1 = "read as Latin-1, since it is not UTF-8; --encoding overrides that";
        let latin1 = self.window.guessed_latin1().then(|| latin1.to_owned());
        self.notes.iter().cloned().chain(latin1).collect()
    }

    /// The next rows, or `None` at the end: at most `count` good ones, in about `bytes` of memory.
    pub fn next_batch(
        &mut self,
        count: usize,
        bytes: usize,
    ) -> Result<Option<Decoded>, DecodeError> {
        let (window, rows) = (&mut self.window, &mut self.rows);
        let (count, mut more) = (count.max(1), true);
        while more && rows.kept() < count && rows.weight() < bytes.clamp(1, MAX_DECODED_BYTES) {
            more = match &mut self.parser {
                Parser::Json(framing, parser) => framing.read_row(window, parser, rows)?,
                Parser::Delimited(parser) => parser.read_rows(window, rows, count - rows.kept())?,
            };
        }
        Ok((rows.weight() > 0).then(|| self.parser.finish(rows)))
    }
}

/// Says which columns a file leaves null.
pub fn absent_note(columns: &[usize], schema: &SchemaRef) -> Option<String> {
    let names = some_of(
        columns
            .iter()
            .map(|&column| schema.field(column).name().as_str()),
    );
    (!columns.is_empty())
        .then(|| format!("these columns are not in the file, and will be null: {names}"))
}
