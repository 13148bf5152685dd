//! What the caller of a transaction has read, kept as questions that a commit can ask again.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;

use super::snapshot::Snapshot;
use crate::base::{Control, Result, locked};

/// Rows in batches whose sizes depend only on the rows.
pub(crate) type Answer = Box<dyn Iterator<Item = Result<RecordBatch>>>;

type Question = Box<dyn Fn(&Arc<Snapshot>, &Control) -> Result<Answer> + Send>;

pub(crate) fn one_batch(batch: RecordBatch) -> Answer {
    Box::new(std::iter::once(Ok(batch)))
}

/// What an answer depends on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// Each row by itself, so only the rows that differ need be asked again.
    EachRow,
    /// The same, and the order of those that it holds.
    EachRowInOrder,
    /// The rows' positions, or all of them together.
    AllRows,
}

/// A read with no arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fact {
    Schema,
    Count,
    Indexes,
    Tags,
    Versions,
    /// Any of the rows and columns.
    Everything,
}

/// The reads at one point of a transaction.
#[derive(Default)]
pub(crate) struct ReadLog(Mutex<Option<Reads>>);

pub(crate) struct Reads {
    pub seen: Arc<Snapshot>,
    pub facts: BTreeSet<Fact>,
    pub questions: Vec<(Reach, Question)>,
}

impl Snapshot {
    fn log(self: &Arc<Self>, note: impl FnOnce(&mut Reads)) {
        if let Some(log) = self.reads.upgrade() {
            let empty = || Reads { seen: self.clone(), facts: BTreeSet::new(), questions: Vec::new() };
            note(locked(&log.0).get_or_insert_with(empty));
        }
    }

    #[inline]
    pub(crate) fn note(self: &Arc<Self>, fact: Fact) {
        self.log(|reads| _ = reads.facts.insert(fact));
    }

    /// For a read that is handed out as tasks, whose results do not pass by here.
    pub(crate) fn note_everything(self: &Arc<Self>) {
        self.note(Fact::Everything);
    }

    /// In a transaction, keeps a copy of `read`, which `ask` can repeat on another version.
    #[inline]
    pub(crate) fn note_read<T: Clone + Send + 'static>(
        self: &Arc<Self>,
        read: &T,
        reach: Reach,
        ask: fn(T, Arc<Self>, Control) -> Result<Answer>,
    ) {
        self.log(|reads| {
            let read = read.clone();
            let question =
                move |rows: &Arc<Self>, control: &Control| ask(read.clone(), rows.clone(), control.clone());
            reads.questions.push((reach, Box::new(question)));
        });
    }
}

impl ReadLog {
    pub(crate) fn into_reads(self: Arc<Self>) -> Option<Reads> {
        locked(&self.0).take()
    }
}
