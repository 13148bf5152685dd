//! Tables and table functions for Python's DataFusion, as the capsules of its FFI.

use pilum::StorageOptions;
use pilum_datafusion::{Argument, Function, PilumTable, Relation, Tables, ffi};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::context::Context;
use crate::error::{OrRaise, invalid};
use crate::handle::Handle;
use crate::{call, import};

/// A table, or the hits of a search.
#[pyclass(frozen, module = "pilum._pilum")]
pub(crate) struct DataFusionTable(PilumTable);

impl DataFusionTable {
    fn of(relation: Relation) -> PyResult<Self> {
        PilumTable::of_relation(relation).map(Self).map_err(invalid)
    }
}

#[pymethods]
impl DataFusionTable {
    #[classattr]
    const MAJOR_VERSION: u64 = ffi::MAJOR_VERSION;

    #[new]
    fn new(table: &Handle, has_row_id: bool) -> PyResult<Self> {
        let (table, control) = table.parts();
        Self::of(Relation::of_table(table.with_control(control), has_row_id).or_raise()?)
    }

    fn provider<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        PyCapsule::new_with_value(py, ffi::table_provider(self.0.clone()), c"datafusion_table_provider")
    }
}

/// What a session needs for the filters of its joins and top-k to reach a scan.
#[pyclass(frozen, module = "pilum._pilum")]
pub(crate) struct DynamicFilterRule;

#[pymethods]
impl DynamicFilterRule {
    #[new]
    fn new() -> Self {
        Self
    }

    fn __datafusion_physical_optimizer_rule__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        PyCapsule::new_with_value(py, ffi::dynamic_filter_rule(), c"datafusion_physical_optimizer_rule")
    }
}

/// The table functions of one session.
#[pyclass(frozen, module = "pilum._pilum")]
pub(crate) struct TableFunctions(Tables);

#[pymethods]
impl TableFunctions {
    #[new]
    fn new(storage_options: Option<StorageOptions>, context: Option<&Context>) -> Self {
        Self(Tables::new(storage_options.unwrap_or_default(), context.map(|context| context.inner.clone())))
    }

    /// The name of each, and that with its parameters.
    #[staticmethod]
    fn signatures() -> [(&'static str, String); 3] {
        Function::ALL.map(|function| (function.name(), function.to_string()))
    }

    /// Each argument is an Arrow array of one value.
    fn call(
        &self,
        py: Python<'_>,
        name: &str,
        arguments: Vec<Bound<'_, PyAny>>,
    ) -> PyResult<DataFusionTable> {
        let function = Function::ALL.into_iter().find(|function| function.name() == name);
        let function = function.ok_or_else(|| invalid(format!("there is no table function {name:?}")))?;
        let mut values = Vec::new();
        for argument in &arguments {
            values.extend(Argument::from_array(&import::array(argument)?).or_raise()?);
        }
        DataFusionTable::of(call::run_briefly(py, || function.call(&values, &self.0))?)
    }
}
