//! The native half of a `Follower`'s reports to the master. Only the constructor can fail.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use headrace_client::{Credentials, FollowerFacts, ServedWeights};
use headrace_settings::Span;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::errors::{invalid, raise};
use crate::waiting::Background;

/// A master that is away must not hold up a server's exit.
const LEAVING_PATIENCE: Duration = Duration::from_secs(1);

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<ModelReporter>()
}

#[pyclass(frozen, module = "headrace._native")]
struct ModelReporter {
    address: String,
    credentials: Credentials,
    /// The id less the process's number, if the user gave none.
    host: Option<String>,
    /// None once it is closed. It is locked only with the GIL, so a fork never copies it locked.
    open: Mutex<Option<Open>>,
}

struct Open {
    facts: FollowerFacts,
    /// Taken only as it ends.
    reporter: Option<headrace_client::ModelReporter>,
    background: Background,
}

#[pymethods]
impl ModelReporter {
    #[new]
    fn new(
        py: Python<'_>,
        address: String,
        model: String,
        follower: Option<String>,
        sla: Option<&str>,
        token: Option<&str>,
        ca_file: Option<PathBuf>,
    ) -> PyResult<Self> {
        let sla = sla.map(str::parse::<Span>).transpose();
        let sla = sla.map_err(|error| invalid(format!("freshness_sla: {error}")))?;
        if sla.is_some_and(|sla| sla.0.is_zero()) {
            return Err(invalid("freshness_sla must be above 0, or None"));
        }
        let host = match follower {
            Some(_) => None,
            None => Some(
                py.import("socket")?
                    .call_method0("gethostname")?
                    .extract()?,
            ),
        };
        let this = Self {
            address,
            credentials: Credentials::new(token, ca_file.as_deref()).map_err(invalid)?,
            host,
            open: Mutex::default(),
        };
        let open = this.start(FollowerFacts {
            model,
            follower: follower.unwrap_or_default(),
            sla: sla.map(|sla| sla.0),
            weights: None,
            refreshed: Instant::now(),
            error: None,
        })?;
        *this.open.lock() = Some(open);
        Ok(this)
    }

    #[pyo3(signature = (*, job, table, checkpoint, position, saved_at))]
    fn serving(
        &self,
        job: String,
        table: String,
        checkpoint: u64,
        position: Option<u64>,
        saved_at: f64,
    ) {
        let weights = ServedWeights {
            job_name: job,
            table_id: table,
            checkpoint,
            position,
            saved_at: (saved_at * 1e6) as i64,
        };
        self.change(|facts| facts.weights = Some(weights));
    }

    /// Returns a warning for the caller to log, if reports have begun to fail.
    #[pyo3(signature = (error=None))]
    fn refreshed(&self, error: Option<&Bound<'_, PyString>>) -> Option<String> {
        // A path in the message may not be valid Unicode.
        let error = error.map(|error| match error.to_string_lossy() {
            text if text.is_empty() => "an error with no message".to_owned(),
            text => text.into_owned(),
        });
        self.change(|facts| {
            if error.is_none() {
                facts.refreshed = Instant::now();
            }
            facts.error = error;
        });
        self.open.lock().as_ref()?.reporter.as_ref()?.take_warning()
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let open = self.open.lock().take();
        let Some(mut open) = open.filter(|open| !open.background.is_forked()) else {
            return Ok(());
        };
        let reporter = open.reporter.take();
        open.background.wait(py, async {
            if let Some(reporter) = reporter {
                let _ = tokio::time::timeout(LEAVING_PATIENCE, reporter.leave()).await;
            }
        })
    }
}

impl ModelReporter {
    fn start(&self, mut facts: FollowerFacts) -> PyResult<Open> {
        if let Some(host) = &self.host {
            facts.follower = format!("{host}:{}", std::process::id());
        }
        let background = Background::new()?;
        let reporter = {
            let _inside = background.handle().enter();
            headrace_client::ModelReporter::start(&self.address, &self.credentials, facts.clone())
        };
        Ok(Open {
            facts,
            reporter: Some(reporter.map_err(raise)?),
            background,
        })
    }

    /// A forked child has no reporting thread, so it starts its own, as a follower of its own.
    fn change(&self, edit: impl FnOnce(&mut FollowerFacts)) {
        let mut guard = self.open.lock();
        let Some(open) = guard.as_mut() else { return };
        edit(&mut open.facts);
        if open.background.is_forked() {
            let mut facts = open.facts.clone();
            facts.follower = format!("{}:{}", facts.follower, std::process::id());
            *guard = self.start(facts).ok();
        } else if let Some(reporter) = &open.reporter {
            reporter.update(&open.facts);
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        // Its locks may be held by a thread that was not copied.
        if self.background.is_forked() {
            std::mem::forget(self.reporter.take());
        }
    }
}
