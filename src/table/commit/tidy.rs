//! The share of upkeep that rides along with each write, so that users need do none.
//!
//! A write does chores in proportion to its own rows, or a small fixed amount, and leaves larger ones to the
//! [`Background`](super::background::Background). A failure does not fail the write: it is logged and noted, and the
//! next write tries again.

use std::ops::Range;
use std::sync::Arc;

use super::chore::{Chore, ChoreTarget, DoneChore};
use super::due::{ChoreLimit, due_merge, due_segment, unit_rows};
use super::is_superseded;
use super::writers::Writers;
use crate::base::Result;
use crate::index::Index;
use crate::table::draft::Draft;
use crate::table::version::Snapshot;

/// For each target, a write takes on this many rows for each that it adds.
const ROWS_PER_ADDED_ROW: u64 = 2;
/// The units of work that it takes on if the background cannot.
const UNAIDED_UNITS: u64 = 16;

/// The upkeep of one commit, through all its attempts.
pub(super) struct Tidying {
    writers: Arc<Writers>,
    /// Rows that the commit before this one added, and could not index.
    owed_rows: u64,
    attempts: u32,
    from_background: Vec<(Arc<Chore>, DoneChore)>,
    /// What was done on committed rows, and so outlasts a lost race.
    on_committed: Option<Vec<DoneChore>>,
    failure: Option<String>,
}

impl Tidying {
    pub fn new(writers: &Arc<Writers>, owed_rows: u64) -> Self {
        let writers = writers.clone();
        Self {
            writers,
            owed_rows,
            attempts: 0,
            from_background: Vec::new(),
            on_committed: None,
            failure: None,
        }
    }

    fn rides_with(&self, draft: &Draft) -> bool {
        draft.added_rows + draft.deleted_rows + self.owed_rows > 0
            && draft.root.repaired_at != draft.root.version
    }

    /// `draft` with its upkeep.
    pub fn applied_to(&mut self, draft: &Draft) -> Draft {
        let mut tidied = draft.clone();
        self.attempts += 1;
        // A long write has often lost the race already, and the ids of its rows will then be others.
        let has_lost =
            || self.attempts == 1 && is_large(draft) && is_superseded(&draft.base).unwrap_or(false);
        if !self.rides_with(draft) || has_lost() {
            return tidied;
        }
        let _timer = draft.control.phase("tidy");
        self.from_background.extend(self.writers.background.take_done(draft));
        carry(self.from_background.iter().map(|(_, done)| done), &mut tidied);
        if self.attempts == 1 && self.owed_rows == 0 {
            self.work(&mut tidied, draft.added_rows);
        } else {
            // After a sort or an overwrite, none of the committed rows is left.
            let keeps_rows =
                draft.fragments.first().is_some_and(|first| first.span().start < draft.committed_ids);
            if self.on_committed.is_none() && keeps_rows {
                let mut base = Draft::new(draft.base.clone(), &draft.store, &draft.control);
                carry(self.from_background.iter().map(|(_, done)| done), &mut base);
                // A write that has lost a race is kept short, or it would lose the next.
                self.on_committed = Some(self.work(&mut base, self.owed_rows.max(draft.added_rows.min(1))));
            }
            carry(self.on_committed.iter().flatten(), &mut tidied);
        }
        // What cannot be read here, `work` has reported.
        let _ = tidied.drop_dead_segments();
        tidied.root.upkeep_failure = self.failure.clone().or_else(|| self.writers.background.failure());
        tidied
    }

    /// Does on `draft` the chores that a write of `added_rows` can afford.
    fn work(&mut self, draft: &mut Draft, added_rows: u64) -> Vec<DoneChore> {
        let background = &self.writers.background;
        let mut done = Vec::new();
        for target in ChoreTarget::all(draft) {
            let units = if added_rows == 0 || background.has_room(target) { 1 } else { UNAIDED_UNITS };
            let limit = ChoreLimit { units, rows: added_rows * ROWS_PER_ADDED_ROW };
            // The write's own files are left as they were given.
            let end = if target == ChoreTarget::Fragments { draft.committed_ids } else { draft.next_row_id };
            let free = background.free(target, 0..end);
            if let Err(error) = work_on(draft, target, &free, added_rows > 0, limit, &mut done) {
                self.failure = target.report_failure(draft, &error).or(self.failure.take());
            }
        }
        done
    }

    /// After `draft` has become `published`. Returns how many of its rows need a commit of their own to be indexed.
    pub fn finish(self, draft: &Draft, published: &Arc<Snapshot>) -> u64 {
        if !self.rides_with(draft) {
            return 0;
        }
        if self.attempts > 1 && is_large(draft) {
            return draft.added_rows;
        }
        drop(self.from_background);
        self.writers.background.start_due(published, draft.added_rows + self.owed_rows > 0);
        0
    }
}

/// Whether a small write could not index as many rows as `draft` adds.
fn is_large(draft: &Draft) -> bool {
    draft.indexes.iter().any(|entry| draft.added_rows > unit_rows(draft, entry))
}

fn carry<'a>(done: impl Iterator<Item = &'a DoneChore>, draft: &mut Draft) {
    // One that fails is left out, and is due again.
    done.for_each(|done| _ = done.carry_to(draft));
}

/// Does chores for `target` within the `free` ids, until `limit` is spent.
fn work_on(
    draft: &mut Draft,
    target: ChoreTarget,
    free: &[Range<u64>],
    merges_small: bool,
    mut limit: ChoreLimit,
    done: &mut Vec<DoneChore>,
) -> Result<()> {
    loop {
        let chore = match draft.indexes.iter().find(|entry| target == ChoreTarget::Index(entry.id)) {
            Some(entry) => due_segment(draft, entry, free, limit)?,
            None => due_merge(draft, free, merges_small, limit),
        };
        let Some(chore) = chore else { return Ok(()) };
        let Some(result) = chore.run(draft)? else { return Ok(()) };
        result.apply(draft)?;
        done.push(result);
        limit = ChoreLimit { units: 0, rows: limit.rows.saturating_sub(chore.rows) };
    }
}

/// Merges and indexes the rows that a transaction has added so far, among which each further change looks for keys.
pub(super) fn tidy_own_rows(draft: &mut Draft, added_rows: u64) {
    if added_rows == 0 {
        return;
    }
    let keys = draft.indexes.iter().filter(|entry| entry.index == Index::BTree);
    let targets: Vec<_> =
        keys.map(|entry| ChoreTarget::Index(entry.id)).chain([ChoreTarget::Fragments]).collect();
    let own = draft.committed_ids..draft.next_row_id;
    let limit = ChoreLimit { units: UNAIDED_UNITS, rows: added_rows * ROWS_PER_ADDED_ROW };
    for target in targets {
        if let Err(error) = work_on(draft, target, std::slice::from_ref(&own), true, limit, &mut Vec::new()) {
            target.report_failure(draft, &error);
        }
    }
}
