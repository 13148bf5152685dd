//! A proximity graph over a segment's rows, which finds a few neighbours sooner than its partitions do.
//!
//! Each row is a *node*, with a short code that steers a walk, and a record with its vector in bytes and its edges.
//! The codes are a tenth of the whole, and so mostly stay in the processor's cache.

mod audit;
mod build;
mod layout;
mod link;
mod stored;
mod walk;

pub(super) use self::build::build;
pub(super) use self::stored::{Graph, GraphRecord};
pub(super) use self::walk::GraphSearch;
