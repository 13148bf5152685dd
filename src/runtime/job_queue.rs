//! Jobs that a pool works on, whose results are taken in the order of their starts.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use rayon::ThreadPool;

use super::per_process::fork_generation;
use super::waiting;
use crate::base::{Error, Result, locked};

pub(super) type Job<R> = Box<dyn FnOnce() -> Result<R> + Send>;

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

/// A job that no worker has started runs on the thread that wants its result, so a busy pool stalls nothing.
pub(crate) struct JobQueue<R> {
    jobs: VecDeque<(usize, Arc<JobSlot<R>>)>,
    weight: usize,
    generation: u64,
}

impl<R: Send + 'static> JobQueue<R> {
    pub fn new() -> Self {
        Self { jobs: VecDeque::new(), weight: 0, generation: fork_generation() }
    }

    pub fn len(&self) -> usize {
        self.jobs.len()
    }

    /// Of all the jobs that have not been taken.
    pub fn weight(&self) -> usize {
        self.weight
    }

    /// Without a `pool`, the job waits for its turn.
    pub fn push(&mut self, weight: usize, job: Job<R>, pool: Option<&ThreadPool>) {
        let slot = Arc::new(JobSlot { state: Mutex::new(JobState::Waiting(job)), done: Condvar::new() });
        if self.jobs.is_empty() {
            self.generation = fork_generation();
        }
        if let Some(pool) = pool {
            let slot = slot.clone();
            pool.spawn_fifo(move || slot.run());
        }
        self.weight += weight;
        self.jobs.push_back((weight, slot));
    }

    /// The result of the earliest job.
    pub fn pop(&mut self) -> Option<Result<R>> {
        if self.generation != fork_generation() && !self.jobs.is_empty() {
            let cause = "this was under way when the process forked, and its threads are gone";
            return Some(Err(Error::invalid(cause).advising("start it again in the child")));
        }
        let (weight, slot) = self.jobs.pop_front()?;
        self.weight -= weight;
        if let Some(job) = slot.claim() {
            return Some(job());
        }
        // A worker that only waited would leave its core idle.
        if rayon::current_thread_index().is_some() {
            let is_running = || matches!(*locked(&slot.state), JobState::Running);
            self.jobs.iter().take_while(|_| is_running()).for_each(|(_, later)| later.run());
        }
        Some(waiting(|| slot.wait()).unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

/// Leaves no job behind that holds a file open, or a caller's memory.
impl<R> Drop for JobQueue<R> {
    fn drop(&mut self) {
        if self.generation != fork_generation() {
            // The threads that were running these jobs do not exist in a forked child.
            return std::mem::forget(std::mem::take(&mut self.jobs));
        }
        self.jobs.retain(|(_, slot)| slot.claim().is_none());
        self.jobs.iter().for_each(|(_, slot)| drop(waiting(|| slot.wait())));
    }
}
