//! Scans: as a table, as Python's iterator or Arrow's C stream of batches, or as tasks.

use std::sync::{Mutex, PoisonError};

use arrow_array::RecordBatchReader;
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use pilum::{Control, ScanTask, ValueForm};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::arguments::{Count, Given};
use crate::error::OrRaise;
use crate::expression::{Key, Outputs, sort_keys};
use crate::filter::Where;
use crate::handle::Handle;
use crate::{call, export};

/// A scan that has not started, and the control of its table's profile.
#[pyclass(frozen, module = "pilum._pilum")]
pub(crate) struct Scan(pilum::Scan, Control);

#[pyfunction]
pub(crate) fn scan(
    table: &Handle,
    columns: Option<Outputs>,
    filter: Option<Where>,
    limit: Option<Count<u64>>,
    offset: Count<u64>,
    batch_size: Option<Count<usize>>,
) -> Scan {
    let (table, control) = table.parts();
    let scan = table
        .scan()
        .offset(offset.0)
        .given(columns, |scan, columns| scan.columns(columns.0))
        .given(filter, |scan, filter| scan.filter(filter.0))
        .given(limit, |scan, limit| scan.limit(limit.0))
        .given(batch_size, |scan, rows| scan.batch_size(rows.0));
    Scan(scan, control)
}

#[pyfunction]
pub(crate) fn scan_task(table: &Handle, task: &[u8]) -> PyResult<Scan> {
    let (table, control) = table.parts();
    Ok(Scan(ScanTask::from_bytes(task).and_then(|task| task.scan(&table)).or_raise()?, control))
}

impl Scan {
    fn finish<T: Send>(
        &self,
        py: Python<'_>,
        job: impl FnOnce(pilum::Scan) -> pilum::Result<T> + Send,
    ) -> PyResult<T> {
        call::run(py, self.1.clone(), |control| job(self.0.clone().control(control)))
    }

    /// The batches outlive the call, so they get the profile alone.
    fn start(&self, py: Python<'_>) -> PyResult<pilum::Batches> {
        call::run_briefly(py, || self.0.clone().control(self.1.clone()).run())
    }
}

#[pymethods]
impl Scan {
    fn run<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (schema, batches) = self.finish(py, |scan| {
            let schema = scan.schema()?;
            let mut batches = scan.batches()?;
            // Categories travel with a batch, even one of no rows.
            if batches.is_empty() && schema.fields().iter().any(|field| field.dict_is_ordered().is_some()) {
                batches.push(scan.limit(0).to_batch()?);
            }
            Ok((schema, batches))
        })?;
        export::table(py, &schema, batches)
    }

    fn ordered(&self, by: Vec<(Key, bool)>) -> Self {
        Self(self.0.clone().order_by(sort_keys(by)), self.1.clone())
    }

    fn sampled(&self, rows: Count<u64>, seed: Count<u64>) -> Self {
        Self(self.0.clone().sample(rows.0, seed.0), self.1.clone())
    }

    /// Text comes as views, which is how Polars holds it.
    fn with_views(&self) -> PyResult<Self> {
        let schema = self.0.schema().or_raise()?;
        let texts = schema
            .fields()
            .iter()
            .filter(|field| field.data_type().is_string() && field.metadata().is_empty());
        Ok(Self(
            texts.fold(self.0.clone(), |scan, field| scan.read_as(field.name(), ValueForm::Views)),
            self.1.clone(),
        ))
    }

    fn count(&self, py: Python<'_>) -> PyResult<u64> {
        self.finish(py, |scan| scan.count())
    }

    fn explain(&self, py: Python<'_>) -> PyResult<String> {
        self.finish(py, |scan| scan.explain())
    }

    /// Each task, with the rows that it covers.
    fn tasks(&self, py: Python<'_>, most_rows: Option<Count<u64>>) -> PyResult<Vec<(Vec<u8>, u64)>> {
        let tasks = self.finish(py, |scan| scan.tasks(most_rows.map(|rows| rows.0)))?;
        Ok(tasks.iter().map(|task| (task.to_bytes(), task.rows())).collect())
    }

    #[getter]
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        export::schema(py, &self.0.schema().or_raise()?)
    }

    fn __iter__(&self, py: Python<'_>) -> PyResult<Batches> {
        let batches = self.start(py)?;
        Ok(Batches { schema: export::schema(py, &batches.schema())?.unbind(), batches: Mutex::new(batches) })
    }

    /// A stream that never needs the GIL, for engines. Its errors keep their message but lose their class.
    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        PyCapsule::new_with_value(
            py,
            FFI_ArrowArrayStream::new(Box::new(self.start(py)?)),
            c"arrow_array_stream",
        )
    }
}

/// A running scan.
#[pyclass(frozen, module = "pilum._pilum")]
pub(crate) struct Batches {
    schema: Py<PyAny>,
    batches: Mutex<pilum::Batches>,
}

#[pymethods]
impl Batches {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        // `read_all` runs no Python between batches.
        py.check_signals()?;
        let next = || self.batches.lock().unwrap_or_else(PoisonError::into_inner).next();
        let next = call::interruptibly(|| py.detach(next))?;
        next.map(|batch| export::batch(self.schema.bind(py), batch.or_raise()?)).transpose()
    }
}
