//! The bitmap index, for columns with few distinct values: a bitmap for each common value, and a
//! list of rows for each rare one.

use std::ops::Range;

use arrow_array::ArrayRef;
use arrow_schema::DataType;

use super::sorted::{
    Bitmap, BitmapShape, Recipe, SegmentWriter, Sink, SortedSegment, Sorter, TOLERATED_TAIL, add_values,
    sort_entries,
};
use super::{Column, FilterIndex, FilterSegment, Index, IndexKind, SegmentInput};
use crate::base::{Control, Result};
use crate::bitset::Mask;
use crate::filter::{Order, Test};
use crate::io::{FileRef, Store};

/// A key gets a bitmap if that takes at most this many bits for each of its rows.
const BITS_PER_ROW: u64 = 64;
/// A block of its own is not worth it for fewer.
const LEAST_ROWS: u64 = 64;

pub(super) struct BitmapIndex;

impl IndexKind for BitmapIndex {
    fn name(&self) -> &'static str {
        "bitmap"
    }

    fn with_settings(&self, _: &[u8]) -> Result<Index> {
        Ok(Index::Bitmap)
    }

    fn check(&self, data_type: &DataType) -> Result<()> {
        Order::of(data_type).map(drop)
    }

    fn tolerated_tail(&self) -> u64 {
        TOLERATED_TAIL
    }

    fn build(&self, SegmentInput { column, store, control, .. }: SegmentInput<'_>) -> Result<FileRef> {
        build_with(column, column.data_type(), add_values, store, control)
    }

    fn for_filters(&self) -> Option<&dyn FilterIndex> {
        Some(self)
    }
}

impl FilterIndex for BitmapIndex {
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
        Ok(Box::new(SortedSegment::open(BitmapShape::Keys, store, file, ids, rows)?))
    }
}

/// Builds a segment of the entries that `add` makes.
pub(super) fn build_with(
    column: &dyn Column,
    key_type: &DataType,
    add: fn(&mut Sorter, &[u64], &ArrayRef) -> Result<()>,
    store: &Store,
    control: &Control,
) -> Result<FileRef> {
    let segment = SegmentWriter::new(column, store)?;
    let common = (segment.span() / BITS_PER_ROW).max(LEAST_ROWS);
    let mut writer = BitmapWriter { segment, common, ranks: 0..0, few: Vec::new(), many: None };
    sort_entries(column, key_type, add, &mut writer, store, control)?;
    writer.end_key()?;
    writer.segment.finish(writer.ranks.end)
}

struct BitmapWriter {
    segment: SegmentWriter,
    /// How many rows make a key common.
    common: u64,
    /// The ranks of the current key, whose rows are in `few` until it proves common.
    ranks: Range<u64>,
    few: Vec<u64>,
    many: Option<Mask>,
}

impl BitmapWriter {
    fn end_key(&mut self) -> Result<()> {
        if let Some(rows) = self.many.take() {
            self.segment.bitmap(self.ranks.clone(), &rows)?;
        }
        self.ranks.start = self.ranks.end;
        self.segment.list(&self.few)?;
        self.few.clear();
        Ok(())
    }
}

impl Sink for BitmapWriter {
    fn key(&mut self, key: &[u8]) -> Result<()> {
        self.end_key()?;
        self.segment.key(key, self.ranks.start)
    }

    #[inline(always)]
    fn row(&mut self, row: u64) -> Result<()> {
        self.ranks.end += 1;
        if let Some(rows) = &mut self.many {
            rows.set(row as usize);
            return Ok(());
        }
        self.few.push(row);
        if self.few.len() as u64 == self.common {
            let rows = self.many.insert(Mask::none(self.segment.span() as usize));
            self.few.drain(..).for_each(|row| rows.set(row as usize));
        }
        Ok(())
    }
}

/// The rows at `ranks`, which ascend and hold whole keys, are those that occur anywhere in the recipe.
pub(super) fn recipe(bitmaps: &[Bitmap], ranks: &[Range<u64>]) -> Recipe {
    let mut recipe = Recipe::default();
    let mut bitmaps = bitmaps.iter().peekable();
    let mut unlisted = 0;
    for ranks in ranks {
        let [start, end] = [(ranks.start, false), (ranks.end, true)].map(|(rank, wanted)| {
            while let Some(bitmap) = bitmaps.next_if(|bitmap| bitmap.end <= rank) {
                unlisted += bitmap.end - bitmap.start;
                recipe.bitmaps.extend(wanted.then_some(bitmap.block));
            }
            // Only in a damaged file does a rank fall inside a bitmap.
            bitmaps.peek().map_or(rank, |next| next.start.min(rank)) - unlisted
        });
        recipe.listed.push(start..end);
    }
    recipe
}
