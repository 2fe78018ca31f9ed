//! Reads an Avro container file: a header with the schema, then blocks of rows.
//!
//! The library's reader is not used. It takes a file that ends within a block's count for a whole
//! one, and gives a map's entries in a random order.

use std::io::{self, BufRead, BufReader, Read};

use apache_avro::Codec;
use arrow_array::RecordBatch;
use arrow_schema::Fields;

use super::columns::Columns;
use super::datum::{Datum, Fault, zigzag};
use super::schema::AvroSchema;
use crate::decode::{DecodeError, MAX_DECODED_BYTES, Room};

/// Most writers end a block at 64 KiB or so, but Polars makes one of a whole frame.
const MAX_BLOCK_BYTES: u64 = MAX_DECODED_BYTES as u64;
const MAX_HEADER_BYTES: u64 = 16 << 20;

pub(crate) struct AvroFile<R> {
    blocks: Blocks<R>,
    schema: AvroSchema,
    columns: Columns,
    /// The block being read, how much of it is read, and how many rows are left in it.
    block: Vec<u8>,
    at: usize,
    rows_left: u64,
    rows_read: u64,
    bytes_decoded: u64,
}

impl<R: Read> AvroFile<R> {
    pub fn open(source: R) -> Result<Self, DecodeError> {
        let (blocks, schema) = Blocks::open(source)?;
        let unusable = |why: String| {
            DecodeError::Malformed(format!("it is Avro, and its schema cannot be used: {why}"))
        };
        let schema = AvroSchema::parse(&schema, &[]).map_err(unusable)?;
        Ok(Self {
            blocks,
            columns: Columns::of(&schema).map_err(unusable)?,
            schema,
            block: Vec::new(),
            at: 0,
            rows_left: 0,
            rows_read: 0,
            bytes_decoded: 0,
        })
    }

    /// Checks that the file is a run of whole blocks, without decompressing them.
    pub fn check(source: R) -> Result<(), DecodeError> {
        let (mut blocks, _) = Blocks::open(source)?;
        while let Some((_, length)) = blocks.next_counts()? {
            blocks.copy_block(length, &mut io::sink())?;
        }
        Ok(())
    }

    pub fn fields(&self) -> Fields {
        self.columns.fields()
    }

    /// Leaves all but these top-level fields out of the batches. They must ascend.
    pub fn project(&mut self, roots: &[usize]) {
        self.columns.project(&self.schema, roots);
    }

    /// Roughly what the rows so far have taken, with the fields that were left out.
    pub fn bytes_decoded(&self) -> u64 {
        self.bytes_decoded
    }

    /// At most `rows` rows, in about `bytes` of memory. `room` is asked before a block is read.
    pub fn next_batch(
        &mut self,
        rows: usize,
        bytes: usize,
        room: Room,
    ) -> Result<Option<RecordBatch>, DecodeError> {
        let (mut count, full) = (0, self.bytes_decoded + bytes as u64);
        while count < rows && self.bytes_decoded < full && self.reach_a_row(room)? {
            let mut datum = Datum::new(&self.block[self.at..], &self.schema);
            self.rows_read += 1;
            self.columns.read(&mut datum).map_err(|fault| match fault {
                Fault::TooLarge => {
                    DecodeError::TooLarge(format!("row {}: {fault}", self.rows_read))
                }
                _ => damaged(format!("row {}: {fault}", self.rows_read)),
            })?;
            self.bytes_decoded += datum.weight() as u64;
            self.at = self.block.len() - datum.bytes_left();
            (count, self.rows_left) = (count + 1, self.rows_left - 1);
        }
        let batch = (count > 0).then(|| self.columns.finish(count));
        batch.transpose().map_err(damaged)
    }

    /// Returns false at the end of the file.
    fn reach_a_row(&mut self, room: Room) -> Result<bool, DecodeError> {
        while self.rows_left == 0 {
            if self.at < self.block.len() {
                return Err(damaged("a block holds more than its rows"));
            }
            let Some((rows, length)) = self.blocks.next_counts()? else {
                return Ok(false);
            };
            self.block = self.blocks.read_block(length, room)?;
            (self.at, self.rows_left) = (0, rows);
        }
        Ok(true)
    }
}

struct Blocks<R> {
    source: BufReader<R>,
    codec: String,
    /// The 16 bytes that follow the header and every block.
    marker: [u8; 16],
}

impl<R: Read> Blocks<R> {
    /// Reads the header, and returns the schema's text too.
    fn open(source: R) -> Result<(Self, String), DecodeError> {
        let mut source = BufReader::with_capacity(64 << 10, source);
        let (mut schema, mut codec) = (None, "null".to_owned());
        let mut header = source.by_ref().take(MAX_HEADER_BYTES);
        copy(&mut header, "Obj\u{1}".len() as u64, &mut io::sink())?;
        while let count @ (..=-1 | 1..) = long(&mut header)? {
            // A negative count is followed by the entries' size.
            if count < 0 {
                long(&mut header)?;
            }
            for _ in 0..count.unsigned_abs() {
                match (text(&mut header)?.as_str(), text(&mut header)?) {
                    ("avro.schema", value) => schema = Some(value),
                    ("avro.codec", value) => codec = value,
                    _ => {}
                }
            }
        }
        let mut marker = [0; 16];
        copy(&mut source, 16, &mut &mut marker[..])?;
        let blocks = Self {
            source,
            codec,
            marker,
        };
        Ok((blocks, schema.ok_or_else(|| damaged("it has no schema"))?))
    }

    /// The next block's rows and stored bytes, or `None` at the end.
    fn next_counts(&mut self) -> Result<Option<(u64, u64)>, DecodeError> {
        if self.source.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let (rows, length) = (size(&mut self.source)?, size(&mut self.source)?);
        if length > MAX_BLOCK_BYTES {
            return Err(too_large());
        }
        Ok(Some((rows, length)))
    }

    fn copy_block(&mut self, length: u64, to: &mut impl io::Write) -> Result<(), DecodeError> {
        let mut marker = [0; 16];
        copy(&mut self.source, length, to)?;
        copy(&mut self.source, 16, &mut &mut marker[..])?;
        (marker == self.marker)
            .then_some(())
            .ok_or_else(|| damaged("a block has the wrong marker"))
    }

    fn read_block(&mut self, length: u64, room: Room) -> Result<Vec<u8>, DecodeError> {
        let mut check_size = |bytes: usize| match bytes as u64 <= MAX_BLOCK_BYTES && room(bytes) {
            true => Ok(()),
            false => Err(too_large()),
        };
        let mut stored = Vec::new();
        check_size(length as usize)?;
        self.copy_block(length, &mut stored)?;
        let mut stream: Box<dyn Read> = match self.codec.as_str() {
            "null" => return Ok(stored),
            "snappy" => return unsnap(&stored, check_size),
            "deflate" => Box::new(flate2::bufread::DeflateDecoder::new(&stored[..])),
            "zstandard" => Box::new(zstd::Decoder::with_buffer(&stored[..])?),
            // The library stops at 16 MiB, but only writers of small blocks offer its other codecs.
            name => {
                let codec = name.parse::<Codec>().map_err(|_| {
                    DecodeError::Malformed(format!(
                        "it is Avro under the codec {name:?}; write it with deflate, snappy, \
                         zstandard, bzip2 or xz"
                    ))
                })?;
                return codec
                    .decompress(&mut stored)
                    .map(|()| stored)
                    .map_err(damaged);
            }
        };
        let mut block = Vec::new();
        while stream
            .by_ref()
            .take(1 << 20)
            .read_to_end(&mut block)
            .map_err(damaged)?
            > 0
        {
            check_size(block.len())?;
        }
        Ok(block)
    }
}

/// Avro follows each Snappy block with the checksum of what it stands for.
fn unsnap(
    stored: &[u8],
    check_size: impl FnOnce(usize) -> Result<(), DecodeError>,
) -> Result<Vec<u8>, DecodeError> {
    let (stored, checksum) = stored
        .split_last_chunk()
        .ok_or_else(|| damaged("an empty block"))?;
    check_size(snap::raw::decompress_len(stored).map_err(damaged)?)?;
    let block = snap::raw::Decoder::new()
        .decompress_vec(stored)
        .map_err(damaged)?;
    match crc_fast::crc32_iso_hdlc(&block).to_be_bytes() == *checksum {
        true => Ok(block),
        false => Err(damaged("a block fails its checksum")),
    }
}

fn copy(from: &mut impl Read, length: u64, to: &mut impl io::Write) -> Result<(), DecodeError> {
    match io::copy(&mut from.take(length), to)? == length {
        true => Ok(()),
        false => Err(DecodeError::cut_short(
            "it is Avro that ends within a block or its header",
        )),
    }
}

fn long(source: &mut impl Read) -> Result<i64, DecodeError> {
    let mut byte = [0];
    let next_byte = || copy(source, 1, &mut &mut byte[..]).map(|()| byte[0]);
    zigzag(next_byte)?.ok_or_else(|| damaged(Fault::Number))
}

fn size(source: &mut impl Read) -> Result<u64, DecodeError> {
    long(source)?.try_into().map_err(|_| damaged(Fault::Number))
}

fn text(source: &mut impl Read) -> Result<String, DecodeError> {
    let (length, mut bytes) = (size(source)?, Vec::new());
    copy(source, length, &mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn too_large() -> DecodeError {
    DecodeError::TooLarge(format!(
        "an Avro block takes more than the limit of {} MiB; write it in smaller blocks",
        MAX_BLOCK_BYTES >> 20
    ))
}

fn damaged(cause: impl std::fmt::Display) -> DecodeError {
    DecodeError::Malformed(format!(
        "it is damaged Avro ({cause}); copy or export it again"
    ))
}
