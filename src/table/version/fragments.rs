//! A version's list of fragments: finds rows by position and by id, and counts the live ones.

use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use roaring::{RoaringBitmap, RoaringTreemap};

use super::fragment::Fragment;
use crate::base::{Control, Result};
use crate::bitset::Mask;
use crate::table::manifest::IdMap;

/// A version's fragments, in id order. Derefs to a slice of them.
#[derive(Clone, Default)]
pub(crate) struct Fragments {
    list: Vec<Arc<Fragment>>,
    /// The live rows in each fragment and all before it.
    ends: Vec<u64>,
}

impl Fragments {
    /// How many live rows they hold.
    pub(crate) fn live_rows(&self) -> u64 {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The fragment that holds the live row at `position`, and the row's position within it.
    #[inline]
    pub(crate) fn at_position(&self, position: u64) -> Option<(usize, u64)> {
        let at = self.ends.partition_point(|&end| end <= position);
        let start = at.checked_sub(1).map_or(0, |before| self.ends[before]);
        (at < self.list.len()).then(|| (at, position - start))
    }

    /// The fragment that holds the live row `id`, and the row's offset within it.
    #[inline]
    pub(crate) fn find(&self, id: u64, control: &Control) -> Result<Option<(usize, u64)>> {
        let at = self.list.partition_point(|fragment| fragment.span().end <= id);
        let Some(fragment) = self.list.get(at) else { return Ok(None) };
        Ok(fragment.row_map(control)?.offset_of(id).map(|offset| (at, offset)))
    }

    /// The places of the fragments whose spans overlap `ids`.
    pub(crate) fn overlapping(&self, ids: Range<u64>) -> Range<usize> {
        let from = self.list.partition_point(|fragment| fragment.span().end <= ids.start);
        let len = self.list[from..].partition_point(|fragment| fragment.span().start < ids.end);
        from..if ids.is_empty() { from } else { from + len }
    }

    /// The fragment whose span starts at `first_id`.
    pub(crate) fn starting_at(&self, first_id: u64) -> Option<&Arc<Fragment>> {
        let at = self.list.binary_search_by_key(&first_id, |fragment| fragment.span().start).ok()?;
        Some(&self.list[at])
    }

    /// The live rows among the ascending `ids`: the place of each fragment that has any, and their offsets.
    pub(crate) fn offsets_of(
        &self,
        ids: impl IntoIterator<Item = u64>,
        control: &Control,
    ) -> Result<Vec<(usize, RoaringBitmap)>> {
        let mut ids = ids.into_iter().peekable();
        let mut found = Vec::new();
        while let Some(&id) = ids.peek() {
            let at = self.list.partition_point(|fragment| fragment.span().end <= id);
            let Some(fragment) = self.list.get(at) else { break };
            let map = fragment.row_map(control)?;
            let end = fragment.span().end;
            let offsets =
                std::iter::from_fn(|| ids.next_if(|&id| id < end)).filter_map(|id| map.offset_of(id));
            let offsets: RoaringBitmap = offsets.map(|offset| offset as u32).collect();
            found.extend((!offsets.is_empty()).then_some((at, offsets)));
        }
        Ok(found)
    }

    /// The fragment that stores the same rows as `fragment`, whose ids `map` turns into these.
    pub(crate) fn twin(&self, fragment: &Fragment, map: &IdMap) -> Option<&Arc<Fragment>> {
        let theirs = fragment.record();
        self.starting_at(map.of_run(fragment.span())?).filter(|twin| {
            let ours = twin.record();
            (ours.span, ours.rows, &ours.ids) == (theirs.span, theirs.rows, &theirs.ids)
        })
    }

    /// The ids of the rows that are alive here and not in `other`.
    pub(crate) fn minus(&self, other: &Self, control: &Control) -> Result<RoaringTreemap> {
        self.minus_through(other, &IdMap::identity(), control)
    }

    /// The same across branches: `map` turns these ids into those of `other`.
    pub(crate) fn minus_through(
        &self,
        other: &Self,
        map: &IdMap,
        control: &Control,
    ) -> Result<RoaringTreemap> {
        let mut ids = RoaringTreemap::new();
        for fragment in &self.list {
            match other.twin(fragment, map) {
                Some(twin) if twin.deletions == fragment.deletions => {}
                Some(twin) => {
                    let offsets = twin.deleted_beyond(fragment, control)?;
                    // A map of the rows takes time in proportion to all of them.
                    if fragment.record().ids.is_none() {
                        ids.extend(offsets.iter().map(|offset| fragment.span().start + u64::from(offset)));
                    } else {
                        let rows = fragment.row_map(control)?;
                        ids.extend(offsets.iter().map(|offset| rows.id_at(offset.into())));
                    }
                }
                None => {
                    let mut live = fragment.live_ids(control)?;
                    for (ours, first) in map.within(fragment.span()) {
                        let shared = first..first + (ours.end - ours.start);
                        let back = |id| ours.start + (id - first);
                        for theirs in &other.list[other.overlapping(shared.clone())] {
                            let rows = theirs.row_map(control)?;
                            rows.for_each_live_run(rows.offsets_within(shared.clone()), |run| {
                                live.remove_range(back(run.start)..back(run.end));
                            });
                        }
                    }
                    ids |= live;
                }
            }
        }
        Ok(ids)
    }

    /// The ids of all their live rows.
    pub(crate) fn live_ids(&self, control: &Control) -> Result<RoaringTreemap> {
        self.list
            .iter()
            .try_fold(RoaringTreemap::new(), |ids, fragment| Ok(ids | fragment.live_ids(control)?))
    }

    /// How many live rows have ids in `ids`.
    pub(crate) fn count(&self, ids: Range<u64>, control: &Control) -> Result<u64> {
        let count = |fragment: &Arc<Fragment>| {
            if ids.start <= fragment.span().start && fragment.span().end <= ids.end {
                return Ok(fragment.live_rows());
            }
            let rows = fragment.row_map(control)?;
            Ok(rows.live_count(rows.offsets_within(ids.clone())))
        };
        self.list[self.overlapping(ids.clone())].iter().map(count).sum()
    }

    /// One bit for each of `ids`, set if its row is alive.
    pub(crate) fn live_mask(&self, ids: Range<u64>, control: &Control) -> Result<Mask> {
        let mut mask = Mask::none((ids.end - ids.start) as usize);
        for fragment in &self[self.overlapping(ids.clone())] {
            let rows = fragment.row_map(control)?;
            let span = ids.start.max(fragment.span().start)..ids.end.min(fragment.span().end);
            let stored = rows.ids.mask(span.start - rows.first_id..span.end - rows.first_id);
            let live = rows.live_mask(rows.offsets_within(span.clone())).spread(&stored);
            mask.insert((span.start - ids.start) as usize, live.words());
        }
        Ok(mask)
    }

    /// A hash that changes whenever the live ids in `ids` do, and reads nothing.
    pub(crate) fn live_key(&self, ids: Range<u64>) -> u64 {
        let mut hasher = foldhash::quality::FixedState::default().build_hasher();
        for fragment in &self[self.overlapping(ids)] {
            fragment.live_key().hash(&mut hasher);
        }
        hasher.finish()
    }
}

impl FromIterator<Arc<Fragment>> for Fragments {
    fn from_iter<I: IntoIterator<Item = Arc<Fragment>>>(fragments: I) -> Self {
        let list: Vec<_> = fragments.into_iter().collect();
        let ends = list.iter().scan(0, |end, fragment| {
            *end += fragment.live_rows();
            Some(*end)
        });
        Self { ends: ends.collect(), list }
    }
}

impl std::ops::Deref for Fragments {
    type Target = [Arc<Fragment>];

    fn deref(&self) -> &Self::Target {
        &self.list
    }
}
