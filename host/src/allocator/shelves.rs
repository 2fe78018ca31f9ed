//! Freed buffers, sorted by size, for whichever thread next needs one.
//!
//! On the read path one thread fills a buffer and another frees it. mimalloc keeps it for the first
//! thread, so the others go on touching fresh pages, which the kernel must zero. A shelf hands out
//! the buffer that was freed last, which is also the likeliest to be in cache.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use mimalloc::MiMalloc;

const SMALLEST: usize = 16 << 10;
const LARGEST: usize = 32 << 20;
const SIZES_A_DOUBLING: usize = 4;
const SIZES: usize = (LARGEST / SMALLEST).ilog2() as usize * SIZES_A_DOUBLING + 1;
/// As Arrow aligns its buffers.
const ALIGNMENT: usize = 128;
const MOST_HELD: usize = 128 << 20;

/// mimalloc, with shelves in front of it while they are open.
pub struct Shelves {
    is_open: AtomicBool,
    held: AtomicUsize,
    /// Only ever tried, so that no thread waits here, even in a child that was forked meanwhile.
    tops: [Mutex<Option<Shelved>>; SIZES],
}

/// A free buffer, whose first bytes name the one below it.
struct Shelved(NonNull<Option<Shelved>>);

// SAFETY: it is the only pointer to its buffer.
unsafe impl Send for Shelved {}

/// One of the sizes that buffers are rounded up to.
#[derive(Clone, Copy, PartialEq)]
struct Size(usize);

impl Size {
    fn of(bytes: usize, alignment: usize) -> Option<Self> {
        if !(SMALLEST..=LARGEST).contains(&bytes) || alignment > ALIGNMENT {
            return None;
        }
        let doublings = (bytes / SMALLEST).ilog2() as usize;
        let steps = bytes.div_ceil((SMALLEST << doublings) / SIZES_A_DOUBLING) - SIZES_A_DOUBLING;
        Some(Self(doublings * SIZES_A_DOUBLING + steps))
    }

    fn layout(self) -> Layout {
        let step = (SMALLEST << (self.0 / SIZES_A_DOUBLING)) / SIZES_A_DOUBLING;
        let bytes = step * (SIZES_A_DOUBLING + self.0 % SIZES_A_DOUBLING);
        Layout::from_size_align(bytes, ALIGNMENT).expect("the alignment is a power of two")
    }
}

impl Shelves {
    pub const fn closed() -> Self {
        Self {
            is_open: AtomicBool::new(false),
            held: AtomicUsize::new(0),
            tops: [const { Mutex::new(None) }; SIZES],
        }
    }

    pub fn set_open(&self, is_open: bool) {
        self.is_open.store(is_open, Ordering::Relaxed);
    }

    /// Gives every buffer back to mimalloc.
    pub fn clear(&self) {
        for size in (0..SIZES).map(Size) {
            while let Some(buffer) = self.take(size) {
                // SAFETY: mimalloc gave it with this layout, and nobody else has it.
                unsafe { MiMalloc.dealloc(buffer, size.layout()) };
            }
        }
    }

    fn take(&self, size: Size) -> Option<*mut u8> {
        let mut top = self.tops[size.0].try_lock().ok()?;
        let Shelved(buffer) = top.take()?;
        // SAFETY: `put` wrote this, and nobody has had the buffer since.
        *top = unsafe { buffer.read() };
        self.held.fetch_sub(size.layout().size(), Ordering::Relaxed);
        Some(buffer.as_ptr().cast())
    }

    /// # Safety
    /// mimalloc must have given `buffer` for `size`. Unless this returns `None`, the shelf owns it.
    unsafe fn put(&self, size: Size, buffer: *mut u8) -> Option<()> {
        let (bytes, buffer) = (size.layout().size(), NonNull::new(buffer)?.cast());
        let has_room = self.held.load(Ordering::Relaxed) + bytes <= MOST_HELD;
        (has_room && self.is_open.load(Ordering::Relaxed)).then_some(())?;
        let mut top = self.tops[size.0].try_lock().ok()?;
        // SAFETY: the buffer is ours, and is large and aligned enough for a pointer.
        unsafe { buffer.write(top.take()) };
        *top = Some(Shelved(buffer));
        self.held.fetch_add(bytes, Ordering::Relaxed);
        Some(())
    }
}

// SAFETY: a layout always has the same `Size`, or none. Every buffer of a size comes from mimalloc
// with that size's layout, which is at least as large and as aligned as the one asked for.
unsafe impl GlobalAlloc for Shelves {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let size = Size::of(layout.size(), layout.align());
        // SAFETY: neither layout is empty.
        let fresh = || unsafe { MiMalloc.alloc(size.map_or(layout, Size::layout)) };
        size.and_then(|size| self.take(size)).unwrap_or_else(fresh)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let size = Size::of(layout.size(), layout.align());
        // SAFETY: neither layout is empty, and a shelved buffer has room for `layout`.
        unsafe {
            let Some(buffer) = size.and_then(|size| self.take(size)) else {
                return MiMalloc.alloc_zeroed(size.map_or(layout, Size::layout));
            };
            buffer.write_bytes(0, layout.size());
            buffer
        }
    }

    #[inline]
    unsafe fn dealloc(&self, buffer: *mut u8, layout: Layout) {
        let size = Size::of(layout.size(), layout.align());
        // SAFETY: the caller gives up a buffer that came from here with this layout.
        unsafe {
            if size.and_then(|size| self.put(size, buffer)).is_none() {
                MiMalloc.dealloc(buffer, size.map_or(layout, Size::layout));
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, buffer: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        let [old, new] = [layout.size(), bytes].map(|bytes| Size::of(bytes, layout.align()));
        // SAFETY: the caller vouches for the buffer and both sizes, and the copy fits in either.
        unsafe {
            match (old, new) {
                (None, None) => MiMalloc.realloc(buffer, layout, bytes),
                _ if old == new => buffer,
                _ => {
                    let moved =
                        self.alloc(Layout::from_size_align_unchecked(bytes, layout.align()));
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(buffer, layout.size().min(bytes));
                        self.dealloc(buffer, layout);
                    }
                    moved
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(bytes: usize) -> Layout {
        Layout::from_size_align(bytes, 8).unwrap()
    }

    #[test]
    fn a_buffer_is_rounded_up_to_the_nearest_size() {
        let sizes = Vec::from_iter((0..SIZES).map(|size| Size(size).layout().size()));
        assert_eq!((sizes[0], sizes[SIZES - 1]), (SMALLEST, LARGEST));
        for bytes in sizes.iter().flat_map(|&size| [size - 1, size, size + 1]) {
            let nearest = sizes.iter().position(|&size| size >= bytes);
            let found = Size::of(bytes, 8).map(|size| size.0);
            assert_eq!(found, nearest.filter(|_| bytes >= SMALLEST), "{bytes}");
        }
        assert!(Size::of(SMALLEST, 2 * ALIGNMENT).is_none());
    }

    #[test]
    fn a_buffer_that_one_thread_frees_is_the_next_that_another_gets() {
        let shelves = Shelves::closed();
        shelves.set_open(true);
        // SAFETY: each buffer is used within its layout, and freed once.
        unsafe {
            let first = shelves.alloc(layout(100_000));
            first.write_bytes(7, 100_000);
            shelves.dealloc(first, layout(100_000));
            let zeroed = || shelves.alloc_zeroed(layout(110_000)).expose_provenance();
            let second = std::thread::scope(|scope| scope.spawn(zeroed).join().unwrap());
            assert_eq!(second, first.addr());
            assert_eq!(std::slice::from_raw_parts(first, 110_000), [0; 110_000]);
            shelves.dealloc(first, layout(110_000));
        }
        shelves.clear();
        assert_eq!(shelves.held.load(Ordering::Relaxed), 0);
    }

    #[test]
    fn resizing_keeps_the_bytes_and_shelves_hold_a_bounded_amount() {
        for (is_open, most) in [(true, MOST_HELD), (false, 0)] {
            let shelves = Shelves::closed();
            shelves.set_open(is_open);
            // SAFETY: each buffer is used within its layout, and freed once.
            unsafe {
                let many = [(); 6].map(|()| shelves.alloc(layout(LARGEST)));
                (many.into_iter()).for_each(|buffer| shelves.dealloc(buffer, layout(LARGEST)));
                assert_eq!(shelves.held.load(Ordering::Relaxed), most);
                shelves.clear();

                let (mut buffer, mut bytes) = (shelves.alloc(layout(10)), 10);
                for (mark, next) in (1..).zip([99, 17_000, 18_000, 70_000, LARGEST + 1, 20_000, 5])
                {
                    buffer.write_bytes(mark, bytes);
                    buffer = shelves.realloc(buffer, layout(bytes), next);
                    let kept = std::slice::from_raw_parts(buffer, bytes.min(next));
                    assert!(kept.iter().all(|&byte| byte == mark), "{bytes} to {next}");
                    bytes = next;
                }
                shelves.dealloc(buffer, layout(bytes));
            }
            shelves.clear();
        }
    }
}
