//! Changing and rearranging rows, alone or in a transaction.

use std::sync::{Mutex, PoisonError};

use pilum::{Table, WhenMatched, WhenNotMatched};
use pyo3::prelude::*;

use crate::arguments::{Given, Named, Path, Paths};
use crate::error::invalid;
use crate::expression::{Key, Stored, sort_keys};
use crate::filter::Where;
use crate::handle::Handle;
use crate::import::Stream;
use crate::{call, export, import};

/// A `pyarrow.RecordBatch` under another schema. An error counts its rows from `first_row`.
#[pyfunction]
pub(crate) fn convert_batch<'py>(
    batch: &Bound<'py, PyAny>,
    first_row: u64,
    schema: &Bound<'py, PyAny>,
    round_floats: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let rows = import::batch(batch)?;
    let wanted = import::schema(schema)?;
    export::batch(
        schema,
        call::run_briefly(batch.py(), || pilum::convert_batch_at(&rows, first_row, &wanted, round_floats))?,
    )
}

#[pyfunction]
pub(crate) fn append(py: Python<'_>, table: &Handle, data: Stream) -> PyResult<u64> {
    data.feed(py, |data| table.change(py, |table| table.append(data)))
}

#[pyfunction]
pub(crate) fn delete(py: Python<'_>, table: &Handle, filter: Where) -> PyResult<u64> {
    table.change(py, |table| table.delete(filter.0))
}

#[pyfunction]
pub(crate) fn update(
    py: Python<'_>,
    table: &Handle,
    values: Vec<(Path, Stored)>,
    filter: Option<Where>,
) -> PyResult<u64> {
    table.change(py, |table| {
        let update =
            values.into_iter().fold(table.update(), |update, (name, cell)| update.set(name.0, cell.0));
        update.given(filter, |update, filter| update.filter(filter.0)).run()
    })
}

/// The rows inserted, updated and deleted.
#[pyfunction]
pub(crate) fn upsert(
    py: Python<'_>,
    table: &Handle,
    data: Stream,
    on: Option<Paths>,
    when_matched: Named<WhenMatched>,
    delete_missing: Option<Where>,
    when_not_matched: Named<WhenNotMatched>,
    only_if: Option<Where>,
) -> PyResult<(u64, u64, u64)> {
    let counts = data.feed(py, |data| {
        table.change(py, |table| {
            let on = on.map_or_else(|| table.default_key(), |on| Ok(on.0))?;
            let upsert =
                table.upsert(data, on).when_matched(when_matched.0).when_not_matched(when_not_matched.0);
            let upsert = upsert.given(only_if, |upsert, condition| upsert.only_if(condition.0));
            upsert.given(delete_missing, |upsert, filter| upsert.delete_missing(filter.0)).run()
        })
    })?;
    Ok((counts.inserted, counts.updated, counts.deleted))
}

#[pyfunction]
pub(crate) fn sort(py: Python<'_>, table: &Handle, by: Vec<(Key, bool)>) -> PyResult<()> {
    table.change(py, |table| table.sort(sort_keys(by)))
}

/// The fragments removed and added, and the rows rewritten.
#[pyfunction]
pub(crate) fn compact(py: Python<'_>, table: &Handle, purge: bool) -> PyResult<(u64, u64, u64)> {
    let counts = table.change(py, if purge { Table::purge } else { Table::compact })?;
    Ok((counts.fragments_removed, counts.fragments_added, counts.rows_rewritten))
}

#[pyfunction]
pub(crate) fn optimize(py: Python<'_>, table: &Handle) -> PyResult<()> {
    table.change(py, Table::optimize)
}

/// An open transaction, whose changes go through `handle`.
#[pyclass(frozen, module = "pilum._pilum")]
pub(crate) struct Transaction {
    open: Mutex<Option<pilum::Transaction>>,
    #[pyo3(get)]
    handle: Py<Handle>,
}

impl Transaction {
    fn take(&self) -> Option<pilum::Transaction> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

#[pymethods]
impl Transaction {
    #[new]
    fn begin(py: Python<'_>, table: &Handle, message: Option<String>) -> PyResult<Self> {
        let mut open = table.read(py, |table, _| table.begin())?;
        if let Some(message) = message {
            open.set_message(message);
        }
        Ok(Self { handle: Py::new(py, Handle::from(Table::clone(&open)))?, open: Mutex::new(Some(open)) })
    }

    /// Publishes the changes, and moves `table` to their version.
    fn commit(&self, py: Python<'_>, table: &Handle) -> PyResult<()> {
        let mut open = self.take().ok_or_else(|| invalid("the transaction has ended"))?;
        table.change_under(py, |table, control| {
            *open = Table::clone(&open).with_control(control);
            *table = open.commit()?;
            Ok(())
        })
    }

    /// Discards the changes, unless they are committed.
    fn close(&self, py: Python<'_>) {
        let open = self.take();
        py.detach(|| drop(open));
    }
}
