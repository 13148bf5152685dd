//! A search of the segments that share a model: a walk, the re-ranking of what it finds, and a second walk
//! if that shows the first to have ruled out too much.

use super::calibration::{Calibration, DEPTHS, QueryFamily};
use super::candidate::{Margins, Shortlist, retain};
use super::graph::GraphSearch;
use super::model::Model;
use super::probe::{Probe, Until};
use super::rerank::{StoredVectors, measure, rerank};
use super::scan::SearchedSegment;
use super::stopping::FEWEST_VOTERS;
use crate::base::{Control, Result};
use crate::bitset::Mask;
use crate::index::vector::{Metric, Nearest};
use crate::runtime::costs;

pub(crate) const DEFAULT_RECALL: f32 = 0.95;

/// Says which of some rows are eligible, or gives up.
pub(crate) type RowFilter<'a> = dyn FnMut(&[u64]) -> Result<Option<Mask>> + 'a;

/// What a search is to find, and what it may spend.
#[derive(Clone, Copy)]
pub(crate) struct Goal {
    pub metric: Metric,
    pub k: usize,
    /// The shares of the neighbours that may be left in unscanned partitions, and be ruled out by their codes.
    pub(super) walk_misses: f32,
    pub(super) code_misses: f32,
    pub(super) margins: Margins,
    pub probes: Option<usize>,
    pub refine: Option<usize>,
    /// About what share of the rows is eligible.
    pub selectivity: f32,
    /// The nanoseconds that a query may take before an exact search would have been quicker.
    pub budget: f32,
    /// Whether long rounds may use other threads.
    pub is_parallel: bool,
}

impl Goal {
    pub fn new(metric: Metric, k: usize, recall: f32) -> Self {
        // Any split keeps the promise. Re-ranking is more of the cost as k grows, so it gets more of the misses.
        let of_codes = 0.1 * (k as f32).log10().clamp(1.0, 4.0);
        let code_misses = (1.0 - recall) * of_codes;
        Self {
            metric,
            k,
            walk_misses: 1.0 - recall - code_misses,
            code_misses,
            margins: Margins::losing(code_misses),
            probes: None,
            refine: None,
            selectivity: 1.0,
            budget: f32::INFINITY,
            is_parallel: false,
        }
    }
}

/// One query, and what is known of its nearest rows.
pub(crate) struct VectorQuery<'q> {
    pub vector: &'q [f32],
    /// The rows that have been measured exactly.
    pub nearest: Nearest,
    /// The rows from the index that have not.
    pub shortlist: Shortlist,
    /// The work that it has cost.
    pub nanos: f32,
    /// Whether it is left to an exact search.
    pub gave_up: bool,
}

impl<'q> VectorQuery<'q> {
    pub fn new(vector: &'q [f32], nearest: Nearest) -> Self {
        Self { vector, nearest, shortlist: Shortlist::default(), nanos: 0.0, gave_up: false }
    }
}

pub(crate) struct Searcher<'a> {
    pub(super) model: &'a Model,
    pub(super) sources: &'a [SearchedSegment<'a>],
    pub(super) goal: Goal,
    pub(super) calibration: &'a Calibration,
    /// Only the rows of every this many-th group are eligible.
    pub(super) group_stride: usize,
    pub(super) control: &'a Control,
    pub(super) rows: f32,
    /// The mean rows in a partition.
    pub(super) step: f32,
    /// Voters count as lying at least this far along. Copies of one row are found together, so a few
    /// partitions can fill all the votes by luck.
    pub(super) least_position: f32,
    /// The geometric mean of the rows' squared distances to their centroids.
    pub(super) usual_residual: f32,
    graph: Option<GraphSearch<'a>>,
}

impl<'a> Searcher<'a> {
    /// The `sources` share one model.
    pub fn new(sources: &'a [SearchedSegment<'a>], goal: Goal, control: &'a Control) -> Self {
        let model = &*sources[0].segment.model;
        let rows: f32 = sources.iter().map(|source| source.segment.len as f32).sum();
        let partitions = model.partitions() as f32;
        let step = (rows / partitions).max(1.0);
        let least_position = step * (partitions.sqrt() / 8.0).min(4.0);
        let calibration = &model.calibration;
        let log_residuals: f64 =
            sources.iter().map(|source| source.segment.mean_log_residual * source.segment.len as f64).sum();
        Self {
            model,
            sources,
            goal,
            calibration,
            group_stride: 1,
            graph: None,
            control,
            rows,
            step,
            least_position,
            usual_residual: (log_residuals as f32 / rows.max(1.0)).exp(),
        }
    }

    /// One for each of `sources` whose graph serves the goal, and one for each run of others that share a model, as those
    /// are walked as one.
    pub fn by_model(sources: &'a [SearchedSegment<'a>], goal: Goal, control: &'a Control) -> Vec<Self> {
        let is_plain = |source: &SearchedSegment| GraphSearch::plan(source, goal, control).is_none();
        let runs =
            sources.chunk_by(|a, b| a.segment.model.id == b.segment.model.id && is_plain(a) && is_plain(b));
        runs.map(|sources| Self {
            graph: GraphSearch::plan(&sources[0], goal, control),
            ..Self::new(sources, goal, control)
        })
        .collect()
    }

    /// Whether it tries a graph before the partitions.
    pub fn has_graph(&self) -> bool {
        self.graph.is_some()
    }

    /// For the walks that calibrate. The best row may be the query itself.
    pub(super) fn for_family(
        sources: &'a [SearchedSegment<'a>],
        family: QueryFamily,
        control: &'a Control,
    ) -> Self {
        let group_stride = family.group_stride();
        let mut goal = Goal::new(sources[0].segment.model.metric(), DEPTHS[0] + 1, DEFAULT_RECALL);
        goal.selectivity = (group_stride as f32).recip();
        Self { group_stride, ..Self::new(sources, goal, control) }
    }

    /// Gives each query of `batch` its shortlist. False if `row_filter` gave up.
    pub fn shortlist(
        &self,
        batch: &mut [VectorQuery],
        stored: &dyn StoredVectors,
        mut row_filter: Option<&mut RowFilter>,
    ) -> Result<bool> {
        Ok(self.measure_long_rows(batch, stored, row_filter.as_deref_mut())?
            && self.walk(batch, true, row_filter)?)
    }

    /// Adds the nearest rows to each query of `batch`. False if `row_filter` gave up.
    pub fn search(
        &self,
        batch: &mut [VectorQuery],
        stored: &dyn StoredVectors,
        mut row_filter: Option<&mut RowFilter>,
    ) -> Result<bool> {
        if !self.shortlist(batch, stored, row_filter.as_deref_mut())? {
            return Ok(false);
        }
        rerank(batch, &self.goal, stored, self.control)?;
        if self.goal.refine.is_some() {
            return Ok(true);
        }
        if !self.walk(batch, false, row_filter)? {
            return Ok(false);
        }
        rerank(batch, &self.goal, stored, self.control).map(|()| true)
    }

    /// A first walk prunes by a guess at the k-th distance. Where exact distances do not bear that out, a
    /// second one prunes only by them.
    pub fn walk(
        &self,
        batch: &mut [VectorQuery],
        is_first: bool,
        mut row_filter: Option<&mut RowFilter>,
    ) -> Result<bool> {
        let mut is_served = Vec::new();
        if let Some(graph) = self.graph.as_ref().filter(|_| is_first) {
            let _timer = self.control.phase("index");
            let Some(served) = graph.run(batch, row_filter.as_deref_mut())? else { return Ok(false) };
            is_served = served;
        }
        let mut probes = Vec::new();
        let mut walkers = Vec::new();
        for (at, query) in batch.iter_mut().enumerate() {
            if query.gave_up || is_served.get(at) == Some(&true) {
                continue;
            }
            let ceiling = query.nearest.tighten().1;
            if is_first || ceiling > query.shortlist.guess {
                probes.push(Probe::new(self, query.vector, ceiling, is_first, query.nanos));
                walkers.push(query);
            }
        }
        if probes.is_empty() {
            return Ok(true);
        }
        let _timer = self.control.phase("index");
        let until = match self.goal.probes {
            Some(count) => Until::Partitions(count),
            None => Until::Vote(self.calibration.limit(&self.goal, self.step)),
        };
        if !Probe::walk(&mut probes, until, row_filter)? {
            return Ok(false);
        }
        for (query, probe) in walkers.into_iter().zip(probes) {
            query.nanos = probe.nanos;
            query.gave_up = probe.gave_up;
            query.shortlist = if probe.gave_up { Shortlist::default() } else { probe.finish() };
            if !is_first {
                let known: foldhash::HashSet<_> =
                    query.nearest.tighten().0.iter().map(|hit| hit.id).collect();
                retain(&mut query.shortlist.candidates, |candidate| !known.contains(&candidate.id));
            }
        }
        Ok(true)
    }

    /// The ids of the rows that are in no list, which no walk finds.
    pub fn long_rows(&self) -> impl Iterator<Item = u64> {
        self.sources.iter().flat_map(|source| source.segment.long_rows(source.mask.as_ref()))
    }

    fn measure_long_rows(
        &self,
        batch: &mut [VectorQuery],
        stored: &dyn StoredVectors,
        row_filter: Option<&mut RowFilter>,
    ) -> Result<bool> {
        let mut ids: Vec<_> = self.long_rows().collect();
        if ids.is_empty() {
            return Ok(true);
        }
        if let Some(row_filter) = row_filter {
            let Some(passing) = row_filter(&ids)? else { return Ok(false) };
            ids = passing.ones().map(|at| ids[at]).collect();
        }
        for query in batch {
            query.gave_up |= ids.len() as f32 * stored.nanos_per_row() > self.goal.budget;
            if !query.gave_up {
                measure(std::slice::from_mut(query), ids.iter().map(|&id| (id, 0)).collect(), stored)?;
            }
        }
        Ok(true)
    }
}

/// A guess, before it starts, at a whole search for `k` of `eligible` among `rows`.
pub(crate) fn likely_nanos(
    code_len: usize,
    rows: f32,
    eligible: f32,
    k: f32,
    nanos_per_read_row: f32,
) -> f32 {
    let scanned = rows * (k.max(FEWEST_VOTERS as f32 / 4.0) / eligible.max(1.0)).min(1.0).powf(0.4);
    scanned * costs::coded_row(code_len, eligible / rows) + 1.5 * k * nanos_per_read_row
}
