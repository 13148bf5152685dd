//! The library's errors as the exceptions in `pilum._errors`, and Python's exceptions through the library.

use std::fmt::Display;
use std::io::ErrorKind;
use std::sync::{Arc, OnceLock};

use pilum::Error;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::import_exception;
use pyo3::prelude::*;

import_exception!(pilum._errors, NotFound);
import_exception!(pilum._errors, AlreadyExists);
import_exception!(pilum._errors, InvalidInput);
import_exception!(pilum._errors, Conflict);
import_exception!(pilum._errors, CommitUnknown);
import_exception!(pilum._errors, Corrupt);
import_exception!(pilum._errors, Unsupported);
import_exception!(pilum._errors, Io);
import_exception!(pilum._errors, PermissionDenied);

mod base {
    pyo3::import_exception!(pilum._errors, Error);
}

/// Turns the library's result into Python's.
pub(crate) trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Into<Error>> OrRaise<T> for Result<T, E> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| {
            let error = error.into();
            let message = error.to_string();
            match error {
                Error::NotFound(_) => NotFound::new_err(message),
                Error::AlreadyExists(_) => AlreadyExists::new_err(message),
                Error::InvalidInput(_) => InvalidInput::new_err(message),
                Error::Conflict(_) => Conflict::new_err(message),
                Error::CommitUnknown(_) => CommitUnknown::new_err(message),
                Error::Corrupt(_) => Corrupt::new_err(message),
                Error::Unsupported(_) => Unsupported::new_err(message),
                Error::Io(_) if error.io_kind() == Some(ErrorKind::PermissionDenied) => {
                    PermissionDenied::new_err(message)
                }
                Error::Io(_) => Io::new_err(message),
                Error::Cancelled => PyKeyboardInterrupt::new_err(()),
                _ => base::Error::new_err(message),
            }
        })
    }
}

/// An `InvalidInput`.
#[cold]
pub(crate) fn invalid(message: impl Display) -> PyErr {
    InvalidInput::new_err(message.to_string())
}

/// An `InvalidInput` that says what `found` should have been.
#[cold]
pub(crate) fn expected(what: &str, found: &Bound<'_, PyAny>) -> PyErr {
    match found.get_type().name() {
        Ok(name) => invalid(format_args!("expected {what}, not {name}")),
        Err(error) => error,
    }
}

/// Keeps the exception of a callback while the library unwinds, so that the caller gets that very one.
#[derive(Clone, Default)]
pub(crate) struct Raised(Arc<OnceLock<PyErr>>);

impl Raised {
    /// Runs Python code from inside the library.
    pub fn catch<T>(&self, callback: impl FnOnce(Python<'_>) -> PyResult<T>) -> pilum::Result<T> {
        Python::attach(|py| {
            callback(py).map_err(|error| {
                self.0.get_or_init(|| error);
                Error::Cancelled
            })
        })
    }

    /// `result`, with the callback's exception in place of the failure that it caused.
    pub fn restore<T>(&self, py: Python<'_>, result: PyResult<T>) -> PyResult<T> {
        result.map_err(|error| self.0.get().map_or(error, |raised| raised.clone_ref(py)))
    }
}
