//! A message's bytes: little-endian words, and arrays that each start at a multiple of 64 bytes.

use std::ops::Range;

use arrow_buffer::{ArrowNativeType, Buffer, ScalarBuffer, ToByteSlice};
use bytes::{BufMut, Bytes, BytesMut};

use crate::TransformError;

/// A cache line. On AMD, `memcpy` is several times slower when it shifts data by a few bytes.
pub const WIRE_ALIGNMENT: usize = 64;

const _: () = assert!(
    cfg!(target_endian = "little"),
    "arrays are sent as they lie in memory"
);

pub(in crate::output) fn damaged(reason: impl ToString) -> TransformError {
    TransformError::Wire(reason.to_string())
}

pub(in crate::output) struct Writer {
    parts: Vec<Bytes>,
    /// The length of `parts` together.
    ended: usize,
    copied: BytesMut,
    /// Smaller arrays are copied together.
    least_lent_bytes: usize,
}

impl Writer {
    pub fn new(likely_size: usize, least_lent_bytes: usize) -> Self {
        Self {
            parts: Vec::new(),
            ended: 0,
            copied: BytesMut::with_capacity(likely_size),
            least_lent_bytes,
        }
    }

    fn push(&mut self, part: Bytes) {
        self.ended += part.len();
        self.parts.extend((!part.is_empty()).then_some(part));
    }

    fn end_part(&mut self) {
        let copied = self.copied.split().freeze();
        self.push(copied);
    }

    fn align(&mut self) {
        let len = self.ended + self.copied.len();
        let padding = len.next_multiple_of(WIRE_ALIGNMENT) - len;
        self.copied.put_bytes(0, padding);
    }

    pub fn word(&mut self, word: u32) {
        self.copied.put_u32_le(word);
    }

    pub fn array<T: ArrowNativeType>(&mut self, values: &[T]) {
        self.align();
        self.copied.put_slice(values.to_byte_slice());
    }

    /// One array of the rows in `ranges`, which have `width` values each.
    pub fn rows<T: ArrowNativeType>(
        &mut self,
        values: &ScalarBuffer<T>,
        width: usize,
        ranges: &[Range<usize>],
    ) {
        self.align();
        for range in ranges {
            let part = values.slice(range.start * width, range.len() * width);
            let part = part.into_inner();
            if part.len() < self.least_lent_bytes {
                self.copied.put_slice(&part);
            } else {
                self.end_part();
                self.push(part.into());
            }
        }
    }

    /// Bytes, after their length.
    pub fn sized(&mut self, bytes: &[u8]) {
        self.array(&[bytes.len() as u64]);
        self.array(bytes);
    }

    pub fn finish(mut self) -> Vec<Bytes> {
        self.align();
        self.end_part();
        self.parts
    }
}

pub(in crate::output) struct Reader {
    message: Buffer,
    /// The bytes read so far.
    at: usize,
}

impl Reader {
    pub fn new(message: Bytes) -> Self {
        Self {
            message: message.into(),
            at: 0,
        }
    }

    fn take(&mut self, size: usize, alignment: usize) -> Result<Buffer, TransformError> {
        let start = self.at.next_multiple_of(alignment);
        let end = start
            .checked_add(size)
            .filter(|&end| end <= self.message.len());
        self.at = end.ok_or_else(|| damaged("the message is cut short"))?;
        Ok(self.message.slice_with_length(start, size))
    }

    pub fn word(&mut self) -> Result<u32, TransformError> {
        Ok(bytemuck::pod_read_unaligned(&self.take(4, 1)?))
    }

    /// Shares the message's memory, if that is aligned.
    pub fn array<T: ArrowNativeType>(
        &mut self,
        len: usize,
    ) -> Result<ScalarBuffer<T>, TransformError> {
        let bytes = self.take(len.saturating_mul(size_of::<T>()), WIRE_ALIGNMENT)?;
        if bytes.as_ptr().cast::<T>().is_aligned() {
            Ok(bytes.into())
        } else {
            Ok(Buffer::from_slice_ref(bytes.as_slice()).into())
        }
    }

    pub fn sized(&mut self) -> Result<ScalarBuffer<u8>, TransformError> {
        let len = self.array::<u64>(1)?[0];
        self.array(usize::try_from(len).unwrap_or(usize::MAX))
    }

    pub fn finish(mut self) -> Result<(), TransformError> {
        self.take(0, WIRE_ALIGNMENT)?;
        match self.at == self.message.len() {
            true => Ok(()),
            false => Err(damaged("bytes are left over")),
        }
    }
}
