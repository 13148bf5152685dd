//! Finds candidates in a vector index's segments, and estimates what that costs.

use std::collections::VecDeque;
use std::sync::Arc;

use super::plan::{Outcome, Reranking, VectorPlan};
use crate::base::{Control, Error, Result, sort};
use crate::bitset::{Mask, RowSet};
use crate::index::ivf_pq::{
    FEWEST_VOTERS, Goal, Model, RowFilter, SearchedSegment, Searcher, VectorQuery, VectorSegment,
    likely_nanos,
};
use crate::index::vector::Nearest;
use crate::io::Store;
use crate::runtime::costs;
use crate::table::{FilterPlan, SegmentEntry, read_footers_ahead};

/// A walk tests about this many candidates for each row that it is to find, if all pass.
const CANDIDATES_PER_HIT: f32 = 6.0;
/// No search gives up on the index to save less than this.
const LEAST_BUDGET_NANOS: f32 = 100_000.0;
/// An exact search shares a lone query among threads, and runs a batch nearer to the processor's peak than a
/// walk does.
const EXACT_ADVANTAGE: f32 = 2.0;
/// Unless the index is likely to be this many times quicker, a few queries of a batch try it first.
const CLEAR_WIN: f32 = 30.0;
/// The most queries that walk together, and the most hits and values that they may have in all.
const BATCH_QUERIES: usize = 256;
const BATCH_HITS: usize = 1 << 14;
const BATCH_VALUES: usize = 1 << 17;

/// Which of the indexed rows may be returned.
#[derive(Clone, Copy)]
pub(super) enum Eligible<'a> {
    Live,
    /// The candidates that pass. The walk gives up once it would need more tests than this.
    Tested(&'a FilterPlan, f32),
    /// These rows, of which that many are indexed.
    Among(&'a RowSet, u64),
}

/// The open segments of a plan.
pub(super) struct IndexedRows<'a> {
    plan: &'a VectorPlan<'a>,
    segments: Vec<&'a VectorSegment>,
    /// The rows that they were built over, and how many of those are still alive.
    pub rows: u64,
    pub live_rows: u64,
}

/// The reader that the version keeps for a segment. `model` is its model, if that is open already.
pub(in crate::search) fn open_segment<'a>(
    entry: &'a SegmentEntry,
    model: Option<&Arc<Model>>,
    store: &Store,
    control: &Control,
) -> Result<&'a VectorSegment> {
    entry.reader(|| {
        let model = match (model, &entry.model) {
            (Some(model), _) => Arc::clone(model),
            (None, Some(file)) => Model::open(store, file, control)?,
            (None, None) => return Err(Error::corrupt("a vector segment names no model")),
        };
        VectorSegment::open(store, &entry.file, model, control)
    })
}

impl<'a> IndexedRows<'a> {
    pub fn open(plan: &'a VectorPlan<'a>) -> Result<Self> {
        let snapshot = plan.snapshot();
        let control = plan.control();
        let mut index = Self { plan, segments: Vec::new(), rows: 0, live_rows: 0 };
        read_footers_ahead(snapshot, plan.segments())?;
        let mut last = None;
        for entry in plan.segments() {
            let known = last.filter(|(file, _)| *file == entry.model).map(|(_, model)| model);
            let segment = open_segment(entry, known, &snapshot.store, control)?;
            plan.search.check_dimension(segment.model.dimension())?;
            last = Some((entry.model, &segment.model));
            index.segments.push(segment);
            index.rows = index.rows.saturating_add(entry.rows);
            index.live_rows += snapshot.fragments.count(entry.ids.clone(), control)?;
        }
        Ok(index)
    }

    pub fn partitions(&self) -> usize {
        self.segments.first().map_or(0, |segment| segment.model.partitions())
    }

    /// How many of the segments a search with no filter walks by their graphs.
    pub fn graphs(&self) -> usize {
        let (sources, count, _) = self.sources(Eligible::Live);
        let searchers = Searcher::by_model(&sources, self.goal(count), self.plan.control());
        searchers.iter().filter(|searcher| searcher.has_graph()).count()
    }

    fn goal(&self, eligible: u64) -> Goal {
        let mut goal = self.plan.goal();
        goal.selectivity = eligible as f32 / self.rows as f32;
        goal
    }

    /// About how long one query takes when `eligible` rows may be returned.
    fn nanos(&self, eligible: u64) -> f32 {
        let mut k = (self.plan.search.request.k as u64).min(eligible) as f32;
        // A search for a few rows within a distance may name any k.
        if self.plan.search.max_distance < f32::INFINITY {
            k = k.min(eligible as f32 / 100.0);
        }
        let code_len = self.segments.first().map_or(0, |segment| segment.model.code_len());
        likely_nanos(code_len, self.rows as f32, eligible as f32, k, self.plan.column.nanos_per_row())
    }

    /// One query's share of the time that an exact search of `eligible` rows takes.
    fn budget(&self, eligible: u64) -> f32 {
        let search = self.plan.search;
        if search.probes.is_some() {
            return f32::INFINITY;
        }
        let queries = search.queries.len();
        let nanos = self.plan.exact_nanos(eligible, eligible < self.live_rows / 2, queries);
        (nanos / EXACT_ADVANTAGE).max(LEAST_BUDGET_NANOS) / queries as f32
    }

    /// Whether the index is likely to find the nearest of `eligible` rows sooner than measuring them all.
    pub fn beats_exact(&self, eligible: u64) -> bool {
        let search = self.plan.search;
        let is_quicker = || {
            let queries = search.queries.len().max(1);
            let exact = self.plan.exact_nanos(eligible, true, queries) / queries as f32;
            self.nanos(eligible) < exact.min(self.budget(eligible))
        };
        !self.segments.is_empty() && eligible > 0 && (search.probes.is_some() || is_quicker())
    }

    /// The fewest eligible rows for which it does.
    pub fn fewest_rows(&self) -> u64 {
        let mut low = 0;
        let mut high = self.live_rows;
        while low < high {
            let middle = low.midpoint(high);
            if self.beats_exact(middle) { high = middle } else { low = middle + 1 }
        }
        low
    }

    /// How many candidates each query can test in the time that selecting all passing rows takes.
    /// `None` if that is too few for any but the widest filter.
    pub fn affordable_tests(&self, filter: &FilterPlan) -> Option<f32> {
        let search = self.plan.search;
        let tests = filter.select_nanos() as f32 / costs::TESTED_CANDIDATE / search.queries.len() as f32;
        (self.beats_exact(self.live_rows) && tests > self.tests_needed(0.5)).then_some(tests)
    }

    fn tests_needed(&self, selectivity: f32) -> f32 {
        CANDIDATES_PER_HIT * self.plan.search.request.k.max(FEWEST_VOTERS) as f32 / selectivity
    }

    /// The segments to search, how many of their rows are eligible, and whether candidates need a
    /// [`row_filter`](Self::row_filter) besides.
    pub fn sources(&self, eligible: Eligible) -> (Vec<SearchedSegment<'a>>, u64, bool) {
        let (rows, count) = match eligible {
            Eligible::Among(rows, count) => (Some(rows), count),
            _ => (None, self.live_rows),
        };
        let source = |&segment: &&'a VectorSegment| SearchedSegment {
            segment,
            mask: rows.and_then(|rows| segment.mask(rows)),
        };
        let sources: Vec<_> = self.segments.iter().map(source).collect();
        let is_filtered = match eligible {
            Eligible::Live => self.live_rows < self.rows,
            Eligible::Tested(..) => true,
            Eligible::Among(..) => sources.iter().any(|source| source.mask.is_none()),
        };
        (sources, count, is_filtered)
    }

    /// Each query's outcome, given its `nearest` among the rows that are not indexed; `None` for a query that
    /// is left to an exact search. `None` for all if testing was given up.
    pub fn search(
        &self,
        eligible: Eligible,
        nearest: &[Nearest],
        reranking: Reranking,
    ) -> Result<Option<Vec<Option<Outcome>>>> {
        let search = self.plan.search;
        let (sources, count, is_filtered) = self.sources(eligible);
        let mut goal = self.goal(count);
        let budget = self.budget(count);
        // The mean cost of a large batch is watched below. A few queries that give up have a whole pass to pay for.
        goal.budget = if search.queries.len() >= 32 { 2.0 * budget } else { budget };
        goal.is_parallel = search.queries.len() < self.plan.snapshot().store.context().threads();
        let searchers = Searcher::by_model(&sources, goal, self.plan.control());
        let together = |mut batch: Vec<VectorQuery>| {
            let mut row_filter = self.row_filter(eligible, batch.len());
            for (number, searcher) in searchers.iter().enumerate() {
                let row_filter = is_filtered.then_some(&mut row_filter as &mut RowFilter);
                let goes_on = if reranking == Reranking::Later && number + 1 == searchers.len() {
                    searcher.shortlist(&mut batch, self.plan, row_filter)?
                } else {
                    searcher.search(&mut batch, self.plan, row_filter)?
                };
                if !goes_on {
                    return Ok(None);
                }
            }
            Ok(Some(Vec::from_iter(batch.into_iter().map(|query| (query.nanos, Outcome::of(query))))))
        };

        let pairs = search.queries.iter().zip(nearest);
        let mut queries: Vec<_> =
            pairs.map(|(vector, nearest)| VectorQuery::new(vector, nearest.clone())).collect();
        let mut outcomes = Vec::with_capacity(queries.len());
        let mut is_in_doubt = queries.len() >= 16 && self.nanos(count) * CLEAR_WIN > budget;
        let mut pilots = (queries.len() / 48).clamp(4, 16);
        let mut spent = 0.0;
        while !queries.is_empty() {
            let rest = queries.split_off(if is_in_doubt { pilots.min(queries.len()) } else { queries.len() });
            let Some(tried) = self.in_batches(queries, count, together)? else { return Ok(None) };
            for (nanos, outcome) in tried {
                spent += nanos + if outcome.is_none() { budget } else { 0.0 };
                outcomes.push(outcome);
            }
            let allowed = budget * outcomes.len() as f32;
            if spent > allowed {
                break;
            }
            is_in_doubt = spent > allowed / 3.0;
            pilots *= 4;
            queries = rest;
        }
        outcomes.resize_with(search.queries.len(), || None);
        Ok(Some(outcomes))
    }

    /// Calls `together` for batches of `queries`, in parallel, and returns its result for each query, if it
    /// has one for all.
    fn in_batches<'q, R: Send>(
        &self,
        queries: Vec<VectorQuery<'q>>,
        eligible: u64,
        together: impl Fn(Vec<VectorQuery<'q>>) -> Result<Option<Vec<R>>> + Sync,
    ) -> Result<Option<Vec<R>>> {
        if queries.len() == 1 {
            return together(queries);
        }
        let context = self.plan.snapshot().store.context();
        let is_short = self.nanos(eligible) * (queries.len() as f32) < costs::PARALLEL_SEARCH / 4.0;
        let threads = if is_short { 1 } else { context.threads() };
        // Alike queries visit the same partitions, so they make the best batches.
        let model = &self.segments[0].model;
        let groups_of =
            |some: &[VectorQuery]| Ok(Vec::from_iter(some.iter().map(|one| model.group_of(one.vector))));
        let groups = context.map(queries.chunks(64), groups_of)?.concat();
        let mut numbered: Vec<_> = queries.into_iter().enumerate().collect();
        numbered.sort_by_cached_key(|&(number, _)| groups[number]);
        let (numbers, mut queries): (Vec<_>, VecDeque<_>) = numbered.into_iter().unzip();
        let batches = std::iter::from_fn(|| {
            let size =
                (!queries.is_empty()).then(|| self.batch_size(queries.len(), numbers.len(), threads))?;
            Some(queries.drain(..size).collect())
        });
        let Some(found) = context.map(batches, together)?.into_iter().collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let mut found: Vec<_> = numbers.into_iter().zip(found.into_iter().flatten()).collect();
        sort::sort_by_key(&mut found, |(number, _)| *number);
        Ok(Some(found.into_iter().map(|(_, found)| found).collect()))
    }

    /// Larger batches share more. They shrink as the queries `left` run out, so that the threads end together.
    fn batch_size(&self, left: usize, all: usize, threads: usize) -> usize {
        let queries = &self.plan.search.queries;
        let k = self.plan.search.request.k;
        let even = if threads == 1 { left } else { (left * 2 / 3).max(all / 16) / threads };
        even.min(BATCH_HITS / k).min(BATCH_VALUES / queries.dimension()).clamp(1, BATCH_QUERIES.min(left))
    }

    /// Tests the candidates of a batch of `queries`.
    pub fn row_filter(
        &self,
        eligible: Eligible,
        queries: usize,
    ) -> impl FnMut(&[u64]) -> Result<Option<Mask>> {
        let snapshot = self.plan.snapshot();
        let control = self.plan.control();
        // For each query, on average.
        let mut tested = 0.0;
        let mut passed = 0.0;
        move |ids| match eligible {
            Eligible::Among(rows, _) => Ok(Some(Mask::from_fn(ids.len(), |at| rows.contains(ids[at])))),
            Eligible::Live => {
                let is_live = |&id| Ok(snapshot.fragments.find(id, control)?.is_some());
                let live = ids.iter().map(is_live).collect::<Result<Vec<_>>>()?;
                Ok(Some(Mask::from_fn(live.len(), |at| live[at])))
            }
            Eligible::Tested(filter, most) => {
                tested += ids.len() as f32 / queries as f32;
                if tested > 2.0 * most {
                    return Ok(None);
                }
                let passing = filter.passing(ids, control)?;
                passed += passing.count() as f32 / queries as f32;
                Ok((self.tests_needed((passed + 0.25) / tested) <= most + tested).then_some(passing))
            }
        }
    }
}
