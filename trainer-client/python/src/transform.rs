//! The native half of `headrace.Transform`.

use arrow_array::RecordBatch;
use arrow_pyarrow::PyArrowType;
use arrow_schema::Schema;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::batch;
use crate::errors::invalid;
use crate::loader::JobSource;

#[pyclass(frozen, module = "headrace._native")]
pub struct Transform(headrace_transform::Transform);

#[pymethods]
impl Transform {
    #[new]
    fn new(job: JobSource, schema: PyArrowType<Schema>, artifact: Option<&[u8]>) -> PyResult<Self> {
        headrace_transform::Transform::new(&job.read()?, &schema.0, artifact)
            .map(Self)
            .map_err(invalid)
    }

    fn names<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        batch::names(py, self.0.layout())
    }

    fn apply<'py>(
        &self,
        py: Python<'py>,
        rows: PyArrowType<RecordBatch>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let batch = py.detach(|| self.0.apply(&rows.0)).map_err(invalid)?;
        batch::arrays(py, batch, self.0.layout())
    }
}
