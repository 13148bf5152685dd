//! Answers one term from the segments of one index.

use std::ops::Range;

use once_cell::race::OnceBox;

use super::IdLayout;
use super::step::Step;
use crate::base::{Control, Counter, Result};
use crate::bitset::Mask;
use crate::file::Rows;
use crate::filter::Term;
use crate::index::{Estimate, FilterSegment, Found, Index, Named};
use crate::io::Store;
use crate::table::version::{Fragment, IndexEntry, SegmentEntry, Snapshot};

/// The use of an index for one term. Segments are searched when first needed.
pub(super) struct Lookup {
    pub(super) index: Index,
    /// In id order.
    pub(super) parts: Vec<SegmentLookup>,
    /// Of all the parts together.
    pub(super) estimate: Estimate,
    /// How many live rows of the plan are in the parts, and how many are in none.
    pub(super) covered: u64,
    pub(super) uncovered: u64,
    store: Store,
}

/// One segment's share of a look-up.
pub(super) struct SegmentLookup {
    /// The ids of the plan that it covers.
    pub(super) ids: Range<u64>,
    segment: SegmentEntry,
    found: OnceBox<Found>,
}

impl Lookup {
    /// Estimates what `entry` would make of `term` on the `rows` live rows in `ids`.
    /// `None` if it covers none of them.
    pub(super) fn new(
        snapshot: &Snapshot,
        entry: &IndexEntry,
        term: &Term,
        (ids, rows): (&Range<u64>, u64),
        control: &Control,
    ) -> Result<Option<Self>> {
        let index = entry.index.clone();
        let store = snapshot.store.clone();
        let mut lookup =
            Self { index, parts: Vec::new(), estimate: Estimate::default(), covered: 0, uncovered: 0, store };
        for segment in &entry.segments {
            let ids = ids.start.max(segment.ids.start)..ids.end.min(segment.ids.end);
            let covered = if ids.is_empty() { 0 } else { snapshot.fragments.count(ids.clone(), control)? };
            if covered > 0 {
                let estimate = lookup.open(segment)?.estimate(term, control)?;
                lookup.estimate.rows += estimate.rows * (covered as f64 / segment.rows.max(covered) as f64);
                lookup.estimate.cost += estimate.cost;
                lookup.covered += covered;
                lookup.parts.push(SegmentLookup { ids, segment: segment.clone(), found: OnceBox::new() });
            }
        }
        lookup.uncovered = rows.saturating_sub(lookup.covered);
        Ok((lookup.covered > 0).then_some(lookup))
    }

    /// The share of the covered rows that pass.
    pub(super) fn selectivity(&self) -> f64 {
        self.estimate.rows / self.covered as f64
    }

    fn open<'a>(&self, segment: &'a SegmentEntry) -> Result<&'a dyn FilterSegment> {
        segment.for_filters(&self.index, &self.store)
    }

    pub(super) fn found<'a>(
        &self,
        part: &'a SegmentLookup,
        term: &Term,
        control: &Control,
    ) -> Result<&'a Found> {
        part.found.get_or_try_init(|| {
            let _timer = control.phase("index");
            self.open(&part.segment)?.find(term, control).map(Box::new)
        })
    }

    /// A job for each segment that has not been searched yet.
    pub(super) fn searches<'a>(
        &'a self,
        step: &'a Step,
    ) -> impl Iterator<Item = impl Fn(&Control) -> Result<()> + Send + 'a> {
        let waiting = self.parts.iter().filter(|part| part.found.get().is_none());
        waiting.map(move |part| move |control: &Control| self.found(part, &step.term, control).map(drop))
    }

    /// Takes the rows that the index decides out of `open`, and returns those of them that pass.
    pub(super) fn decide(
        &self,
        term: &Term,
        fragment: &Fragment,
        rows: &Rows<'_>,
        open: &mut Mask,
        control: &Control,
    ) -> Result<Mask> {
        let row_map = fragment.row_map(control)?;
        let mut passing = Mask::none(open.len());
        let mut in_doubt = None;
        let mut decided = Vec::new();
        let first = self.parts.partition_point(|part| part.ids.end <= fragment.span().start);
        for part in self.parts[first..].iter().take_while(|part| part.ids.start < fragment.span().end) {
            let covered = row_map.offsets_within(part.ids.clone());
            let [start, end] = [covered.start, covered.end].map(|offset| match rows {
                Rows::Range(offsets) => (offset.clamp(offsets.start, offsets.end) - offsets.start) as usize,
                Rows::At(offsets) => offsets.partition_point(|&named| named < offset),
            });
            if start == end {
                continue;
            }
            let Found { ids, meaning } = self.found(part, term, control)?;
            let holds = |offset| ids.contains(row_map.id_at(offset));
            let found = match rows {
                Rows::At(offsets) => Mask::from_fn(end - start, |at| holds(offsets[start + at])),
                Rows::Range(offsets) => {
                    let offsets = offsets.start + start as u64..offsets.start + end as u64;
                    match IdLayout::of(row_map, &offsets) {
                        IdLayout::Contiguous(span) => ids.mask(span),
                        IdLayout::Gapped(span, stored) => ids.mask(span).gather(&stored),
                        IdLayout::Scattered => {
                            Mask::from_fn(end - start, |at| holds(offsets.start + at as u64))
                        }
                    }
                }
            };
            match meaning {
                Named::Passing => passing.insert(start, found.words()),
                Named::Failing => passing.insert(start, found.inverted().words()),
                Named::Superset => {
                    in_doubt.get_or_insert_with(|| Mask::none(open.len())).insert(start, found.words())
                }
            }
            decided.push(start..end);
        }
        passing.keep(open);
        let in_doubt = in_doubt.map(|rows| rows.kept(open));
        decided.into_iter().for_each(|bits| open.fill(bits, false));
        if let Some(rows) = in_doubt {
            open.add(&rows);
        }
        if control.is_profiled() {
            control.count(Counter::RowsFromIndex, passing.count() as u64);
        }
        Ok(passing)
    }
}
