//! State that a forked child must not inherit: its threads are gone, and its locks may be held for ever.

use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};

static FORKS: AtomicU64 = AtomicU64::new(0);

/// Differs between a process and each of its forked descendants. Cheaper than asking for the process id.
#[inline]
pub(crate) fn fork_generation() -> u64 {
    FORKS.load(Ordering::Relaxed)
}

fn watch_forks() {
    static WATCHING: AtomicBool = AtomicBool::new(false);
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    if !WATCHING.swap(true, Ordering::Relaxed) {
        // SAFETY: the handler only changes an atomic, which is allowed in a forked child.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// A value made on first use in each process. A child leaks its parent's and makes its own.
pub(crate) struct PerProcess<T: Send + Sync>(AtomicPtr<(u64, T)>);

impl<T: Send + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    /// Racing threads may each run `make`; one value is kept.
    #[inline]
    pub fn get(&self, make: impl FnOnce() -> T) -> &T {
        self.try_get(|| Some(make())).expect("a value was made")
    }

    /// [`get`](Self::get) for a value that may fail to be made. The next call then tries again.
    #[inline]
    pub fn try_get(&self, make: impl FnOnce() -> Option<T>) -> Option<&T> {
        let seen = self.0.load(Ordering::Acquire);
        // SAFETY: a published pointer comes from `Box::into_raw`, and only `drop` frees it.
        match unsafe { seen.as_ref() } {
            Some((generation, value)) if *generation == fork_generation() => Some(value),
            _ => Some(self.publish(seen, make()?)),
        }
    }

    #[cold]
    fn publish(&self, seen: *mut (u64, T), value: T) -> &T {
        watch_forks();
        let made = Box::into_raw(Box::new((fork_generation(), value)));
        let kept = match self.0.compare_exchange(seen, made, Ordering::AcqRel, Ordering::Acquire) {
            Ok(_) => made,
            Err(winner) => {
                // SAFETY: `made` was never published.
                drop(unsafe { Box::from_raw(made) });
                winner
            }
        };
        // SAFETY: `kept` is published, so it lives as long as `self`.
        unsafe { &(*kept).1 }
    }
}

impl<T: Send + Sync> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let held = *self.0.get_mut();
        // SAFETY: the pointer is null or from `Box::into_raw`, and nothing borrows it any more.
        unsafe {
            if held.as_ref().is_some_and(|(generation, _)| *generation == fork_generation()) {
                drop(Box::from_raw(held));
            }
        }
    }
}
