//! Group commit: the small appends of one process's threads share a file, a version and its syncs.
//!
//! One thread at a time leads. It commits its own rows with all that wait, while the next group gathers.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use crate::base::{Control, Error, Result, locked};
use crate::table::manifest::Uuid;
use crate::table::version::Snapshot;

/// A leader waits for the threads of the last group as long as a commit takes, but no longer than this.
const LONGEST_GATHERING: Duration = Duration::from_millis(5);
/// How often a thread that waits looks for being cancelled.
const POLL: Duration = Duration::from_millis(20);
/// After this a thread commits by itself, as the leader may be waiting for it.
const PATIENCE: Duration = Duration::from_secs(2);

/// The rows of one append.
pub(crate) struct QueuedRows {
    pub table: Uuid,
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

/// Commits rows of one table and schema as one version, or none.
type CommitRows<'a> = dyn FnMut(&[&QueuedRows]) -> Result<Arc<Snapshot>> + 'a;

#[derive(Default)]
pub(crate) struct AppendQueue {
    state: Mutex<QueueState>,
    arrived: Condvar,
    led: Condvar,
}

#[derive(Default)]
struct QueueState {
    waiting: VecDeque<QueuedAppend>,
    outcomes: foldhash::HashMap<ThreadId, Result<Arc<Snapshot>>>,
    leader: Option<ThreadId>,
    /// How many threads were appending when the last commit ended, and how long that took.
    expected: usize,
    last_commit: Duration,
}

struct QueuedAppend {
    thread: ThreadId,
    rows: QueuedRows,
    /// Its group has failed, so it is to find out by itself whether it is the cause.
    is_alone: bool,
}

impl AppendQueue {
    /// Returns the version that holds `rows`, once it is durable. Another thread's `commit` may have made it.
    pub fn append(
        &self,
        rows: QueuedRows,
        control: &Control,
        commit: &mut CommitRows<'_>,
    ) -> Result<Arc<Snapshot>> {
        let thread = thread::current().id();
        let began = Instant::now();
        let mut state = locked(&self.state);
        // A callback of this thread's own commit is appending.
        if state.leader == Some(thread) {
            drop(state);
            return commit(&[&rows]);
        }
        state.waiting.push_back(QueuedAppend { thread, rows, is_alone: false });
        if state.waiting.len() >= state.expected {
            self.arrived.notify_one();
        }
        loop {
            if let Some(outcome) = state.outcomes.remove(&thread) {
                return outcome;
            }
            if state.leader.is_none() {
                self.lead(state, commit);
                state = locked(&self.state);
                continue;
            }
            state = self.led.wait_timeout(state, POLL).unwrap_or_else(PoisonError::into_inner).0;
            if began.elapsed() >= POLL
                && let Some(own) = state.withdraw(thread)
            {
                drop(state);
                control.check()?;
                if began.elapsed() >= PATIENCE {
                    return commit(&[&own.rows]);
                }
                state = locked(&self.state);
                state.waiting.push_front(own);
            }
        }
    }

    /// Commits this thread's rows, and those that can go with them.
    fn lead(&self, mut state: MutexGuard<'_, QueueState>, commit: &mut CommitRows<'_>) {
        let thread = thread::current().id();
        state.leader = Some(thread);
        // Otherwise the threads would fall into two groups that take turns.
        let gathering = state.last_commit.min(LONGEST_GATHERING);
        let waited =
            self.arrived.wait_timeout_while(state, gathering, |state| state.waiting.len() < state.expected);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
        let own = state.withdraw(thread).expect("a thread with no outcome is waiting");
        let (mut members, others): (VecDeque<_>, _) = state.waiting.drain(..).partition(|other| {
            !own.is_alone
                && !other.is_alone
                && other.rows.table == own.rows.table
                && other.rows.schema == own.rows.schema
        });
        members.push_front(own);
        state.waiting = others;
        drop(state);
        let mut group = AppendGroup { queue: self, members, began: Instant::now(), outcome: None };
        group.outcome = Some(commit(&group.members.iter().map(|member| &member.rows).collect::<Vec<_>>()));
    }
}

impl QueueState {
    fn withdraw(&mut self, thread: ThreadId) -> Option<QueuedAppend> {
        self.waiting.remove(self.waiting.iter().position(|append| append.thread == thread)?)
    }
}

/// The appends that are being committed. They hear of the outcome when it is dropped, even by a panic.
struct AppendGroup<'a> {
    queue: &'a AppendQueue,
    members: VecDeque<QueuedAppend>,
    began: Instant,
    outcome: Option<Result<Arc<Snapshot>>>,
}

impl Drop for AppendGroup<'_> {
    fn drop(&mut self) {
        let unknown = || Err(Error::commit_unknown("the thread that was committing these rows panicked"));
        // The leader comes first, and will not look for its outcome after a panic.
        let skipped = usize::from(self.outcome.is_none());
        let outcome = self.outcome.take().unwrap_or_else(unknown);
        let is_refused = outcome.as_ref().is_err_and(|error| !matches!(error, Error::CommitUnknown(_)));
        let mut state = locked(&self.queue.state);
        state.leader = None;
        state.expected = self.members.len() + state.waiting.len();
        state.last_commit = self.began.elapsed();
        if is_refused && self.members.len() > 1 {
            state
                .waiting
                .extend(self.members.drain(..).map(|member| QueuedAppend { is_alone: true, ..member }));
        } else {
            let told = self.members.iter().skip(skipped);
            state.outcomes.extend(told.map(|member| (member.thread, outcome.clone())));
        }
        drop(state);
        self.queue.led.notify_all();
    }
}
