//! The objects of a list or of a NumPy array, read where they lie.

use pyo3::buffer::PyUntypedBuffer;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::error::expected;

/// Objects lie all over memory, so each pass over them costs about as much as converting them. A copy takes two.
pub(crate) enum Objects<'py> {
    List(Bound<'py, PyList>),
    /// Holds pointers to objects, in one dimension.
    Array(Python<'py>, PyUntypedBuffer),
}

impl<'py> FromPyObject<'_, 'py> for Objects<'py> {
    type Error = PyErr;

    fn extract(values: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Ok(list) = values.cast::<PyList>() {
            return Ok(Self::List(list.to_owned()));
        }
        let buffer = PyUntypedBuffer::get(&values)?;
        if buffer.format() != c"O" || buffer.dimensions() != 1 || buffer.suboffsets().is_some() {
            return Err(expected("a list or a flat array of objects", &values));
        }
        Ok(Self::Array(values.py(), buffer))
    }
}

impl<'py> Objects<'py> {
    pub fn py(&self) -> Python<'py> {
        match self {
            Self::List(list) => list.py(),
            Self::Array(py, _) => *py,
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::List(list) => list.len(),
            Self::Array(_, buffer) => buffer.shape()[0],
        }
    }

    /// Fails if a list has since lost the object.
    #[inline]
    pub fn get(&self, at: usize) -> PyResult<Bound<'py, PyAny>> {
        let (py, buffer) = match self {
            Self::List(list) => return list.get_item(at),
            Self::Array(py, buffer) => (*py, buffer),
        };
        assert!(at < buffer.shape()[0]);
        // SAFETY: the item is within the buffer, whose format says that it is null or points to an object that the
        // array keeps alive. The GIL is held from reading it to counting the new reference.
        let object = unsafe {
            let item = buffer.buf_ptr().byte_offset(at as isize * buffer.strides()[0]);
            Bound::from_borrowed_ptr_or_opt(py, item.cast::<*mut PyObject>().read_unaligned())
        };
        Ok(object.unwrap_or_else(|| py.None().into_bound(py)))
    }
}
