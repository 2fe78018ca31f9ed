//! The worker's end: it fills ranges of the memory, and lends them to the reader.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::net::UnixStream;

use super::mapping::Mapping;
use super::{Lent, Secret, door_address, passing, random_secret};

const PAGE_BYTES: usize = 4096;

/// The bytes that several writers may yet take. Clones share it.
#[derive(Clone)]
pub struct Allowance(Arc<AtomicU64>);

pub struct Writer {
    pub secret: Secret,
    mapping: Mapping,
    file: File,
    line: UnixStream,
    allowance: Allowance,
    space: Mutex<Space>,
}

#[derive(Default)]
struct Space {
    /// The ranges in use, by their starts.
    used: BTreeMap<usize, Used>,
    /// The memory up to here has pages, and is taken from the allowance.
    backed: usize,
    loans: u64,
}

struct Used {
    end: usize,
    /// None while it is being filled.
    loan: Option<u64>,
}

impl Allowance {
    pub fn new(bytes: u64) -> Self {
        Self(Arc::new(bytes.into()))
    }

    pub fn left(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    fn take(&self, bytes: usize) -> bool {
        let less = |left: u64| left.checked_sub(bytes as u64);
        (self
            .0
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, less))
        .is_ok()
    }
}

impl Writer {
    /// Makes memory that can grow to `most_bytes`, and leaves it at the door named `door`.
    pub async fn offer(door: &Secret, most_bytes: usize, allowance: Allowance) -> io::Result<Self> {
        let line = UnixStream::connect(format!("\0{}", door_address(door))).await?;
        let ((mapping, file), secret) = (Mapping::create(most_bytes)?, random_secret());
        passing::send(line.as_fd(), secret, &file)?;
        Ok(Self {
            secret,
            mapping,
            file,
            line,
            allowance,
            space: Mutex::default(),
        })
    }

    /// Waits until the reader has let go of the memory, or has died.
    pub async fn reader_gone(&self) {
        let is_false_alarm = |error: io::Error| error.kind() == io::ErrorKind::WouldBlock;
        while self.line.readable().await.is_ok()
            && self.line.try_read(&mut [0]).is_err_and(is_false_alarm)
        {}
    }

    /// Copies `parts` into one range that begins on a page. None if there is no room.
    #[allow(unsafe_code)]
    pub fn lend(&self, parts: &[&[u8]]) -> Option<Lent> {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        let (start, fresh) = self.reserve(len)?;
        if !fresh.is_empty() {
            // If this fails the range stays reserved, so that nothing is ever written there.
            self.mapping.back(&self.file, fresh).ok()?;
        }
        let mut end = start;
        for part in parts {
            // SAFETY: the range is reserved for this call, and nobody else can free it before it is lent.
            unsafe { self.mapping.write(end, part) };
            end += part.len();
        }
        let mut space = self.space.lock();
        space.loans += 1;
        let (loan, range) = (space.loans, start as u64..end as u64);
        space.used.get_mut(&start)?.loan = Some(loan);
        Some(Lent { loan, range })
    }

    /// Frees the ranges of `loans`. One that was returned before is ignored.
    pub fn take_back(&self, loans: &[u64]) {
        let loans = BTreeSet::from_iter(loans);
        let is_kept = |range: &Used| range.loan.is_none_or(|loan| !loans.contains(&loan));
        self.space.lock().used.retain(|_, range| is_kept(range));
    }

    /// Takes the lowest gap that fits, so that few pages are ever touched. Returns its start, and
    /// the part of it that has no pages yet.
    fn reserve(&self, len: usize) -> Option<(usize, Range<usize>)> {
        let (len, mut space) = (len.next_multiple_of(PAGE_BYTES), self.space.lock());
        let mut start = 0;
        for (&next, range) in &space.used {
            if next - start >= len {
                break;
            }
            start = range.end;
        }
        let end = start + len;
        let fresh = space.backed..end.max(space.backed);
        if len == 0 || end > self.mapping.len() || !self.allowance.take(fresh.len()) {
            return None;
        }
        space.used.insert(start, Used { end, loan: None });
        space.backed = fresh.end;
        Some((start, fresh))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let backed = self.space.get_mut().backed;
        self.allowance.0.fetch_add(backed as u64, Ordering::Relaxed);
    }
}
