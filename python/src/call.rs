//! Runs the library without the GIL, with Ctrl-C and a progress bar.

use pilum::Control;
use pyo3::prelude::*;

use crate::error::OrRaise;
use crate::interrupt::{Listener, is_interrupted};
use crate::progress::Reporter;

/// Runs a `job` that may be long, giving it `control` with cancelling and progress added.
pub(crate) fn run<T: Send>(
    py: Python<'_>,
    mut control: Control,
    job: impl FnOnce(Control) -> pilum::Result<T> + Send,
) -> PyResult<T> {
    let listener = Listener::start(py)?;
    if listener.is_some() {
        control = control.cancel_when(is_interrupted);
    }
    let result = py.detach(|| {
        let reporter = Reporter::new();
        let reports = reporter.clone();
        let result = job(control.on_progress(move |progress| reports.report(progress)));
        reporter.finish();
        result
    });
    drop(listener);
    if result.is_err() {
        // Left pending, a Ctrl-C would raise a second time.
        py.check_signals()?;
    }
    result.or_raise()
}

/// Runs a `job` that is too short to be worth stopping or watching.
pub(crate) fn run_briefly<T: Send>(
    py: Python<'_>,
    job: impl FnOnce() -> pilum::Result<T> + Send,
) -> PyResult<T> {
    py.detach(job).or_raise()
}
