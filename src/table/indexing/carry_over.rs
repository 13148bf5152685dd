//! Gives a column's indexes to the column that takes its place, and builds them in the same commit.

use super::segments::build_anew;
use crate::base::Result;
use crate::filter::Expr;
use crate::index::Index;
use crate::table::draft::Draft;
use crate::table::version::{IndexEntry, SegmentEntry, Snapshot, name_of};

/// A change that keeps losing races then commits without the segments, and later writes catch up.
const MOST_BUILDS: u32 = 3;

impl IndexEntry {
    /// The same index, empty, on the `subject` of `table`; `None` if that cannot have it. A unique key must.
    pub(crate) fn carried_over(&self, subject: &Expr, table: &Snapshot) -> Result<Option<Self>> {
        let path = name_of(subject);
        match table.new_index(subject, self.index.clone()) {
            Ok(empty) => Ok(Some(Self { unique: self.unique, segment_rows: self.segment_rows, ..empty })),
            Err(error) if self.unique => Err(error
                .at(format_args!("the unique key {path}"))
                .advising("to end the key, drop its index first")),
            Err(error) => {
                tracing::warn!("the {} index of {path} is dropped: {error}", self.index.name());
                Ok(None)
            }
        }
    }
}

/// The segments that a change has built for its own values, kept from one attempt to the next.
#[derive(Default)]
pub(crate) struct Rebuilt {
    indexes: Vec<(Expr, Index, Vec<SegmentEntry>)>,
    /// They hold the rows with lower ids.
    end_id: u64,
    builds: u32,
}

impl Rebuilt {
    /// Gives segments to the `emptied` indexes. Below the id `same_below`, each row has the values that it had in
    /// the last attempt.
    pub fn fill(&mut self, draft: &mut Draft, emptied: &[u64], same_below: u64) -> Result<()> {
        if self.end_id > same_below {
            self.indexes.clear();
        }
        if self.indexes.is_empty() {
            self.end_id = draft.next_row_id;
            self.builds += 1;
        }
        let mut added = Vec::new();
        for entry in draft.indexes.iter().filter(|entry| emptied.contains(&entry.id)) {
            let column = draft.indexed(entry)?;
            let known =
                self.indexes.iter().position(|(path, index, _)| *path == column && *index == entry.index);
            let at = match known {
                Some(at) => at,
                None if self.builds > MOST_BUILDS => continue,
                None => {
                    let segments = build_anew(draft, entry, 0..self.end_id, &draft.control)?;
                    self.indexes.push((column, entry.index.clone(), segments));
                    self.indexes.len() - 1
                }
            };
            added.extend(self.indexes[at].2.iter().map(|segment| (entry.id, segment.clone())));
        }
        draft.add_segments(&added);
        Ok(())
    }
}
