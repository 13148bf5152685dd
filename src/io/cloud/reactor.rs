//! The threads that serve connections, and waiting for their work from synchronous code.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tokio::task::JoinError;

use crate::base::{Error, Result, Watcher};
use crate::runtime::{PerProcess, waiting};

/// A request that is answered within this is never cancelled, so that a commit's outcome stays known.
const PATIENCE: Duration = Duration::from_secs(1);
const CANCEL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: PerProcess<Runtime> = PerProcess::new();
    let start =
        || tokio::runtime::Builder::new_multi_thread().thread_name("pilum-net").enable_all().build().ok();
    RUNTIME
        .try_get(start)
        .ok_or_else(|| Error::io("the system refused a thread or a descriptor for the network"))
}

pub(super) fn abandoned(error: JoinError) -> Error {
    Error::io(format!("the request was abandoned: {error}"))
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs `reply` on this thread. Unlike `block_on`, that is safe on a worker of the caller's own tokio runtime.
pub(super) fn wait<T>(reply: impl Future<Output = Result<T>>) -> Result<T> {
    let _entered = runtime()?.enter();
    // The budget of a surrounding task would put off wake-ups until that task yields.
    let reply = pin!(tokio::task::unconstrained(reply));
    waiting(|| drive(reply))
}

fn drive<T>(mut reply: Pin<&mut dyn Future<Output = Result<T>>>) -> Result<T> {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut next_check = Instant::now() + PATIENCE;
    loop {
        if let Poll::Ready(outcome) = reply.as_mut().poll(&mut Context::from_waker(&waker)) {
            return outcome;
        }
        if Instant::now() >= next_check {
            Watcher::current().check()?;
            next_check = Instant::now() + CANCEL_INTERVAL;
        }
        thread::park_timeout(next_check.saturating_duration_since(Instant::now()));
    }
}
