//! The `[worker]` section of `headrace.toml`.

use std::num::NonZero;
use std::path::Path;

use headrace_settings::Size;
use headrace_table::storage::CacheConfig;
use serde::Deserialize;

const LEAST_DEFAULT_MEMORY: u64 = 512 << 20;
const MOST_DEFAULT_MEMORY: u64 = 8 << 30;
/// Keeps a thread busy on blocks of the largest size.
const MEMORY_A_THREAD: u64 = 256 << 20;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkerConfig {
    /// Threads that decode and transform. By default, one for each core.
    pub threads: NonZero<usize>,
    /// The budget for buffers, in sixteenths: 2 for what is read ahead, 5 for splits in progress,
    /// 6 for their results, and 3 for rows on their way to a trainer. By default it suits `threads`.
    pub memory: Option<Size>,
    /// The most that trainers on this machine may hold in shared memory, besides `memory`. By default
    /// half of that.
    pub shared_memory: Option<Size>,
    /// Columns this close together in a file share a request. By default it suits the store.
    pub read_gap: Option<Size>,
    pub cache: Option<CacheConfig>,
}

impl Default for WorkerConfig {
    fn default() -> Self {
        Self {
            threads: std::thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN),
            memory: None,
            shared_memory: None,
            read_gap: None,
            cache: None,
        }
    }
}

impl WorkerConfig {
    /// The budget of each of `workers` workers that share this machine.
    pub fn memory_among(&self, workers: u64) -> Size {
        let machine = || headrace_host::memory_limit().map(|bytes| bytes / workers.max(1));
        (self.memory).unwrap_or_else(|| default_memory(self.threads.get(), machine()))
    }

    /// Makes relative paths start from `base_dir`, the config file's folder.
    pub fn resolve(&mut self, base_dir: &Path) {
        if let Some(cache) = &mut self.cache {
            cache.folder = base_dir.join(&cache.folder);
        }
    }
}

/// Leaves three quarters of the machine to the model and the page cache.
fn default_memory(threads: usize, machine: Option<u64>) -> Size {
    let wanted = MEMORY_A_THREAD.saturating_mul(threads as u64);
    let affordable = machine.unwrap_or(0) / 4;
    Size((wanted.min(affordable)).clamp(LEAST_DEFAULT_MEMORY, MOST_DEFAULT_MEMORY))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_memory_follows_the_threads_within_what_the_machine_has() {
        let mib = |threads, gib: Option<u64>| default_memory(threads, gib.map(|n| n << 30)).0 >> 20;
        assert_eq!(
            [1, 2, 12, 96].map(|n| mib(n, Some(512))),
            [512, 512, 3072, 8192]
        );
        assert_eq!(
            [Some(8), Some(1), None].map(|gib| mib(12, gib)),
            [2048, 512, 512]
        );
        let given = WorkerConfig {
            memory: Some(Size(1 << 20)),
            ..WorkerConfig::default()
        };
        assert_eq!(given.memory_among(1).0, 1 << 20);
    }
}
