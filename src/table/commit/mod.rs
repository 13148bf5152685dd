//! Serialisable commits.
//!
//! A change has two halves. The first runs once and consumes the caller's input into staged files.
//! The second, its *step*, edits a [`Draft`] of the next version. After a lost race the step runs
//! again on the winner's version, reusing what it can, so the outcome is always that of a serial order.

mod background;
mod chore;
mod due;
mod group;
mod publish;
mod tidy;
mod transaction;
mod turn;
mod validation;
mod writers;

use std::collections::HashSet;
use std::sync::Arc;

pub(crate) use self::chore::report_failure;
pub(crate) use self::group::QueuedRows;
use self::publish::hold_if_newest;
pub(crate) use self::publish::{Published, publish, seal_draft};
use self::tidy::Tidying;
pub(crate) use self::transaction::Pending;
pub use self::transaction::Transaction;
pub(crate) use self::turn::TURN;
use self::turn::Turn;
pub(crate) use self::writers::Writers;
use crate::base::{Control, Error, Reason, Result};
use crate::io::{FileRef, Store};
use crate::table::Table;
use crate::table::draft::Draft;
use crate::table::manifest::{Newest, requests, versions};
use crate::table::version::Snapshot;

/// Writers take turns after a few lost races, so only a broken store gets near this.
const MAX_ATTEMPTS: u32 = 200;
/// On a remote store, one version in this many first looks for a writer that is asking for a turn.
const REMOTE_TURN_INTERVAL: u64 = 4;

/// The first half of a change, which returns its step.
type Prepare<'a, T> = &'a mut dyn FnMut(&Draft) -> Result<Box<dyn FnMut(&mut Draft) -> Result<T> + Send>>;

impl Table {
    /// Makes one change: `prepare` runs once on the latest version, and returns the step.
    ///
    /// In a transaction the step's result has been shown to the caller, so a replay that gives
    /// another is a conflict.
    pub(crate) fn commit<T, Step>(
        &mut self,
        operation: &str,
        prepare: impl FnOnce(&Draft) -> Result<Step>,
    ) -> Result<T>
    where
        T: Clone + PartialEq + Send + 'static,
        Step: FnMut(&mut Draft) -> Result<T> + Send + 'static,
    {
        let mut prepare = Some(prepare);
        self.commit_boxed(operation, &mut |base| Ok(Box::new(prepare.take().expect("it runs once")(base)?)))
    }

    /// The same, compiled once for each type of result.
    fn commit_boxed<T>(&mut self, operation: &str, prepare: Prepare<'_, T>) -> Result<T>
    where
        T: Clone + PartialEq + Send + 'static,
    {
        let _watching = self.control.watching();
        if let Some(pending) = &self.pending {
            // A refusal, say of a repeated key, tells the caller something about the rows too.
            let (output, snapshot) =
                pending.apply(&self.control, prepare).inspect_err(|_| self.snapshot.note_everything())?;
            self.snapshot = snapshot;
            return Ok(output);
        }
        let mut commit = Commit::begin(self)?;
        self.check_pin(&commit.origin)?;
        let mut step = prepare(&commit.draft).map_err(|error| commit.explain(error))?;
        let mut output = None;
        let mut run = |draft: &mut Draft| step(draft).map(|made| output = Some(made));
        let applied = run(&mut commit.draft);
        self.snapshot = commit.finish(applied, operation, None, &mut run)?;
        self.is_pinned = false;
        Ok(output.expect("the published draft went through the step"))
    }

    /// A caller who asked for a version by name expects changes to apply to its rows.
    fn check_pin(&self, latest: &Snapshot) -> Result<()> {
        let version = self.version();
        if self.is_pinned && latest.root().changed_at > version {
            return Err(Error::invalid(format!(
                "this handle was opened at version {version}, and a change would apply to the latest, {}; \
                 `refresh` it to change that, or `restore` or `copy_to` version {version} to go on from there",
                latest.version
            )));
        }
        Ok(())
    }

    /// Makes a change to the history, which means the same from any version. A pinned handle stays at its own.
    pub(crate) fn on_history<T>(&mut self, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.is_pinned { change(&mut self.clone().unpinned()) } else { change(self) }
    }

    /// Runs `step` on the latest version, and discards all that it writes.
    pub(crate) fn rehearse<T>(&self, step: impl FnOnce(&mut Draft) -> Result<T>) -> Result<T> {
        let mut commit = Commit::begin(self)?;
        self.check_pin(&commit.origin)?;
        step(&mut commit.draft).map_err(|error| commit.explain(error))
    }

    /// Runs `write` on the latest version, and keeps the files that it creates for a later commit.
    pub(crate) fn stage<T>(&self, write: impl FnOnce(&Draft) -> Result<T>) -> Result<T> {
        self.refuse_in_transaction("stage files")?;
        let commit = Commit::begin(self)?;
        let staged = write(&commit.draft)?;
        commit.store.sync_files()?;
        commit.store.keep_all_created();
        Ok(staged)
    }
}

/// One commit under way. When it is dropped, the files that it staged and did not publish are deleted.
struct Commit {
    /// The latest version when it began.
    origin: Arc<Snapshot>,
    /// Notes the files that are staged.
    store: Store,
    draft: Draft,
    writers: Arc<Writers>,
    /// Rows of the commit before, which this one is to index.
    owed_rows: u64,
    /// A forked child must leave its parent's files alone.
    process: u32,
}

impl Commit {
    fn begin(table: &Table) -> Result<Self> {
        table.control.check()?;
        table.context().mind_limits();
        Self::after(&table.snapshot, table.writers(), &table.control)
    }

    /// Begins on `known`, or on a later version if there is one.
    fn after(known: &Arc<Snapshot>, writers: &Arc<Writers>, control: &Control) -> Result<Self> {
        let origin = known.latest_of_table()?;
        let store = origin.store.recording();
        let draft = Draft::new(origin.clone(), &store, control);
        Ok(Self { origin, store, draft, writers: writers.clone(), owed_rows: 0, process: std::process::id() })
    }

    /// Publishes the draft, unless changing it has failed as `applied` says. `replay` makes the same
    /// change to a fresh draft after a lost race.
    fn finish(
        mut self,
        mut applied: Result<()>,
        operation: &str,
        message: Option<String>,
        replay: &mut dyn FnMut(&mut Draft) -> Result<()>,
    ) -> Result<Arc<Snapshot>> {
        let control = self.draft.control.clone();
        let mut tidying = Tidying::new(&self.writers, self.owed_rows);
        let mut turn = Turn::new(&self.origin.store);
        for _ in 0..MAX_ATTEMPTS {
            let settled = match applied
                .and_then(|()| self.attempt(operation, &message, &mut tidying, &mut turn))
            {
                Ok(Some(snapshot)) => {
                    drop(turn);
                    let owed_rows = tidying.finish(&self.draft, &snapshot);
                    return Ok(if owed_rows > 0 { self.index_after(snapshot, owed_rows) } else { snapshot });
                }
                Ok(None) => true,
                // A cleanup can take an attempt's files or versions away, but only by superseding its base.
                Err(Error::NotFound(_)) if is_superseded(&self.draft.base)? => false,
                Err(error) => return Err(self.explain(error)),
            };
            tracing::debug!(
                table = self.store.storage().location(),
                "another writer took version {}; making the {operation} again",
                self.draft.root.version
            );
            turn.lost(&control)?;
            self.rebase(settled, &control)?;
            applied = replay(&mut self.draft);
        }
        Err(self.origin.conflict(format!("lost {MAX_ATTEMPTS} races with other writers")))
    }

    /// Indexes the `rows` that this commit has `published`, now that their ids are settled. They have landed, so a
    /// failure is not the caller's.
    fn index_after(&self, published: Arc<Snapshot>, rows: u64) -> Arc<Snapshot> {
        let indexed = Self::after(&published, &self.writers, &self.draft.control).and_then(|mut commit| {
            commit.owed_rows = rows;
            commit.finish(Ok(()), "index", None, &mut |_| Ok(()))
        });
        indexed.unwrap_or_else(|error| {
            report_failure(&published, "indexing rows", &error);
            published
        })
    }

    /// A file that a cleanup took while this commit ran is a conflict, not damage: a retry will work.
    fn explain(&self, error: Error) -> Error {
        let cleaned = |latest: Arc<Snapshot>| latest.root().cleaned_at() > self.origin.version;
        if error.is(Reason::MissingFile) && self.origin.latest_of_table().is_ok_and(cleaned) {
            return self.origin.conflict(format!("a cleanup ran meanwhile: {error}"));
        }
        error
    }

    /// Tries to publish the draft. `None` if another writer was first.
    fn attempt(
        &self,
        operation: &str,
        message: &Option<String>,
        tidying: &mut Tidying,
        turn: &mut Turn,
    ) -> Result<Option<Arc<Snapshot>>> {
        let mut draft = tidying.applied_to(&self.draft);
        let _timer = self.draft.control.phase("commit");
        draft.root.operation = if draft.base.version == 0 { "create" } else { operation }.to_owned();
        draft.root.message = message.clone().or(draft.root.message.take());
        self.check_files_remain(&draft)?;
        let Some(next) = seal_draft(&draft)? else { return Ok(Some(draft.base)) };
        // A remote store is spared most of the round trips that only make for fewer lost races.
        let is_remote = self.store.is_remote();
        if !is_remote || next.version % REMOTE_TURN_INTERVAL == 0 {
            turn.wait(&draft.control)?;
        }
        draft.control.check()?;
        let hold = hold_if_newest(&draft.base)?;
        if hold.is_none() && if is_remote { !stands(&draft.base)? } else { is_superseded(&draft.base)? } {
            return Ok(None);
        }
        match publish(&draft.base, &next, &self.store, hold, &draft.control) {
            Ok(Published::Ours) => {
                self.store.keep_created(next.file_refs().chain(next.cleanup_files()).chain(&draft.attached));
                Ok(Some(Arc::new(next)))
            }
            Ok(Published::Theirs) => Ok(None),
            Err(error @ Error::CommitUnknown(_)) => {
                self.store.keep_all_created();
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    /// Starts a fresh draft on the latest version. `settled` says that the last attempt ran to its end.
    fn rebase(&mut self, settled: bool, control: &Control) -> Result<()> {
        let previous = self.draft.base.clone();
        let origin = self.origin.version;
        let latest = previous.latest_of_table()?;
        let replaced_at = latest.root().replaced_at;
        if origin > 0 && replaced_at > origin {
            return Err(
                latest.conflict(format!("version {replaced_at} overwrote or restored the table meanwhile"))
            );
        }
        let same_columns = latest.field_ids == previous.field_ids
            && latest.schema == previous.schema
            && latest.root().next_field_id == previous.root().next_field_id;
        self.draft = Draft::new(latest, &self.store, control);
        if settled && same_columns {
            self.draft.settled_ids = previous.next_row_id;
        }
        Ok(())
    }

    /// Refuses a draft whose new files a cleanup has taken for leftovers.
    fn check_files_remain(&self, draft: &Draft) -> Result<()> {
        if draft.base.root().cleaned_at() <= self.origin.version && draft.adopted_from.is_none() {
            return Ok(());
        }
        let old: HashSet<_> = draft.base.file_refs().collect();
        let new: Vec<_> = draft.file_refs().filter(|file| !old.contains(file)).collect();
        let since = draft.adopted_from.map_or(self.origin.version, |from| from.min(self.origin.version));
        match first_gone(draft, &new, since)? {
            Some(name) => {
                Err(draft.conflict(format!("the staged file {name} is gone: a cleanup ran meanwhile")))
            }
            None => Ok(()),
        }
    }
}

impl Drop for Commit {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            delete_created(&self.store);
        }
    }
}

/// Deletes the files that `store` has created and not kept. Nothing refers to them, so a cleanup gets any that stay.
fn delete_created(store: &Store) {
    let _ = requests::delete(store, &store.abandon_created(), &Control::default());
}

/// The name of the first of `files`, which date from version `since`, that `draft` cannot rely on.
///
/// A cleanup names the files that it will delete, along with any that earlier ones have yet to
/// delete. So a file is safe if the newest cleanup does not name it and it exists.
fn first_gone(draft: &Draft, files: &[&FileRef], since: u64) -> Result<Option<String>> {
    let is_cleaned = draft.base.root().cleaned_at() > since;
    let to_delete = if is_cleaned { draft.base.files_to_delete(&draft.control)? } else { HashSet::new() };
    let is_gone =
        |file: &&FileRef| Ok(to_delete.contains(&file.id()) || !draft.store.storage().exists(&file.path())?);
    let gone = requests::each(&draft.store, files, is_gone)?;
    Ok(gone.iter().position(|&is_gone| is_gone).map(|at| files[at].name()))
}

/// Whether the root of `base` is still there. Reading it back is what tells a table from another that
/// was made in its place and has reached the same version.
fn stands(base: &Snapshot) -> Result<bool> {
    if base.version == 0 {
        return Ok(true);
    }
    match versions::read_root(&base.store, base.version) {
        Ok(root) => Ok(root.commit == base.root().commit && !root.expired),
        Err(Error::NotFound(_)) => Ok(false),
        Err(error) => Err(error),
    }
}

fn is_superseded(base: &Snapshot) -> Result<bool> {
    match Newest::find(&base.store)? {
        newest if newest.version != base.version || newest.lost.is_some() => Ok(true),
        Newest { root: Some(root), .. } => Ok(root.commit != base.root().commit),
        _ => Ok(!stands(base)?),
    }
}
