//! Searches multivectors through an index of all their vectors.
//!
//! Each vector of the query finds the indexed vectors that are nearest to it. A row's distance is estimated from those,
//! and where it has none among them, from the last that was found (Lee et al., "Rethinking the Role of Token Retrieval
//! in Multi-Vector Retrieval", 2023). Rows are then measured in that order for as long as good ones keep turning up
//! late, by the vote that stops a walk. An order that runs out is made again from more vectors.

use super::indexed::{Eligible, IndexedRows};
use super::plan::{Outcome, VectorPlan, within};
use crate::base::Result;
use crate::bitset::RowSet;
use crate::index::hits::Best;
use crate::index::ivf_pq::{Goal, Limit, RowFilter, Searcher, VectorQuery, Votes, next_end};
use crate::index::vector::{Nearest, Neighbor};

/// The fewest of the best rows that vote. Each costs far more to find than in a walk.
const FEWEST_VOTERS: usize = 20;
/// How many vectors are found at first, for each of the query's and each voter.
const FIRST_DEPTH: usize = 8;
/// What the walks are asked for. They need not find all, as the vote sees what their misses do to the order.
const WALK_RECALL: f32 = 0.7;
/// A round multiplies the rows measured, or the vectors found, by at most this.
const GROWTH: usize = 4;

impl VectorPlan<'_> {
    fn voters(&self) -> usize {
        self.search.request.k.max(FEWEST_VOTERS)
    }

    /// Whether an order is likely to spare measuring most of this many rows.
    pub fn suits_multivector_index(&self, eligible: u64) -> bool {
        eligible / 32 > self.voters() as u64
    }

    pub fn run_multivectors(&self) -> Result<Vec<Outcome>> {
        let passing = self.plan_filter(self.ids.clone())?.map(|filter| self.select(&filter)).transpose()?;
        let exact_in = |ranges: &[std::ops::Range<u64>], query| {
            let found = match &passing {
                Some(rows) => self.exact_among(&within(rows, ranges), query),
                None => self.exact_in(ranges, query),
            };
            found.map(|mut found| found.remove(0))
        };
        let index = IndexedRows::open(self)?;
        let covered = self.covered();
        let eligible = passing
            .as_ref()
            .map_or(Eligible::Live, |rows| Eligible::Among(rows, within(rows, &covered).len()));
        let outcome = |query| {
            let mut nearest = exact_in(&self.uncovered, query)?;
            match self.measure_in_order(&index, eligible, query)? {
                Some(found) => nearest.extend(found),
                None => nearest.absorb(exact_in(&covered, query)?),
            }
            Ok(Outcome::exact(nearest))
        };
        self.snapshot().store.context().map(self.search.queries.iter(), outcome)
    }

    /// The best indexed rows. `None` if measuring all would be as quick.
    fn measure_in_order(
        &self,
        index: &IndexedRows,
        eligible: Eligible,
        query: &[f32],
    ) -> Result<Option<Vec<Neighbor>>> {
        let (sources, count, is_filtered) = index.sources(eligible);
        if !self.suits_multivector_index(count) {
            return Ok(None);
        }
        let voters = self.voters();
        // No build has measured how the vote relates to the misses, so it is taken as it is.
        let limit = (1.0 - self.search.recall).min(Limit::MOST);
        let mut best = Vec::<Neighbor>::new();
        let mut measured = foldhash::HashSet::default();
        let mut depth = FIRST_DEPTH * voters;
        let mut end = 4 * voters;
        while depth as u64 <= count {
            let mut goal = Goal::new(self.metric, depth, WALK_RECALL);
            goal.selectivity = count as f32 / index.rows as f32;
            goal.probes = self.search.probes;
            let searchers = Searcher::by_model(&sources, goal, self.control());
            let Some(order) = self.order(index, (eligible, is_filtered), &searchers, query, depth)? else {
                break;
            };
            let places: foldhash::HashMap<_, _> =
                order.iter().enumerate().map(|(place, &id)| (id, place)).collect();
            while end <= order.len() {
                let mut ids: Vec<_> =
                    order[..end].iter().copied().filter(|&id| measured.insert(id)).collect();
                ids.sort_unstable();
                let start = Nearest::new(voters, best.get(voters - 1).map_or(f64::MAX, |last| last.score));
                best.extend(self.exact_from(&start, &RowSet::from_sorted(ids), query)?.remove(0).finish());
                best = Best::Lowest.top(best, voters);
                let place = |row: &Neighbor| places.get(&row.id).map_or(end, |&place| place.min(end)) as f32;
                let next = next_end(Votes::of(best.iter().map(place)).position(), end as f32, limit) as usize;
                let most = self
                    .search
                    .refine
                    .map_or(usize::MAX, |factor| factor.saturating_mul(self.search.request.k));
                if next <= end || end >= most {
                    return Ok(Some(best));
                }
                end = next.min(GROWTH * end);
                if end as u64 > count / 2 {
                    return Ok(None);
                }
            }
            depth *= GROWTH;
        }
        Ok(None)
    }

    /// The rows of the `depth` vectors that are nearest to each of the query's, the most promising first.
    /// `None` if the query lies too far out for the index.
    fn order(
        &self,
        index: &IndexedRows,
        (eligible, is_filtered): (Eligible, bool),
        searchers: &[Searcher],
        query: &[f32],
        depth: usize,
    ) -> Result<Option<Vec<u64>>> {
        let context = self.snapshot().store.context();
        let dimension = self.search.queries.dimension();
        let walk = |vectors: &[f32]| {
            let mut found = vec![Some(Vec::new()); vectors.len() / dimension];
            let mut row_filter = index.row_filter(eligible, found.len());
            for searcher in searchers {
                let start = |vector| VectorQuery::new(vector, Nearest::new(depth, f64::MAX));
                let mut batch: Vec<_> = vectors.chunks_exact(dimension).map(start).collect();
                searcher.walk(&mut batch, true, is_filtered.then_some(&mut row_filter as &mut RowFilter))?;
                for (found, query) in found.iter_mut().zip(batch) {
                    found.take_if(|_| query.gave_up);
                    found.iter_mut().for_each(|found| found.extend(query.shortlist.estimates()));
                }
            }
            found.iter_mut().flatten().for_each(|found| Best::Lowest.select(found, depth));
            Ok(found)
        };
        let share = (query.len() / dimension).div_ceil(context.threads()).min(64) * dimension;
        // For each row, how far it is estimated to lie within one that has none of the vectors found: in all, and by
        // the last of the query's vectors to find it, whose number comes between.
        let mut gains = foldhash::HashMap::<u64, (f64, usize, f64)>::default();
        for (number, found) in context.map(query.chunks(share), walk)?.into_iter().flatten().enumerate() {
            let Some(found) = found else { return Ok(None) };
            let last = found.iter().map(|vector| vector.score).fold(f64::MIN, f64::max);
            for Neighbor { id, score } in found {
                let (sum, by, gain) = gains.entry(id).or_insert((0.0, number, 0.0));
                if std::mem::replace(by, number) != number {
                    *gain = 0.0;
                }
                *sum += (last - score - *gain).max(0.0);
                *gain = gain.max(last - score);
            }
        }
        let long_rows: Vec<_> = searchers.iter().flat_map(Searcher::long_rows).collect();
        let eligible_rows = index.row_filter(eligible, 1)(&long_rows)?;
        gains.extend(
            eligible_rows.iter().flat_map(|rows| rows.ones()).map(|at| (long_rows[at], (f64::MAX, 0, 0.0))),
        );
        let rows = gains.into_iter().map(|(id, (score, ..))| Neighbor { id, score }).collect();
        Ok(Some(Best::Highest.top(rows, usize::MAX).into_iter().map(|row| row.id).collect()))
    }
}
