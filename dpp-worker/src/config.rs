//! The `[worker]` section of `headrace.toml`.

use std::num::NonZero;
use std::path::Path;

use headrace_settings::Size;
use headrace_table::storage::CacheConfig;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkerConfig {
    /// Threads that decode and transform. By default, one for each core.
    pub threads: NonZero<usize>,
    /// The budget for buffers, in sixteenths: 2 for what is read ahead, 5 for splits in progress,
    /// 6 for their results, and 3 for rows on their way to a trainer.
    pub memory: Size,
    /// Columns this close together in a file share a request. By default it suits the store.
    pub read_gap: Option<Size>,
    pub cache: Option<CacheConfig>,
}

impl Default for WorkerConfig {
    fn default() -> Self {
        Self {
            threads: std::thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN),
            memory: Size(512 << 20),
            read_gap: None,
            cache: None,
        }
    }
}

impl WorkerConfig {
    /// Makes relative paths start from `base_dir`, the config file's folder.
    pub fn resolve(&mut self, base_dir: &Path) {
        if let Some(cache) = &mut self.cache {
            cache.folder = base_dir.join(&cache.folder);
        }
    }
}
