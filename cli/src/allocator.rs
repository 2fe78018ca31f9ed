//! Tunes the system's allocator, which RocksDB uses.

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
