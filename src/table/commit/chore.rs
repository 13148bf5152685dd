//! One piece of upkeep: doing it on one version, and bringing the result into a later one.

use std::ops::Range;
use std::sync::Arc;

use super::first_gone;
use crate::base::{Error, Result};
use crate::io::FileRef;
use crate::table::draft::{Draft, FragmentMerge};
use crate::table::indexing::fitted;
use crate::table::version::{SegmentEntry, Snapshot};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ChoreTarget {
    Fragments,
    /// By its id.
    Index(u64),
}

impl ChoreTarget {
    pub fn all(table: &Snapshot) -> Vec<Self> {
        let indexes = table.indexes.iter().map(|entry| Self::Index(entry.id));
        std::iter::once(Self::Fragments).chain(indexes).collect()
    }

    pub fn report_failure(self, table: &Snapshot, error: &Error) -> Option<String> {
        let work = if self == Self::Fragments { "merging fragments" } else { "indexing rows" };
        report_failure(table, work, error)
    }
}

/// To write the target's rows with these ids anew.
pub(super) struct Chore {
    pub target: ChoreTarget,
    pub ids: Range<u64>,
    /// How many are alive.
    pub rows: u64,
}

enum ChoreOutput {
    Merge(FragmentMerge),
    Segments(Vec<(u64, SegmentEntry)>),
}

/// What a chore has written.
pub(super) struct DoneChore {
    output: ChoreOutput,
    /// The version that it read.
    source: Arc<Snapshot>,
}

impl Chore {
    /// `None` if an index has too few values to train on.
    pub fn run(&self, draft: &Draft) -> Result<Option<DoneChore>> {
        let table = draft.store.storage().location();
        let output = match self.target {
            ChoreTarget::Fragments => {
                let inputs = &draft.fragments[draft.fragments.overlapping(self.ids.clone())];
                tracing::debug!(table, "merging {} fragments", inputs.len());
                ChoreOutput::Merge(FragmentMerge::write(draft, inputs, &Default::default(), |_| ())?)
            }
            ChoreTarget::Index(id) => {
                let entry =
                    draft.indexes.iter().find(|entry| entry.id == id).expect("the chore is of this draft");
                let segments = fitted(draft, entry, self.ids.clone())?;
                if segments.is_empty() {
                    return Ok(None);
                }
                tracing::debug!(table, "indexed {} rows", self.rows);
                ChoreOutput::Segments(segments.into_iter().map(|segment| (id, segment)).collect())
            }
        };
        Ok(Some(DoneChore { output, source: draft.base.clone() }))
    }
}

impl DoneChore {
    /// Puts it in the draft that it was done on.
    pub fn apply(&self, draft: &mut Draft) -> Result<()> {
        match &self.output {
            ChoreOutput::Merge(merge) => {
                let mut merged = draft.clone();
                merge.apply(&mut merged)?;
                *draft = merged;
            }
            ChoreOutput::Segments(segments) => draft.add_segments(segments),
        }
        Ok(())
    }

    /// Puts what was done on a committed version in a later draft, if it still applies.
    pub fn carry_to(&self, draft: &mut Draft) -> Result<()> {
        let version = self.source.version;
        let root = &draft.root;
        // A restore or a repair brings back rows that it lacks, and a purge must not get back rows that it has.
        let is_outdated = root.table != self.source.root().table
            || draft.base.version < version
            || root.replaced_at.max(root.repaired_at).max(root.purged_at) > version
            || draft.has_retyped(&self.source);
        if is_outdated
            || draft.base.root().cleaned_at() > version
                && first_gone(draft, &self.files(), version)?.is_some()
        {
            return Ok(());
        }
        self.apply(draft)
    }

    /// The same, to be read through the store of `draft`.
    pub fn adopted_by(mut self, draft: &Draft) -> Self {
        if let ChoreOutput::Merge(merge) = &mut self.output {
            merge.outputs.iter_mut().for_each(|output| *output = output.in_store(&draft.base.store));
        }
        self
    }

    fn files(&self) -> Vec<&FileRef> {
        match &self.output {
            ChoreOutput::Merge(merge) => merge.outputs.iter().flat_map(|output| output.file_refs()).collect(),
            ChoreOutput::Segments(segments) => {
                segments.iter().flat_map(|(_, segment)| segment.model.iter().chain([&segment.file])).collect()
            }
        }
    }
}

/// Logs that some upkeep has failed, and returns the same words. Being cancelled or overtaken is no failure.
pub(crate) fn report_failure(snapshot: &Snapshot, work: &str, error: &Error) -> Option<String> {
    const MOST_CHARS: usize = 500;
    if matches!(error, Error::Cancelled | Error::NotFound(_)) {
        return None;
    }
    let failure: String = format!("{work} failed: {error}").chars().take(MOST_CHARS).collect();
    tracing::warn!(table = snapshot.store.storage().location(), "{failure}");
    Some(failure)
}
