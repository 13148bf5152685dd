//! Reading chosen rows.

use pilum::{Table, Take};
use pyo3::prelude::*;

use crate::arguments::{Given, Path, RowNumbers};
use crate::error::{OrRaise, invalid};
use crate::expression::Outputs;
use crate::handle::Handle;
use crate::import::Values;
use crate::{call, export};

/// A take of up to this many rows is one batch of reads, with nothing to stop halfway.
const BRIEF_ROWS: usize = 256;

#[pyfunction]
pub(crate) fn take<'py>(
    py: Python<'py>,
    table: &Handle,
    positions: RowNumbers,
    columns: Option<Outputs>,
) -> PyResult<Bound<'py, PyAny>> {
    read(py, table, Table::take, &positions.0, columns)
}

#[pyfunction]
pub(crate) fn take_ids<'py>(
    py: Python<'py>,
    table: &Handle,
    ids: RowNumbers,
    columns: Option<Outputs>,
) -> PyResult<Bound<'py, PyAny>> {
    read(py, table, Table::take_ids, &ids.0, columns)
}

/// The path of each column of the key that `get` and upserts go by.
#[pyfunction]
pub(crate) fn default_key(table: &Handle) -> PyResult<Vec<Vec<String>>> {
    Ok(table.parts().0.default_key().or_raise()?.iter().map(|path| path.names().to_vec()).collect())
}

/// `keys` has each column of the key, with its values.
#[pyfunction]
pub(crate) fn get<'py>(
    py: Python<'py>,
    table: &Handle,
    keys: Vec<(Path, Values)>,
    columns: Option<Outputs>,
) -> PyResult<Bound<'py, PyAny>> {
    let mut keys = keys.into_iter();
    let (on, values) = keys.next().ok_or_else(|| invalid("name at least one column as the key"))?;
    let rows = table.read(py, |table, control| {
        let get = keys.fold(table.get(on.0, &values.0), |get, (on, values)| get.and(on.0, &values.0));
        get.given(columns, |get, columns| get.columns(columns.0)).control(control).run()
    })?;
    export::rows(py, rows)
}

fn read<'py>(
    py: Python<'py>,
    table: &Handle,
    verb: fn(&Table, &[u64]) -> Take,
    rows: &[u64],
    columns: Option<Outputs>,
) -> PyResult<Bound<'py, PyAny>> {
    let (table, control) = table.parts();
    let take = verb(&table, rows).given(columns, |take, columns| take.columns(columns.0));
    let job = |control| {
        let take = take.control(control);
        // Categories travel with a batch, even one of no rows.
        let batches = if rows.is_empty() { vec![take.run()?] } else { take.batches()? };
        Ok((batches.first().map_or_else(|| take.schema(), |batch| Ok(batch.schema()))?, batches))
    };
    let (schema, batches) = if rows.len() <= BRIEF_ROWS {
        call::run_briefly(py, || job(control))
    } else {
        call::run(py, control, job)
    }?;
    export::table(py, &schema, batches)
}
