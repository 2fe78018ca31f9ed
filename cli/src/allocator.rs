//! Tunes the two allocators for a deriver: the system's, which RocksDB uses, and our own mimalloc.

/// Makes all threads allocate from one arena, unless the user has chosen a number. Call it before
/// any thread starts.
///
/// glibc gives each thread an arena, and never lends one's free memory to another. A deriver calls
/// RocksDB from many threads, so each arena grows to hold its caches. With 77 MiB for RocksDB and
/// 2 M keys, the arenas took 223 MiB and were still growing, where one took 76 MiB.
pub fn share_one_arena() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        use std::ffi::c_int;
        const M_ARENA_MAX: c_int = -8;
        // SAFETY: this is glibc's signature. It takes no pointers, and ignores what it does not know.
        #[allow(unsafe_code)]
        unsafe extern "C" {
            safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        }
        mallopt(M_ARENA_MAX, 1);
    }
}

/// Makes mimalloc return freed memory to the system at once, unless the user has chosen a delay.
///
/// By default it waits a second, in which a backfill frees many blocks' arrays. That added a quarter to
/// the peak. Faulting the pages in again costs CPU, so `serve`, which has workers too, keeps the delay.
pub fn return_memory_promptly() {
    use std::ffi::{c_int, c_long};
    /// `mi_option_purge_delay` in `mimalloc.h`, whose options keep their numbers.
    const PURGE_DELAY: c_int = 15;
    const MILLISECONDS: c_long = 0;
    // SAFETY: this is mimalloc's signature. It takes no pointers, and checks the option's number.
    #[allow(unsafe_code)]
    unsafe extern "C" {
        safe fn mi_option_set(option: c_int, value: c_long);
    }
    if std::env::var_os("MIMALLOC_PURGE_DELAY").is_none() {
        mi_option_set(PURGE_DELAY, MILLISECONDS);
    }
}
