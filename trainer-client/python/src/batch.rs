//! Hands a batch's buffers to NumPy, which takes them over without a copy.

use arrow_pyarrow::ToPyArrow;
use headrace_client::{Batch, Ids, Layout};
use numpy::{IntoPyArray, PyArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// The arguments of `headrace.Batch`, but for `keys` and `cursor`.
pub fn arrays<'py>(py: Python<'py>, batch: Batch, layout: &Layout) -> PyResult<Bound<'py, PyDict>> {
    let dense_shape = [batch.rows, layout.dense_names.len()];
    let label_shape = [batch.rows, layout.label_names.len()];
    let values = match batch.values {
        Ids::I32(ids) => ids.into_pyarray(py).into_any(),
        Ids::I64(ids) => ids.into_pyarray(py).into_any(),
    };
    let optional = |values: Option<Vec<f32>>| values.map(|values| values.into_pyarray(py));
    let arrays = PyDict::new(py);
    arrays.set_item(
        intern!(py, "dense"),
        batch.dense.into_pyarray(py).reshape(dense_shape)?,
    )?;
    arrays.set_item(
        intern!(py, "labels"),
        batch.labels.into_pyarray(py).reshape(label_shape)?,
    )?;
    arrays.set_item(
        intern!(py, "label_mask"),
        batch.label_mask.into_pyarray(py).reshape(label_shape)?,
    )?;
    arrays.set_item(intern!(py, "values"), values)?;
    arrays.set_item(intern!(py, "lengths"), batch.lengths.into_pyarray(py))?;
    arrays.set_item(intern!(py, "weights"), optional(batch.weights))?;
    arrays.set_item(
        intern!(py, "sample_weights"),
        optional(batch.sample_weights),
    )?;
    arrays.set_item(intern!(py, "positions"), batch.positions.into_pyarray(py))?;
    arrays.set_item(
        intern!(py, "passthrough"),
        batch.passthrough.to_pyarrow(py)?,
    )?;
    Ok(arrays)
}

/// The attributes of `headrace.batch.Features`.
pub fn names<'py>(py: Python<'py>, layout: &Layout) -> PyResult<Bound<'py, PyDict>> {
    let names = PyDict::new(py);
    let sparse = || layout.sparse.iter();
    names.set_item("label_names", &layout.label_names)?;
    names.set_item("dense_names", &layout.dense_names)?;
    names.set_item("keys", layout.keys())?;
    names.set_item(
        "buckets",
        sparse().map(|feature| feature.buckets).collect::<Vec<_>>(),
    )?;
    names.set_item(
        "tables",
        sparse().map(|feature| &feature.table).collect::<Vec<_>>(),
    )?;
    Ok(names)
}
