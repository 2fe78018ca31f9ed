//! Raises the exceptions that `headrace/errors.py` defines.

use headrace_client::LoaderError;
use pyo3::import_exception;
use pyo3::prelude::*;

import_exception!(headrace.errors, ExpiredError);
import_exception!(headrace.errors, HeadraceError);
import_exception!(headrace.errors, InvalidError);
import_exception!(headrace.errors, OldWorkerError);
import_exception!(headrace.errors, WaitTimeout);

pub fn raise(error: LoaderError) -> PyErr {
    match error {
        LoaderError::Invalid(message) => InvalidError::new_err(message),
        LoaderError::Expired(message) => ExpiredError::new_err(message),
        LoaderError::TimedOut(message) => WaitTimeout::new_err(message),
        LoaderError::OldWorkers(message) => OldWorkerError::new_err(message),
        other => HeadraceError::new_err(other.to_string()),
    }
}

pub fn invalid(error: impl ToString) -> PyErr {
    InvalidError::new_err(error.to_string())
}
