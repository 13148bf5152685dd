//! Runs several large jobs side by side, where one would leave cores idle behind its own thread's share of the work.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Context, waiting};
use crate::base::{Result, Watcher, locked, sort};

/// A write or a build keeps about this many threads busy.
const THREADS_PER_LANE: usize = 8;
/// No job is left with less of the budget.
const LEAST_MEMORY: usize = 128 << 20;

thread_local!(static LANES: Cell<usize> = const { Cell::new(1) });

/// Among how many jobs the budget of this thread's operation is shared.
pub(super) fn sharers() -> usize {
    LANES.get()
}

/// A number that spreads threads evenly over `count` copies of something that they would contend for.
#[inline]
pub(super) fn stripe(count: usize) -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Ordering::Relaxed));
    if count == 1 { 0 } else { NUMBER.with(|number| number % count) }
}

impl Context {
    /// [`map`](Self::map) for jobs that each use the pool and the budget. They run on threads of their own.
    pub(crate) fn side_by_side<T: Send, R: Send>(
        &self,
        items: Vec<T>,
        job: impl Fn(T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let lanes = (self.threads() / THREADS_PER_LANE).min(self.memory() / LEAST_MEMORY).min(items.len());
        if lanes < 2 || sharers() > 1 {
            return items.into_iter().map(job).collect();
        }
        let left = Mutex::new(items.into_iter().enumerate());
        let results = Mutex::new(Vec::new());
        let watcher = Watcher::current();
        let lane = || {
            let _watching = watcher.clone().install();
            LANES.set(lanes);
            for (place, item) in std::iter::from_fn(|| locked(&left).next()) {
                let result = job(item);
                if result.is_err() {
                    locked(&left).by_ref().for_each(drop);
                }
                locked(&results).push((place, result));
            }
        };
        waiting(|| {
            std::thread::scope(|scope| {
                let start =
                    |_| std::thread::Builder::new().name("pilum-lane".into()).spawn_scoped(scope, lane).ok();
                let _ = (0..lanes).map_while(start).count();
            })
        });
        let mut results = std::mem::take(&mut *locked(&results));
        // Any are left only if the system refused every thread.
        results.extend(locked(&left).by_ref().map(|(place, item)| (place, job(item))));
        sort::sort_by_key(&mut results, |(place, _)| *place);
        results.into_iter().map(|(_, result)| result).collect()
    }
}
