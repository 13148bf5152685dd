//! Several changes that become one version.

use std::collections::HashMap;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::thread::{self, ThreadId};
use std::time::Duration;

use super::tidy::tidy_own_rows;
use super::{Commit, Prepare};
use crate::base::{Control, Error, Result, locked};
use crate::table::Table;
use crate::table::draft::Draft;
use crate::table::version::{ReadLog, Snapshot};

type Replay = Box<dyn FnMut(&mut Draft) -> Result<()> + Send>;

/// An open transaction, shared by the handles that belong to it.
pub(crate) struct Pending {
    /// `None` once it has ended.
    open: Mutex<Option<Open>>,
    /// The thread that holds `open` while a step runs the caller's code.
    stepping: Mutex<Option<ThreadId>>,
    process: u32,
}

struct Open {
    commit: Commit,
    replays: Vec<Replay>,
    /// The reads before the first change, and after each.
    reads: Vec<Arc<ReadLog>>,
    /// Whether a change has added columns or changed indexes.
    has_reshaped: bool,
}

impl Open {
    /// `state` for the caller to read, with a log of its own.
    fn watched(&mut self, state: &Snapshot) -> Arc<Snapshot> {
        let log = Arc::default();
        let watched = Arc::new(Snapshot { reads: Arc::downgrade(&log), ..state.clone() });
        self.reads.push(log);
        watched
    }
}

impl Pending {
    fn new(open: Option<Open>) -> Arc<Self> {
        Arc::new(Self { open: Mutex::new(open), stepping: Mutex::new(None), process: std::process::id() })
    }

    /// Waits for another thread's change to end, unless that could take for ever.
    fn lock(&self, control: &Control) -> Result<MutexGuard<'_, Option<Open>>> {
        if self.process != std::process::id() {
            return Err(Error::invalid("a transaction cannot be changed or committed by a forked process"));
        }
        loop {
            match self.open.try_lock() {
                Ok(open) => return Ok(open),
                Err(TryLockError::Poisoned(open)) => return Ok(open.into_inner()),
                Err(TryLockError::WouldBlock) if *locked(&self.stepping) == Some(thread::current().id()) => {
                    return Err(Error::invalid(
                        "a function that computes columns cannot change or commit its own transaction",
                    ));
                }
                Err(TryLockError::WouldBlock) => control.check()?,
            }
            thread::sleep(Duration::from_micros(200));
        }
    }

    /// Makes one change to the draft, or fails and leaves the draft as it was.
    pub(super) fn apply<T>(&self, control: &Control, prepare: Prepare<'_, T>) -> Result<(T, Arc<Snapshot>)>
    where
        T: Clone + PartialEq + Send + 'static,
    {
        let draft_of = |open: &Open| {
            let mut draft = open.commit.draft.clone();
            draft.control = control.clone();
            draft
        };
        // Not under the lock, as the caller's input may itself make changes. They then come first.
        let base = draft_of(self.lock(control)?.as_ref().ok_or_else(ended)?);
        let prepared = prepare(&base);

        let mut open = self.lock(control)?;
        let open = open.as_mut().ok_or_else(ended)?;
        let mut step = prepared.map_err(|error| open.commit.explain(error))?;
        let mut draft = draft_of(open);
        *locked(&self.stepping) = Some(thread::current().id());
        let output = step(&mut draft);
        *locked(&self.stepping) = None;
        let output = output.map_err(|error| open.commit.explain(error))?;
        let shown = output.clone();
        let before = &open.commit.draft;
        // The rows that follow an update in place know its columns by their origins.
        open.has_reshaped |= draft.updates_in_place == before.updates_in_place
            && (draft.root.next_field_id != before.root.next_field_id || draft.indexes != before.indexes);
        let added_rows = draft.added_rows - before.added_rows;
        tidy_own_rows(&mut draft, added_rows);
        let view = open.watched(&*draft.as_view()?);
        open.replays.push(Box::new(move |draft| match step(draft) {
            Ok(output) if output == shown => {
                tidy_own_rows(draft, added_rows);
                Ok(())
            }
            Ok(_) => Err(draft.conflict("another writer changed the rows that this transaction counted")),
            Err(error @ (Error::InvalidInput(_) | Error::AlreadyExists(_))) => {
                Err(draft.conflict(format!("a change no longer fits after another writer's: {error}")))
            }
            Err(error) => Err(error),
        }));
        open.commit.draft = draft;
        Ok((output, view))
    }
}

fn ended() -> Error {
    Error::invalid("this handle is read-only: it is a view, or its transaction has ended")
}

/// Changes that become one version, or none. Made by [`Table::begin`].
///
/// It derefs to a [`Table`] whose changes wait for [`commit`](Self::commit), and whose reads see them.
/// Clones of that handle belong to the transaction too. Dropping it discards the changes.
///
/// If another writer commits first, the changes are made again on top of its version. That is a
/// [`Error::Conflict`] only if it undermines something that the caller has seen: if a count that a
/// change returned, or anything that was read through the transaction, comes out differently.
pub struct Transaction {
    table: Table,
    pending: Arc<Pending>,
    message: Option<String>,
}

impl Table {
    /// Starts a transaction on the latest version.
    pub fn begin(&self) -> Result<Transaction> {
        self.refuse_in_transaction("start another")?;
        let commit = Commit::begin(self)?;
        self.check_pin(&commit.origin)?;
        let first = Arc::clone(&commit.draft);
        let mut open = Open { commit, replays: Vec::new(), reads: Vec::new(), has_reshaped: false };
        let table = Self::on(open.watched(&first), &self.control);
        let pending = Pending::new(Some(open));
        let table = Self { pending: Some(pending.clone()), writers: self.writers.clone(), ..table };
        Ok(Transaction { table, pending, message: None })
    }

    /// Runs `changes` in a [`Transaction`], commits it if they succeed, and moves to its version.
    ///
    /// ```
    /// # fn example(table: &mut pilum::Table, rows: pilum::arrow_array::RecordBatch) -> pilum::Result<()> {
    /// use pilum::col;
    ///
    /// table.transaction(|changes| {
    ///     changes.delete(col("day").eq(3))?;
    ///     changes.append(rows)
    /// })?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Any error of `changes`, and [`Conflict`](crate::Error::Conflict) if another writer changed what they read.
    /// Nothing is then committed.
    pub fn transaction<T>(&mut self, changes: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        let mut transaction = self.begin()?;
        let output = changes(&mut transaction)?;
        self.snapshot = transaction.commit()?.snapshot;
        self.is_pinned = false;
        Ok(output)
    }

    /// A handle on rows that are not a version, which refuses changes as an ended transaction does.
    pub(crate) fn read_only(snapshot: Arc<Snapshot>) -> Self {
        Self { pending: Some(Pending::new(None)), ..Self::on(snapshot, &Control::default()) }
    }

    pub(crate) fn refuse_in_transaction(&self, action: &str) -> Result<()> {
        match self.pending {
            Some(_) => Err(Error::invalid(format!("cannot {action} in a transaction or a view"))),
            None => Ok(()),
        }
    }
}

impl Transaction {
    /// Sets the message that the table's history shows for this version.
    pub fn set_message(&mut self, message: impl Into<String>) {
        self.message = Some(message.into());
    }

    /// Publishes the changes, and returns a handle on their version.
    pub fn commit(mut self) -> Result<Table> {
        let control = self.table.control.clone();
        let Open { mut commit, mut replays, reads, has_reshaped } =
            self.pending.lock(&control)?.take().ok_or_else(ended)?;
        let reads: Vec<_> = reads.into_iter().map(ReadLog::into_reads).collect();
        let origin = commit.origin.clone();
        let sets_metadata = commit.draft.schema.metadata() != origin.schema.metadata();
        commit.draft.control = control.clone();
        let snapshot = commit.finish(Ok(()), "transaction", self.message.take(), &mut |draft| {
            // Staged files name their columns by id, and those ids would now be the winner's. And an index would
            // lack the rows that a delete passes over once their values have changed.
            if has_reshaped && draft.root.next_field_id != origin.root().next_field_id {
                return Err(
                    draft.conflict("this transaction and another writer both added columns or indexes, or the other updated a column in place")
                );
            }
            check_names(&origin, draft)?;
            let mut replays = replays.iter_mut();
            for reads in &reads {
                reads.iter().try_for_each(|reads| reads.check(&origin, draft, sets_metadata))?;
                replays.next().map_or(Ok(()), |replay| replay(draft))?;
            }
            Ok(())
        })?;
        Ok(Table { writers: self.table.writers.clone(), ..Table::on(snapshot, &control) })
    }
}

/// Fails if renaming has given a name to another column. Rows that are written already follow their columns,
/// while filters follow names, so the changes of one transaction would disagree on what it means.
fn check_names(origin: &Snapshot, now: &Snapshot) -> Result<()> {
    if origin.schema == now.schema && origin.field_ids == now.field_ids {
        return Ok(());
    }
    let names = now.schema.fields().iter().map(|field| field.name());
    let ids: HashMap<_, _> = names.zip(&now.field_ids).collect();
    for (field, old) in origin.schema.fields().iter().zip(&origin.field_ids) {
        if let Some(new) = ids.get(field.name()).filter(|new| **new != old)
            && (now.field_ids.contains(old) || origin.field_ids.contains(new))
        {
            return Err(
                now.conflict(format!("another writer gave the name {:?} to another column", field.name()))
            );
        }
    }
    Ok(())
}

impl Deref for Transaction {
    type Target = Table;

    fn deref(&self) -> &Table {
        &self.table
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut Table {
        &mut self.table
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        // Ends it for the clones of its handle too. A change that holds the lock ends it when they go.
        if let Ok(mut open) = self.pending.open.try_lock() {
            *open = None;
        }
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction")
            .field("table", &self.table)
            .field("message", &self.message)
            .finish_non_exhaustive()
    }
}
