//! Branches and merges.

use std::time::SystemTime;

use pilum::{BranchInfo, Merge, MergeSide};
use pyo3::prelude::*;

use crate::arguments::{Given, Named, Paths, Version};
use crate::handle::Handle;

/// A branch's name, and the fields of `pilum.BranchInfo`.
type BranchFields = (String, (String, u64, u64, SystemTime, u64));
/// The fields of `pilum.Merged`.
type MergedFields = (u64, u64, Vec<String>, Vec<String>);

#[pyfunction]
pub(crate) fn branch(
    py: Python<'_>,
    table: &Handle,
    name: &str,
    version: Option<Version>,
) -> PyResult<Handle> {
    let made = table.change(py, |table| match version {
        Some(version) => table.checkout(version.0)?.branch(name),
        None => table.branch(name),
    });
    made.map(Handle::from)
}

#[pyfunction]
pub(crate) fn branches(py: Python<'_>, table: &Handle) -> PyResult<Vec<BranchFields>> {
    let fields = |(name, BranchInfo { parent, first_version, version, time, rows, .. })| {
        (name, (parent, first_version, version, time, rows))
    };
    Ok(table.read(py, |table, _| table.branches())?.into_iter().map(fields).collect())
}

#[pyfunction]
pub(crate) fn drop_branch(py: Python<'_>, table: &Handle, name: &str) -> PyResult<()> {
    table.change(py, |table| table.drop_branch(name))
}

#[pyfunction]
pub(crate) fn merge(
    py: Python<'_>,
    table: &Handle,
    branch: &str,
    on: Option<Paths>,
    prefer: Option<Named<MergeSide>>,
    dry_run: bool,
) -> PyResult<MergedFields> {
    let done = table.change(py, |table| {
        let merge = table.merge(branch).dry_run(dry_run).given(on, |merge, on| merge.on(on.0));
        merge.given(prefer.map(|side| side.0), Merge::prefer).run()
    })?;
    Ok((done.added, done.removed, done.columns, done.conflicts))
}

#[pyfunction]
pub(crate) fn branches_holding_removed(py: Python<'_>, table: &Handle) -> PyResult<Vec<String>> {
    table.read(py, |table, control| table.with_control(control).branches_holding_removed())
}
