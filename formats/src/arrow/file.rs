//! Reads an Arrow IPC file (Feather 2), or an IPC stream that was saved as a file.
//!
//! `arrow-ipc`'s own readers allocate whatever a message declares, so the messages are found,
//! measured and decompressed here, and only then handed to it.

use std::collections::HashMap;
use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::Buffer;
use arrow_ipc::reader::{read_dictionary, read_record_batch};
use arrow_ipc::{self as ipc, CompressionType};
use arrow_schema::SchemaRef;

use super::ipc::check_batch;
use crate::error::TooLarge;
use crate::limits::MAX_DICTIONARY_DELTAS;
use crate::meter::{Room, ask};
use crate::{DecodeError, MAX_REQUEST_BYTES};

/// The most that one batch and the dictionaries take together, once decompressed.
const MAX_BATCH_BYTES: u64 = 1 << 30;
const SIGNATURE: &[u8] = b"ARROW1";

/// Gives a reader of the file from an offset on.
type ReaderAt = Box<dyn Fn(u64) -> Box<dyn Read> + Send>;

pub struct ArrowFile {
    bytes: Bytes,
    schema: SchemaRef,
    /// Where the messages start that are yet to be read, the next one last.
    starts: Vec<u64>,
    messages: usize,
    dictionaries: HashMap<i64, ArrayRef>,
    dictionary_bytes: HashMap<i64, u64>,
    deltas: usize,
    bytes_decoded: u64,
}

struct Bytes {
    reader_at: ReaderAt,
    length: u64,
}

impl ArrowFile {
    /// Finds all the messages, and so fails if the file is cut short.
    pub fn open(reader_at: ReaderAt, length: u64) -> Result<Self, DecodeError> {
        let bytes = Bytes { reader_at, length };
        let (schema, mut starts) = contained(|| match bytes.at(0, 6)? == SIGNATURE {
            true => bytes.read_footer(),
            false => bytes.walk_stream(),
        })?;
        starts.reverse();
        Ok(Self {
            bytes,
            schema,
            messages: starts.len(),
            starts,
            dictionaries: HashMap::new(),
            dictionary_bytes: HashMap::new(),
            deltas: 0,
            bytes_decoded: 0,
        })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// From 0 to 1.
    pub fn share_read(&self) -> f64 {
        1.0 - self.starts.len() as f64 / self.messages.max(1) as f64
    }

    /// What the messages so far have taken, once decompressed.
    pub fn bytes_decoded(&self) -> u64 {
        self.bytes_decoded
    }

    /// The next batch, as the file has it. `room` is asked before its memory is taken.
    pub fn next_batch(&mut self, room: Room) -> Result<Option<RecordBatch>, DecodeError> {
        while let Some(start) = self.starts.pop() {
            if let Some(batch) = contained(|| self.read_message(start, room))? {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    /// `None` for a dictionary, which is kept.
    fn read_message(&mut self, start: u64, room: Room) -> Result<Option<RecordBatch>, DecodeError> {
        let (header, body_start) = self.bytes.header_at(start)?;
        let message = ipc::root_as_message(&header).map_err(|_| damaged("a header"))?;
        let dictionary = message.header_as_dictionary_batch();
        let batch = message
            .header_as_record_batch()
            .or_else(|| dictionary?.data());
        let batch = batch.ok_or_else(|| damaged("a message is not a batch"))?;
        check_batch(batch, message.bodyLength())?;
        let held: u64 = self.dictionary_bytes.values().sum();
        let mut check_size = |bytes: u64| match held.saturating_add(bytes) {
            all @ ..=MAX_BATCH_BYTES => ask(room, all as usize),
            _ => Err(DecodeError::TooLarge(format!(
                "a record batch takes more than the limit of {} GiB; write it in smaller batches",
                MAX_BATCH_BYTES >> 30
            ))),
        };
        check_size(message.bodyLength() as u64)?;
        let body = self.bytes.at(body_start, message.bodyLength() as u64)?;
        let (body, buffers) = decompress(batch, body, check_size)?;
        self.bytes_decoded += (header.len() + body.len()) as u64;
        let header = plain_header(batch, &buffers, dictionary);
        let plain = flatbuffers::root::<ipc::DictionaryBatch>(&header).map_err(damaged)?;
        let version = message.version();
        if dictionary.is_none() {
            let (batch, schema) = (plain.data().expect("it was given"), self.schema.clone());
            let batch = read_record_batch(&body, batch, schema, &self.dictionaries, None, &version);
            return batch.map(Some).map_err(damaged);
        }
        self.deltas += usize::from(plain.isDelta());
        if self.deltas > MAX_DICTIONARY_DELTAS {
            return Err(TooLarge::DictionaryDeltas.into());
        }
        let bytes = self.dictionary_bytes.entry(plain.id()).or_default();
        *bytes = body.len() as u64 + if plain.isDelta() { *bytes } else { 0 };
        let read = read_dictionary(&body, plain, &self.schema, &mut self.dictionaries, &version);
        read.map(|()| None).map_err(damaged)
    }
}

impl Bytes {
    fn at(&self, start: u64, length: u64) -> Result<Vec<u8>, DecodeError> {
        if length > self.length.saturating_sub(start) {
            return Err(cut_short());
        }
        let mut bytes = vec![0; length as usize];
        (self.reader_at)(start).read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn number_at(&self, start: u64) -> Result<u32, DecodeError> {
        let bytes = self.at(start, 4)?;
        Ok(u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]))
    }

    /// A message's header, which is empty at the end of a stream, and where its body starts.
    fn header_at(&self, mut start: u64) -> Result<(Vec<u8>, u64), DecodeError> {
        if self.number_at(start)? == u32::MAX {
            start += 4;
        }
        let length = u64::from(self.number_at(start)?);
        if length > MAX_REQUEST_BYTES as u64 {
            return Err(damaged("a header is impossibly long"));
        }
        Ok((self.at(start + 4, length)?, start + 4 + length))
    }

    /// Polars writes no valid stream between a file's signatures, so the footer is the only guide.
    fn read_footer(&self) -> Result<(SchemaRef, Vec<u64>), DecodeError> {
        let end = self.length.checked_sub(10).ok_or_else(cut_short)?;
        if self.at(end + 4, 6)? != SIGNATURE {
            return Err(cut_short());
        }
        let length = u64::from(self.number_at(end)?);
        let start = end
            .checked_sub(length)
            .filter(|_| length <= MAX_REQUEST_BYTES as u64);
        let footer = self.at(start.ok_or_else(|| damaged("its footer"))?, length)?;
        let footer = ipc::root_as_footer(&footer).map_err(|_| damaged("its footer"))?;
        let blocks = footer
            .dictionaries()
            .into_iter()
            .chain(footer.recordBatches());
        let starts = blocks.flatten().map(|block| block.offset() as u64);
        Ok((schema_of(footer.schema())?, starts.collect()))
    }

    fn walk_stream(&self) -> Result<(SchemaRef, Vec<u64>), DecodeError> {
        let (mut schema, mut starts, mut start) = (None, Vec::new(), 0);
        while start < self.length {
            let (header, body_start) = self.header_at(start)?;
            if header.is_empty() && body_start < self.length {
                return Err(damaged("more follows the end of its stream"));
            } else if header.is_empty() {
                break;
            }
            let message = ipc::root_as_message(&header).map_err(|_| damaged("a header"))?;
            match schema {
                None => schema = Some(schema_of(message.header_as_schema())?),
                Some(_) => starts.push(start),
            }
            start = body_start.saturating_add(message.bodyLength() as u64);
        }
        match schema {
            Some(schema) if start <= self.length => Ok((schema, starts)),
            _ => Err(cut_short()),
        }
    }
}

fn schema_of(schema: Option<ipc::Schema>) -> Result<SchemaRef, DecodeError> {
    let schema = schema.ok_or_else(|| damaged("it has no schema"))?;
    if !schema.endianness().equals_to_target_endianness() {
        return Err(damaged("its byte order is another machine's"));
    }
    let schema = ipc::convert::try_fb_to_schema(schema).map_err(|error| {
        DecodeError::Malformed(format!(
            "it is Arrow IPC with a type that cannot be read ({error}); cast or drop that column"
        ))
    });
    schema.map(Arc::new)
}

/// A batch's body with no compression, and where its buffers lie in that.
fn decompress(
    batch: ipc::RecordBatch,
    body: Vec<u8>,
    mut check_size: impl FnMut(u64) -> Result<(), DecodeError>,
) -> Result<(Buffer, Vec<ipc::Buffer>), DecodeError> {
    const ALIGNMENT: usize = 16;
    let mut buffers = Vec::from_iter(batch.buffers().into_iter().flatten().copied());
    let Some(compression) = batch.compression() else {
        return Ok((body.into(), buffers));
    };
    let mut plain = Vec::new();
    for buffer in &mut buffers {
        // A buffer opens with its full length, or with -1 if it is not compressed after all.
        let stored = &body[buffer.offset() as usize..][..buffer.length() as usize];
        let (length, stored) = stored.split_first_chunk().unwrap_or((&[0xff; 8], &[]));
        let (length, source): (u64, Box<dyn Read>) = match i64::from_le_bytes(*length) {
            -1 => (stored.len() as u64, Box::new(stored)),
            length if compression.codec() == CompressionType::ZSTD => {
                (length as u64, Box::new(zstd::Decoder::with_buffer(stored)?))
            }
            length => (
                length as u64,
                Box::new(lz4_flex::frame::FrameDecoder::new(stored)),
            ),
        };
        check_size(length.saturating_add(plain.len() as u64))?;
        *buffer = ipc::Buffer::new(plain.len() as i64, length as i64);
        if io::copy(&mut source.take(length), &mut plain).map_err(damaged)? < length {
            return Err(damaged("a buffer decompresses to less than it declares"));
        }
        plain.resize(plain.len().next_multiple_of(ALIGNMENT), 0);
    }
    Ok((plain.into(), buffers))
}

/// The header of `batch` with other buffers and no compression. It is a dictionary's header in any
/// case, since that holds a batch's.
fn plain_header(
    batch: ipc::RecordBatch,
    buffers: &[ipc::Buffer],
    dictionary: Option<ipc::DictionaryBatch>,
) -> Vec<u8> {
    let mut builder = flatbuffers::FlatBufferBuilder::new();
    let nodes = Vec::from_iter(batch.nodes().into_iter().flatten().copied());
    let counts = Vec::from_iter(batch.variadicBufferCounts().into_iter().flatten());
    let batch = ipc::RecordBatchArgs {
        length: batch.length(),
        nodes: Some(builder.create_vector(&nodes)),
        buffers: Some(builder.create_vector(buffers)),
        compression: None,
        variadicBufferCounts: Some(builder.create_vector(&counts)),
    };
    let header = ipc::DictionaryBatchArgs {
        id: dictionary.map_or(0, |dictionary| dictionary.id()),
        data: Some(ipc::RecordBatch::create(&mut builder, &batch)),
        isDelta: dictionary.is_some_and(|dictionary| dictionary.isDelta()),
    };
    let header = ipc::DictionaryBatch::create(&mut builder, &header);
    builder.finish_minimal(header);
    builder.finished_data().to_vec()
}

/// `arrow-ipc` panics on some kinds of damage.
fn contained<T>(read: impl FnOnce() -> Result<T, DecodeError>) -> Result<T, DecodeError> {
    catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err(damaged("its arrays do not match its schema")))
}

fn damaged(cause: impl std::fmt::Display) -> DecodeError {
    DecodeError::Malformed(format!(
        "it is damaged Arrow IPC ({cause}); copy or export it again"
    ))
}

fn cut_short() -> DecodeError {
    DecodeError::cut_short("it is Arrow IPC with no proper end")
}
