//! Runs the library without the GIL, with Ctrl-C, a progress bar and logging.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use pilum::Control;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::error::OrRaise;
use crate::interrupt::{Listener, is_interrupted};
use crate::progress::Reporter;
use crate::{logging, shutdown};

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
    let result = detached(py, || {
        let reporter = Reporter::new();
        let reports = reporter.clone();
        let control = control.on_progress(move |progress| reports.report(progress));
        let result = control.clone().watch(|| job(control));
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

/// [`run`] for a `job` that may commit. It leaves the version in `pilum._commits`, for any exception that follows.
pub(crate) fn run_change<T: Send>(
    py: Python<'_>,
    control: Control,
    job: impl FnOnce(Control) -> pilum::Result<T> + Send,
) -> PyResult<T> {
    static LAST: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    // Looked up first, as importing could raise a pending Ctrl-C.
    let last = LAST.import(py, "pilum._commits", "last")?;
    let committed = Arc::new(AtomicU64::new(0));
    let reports = committed.clone();
    let result = run(py, control.on_commit(move |version| reports.store(version, Ordering::Relaxed)), job);
    last.setattr(intern!(py, "version"), committed.load(Ordering::Relaxed))?;
    result
}

/// Runs a `job` that is too short to be worth stopping or watching, unless a store keeps it waiting.
pub(crate) fn run_briefly<T: Send>(
    py: Python<'_>,
    job: impl FnOnce() -> pilum::Result<T> + Send,
) -> PyResult<T> {
    interruptibly(|| detached(py, job))?.or_raise()
}

/// Runs `job`, whose long waits for a store look for signals. Unlike a [`Listener`], that takes no system call.
pub(crate) fn interruptibly<T>(job: impl FnOnce() -> T) -> PyResult<T> {
    thread_local! {
        static CURRENT: (Control, Arc<Mutex<Option<PyErr>>>) = {
            let raised = Arc::<Mutex<Option<PyErr>>>::default();
            let (noted, caller) = (raised.clone(), thread::current().id());
            let is_interrupted = move || {
                if thread::current().id() == caller && let Some(Err(error)) = Python::try_attach(|py| py.check_signals()) {
                    *noted.lock().unwrap_or_else(PoisonError::into_inner) = Some(error);
                }
                noted.lock().unwrap_or_else(PoisonError::into_inner).is_some()
            };
            (Control::new().cancel_when(is_interrupted), raised)
        };
    }
    CURRENT.with(|(control, raised)| {
        let output = control.watch(job);
        let raised = raised.lock().unwrap_or_else(PoisonError::into_inner).take();
        raised.map_or(Ok(output), Err)
    })
}

fn detached<T: Send>(py: Python<'_>, job: impl FnOnce() -> T + Send) -> T {
    shutdown::guard_thread();
    logging::start();
    let output = py.detach(job);
    logging::hand_over(py);
    output
}
