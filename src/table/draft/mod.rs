//! The next version while it is being made, and the edits that every change is built from.

mod blobs;
mod categories;
mod merge;
mod retype;
pub(crate) mod unique;

use std::ops::{Deref, Range};
use std::sync::Arc;

use arrow_schema::SchemaRef;

pub(crate) use self::merge::{FragmentMerge, fit_together, span_of};
use crate::base::{ColumnPath, Control, Error, FieldId, Result};
use crate::io::{FileRef, Store};
use crate::table::manifest::{ManifestLayer, Root, Uuid};
use crate::table::version::{Fragment, SegmentEntry, Snapshot};

/// A version that is not published yet. Derefs to its current state, whose store notes each file
/// that is created, so that those the commit does not use are deleted.
#[derive(Clone)]
pub(crate) struct Draft {
    snapshot: Arc<Snapshot>,
    pub(crate) control: Control,
    /// Row ids from here on are provisional: they shift if another writer commits first.
    pub(crate) committed_ids: u64,
    /// The last attempt saw every row with an id below this, under the same columns. So what a
    /// change learnt about those rows still holds, though some may have been deleted since.
    pub(crate) settled_ids: u64,
    /// The version that it follows.
    pub(crate) base: Arc<Snapshot>,
    /// The next root's counters and marks.
    pub(crate) root: Root,
    /// Entries that the snapshot does not hold: tags, retention and lineage.
    pub(crate) edits: ManifestLayer,
    /// The files that only those name.
    pub(crate) attached: Vec<FileRef>,
    /// Whether rows that it adds take the place of others, which a merge must tell from deleting those.
    pub(crate) moves_rows: bool,
    /// If it uses files that were written before the commit began: the version that they date from.
    pub(crate) adopted_from: Option<u64>,
    /// Whether it must be published with no file but its root, as the disk is full.
    pub(crate) is_frugal: bool,
    /// How many rows it has added, and how many deleted.
    pub(crate) added_rows: u64,
    pub(crate) deleted_rows: u64,
    /// How many of its changes have updated columns in place.
    pub(crate) updates_in_place: u64,
}

impl Deref for Draft {
    type Target = Arc<Snapshot>;

    fn deref(&self) -> &Self::Target {
        &self.snapshot
    }
}

impl Draft {
    pub(crate) fn new(base: Arc<Snapshot>, store: &Store, control: &Control) -> Self {
        let mut root = base.root().clone();
        root.version = base.version + 1;
        root.staged = Vec::new();
        root.message = None;
        Self {
            snapshot: Arc::new(Snapshot {
                store: store.clone(),
                categories: base.categories.for_draft(),
                ..Snapshot::clone(&base)
            }),
            control: control.clone(),
            committed_ids: base.next_row_id,
            settled_ids: 0,
            base,
            root,
            edits: ManifestLayer::new(),
            attached: Vec::new(),
            moves_rows: false,
            adopted_from: None,
            is_frugal: false,
            added_rows: 0,
            deleted_rows: 0,
            updates_in_place: 0,
        }
    }

    /// The state, to change it.
    pub(crate) fn edit(&mut self) -> &mut Snapshot {
        Arc::make_mut(&mut self.snapshot)
    }

    /// Adds segments to the indexes with these ids, skipping those that no longer fit.
    pub(crate) fn add_segments(&mut self, segments: &[(u64, SegmentEntry)]) {
        for (index, segment) in segments {
            if let Some(entry) = self.edit().indexes.iter_mut().find(|entry| entry.id == *index) {
                entry.add_segment(segment.clone());
            }
        }
    }

    /// Drops the segments that have no live row.
    pub(crate) fn drop_dead_segments(&mut self) -> Result<()> {
        for index in 0..self.indexes.len() {
            for at in (0..self.indexes[index].segments.len()).rev() {
                if self.fragments.count(self.indexes[index].segments[at].ids.clone(), &self.control)? == 0 {
                    self.edit().indexes[index].segments.remove(at);
                }
            }
        }
        Ok(())
    }

    /// Keeps upkeep that is under way from bringing back the bytes of rows that have gone since it began.
    pub(crate) fn note_purge(&mut self) {
        if self.root.changed_at > self.root.purged_at.max(1) || self.deleted_rows > 0 {
            self.root.purged_at = self.root.version;
        }
    }

    /// Notes that it uses files which were written elsewhere, for `version` of `table`. Fails if that
    /// no longer stands, and has the commit make sure that the files are still there.
    pub(crate) fn adopt(&mut self, table: Uuid, version: u64) -> Result<()> {
        self.adopted_from = Some(self.adopted_from.map_or(version, |from| from.min(version)));
        self.base.check_origin(table, version)
    }

    /// Takes `count` unused field ids.
    pub(crate) fn new_field_ids(&mut self, count: usize) -> Vec<FieldId> {
        let first = self.root.next_field_id;
        self.root.next_field_id += count as u32;
        (first..self.root.next_field_id).map(FieldId).collect()
    }

    /// Removes every row, column and index, and takes on `schema`.
    pub(crate) fn start_over(&mut self, schema: SchemaRef) {
        let field_ids = self.new_field_ids(schema.fields().len());
        let empty = self.holding(schema, field_ids, Vec::new());
        self.replace_all(&empty);
    }

    /// Takes on the columns, rows and indexes of `other`. The counters only grow.
    pub(crate) fn replace_all(&mut self, other: &Snapshot) {
        self.root.replaced_at = self.root.version;
        let next = self.edit();
        next.schema = other.schema.clone();
        next.field_ids = other.field_ids.clone();
        next.origins = other.origins.clone();
        next.fragments = other.fragments.clone();
        next.indexes = other.indexes.clone();
        next.categories = other.categories.for_draft();
        next.next_row_id = next.next_row_id.max(other.next_row_id);
    }

    /// Puts `fragments` in the place of those at `places`.
    pub(crate) fn splice(
        &mut self,
        places: Range<usize>,
        fragments: impl IntoIterator<Item = Arc<Fragment>>,
    ) {
        let before = &self.fragments[..places.start];
        let after = &self.fragments[places.end..];
        let spliced = before.iter().cloned().chain(fragments).chain(after.iter().cloned()).collect();
        self.edit().fragments = spliced;
    }

    /// Adds rows under the next ids, unless they would repeat a unique key. Returns how many.
    pub(crate) fn append(&mut self, fragments: &[Arc<Fragment>]) -> Result<u64> {
        self.append_with_free_keys(fragments, &[])
    }

    /// The same for rows whose values of the columns `key` are known to be their own.
    pub(crate) fn append_with_free_keys(
        &mut self,
        fragments: &[Arc<Fragment>],
        key: &[ColumnPath],
    ) -> Result<u64> {
        let ids = self.append_unchecked(fragments);
        if !ids.is_empty() {
            unique::check_others(self, key, ids.clone(), &self.control)?;
        }
        Ok(ids.end - ids.start)
    }

    /// Adds rows under the next ids, and returns those.
    pub(crate) fn append_unchecked(&mut self, fragments: &[Arc<Fragment>]) -> Range<u64> {
        let first = self.next_row_id;
        let count = self.fragments.len();
        let mut next = first;
        let placed = fragments.iter().map(|fragment| {
            let placed = fragment.moved_to(next);
            next = placed.span().end;
            placed
        });
        self.splice(count..count, placed);
        self.edit().next_row_id = next;
        self.added_rows += next - first;
        first..next
    }

    /// Deletes those of the ascending `ids` that are alive, and returns how many there were.
    pub(crate) fn delete(&mut self, ids: impl IntoIterator<Item = u64>) -> Result<u64> {
        let found = self.fragments.offsets_of(ids, &self.control)?;
        let count = found.iter().map(|(_, offsets)| offsets.len()).sum();
        let mut fragments: Vec<_> = self.fragments.iter().cloned().map(Some).collect();
        for (at, offsets) in found {
            let fragment = &self.fragments[at];
            let has_rows_left = offsets.len() < fragment.live_rows();
            fragments[at] =
                has_rows_left.then(|| fragment.deleting(&self.store, &offsets, &self.control)).transpose()?;
        }
        self.edit().fragments = fragments.into_iter().flatten().collect();
        self.deleted_rows += count;
        Ok(count)
    }

    pub(crate) fn check_absent(&self) -> Result<()> {
        match self.version {
            0 => Ok(()),
            _ => {
                Err(Error::already_exists("a table is there already")
                    .at_path(self.store.storage().location()))
            }
        }
    }
}
