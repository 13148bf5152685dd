//! What the BTree, bitmap, label-list and n-gram indexes share.
//!
//! Each sorts its *entries*, which are pairs of a key and a row, nulls first. An entry's place in that
//! order is its *rank*. A tree of the distinct keys turns a term into ranges of ranks, and a list of rows
//! and some bitmaps turn ranks into rows. The kinds differ in their entries and in their bitmaps.

mod key_tree;
mod numbers;
mod radix;
mod repeats;
mod row_list;
mod segment;
mod sorter;
mod spill;
mod writer;

pub(crate) use self::repeats::find_repeat;
pub(super) use self::segment::{BitmapShape, Recipe, SortedSegment};
pub(super) use self::sorter::Sorter;
pub(super) use self::writer::{SegmentWriter, add_values, sort_entries};
use crate::base::{Error, Result};
use crate::filter::Lane;
use crate::io::Block;

/// How many unindexed rows a filter scans in about the time of a look-up.
pub(super) const TOLERATED_TAIL: u64 = 2 << 10;

/// Takes entries in order. Rows that come before any key are those of nulls.
pub(super) trait Sink: Send {
    /// Starts a key, which is greater than the one before.
    fn key(&mut self, key: &[u8]) -> Result<()>;

    fn row(&mut self, row: u64) -> Result<()>;
}

#[derive(prost::Message)]
struct SortedFooter {
    #[prost(message, required, tag = "1")]
    keys: key_tree::KeyRoot,
    #[prost(message, required, tag = "2")]
    list: row_list::RowList,
    #[prost(message, repeated, tag = "3")]
    bitmaps: Vec<Bitmap>,
    #[prost(uint64, tag = "4")]
    entries: u64,
    #[prost(uint64, tag = "5")]
    nulls: u64,
    #[prost(uint64, tag = "6")]
    span: u64,
}

/// One bit for each id of the segment, set for the rows of the entries at ranks `start..end`.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct Bitmap {
    #[prost(uint64, tag = "1")]
    pub(super) start: u64,
    #[prost(uint64, tag = "2")]
    pub(super) end: u64,
    #[prost(message, required, tag = "3")]
    pub(super) block: Block,
}

/// Bytes that sort as `key` does. Those of the lane's width at the end are stored.
#[inline]
fn stored_key(lane: Lane, key: i128) -> [u8; 16] {
    key.wrapping_sub(lane.limits().0).to_be_bytes()
}

#[cold]
fn damaged() -> Error {
    Error::corrupt("the index segment is malformed; build the index again")
}
