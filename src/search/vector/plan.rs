//! Checks a search against its table, and decides which rows its index serves and how its filter applies.

use std::fmt::Write;
use std::ops::Range;

use arrow_schema::DataType;

use super::Search;
use super::column::VectorColumn;
use super::indexed::{Eligible, IndexedRows};
use crate::base::{Control, Error, Result};
use crate::bitset::RowSet;
use crate::index::Index;
use crate::index::ivf_pq::{Goal, Shortlist, VectorQuery};
use crate::index::vector::{
    Metric, Nearest, Neighbor, check_type, default_metric, fixed_dimension, vector_type,
};
use crate::search::hits::Hit;
use crate::table::{FilterPlan, IndexEntry, SegmentEntry, Snapshot, plan_filter};

/// A search of the rows in one range of ids.
pub(super) struct VectorPlan<'a> {
    pub search: &'a Search,
    pub metric: Metric,
    pub column: VectorColumn<'a>,
    pub ids: Range<u64>,
    /// The segments within `ids`, or why there are none to use.
    segments: Result<&'a [SegmentEntry], &'static str>,
    /// The rest of `ids`.
    pub uncovered: Vec<Range<u64>>,
}

/// Whether a search measures its candidates, or leaves them to be merged with those of other tasks first.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reranking {
    Now,
    Later,
}

/// What has been found for one query.
pub(super) struct Outcome {
    /// The best rows that have been measured, nearest first.
    pub neighbors: Vec<Neighbor>,
    pub shortlist: Shortlist,
}

impl Outcome {
    /// `None` if the query gave up.
    pub fn of(query: VectorQuery) -> Option<Self> {
        (!query.gave_up).then(|| Self { neighbors: query.nearest.finish(), shortlist: query.shortlist })
    }

    pub fn exact(nearest: Nearest) -> Self {
        Self { neighbors: nearest.finish(), shortlist: Shortlist::default() }
    }
}

/// Those of `rows` whose ids are in `ranges`.
pub(super) fn within(rows: &RowSet, ranges: &[Range<u64>]) -> RowSet {
    RowSet::union(ranges.iter().map(|ids| rows.within(ids.clone())).collect())
}

impl Search {
    fn check_settings(&self) -> Result<()> {
        if !(self.recall > 0.0 && self.recall <= 1.0) {
            return Err(Error::invalid(format!("recall must be above 0 and at most 1, not {}", self.recall)));
        }
        if self.max_distance.is_nan() {
            return Err(Error::invalid("max_distance is NaN"));
        }
        if self.probes == Some(0) || self.refine == Some(0) {
            return Err(Error::invalid("probes and refine must be at least 1"));
        }
        Ok(())
    }

    /// The column's vector index, and the metric that it serves.
    pub(super) fn index(&self) -> Result<Option<(&IndexEntry, Metric)>> {
        Ok(self.request.snapshot.indexes_on(&self.column)?.find_map(|entry| match &entry.index {
            Index::IvfPq(options) => Some((entry, options.metric())),
            _ => None,
        }))
    }

    /// The type of the column's vectors, and whether each row holds several.
    pub(super) fn vectors(&self) -> Result<(DataType, bool)> {
        let field = self.column.resolve(&self.request.snapshot.schema)?.field;
        let inner = vector_type(field.data_type());
        Ok((inner.unwrap_or(field.data_type()).clone(), inner.is_some()))
    }

    pub(super) fn metric_given(&self, index: Option<(&IndexEntry, Metric)>, vectors: &DataType) -> Metric {
        self.metric.or(index.map(|(_, metric)| metric)).unwrap_or(default_metric(vectors))
    }

    /// Fails unless the queries have `dimension` values, as the column's vectors do.
    pub(super) fn check_dimension(&self, dimension: usize) -> Result<()> {
        let column = &self.column;
        let found = self.queries.dimension();
        if found != dimension {
            let unit = if self.queries.is_unpacked { "bits" } else { "values" };
            return Err(Error::invalid(format!(
                "the query has {found} {unit}, but vectors in {column} have {dimension}"
            )));
        }
        Ok(())
    }
}

impl<'a> VectorPlan<'a> {
    /// A search of all the table's rows.
    pub fn whole(search: &'a Search) -> Result<Self> {
        Self::new(search, 0..search.request.snapshot.next_row_id)
    }

    pub fn new(search: &'a Search, ids: Range<u64>) -> Result<Self> {
        let snapshot = &*search.request.snapshot;
        let control = &search.request.control;
        let (vectors, _) = search.vectors()?;
        let index = search.index()?;
        let metric = search.metric_given(index, &vectors);
        check_type(&vectors, metric).map_err(|error| error.at(&search.column))?;
        fixed_dimension(&vectors, metric).map_or(Ok(()), |dimension| search.check_dimension(dimension))?;
        search.check_settings()?;
        search.queries.check(metric)?;
        let entry = match index {
            None => Err("the column has no vector index"),
            Some((_, indexed)) if indexed != metric => Err("the index is for another metric"),
            Some(_) if search.recall == 1.0 => Err("the recall is 1"),
            Some((entry, _)) if entry.segments.is_empty() => Err("the index has too few rows to train on"),
            Some((entry, _)) => Ok(entry),
        };
        let segments_of = |entry: &'a IndexEntry| {
            let rest =
                &entry.segments[entry.segments.partition_point(|segment| segment.ids.start < ids.start)..];
            &rest[..rest.partition_point(|segment| segment.ids.end <= ids.end)]
        };
        Ok(Self {
            search,
            metric,
            column: VectorColumn::new(snapshot, &search.column, &search.queries, metric, control)?,
            segments: entry.map(segments_of),
            uncovered: entry.map_or_else(|_| vec![ids.clone()], |entry| entry.uncovered(ids.clone())),
            ids,
        })
    }

    pub fn snapshot(&self) -> &'a Snapshot {
        &self.search.request.snapshot
    }

    pub fn control(&self) -> &'a Control {
        &self.search.request.control
    }

    pub fn segments(&self) -> &'a [SegmentEntry] {
        self.segments.unwrap_or_default()
    }

    /// The ids of its segments.
    pub fn covered(&self) -> Vec<Range<u64>> {
        self.segments().iter().map(|segment| segment.ids.clone()).collect()
    }

    pub fn goal(&self) -> Goal {
        let mut goal = Goal::new(self.metric, self.search.request.k, self.search.recall);
        goal.probes = self.search.probes;
        goal.refine = self.search.refine;
        goal
    }

    pub fn no_hits(&self) -> Nearest {
        Nearest::new(self.search.request.k, self.metric.greatest_score(self.search.max_distance))
    }

    pub fn plan_filter(&self, ids: Range<u64>) -> Result<Option<FilterPlan>> {
        self.search
            .request
            .prefilter()
            .map(|filter| plan_filter(self.snapshot(), filter, ids, self.control()))
            .transpose()
    }

    pub fn select(&self, filter: &FilterPlan) -> Result<RowSet> {
        let _timer = self.control().phase("filter");
        filter.select(self.control())
    }

    /// Each query's nearest rows, nearest first.
    pub fn neighbors(&self) -> Result<Vec<Vec<Neighbor>>> {
        Ok(self.run(Reranking::Now)?.into_iter().map(|outcome| outcome.neighbors).collect())
    }

    pub fn all_hits(&self) -> Result<Vec<Vec<Hit>>> {
        Ok(self.hits(self.neighbors()?))
    }

    pub fn run(&self, reranking: Reranking) -> Result<Vec<Outcome>> {
        if self.search.queries.is_multi() {
            return self.run_multivectors();
        }
        let queries = &self.search.queries.values;
        let exactly = |nearest: Vec<Nearest>| Ok(nearest.into_iter().map(Outcome::exact).collect());
        let filter = self.plan_filter(self.ids.clone())?;
        if self.search.request.k == 0 || queries.is_empty() {
            return exactly(self.exact_in(&[], queries)?);
        }
        let index = IndexedRows::open(self)?;
        let covered = self.covered();
        let Some(filter) = filter else {
            if !index.beats_exact(index.live_rows) {
                return exactly(self.exact_in(std::slice::from_ref(&self.ids), queries)?);
            }
            let nearest = self.exact_in(&self.uncovered, queries)?;
            let found = index.search(Eligible::Live, &nearest, reranking)?.unwrap_or_default();
            return self.fall_back(found, nearest, |queries| self.exact_in(&covered, queries));
        };
        if let Some(tests) = index.affordable_tests(&filter) {
            let mut passing = Vec::new();
            for ids in &self.uncovered {
                passing
                    .extend(self.plan_filter(ids.clone())?.map(|filter| self.select(&filter)).transpose()?);
            }
            let nearest = self.exact_among(&RowSet::union(passing), queries)?;
            if let Some(found) = index.search(Eligible::Tested(&filter, tests), &nearest, reranking)? {
                let exact =
                    |queries: &[f32]| self.exact_among(&within(&self.select(&filter)?, &covered), queries);
                return self.fall_back(found, nearest, exact);
            }
            tracing::debug!("too few candidates pass the filter, so its rows are selected first");
        }
        let passing = self.select(&filter)?;
        let uncovered = within(&passing, &self.uncovered);
        let indexed = passing.len() - uncovered.len();
        if !index.beats_exact(indexed) {
            return exactly(self.exact_among(&passing, queries)?);
        }
        let nearest = self.exact_among(&uncovered, queries)?;
        let found =
            index.search(Eligible::Among(&passing, indexed), &nearest, reranking)?.unwrap_or_default();
        self.fall_back(found, nearest, |queries| self.exact_among(&within(&passing, &covered), queries))
    }

    /// Fills in the queries that gave up on the index, by one `exact` search of the indexed rows for them all.
    /// `unindexed` has each query's nearest among the other rows.
    fn fall_back(
        &self,
        found: Vec<Option<Outcome>>,
        unindexed: Vec<Nearest>,
        exact: impl FnOnce(&[f32]) -> Result<Vec<Nearest>>,
    ) -> Result<Vec<Outcome>> {
        let left = self.search.queries.iter().zip(&found).filter(|(_, found)| found.is_none());
        let left: Vec<_> = left.map(|(query, _)| query).collect();
        let mut exact = if left.is_empty() {
            Vec::new().into_iter()
        } else {
            tracing::debug!(queries = left.len(), "the vector index is slower here, so the search is exact");
            exact(&left.concat())?.into_iter()
        };
        let outcome = |(found, mut nearest): (Option<Outcome>, Nearest)| {
            found.unwrap_or_else(|| {
                exact.next().into_iter().for_each(|indexed| nearest.absorb(indexed));
                Outcome::exact(nearest)
            })
        };
        Ok(found.into_iter().zip(unindexed).map(outcome).collect())
    }

    /// `neighbors` with the distances that are shown.
    pub fn hits(&self, neighbors: Vec<Vec<Neighbor>>) -> Vec<Vec<Hit>> {
        let hit = |Neighbor { id, score }| Hit { id, score: self.metric.distance(score) };
        neighbors.into_iter().map(|neighbors| neighbors.into_iter().map(hit).collect()).collect()
    }

    /// The plan as lines of text.
    pub fn explain(&self) -> Result<String> {
        let (Search { column, queries, recall, .. }, snapshot) = (self.search, self.snapshot());
        let mut text = String::new();
        let mut line = |line: std::fmt::Arguments| writeln!(text, "{line}").expect("a string has room");
        let version = snapshot.version;
        let k = self.search.request.k;
        let metric = self.metric;
        let count = queries.len();
        let noun = if count == 1 { "query" } else { "queries" };
        line(format_args!(
            "search {column} in version {version}: the {k} nearest by {metric}, for {count} {noun}"
        ));
        let index = IndexedRows::open(self)?;
        let filter = self.plan_filter(self.ids.clone())?;
        let rows = snapshot.fragments.count(self.ids.clone(), self.control())?;
        let uses_index = if queries.is_multi() {
            self.suits_multivector_index(index.live_rows)
        } else {
            index.beats_exact(index.live_rows)
        };
        if uses_index {
            let indexed = index.live_rows;
            let segments = self.segments().len();
            let partitions = index.partitions();
            line(format_args!(
                "ivf_pq: {indexed} rows in {segments} segments, {partitions} partitions, recall {recall}"
            ));
            if let graphs @ 1.. = index.graphs() {
                line(format_args!("graph: in {graphs} segments, for the queries and filters that it suits"));
            }
            if rows > indexed {
                line(format_args!("exact: {} rows that are not indexed yet", rows - indexed));
            }
        } else {
            line(format_args!(
                "exact: {rows} rows, as {}",
                self.segments.err().unwrap_or("the index would be slower")
            ));
        }
        if let Some(filter) = filter {
            if uses_index && !queries.is_multi() && index.affordable_tests(&filter).is_some() {
                line(format_args!("prefilter: test candidates as they come, unless too few of them pass"));
            }
            if uses_index && !queries.is_multi() {
                let fewest = index.fewest_rows();
                line(format_args!("prefilter: exact search if under {fewest} rows pass, else a masked scan"));
            }
            line(format_args!("{}", filter.to_string().trim_end()));
        }
        Ok(text)
    }
}
