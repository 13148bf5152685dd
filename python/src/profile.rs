//! `pilum.Profile`: what the calls on a table did.

use pilum::Counter;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

/// What the calls inside `with table.profile()` did. Print it for a summary.
#[pyclass(frozen, module = "pilum")]
pub(crate) struct Profile(pub pilum::Profile);

#[pymethods]
impl Profile {
    #[new]
    fn new() -> Self {
        Self(pilum::Profile::new())
    }

    /// The plan of the latest scan or search.
    #[getter]
    fn plan(&self) -> String {
        self.0.plan()
    }

    /// The seconds in each phase, summed over threads.
    #[getter]
    fn phases<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.0.phases().into_iter().map(|(name, time)| (name, time.as_secs_f64())).into_py_dict(py)
    }

    /// Totals by name, such as `reads`, `bytes` and `cache_hits`.
    #[getter]
    fn counts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        Counter::ALL.iter().map(|&counter| (counter.name(), self.0.count(counter))).into_py_dict(py)
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
