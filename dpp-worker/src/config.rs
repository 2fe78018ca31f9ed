//! The `[worker]` section of `headrace.toml`.

use std::num::NonZero;

use headrace_settings::Size;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkerConfig {
    /// Threads that decode and transform. By default, one for each core.
    pub threads: NonZero<usize>,
    /// The budget for buffers: 3/8 for splits in progress, 3/8 for their results, and 1/4 for
    /// rows on their way to a trainer.
    pub memory: Size,
}

impl Default for WorkerConfig {
    fn default() -> Self {
        Self {
            threads: std::thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN),
            memory: Size(512 << 20),
        }
    }
}
