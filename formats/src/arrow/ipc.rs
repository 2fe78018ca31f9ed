//! Decodes an Arrow IPC stream from a producer that is not trusted.
//!
//! `arrow-ipc` validates arrays, but believes the lengths that a message declares. They are checked
//! here first, so that a forged one cannot make it allocate or index out of bounds.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_schema::{Fields, SchemaRef};
use bytes::Bytes;

use super::conform::{ARRAY_BYTES, Conformer};
use crate::error::{Malformed, TooLarge};
use crate::limits::{MAX_DICTIONARY_DELTAS, MAX_REQUEST_REJECTS};
use crate::{
    DecodeError, Decoded, Layout, MAX_DECODED_BYTES, MAX_REQUEST_BYTES, Meter, Options, Room,
};

/// Decodes all the batches of a stream into one, as [`conform`](super::conform()) does each.
pub fn arrow_ipc(bytes: Bytes, schema: &SchemaRef) -> Result<Decoded, DecodeError> {
    arrow_ipc_within(bytes, schema, Layout::Plain, &mut |_| true)
}

/// As [`arrow_ipc`], asking `room` for memory before it is taken.
pub fn arrow_ipc_within(
    bytes: Bytes,
    schema: &SchemaRef,
    layout: Layout,
    room: Room,
) -> Result<Decoded, DecodeError> {
    if bytes.len() > MAX_REQUEST_BYTES {
        return Err(TooLarge::Request.into());
    }
    check_lengths(&bytes)?;
    let meter = Meter::new(MAX_DECODED_BYTES, room);
    let decode = || decode_stream(bytes.into(), schema, layout, meter);
    catch_unwind(AssertUnwindSafe(decode))
        .unwrap_or_else(|_| Err(invalid("its arrays do not match its schema")))
}

fn invalid(cause: impl std::fmt::Display) -> DecodeError {
    let problem = cause.to_string();
    Malformed::ArrowStream { problem }.into()
}

fn decode_stream(
    mut stream: Buffer,
    schema: &SchemaRef,
    layout: Layout,
    mut meter: Meter,
) -> Result<Decoded, DecodeError> {
    let plan = |input: &Fields| Conformer::new(input, schema, &Options::default());
    let mut decoder = StreamDecoder::new();
    let (mut conformer, mut parts) = (None, Vec::<Decoded>::new());
    let (mut first_row, mut rejects, mut unknown_fields) = (0, 0, BTreeMap::new());
    while let Some(batch) = decoder.decode(&mut stream).map_err(invalid)? {
        let conformer = match &mut conformer {
            Some(conformer) => conformer,
            none => none.insert(plan(batch.schema_ref().fields())?),
        };
        meter.count_input(ARRAY_BYTES * schema.fields().len())?;
        let mut part = (conformer.conform(&batch, &mut meter)?).numbered_from(first_row);
        // Counted here, or each of many small parts would hold all the names.
        for (name, count) in std::mem::take(&mut part.unknown_fields) {
            *unknown_fields.entry(name).or_default() += count;
        }
        first_row += batch.num_rows() as u64;
        rejects += part.rejected.len();
        parts.push(part);
        if rejects > MAX_REQUEST_REJECTS {
            let first = parts.iter().find_map(|part| part.rejected.first());
            let first = first.expect("there are rejects").clone();
            return Err(Malformed::TooManyRejects { first }.into());
        }
    }
    decoder.finish().map_err(invalid)?;
    if decoder.schema().is_none() {
        return Err(invalid("it has no schema"));
    }
    let conformer = conformer.map_or_else(|| plan(&Fields::empty()), Ok)?;
    Ok(Decoded {
        unknown_fields,
        ..conformer.complete(parts, layout)?
    })
}

/// Walks the stream's messages without decoding their bodies.
fn check_lengths(mut rest: &[u8]) -> Result<(), DecodeError> {
    let cut_short = || invalid("it is cut short");
    if rest.starts_with(b"ARROW1") {
        return Err(invalid("it is in the file format"));
    }
    let mut deltas = 0;
    while !rest.is_empty() {
        rest = rest.strip_prefix(&[0xff; 4]).unwrap_or(rest);
        let (length, after) = rest.split_first_chunk().ok_or_else(cut_short)?;
        let length = u32::from_le_bytes(*length) as usize;
        if length == 0 {
            break;
        }
        let (header, after) = after.split_at_checked(length).ok_or_else(cut_short)?;
        let message =
            arrow_ipc::root_as_message(header).map_err(|_| invalid("a header is damaged"))?;
        let body = usize::try_from(message.bodyLength()).map_err(|_| cut_short())?;
        rest = after.get(body..).ok_or_else(cut_short)?;
        let dictionary = message.header_as_dictionary_batch();
        deltas += usize::from(dictionary.is_some_and(|batch| batch.isDelta()));
        if deltas > MAX_DICTIONARY_DELTAS {
            return Err(TooLarge::DictionaryDeltas.into());
        }
        let dictionary = dictionary.and_then(|batch| batch.data());
        if let Some(batch) = message.header_as_record_batch().or(dictionary) {
            if batch.compression().is_some() {
                return Err(Malformed::CompressedArrowBuffers.into());
            }
            check_batch(batch, message.bodyLength())?;
        }
    }
    Ok(())
}

pub(super) fn check_batch(batch: arrow_ipc::RecordBatch, body: i64) -> Result<(), DecodeError> {
    // Buffers that overlap could be copied many times over.
    let mut unused = body;
    for buffer in batch.buffers().into_iter().flatten() {
        let (offset, length) = (buffer.offset(), buffer.length());
        if !(0..=unused).contains(&length) || !(0..=body - length).contains(&offset) {
            return Err(invalid("a buffer lies outside its message"));
        }
        unused -= length;
    }
    // An array of nulls has a length and no bytes.
    let nodes = batch.nodes().into_iter().flatten();
    for (length, nulls) in nodes
        .map(|node| (node.length(), node.null_count()))
        .chain([(batch.length(), 0)])
    {
        if !(0..=length).contains(&nulls) {
            return Err(invalid("an array's length is impossible"));
        } else if length > MAX_REQUEST_BYTES as i64 {
            return Err(TooLarge::OnceDecoded.into());
        }
    }
    let mut counts = batch.variadicBufferCounts().into_iter().flatten();
    let buffers = batch.buffers().map_or(0, |buffers| buffers.len() as i64);
    if counts.any(|count| !(0..=buffers).contains(&count)) {
        return Err(invalid("it counts buffers that it does not have"));
    }
    Ok(())
}
