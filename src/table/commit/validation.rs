//! Whether what the caller of a transaction has read still holds after another writer's commit.
//!
//! This is backward validation in optimistic concurrency control (Kung and Robinson, 1981), by value: a read is
//! kept as a question, and stands if the replayed transaction gives the same answer at the same point.

use std::collections::BTreeSet;
use std::sync::Arc;

use roaring::RoaringTreemap;

use crate::base::{Control, Error, Result};
use crate::table::draft::Draft;
use crate::table::version::{Answer, Fact, Reach, Reads, Snapshot};

impl Reads {
    /// Fails unless `draft`, the transaction made again up to this point, gives what was read.
    /// `origin` is the version that the transaction began on.
    pub fn check(&self, origin: &Snapshot, draft: &Draft, sets_metadata: bool) -> Result<()> {
        let changed =
            |what| draft.conflict(format!("another writer changed {what} that this transaction read"));
        for &fact in &self.facts {
            if !self.holds(fact, origin, draft)? {
                return Err(changed(match fact {
                    Fact::Schema => "the schema or metadata",
                    Fact::Count => "the number of rows",
                    Fact::Indexes => "the indexes",
                    Fact::Tags => "the tags",
                    Fact::Versions => "the history",
                    Fact::Everything => "the data",
                }));
            }
        }
        // An index decides a search's metric and its words.
        let is_unchanged =
            draft.base.root().changed_at <= origin.version && self.holds(Fact::Indexes, origin, draft)?;
        if self.questions.is_empty() || is_unchanged {
            return Ok(());
        }
        // Every result carries the metadata, but few callers look there. One that sets it is taken to have.
        if sets_metadata && self.seen.schema.metadata() != draft.schema.metadata() {
            return Err(changed("the metadata"));
        }
        match self.has_same_answers(origin, draft) {
            Ok(true) => Ok(()),
            Ok(false) | Err(Error::InvalidInput(_) | Error::NotFound(_)) => Err(changed("rows")),
            Err(error) => Err(error),
        }
    }

    fn holds(&self, fact: Fact, origin: &Snapshot, draft: &Draft) -> Result<bool> {
        let indexes = |table: &Snapshot| -> Vec<_> {
            let settings = table.indexes.iter().map(|entry| {
                (
                    table.indexed(entry).ok().map(|subject| subject.to_bytes()),
                    entry.index.to_bytes(),
                    entry.unique,
                )
            });
            settings.collect::<BTreeSet<_>>().into_iter().collect()
        };
        Ok(match fact {
            Fact::Schema => self.seen.schema == draft.schema,
            Fact::Count => self.seen.fragments.live_rows() == draft.fragments.live_rows(),
            Fact::Indexes => indexes(&self.seen) == indexes(draft),
            Fact::Tags => origin.manifest.tags()? == draft.manifest.tags()?,
            Fact::Versions => false,
            Fact::Everything => draft.base.root().changed_at <= origin.version,
        })
    }

    fn has_same_answers(&self, origin: &Snapshot, draft: &Draft) -> Result<bool> {
        let control = draft.control.without_progress();
        let whole = [self.seen.clone(), Arc::clone(draft)];
        let has_same_columns =
            self.seen.field_ids == draft.field_ids && self.seen.schema.fields() == draft.schema.fields();
        let differing = match has_same_columns {
            true => [
                unshared(&self.seen, draft, origin.next_row_id, &control)?,
                unshared(draft, &self.seen, origin.next_row_id, &control)?,
            ],
            false => whole.clone(),
        };
        for (reach, ask) in &self.questions {
            let is_empty = |rows| Ok::<_, Error>(ask(rows, &control)?.next().is_none());
            let [before, after] = match reach {
                Reach::EachRow => &differing,
                Reach::EachRowInOrder if is_empty(&differing[0])? && is_empty(&differing[1])? => continue,
                _ => &whole,
            };
            if !is_same(ask(before, &control)?, ask(after, &control)?)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The rows of `one` that `other` may not have. From `first_new_id` on, the two mean different rows by an id.
fn unshared(one: &Snapshot, other: &Snapshot, first_new_id: u64, control: &Control) -> Result<Arc<Snapshot>> {
    let mut ids: RoaringTreemap = one.fragments.minus(&other.fragments, control)?;
    ids.insert_range(first_new_id..one.next_row_id);
    one.only(ids, control)
}

fn is_same(mut before: Answer, mut after: Answer) -> Result<bool> {
    loop {
        match (before.next().transpose()?, after.next().transpose()?) {
            (None, None) => return Ok(true),
            (Some(old), Some(new)) if old.num_rows() == new.num_rows() && old.columns() == new.columns() => {}
            _ => return Ok(false),
        }
    }
}
