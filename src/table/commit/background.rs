//! Chores that are too large for a small commit. Each runs on a thread of its own, on a committed version, and
//! rides along with the first write after it ends. None ever commits by itself.

use std::ops::Range;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::sync::{Arc, Mutex, Weak};

use super::chore::{Chore, ChoreTarget, DoneChore};
use super::delete_created;
use super::due::{ChoreLimit, due_large_segment, due_merge};
use crate::base::{CancelToken, Control, Result, locked, sort};
use crate::io::Store;
use crate::runtime::{Context, fork_generation};
use crate::table::draft::Draft;
use crate::table::version::{Snapshot, gaps};

/// A process that has written fewer times may well end before a chore does.
const LASTING_WRITES: u64 = 8;
/// For each target. More than one, so that small segments do not pile up behind a large one.
const MOST_JOBS: usize = 3;

/// The chores that one process has under way for one table.
#[derive(Default)]
pub(super) struct Background(Mutex<BackgroundState>);

#[derive(Default)]
struct BackgroundState {
    writes: u64,
    jobs: Vec<ChoreJob>,
    /// The chores that are running, or whose results a commit has taken and not yet published.
    claims: Vec<Weak<Chore>>,
    failure: Option<(ChoreTarget, String)>,
}

struct ChoreJob {
    chore: Arc<Chore>,
    /// Notes the files that it writes.
    store: Store,
    cancel: CancelToken,
    outcome: Receiver<Result<Option<DoneChore>>>,
    generation: u64,
}

impl Background {
    /// Whether a chore for `target` could start.
    pub fn has_room(&self, target: ChoreTarget) -> bool {
        locked(&self.0).has_room(target)
    }

    /// The parts of `ids` that no chore for `target` has claimed.
    pub fn free(&self, target: ChoreTarget, ids: Range<u64>) -> Vec<Range<u64>> {
        locked(&self.0).free(target, ids)
    }

    /// Why a chore last failed, unless that is over.
    pub fn failure(&self) -> Option<String> {
        locked(&self.0).failure.as_ref().map(|(_, failure)| failure.clone())
    }

    /// The chores that have ended. Their files are now those of the commit of `draft`.
    pub fn take_done(&self, draft: &Draft) -> Vec<(Arc<Chore>, DoneChore)> {
        let mut done = Vec::new();
        let BackgroundState { jobs, failure, .. } = &mut *locked(&self.0);
        jobs.retain(|job| {
            let target = job.chore.target;
            match job.outcome.try_recv() {
                Err(TryRecvError::Empty) => return true,
                Ok(Ok(Some(result))) => {
                    draft.store.adopt_created(&job.store);
                    done.push((job.chore.clone(), result.adopted_by(draft)));
                    failure.take_if(|(failed, _)| *failed == target);
                }
                Ok(Err(error)) => {
                    *failure =
                        target.report_failure(draft, &error).map(|words| (target, words)).or(failure.take());
                }
                Ok(Ok(None)) | Err(TryRecvError::Disconnected) => {}
            }
            false
        });
        done
    }

    /// Ends every chore, and deletes what it has written.
    pub fn abandon(&self) {
        let jobs = std::mem::take(&mut locked(&self.0).jobs);
        drop(jobs);
    }

    /// Starts what is due in `table`, which a write has just committed.
    pub fn start_due(&self, table: &Arc<Snapshot>, has_added_rows: bool) {
        let mut state = locked(&self.0);
        state.writes += 1;
        state.claims.retain(|claim| claim.strong_count() > 0);
        let draft = Draft::new(table.clone(), &table.store, &Control::default());
        for target in ChoreTarget::all(table) {
            if !state.has_room(target) {
                continue;
            }
            let free = state.free(target, 0..table.next_row_id);
            let chore = match table.indexes.iter().find(|entry| target == ChoreTarget::Index(entry.id)) {
                // The next write meets the same error, and reports it.
                Some(entry) => due_large_segment(&draft, entry, &free).ok().flatten(),
                None => due_merge(&draft, &free, has_added_rows, ChoreLimit::ANY).filter(|chore| {
                    !ChoreLimit::UNIT.covers(&table.fragments[table.fragments.overlapping(chore.ids.clone())])
                }),
            };
            if let Some(job) = chore.and_then(|chore| ChoreJob::start(chore, table)) {
                state.claims.push(Arc::downgrade(&job.chore));
                state.jobs.push(job);
            }
        }
        if state.jobs.is_empty() {
            state.failure = None;
        }
    }
}

impl BackgroundState {
    fn has_room(&self, target: ChoreTarget) -> bool {
        self.writes >= LASTING_WRITES
            && self.jobs.iter().filter(|job| job.chore.target == target).count() < MOST_JOBS
    }

    fn free(&self, target: ChoreTarget, ids: Range<u64>) -> Vec<Range<u64>> {
        let claims = self.claims.iter().filter_map(Weak::upgrade).filter(|chore| chore.target == target);
        let mut claimed: Vec<_> = claims.map(|chore| chore.ids.clone()).collect();
        sort::sort_by_key(&mut claimed, |ids| ids.start);
        gaps(claimed.into_iter(), ids)
    }
}

impl ChoreJob {
    fn start(chore: Chore, table: &Arc<Snapshot>) -> Option<Self> {
        let chore = Arc::new(chore);
        let store = table.store.aside();
        let cancel = CancelToken::new();
        let draft = Draft::new(table.clone(), &store, &Control::new().cancel_token(cancel.clone()));
        let (sender, outcome) = mpsc::channel();
        let claimed = chore.clone();
        let run = move || {
            let done = claimed.run(&draft).and_then(|done| draft.store.sync_files().map(|()| done));
            drop(claimed);
            let _ = sender.send(done);
        };
        Context::spawn_aside(run).then(|| Self {
            chore,
            store,
            cancel,
            outcome,
            generation: fork_generation(),
        })
    }
}

impl Drop for ChoreJob {
    fn drop(&mut self) {
        // A forked child has no such thread, and must leave its parent's files alone.
        if self.generation == fork_generation() {
            self.cancel.cancel();
            let _ = self.outcome.recv();
            delete_created(&self.store);
        }
    }
}
