//! Lets a long wait for a store see that its operation was cancelled, though [`Storage`](crate::Storage) is not told.

use std::cell::RefCell;
use std::sync::Arc;

pub(super) type IsCancelled = Arc<dyn Fn() -> bool + Send + Sync>;

thread_local! {
    static CURRENT: RefCell<Option<IsCancelled>> = const { RefCell::new(None) };
}

/// What may cancel the work on one thread.
#[derive(Clone, Default)]
pub(crate) struct Watcher(pub(super) Option<IsCancelled>);

/// Puts back the watcher from before.
pub(crate) struct Watching(Option<IsCancelled>);

impl Watcher {
    pub fn current() -> Self {
        Self(CURRENT.try_with(|current| current.borrow().clone()).ok().flatten())
    }

    #[cfg(any(feature = "cloud", feature = "rest"))]
    pub fn check(&self) -> super::Result<()> {
        if self.0.as_ref().is_some_and(|is_cancelled| is_cancelled()) {
            Err(super::Error::Cancelled)
        } else {
            Ok(())
        }
    }

    /// Sleeps for `time`, unless that is cancelled.
    #[cfg(feature = "rest")]
    pub fn sleep(&self, time: std::time::Duration) -> super::Result<()> {
        let steps = time.as_millis() as u32 / 50 + 1;
        (0..steps).try_for_each(|_| self.check().map(|()| std::thread::sleep(time / steps)))
    }

    /// A watcher that also cancels when `other` does.
    pub fn or(self, other: IsCancelled) -> Self {
        match self.0 {
            Some(first) if !Arc::ptr_eq(&first, &other) => Self(Some(Arc::new(move || first() || other()))),
            _ => Self(Some(other)),
        }
    }

    /// Makes it this thread's, until the result is dropped.
    pub fn install(self) -> Watching {
        Watching(CURRENT.try_with(|current| current.replace(self.0)).ok().flatten())
    }
}

impl Drop for Watching {
    fn drop(&mut self) {
        let _ = CURRENT.try_with(|current| current.replace(self.0.take()));
    }
}
