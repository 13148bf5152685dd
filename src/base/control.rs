//! Cancelling, watching and profiling one operation.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use super::profile::PhaseTimer;
use super::watcher::Watching;
use super::{Counter, Error, Profile, Reason, Result, Watcher};

/// Stops the operations that hold a clone of it, from any thread.
#[derive(Debug, Clone, Default)]
pub struct CancelToken(Arc<AtomicBool>);

impl CancelToken {
    /// A token that has not been cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes the operations end soon with [`Error::Cancelled`].
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// How far a long operation has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// What is being done, such as `"training"`.
    pub stage: &'static str,
    /// Units of this stage that are finished.
    pub done: u64,
    /// Units in this stage, or 0 where that is not known.
    pub total: u64,
}

/// What a caller attaches to an operation. The default does nothing and costs nothing.
#[derive(Clone, Default)]
pub struct Control {
    cancelled: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
    committed: Option<Arc<dyn Fn(u64) + Send + Sync>>,
    profile: Option<Profile>,
    /// The bytes of values that the operation may still gather.
    quota: Option<Arc<AtomicI64>>,
    in_bulk: bool,
    feeds_engine: bool,
}

impl Control {
    /// No cancelling, progress or profile yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the operation with [`Error::Cancelled`] once the token is cancelled.
    pub fn cancel_token(self, token: CancelToken) -> Self {
        self.cancel_when(move || token.is_cancelled())
    }

    /// Ends the operation once `cancelled` returns true. It is asked often, from any thread.
    pub fn cancel_when(mut self, cancelled: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.cancelled = Some(Arc::new(cancelled));
        self
    }

    /// Reports the progress of long operations, from any thread.
    pub fn on_progress(mut self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(report));
        self
    }

    /// Reports each version that the operation commits, at once. A call that is then cancelled or fails, in the
    /// upkeep that follows, has still made that version.
    pub fn on_commit(mut self, report: impl Fn(u64) + Send + Sync + 'static) -> Self {
        self.committed = Some(Arc::new(report));
        self
    }

    /// Adds the operation's times and counts to `profile`.
    pub fn profile(mut self, profile: &Profile) -> Self {
        self.profile = Some(profile.clone());
        self
    }

    /// Runs `job`, in which cancelling also ends any wait for an object store that has lasted over a second.
    ///
    /// Opening, reading rows and changes do so for their own control. This is for the calls that take none, such as a
    /// [`Catalog`](crate::Catalog)'s, which may otherwise retry for minutes.
    pub fn watch<T>(&self, job: impl FnOnce() -> T) -> T {
        let _watching = self.watching();
        job()
    }

    /// [`watch`](Self::watch), until the result is dropped.
    pub(crate) fn watching(&self) -> Option<Watching> {
        self.cancelled.clone().map(|cancelled| Watcher::current().or(cancelled).install())
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        match &self.cancelled {
            Some(cancelled) if cancelled() => Err(Error::Cancelled),
            _ => Ok(()),
        }
    }

    pub(crate) fn progress(&self, stage: &'static str, done: u64, total: u64) {
        if let Some(report) = &self.progress {
            report(Progress { stage, done, total });
        }
    }

    pub(crate) fn committed(&self, version: u64) {
        if let Some(report) = &self.committed {
            report(version);
        }
    }

    /// For a step that can be split: it fails with [`Reason::TooManyRows`] rather than gather over `bytes`.
    pub(crate) fn within(&self, bytes: usize) -> Self {
        Self { quota: Some(Arc::new(AtomicI64::new(bytes as i64))), ..self.clone() }
    }

    /// Counts gathered values against any [`within`](Self::within).
    #[inline]
    pub(crate) fn spend(&self, bytes: impl FnOnce() -> u64) -> Result<()> {
        let Some(quota) = &self.quota else { return Ok(()) };
        let bytes = bytes().min(1 << 40) as i64;
        if quota.fetch_sub(bytes, Ordering::Relaxed) < bytes {
            return Err(
                Error::invalid("these rows take too much memory together").because(Reason::TooManyRows)
            );
        }
        Ok(())
    }

    /// The same cancelling and profile, for an inner step whose progress would mislead.
    pub(crate) fn without_progress(&self) -> Self {
        Self { progress: None, ..self.clone() }
    }

    /// For a read of `rows` rows, which are stored in `bytes`, and of `columns` of a file's `stored` columns: says whether
    /// the files that it touches are best loaded in large pieces.
    pub(crate) fn for_scan(&self, (rows, bytes): (u64, u64), columns: usize, stored: usize) -> Self {
        const FEWEST_BULK_ROWS: u64 = 32 << 10;
        const FEWEST_BULK_BYTES: u64 = 4 << 20;
        // Of wide rows, any column that is left out may hold most of the bytes.
        let is_wide = bytes >= FEWEST_BULK_BYTES && columns >= stored;
        Self { in_bulk: is_wide || rows >= FEWEST_BULK_ROWS && columns * 2 > stored, ..self.clone() }
    }

    /// For reads whose rows an engine works on. That takes so much longer than checking them that no copy pays.
    pub(crate) fn for_engine(&self) -> Self {
        Self { feeds_engine: true, ..self.clone() }
    }

    #[inline]
    pub(crate) fn feeds_engine(&self) -> bool {
        self.feeds_engine
    }

    #[inline]
    pub(crate) fn is_in_bulk(&self) -> bool {
        self.in_bulk
    }

    #[inline]
    pub(crate) fn is_profiled(&self) -> bool {
        self.profile.is_some()
    }

    /// Times a phase until the result is dropped.
    #[inline]
    pub(crate) fn phase(&self, name: &'static str) -> Option<PhaseTimer<'_>> {
        self.profile.as_ref().map(|profile| profile.start(name))
    }

    #[inline]
    pub(crate) fn count(&self, counter: Counter, amount: u64) {
        if let Some(profile) = &self.profile {
            profile.add(counter, amount);
        }
    }

    /// Records the plan that was chosen. `describe` runs only under a profile.
    #[inline]
    pub(crate) fn plan(&self, describe: impl FnOnce() -> String) {
        if let Some(profile) = &self.profile {
            profile.set_plan(describe());
        }
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Control").finish_non_exhaustive()
    }
}
