//! Hands a batch's buffers to NumPy, which takes them over without a copy.

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_pyarrow::ToPyArrow;
use arrow_schema::Schema;
use headrace_client::{Batch, Ids, Layout, SharedLists};
use numpy::ndarray::Array2;
use numpy::{Element, IntoPyArray};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString, PyType};

use crate::errors::invalid;

/// The arguments of `headrace.Batch`, but for `keys` and `cursor`.
pub fn arrays<'py>(py: Python<'py>, batch: Batch, layout: &Layout) -> PyResult<Bound<'py, PyDict>> {
    let arrays = PyDict::new(py);
    arrays.set_item(intern!(py, "passthrough"), no_columns(py, batch.rows)?)?;
    set_arrays(py, batch, layout, |name, array| {
        arrays.set_item(name, array)
    })?;
    Ok(arrays)
}

/// Gives `set` the same, but no passthrough without columns. Each array owns its buffer alone, so
/// that one that is kept does not keep the others.
pub fn set_arrays<'py>(
    py: Python<'py>,
    batch: Batch,
    layout: &Layout,
    set: impl Fn(&Bound<'py, PyString>, Bound<'py, PyAny>) -> PyResult<()>,
) -> PyResult<()> {
    let dense_shape = [batch.rows, layout.dense_names.len()];
    let label_shape = [batch.rows, layout.label_names.len()];
    let optional = |values: Option<Vec<f32>>| match values {
        Some(values) => vector(py, values),
        None => py.None().into_bound(py),
    };
    set(intern!(py, "dense"), matrix(py, batch.dense, dense_shape)?)?;
    set(
        intern!(py, "labels"),
        matrix(py, batch.labels, label_shape)?,
    )?;
    set(
        intern!(py, "label_mask"),
        matrix(py, batch.label_mask, label_shape)?,
    )?;
    set(intern!(py, "values"), ids(py, batch.values))?;
    set(intern!(py, "lengths"), vector(py, batch.lengths))?;
    set(intern!(py, "weights"), optional(batch.weights))?;
    set(
        intern!(py, "sample_weights"),
        optional(batch.sample_weights),
    )?;
    let shared = match batch.shared {
        Some(shared) => shared_lists(py, shared, layout)?,
        None => py.None().into_bound(py),
    };
    set(intern!(py, "shared"), shared)?;
    set_host_arrays(py, batch.positions, &batch.passthrough, set)
}

/// Gives `set` those of them that never go to a device.
pub fn set_host_arrays<'py>(
    py: Python<'py>,
    positions: Vec<i64>,
    passthrough: &RecordBatch,
    set: impl Fn(&Bound<'py, PyString>, Bound<'py, PyAny>) -> PyResult<()>,
) -> PyResult<()> {
    set(intern!(py, "positions"), vector(py, positions))?;
    if passthrough.num_columns() > 0 {
        set(intern!(py, "passthrough"), passthrough.to_pyarrow(py)?)?;
    }
    Ok(())
}

/// A `headrace.SharedLists`.
fn shared_lists<'py>(
    py: Python<'py>,
    shared: SharedLists,
    layout: &Layout,
) -> PyResult<Bound<'py, PyAny>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let weights = shared.weights.map(|weights| vector(py, weights));
    let fields = PyDict::new(py);
    fields.set_item(intern!(py, "keys"), layout.shared_keys())?;
    fields.set_item(intern!(py, "values"), ids(py, shared.values))?;
    fields.set_item(intern!(py, "lengths"), vector(py, shared.lengths))?;
    fields.set_item(intern!(py, "weights"), weights)?;
    fields.set_item(intern!(py, "inverse"), vector(py, shared.inverse))?;
    let all_keys = Vec::from_iter(layout.all_sparse().map(|feature| &feature.name));
    fields.set_item(intern!(py, "all_keys"), all_keys)?;
    (CLASS.import(py, "headrace._shared", "SharedLists")?).call((), Some(&fields))
}

fn ids(py: Python<'_>, ids: Ids) -> Bound<'_, PyAny> {
    match ids {
        Ids::I32(ids) => vector(py, ids),
        Ids::I64(ids) => vector(py, ids),
    }
}

fn vector<T: Element>(py: Python<'_>, values: Vec<T>) -> Bound<'_, PyAny> {
    values.into_pyarray(py).into_any()
}

fn matrix<T: Element>(
    py: Python<'_>,
    values: Vec<T>,
    shape: [usize; 2],
) -> PyResult<Bound<'_, PyAny>> {
    let array = Array2::from_shape_vec(shape, values).map_err(invalid)?;
    Ok(array.into_pyarray(py).into_any())
}

/// A `pyarrow.RecordBatch` with no columns. Slicing one is far quicker than exporting one.
pub fn no_columns(py: Python<'_>, rows: usize) -> PyResult<Bound<'_, PyAny>> {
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
    let sparse = || layout.all_sparse();
    names.set_item("label_names", &layout.label_names)?;
    names.set_item("dense_names", &layout.dense_names)?;
    let keys = Vec::from_iter(sparse().map(|feature| &feature.name));
    names.set_item("keys", keys)?;
    names.set_item("shared_keys", layout.shared_keys())?;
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
