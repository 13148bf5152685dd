//! Ctrl-C during a call. Python's own handler only leaves a note for the interpreter, which is not
//! running, so a handler of ours stands in for the length of the call. That costs two system calls.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{mem, ptr};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Whether Ctrl-C has been pressed since the outermost [`Listener`] started.
pub(crate) fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

extern "C" fn on_signal(signal: c_int) {
    INTERRUPTED.store(true, Ordering::Relaxed);
    // SAFETY: Python documents this as safe in a signal handler, without the GIL.
    unsafe { pyo3::ffi::PyErr_SetInterruptEx(signal) };
}

fn our_handler() -> libc::sighandler_t {
    on_signal as extern "C" fn(c_int) as libc::sighandler_t
}

/// Listens for Ctrl-C until it is dropped.
pub(crate) struct Listener {
    replaced: libc::sigaction,
}

impl Listener {
    /// `None` where Ctrl-C would not raise `KeyboardInterrupt`: off the main thread, or under a handler of
    /// the program's own, which may well want the call to finish.
    pub fn start(py: Python<'_>) -> PyResult<Option<Self>> {
        static SIGNALS: PyOnceLock<Signals> = PyOnceLock::new();
        if !SIGNALS.get_or_try_init(py, || Signals::load(py))?.interrupt_this_thread(py)? {
            return Ok(None);
        }
        // SAFETY: all zeros is a valid `sigaction`, with no flags and an empty mask.
        let mut ours: libc::sigaction = unsafe { mem::zeroed() };
        ours.sa_sigaction = our_handler();
        let replaced = swap_handler(&ours);
        Ok(Some(Self { replaced }))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let current = swap_handler(&self.replaced);
        if current.sa_sigaction != our_handler() {
            // A callback has installed a handler meanwhile, which is to stay.
            swap_handler(&current);
        }
        if self.replaced.sa_sigaction != our_handler() {
            INTERRUPTED.store(false, Ordering::Relaxed);
        }
    }
}

fn swap_handler(new: &libc::sigaction) -> libc::sigaction {
    let mut old = *new;
    // SAFETY: both point to valid structs, and `new` is our handler or one that was installed before.
    unsafe { libc::sigaction(libc::SIGINT, new, ptr::from_mut(&mut old)) };
    old
}

struct Signals {
    main_thread: usize,
    get_handler: Py<PyAny>,
    default_handler: Py<PyAny>,
}

impl Signals {
    fn load(py: Python<'_>) -> PyResult<Self> {
        // `signal` wraps these in a conversion to enums that costs more than a small read.
        let signal = py.import("_signal")?;
        Ok(Self {
            main_thread: py.import("threading")?.call_method0("main_thread")?.getattr("ident")?.extract()?,
            get_handler: signal.getattr("getsignal")?.unbind(),
            default_handler: signal.getattr("default_int_handler")?.unbind(),
        })
    }

    fn interrupt_this_thread(&self, py: Python<'_>) -> PyResult<bool> {
        // SAFETY: it has no preconditions.
        let thread = unsafe { libc::pthread_self() } as usize;
        Ok(thread == self.main_thread
            && self.get_handler.bind(py).call1((libc::SIGINT,))?.is(&self.default_handler))
    }
}
