//! Versions and tags, and the upkeep of them.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use pilum::{Control, Table, Take, VersionInfo};
use pyo3::prelude::*;

use crate::arguments::{Given, Paths, Version};
use crate::expression::Outputs;
use crate::handle::Handle;
use crate::{call, export};

/// The fields of `pilum.VersionInfo`.
type VersionFields = (u64, SystemTime, String, Option<String>, u64, Vec<String>);

#[pyfunction]
pub(crate) fn versions(py: Python<'_>, table: &Handle) -> PyResult<Vec<VersionFields>> {
    let versions = table.read(py, |table, control| table.with_control(control).versions())?;
    let fields = |VersionInfo { version, time, operation, message, rows, tags, .. }| {
        (version, time, operation, message, rows, tags)
    };
    Ok(versions.into_iter().map(fields).collect())
}

#[pyfunction]
pub(crate) fn refresh(py: Python<'_>, table: &Handle) -> PyResult<()> {
    table.change(py, Table::refresh)
}

#[pyfunction]
pub(crate) fn checkout(py: Python<'_>, table: &Handle, version: Version) -> PyResult<Handle> {
    table.read(py, |table, _| table.checkout(version.0)).map(Handle::from)
}

#[pyfunction]
pub(crate) fn restore(py: Python<'_>, table: &Handle, version: Version) -> PyResult<()> {
    table.change(py, |table| table.restore(version.0))
}

/// The native half of `pilum.Changes`.
#[pyclass(frozen, module = "pilum._pilum")]
pub(crate) struct Changes(pilum::Changes);

#[pymethods]
impl Changes {
    /// The rows added, and those removed.
    fn sides(&self) -> (Handle, Handle) {
        (self.0.added.clone().into(), self.0.removed.clone().into())
    }

    /// The fields of `pilum.Paired`.
    fn paired<'py>(
        &self,
        py: Python<'py>,
        on: Option<Paths>,
        columns: Option<Outputs>,
    ) -> PyResult<(Handle, Handle, Bound<'py, PyAny>, Bound<'py, PyAny>)> {
        let paired = call::run(py, Control::new(), |_| {
            self.0.paired(on.map_or_else(|| self.0.default_key(), |on| Ok(on.0))?)
        })?;
        let read = |rows: Take| {
            let rows = rows.given(columns.as_ref(), |rows, columns| rows.columns(columns.0.clone()));
            let (schema, batches) = call::run(py, Control::new(), |control| {
                Ok((rows.schema()?, rows.control(control).batches()?))
            })?;
            export::table(py, &batches.first().map_or(schema, |batch| batch.schema()), batches)
        };
        Ok((paired.inserted.into(), paired.deleted.into(), read(paired.before)?, read(paired.after)?))
    }
}

#[pyfunction]
pub(crate) fn changes(py: Python<'_>, table: &Handle, since: Version) -> PyResult<Changes> {
    table.read(py, |table, control| table.with_control(control).changes(since.0)).map(Changes)
}

#[pyfunction]
pub(crate) fn changes_from(py: Python<'_>, table: &Handle, earlier: &Handle) -> PyResult<Changes> {
    let earlier = earlier.parts().0;
    table.read(py, |table, control| table.with_control(control).changes_from(&earlier)).map(Changes)
}

#[pyfunction]
pub(crate) fn tag(py: Python<'_>, table: &Handle, name: &str, version: Version) -> PyResult<()> {
    table.change(py, |table| table.tag(name, version.0))
}

#[pyfunction]
pub(crate) fn tags(py: Python<'_>, table: &Handle) -> PyResult<BTreeMap<String, u64>> {
    table.read(py, |table, _| table.tags())
}

#[pyfunction]
pub(crate) fn untag(py: Python<'_>, table: &Handle, name: &str) -> PyResult<()> {
    table.change(py, |table| table.untag(name))
}

/// The versions, files and bytes removed.
#[pyfunction]
pub(crate) fn cleanup(
    py: Python<'_>,
    table: &Handle,
    older_than: Duration,
    dry_run: bool,
) -> PyResult<(u64, u64, u64)> {
    let counts = table.change(py, |table| {
        if dry_run { table.cleanup_dry_run(older_than) } else { table.cleanup(older_than) }
    })?;
    Ok((counts.versions, counts.files, counts.bytes))
}

/// The versions, files and bytes checked.
#[pyfunction]
pub(crate) fn verify(py: Python<'_>, table: &Handle, history: bool) -> PyResult<(u64, u64, u64)> {
    let verify = if history { Table::verify_history } else { Table::verify };
    let counts = table.read(py, |table, control| verify(&table.with_control(control)))?;
    Ok((counts.versions, counts.files, counts.bytes))
}
