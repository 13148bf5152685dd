//! Adding, dropping, renaming and casting columns.

use std::sync::{Mutex, PoisonError};

use pilum::StagedColumns;
use pyo3::prelude::*;

use crate::arguments::{Count, Given, Path, Paths};
use crate::error::{OrRaise, Raised, invalid};
use crate::expression::Stored;
use crate::filter::Where;
use crate::handle::Handle;
use crate::import::Stream;
use crate::{export, import};

/// Columns to add, which can be used once.
#[pyclass(frozen, module = "pilum._pilum")]
pub(crate) struct NewColumns {
    columns: Mutex<Option<pilum::NewColumns>>,
    raised: Raised,
}

impl NewColumns {
    fn new(columns: pilum::NewColumns, raised: Raised) -> Self {
        Self { columns: Mutex::new(Some(columns)), raised }
    }

    fn take(&self) -> PyResult<pilum::NewColumns> {
        self.columns
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
            .ok_or_else(|| invalid("these columns were used before"))
    }
}

#[pymethods]
impl NewColumns {
    #[staticmethod]
    fn nulls(schema: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self::new(pilum::NewColumns::nulls(import::schema(schema)?.fields.clone()), Raised::default()))
    }

    #[staticmethod]
    fn values(values: Vec<(Path, Stored)>) -> Self {
        Self::new(
            pilum::NewColumns::values(values.into_iter().map(|(path, value)| (path.0, value.0))),
            Raised::default(),
        )
    }

    #[staticmethod]
    fn joined(data: Stream, on: Paths) -> Self {
        let raised = data.raised.clone();
        Self::new(pilum::NewColumns::joined(data, on.0), raised)
    }

    /// `function` takes and returns a `pyarrow.RecordBatch`.
    #[staticmethod]
    fn computed(
        function: Py<PyAny>,
        reads: Option<Paths>,
        schema: Option<&Bound<'_, PyAny>>,
        batch_size: Option<Count<usize>>,
        resume: Option<String>,
    ) -> PyResult<Self> {
        let raised = Raised::default();
        let catcher = raised.clone();
        let compute = move |rows: &arrow_array::RecordBatch| {
            catcher.catch(|py| {
                let rows = export::batch(&export::schema(py, rows.schema_ref())?, rows.clone())?;
                import::batch(&function.bind(py).call1((rows,))?)
            })
        };
        let columns = pilum::NewColumns::computed(compute)
            .given(reads, |columns, reads| columns.reads(reads.0))
            .given(schema.map(import::schema).transpose()?, pilum::NewColumns::schema)
            .given(batch_size, |columns, rows| columns.batch_size(rows.0))
            .given(resume, pilum::NewColumns::resume);
        Ok(Self::new(columns, raised))
    }

    /// The same, for only the rows that pass `filter`.
    fn only(&self, filter: Where) -> PyResult<Self> {
        Ok(Self::new(self.take()?.filter(filter.0), self.raised.clone()))
    }

    /// Adds the columns to `table`, computing only the rows that `staged` lacks.
    fn add(&self, py: Python<'_>, table: &Handle, replace: bool, staged: Vec<Vec<u8>>) -> PyResult<()> {
        let staged = staged
            .iter()
            .map(|bytes| StagedColumns::from_bytes(bytes))
            .collect::<pilum::Result<_>>()
            .or_raise()?;
        let columns = self.take()?.replace(replace).staged(staged);
        self.raised.restore(py, table.change(py, |table| table.add_columns(columns)))
    }

    /// Computes the columns for one of the `id_ranges`, and commits nothing.
    fn stage(&self, py: Python<'_>, table: &Handle, replace: bool, ids: (u64, u64)) -> PyResult<Vec<u8>> {
        let columns = self.take()?.replace(replace);
        let staged =
            table.read(py, |table, control| table.with_control(control).stage_columns(columns, ids.0..ids.1));
        self.raised.restore(py, staged).map(|staged| staged.to_bytes())
    }
}

#[pyfunction]
pub(crate) fn id_ranges(table: &Handle) -> Vec<(u64, u64)> {
    table.parts().0.id_ranges().into_iter().map(|ids| (ids.start, ids.end)).collect()
}

#[pyfunction]
pub(crate) fn drop_columns(py: Python<'_>, table: &Handle, names: Paths) -> PyResult<()> {
    table.change(py, |table| table.drop_columns(names.0))
}

#[pyfunction]
pub(crate) fn rename_column(py: Python<'_>, table: &Handle, old: Path, new: &str) -> PyResult<()> {
    table.change(py, |table| table.rename_column(old.0, new))
}

/// `schema` has one field: the column, with its new type.
#[pyfunction]
pub(crate) fn cast_column(py: Python<'_>, table: &Handle, schema: &Bound<'_, PyAny>) -> PyResult<()> {
    let schema = import::schema(schema)?;
    let field = schema.fields.first().ok_or_else(|| invalid("name a column to cast"))?;
    table.change(py, |table| table.cast_column_as(field))
}

/// A `pyarrow.Table` whose one column is the categories of `column`, if they are kept.
#[pyfunction]
pub(crate) fn categories<'py>(
    py: Python<'py>,
    table: &Handle,
    column: Path,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let Some(values) = table.read(py, |table, _| table.categories(column.0))? else { return Ok(None) };
    export::rows(py, arrow_array::RecordBatch::try_from_iter([("category", values)]).or_raise()?).map(Some)
}

#[pyfunction]
pub(crate) fn set_metadata(
    py: Python<'_>,
    table: &Handle,
    values: Vec<(String, Option<String>)>,
    column: Option<&str>,
) -> PyResult<()> {
    table.change(py, |table| table.set_metadata(column, values))
}
