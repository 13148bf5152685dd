//! Versions and tags, and the upkeep of them.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use pilum::{Table, VersionInfo};
use pyo3::prelude::*;

use crate::arguments::Version;
use crate::handle::Handle;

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

/// The rows added, and those removed.
#[pyfunction]
pub(crate) fn changes(py: Python<'_>, table: &Handle, since: Version) -> PyResult<(Handle, Handle)> {
    let changes = table.read(py, |table, control| table.with_control(control).changes(since.0))?;
    Ok((changes.added.into(), changes.removed.into()))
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
