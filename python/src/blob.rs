//! Large values as files: reading ranges of one, and streaming many in.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyIterator};

use crate::arguments::Count;
use crate::error::{Raised, expected, invalid};
use crate::handle::Handle;
use crate::{call, import};

/// The native half of `pilum.Blob`.
#[pyclass(frozen, module = "pilum._pilum")]
pub(crate) struct BlobReader {
    reader: Mutex<pilum::BlobReader>,
    #[pyo3(get)]
    size: u64,
}

#[pyfunction]
pub(crate) fn open_blob(
    py: Python<'_>,
    table: &Handle,
    column: &str,
    row_id: Count<u64>,
) -> PyResult<Option<BlobReader>> {
    let (table, control) = table.parts();
    let reader = call::run_briefly(py, || table.with_control(control).open_blob(column, row_id.0))?;
    Ok(reader.map(|reader| BlobReader { size: reader.len(), reader: Mutex::new(reader) }))
}

#[pymethods]
impl BlobReader {
    /// `count` bytes from `start`, or as many as there are.
    fn read<'py>(&self, py: Python<'py>, start: u64, count: u64) -> PyResult<Bound<'py, PyBytes>> {
        PyBytes::new_with(py, count.min(self.size.saturating_sub(start)) as usize, |bytes| {
            call::run_briefly(py, || {
                let mut reader = self.reader.lock().unwrap_or_else(PoisonError::into_inner);
                reader.seek(SeekFrom::Start(start))?;
                Ok(reader.read_exact(bytes)?)
            })
        })
    }
}

/// `files` yields a binary file object, or `None`, for each row.
#[pyfunction]
pub(crate) fn append_blobs(
    py: Python<'_>,
    table: &Handle,
    rows: &Bound<'_, PyAny>,
    column: &str,
    files: Py<PyIterator>,
) -> PyResult<u64> {
    let rows = import::batch(rows)?;
    let raised = Raised::default();
    let next_file = || {
        let next = raised.catch(|py| {
            files.bind(py).clone().next().map(|file| Ok(file?.extract::<Option<Py<PyAny>>>()?)).transpose()
        });
        match next {
            Ok(file) => file.map(|file| file.map(|file| File(Ok(file), &raised))),
            Err(error) => Some(Some(File(Err(error), &raised))),
        }
    };
    raised.restore(
        py,
        table.change(py, |table| table.append_blobs(&rows, column, std::iter::from_fn(next_file))),
    )
}

/// A Python file object, or the failure to open one.
struct File<'a>(pilum::Result<Py<PyAny>>, &'a Raised);

impl Read for File<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let file = self.0.as_ref().map_err(Clone::clone)?;
        Ok(self.1.catch(|py| {
            let read = file.bind(py).call_method1("read", (buffer.len(),))?;
            let bytes = read
                .cast::<PyBytes>()
                .map_err(|_| expected("bytes from a file opened in binary mode", &read))?;
            let bytes = bytes.as_bytes();
            let room =
                buffer.get_mut(..bytes.len()).ok_or_else(|| invalid("a file gave more bytes than asked"))?;
            room.copy_from_slice(bytes);
            Ok(bytes.len())
        })?)
    }
}
