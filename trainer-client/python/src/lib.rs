//! The native half of the `headrace` Python package. Users call the wrappers in `headrace/`.

mod batch;
mod errors;
mod handover;
mod lent;
mod listing;
mod loader;
mod model_report;
mod operator;
mod producer;
mod step;
mod store;
mod transform;
mod waiting;

use headrace_host::allocator::{Shelves, recycle_while_reading};
use pyo3::prelude::*;

/// Batches are large and short-lived; the system allocator returns each to the kernel.
#[global_allocator]
static ALLOCATOR: Shelves = Shelves::closed();

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    recycle_while_reading(&ALLOCATOR);
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(listing::list_table, module)?)?;
    module.add_class::<loader::Loader>()?;
    module.add_class::<step::Step>()?;
    module.add_class::<transform::Transform>()?;
    handover::register(module)?;
    model_report::register(module)?;
    operator::register(module)?;
    store::register(module)?;
    producer::register(module)
}
