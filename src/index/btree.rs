//! The BTree index: every row in key order, for points and ranges of any ordered type.
//!
//! Beside the list it keeps a few *checkpoints*, bitmaps of all the rows before some rank. The rows
//! before any rank differ little from the nearest one, and a range is the difference of two such sets,
//! so a wide range costs little more than a narrow one.

use std::ops::Range;

use arrow_schema::DataType;

use super::sorted::{
    Bitmap, BitmapShape, Recipe, SegmentWriter, Sink, SortedSegment, TOLERATED_TAIL, add_values, sort_entries,
};
use super::{FilterIndex, FilterSegment, Index, IndexKind, SegmentInput};
use crate::base::Result;
use crate::bitset::Mask;
use crate::filter::{Order, Test};
use crate::io::{FileRef, Store};

/// Checkpoints take this many bits for each row, in all.
const CHECKPOINT_BITS_PER_ROW: u64 = 16;
/// Rows are handled this many at a time, so that the cache misses of marking them overlap.
const BATCH_ROWS: usize = 256;

pub(super) struct BTreeIndex;

impl IndexKind for BTreeIndex {
    fn name(&self) -> &'static str {
        "btree"
    }

    fn with_settings(&self, _: &[u8]) -> Result<Index> {
        Ok(Index::BTree)
    }

    fn check(&self, data_type: &DataType) -> Result<()> {
        Order::of(data_type).map(drop)
    }

    fn tolerated_tail(&self) -> u64 {
        TOLERATED_TAIL
    }

    fn build(&self, SegmentInput { column, store, control, .. }: SegmentInput<'_>) -> Result<FileRef> {
        let segment = SegmentWriter::new(column, store)?;
        let spacing = (segment.span() / CHECKPOINT_BITS_PER_ROW).max(1).next_multiple_of(BATCH_ROWS as u64);
        let so_far = (spacing <= column.rows()).then(|| Mask::none(segment.span() as usize));
        let mut writer = BTreeWriter { segment, rank: 0, batch: [0; _], so_far, spacing };
        sort_entries(column, column.data_type(), add_values, &mut writer, store, control)?;
        writer.segment.list(&writer.batch[..writer.rank as usize % BATCH_ROWS])?;
        writer.segment.finish(writer.rank)
    }

    fn for_filters(&self) -> Option<&dyn FilterIndex> {
        Some(self)
    }
}

impl FilterIndex for BTreeIndex {
    fn serves(&self, test: &Test) -> bool {
        matches!(test, Test::IsNull | Test::IsNotNull | Test::In(_))
    }

    fn open(
        &self,
        store: &Store,
        file: &FileRef,
        ids: Range<u64>,
        rows: u64,
    ) -> Result<Box<dyn FilterSegment>> {
        Ok(Box::new(SortedSegment::open(BitmapShape::Checkpoints, store, file, ids, rows)?))
    }
}

struct BTreeWriter {
    segment: SegmentWriter,
    rank: u64,
    batch: [u64; BATCH_ROWS],
    /// The rows before the batch, unless the segment is too small or too sparse for checkpoints.
    so_far: Option<Mask>,
    spacing: u64,
}

impl BTreeWriter {
    fn end_batch(&mut self) -> Result<()> {
        if let Some(so_far) = &mut self.so_far {
            self.batch.iter().for_each(|&row| so_far.set(row as usize));
            if self.rank.is_multiple_of(self.spacing) {
                self.segment.bitmap(0..self.rank, so_far)?;
            }
        }
        self.segment.list(&self.batch)
    }
}

impl Sink for BTreeWriter {
    #[inline(always)]
    fn key(&mut self, key: &[u8]) -> Result<()> {
        self.segment.key(key, self.rank)
    }

    #[inline(always)]
    fn row(&mut self, row: u64) -> Result<()> {
        self.batch[self.rank as usize % BATCH_ROWS] = row;
        self.rank += 1;
        if self.rank.is_multiple_of(BATCH_ROWS as u64) { self.end_batch() } else { Ok(()) }
    }
}

/// The rows at `ranks` are those that occur an odd number of times in the recipe.
pub(super) fn recipe(checkpoints: &[Bitmap], ranks: &[Range<u64>]) -> Recipe {
    // How many checkpoints there are up to the nearest, and its rank. None is needed for rank 0.
    let nearest = |rank: u64| {
        let before = checkpoints.partition_point(|checkpoint| checkpoint.end <= rank);
        let rank_of = |count: usize| (count, count.checked_sub(1).map_or(0, |last| checkpoints[last].end));
        let is_later_nearer =
            checkpoints.get(before).is_some_and(|later| later.end - rank < rank - rank_of(before).1);
        rank_of(before + usize::from(is_later_nearer))
    };
    let mut recipe = Recipe::default();
    for ranks in ranks {
        let ends = [ranks.start, ranks.end].map(|rank| (rank, nearest(rank)));
        let corrections: u64 = ends.iter().map(|(rank, (_, theirs))| rank.abs_diff(*theirs)).sum();
        // A bitmap takes about as long to read as a row for each four of its words.
        let bitmap_cost = checkpoints.first().map_or(0, |checkpoint| checkpoint.block.len / 32);
        if ranks.end - ranks.start <= corrections + 2 * bitmap_cost {
            recipe.listed.push(ranks.clone());
            continue;
        }
        for (rank, (count, theirs)) in ends {
            recipe.bitmaps.extend(count.checked_sub(1).map(|last| checkpoints[last].block));
            recipe.listed.push(rank.min(theirs)..rank.max(theirs));
        }
    }
    recipe
}
