//! What a version knows of its indexes: their definitions, and the segments built so far.

use std::any::Any;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use once_cell::race::OnceBox;

use super::snapshot::Snapshot;
use crate::base::{Error, FieldId, FileId, Result};
use crate::filter::Expr;
use crate::index::{FilterSegment, Index};
use crate::io::{FileRef, Store};

/// One index on a column or an expression.
#[derive(Clone, PartialEq)]
pub(crate) struct IndexEntry {
    /// Random, so an index that was dropped and made again is told from the first.
    pub(crate) id: u64,
    pub(crate) field: FieldId,
    /// The struct children that lead from `field` to the indexed values.
    pub(crate) children: Vec<String>,
    /// What is indexed in place of a column. It names columns by their ids, and `field` is the first.
    pub(crate) expression: Option<Expr>,
    pub(crate) index: Index,
    /// Whether no two live rows may share a value.
    pub(crate) unique: bool,
    /// The most rows in a segment, if the user chose.
    pub(crate) segment_rows: Option<u64>,
    /// Disjoint and in id order. Rows outside them all are not indexed.
    pub(crate) segments: Vec<SegmentEntry>,
}

impl IndexEntry {
    /// An index that covers no rows yet.
    pub(crate) fn new(field: FieldId, children: Vec<String>, index: Index) -> Result<Self> {
        let id = FileId::random()?.low();
        Ok(Self {
            id,
            field,
            children,
            expression: None,
            index,
            unique: false,
            segment_rows: None,
            segments: Vec::new(),
        })
    }

    /// Adds `segment`, dropping any that lie within it. One that would overlap another only in part,
    /// or lie within one, is left out. Returns whether it was added.
    pub(crate) fn add_segment(&mut self, segment: SegmentEntry) -> bool {
        let from = self.segments.partition_point(|old| old.ids.end <= segment.ids.start);
        let to = self.segments.partition_point(|old| old.ids.start < segment.ids.end).max(from);
        let within =
            |old: &SegmentEntry| segment.ids.start <= old.ids.start && old.ids.end <= segment.ids.end;
        let fits = !segment.ids.is_empty() && self.segments[from..to].iter().all(within);
        if fits {
            self.segments.splice(from..to, [segment]);
        }
        fits
    }

    /// The parts of `ids` that no segment covers, in order.
    pub(crate) fn uncovered(&self, ids: Range<u64>) -> Vec<Range<u64>> {
        gaps(self.segments.iter().map(|segment| segment.ids.clone()), ids)
    }
}

/// The parts of `within` that lie outside all of `covered`, which are disjoint and ascending.
pub(crate) fn gaps(covered: impl Iterator<Item = Range<u64>>, within: Range<u64>) -> Vec<Range<u64>> {
    let mut from = within.start;
    let gaps = covered.chain(std::iter::once(within.end..u64::MAX)).map(|range| {
        let gap = from..range.start.min(within.end);
        from = from.max(range.end);
        gap
    });
    gaps.filter(|gap| !gap.is_empty()).collect()
}

/// An index over every row with an id in `ids` that was alive when it was built.
#[derive(Clone)]
pub(crate) struct SegmentEntry {
    pub(crate) ids: Range<u64>,
    /// How many rows of `ids` were alive when it was built.
    pub(crate) rows: u64,
    pub(crate) file: FileRef,
    /// The trained model that it was built with.
    pub(crate) model: Option<FileRef>,
    readers: Arc<SegmentReaders>,
}

/// Each is made on first use, and shared by later versions.
#[derive(Default)]
struct SegmentReaders {
    for_searches: OnceBox<Box<dyn Any + Send + Sync>>,
    for_filters: OnceBox<Box<dyn FilterSegment>>,
}

impl PartialEq for SegmentEntry {
    fn eq(&self, other: &Self) -> bool {
        (&self.ids, self.rows, self.file, self.model) == (&other.ids, other.rows, other.file, other.model)
    }
}

impl SegmentEntry {
    pub(crate) fn new(ids: Range<u64>, rows: u64, file: FileRef, model: Option<FileRef>) -> Self {
        Self { ids, rows, file, model, readers: Arc::default() }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.readers.for_searches.get().is_some() || self.readers.for_filters.get().is_some()
    }

    /// The reader of a segment of an index that serves filters.
    pub(crate) fn for_filters(&self, index: &Index, store: &Store) -> Result<&dyn FilterSegment> {
        let kind = index.kind().for_filters().expect("only such an index is asked");
        let open = || kind.open(store, &self.file, self.ids.clone(), self.rows).map(Box::new);
        Ok(&**self.readers.for_filters.get_or_try_init(open)?)
    }

    /// The segment's reader for searches, which `open` makes.
    pub(crate) fn reader<T: Any + Send + Sync>(&self, open: impl FnOnce() -> Result<T>) -> Result<&T> {
        let reader = self
            .readers
            .for_searches
            .get_or_try_init(|| Ok::<_, Error>(Box::new(Box::new(open()?) as Box<_>)))?;
        reader.downcast_ref().ok_or_else(|| Error::corrupt("two kinds of index name the same segment"))
    }
}

/// A search of a table with more fragments than this is unlikely to read from most of them.
const FEW_FRAGMENTS: usize = 16;

/// Before a first search on a remote store, caches in one round trip the footers that it would meet
/// one after another: those of `segments`, of their models, and of a small table's rows.
pub(crate) fn read_footers_ahead(snapshot: &Snapshot, segments: &[SegmentEntry]) -> Result<()> {
    if !snapshot.store.is_remote() || segments.iter().all(SegmentEntry::is_open) {
        return Ok(());
    }
    let unopened = segments.iter().filter(|segment| !segment.is_open());
    let mut files: HashSet<_> =
        unopened.flat_map(|segment| [Some(segment.file), segment.model]).flatten().collect();
    if snapshot.fragments.len() <= FEW_FRAGMENTS {
        files.extend(snapshot.fragments.iter().filter_map(|fragment| Some(fragment.files().first()?.file)));
    }
    // Whoever needs a file that fails will say so.
    snapshot.store.context().map(files, |file| Ok(snapshot.store.open(&file).is_ok())).map(drop)
}
