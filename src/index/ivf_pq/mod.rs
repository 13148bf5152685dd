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
mod cost;
mod kmeans;
mod model;
mod options;
mod probe;
mod product;
mod radii;
mod ranking;
mod rerank;
mod scan;
mod search;
mod segment;
mod space;
mod stopping;
mod train;
mod tree;
mod trial;

pub(crate) use self::audit::audit;
pub(crate) use self::build::build;
pub(crate) use self::candidate::{SentShortlist, Shortlist};
pub(crate) use self::cost::{likely_nanos, read_row_nanos};
pub(crate) use self::model::Model;
pub use self::options::{IvfPq, Quantizer, TrainedIvfPq};
pub(crate) use self::rerank::{Stored, rerank};
pub(crate) use self::scan::Source;
pub(crate) use self::search::{DEFAULT_RECALL, Goal, Query, Searcher, Sieve};
pub(crate) use self::segment::Segment;
pub(crate) use self::stopping::FEWEST_VOTERS;
pub(crate) use self::train::{needs_retraining, train};
