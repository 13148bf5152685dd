//! A pipeline that works ahead of its consumer, in row order and within a byte budget.

use std::collections::VecDeque;
use std::iter::Peekable;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::per_process::fork_generation;
use super::{Context, waiting};
use crate::base::{Error, Result, Watcher, locked};

type Job<R> = Box<dyn FnOnce() -> Result<R> + Send>;
type WeighedJobs<R> = Box<dyn Iterator<Item = (usize, Job<R>)> + Send>;

enum JobState<R> {
    Waiting(Job<R>),
    Running,
    Done(std::thread::Result<Result<R>>),
}

struct JobSlot<R> {
    state: Mutex<JobState<R>>,
    done: Condvar,
}

impl<R> JobSlot<R> {
    /// The job, if no thread has started it.
    fn claim(&self) -> Option<Job<R>> {
        let mut state = locked(&self.state);
        match std::mem::replace(&mut *state, JobState::Running) {
            JobState::Waiting(job) => Some(job),
            other => {
                *state = other;
                None
            }
        }
    }

    fn run(&self) {
        if let Some(job) = self.claim() {
            let result = catch_unwind(AssertUnwindSafe(job));
            *locked(&self.state) = JobState::Done(result);
            self.done.notify_one();
        }
    }

    /// Waits for the thread that claimed the job.
    fn wait(&self) -> std::thread::Result<Result<R>> {
        let mut state = locked(&self.state);
        loop {
            if let JobState::Done(result) = std::mem::replace(&mut *state, JobState::Running) {
                return result;
            }
            state = self.done.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

/// See [`Context::ordered`]. The earliest job is always admitted, and runs on the consumer's thread
/// if no worker has started it, so neither a small budget nor a busy pool can stall it.
pub(crate) struct Ordered<R> {
    context: Context,
    jobs: Peekable<WeighedJobs<R>>,
    ahead: VecDeque<(usize, Arc<JobSlot<R>>)>,
    generation: u64,
    /// Ends the jobs' long waits for a store, once nobody wants their results.
    is_abandoned: Arc<AtomicBool>,
}

impl<R: Send + 'static> Ordered<R> {
    pub(super) fn new(
        context: Context,
        jobs: impl Iterator<Item = (usize, Job<R>)> + Send + 'static,
    ) -> Self {
        let jobs: WeighedJobs<R> = Box::new(jobs);
        Self {
            context,
            jobs: jobs.peekable(),
            ahead: VecDeque::new(),
            generation: fork_generation(),
            is_abandoned: Arc::default(),
        }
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
        let mut bytes: usize = self.ahead.iter().map(|(weight, _)| weight).sum();
        while self.ahead.len() < most_jobs {
            let first = self.ahead.is_empty();
            // Weights come from a file's metadata, so they may be of any size.
            let fits = |(weight, _): &(usize, _)| first || bytes.saturating_add(*weight) <= most_bytes;
            let Some((weight, job)) = self.jobs.next_if(fits) else { break };
            bytes += weight;
            let job = if self.context.waits() { self.watched(job) } else { job };
            let slot = Arc::new(JobSlot { state: Mutex::new(JobState::Waiting(job)), done: Condvar::new() });
            if !first && let Some(pool) = self.context.pool() {
                let slot = slot.clone();
                pool.spawn_fifo(move || slot.run());
                self.generation = fork_generation();
            }
            self.ahead.push_back((weight, slot));
        }
    }
}

impl<R: Send + 'static> Iterator for Ordered<R> {
    type Item = Result<R>;

    fn next(&mut self) -> Option<Result<R>> {
        if self.generation != fork_generation() && !self.ahead.is_empty() {
            let cause = "this scan was under way when the process forked, and its threads are gone";
            return Some(Err(Error::invalid(cause).advising("start it again in the child")));
        }
        self.work_ahead();
        let (_, slot) = self.ahead.pop_front()?;
        Some(match slot.claim() {
            Some(job) => job(),
            None => waiting(|| slot.wait()).unwrap_or_else(|panic| resume_unwind(panic)),
        })
    }
}

/// Leaves no job behind that holds a file open.
impl<R> Drop for Ordered<R> {
    fn drop(&mut self) {
        if self.generation != fork_generation() {
            // The threads that were running these jobs do not exist in a forked child.
            return std::mem::forget(std::mem::take(&mut self.ahead));
        }
        self.is_abandoned.store(true, Ordering::Relaxed);
        self.ahead.retain(|(_, slot)| slot.claim().is_none());
        self.ahead.iter().for_each(|(_, slot)| drop(waiting(|| slot.wait())));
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
