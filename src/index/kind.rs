//! What a kind of index must provide. [`Index`](super::Index) lists the kinds.

use std::ops::Range;

use arrow_schema::DataType;

use super::ivf_pq::TrainedIvfPq;
use super::{Column, Index};
use crate::base::{Control, Error, Result};
use crate::bitset::RowSet;
use crate::filter::{Term, Test};
use crate::io::{FileRef, Store};

/// One kind of index, with its settings.
pub(crate) trait IndexKind: Sync {
    fn name(&self) -> &'static str;

    /// Its settings as they are stored.
    fn settings(&self) -> Vec<u8> {
        Vec::new()
    }

    /// An index of this kind with stored `settings`.
    fn with_settings(&self, settings: &[u8]) -> Result<Index>;

    /// The same settings, for an index that is built from nothing.
    fn renewed(&self) -> Result<Index> {
        self.with_settings(&self.settings())
    }

    /// Refuses a type that it cannot index, and settings that are out of range.
    fn check(&self, data_type: &DataType) -> Result<()>;

    /// How many unindexed rows a read can scan on a local disk in about the time of a look-up.
    fn tolerated_tail(&self) -> u64;

    /// Writes a segment over every row of the input.
    fn build(&self, input: SegmentInput<'_>) -> Result<FileRef>;

    /// For a kind whose segments share a model.
    fn trainer(&self) -> Option<&dyn Trainer> {
        None
    }

    /// For a kind that serves filters.
    fn for_filters(&self) -> Option<&dyn FilterIndex> {
        None
    }

    /// Whether it serves searches, which name a column, and so cannot be built on an expression.
    fn needs_column(&self) -> bool {
        false
    }
}

/// What a segment, or the model of several, is made from.
#[derive(Clone, Copy)]
pub(crate) struct SegmentInput<'a> {
    pub column: &'a dyn Column,
    pub model: Option<&'a FileRef>,
    /// Segments with that model that cover some of the column's ids, ascending. They may spare reading those rows.
    pub earlier: &'a [(Range<u64>, FileRef)],
    pub store: &'a Store,
    pub control: &'a Control,
}

impl SegmentInput<'_> {
    pub fn model(&self) -> Result<&FileRef> {
        self.model.ok_or_else(|| Error::invalid("the index has no model"))
    }
}

/// Makes and judges the model that segments share.
pub(crate) trait Trainer {
    /// Writes a model, if `column` has enough rows for one.
    fn train(&self, column: &dyn Column, store: &Store, control: &Control) -> Result<Option<FileRef>>;

    /// Writes the input's model again, with what its first segments, the `earlier` ones, show of it.
    fn audit(&self, input: SegmentInput<'_>) -> Result<FileRef>;

    /// Whether the rows of `segments` have outgrown `model`, or drifted from it.
    fn needs_retraining(&self, model: &FileRef, segments: &[&FileRef], store: &Store) -> Result<bool>;

    fn describe(&self, model: &FileRef, store: &Store, control: &Control) -> Result<TrainedIvfPq>;
}

/// A kind of index that finds the rows which pass a term.
pub(crate) trait FilterIndex {
    fn serves(&self, test: &Test) -> bool;

    /// Opens a segment that was built on `rows` rows with ids in `ids`.
    fn open(
        &self,
        store: &Store,
        file: &FileRef,
        ids: Range<u64>,
        rows: u64,
    ) -> Result<Box<dyn FilterSegment>>;
}

/// An open segment of a [`FilterIndex`]. Its answers include deleted rows.
pub(crate) trait FilterSegment: Send + Sync {
    /// What [`find`](Self::find) would give and take.
    fn estimate(&self, term: &Term, control: &Control) -> Result<Estimate>;

    /// The rows that pass `term`, which the index serves.
    fn find(&self, term: &Term, control: &Control) -> Result<Found>;

    /// The rows of its `count` least values, or greatest, nulls aside. None unless it keeps them in order.
    fn extremes(&self, _count: u64, _is_greatest: bool, _: &Control) -> Result<RowSet> {
        Ok(RowSet::default())
    }
}

/// What a look-up would find and take.
#[derive(Clone, Copy, Default)]
pub(crate) struct Estimate {
    /// The rows that it names.
    pub rows: f64,
    /// In nanoseconds, with the testing of a superset's rows.
    pub cost: f64,
}

/// The answer of a segment to a term.
pub(crate) struct Found {
    pub ids: RowSet,
    pub meaning: Named,
}

/// Which rows an answer names.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Named {
    Passing,
    Failing,
    /// All that pass, and perhaps others, so each is tested again.
    Superset,
}
