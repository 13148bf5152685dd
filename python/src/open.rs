//! Opening, writing, copying and repairing the table at a location.

use std::path::PathBuf;

use pilum::{Control, StagedRows, Table, TableOptions, WriteMode};
use pyo3::prelude::*;

use crate::arguments::{Given, Named, Version};
use crate::context::Context;
use crate::error::{OrRaise, expected};
use crate::expression::Subjects;
use crate::handle::Handle;
use crate::import::Stream;
use crate::storage::StoreSettings;
use crate::{call, export};

/// The fields of `pilum.Repaired`.
type RepairedFields = (Vec<String>, u64, u64);

/// A location, with the settings for reaching it and for a new table there.
#[pyclass(frozen, module = "pilum._pilum")]
pub(crate) struct Place(TableOptions, WriteMode);

impl Place {
    fn run<T: Send>(
        &self,
        py: Python<'_>,
        job: impl FnOnce(TableOptions) -> pilum::Result<T> + Send,
    ) -> PyResult<T> {
        call::run_change(py, Control::new(), |control| job(self.0.clone().control(control)))
    }
}

#[pymethods]
impl Place {
    #[new]
    fn new(
        path: &Bound<'_, PyAny>,
        storage_options: Option<StoreSettings>,
        context: Option<&Context>,
        branch: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let path: PathBuf = path.extract().map_err(|_| expected("a path or a URL", path))?;
        let branch = branch
            .map(|name| name.extract::<String>().map_err(|_| expected("a branch's name", name)))
            .transpose()?;
        let options = Table::at(path)
            .given(branch, TableOptions::branch)
            .given(storage_options, |options, store| {
                options.storage_options(store.options).given(store.credentials, TableOptions::credentials)
            })
            .given(context, |options, context| options.context(context.inner.clone()));
        Ok(Self(options, WriteMode::Create))
    }

    fn writing(&self, mode: Named<WriteMode>, blobs: Vec<String>, unique: Option<Subjects>) -> Self {
        let unique = unique.into_iter().flat_map(|keys| keys.0);
        Self(unique.fold(self.0.clone().mode(mode.0).blobs(blobs), TableOptions::unique), mode.0)
    }

    /// The schema of the table that a write would add its rows to, if there is one.
    fn schema_to_fit<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        if self.1 != WriteMode::Append || !self.exists(py)? {
            return Ok(None);
        }
        export::schema(py, call::run_briefly(py, || self.0.clone().open())?.schema()).map(Some)
    }

    fn exists(&self, py: Python<'_>) -> PyResult<bool> {
        call::run_briefly(py, || self.0.exists())
    }

    fn open(&self, py: Python<'_>, version: Option<Version>) -> PyResult<Handle> {
        let options = self.0.clone().given(version, |options, version| options.version(version.0));
        call::run_briefly(py, || options.open()).map(Handle::from)
    }

    fn write(&self, py: Python<'_>, data: Stream) -> PyResult<Handle> {
        data.feed(py, |data| self.run(py, |options| options.write(data))).map(Handle::from)
    }

    fn stage(&self, py: Python<'_>, data: Stream) -> PyResult<Vec<u8>> {
        data.feed(py, |data| self.run(py, |options| Ok(options.stage(data)?.to_bytes())))
    }

    fn commit(&self, py: Python<'_>, staged: Vec<Vec<u8>>) -> PyResult<Handle> {
        let staged = staged
            .iter()
            .map(|bytes| StagedRows::from_bytes(bytes))
            .collect::<pilum::Result<_>>()
            .or_raise()?;
        self.run(py, |options| options.commit(staged)).map(Handle::from)
    }

    fn copy(&self, py: Python<'_>, table: &Handle) -> PyResult<Handle> {
        let (table, control) = table.parts();
        let copy =
            |control: Control| table.with_control(control.clone()).copy_to(self.0.clone().control(control));
        call::run_change(py, control, copy).map(Handle::from)
    }

    /// The fields of `pilum.BackedUp`.
    fn backup(&self, py: Python<'_>, table: &Handle) -> PyResult<(u64, u64, u64, u64)> {
        let done = table.read(py, |table, control| table.with_control(control).backup(self.0.clone()))?;
        Ok((done.version, done.versions, done.files, done.bytes))
    }

    fn repair(&self, py: Python<'_>, lose_rows: bool, dry_run: bool) -> PyResult<(Handle, RepairedFields)> {
        let done = self.run(py, |options| options.repairing().lose_rows(lose_rows).dry_run(dry_run).run())?;
        Ok((done.table.into(), (done.steps, done.lost_rows, done.lost_versions)))
    }
}
