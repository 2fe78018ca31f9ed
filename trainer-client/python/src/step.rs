//! Makes a `headrace.Batch` of a loader's step, on the trainer's thread and with cold caches.
//!
//! Every trainer uses the arrays, so they are made at once. The cursor, the keys and an empty
//! passthrough together cost more than the arrays, and are made when they are first read.

use std::sync::Arc;

use headrace_client::{Cursor, Layout};
use parking_lot::Mutex;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyString, PyTuple, PyType};

use crate::batch;
use crate::errors::invalid;
use crate::handover::Handover;
use crate::lent;

/// What a batch makes its lazy attributes from.
#[pyclass(frozen, module = "headrace._native")]
pub struct Step {
    cursor: Cursor,
    keys: Py<PyTuple>,
    rows: usize,
    layout: Arc<Layout>,
    /// For a device to make the arrays from, and which of its steps this is.
    handover: Mutex<Option<Arc<headrace_client::Handover>>>,
    #[pyo3(get)]
    index: usize,
}

#[pymethods]
impl Step {
    fn cursor(&self) -> PyResult<String> {
        serde_json::to_string(&self.cursor).map_err(invalid)
    }

    fn keys<'py>(&self, py: Python<'py>) -> Bound<'py, PyList> {
        self.keys.bind(py).to_list()
    }

    fn shared_keys(&self) -> Vec<&str> {
        self.layout.shared_keys()
    }

    fn all_keys(&self) -> Vec<&str> {
        (self.layout.all_sparse().map(|feature| &*feature.name)).collect()
    }

    #[getter]
    fn handover(&self) -> PyResult<Handover> {
        let handover = self.handover.lock().clone().map(Handover);
        handover.ok_or_else(|| invalid("this step has no hand-over"))
    }

    /// So that a batch that is kept does not keep a pinned buffer.
    fn drop_handover(&self) {
        let handover = self.handover.lock().take();
        drop(handover);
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
    let (handover, index) = step.handover.unzip();
    let are_arrays_elsewhere = handover.is_some() || step.packed.is_some();
    let lazy = Step {
        cursor: step.cursor,
        keys,
        rows: step.batch.rows,
        layout: step.layout.clone(),
        handover: handover.into(),
        index: index.unwrap_or(0),
    };
    blank.setattr(intern!(py, "_step"), lazy)?;
    let set = |name: &Bound<'_, PyString>, array: Bound<'_, PyAny>| blank.setattr(name, array);
    match are_arrays_elsewhere {
        true => batch::set_host_arrays(py, step.batch.positions, &step.batch.passthrough, set)?,
        false => batch::set_arrays(py, step.batch, &step.layout, set)?,
    }
    if let Some(packed) = step.packed {
        lent::to_python(py, packed, &step.layout)?.call_method1(intern!(py, "fill"), (&blank,))?;
    }
    Ok(blank)
}
