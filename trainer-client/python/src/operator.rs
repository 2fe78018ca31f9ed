//! Runs `@headrace.operator` functions in this process, on whichever thread computes a block.
//!
//! Only `apply` takes the GIL, and it holds no lock meanwhile. Nothing of Python's outlives the
//! block's computation, so no cache or loader ever waits for the GIL to free a result.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering};

use arrow_array::{ArrayRef, make_array};
use arrow_data::ArrayData;
use arrow_data::transform::MutableArrayData;
use arrow_pyarrow::{FromPyArrow, ToPyArrow};
use arrow_schema::DataType;
use headrace_table::ColumnType;
use headrace_transform::{Operator, OperatorError, replace_operator};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::errors::invalid;

/// Python ends any thread that asks for the GIL while it shuts down, and ending a Rust thread in
/// that way aborts the process. So calls are counted, and are over before the shutdown begins.
static CALLS: AtomicIsize = AtomicIsize::new(0);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// That thread may go on calling operators, from other exit handlers.
    static IS_EXITING_THREAD: Cell<bool> = const { Cell::new(false) };
    /// A Ctrl-C or an exit that ended this thread's last call, for its caller to raise.
    static INTERRUPTION: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

struct PythonOperator {
    name: String,
    version: String,
    returns: ColumnType,
    /// Takes the arrays, and gives an array or else the text of an error.
    call: Py<PyAny>,
}

impl Operator for PythonOperator {
    fn name(&self) -> &str {
        &self.name
    }

    fn version(&self) -> &str {
        &self.version
    }

    fn returns(&self, _inputs: &[DataType]) -> Result<DataType, OperatorError> {
        Ok(self.returns.to_arrow())
    }

    fn apply(&self, inputs: &[ArrayRef]) -> Result<ArrayRef, OperatorError> {
        let _call = CountedCall::begin()?;
        Python::attach(|py| {
            self.call(py, inputs).unwrap_or_else(|error| {
                let text = error.to_string();
                if !error.is_instance_of::<PyException>(py) {
                    INTERRUPTION.set(Some(error));
                }
                Err(text.into())
            })
        })
    }
}

impl PythonOperator {
    fn call(&self, py: Python, inputs: &[ArrayRef]) -> PyResult<Result<ArrayRef, OperatorError>> {
        let arrays = inputs.iter().map(|input| input.to_data().to_pyarrow(py));
        let arrays = PyTuple::new(py, arrays.collect::<PyResult<Vec<_>>>()?)?;
        let result = self.call.bind(py).call1(arrays)?;
        Ok(match result.extract::<String>() {
            Ok(traceback) => Err(traceback.into()),
            Err(_) => owned(ArrayData::from_pyarrow_bound(&result)?),
        })
    }
}

/// Numbers may lie in NumPy's memory, which takes the GIL to free, and which the function may write
/// to again while a cache still holds it. So they are copied. Strings never reach a cache.
fn owned(result: ArrayData) -> Result<ArrayRef, OperatorError> {
    if *result.data_type() == DataType::Binary {
        return Ok(make_array(result));
    }
    let mut copy = MutableArrayData::try_new(vec![&result], false, result.len())?;
    copy.try_extend(0, 0, result.len())?;
    Ok(make_array(copy.freeze()))
}

struct CountedCall;

impl CountedCall {
    fn begin() -> Result<Self, OperatorError> {
        CALLS.fetch_add(1, Ordering::SeqCst);
        let call = Self;
        match IS_EXITING.load(Ordering::SeqCst) && !IS_EXITING_THREAD.get() {
            true => Err("Python is exiting".into()),
            false => Ok(call),
        }
    }
}

impl Drop for CountedCall {
    fn drop(&mut self) {
        CALLS.fetch_sub(1, Ordering::SeqCst);
    }
}

/// What to raise for `error`, which this thread met while it computed features.
pub fn interruption_or_invalid(error: impl ToString) -> PyErr {
    INTERRUPTION.take().unwrap_or_else(|| invalid(error))
}

/// Returns the type's name in its usual spelling.
#[pyfunction]
fn column_type(name: &str) -> PyResult<String> {
    Ok(name.parse::<ColumnType>().map_err(invalid)?.to_string())
}

#[pyfunction]
fn set_operator(name: String, version: String, returns: &str, call: Py<PyAny>) -> PyResult<()> {
    let operator = PythonOperator {
        name,
        version,
        returns: returns.parse().map_err(invalid)?,
        call,
    };
    replace_operator(operator).map_err(invalid)
}

/// Refuses other threads' calls from now on. Returns whether all that were under way are over.
#[pyfunction]
fn stop_operator_calls() -> bool {
    IS_EXITING_THREAD.set(true);
    IS_EXITING.store(true, Ordering::SeqCst);
    CALLS.load(Ordering::SeqCst) <= 0
}

/// For a forked child, which has none of the threads that were making them.
#[pyfunction]
fn forget_operator_calls() {
    CALLS.store(0, Ordering::SeqCst);
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(column_type, module)?)?;
    module.add_function(wrap_pyfunction!(set_operator, module)?)?;
    module.add_function(wrap_pyfunction!(stop_operator_calls, module)?)?;
    module.add_function(wrap_pyfunction!(forget_operator_calls, module)?)
}
