//! Hands a batch's buffers to NumPy, which takes them over without a copy.

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_pyarrow::ToPyArrow;
use arrow_schema::Schema;
use headrace_client::{Batch, Ids, Layout};
use numpy::{IntoPyArray, PyArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

use crate::errors::invalid;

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
    let passthrough = match batch.passthrough.num_columns() {
        0 => no_columns(py, batch.rows)?,
        _ => batch.passthrough.to_pyarrow(py)?,
    };
    arrays.set_item(intern!(py, "passthrough"), passthrough)?;
    Ok(arrays)
}

/// A `pyarrow.RecordBatch` with no columns. Slicing one is far quicker than exporting one.
fn no_columns(py: Python<'_>, rows: usize) -> PyResult<Bound<'_, PyAny>> {
    static LONGEST: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let longest = LONGEST.get_or_try_init(py, || {
        let options = RecordBatchOptions::new().with_row_count(Some(i32::MAX as usize));
        let batch = RecordBatch::try_new_with_options(Schema::empty().into(), Vec::new(), &options);
        batch.map_err(invalid)?.to_pyarrow(py).map(Bound::unbind)
    })?;
    longest
        .bind(py)
        .call_method1(intern!(py, "slice"), (0, rows))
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
    names.set_item(
        "weighted",
        sparse()
            .map(|feature| feature.is_weighted)
            .collect::<Vec<_>>(),
    )?;
    Ok(names)
}
