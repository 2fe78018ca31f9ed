//! Recycles the read path's buffers while rows are being read, and frees them soon after that stops.
//!
//! So a batch that Python drops becomes a later batch, and the kernel need not fault in and zero
//! its pages again. The same goes for stored pages, columns and tensors.

mod shelves;

use std::ffi::{c_int, c_long};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

pub use self::shelves::Shelves;

/// `mi_option_purge_delay` in `mimalloc.h`, whose options keep their numbers.
const PURGE_DELAY: c_int = 15;
const IDLE_AFTER: Duration = Duration::from_secs(2);

/// The global allocator. Unset in a program that does not recycle.
static SHELVES: OnceLock<&Shelves> = OnceLock::new();
static HAS_READ: AtomicBool = AtomicBool::new(false);
/// The process whose thread waits for reading to stop, or 0. A forked child lacks that thread.
static WATCHED_BY: AtomicU32 = AtomicU32::new(0);

// SAFETY: these are mimalloc's signatures. They take no pointers, and check the option's number.
#[allow(unsafe_code)]
unsafe extern "C" {
    safe fn mi_option_set(option: c_int, value: c_long);
    safe fn mi_thread_init();
    safe fn mi_collect(force: bool);
}

/// Has `allocator`, the program's global one, keep freed buffers while rows are being read.
pub fn recycle_while_reading(allocator: &'static Shelves) {
    SHELVES.get_or_init(|| allocator);
}

/// Returns freed memory to the system at once, unless the user has chosen a delay.
pub fn return_memory_promptly() {
    return_memory_after(Duration::ZERO);
}

/// The same after `delay`, within which it can be used again at no cost.
pub fn return_memory_after(delay: Duration) {
    if std::env::var_os("MIMALLOC_PURGE_DELAY").is_none() {
        mi_option_set(PURGE_DELAY, delay.as_millis() as c_long);
    }
}

/// Says that the read path has just taken or freed buffers.
pub fn note_reading() {
    let Some(&shelves) = SHELVES.get() else {
        return;
    };
    HAS_READ.store(true, Ordering::SeqCst);
    let process = std::process::id();
    if WATCHED_BY.swap(process, Ordering::SeqCst) != process {
        let watcher = std::thread::Builder::new().name("headrace-memory".into());
        if watcher.spawn(move || keep_until_idle(shelves)).is_err() {
            WATCHED_BY.store(0, Ordering::Release);
        }
    }
}

fn keep_until_idle(shelves: &Shelves) {
    shelves.set_open(true);
    while HAS_READ.swap(false, Ordering::Relaxed) {
        // Sizes that are no longer asked for must not fill the shelves.
        shelves.clear();
        std::thread::sleep(IDLE_AFTER);
    }
    shelves.set_open(false);
    shelves.clear();
    // mimalloc ignores this call from a thread that has never allocated.
    mi_thread_init();
    mi_collect(true);
    WATCHED_BY.store(0, Ordering::SeqCst);
    // A note that came during the collection found this thread still watching.
    if HAS_READ.load(Ordering::SeqCst) {
        note_reading();
    }
}
