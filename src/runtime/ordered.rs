//! A pipeline that works ahead of its consumer, in row order and within a byte budget.

use std::iter::Peekable;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Context;
use super::job_queue::{Job, JobQueue};
use crate::base::{Result, Watcher};

type WeighedJobs<R> = Box<dyn Iterator<Item = (usize, Job<R>)> + Send>;

/// See [`Context::ordered`]. The earliest job is always admitted, so a small budget cannot stall it.
pub(crate) struct Ordered<R> {
    context: Context,
    jobs: Peekable<WeighedJobs<R>>,
    ahead: JobQueue<R>,
    /// Ends the jobs' long waits for a store, once nobody wants their results.
    is_abandoned: Arc<AtomicBool>,
}

impl<R: Send + 'static> Ordered<R> {
    pub(super) fn new(
        context: Context,
        jobs: impl Iterator<Item = (usize, Job<R>)> + Send + 'static,
    ) -> Self {
        let jobs: WeighedJobs<R> = Box::new(jobs);
        Self { context, jobs: jobs.peekable(), ahead: JobQueue::new(), is_abandoned: Arc::default() }
    }

    fn watched(&self, job: Job<R>) -> Job<R> {
        let context = self.context.clone();
        let is_abandoned = self.is_abandoned.clone();
        let watcher = Watcher::current().or(Arc::new(move || is_abandoned.load(Ordering::Relaxed)));
        Box::new(move || context.run_waiting(&watcher, job))
    }

    fn work_ahead(&mut self) {
        let most_jobs = self.context.width() + self.context.threads() * 3;
        let most_bytes = self.context.memory() / 4;
        while self.ahead.len() < most_jobs {
            let first = self.ahead.len() == 0;
            // Weights come from a file's metadata, so they may be of any size.
            let fits =
                |(weight, _): &(usize, _)| first || self.ahead.weight().saturating_add(*weight) <= most_bytes;
            let Some((weight, job)) = self.jobs.next_if(fits) else { break };
            let job = if self.context.waits() { self.watched(job) } else { job };
            self.ahead.push(weight, job, (!first).then(|| self.context.pool()).flatten());
        }
    }
}

impl<R: Send + 'static> Iterator for Ordered<R> {
    type Item = Result<R>;

    fn next(&mut self) -> Option<Result<R>> {
        self.work_ahead();
        self.ahead.pop()
    }
}

impl<R> Drop for Ordered<R> {
    fn drop(&mut self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_of_any_weight_waits_for_its_turn() {
        let jobs = [1, usize::MAX, 1].map(|weight| (weight, Box::new(move || Ok(weight)) as Job<usize>));
        let mut ordered = Ordered::new(Context::default(), jobs.into_iter());
        ordered.work_ahead();
        assert_eq!(ordered.ahead.len(), 1);
        assert_eq!(ordered.collect::<Result<Vec<_>>>().unwrap(), [1, usize::MAX, 1]);
    }
}
