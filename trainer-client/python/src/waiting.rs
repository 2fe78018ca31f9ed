//! Waits for Rust futures as Python expects: without the GIL, and open to Ctrl-C.

use std::pin::pin;
use std::time::Duration;

use headrace_host::{Duty, give_way_to_trainer};
use pyo3::prelude::*;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::errors::invalid;

const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// An object's own runtime. There is no global one, so a forked child can make new objects.
pub struct Background {
    /// Taken only by `drop`.
    runtime: Option<Runtime>,
    process: u32,
}

impl Background {
    pub fn new() -> PyResult<Self> {
        Self::with_threads(1)
    }

    pub fn with_threads(threads: usize) -> PyResult<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("headrace-io")
            .on_thread_start(|| give_way_to_trainer(Duty::Messages))
            .enable_all()
            .build()?;
        Ok(Self {
            runtime: Some(runtime),
            process: std::process::id(),
        })
    }

    /// Whether this is a copy made by `fork`, which has none of the runtime's threads.
    pub fn is_forked(&self) -> bool {
        self.process != std::process::id()
    }

    pub fn handle(&self) -> &Handle {
        let runtime = self.runtime.as_ref();
        runtime.expect("the runtime lives until drop").handle()
    }

    pub fn check_process(&self) -> PyResult<()> {
        match self.is_forked() {
            false => Ok(()),
            true => Err(invalid(
                "this object was made before a fork and cannot be used after it; make it in the process \
                 that uses it. A Loader already works in the background: give DataLoader num_workers=0",
            )),
        }
    }

    pub fn wait<T: Send>(
        &self,
        py: Python<'_>,
        work: impl Future<Output = T> + Send,
    ) -> PyResult<T> {
        self.check_process()?;
        let runtime = self.runtime.as_ref().expect("the runtime lives until drop");
        let mut work = pin!(work);
        loop {
            let a_while = async { tokio::time::timeout(SIGNAL_CHECK_INTERVAL, &mut work).await };
            match py.detach(|| runtime.block_on(a_while)) {
                Ok(outcome) => return Ok(outcome),
                Err(_) => py.check_signals()?,
            }
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        match self.runtime.take() {
            // Its locks may be held by threads that were not copied.
            Some(runtime) if self.is_forked() => std::mem::forget(runtime),
            Some(runtime) => runtime.shutdown_background(),
            None => {}
        }
    }
}
