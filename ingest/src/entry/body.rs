//! What an entry holds under its seal: one request's rows for one shard, or only a watermark.

use std::cell::RefCell;
use std::io;
use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::MetadataVersion;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow_schema::ArrowError;
use bytes::Bytes;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use zstd::bulk::{Compressor, Decompressor};

use crate::error::Result;

/// The faster levels leave so many more bytes to seal and sync that they save little.
const ZSTD_LEVEL: i32 = 1;
const FRAME_BYTES: usize = 512 << 10;
/// What an Arrow array costs beside its buffers, roughly. It dominates in one-row requests.
const ARRAY_OVERHEAD: usize = 256;

thread_local! {
    // Setting up a zstd context costs more than a small request does.
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Body {
    /// Absent in a watermark.
    #[prost(message, optional, tag = "1")]
    pub rows: Option<PackedRows>,
    #[prost(oneof = "Identity", tags = "2, 3")]
    pub identity: Option<Identity>,
    /// Set in the last watermark of a node that shuts down cleanly. The join then stops waiting
    /// for that node.
    #[prost(bool, tag = "4")]
    pub ends_run: bool,
}

impl Body {
    pub fn kind(&self) -> Option<Kind> {
        self.rows.as_ref().map(PackedRows::kind)
    }
}

/// What makes a resent request a repeat.
#[derive(Clone, PartialEq, prost::Oneof)]
pub(crate) enum Identity {
    /// Of the rows' producer.
    #[prost(uint64, tag = "2")]
    Sequence(u64),
    #[prost(message, tag = "3")]
    File(FileRows),
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct FileRows {
    /// From [`crate::files::claim_key`].
    #[prost(bytes = "vec", tag = "1")]
    pub claim_key: Vec<u8>,
    /// Starts and ends, in turn, of the rows' numbers in the file.
    #[prost(uint64, repeated, tag = "2")]
    bounds: Vec<u64>,
}

impl FileRows {
    /// `numbers` must rise.
    pub fn new(claim_key: [u8; 32], numbers: impl IntoIterator<Item = u64>) -> Self {
        let mut bounds = Vec::new();
        for number in numbers {
            match bounds.last_mut() {
                Some(end) if *end == number => *end += 1,
                _ => bounds.extend([number, number + 1]),
            }
        }
        Self {
            claim_key: claim_key.to_vec(),
            bounds,
        }
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.bounds.chunks_exact(2).map(|pair| pair[0]..pair[1])
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, prost::Enumeration,
)]
pub(crate) enum Kind {
    Events = 0,
    Outcomes = 1,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Events => "events",
            Self::Outcomes => "outcomes",
        }
    }
}

/// Validated rows on their way to the table.
#[derive(Clone, Debug)]
pub(crate) struct Rows {
    pub kind: Kind,
    /// The version of the table's schema that gives the batch's columns their ids.
    pub schema_version: u32,
    /// Empty if the sender gave none.
    pub producer: String,
    pub batch: RecordBatch,
    /// Where each row stood in its request. Empty unless the request was split into shards.
    pub places: Vec<u32>,
}

impl Rows {
    pub fn len(&self) -> usize {
        self.batch.num_rows()
    }

    pub fn byte_size(&self) -> usize {
        let columns = self.batch.columns().iter();
        let sizes = columns.map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
        sizes.map(|size| size + ARRAY_OVERHEAD).sum()
    }

    /// The rows at `indexes`, which must rise.
    pub fn take(&self, indexes: Vec<u32>) -> Result<Self> {
        let place = |&index: &u32| self.places.get(index as usize).copied().unwrap_or(index);
        Ok(Self {
            places: indexes.iter().map(place).collect(),
            batch: arrow_select::take::take_record_batch(
                &self.batch,
                &arrow_array::UInt32Array::from(indexes),
            )?,
            producer: self.producer.clone(),
            ..*self
        })
    }

    pub fn pack(&self) -> Result<PackedRows> {
        let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
        let ipc = Vec::with_capacity(self.byte_size());
        let mut writer = StreamWriter::try_new_with_options(ipc, self.batch.schema_ref(), options)?;
        writer.write(&self.batch)?;
        let ipc = writer.into_inner()?;
        Ok(PackedRows {
            kind: self.kind.into(),
            schema_version: self.schema_version,
            producer: self.producer.clone(),
            count: self.len() as u64,
            ipc_len: ipc.len() as u64,
            compressed: compress(&ipc).map_err(ArrowError::from)?.into(),
            places: self.places.clone(),
        })
    }
}

/// In frames that idle cores can share, since a sender that keeps order waits for each request.
fn compress(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let frame = |chunk| {
        COMPRESSOR.with_borrow_mut(|compressor| {
            compressor.set_compression_level(ZSTD_LEVEL)?;
            compressor.compress(chunk)
        })
    };
    let frames: io::Result<Vec<_>> = bytes.par_chunks(FRAME_BYTES).map(frame).collect();
    Ok(frames?.concat())
}

/// [`Rows`] as they are stored.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct PackedRows {
    #[prost(enumeration = "Kind", tag = "1")]
    kind: i32,
    #[prost(uint32, tag = "2")]
    pub schema_version: u32,
    #[prost(string, tag = "3")]
    pub producer: String,
    #[prost(uint64, tag = "4")]
    pub count: u64,
    #[prost(uint64, tag = "5")]
    ipc_len: u64,
    /// An Arrow IPC stream of one batch, under zstd.
    #[prost(bytes = "bytes", tag = "6")]
    compressed: Bytes,
    #[prost(uint32, repeated, tag = "7")]
    places: Vec<u32>,
}

impl PackedRows {
    pub fn unpack(&self) -> Result<Rows> {
        let ipc = DECOMPRESSOR
            .with_borrow_mut(|zstd| zstd.decompress(&self.compressed, self.ipc_len as usize))
            .map_err(ArrowError::from)?;
        let batch = StreamDecoder::new()
            .decode(&mut Buffer::from_vec(ipc))?
            .ok_or_else(|| ArrowError::IpcError("the stream has no batch".into()))?;
        Ok(Rows {
            kind: self.kind(),
            schema_version: self.schema_version,
            producer: self.producer.clone(),
            batch,
            places: self.places.clone(),
        })
    }
}
