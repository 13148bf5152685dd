//! Nearest-neighbour search: the builder that users call.

mod column;
mod exact;
pub(super) mod indexed;
mod measure;
mod multivector;
mod plan;
mod queries;
mod rerank;
mod tasks;

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float32Array, RecordBatch, UInt32Array};

pub use self::measure::MeasureRecall;
use self::plan::VectorPlan;
pub use self::queries::Queries;
pub(super) use self::tasks::run_task;
use super::hits::Hit;
use super::ranking::Ranking;
use super::request::{Request, request_methods};
use super::runner::{Halt, HitLists, Runner};
use super::task::{Round, SearchTask, TaskOutput};
use crate::base::{ColumnPath, Result};
use crate::index::ivf_pq::DEFAULT_RECALL;
use crate::index::vector::Metric;
use crate::table::Table;

impl Table {
    /// Starts a search for the rows whose vectors in `column` are nearest to `query`.
    ///
    /// Without a vector index on the column, the search is exact. If each row holds a list of vectors, so does the
    /// query, and their distance is the sum over the query's vectors of the least distance to one of the row's.
    ///
    /// ```
    /// # fn example(table: &pilum::Table) -> pilum::Result<()> {
    /// use pilum::col;
    ///
    /// let nearest = table.search("embedding", [0.1, 0.7, 0.2]).k(5).filter(col("speed").gt(30)).run()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn search(&self, column: impl Into<ColumnPath>, query: impl Into<Queries>) -> Search {
        Search {
            request: Request::new(self),
            column: column.into(),
            queries: query.into(),
            metric: None,
            recall: DEFAULT_RECALL,
            max_distance: f32::INFINITY,
            probes: None,
            refine: None,
        }
    }
}

/// A vector search, made by [`Table::search`].
#[derive(Debug, Clone)]
#[must_use = "a search does nothing until it is run"]
pub struct Search {
    pub(super) request: Request,
    column: ColumnPath,
    queries: Queries,
    metric: Option<Metric>,
    recall: f32,
    max_distance: f32,
    probes: Option<usize>,
    refine: Option<usize>,
}

impl Search {
    request_methods!();

    /// The mean share of the true nearest rows to find, above 0. The default is 0.95; 1 is exact.
    pub fn recall(self, recall: f32) -> Self {
        Self { recall, ..self }
    }

    /// The default is the index's metric, else L2, or Hamming for binary values. Any other than the index's is searched exactly.
    pub fn metric(self, metric: Metric) -> Self {
        Self { metric: Some(metric), ..self }
    }

    /// Leaves out rows whose `_distance` is greater than this.
    pub fn max_distance(self, max_distance: f32) -> Self {
        Self { max_distance, ..self }
    }

    /// For experts: scans this many partitions whatever the recall, or more if they hold under k rows.
    pub fn probes(self, probes: usize) -> Self {
        Self { probes: Some(probes), ..self }
    }

    /// For experts: re-ranks at most `factor` times k candidates, whatever the recall.
    pub fn refine(self, factor: usize) -> Self {
        Self { refine: Some(factor), ..self }
    }

    /// The nearest rows, nearest first, with `_distance`. A matrix of queries adds `_query`, and
    /// each query's rows follow those of the one before.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::Error::InvalidInput) if the column holds no vectors, or a query has another
    /// dimension or no defined distance.
    pub fn run(&self) -> Result<RecordBatch> {
        self.run_here()
    }

    /// The plan, as text.
    pub fn explain(&self) -> Result<String> {
        Ok(self.explain_hits()? + &self.explain_output()?)
    }

    fn explain_output(&self) -> Result<String> {
        self.request.explain_output(&self.prepared()?.added(&[]))
    }

    /// The same search with its queries in the form in which they meet the column.
    fn prepared(&self) -> Result<Cow<'_, Self>> {
        let (vectors, is_multi) = self.vectors()?;
        let queries = self.queries.prepared(self.metric_given(self.index()?, &vectors), is_multi)?;
        Ok(queries.map_or(Cow::Borrowed(self), |queries| Cow::Owned(self.with_queries(queries))))
    }

    pub(super) fn query_count(&self) -> Result<usize> {
        let search = self.prepared()?;
        VectorPlan::whole(&search).map(|_| search.queries.len())
    }

    /// Whether it is sure to find the true nearest rows.
    pub(super) fn is_exact(&self) -> Result<bool> {
        Ok(VectorPlan::whole(&*self.prepared()?)?.segments().is_empty())
    }

    /// The same search for one of the [`query_count`](Self::query_count) alone.
    pub(super) fn for_query(&self, query: usize) -> Result<Self> {
        let queries = &self.prepared()?.queries;
        Ok(self.with_queries(queries.with(&[queries.get(query)])))
    }

    pub(super) fn first_round(&self) -> Result<Vec<SearchTask>> {
        tasks::first_round(&*self.prepared()?)
    }

    /// There are always two rounds.
    pub(super) fn merge_hits(&self, outputs: &[TaskOutput]) -> Result<Round<HitLists>> {
        tasks::merge(&*self.prepared()?, outputs)
    }

    /// Each query's hits, nearest first, before any postfilter.
    pub(super) fn hits(&self) -> Result<HitLists> {
        VectorPlan::whole(&*self.prepared()?)?.all_hits()
    }

    /// The lines of the plan that lead to the hits.
    pub(super) fn explain_hits(&self) -> Result<String> {
        VectorPlan::whole(&*self.prepared()?)?.explain()
    }

    /// The same search for other queries.
    fn with_queries(&self, queries: Queries) -> Self {
        Self { request: self.request.clone(), column: self.column.clone(), queries, ..*self }
    }

    fn rows(&self, runner: &mut Runner) -> Result<RecordBatch, Halt> {
        let search = self.prepared()?;
        let mut hits = if matches!(runner, Runner::Here) && self.request.is_plain() {
            VectorPlan::whole(&search)?.all_hits()?
        } else {
            Ranking::from(Self::clone(&search)).page(runner)?
        };
        hits.iter_mut().try_for_each(|hits| self.request.postfilter(hits))?;
        let ids: Vec<_> = hits.iter().flatten().map(|hit| hit.id).collect();
        Ok(self.request.fetch(&ids, &search.added(&hits))?)
    }

    /// The columns that the search adds for `hits`.
    fn added(&self, hits: &[Vec<Hit>]) -> Vec<(&'static str, ArrayRef)> {
        let distances: Vec<_> = hits.iter().flatten().map(|hit| hit.score).collect();
        let mut added = vec![("_distance", Arc::new(Float32Array::from(distances)) as ArrayRef)];
        if self.queries.is_matrix {
            let numbers = (0..).zip(hits).flat_map(|(number, hits)| std::iter::repeat_n(number, hits.len()));
            added.push(("_query", Arc::new(UInt32Array::from(numbers.collect::<Vec<u32>>()))));
        }
        added
    }
}
