//! The native half of `headrace.Producer`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_pyarrow::PyArrowType;
use headrace_client::{Credentials, ProducerError, ProducerOptions, Rows};
use pyo3::prelude::*;

use crate::errors::{WaitTimeout, invalid};
use crate::waiting::Background;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Producer>()
}

#[derive(FromPyObject)]
enum Payload<'py> {
    JsonLines(Bound<'py, pyo3::types::PyBytes>),
    Arrow(Vec<PyArrowType<RecordBatch>>),
}

#[pyclass(frozen, module = "headrace._native")]
struct Producer {
    producer: Arc<headrace_client::Producer>,
    background: Background,
}

impl Drop for Producer {
    /// Stopping the sending task takes locks that a thread which `fork` did not copy may hold.
    fn drop(&mut self) {
        if self.background.is_forked() {
            std::mem::forget(Arc::clone(&self.producer));
        }
    }
}

#[pymethods]
impl Producer {
    #[new]
    fn new(
        py: Python<'_>,
        addresses: Vec<String>,
        id: Option<String>,
        timeout: f64,
        buffer_bytes: u32,
        token: Option<&str>,
        ca_file: Option<PathBuf>,
    ) -> PyResult<Self> {
        let options = ProducerOptions {
            id,
            timeout: Duration::try_from_secs_f64(timeout).unwrap_or(Duration::MAX),
            buffer_bytes,
            credentials: Some(Credentials::new(token, ca_file.as_deref()).map_err(invalid)?),
        };
        let background = Background::new()?;
        let starting = async move { headrace_client::Producer::new(&addresses, options) };
        Ok(Self {
            producer: Arc::new(background.wait(py, starting)?.map_err(raise)?),
            background,
        })
    }

    #[getter]
    fn id(&self) -> &str {
        self.producer.id()
    }

    /// Returns whether the rows were queued.
    fn send(
        &self,
        py: Python<'_>,
        payload: Payload<'_>,
        outcomes: bool,
        sequence: Option<u64>,
        block: bool,
    ) -> PyResult<bool> {
        self.background.check_process()?;
        let mut rows = match payload {
            Payload::JsonLines(text) => Rows::json_lines(text.as_bytes()),
            Payload::Arrow(batches) => {
                let encode = || Rows::arrow(batches.iter().map(|batch| &batch.0));
                py.detach(encode).map_err(raise)?
            }
        };
        if outcomes {
            rows = rows.outcomes();
        }
        if let Some(sequence) = sequence {
            rows = rows.sequence(sequence);
        }
        if !block {
            return self.producer.try_send(rows).map_err(raise);
        }
        let sent = self.background.wait(py, self.producer.send(rows))?;
        sent.map(|()| true).map_err(raise)
    }

    /// Returns the receipt as JSON.
    fn flush(&self, py: Python<'_>) -> PyResult<String> {
        let receipt = self.background.wait(py, self.producer.flush())?;
        Ok(serde_json::json!(receipt.map_err(raise)?).to_string())
    }

    /// Returns the counts as JSON.
    fn stats(&self) -> PyResult<String> {
        self.background.check_process()?;
        Ok(serde_json::json!(self.producer.stats()).to_string())
    }
}

fn raise(error: ProducerError) -> PyErr {
    match error {
        ProducerError::Timeout(message) => WaitTimeout::new_err(message),
        other => invalid(other),
    }
}
