//! Memory that the caller lends for batches to be assembled in, such as a GPU's pinned buffers.
//!
//! A buffer is used once, and goes back to the caller with its step. Nobody waits for one, since
//! the caller lends only between steps: a batch that finds none to fit is put on the heap.

use std::any::Any;
use std::collections::VecDeque;
use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};

use headrace_transform::Packing;
use parking_lot::Mutex;

/// Bytes that only the loader touches while it has them.
pub trait LentBuffer: AsMut<[u8]> + Any + Debug + Send + Sync {}

#[derive(Debug)]
pub enum HostBuffer {
    Lent(Box<dyn LentBuffer>),
    Heap(Vec<u8>),
}

impl AsMut<[u8]> for HostBuffer {
    fn as_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Lent(buffer) => (**buffer).as_mut(),
            Self::Heap(bytes) => bytes,
        }
    }
}

/// A step's arrays, in one buffer.
#[derive(Debug)]
pub struct Packed {
    pub packing: Packing,
    pub buffer: HostBuffer,
}

#[derive(Default)]
pub struct LentBuffers {
    free: Mutex<VecDeque<Box<dyn LentBuffer>>>,
    is_packing: AtomicBool,
}

impl LentBuffers {
    /// Each batch that is assembled from now on is [`Packed`].
    pub fn start_packing(&self) {
        self.is_packing.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_packing(&self) -> bool {
        self.is_packing.load(Ordering::Relaxed)
    }

    pub fn lend(&self, buffer: Box<dyn LentBuffer>) {
        self.free.lock().push_back(buffer);
    }

    /// Lets go of the buffers that no batch has taken.
    pub fn clear(&self) {
        let free = std::mem::take(&mut *self.free.lock());
        drop(free);
    }

    /// At least `bytes`. Buffers that are too small are dropped, so a caller that lends one for each
    /// step never has more out than there are steps made ahead.
    pub(super) fn take(&self, bytes: usize) -> HostBuffer {
        loop {
            let Some(mut buffer) = self.free.lock().pop_front() else {
                return HostBuffer::Heap(vec![0; bytes]);
            };
            if (*buffer).as_mut().len() >= bytes {
                return HostBuffer::Lent(buffer);
            }
        }
    }
}
