//! Hashes in a temporary file, grouped by their top bits so that one small read finds any of them.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::key::KeyHash;

/// A bucket has from this many hashes to twice as many, until there are `2^MAX_BITS` buckets.
const BUCKET_HASHES: u64 = 32;
const MAX_BITS: u32 = 20;
/// Reading past this many costs less than another system call.
const NEAR_HASHES: u64 = 384;
/// About how many hashes are read at a time, to stay in the second-level cache.
const SLICE_HASHES: u64 = 16_384;

pub(super) struct Run {
    file: File,
    /// How many top bits choose a bucket.
    bits: u32,
    /// Where each bucket starts, in hashes, and where the last one ends.
    starts: Vec<u64>,
}

/// Which of `2^bits` equal parts of all hashes this one lies in.
pub(super) fn part_of(hash: KeyHash, bits: u32) -> usize {
    ((hash >> 96) as u64 >> (32 - bits)) as usize
}

fn bits_for(hashes: u64, hashes_a_part: u64) -> u32 {
    (hashes / hashes_a_part).max(1).ilog2().min(MAX_BITS)
}

impl Run {
    pub fn new(hashes: &[KeyHash]) -> io::Result<Self> {
        let mut run = Self::with_room(hashes.len() as u64)?;
        run.append(hashes, 1 << run.bits, &mut Vec::new())?;
        Ok(run)
    }

    pub fn merge(runs: &[&Self]) -> io::Result<Self> {
        let total = runs.iter().map(|run| run.len()).sum();
        let mut merged = Self::with_room(total)?;
        let slice_bits =
            (runs.iter().map(|run| run.bits)).fold(bits_for(total, SLICE_HASHES), u32::min);
        let (mut hashes, mut grouped) = (Vec::new(), Vec::new());
        for slice in 0..1 << slice_bits {
            hashes.clear();
            for run in runs {
                run.read(run.buckets_of(slice, slice_bits), &mut hashes)?;
            }
            merged.append(&hashes, 1 << (merged.bits - slice_bits), &mut grouped)?;
        }
        Ok(merged)
    }

    pub fn len(&self) -> u64 {
        self.starts[self.starts.len() - 1]
    }

    /// Removes from `wanted`, which is sorted, the hashes that the run has.
    pub fn remove_present<T: Copy>(&self, wanted: &mut Vec<(KeyHash, T)>) -> io::Result<()> {
        let bucket = |&(hash, _): &(KeyHash, T)| part_of(hash, self.bits);
        let start = |bucket: usize| self.starts[bucket];
        let is_near = |a: &(KeyHash, T), b: &(KeyHash, T)| {
            let (from, to) = (start(bucket(a)), start(bucket(b)));
            to - from <= NEAR_HASHES && from / SLICE_HASHES == to / SLICE_HASHES
        };
        let (mut absent, mut hashes) = (Vec::new(), Vec::new());
        for group in wanted.chunk_by(is_near) {
            let first = bucket(&group[0]);
            hashes.clear();
            self.read(first..bucket(&group[group.len() - 1]) + 1, &mut hashes)?;
            let place = |bucket| (start(bucket) - start(first)) as usize;
            absent.extend(group.iter().copied().filter(|one| {
                !hashes[place(bucket(one))..place(bucket(one) + 1)].contains(&one.0)
            }));
        }
        *wanted = absent;
        Ok(())
    }

    pub fn for_each_slice(&self, mut visit: impl FnMut(&[KeyHash])) -> io::Result<()> {
        let (slice_bits, mut hashes) = (bits_for(self.len(), SLICE_HASHES), Vec::new());
        for slice in 0..1 << slice_bits {
            hashes.clear();
            self.read(self.buckets_of(slice, slice_bits), &mut hashes)?;
            visit(&hashes);
        }
        Ok(())
    }

    fn with_room(hashes: u64) -> io::Result<Self> {
        let bits = bits_for(hashes, BUCKET_HASHES);
        let mut starts = Vec::with_capacity((1 << bits) + 1);
        starts.push(0);
        let file = tempfile::tempfile()?;
        Ok(Self { file, bits, starts })
    }

    fn buckets_of(&self, slice: usize, slice_bits: u32) -> Range<usize> {
        let finer = self.bits - slice_bits;
        slice << finer..(slice + 1) << finer
    }

    /// Writes the next `buckets`, which hold exactly `hashes`. It is a counting sort.
    fn append(
        &mut self,
        hashes: &[KeyHash],
        buckets: usize,
        grouped: &mut Vec<KeyHash>,
    ) -> io::Result<()> {
        let (bits, first, written) = (self.bits, self.starts.len() - 1, self.len());
        let mut places = vec![0; buckets];
        for &hash in hashes {
            places[part_of(hash, bits) - first] += 1;
        }
        let mut end = 0;
        for place in &mut places {
            (*place, end) = (end, end + *place);
            self.starts.push(written + end as u64);
        }
        grouped.resize(hashes.len(), 0);
        for &hash in hashes {
            let place = &mut places[part_of(hash, bits) - first];
            grouped[*place] = hash;
            *place += 1;
        }
        self.file.write_all(bytemuck::cast_slice(grouped))
    }

    /// Appends the hashes of `buckets` to `hashes`.
    fn read(&self, buckets: Range<usize>, hashes: &mut Vec<KeyHash>) -> io::Result<()> {
        let (start, end) = (self.starts[buckets.start], self.starts[buckets.end]);
        let held = hashes.len();
        hashes.resize(held + (end - start) as usize, 0);
        let offset = start * size_of::<KeyHash>() as u64;
        (self.file).read_exact_at(bytemuck::cast_slice_mut(&mut hashes[held..]), offset)
    }
}
