//! Named tables in a folder or behind a REST server.

use std::path::PathBuf;

use pilum::{Control, StorageOptions, TableOptions};
use pyo3::prelude::*;

use crate::arguments::{Count, Given};
use crate::call;
use crate::context::Context;
use crate::error::{OrRaise, expected};
use crate::expression::Subjects;
use crate::handle::Handle;
use crate::import::Stream;
use crate::storage::StoreSettings;

#[pyclass(frozen, module = "pilum._pilum")]
pub(crate) struct Catalog(pilum::Catalog);

#[pymethods]
impl Catalog {
    #[new]
    fn new(
        location: &Bound<'_, PyAny>,
        namespace: Vec<String>,
        headers: Vec<(String, String)>,
        storage_options: Option<StoreSettings>,
        context: Option<&Context>,
    ) -> PyResult<Self> {
        let location: PathBuf = location.extract().map_err(|_| expected("a path or a URL", location))?;
        let catalog = pilum::Catalog::at(location)
            .or_raise()?
            .given(storage_options, |catalog, store| {
                catalog.storage_options(store.options).given(store.credentials, pilum::Catalog::credentials)
            })
            .given(context, |catalog, context| catalog.context(context.inner.clone()));
        let catalog = headers
            .iter()
            .try_fold(catalog, |catalog, (name, value)| catalog.header(name, value))
            .or_raise()?;
        namespace.iter().try_fold(catalog, |catalog, name| catalog.namespace(name)).map(Self).or_raise()
    }

    fn list(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        call::run_briefly(py, || self.0.list())
    }

    fn list_page(
        &self,
        py: Python<'_>,
        token: Option<&str>,
        limit: Option<Count<usize>>,
    ) -> PyResult<(Vec<String>, Option<String>)> {
        call::run_briefly(py, || self.0.list_page(token, limit.map(|limit| limit.0)))
            .map(|page| (page.names, page.next))
    }

    fn locate(&self, py: Python<'_>, name: &str) -> PyResult<(std::ffi::OsString, StorageOptions)> {
        call::run_briefly(py, || self.0.locate(name))
            .map(|place| (place.location.into(), place.storage_options))
    }

    fn create(
        &self,
        py: Python<'_>,
        name: &str,
        data: Stream,
        blobs: Vec<String>,
        unique: Option<Subjects>,
    ) -> PyResult<(Handle, StorageOptions)> {
        let create = |data, control| {
            self.0.create_with(name, |place| {
                let unique = unique.into_iter().flat_map(|keys| keys.0);
                let table = unique
                    .fold(place.options().blobs(blobs).control(control), TableOptions::unique)
                    .write(data)?;
                Ok((table, place.storage_options))
            })
        };
        let (table, options) =
            data.feed(py, |data| call::run_change(py, Control::new(), |control| create(data, control)))?;
        Ok((table.into(), options))
    }

    fn drop(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        call::run_briefly(py, || self.0.drop_table(name))
    }

    fn __repr__(&self) -> String {
        format!("pilum.{:?}", self.0)
    }
}
