//! Keeps the jobs on a remote store to a context's number of threads while they compute. Many more may wait.

use std::cell::Cell;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::base::locked;

/// If no permit comes back for this long, their holders may be blocked on something that a waiter has, such as a
/// user's lock. One more job then runs.
const STANDSTILL: Duration = Duration::from_secs(2);

pub(super) struct Permits {
    /// How many are free, which is below zero after a standstill, and a count of all returns.
    state: Mutex<(isize, u64)>,
    returned: Condvar,
}

thread_local! {
    static HELD: Cell<Option<Arc<Permits>>> = const { Cell::new(None) };
}

impl Permits {
    pub fn new(count: usize) -> Arc<Self> {
        Arc::new(Self { state: Mutex::new((count as isize, 0)), returned: Condvar::new() })
    }

    fn acquire(self: Arc<Self>) {
        let mut state = locked(&self.state);
        while state.0 <= 0 {
            let returns = state.1;
            let (woken, wait) =
                self.returned.wait_timeout(state, STANDSTILL).unwrap_or_else(PoisonError::into_inner);
            state = woken;
            if wait.timed_out() && state.1 == returns {
                state.1 += 1;
                break;
            }
        }
        state.0 -= 1;
        drop(state);
        HELD.set(Some(self));
    }

    /// Runs `job` once it has a permit.
    pub fn computing<R>(self: &Arc<Self>, job: impl FnOnce() -> R) -> R {
        let _outer = Restore(release());
        self.clone().acquire();
        job()
    }
}

/// Gives back this thread's permit, if it has one.
fn release() -> Option<Arc<Permits>> {
    let permits = HELD.try_with(Cell::take).ok()??;
    let mut state = locked(&permits.state);
    *state = (state.0 + 1, state.1 + 1);
    drop(state);
    permits.returned.notify_one();
    Some(permits)
}

/// Leaves the thread with the permit that it had, or none.
struct Restore(Option<Arc<Permits>>);

impl Drop for Restore {
    fn drop(&mut self) {
        release();
        if let Some(permits) = self.0.take() {
            permits.acquire();
        }
    }
}

/// Runs `wait`, which blocks on a store or on other jobs, and lets another job compute meanwhile.
pub(crate) fn waiting<R>(wait: impl FnOnce() -> R) -> R {
    let _held = Restore(release());
    wait()
}
