//! Storage options from Python, among which may be a callback for credentials.

use std::io::{self, ErrorKind};

use pilum::{Credentials, StorageOptions};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::expected;

pub(crate) struct StoreSettings {
    pub options: StorageOptions,
    pub credentials: Option<Credentials>,
}

impl<'py> FromPyObject<'_, 'py> for StoreSettings {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let options = given.cast::<PyDict>()?.copy()?;
        let Some(callback) = options.get_item("credentials")? else {
            return Ok(Self { options: options.extract()?, credentials: None });
        };
        if !callback.is_callable() {
            return Err(expected("a function for the storage option \"credentials\"", &callback));
        }
        options.del_item("credentials")?;
        let call = given.py().import("pilum._secrets")?.getattr("call_for_credentials")?.unbind();
        let callback = callback.unbind();
        let fetch = move || {
            crate::shutdown::guard_thread();
            let fetched = Python::try_attach(|py| {
                call.bind(py)
                    .call1((&callback,))
                    .and_then(|given| given.extract::<StorageOptions>())
                    .map_err(|error| error.to_string())
            });
            fetched.unwrap_or_else(|| Err("Python is shutting down".into())).map_err(|cause| {
                io::Error::new(
                    ErrorKind::PermissionDenied,
                    format!("the credentials callback failed: {cause}"),
                )
                .into()
            })
        };
        Ok(Self { options: options.extract()?, credentials: Some(Credentials::from_fn(fetch)) })
    }
}
