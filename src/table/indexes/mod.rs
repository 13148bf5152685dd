//! Creating, listing and dropping a table's indexes, and keeping them up to date.

mod distributed;

pub use self::distributed::{BuiltSegment, IndexBuild, IndexTask};
use crate::base::{ColumnPath, Error, FieldId, Result};
use crate::filter::Expr;
use crate::index::Index;
use crate::index::ivf_pq::TrainedIvfPq;
use crate::table::Table;
use crate::table::commit::report_failure;
use crate::table::draft::Draft;
use crate::table::indexing::{build_anew, cover, install_index, optimized_segments};
use crate::table::version::{Fact, IndexEntry, Indexed, Snapshot, name_of};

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
        let entry = table.new_index(subject, self.index.kind().renewed()?)?;
        Ok(IndexEntry { unique: self.unique, segment_rows: self.segment_rows, ..entry })
    }

    /// An index of `subject` that covers the committed rows.
    fn built(&self, draft: &Draft, subject: &Expr) -> Result<IndexEntry> {
        let mut entry = self.entry(draft, subject)?;
        entry.segments = build_anew(draft, &entry, 0..draft.committed_ids, &draft.control)?;
        Ok(entry)
    }
}

fn origins_read_by(table: &Snapshot, subject: &Expr) -> Result<Vec<FieldId>> {
    let origin =
        |path: &ColumnPath| Ok(table.origin_of(table.field_ids[path.resolve(&table.schema)?.column]));
    subject.columns().into_iter().map(origin).collect()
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
    /// An index that serves filters may be on an [expression](Indexed), and serves those that test it.
    ///
    /// Rows that are written later are found at once, and indexed by later writes or by
    /// [`optimize`](Self::optimize).
    ///
    /// ```
    /// # fn example(table: &mut pilum::Table) -> pilum::Result<()> {
    /// use pilum::{Index, IvfPq, Metric};
    ///
    /// table.create_index("time", Index::BTree)?;
    /// table.create_index("embedding", IvfPq::new(Metric::Cosine))?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::Error::InvalidInput) if the kind does not suit the column's type, a setting is out
    /// of range, or a key that is to be unique repeats.
    pub fn create_index(
        &mut self,
        column: impl Into<Indexed>,
        options: impl Into<IndexOptions>,
    ) -> Result<()> {
        let column = column.into().0;
        let options = options.into();
        self.commit("create_index", |base| {
            let mut entry = options.built(base, &column)?;
            let origins = origins_read_by(base, &column)?;
            Ok(move |draft: &mut Draft| {
                let is_updated = draft.indexed(&entry).is_err()
                    && origins_read_by(draft, &column).is_ok_and(|now| now == origins);
                if is_updated {
                    entry = options.built(draft, &column)?;
                }
                install_index(draft, entry.clone())
            })
        })
    }

    /// Drops the indexes of a column: all of them, or the one whose [name](Index::name) is `kind`.
    /// A unique key goes with its BTree.
    pub fn drop_index(&mut self, column: impl Into<Indexed>, kind: Option<&str>) -> Result<()> {
        let column = column.into().0;
        let kind = kind.map(str::parse::<Index>).transpose()?.map(|index| index.name());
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
        table.note(Fact::Indexes);
        let describe = |entry: &IndexEntry| {
            let rows = entry
                .segments
                .iter()
                .map(|segment| table.fragments.count(segment.ids.clone(), self.control()));
            let indexed_rows = rows.sum::<Result<u64>>()?;
            let files = entry.segments.iter().flat_map(|segment| segment.model.iter().chain([&segment.file]));
            let model =
                entry.segments.iter().max_by_key(|segment| segment.rows).and_then(|segment| segment.model);
            let trainer = entry.index.kind().trainer().zip(model);
            let trained =
                trainer.map(|(trainer, model)| trainer.describe(&model, &table.store, self.control()));
            let subject = table.indexed(entry)?;
            let column = subject.columns().first().copied().cloned();
            Ok(IndexInfo {
                trained: trained.transpose()?,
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

    /// The second half of [`optimize`](Self::optimize), which rewrites no data.
    pub fn optimize_indexes(&mut self) -> Result<()> {
        self.commit("optimize", |base| {
            let optimized = base.indexes.iter().map(|entry| Ok((entry.id, optimized_segments(base, entry)?)));
            let optimized = optimized.collect::<Result<Vec<_>>>()?;
            let seen_ids = base.committed_ids;
            Ok(move |draft: &mut Draft| {
                for entry in &mut draft.edit().indexes {
                    let Some((_, segments)) = optimized.iter().find(|(id, _)| *id == entry.id) else {
                        continue;
                    };
                    entry.segments.retain(|raced| raced.ids.start >= seen_ids);
                    entry.segments.splice(..0, segments.iter().cloned());
                }
                Ok(())
            })
        })
    }

    /// After a change that emptied indexes, builds them again. That change has landed and an index
    /// only adds speed, so a failure here is not the caller's: later writes catch up.
    pub(crate) fn reindex_if(&mut self, emptied: bool) {
        if !emptied {
            return;
        }
        let indexed = self.commit("index", |base| {
            let segments = cover(base, |_| true)?;
            Ok(move |draft: &mut Draft| {
                draft.add_segments(&segments);
                Ok(())
            })
        });
        if let Err(error) = indexed {
            report_failure(&self.snapshot, "rebuilding the indexes", &error);
        }
    }
}
