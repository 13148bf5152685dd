//! Several changes that become one version.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::{Commit, Draft};
use crate::base::{Control, Error, Result, locked};
use crate::table::{Snapshot, Table};

type Replay = Box<dyn FnMut(&mut Draft) -> Result<()> + Send>;

/// An open transaction, shared by the handles that belong to it.
pub(in crate::table) struct Pending {
    /// `None` once it has ended.
    open: Mutex<Option<(Commit, Vec<Replay>)>>,
    was_read: AtomicBool,
}

impl Pending {
    pub fn note_read(&self) {
        self.was_read.store(true, Ordering::Relaxed);
    }

    /// Makes one change to the draft, or fails and leaves the draft as it was.
    pub(super) fn apply<T, Step>(
        &self,
        control: &Control,
        prepare: impl FnOnce(&Draft) -> Result<Step>,
    ) -> Result<(T, Arc<Snapshot>)>
    where
        T: Clone + PartialEq + Send + 'static,
        Step: FnMut(&mut Draft) -> Result<T> + Send + 'static,
    {
        let mut open = locked(&self.open);
        let (commit, replays) = open.as_mut().ok_or_else(ended)?;
        let mut draft = commit.draft.clone();
        draft.control = control.clone();
        let mut step = prepare(&draft).map_err(|error| commit.explain(error))?;
        let output = step(&mut draft).map_err(|error| commit.explain(error))?;
        let (shown, view) = (output.clone(), draft.as_view()?);
        replays.push(Box::new(move |draft| match step(draft)? == shown {
            true => Ok(()),
            false => Err(draft.conflict("another writer changed the rows that this transaction counted")),
        }));
        commit.draft = draft;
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
/// change returned comes out differently, or if rows were read here and the winner changed any.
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
        let snapshot = Arc::clone(&commit.draft);
        let pending =
            Arc::new(Pending { open: Mutex::new(Some((commit, Vec::new()))), was_read: false.into() });
        let table = Self { snapshot, control: self.control.clone(), pending: Some(pending.clone()) };
        Ok(Transaction { table, pending, message: None })
    }

    /// Runs `changes` in a [`Transaction`], commits it if they succeed, and moves to its version.
    pub fn transaction<T>(&mut self, changes: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        let mut transaction = self.begin()?;
        let output = changes(&mut transaction)?;
        self.snapshot = transaction.commit()?.snapshot;
        Ok(output)
    }

    /// A handle on rows that are not a version, which refuses changes as an ended transaction does.
    pub(in crate::table) fn read_only(snapshot: Arc<Snapshot>) -> Self {
        let pending = Pending { open: Mutex::new(None), was_read: false.into() };
        Self { snapshot, control: Control::default(), pending: Some(Arc::new(pending)) }
    }

    pub(in crate::table) fn refuse_in_transaction(&self, action: &str) -> Result<()> {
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
        let (mut commit, mut replays) = locked(&self.pending.open).take().ok_or_else(ended)?;
        let (origin, control) = (commit.origin.clone(), self.table.control.clone());
        let was_read = self.pending.was_read.load(Ordering::Relaxed);
        // Staged files name their columns by id, and those ids would now be the winner's.
        let took_field_ids = commit.draft.root.next_field_id != origin.root().next_field_id;
        commit.draft.control = control.clone();
        let snapshot = commit.finish(Ok(()), "transaction", self.message.take(), &mut |draft| {
            let changed_at = draft.root.changed_at;
            if was_read && changed_at > origin.version {
                return Err(
                    draft.conflict(format!("version {changed_at} changed data that this transaction read"))
                );
            }
            if took_field_ids && draft.root.next_field_id != origin.root().next_field_id {
                return Err(draft.conflict("this transaction and another writer both added columns"));
            }
            replays.iter_mut().try_for_each(|replay| replay(draft))
        })?;
        Ok(Table { snapshot, control, pending: None })
    }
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
