//! The vector index. Rows are partitioned by k-means, and each is stored as a short code of its
//! offset from its centroid. A search scans the codes of the most promising partitions, gives each row
//! an interval for its distance, and measures those that may be among the nearest.
//!
//! `spec/vector-index.md` argues why that reaches the recall which is asked for.

mod audit;
mod build;
mod calibration;
mod candidate;
mod codec;
mod estimator;
mod graph;
mod kmeans;
mod model;
mod options;
mod probe;
mod product;
mod radii;
mod ranking;
mod replay;
mod rerank;
mod scan;
mod search;
mod segment;
mod space;
mod stopping;
mod train;
mod tree;
mod trial;

use arrow_schema::DataType;

pub(crate) use self::candidate::{SentShortlist, Shortlist};
pub(crate) use self::model::Model;
pub use self::options::{IvfPq, Quantizer, TrainedIvfPq};
pub(crate) use self::rerank::{StoredVectors, rerank};
pub(crate) use self::scan::SearchedSegment;
pub(crate) use self::search::{DEFAULT_RECALL, Goal, RowFilter, Searcher, VectorQuery, likely_nanos};
pub(crate) use self::segment::VectorSegment;
pub(crate) use self::stopping::{FEWEST_VOTERS, Limit, Votes, next_end};
use super::{Column, Index, IndexKind, SegmentInput, Trainer, vector};
use crate::base::{Control, Error, Result};
use crate::io::{FileRef, Store};

impl IndexKind for IvfPq {
    fn name(&self) -> &'static str {
        "ivf_pq"
    }

    fn settings(&self) -> Vec<u8> {
        self.to_bytes()
    }

    fn with_settings(&self, settings: &[u8]) -> Result<Index> {
        Self::from_bytes(settings).map(Index::IvfPq)
    }

    fn renewed(&self) -> Result<Index> {
        Ok(self.clone().into())
    }

    fn check(&self, data_type: &DataType) -> Result<()> {
        self.check_ranges()?;
        let inner = vector::vector_type(data_type);
        if self.has_graph && inner.is_some() {
            return Err(Error::invalid(
                "a graph links rows of one vector each, and this column holds multivectors",
            ));
        }
        vector::check_type(inner.unwrap_or(data_type), self.metric())
    }

    fn tolerated_tail(&self) -> u64 {
        256
    }

    fn build(&self, input: SegmentInput<'_>) -> Result<FileRef> {
        let flattened = vector::Flattened::of(input.column)?;
        let column = flattened.as_ref().map_or(input.column, |flattened| flattened);
        build::build(SegmentInput { column, ..input }, self.has_graph)
    }

    fn needs_column(&self) -> bool {
        true
    }

    fn trainer(&self) -> Option<&dyn Trainer> {
        Some(self)
    }
}

impl Trainer for IvfPq {
    fn train(&self, column: &dyn Column, store: &Store, control: &Control) -> Result<Option<FileRef>> {
        train::train(self, column, store, control)
    }

    fn audit(&self, input: SegmentInput<'_>) -> Result<FileRef> {
        let segments: Vec<_> = input.earlier.iter().map(|(_, file)| *file).collect();
        audit::audit(input.model()?, &segments, input.column, input.store, input.control)
    }

    fn needs_retraining(&self, model: &FileRef, segments: &[&FileRef], store: &Store) -> Result<bool> {
        train::needs_retraining(model, segments, store)
    }

    fn describe(&self, model: &FileRef, store: &Store, control: &Control) -> Result<TrainedIvfPq> {
        Ok(Model::open(store, model, control)?.describe())
    }
}
