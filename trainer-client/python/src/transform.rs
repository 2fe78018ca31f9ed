//! The native half of `headrace.Transform`, and of the comparison of recipes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_pyarrow::PyArrowType;
use arrow_schema::Schema;
use headrace_client::{Credentials, FeatureService, Layout};
use headrace_transform::{Input, Recipe};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::batch;
use crate::errors::{invalid, raise};
use crate::loader::JobSource;
use crate::operator::interruption_or_invalid;
use crate::waiting::Background;

/// The address of a deriver, the timeout in seconds, the token and the CA file.
type DeriverArguments = (String, Option<f64>, Option<String>, Option<PathBuf>);
/// A batch's arrays, and warnings about its rows.
type Applied<'py> = (Bound<'py, PyDict>, Vec<String>);

#[pyclass(frozen, module = "headrace._native")]
pub struct Transform {
    transform: headrace_transform::Transform,
    /// The trainer's where that is known, so that a model can be sized from it.
    layout: Arc<Layout>,
    job_name: String,
    deriver: Option<Deriver>,
}

#[pymethods]
impl Transform {
    #[new]
    fn new(
        py: Python<'_>,
        job: JobSource,
        schema: PyArrowType<Schema>,
        artifact: Option<&[u8]>,
        deriver: Option<DeriverArguments>,
    ) -> PyResult<Self> {
        let job = job.read()?;
        let transform = py.detach(|| headrace_transform::Transform::new(&job, &schema.0, artifact));
        let transform = transform.map_err(invalid)?;
        Ok(Self {
            layout: transform.layout().clone(),
            transform,
            job_name: job.name,
            deriver: Deriver::at(py, deriver)?,
        })
    }

    #[staticmethod]
    fn from_recipe(
        py: Python<'_>,
        recipe: &[u8],
        deriver: Option<DeriverArguments>,
    ) -> PyResult<Self> {
        let recipe = py.detach(|| Recipe::from_bytes(recipe)).map_err(invalid)?;
        let transform = py.detach(|| headrace_transform::Transform::from_recipe(&recipe));
        Ok(Self {
            transform: transform.map_err(invalid)?,
            layout: recipe.layout().map_err(invalid)?,
            job_name: recipe.job().name.clone(),
            deriver: Deriver::at(py, deriver)?,
        })
    }

    fn names<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let names = batch::names(py, &self.layout)?;
        names.set_item("job_name", &self.job_name)?;
        names.set_item("table_id", self.transform.table_id())?;
        Ok(names)
    }

    /// Whether the ids of each embedding table keep their meaning from `old` to `new`, as JSON.
    #[staticmethod]
    fn compare_recipes(py: Python<'_>, old: &[u8], new: &[u8]) -> PyResult<String> {
        py.detach(|| {
            let read = |bytes| Recipe::from_bytes(bytes).map_err(invalid);
            let changes = read(new)?.changes_since(&read(old)?).map_err(invalid)?;
            serde_json::to_string(&changes).map_err(invalid)
        })
    }

    fn warnings(&self) -> Vec<String> {
        self.transform.warnings().to_vec()
    }

    fn apply<'py>(
        &self,
        py: Python<'py>,
        rows: PyArrowType<RecordBatch>,
    ) -> PyResult<Applied<'py>> {
        self.apply_to(py, Input::Arrow(&rows.0))
    }

    fn apply_json<'py>(&self, py: Python<'py>, text: &[u8]) -> PyResult<Applied<'py>> {
        self.apply_to(py, Input::Json(text))
    }
}

impl Transform {
    fn apply_to<'py>(&self, py: Python<'py>, input: Input) -> PyResult<Applied<'py>> {
        let transform = &self.transform;
        let finish = |mut request: headrace_transform::Request| {
            let warnings = request.take_warnings();
            Ok((transform.finish(request)?, warnings))
        };
        let finished = match &self.deriver {
            // Taking the GIL back can be a long wait, so it is let go only once.
            None => py.detach(|| transform.read(input).and_then(finish)),
            Some(deriver) => {
                let link = deriver.link(py)?;
                let applying = async {
                    let mut request = transform.read(input).map_err(invalid)?;
                    let completed = link.service.complete(transform, &mut request).await;
                    completed.map_err(raise).map(|()| finish(request))
                };
                link.background.wait(py, applying)??
            }
        };
        let (batch, warnings) = finished.map_err(interruption_or_invalid)?;
        Ok((batch::arrays(py, batch, transform.layout())?, warnings))
    }
}

/// Servers often load a model and then fork, so each process makes a link of its own.
struct Deriver {
    address: String,
    credentials: Credentials,
    timeout: Duration,
    /// Locked only with the GIL, which a fork holds too.
    link: Mutex<Option<Arc<Link>>>,
}

struct Link {
    service: FeatureService,
    background: Background,
}

impl Deriver {
    fn at(py: Python<'_>, arguments: Option<DeriverArguments>) -> PyResult<Option<Self>> {
        let Some((address, timeout, token, ca_file)) = arguments else {
            return Ok(None);
        };
        let timeout = timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let deriver = Self {
            address,
            credentials: Credentials::new(token.as_deref(), ca_file.as_deref()).map_err(invalid)?,
            timeout: timeout.unwrap_or(Duration::MAX),
            link: Mutex::default(),
        };
        // A bad address is refused now, and not at the first request.
        deriver.link(py)?;
        Ok(Some(deriver))
    }

    fn link(&self, py: Python<'_>) -> PyResult<Arc<Link>> {
        self.forget_inherited_link();
        if let Some(link) = self.link.lock().clone() {
            return Ok(link);
        }
        let background = Background::new()?;
        let linking = async { FeatureService::new(&self.address, &self.credentials, self.timeout) };
        let link = Arc::new(Link {
            service: background.wait(py, linking)?.map_err(raise)?,
            background,
        });
        *self.link.lock() = Some(link.clone());
        Ok(link)
    }

    /// Dropping it would take locks that the parent's threads may have held.
    fn forget_inherited_link(&self) {
        std::mem::forget(self.link.lock().take_if(|link| link.background.is_forked()));
    }
}

impl Drop for Deriver {
    fn drop(&mut self) {
        self.forget_inherited_link();
    }
}
