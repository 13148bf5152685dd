//! The kinds of index. Each builds immutable segments over a range of row ids, and knows nothing of tables.

pub(crate) mod full_text;
pub(crate) mod hits;
pub(crate) mod ivf_pq;
pub(crate) mod sorted;
pub(crate) mod vector;

mod bitmap;
mod btree;
mod column;
mod kind;
mod label_list;
mod list;
mod ngram;

pub(crate) use column::{Column, ColumnBatches};
pub(crate) use kind::{Estimate, FilterIndex, FilterSegment, Found, IndexKind, Named, SegmentInput, Trainer};
pub use list::Index;
