//! Converts between the three ways to name a row of one fragment.
//!
//! An *id* lasts as long as the row. An *offset* is its place in the fragment's files, where deleted
//! rows still count. A *position* counts only the fragment's live rows. All three rise together.

use std::ops::Range;

use crate::bitset::{Mask, Subset};

/// The ids and liveness of one fragment's rows. Offsets and positions passed in must exist.
#[derive(Clone, Copy)]
pub(crate) struct RowMap<'a> {
    pub(crate) first_id: u64,
    /// Each stored row's id, less `first_id`.
    pub(crate) ids: &'a Subset,
    /// The offsets of the rows that are not deleted.
    pub(crate) live: &'a Subset,
}

impl RowMap<'_> {
    /// The offset of the row with this id, if it is here and alive.
    #[inline]
    pub(crate) fn offset_of(&self, id: u64) -> Option<u64> {
        let (offset, stored) = self.ids.locate(id.checked_sub(self.first_id)?);
        (stored && self.is_live(offset)).then_some(offset)
    }

    /// The id of the row at `offset`.
    #[inline]
    pub(crate) fn id_at(&self, offset: u64) -> u64 {
        self.first_id + self.ids.select(offset)
    }

    /// The offset of the live row at `position`.
    #[inline]
    pub(crate) fn offset_at_position(&self, position: u64) -> u64 {
        self.live.select(position)
    }

    /// Whether the row at `offset` has not been deleted.
    #[inline]
    pub(crate) fn is_live(&self, offset: u64) -> bool {
        self.live.locate(offset).1
    }

    /// The offsets of the rows, live or not, whose ids lie in `ids`, which may be any range.
    pub(crate) fn offsets_within(&self, ids: Range<u64>) -> Range<u64> {
        self.ids.ranks(ids.start.saturating_sub(self.first_id)..ids.end.saturating_sub(self.first_id))
    }

    /// How many of the rows at `offsets` are alive.
    pub(crate) fn live_count(&self, offsets: Range<u64>) -> u64 {
        let positions = self.live.ranks(offsets);
        positions.end - positions.start
    }

    /// The live ones among `offsets`.
    pub(crate) fn live_offsets(&self, offsets: Range<u64>) -> Vec<u64> {
        self.live.members(offsets, 0)
    }

    /// One bit for each of `offsets`, set where the row is alive.
    pub(crate) fn live_mask(&self, offsets: Range<u64>) -> Mask {
        self.live.mask(offsets)
    }

    /// The id of the row at each of `offsets`, which may come in any order.
    pub(crate) fn ids_of(&self, offsets: &[u64]) -> Vec<u64> {
        /// Listing this many ids takes about as long as looking up one.
        const LISTED_PER_LOOK_UP: u64 = 16;
        let (start, end) =
            offsets.iter().fold((u64::MAX, 0), |(start, end), &at| (start.min(at), end.max(at + 1)));
        let ids = self.relative_span(start..end);
        let len = end.saturating_sub(start);
        if ids.end - ids.start == len {
            offsets.iter().map(|offset| self.first_id + ids.start + (offset - start)).collect()
        } else if len / LISTED_PER_LOOK_UP <= offsets.len() as u64 {
            let all = self.ids.members(ids, self.first_id);
            offsets.iter().map(|offset| all[(offset - start) as usize]).collect()
        } else {
            offsets.iter().map(|&offset| self.id_at(offset)).collect()
        }
    }

    /// The ids of the rows at `offsets`, live or not.
    pub(crate) fn ids_at(&self, offsets: Range<u64>) -> Vec<u64> {
        self.ids.members(self.relative_span(offsets), self.first_id)
    }

    /// Calls `visit` with each run of ids of the live rows at `offsets`, in order. Runs may touch.
    pub(crate) fn for_each_live_run(&self, offsets: Range<u64>, mut visit: impl FnMut(Range<u64>)) {
        self.live.for_each_run(offsets, |alive| {
            self.ids.for_each_run(self.relative_span(alive), |run| {
                visit(self.first_id + run.start..self.first_id + run.end);
            });
        });
    }

    fn relative_span(&self, offsets: Range<u64>) -> Range<u64> {
        if offsets.is_empty() {
            return 0..0;
        }
        self.ids.select(offsets.start)..self.ids.select(offsets.end - 1) + 1
    }
}
