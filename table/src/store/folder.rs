//! Reads ranges of a file in a local folder. `object_store` would fill each buffer with zeros first.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use rustix::io::{pread, retry_on_intr};

/// Blocks. A range that runs past the end of the file comes back short.
pub(super) fn read_ranges(path: &Path, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    let read = |range: &Range<u64>| {
        let len = range.end.min(size).saturating_sub(range.start) as usize;
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let at = range.start + bytes.len() as u64;
            if retry_on_intr(|| pread(&file, spare_capacity(&mut bytes), at))? == 0 {
                break;
            }
        }
        bytes.truncate(len);
        Ok(bytes.into())
    };
    ranges.iter().map(read).collect()
}
