//! `pilum.Context`: threads, a memory budget and a cache that tables share.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyType};

use crate::arguments::{Count, Given};
use crate::error::OrRaise;
use crate::handle::Handle;

type Settings = (Option<usize>, Option<usize>, Option<u64>, Option<(PathBuf, u64)>);

/// Threads, a working budget and a cache, in place of those that the process shares.
///
/// `threads` defaults to one for each core; `memory`, the bytes that one operation may work in, to 1 GiB;
/// and `cache`, in bytes, to a quarter of the memory that the process may use. `disk_cache`, a folder and a
/// size in bytes, also keeps what is read from object stores on a local disk.
#[pyclass(frozen, module = "pilum")]
pub(crate) struct Context {
    pub inner: pilum::Context,
    /// As given, so that a pickle takes the defaults of the machine where it lands.
    settings: Settings,
}

#[pymethods]
impl Context {
    #[new]
    #[pyo3(signature = (threads=None, memory=None, cache=None, disk_cache=None))]
    fn new(
        threads: Option<Count<usize>>,
        memory: Option<Count<usize>>,
        cache: Option<Count<u64>>,
        disk_cache: Option<(PathBuf, Count<u64>)>,
    ) -> PyResult<Self> {
        let settings = (
            threads.map(|n| n.0),
            memory.map(|n| n.0),
            cache.map(|n| n.0),
            disk_cache.map(|(folder, n)| (folder, n.0)),
        );
        let builder = pilum::Context::builder()
            .given(settings.0, |builder, threads| builder.threads(threads))
            .given(settings.1, |builder, bytes| builder.memory(bytes))
            .given(settings.2, |builder, bytes| builder.cache(bytes))
            .given(settings.3.clone(), |builder, (folder, bytes)| builder.disk_cache(folder, bytes));
        Ok(Self { inner: builder.build().or_raise()?, settings })
    }

    /// How many threads an operation uses.
    #[getter]
    fn threads(&self) -> usize {
        self.inner.threads()
    }

    /// The working memory of one operation, in bytes.
    #[getter]
    fn memory(&self) -> usize {
        self.inner.memory()
    }

    /// The cache's hits, misses, entries, bytes and capacity.
    fn cache_stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let pilum::CacheStats { hits, misses, entries, bytes, capacity, .. } = self.inner.cache_stats();
        [("hits", hits), ("misses", misses), ("entries", entries), ("bytes", bytes), ("capacity", capacity)]
            .into_py_dict(py)
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> (Bound<'py, PyType>, Settings) {
        (this.get_type(), this.get().settings.clone())
    }

    fn __repr__(&self) -> String {
        let cache = self.inner.cache_stats().capacity;
        format!("Context(threads={}, memory={}, cache={cache})", self.threads(), self.memory())
    }
}

#[pyfunction]
pub(crate) fn share_cache(table: &Handle, processes: Count<usize>) {
    table.parts().0.context().share_cache(processes.0);
}
