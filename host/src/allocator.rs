//! Recycles the read path's buffers, by telling mimalloc when to keep freed memory.
//!
//! Left alone, mimalloc returns all free memory to the system once a second. A reader is about to
//! need that memory again, so the kernel must then fault in and zero every page of it. Here it is
//! kept while rows are being read, and returned soon after they stop. So a batch that Python drops
//! becomes a later batch, and the same goes for pages, columns and tensors.

use std::ffi::{c_int, c_long};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

pub use mimalloc::MiMalloc;

/// `mi_option_purge_delay` in `mimalloc.h`, whose options keep their numbers.
const PURGE_DELAY: c_int = 15;
/// Not for ever, so that a process that reads without a break still gives back a past peak.
const READING_DELAY_MS: c_long = 30_000;
const IDLE_AFTER: Duration = Duration::from_secs(2);

/// mimalloc's own delay. Unset in a program that does not recycle.
static USUAL_DELAY_MS: OnceLock<c_long> = OnceLock::new();
static HAS_READ: AtomicBool = AtomicBool::new(false);
/// The process whose thread waits for reading to stop, or 0. A forked child lacks that thread.
static WATCHED_BY: AtomicU32 = AtomicU32::new(0);

// SAFETY: these are mimalloc's signatures. They take no pointers, and check the option's number.
#[allow(unsafe_code)]
unsafe extern "C" {
    safe fn mi_option_get(option: c_int) -> c_long;
    safe fn mi_option_set(option: c_int, value: c_long);
    safe fn mi_thread_init();
    safe fn mi_collect(force: bool);
}

fn has_user_set_delay() -> bool {
    std::env::var_os("MIMALLOC_PURGE_DELAY").is_some()
}

/// For a program whose allocator is [`MiMalloc`]: keeps freed memory while rows are being read,
/// unless the user has chosen a delay.
pub fn recycle_while_reading() {
    if !has_user_set_delay() {
        USUAL_DELAY_MS.get_or_init(|| mi_option_get(PURGE_DELAY));
    }
}

/// Returns freed memory to the system at once, unless the user has chosen a delay.
pub fn return_memory_promptly() {
    if !has_user_set_delay() {
        mi_option_set(PURGE_DELAY, 0);
    }
}

/// Says that the read path has just taken or freed buffers.
pub fn note_reading() {
    let Some(&usual_delay) = USUAL_DELAY_MS.get() else {
        return;
    };
    HAS_READ.store(true, Ordering::SeqCst);
    let process = std::process::id();
    if WATCHED_BY.swap(process, Ordering::SeqCst) != process {
        let watcher = std::thread::Builder::new().name("headrace-memory".into());
        if watcher.spawn(move || keep_until_idle(usual_delay)).is_err() {
            WATCHED_BY.store(0, Ordering::Release);
        }
    }
}

fn keep_until_idle(usual_delay: c_long) {
    mi_option_set(PURGE_DELAY, READING_DELAY_MS);
    while HAS_READ.swap(false, Ordering::Relaxed) {
        std::thread::sleep(IDLE_AFTER);
    }
    // mimalloc ignores this call from a thread that has never allocated.
    mi_thread_init();
    mi_collect(true);
    mi_option_set(PURGE_DELAY, usual_delay);
    WATCHED_BY.store(0, Ordering::SeqCst);
    // A note that came during the collection found this thread still watching.
    if HAS_READ.load(Ordering::SeqCst) {
        note_reading();
    }
}
