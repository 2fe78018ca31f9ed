//! The native half of `headrace.Loader`. Cursors and counts cross as JSON.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use headrace_client::{
    Agreement, Credentials, Cursor, Job, Layout, LentBuffers, LoaderOptions, Marker, Next, Notice,
    Recipes, Source, StallMeter, read_job,
};
use numpy::PyArray1;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyTuple};
use tokio_util::sync::CancellationToken;

use crate::batch;
use crate::errors::{invalid, raise};
use crate::handover::Handover;
use crate::lent::{LentArray, lent_array};
use crate::step;
use crate::waiting::Background;

/// Most waits are shorter than this, and need none of the timers by which a long one ends.
const BRIEF_WAIT: Duration = Duration::from_millis(20);
/// For plans, leases and fetches, and a service's connections, each of which one thread reads.
const MOST_IO_THREADS: usize = 8;

/// A job's file, or its JSON in a tuple of one.
#[derive(FromPyObject)]
pub enum JobSource {
    Json((String,)),
    File(PathBuf),
}

impl JobSource {
    pub fn read(&self) -> PyResult<Job> {
        match self {
            Self::Json((json,)) => Job::from_json(json, "the job").map_err(invalid),
            Self::File(path) => read_job(path).map_err(raise),
        }
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Arguments {
    address: Option<String>,
    config: PathBuf,
    /// Without one, `mark` is replayed.
    job: Option<JobSource>,
    mark: String,
    batch_size: Option<usize>,
    rank: u32,
    world_size: u32,
    run_id: Option<String>,
    leads: bool,
    run_start: Option<String>,
    timeout: Option<f64>,
    idle_after: Option<f64>,
    allow_feature_changes: bool,
    memory: Option<String>,
    threads: Option<NonZero<usize>>,
    token: Option<String>,
    ca_file: Option<PathBuf>,
    #[pyo3(default)]
    on_device: bool,
}

impl Arguments {
    fn io_threads(&self) -> usize {
        let threads = self.threads.or(std::thread::available_parallelism().ok());
        let served_by_one = if self.address.is_some() { 2 } else { 4 };
        let wanted = threads.map_or(1, |threads| threads.get().div_ceil(served_by_one));
        wanted.min(MOST_IO_THREADS)
    }

    fn options(&self, warnings: Arc<Mutex<Vec<String>>>) -> PyResult<LoaderOptions> {
        let seconds = |seconds: Option<f64>| Duration::try_from_secs_f64(seconds?).ok();
        let memory = self
            .memory
            .as_deref()
            .map(str::parse::<headrace_settings::Size>);
        let mut options = LoaderOptions::default();
        (options.rank, options.world_size) = (self.rank, self.world_size);
        options.agreement = match &self.run_start {
            Some(json) => Agreement::Follow(serde_json::from_str(json).map_err(invalid)?),
            None if self.leads => Agreement::Lead,
            None => Agreement::ByMaster {
                run_id: self.run_id.clone(),
            },
        };
        (options.timeout, options.idle_after) = (seconds(self.timeout), seconds(self.idle_after));
        options.allow_feature_changes = self.allow_feature_changes;
        options.memory = memory.transpose().map_err(invalid)?.map(|size| size.0);
        (options.threads, options.on_device) = (self.threads, self.on_device);
        if self.address.is_some() {
            let credentials = Credentials::new(self.token.as_deref(), self.ca_file.as_deref());
            options.credentials = Some(credentials.map_err(invalid)?);
        }
        options.on_notice = Arc::new(move |notice| match notice {
            Notice::Waiting(text) => log_warning(&text),
            other => warnings.lock().push(other.to_string()),
        });
        Ok(options)
    }
}

/// Called on the waiting Python thread, which has let go of the GIL.
fn log_warning(text: &str) {
    Python::attach(|py| {
        let logger = py
            .import("logging")
            .and_then(|logging| logging.call_method1("getLogger", ("headrace",)));
        if let Err(error) =
            logger.and_then(|logger| logger.call_method1("warning", ("headrace: %s", text)))
        {
            error.write_unraisable(py, None);
        }
    });
}

#[pyclass(frozen, module = "headrace._native")]
pub struct Loader {
    /// None once it is closed. Nobody waits for the lock while holding the GIL.
    loader: tokio::sync::Mutex<Option<headrace_client::Loader>>,
    /// Ends a wait on another thread.
    closing: CancellationToken,
    layout: Arc<Layout>,
    keys: Py<PyTuple>,
    job_name: String,
    table_id: String,
    marker: Mutex<Option<Marker>>,
    recipes: Mutex<Option<Recipes>>,
    /// As of the last step, so that reading them never waits for the next.
    stats: Mutex<headrace_client::LoaderStats>,
    stalls: StallMeter,
    lent: Arc<LentBuffers>,
    warnings: Arc<Mutex<Vec<String>>>,
    background: Background,
}

#[pymethods]
impl Loader {
    #[new]
    fn new(py: Python<'_>, arguments: Arguments) -> PyResult<Self> {
        let warnings = Arc::default();
        let options = arguments.options(Arc::clone(&warnings))?;
        let job = arguments.job.as_ref().map(JobSource::read).transpose()?;
        let background = Background::with_threads(arguments.io_threads())?;
        let source = arguments
            .address
            .map_or(Source::Config(arguments.config), Source::Service);
        let opening = async {
            match job {
                Some(job) => headrace_client::Loader::open(source, job, options).await,
                None => {
                    headrace_client::Loader::replay(
                        source,
                        &arguments.mark,
                        arguments.batch_size,
                        options,
                    )
                    .await
                }
            }
        };
        let loader = background.wait(py, opening)?.map_err(raise)?;
        let stats = loader.stats().clone().into();
        Ok(Self {
            layout: loader.layout().clone(),
            keys: PyTuple::new(py, loader.layout().keys())?.unbind(),
            job_name: loader.job_name().to_owned(),
            table_id: loader.cursor().table_id().to_owned(),
            marker: Some(loader.marker()).into(),
            recipes: Some(loader.recipes()).into(),
            stalls: loader.stall_meter(),
            lent: loader.lent_buffers(),
            loader: Some(loader).into(),
            closing: CancellationToken::new(),
            stats,
            warnings,
            background,
        })
    }

    fn names<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let names = batch::names(py, &self.layout)?;
        names.set_item("job_name", &self.job_name)?;
        names.set_item("table_id", &self.table_id)?;
        Ok(names)
    }

    fn run_start(&self, py: Python<'_>) -> PyResult<String> {
        self.with_loader(py, |loader| {
            serde_json::to_string(&loader.run_start()).map_err(invalid)
        })
    }

    fn cursor(&self, py: Python<'_>) -> PyResult<String> {
        self.with_loader(py, |loader| {
            serde_json::to_string(loader.cursor()).map_err(invalid)
        })
    }

    fn resume(&self, py: Python<'_>, cursor: &str, allow_feature_changes: bool) -> PyResult<()> {
        let cursor: Cursor = serde_json::from_str(cursor).map_err(invalid)?;
        self.with_loader(py, |loader| {
            let resumed = match allow_feature_changes {
                true => loader.resume_with_feature_changes(cursor),
                false => loader.resume(cursor),
            };
            resumed.map_err(raise)?;
            *self.marker.lock() = Some(loader.marker());
            Ok(())
        })
    }

    fn mark(&self, py: Python<'_>, name: &str, cursor: &str) -> PyResult<()> {
        let cursor: Cursor = serde_json::from_str(cursor).map_err(invalid)?;
        let marker = self.marker.lock().clone().ok_or_else(closed)?;
        self.background
            .wait(py, marker.mark(name, &cursor))?
            .map_err(raise)
    }

    fn recipe<'py>(&self, py: Python<'py>, cursor: &str) -> PyResult<Bound<'py, PyBytes>> {
        let cursor: Cursor = serde_json::from_str(cursor).map_err(invalid)?;
        let recipes = self.recipes.lock().clone().ok_or_else(closed)?;
        let asking = async { recipes.at(&cursor).await.map(|recipe| recipe.to_bytes()) };
        let recipe = self.background.wait(py, asking)?.map_err(raise)?;
        Ok(PyBytes::new(py, &recipe))
    }

    /// Appends the next step to `held`. Were it returned, a pending Ctrl-C would be raised first,
    /// and the step lost. Unless it may `wait`, it appends only what is ready.
    fn next_into(&self, held: &Bound<'_, PyList>, wait: bool) -> PyResult<()> {
        self.background.check_process()?;
        let py = held.py();
        let next = match self.next_soon(py, wait)? {
            None => self.next_at_length(py, wait)?,
            next => next,
        };
        next.map_or(Ok(()), |next| held.append(self.convert(py, next)?))
    }

    /// From now on each batch's arrays lie in one buffer: a lent one, if there is one to fit.
    fn start_packing(&self) {
        self.lent.start_packing();
    }

    /// The caller must leave `array` alone until `upcoming` or a batch shows it.
    fn lend(&self, array: Bound<'_, PyArray1<u8>>) -> PyResult<()> {
        self.background.check_process()?;
        if !self.closing.is_cancelled() {
            self.lent.lend(Box::new(LentArray::new(array)?));
        }
        Ok(())
    }

    /// The lent arrays that hold any of the next `count` steps, and how many bytes of each are used.
    fn upcoming<'py>(
        &self,
        py: Python<'py>,
        count: usize,
    ) -> PyResult<Vec<(Bound<'py, PyArray1<u8>>, usize)>> {
        self.background.check_process()?;
        let loader = self.loader.try_lock();
        let Ok(Some(loader)) = loader.as_deref() else {
            return Ok(Vec::new());
        };
        Ok(loader.upcoming(count, |packed| {
            Some((lent_array(py, &packed.buffer)?, packed.packing.bytes))
        }))
    }

    /// The instructions that every hand-over refers to.
    fn program<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<i64>>> {
        let words = self.with_loader(py, |loader| Ok(loader.program().to_vec()))?;
        Ok(PyArray1::from_vec(py, words))
    }

    /// The hand-overs that are ready, and that no step has reached.
    fn upcoming_handovers(&self) -> PyResult<Vec<Handover>> {
        self.background.check_process()?;
        let loader = self.loader.try_lock();
        let Ok(Some(loader)) = loader.as_deref() else {
            return Ok(Vec::new());
        };
        let handovers = loader.upcoming_handovers();
        Ok(handovers.into_iter().map(Handover).collect())
    }

    /// The counts and the stalls, as a JSON array of two objects.
    fn stats(&self) -> PyResult<String> {
        self.background.check_process()?;
        serde_json::to_string(&(&*self.stats.lock(), self.stalls.read())).map_err(invalid)
    }

    fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock())
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if self.background.is_forked() {
            return Ok(());
        }
        self.closing.cancel();
        self.marker.lock().take();
        self.recipes.lock().take();
        self.lent.clear();
        self.background.wait(py, async {
            if let Some(loader) = self.loader.lock().await.take() {
                loader.close().await;
            }
        })
    }
}

impl Loader {
    /// A step that is ready or nearly so. For one that is ready, this thread keeps the GIL.
    fn next_soon(&self, py: Python<'_>, wait: bool) -> PyResult<Option<Next>> {
        let mut loader = self.loader.try_lock();
        let Ok(Some(loader)) = loader.as_deref_mut() else {
            return Ok(None);
        };
        let _runtime = self.background.handle().enter();
        let mut next = loader.try_next();
        if wait && matches!(next, Ok(None)) {
            next = py.detach(|| loader.next_within(BRIEF_WAIT));
        }
        self.stats.lock().clone_from(loader.stats());
        next.map_err(raise)
    }

    fn next_at_length(&self, py: Python<'_>, wait: bool) -> PyResult<Option<Next>> {
        let next = self.closing.run_until_cancelled(async {
            let mut loader = self.loader.lock().await;
            let loader = loader.as_mut()?;
            let next = match wait {
                true => loader.next().await.map(Some),
                false => loader.try_next(),
            };
            self.stats.lock().clone_from(loader.stats());
            Some(next)
        });
        let next = self.background.wait(py, next)?.flatten();
        next.unwrap_or(Ok(Some(Next::End))).map_err(raise)
    }

    /// A `headrace.Batch`, or "idle", or "end".
    fn convert<'py>(&self, py: Python<'py>, next: Next) -> PyResult<Bound<'py, PyAny>> {
        let step = match next {
            Next::Step(step) => step,
            Next::Idle => return Ok("idle".into_pyobject(py)?.into_any()),
            Next::End => return Ok("end".into_pyobject(py)?.into_any()),
        };
        let keys = match Arc::ptr_eq(&step.layout, &self.layout) {
            true => self.keys.clone_ref(py),
            false => PyTuple::new(py, step.layout.keys())?.unbind(),
        };
        step::to_batch(py, step, keys)
    }

    fn with_loader<T: Send>(
        &self,
        py: Python<'_>,
        action: impl FnOnce(&mut headrace_client::Loader) -> PyResult<T> + Send,
    ) -> PyResult<T> {
        self.background.wait(py, async {
            match self.loader.lock().await.as_mut() {
                Some(loader) => action(loader),
                None => Err(closed()),
            }
        })?
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        if self.background.is_forked() {
            std::mem::forget((self.loader.get_mut().take(), self.marker.get_mut().take()));
            std::mem::forget(self.recipes.get_mut().take());
        }
    }
}

fn closed() -> PyErr {
    invalid("this Loader is closed; make a new one")
}
