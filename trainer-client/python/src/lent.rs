//! NumPy arrays that a loader assembles batches in, for `headrace._copier`.

use std::any::Any;
use std::ptr::NonNull;

use headrace_client::{HostBuffer, Layout, LentBuffer, Packed};
use numpy::{IntoPyArray, PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

use crate::errors::invalid;

/// An array that Python leaves alone until it comes back with a step.
#[derive(Debug)]
pub struct LentArray {
    bytes: NonNull<[u8]>,
    /// Keeps `bytes` alive.
    array: Py<PyArray1<u8>>,
}

#[allow(unsafe_code)]
// SAFETY: `bytes` is plain memory that any thread may use, and is reached only through `&mut self`.
unsafe impl Send for LentArray {}
#[allow(unsafe_code)]
// SAFETY: As for `Send`.
unsafe impl Sync for LentArray {}

impl AsMut<[u8]> for LentArray {
    #[allow(unsafe_code)]
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: `new` found the array contiguous and writable, and NumPy does not move the memory
        // of an array that has other references. The lender reads it only once it has been filled.
        unsafe { self.bytes.as_mut() }
    }
}

impl LentBuffer for LentArray {}

impl LentArray {
    pub fn new(array: Bound<'_, PyArray1<u8>>) -> PyResult<Self> {
        let mut borrowed = array.try_readwrite().map_err(invalid)?;
        let bytes = NonNull::from(borrowed.as_slice_mut().map_err(invalid)?);
        drop(borrowed);
        Ok(Self {
            bytes,
            array: array.unbind(),
        })
    }
}

/// The array of `buffer`, if it is a lent one.
pub fn lent_array<'py>(py: Python<'py>, buffer: &HostBuffer) -> Option<Bound<'py, PyArray1<u8>>> {
    let HostBuffer::Lent(buffer) = buffer else {
        return None;
    };
    let lent: &LentArray = (&**buffer as &dyn Any).downcast_ref()?;
    Some(lent.array.bind(py).clone())
}

/// A `headrace._packed.Packed`.
pub fn to_python<'py>(
    py: Python<'py>,
    packed: Packed,
    layout: &Layout,
) -> PyResult<Bound<'py, PyAny>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let buffer = match (lent_array(py, &packed.buffer), packed.buffer) {
        (_, HostBuffer::Heap(bytes)) => bytes.into_pyarray(py),
        (lent, HostBuffer::Lent(_)) => lent.expect("only arrays are lent to this loader"),
    };
    let packing = packed.packing;
    let arrays = (packing.arrays.into_iter()).map(|a| (a.name, a.dtype, a.shape, a.offset));
    let shared_names = (!layout.shared.is_empty()).then(|| {
        let all_keys = layout.all_sparse().map(|feature| &feature.name);
        (layout.shared_keys(), Vec::from_iter(all_keys))
    });
    CLASS.import(py, "headrace._packed", "Packed")?.call1((
        buffer,
        packing.bytes,
        Vec::from_iter(arrays),
        packing.length_per_key,
        packing.shared_length_per_key,
        shared_names,
    ))
}
