//! What `headrace._device` gets of a loader's hand-overs.

use std::sync::Arc;

use headrace_client::HostBuffer;
use headrace_transform::HANDOVER_RECORDS;
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use crate::errors::invalid;
use crate::lent::{LentArray, lent_array};

#[pyclass(frozen, module = "headrace._native")]
pub struct Handover(pub Arc<headrace_client::Handover>);

#[pymethods]
impl Handover {
    #[getter]
    fn serial(&self) -> u64 {
        self.0.serial
    }

    #[getter]
    fn nbytes(&self) -> usize {
        self.0.bytes
    }

    /// The lent array that it was written in, or else one that takes over its memory.
    #[getter]
    fn array<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyArray1<u8>>>> {
        let mut buffer = self.0.buffer.lock();
        if let HostBuffer::Heap(bytes) = &mut *buffer {
            let array = std::mem::take(bytes).into_pyarray(py);
            *buffer = HostBuffer::Lent(Box::new(LentArray::new(array)?));
        }
        Ok(lent_array(py, &buffer))
    }
}

/// The bytes that a text such as "512MiB" stands for.
#[pyfunction]
fn parse_size(text: &str) -> PyResult<u64> {
    let size = text.parse::<headrace_settings::Size>();
    Ok(size.map_err(invalid)?.0)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let records = (HANDOVER_RECORDS.iter()).map(|&(record, fields)| (record, fields.to_vec()));
    module.add("HANDOVER_RECORDS", records.into_py_dict(module.py())?)?;
    module.add_function(wrap_pyfunction!(parse_size, module)?)?;
    module.add_class::<Handover>()
}
