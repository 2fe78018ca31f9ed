//! Sorted rows, as frames that are read back once and in order.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::ArrowError;
use headrace_table::SpillFile;
use rayon::prelude::*;

use super::failed;
use crate::files::FileError;

pub(super) enum Run {
    Memory(VecDeque<RecordBatch>),
    /// Each frame is an Arrow stream under LZ4.
    Disk(Box<SpillFile>, VecDeque<Range<u64>>),
}

impl Run {
    pub(super) fn in_memory() -> Self {
        Self::Memory(VecDeque::new())
    }

    pub(super) fn on_disk() -> Result<Self, FileError> {
        let file = SpillFile::create().map_err(unusable)?;
        Ok(Self::Disk(file.into(), VecDeque::new()))
    }

    pub(super) fn extend(&mut self, frames: Vec<RecordBatch>) -> Result<(), FileError> {
        match self {
            Self::Memory(held) => held.extend(frames),
            Self::Disk(file, places) => {
                for frame in Vec::from_par_iter(frames.par_iter().map(encode)) {
                    places.push_back(file.append(&frame.map_err(failed)?).map_err(unusable)?);
                }
            }
        }
        Ok(())
    }

    pub(super) fn next_frame(&mut self) -> Result<Option<RecordBatch>, FileError> {
        match self {
            Self::Memory(held) => Ok(held.pop_front()),
            Self::Disk(file, places) => match places.pop_front() {
                Some(place) => decode(&file.read(place).map_err(unusable)?).map_err(failed),
                None => Ok(None),
            },
        }
    }
}

fn encode(frame: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let mut writer = StreamWriter::try_new(Vec::new(), frame.schema_ref())?;
    writer.write(frame)?;
    Ok(lz4_flex::compress_prepend_size(&writer.into_inner()?))
}

fn decode(frame: &[u8]) -> Result<Option<RecordBatch>, ArrowError> {
    let stream = lz4_flex::decompress_size_prepended(frame).map_err(io::Error::other)?;
    StreamReader::try_new(&stream[..], None)?.next().transpose()
}

fn unusable(error: io::Error) -> FileError {
    FileError::Input(error.to_string())
}
