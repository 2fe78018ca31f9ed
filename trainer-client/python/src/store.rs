//! What `headrace._checkpoints` takes from the table crate: S3, and encryption under a key file.

use headrace_table::{Keys, Objects, TableError};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use crate::errors::{HeadraceError, WaitTimeout, invalid};
use crate::waiting::Background;

const PURPOSE: &str = "checkpoint";

type Given<'py> = PyReadonlyArray1<'py, u8>;
type Made<'py> = Bound<'py, PyArray1<u8>>;

/// `WaitTimeout` is an `OSError`, so callers treat a bucket that fails like a folder that does.
fn raise(error: TableError) -> PyErr {
    match error {
        TableError::Invalid(message) | TableError::Keys(message) => invalid(message),
        other if other.is_retryable() => WaitTimeout::new_err(other.to_string()),
        other => HeadraceError::new_err(other.to_string()),
    }
}

#[pyfunction]
fn checksum(py: Python<'_>, data: Given<'_>) -> PyResult<String> {
    let bytes = data.as_slice()?;
    Ok(format!("{:016x}", py.detach(|| xxh3_64(bytes))))
}

#[pyclass(frozen, module = "headrace._native")]
struct Bucket {
    objects: Objects,
    background: Background,
}

#[pymethods]
impl Bucket {
    #[new]
    fn new(url: &str) -> PyResult<Self> {
        Ok(Self {
            objects: Objects::connect(url).map_err(raise)?,
            background: Background::new()?,
        })
    }

    fn get<'py>(&self, py: Python<'py>, path: &str) -> PyResult<Option<Made<'py>>> {
        let found = self.wait(py, self.objects.get(path))?;
        Ok(found.map(|bytes| bytes.into_pyarray(py)))
    }

    fn put(&self, py: Python<'_>, path: &str, data: Given<'_>) -> PyResult<()> {
        let bytes = data.as_slice()?;
        self.wait(py, async { self.objects.put(path, bytes.to_vec()).await })
    }

    fn create(&self, py: Python<'_>, path: &str, data: Given<'_>) -> PyResult<bool> {
        self.wait(py, self.objects.create(path, data.as_slice()?.to_vec()))
    }

    fn delete(&self, py: Python<'_>, path: &str) -> PyResult<()> {
        self.wait(py, self.objects.delete(path))
    }

    fn list_after(&self, py: Python<'_>, folder: &str, after: &str) -> PyResult<Vec<String>> {
        self.wait(py, self.objects.list_after(folder, after))
    }

    fn list_folders(&self, py: Python<'_>, folder: &str) -> PyResult<Vec<String>> {
        self.wait(py, self.objects.list_folders(folder))
    }
}

impl Bucket {
    fn wait<T: Send>(
        &self,
        py: Python<'_>,
        work: impl Future<Output = Result<T, TableError>> + Send,
    ) -> PyResult<T> {
        self.background.wait(py, work)?.map_err(raise)
    }
}

#[pyclass(frozen, module = "headrace._native")]
struct Key(Keys);

#[pymethods]
impl Key {
    #[new]
    fn new(py: Python<'_>, path: &str) -> PyResult<Self> {
        py.detach(|| Keys::load(path)).map(Self).map_err(raise)
    }

    #[staticmethod]
    fn create(py: Python<'_>, path: &str) -> PyResult<()> {
        py.detach(|| Keys::create(path)).map(drop).map_err(raise)
    }

    /// Opening needs the same `place`, so a file that was moved does not open.
    fn seal<'py>(&self, py: Python<'py>, place: &str, plain: Given<'_>) -> PyResult<Made<'py>> {
        let plain = plain.as_slice()?;
        let sealed = py.detach(|| self.0.seal(PURPOSE, place.as_bytes(), plain));
        Ok(sealed.into_pyarray(py))
    }

    fn open<'py>(&self, py: Python<'py>, place: &str, sealed: Given<'_>) -> PyResult<Made<'py>> {
        let sealed = sealed.as_slice()?;
        let plain = py.detach(|| self.0.open(PURPOSE, place.as_bytes(), sealed));
        Ok(plain.map_err(raise)?.into_pyarray(py))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(checksum, module)?)?;
    module.add_class::<Bucket>()?;
    module.add_class::<Key>()
}
