//! Makes a `headrace.Batch` of a loader's step, on the trainer's thread and with cold caches.
//!
//! Every trainer uses the arrays, so they are made at once. The cursor, the keys and an empty
//! passthrough together cost more than the arrays, and are made when they are first read.

use headrace_client::Cursor;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyTuple, PyType};

use crate::batch;
use crate::errors::invalid;
use crate::lent;

/// What a batch makes its lazy attributes from.
#[pyclass(frozen, module = "headrace._native")]
pub struct Step {
    cursor: Cursor,
    keys: Py<PyTuple>,
    rows: usize,
}

#[pymethods]
impl Step {
    fn cursor(&self) -> PyResult<String> {
        serde_json::to_string(&self.cursor).map_err(invalid)
    }

    fn keys<'py>(&self, py: Python<'py>) -> Bound<'py, PyList> {
        self.keys.bind(py).to_list()
    }

    fn no_columns<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        batch::no_columns(py, self.rows)
    }
}

pub fn to_batch(
    py: Python<'_>,
    step: headrace_client::Step,
    keys: Py<PyTuple>,
) -> PyResult<Bound<'_, PyAny>> {
    static BATCH: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    static NEW: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let class = BATCH.import(py, "headrace.batch", "Batch")?;
    let new = NEW.get_or_try_init(py, || class.getattr("__new__").map(Bound::unbind))?;
    let blank = new.bind(py).call1((class,))?;
    let (cursor, rows) = (step.cursor, step.batch.rows);
    blank.setattr(intern!(py, "_step"), Step { cursor, keys, rows })?;
    if let Some(packed) = step.packed {
        batch::set_host_arrays(
            py,
            step.batch.positions,
            &step.batch.passthrough,
            |name, array| blank.setattr(name, array),
        )?;
        lent::to_python(py, packed, &step.layout)?.call_method1(intern!(py, "fill"), (&blank,))?;
        return Ok(blank);
    }
    batch::set_arrays(py, step.batch, &step.layout, |name, array| {
        blank.setattr(name, array)
    })?;
    Ok(blank)
}
