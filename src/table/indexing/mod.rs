//! Creating, listing and dropping a table's indexes, and keeping them up to date.

mod build;
mod carry_over;
mod catch_up;
mod subject;

use std::ops::Range;
use std::sync::Arc;

pub use self::build::{BuiltSegment, IndexBuild, IndexTask};
pub(super) use self::carry_over::Rebuilt;
pub(super) use self::catch_up::{catch_up, cover};
pub use self::subject::Indexed;
pub(super) use self::subject::{key_columns, name_of};
use super::{Draft, IndexEntry, SegmentEntry, Snapshot, Table, unique};
use crate::base::{ColumnPath, Control, Error, Result};
use crate::filter::Expr;
use crate::index::Index;
use crate::index::ivf_pq::{Model, TrainedIvfPq};
use crate::io::FileRef;

/// Searches are quickest with few segments; this bounds the cost of rebuilding one.
const DEFAULT_SEGMENT_ROWS: u64 = 1 << 25;

/// An index and how a table keeps it. Any [`Index`], [`IvfPq`](crate::IvfPq) or
/// [`FullText`](crate::FullText) converts into one.
#[derive(Debug, Clone, PartialEq)]
pub struct IndexOptions {
    index: Index,
    segment_rows: Option<u64>,
    unique: bool,
}

impl<T: Into<Index>> From<T> for IndexOptions {
    fn from(index: T) -> Self {
        Self { index: index.into(), segment_rows: None, unique: false }
    }
}

impl IndexOptions {
    /// The most rows in one segment, the unit of building and of distributed search. The default is 2^25.
    pub fn segment_rows(self, rows: u64) -> Self {
        Self { segment_rows: Some(rows), ..self }
    }

    /// Makes a BTree's values a unique key: no write may then repeat a value, nulls aside.
    pub fn unique(self) -> Self {
        Self { unique: true, ..self }
    }

    /// An index of `subject` that covers no rows yet.
    fn entry(&self, table: &Snapshot, subject: &Expr) -> Result<IndexEntry> {
        if self.segment_rows == Some(0) {
            return Err(Error::invalid("a segment needs at least 1 row"));
        }
        if self.unique && self.index != Index::BTree {
            return Err(Error::invalid(format!("only a btree can be unique, not {}", self.index)));
        }
        let index = match self.index.clone() {
            Index::FullText(settings) => settings.with_newest_analysis().into(),
            other => other,
        };
        let entry = table.new_index(subject, index)?;
        Ok(IndexEntry { unique: self.unique, segment_rows: self.segment_rows, ..entry })
    }
}

/// One index of a table, as [`Table::indexes`] lists it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct IndexInfo {
    /// What is indexed, or the first column of the expression.
    pub column: ColumnPath,
    /// The expression that is indexed, unless that is a column. For a key of several, it is their `row_key`.
    pub expression: Option<Expr>,
    /// The kind, with its settings.
    pub index: Index,
    /// Whether the column is a unique key.
    pub unique: bool,
    /// How many segments it has.
    pub segments: usize,
    /// The live rows that its segments cover.
    pub indexed_rows: u64,
    /// The live rows that they do not, which reads scan instead.
    pub unindexed_rows: u64,
    /// Its size on disk.
    pub bytes: u64,
    /// What training chose for a vector index, once it has enough rows. Where later rows have drifted and
    /// got their own model, this is of the one with the largest segment.
    pub trained: Option<TrainedIvfPq>,
}

impl IndexInfo {
    /// The kind, and for a vector index its settings, such as `ivf_pq(metric=l2, partitions=781, ...)`.
    pub fn settings(&self) -> String {
        match (&self.index, self.trained) {
            (Index::IvfPq(options), Some(trained)) => {
                format!("ivf_pq(metric={}, {trained})", options.metric())
            }
            (Index::IvfPq(options), None) => format!("ivf_pq(metric={})", options.metric()),
            (other, _) => other.to_string(),
        }
    }
}

impl Table {
    /// Builds an index over all rows, in place of any of the same kind on that column.
    ///
    /// A BTree, bitmap or label-list index may be on an [expression](Indexed), and serves the filters that test it.
    ///
    /// Rows that are written later are found at once, and indexed by later writes or by
    /// [`optimize`](Self::optimize).
    pub fn create_index(
        &mut self,
        column: impl Into<Indexed>,
        options: impl Into<IndexOptions>,
    ) -> Result<()> {
        let (column, options) = (column.into().0, options.into());
        self.commit("create_index", |base| {
            let mut entry = options.entry(base, &column)?;
            entry.segments = base.build_anew(&entry, 0..base.committed_ids, &base.control)?;
            Ok(move |draft: &mut Draft| draft.install_index(entry.clone()))
        })
    }

    /// Drops the indexes of a column: all of them, or the one whose [name](Index::name) is `kind`.
    /// A unique key goes with its BTree.
    pub fn drop_index(&mut self, column: impl Into<Indexed>, kind: Option<&str>) -> Result<()> {
        let (column, kind) =
            (column.into().0, kind.map(str::parse::<Index>).transpose()?.map(|index| index.name()));
        self.commit("drop_index", |_| {
            Ok(move |draft: &mut Draft| {
                draft.program(&column)?;
                let target = draft.index_target(&column)?;
                let goes = |entry: &IndexEntry| {
                    entry.is_on(&target) && kind.is_none_or(|kind| kind == entry.index.name())
                };
                if !draft.indexes.iter().any(goes) {
                    return Err(Error::not_found(format!(
                        "{} has no {} index",
                        name_of(&column),
                        kind.unwrap_or("such")
                    )));
                }
                draft.edit().indexes.retain(|entry| !goes(entry));
                Ok(())
            })
        })
    }

    /// The indexes of this version.
    pub fn indexes(&self) -> Result<Vec<IndexInfo>> {
        let table = &self.snapshot;
        table.note(super::Fact::Indexes);
        let describe = |entry: &IndexEntry| {
            let rows = entry
                .segments
                .iter()
                .map(|segment| table.fragments.count(segment.ids.clone(), self.control()));
            let indexed_rows = rows.sum::<Result<u64>>()?;
            let files = entry.segments.iter().flat_map(|segment| segment.model.iter().chain([&segment.file]));
            let model =
                entry.segments.iter().max_by_key(|segment| segment.rows).and_then(|segment| segment.model);
            let model = model.map(|file| Model::open(&table.store, &file, self.control())).transpose()?;
            let subject = table.indexed(entry)?;
            let column = subject.columns().first().copied().cloned();
            Ok(IndexInfo {
                trained: model.map(|model| model.describe()),
                column: column.ok_or_else(|| Error::corrupt("an index is on no column"))?,
                expression: subject.as_column().is_none().then_some(subject),
                index: entry.index.clone(),
                unique: entry.unique,
                segments: entry.segments.len(),
                indexed_rows,
                unindexed_rows: table.fragments.live_rows() - indexed_rows,
                bytes: files.collect::<foldhash::HashSet<_>>().iter().map(|file| file.len).sum(),
            })
        };
        table.indexes.iter().map(describe).collect()
    }
}

impl IndexEntry {
    fn most_rows(&self) -> u64 {
        self.segment_rows.unwrap_or(DEFAULT_SEGMENT_ROWS).max(1)
    }
}

impl Snapshot {
    fn train(
        self: &Arc<Self>,
        entry: &IndexEntry,
        ids: Range<u64>,
        control: &Control,
    ) -> Result<Option<FileRef>> {
        entry.index.train(&self.values(&self.indexed(entry)?, ids, control)?, &self.store, control)
    }

    /// Segments over `ids`, with a model of their own if the index has one.
    fn build_anew(
        self: &Arc<Self>,
        entry: &IndexEntry,
        ids: Range<u64>,
        control: &Control,
    ) -> Result<Vec<SegmentEntry>> {
        let model = self.train(entry, ids.clone(), control)?;
        self.audited(entry, self.build_segments(entry, model, ids, control)?, control)
    }

    /// `segments`, which are the first of one model and in id order, with that model as they have calibrated it.
    fn audited(
        self: &Arc<Self>,
        entry: &IndexEntry,
        segments: Vec<SegmentEntry>,
        control: &Control,
    ) -> Result<Vec<SegmentEntry>> {
        let Some((first, last)) = segments.first().zip(segments.last()) else { return Ok(segments) };
        let Some(model) = &first.model else { return Ok(segments) };
        let column = self.values(&self.indexed(entry)?, first.ids.start..last.ids.end, control)?;
        let files: Vec<_> = segments.iter().map(|segment| segment.file).collect();
        let model = Some(entry.index.audit(model, &files, &column, &self.store, control)?);
        Ok(segments.into_iter().map(|old| SegmentEntry::new(old.ids, old.rows, old.file, model)).collect())
    }

    /// The ranges of the segments that would cover `ids`. None if the index has too few rows for its model.
    fn segment_ranges(
        &self,
        entry: &IndexEntry,
        model: Option<FileRef>,
        ids: Range<u64>,
        control: &Control,
    ) -> Result<Vec<(Range<u64>, u64)>> {
        if entry.index.needs_model() && model.is_none() {
            return Ok(Vec::new());
        }
        self.split(ids, entry.most_rows(), control)
    }

    fn build_segment(
        self: &Arc<Self>,
        entry: &IndexEntry,
        model: Option<FileRef>,
        (ids, rows): (Range<u64>, u64),
        control: &Control,
    ) -> Result<SegmentEntry> {
        let column = self.values(&self.indexed(entry)?, ids.clone(), control)?;
        let is_within =
            |old: &&SegmentEntry| old.model == model && ids.start <= old.ids.start && old.ids.end <= ids.end;
        let earlier: Vec<_> =
            entry.segments.iter().filter(is_within).map(|old| (old.ids.clone(), old.file)).collect();
        let file = entry.index.build(model.as_ref(), &earlier, &column, &self.store, control)?;
        Ok(SegmentEntry::new(ids, rows, file, model))
    }

    fn build_segments(
        self: &Arc<Self>,
        entry: &IndexEntry,
        model: Option<FileRef>,
        ids: Range<u64>,
        control: &Control,
    ) -> Result<Vec<SegmentEntry>> {
        let ranges = self.segment_ranges(entry, model, ids, control)?;
        ranges.into_iter().map(|range| self.build_segment(entry, model, range, control)).collect()
    }
}

impl Draft {
    /// Adds an index in place of any of its kind on its column. Rebuilding a unique key keeps it one.
    fn install_index(&mut self, mut entry: IndexEntry) -> Result<()> {
        self.indexed(&entry)?;
        let is_same =
            |old: &mut IndexEntry| old.has_subject_of(&entry) && old.index.name() == entry.index.name();
        let replaced: Vec<_> = self.edit().indexes.extract_if(.., is_same).collect();
        let was_unique = replaced.iter().any(|old| old.unique);
        let is_new_key = entry.unique && !was_unique;
        entry.unique |= was_unique;
        self.edit().indexes.push(entry);
        if is_new_key { unique::check(self, 0..self.next_row_id, &self.control) } else { Ok(()) }
    }
}
