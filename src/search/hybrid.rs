//! Hybrid search: the rankings of vector and text searches, fused by reciprocal rank.
//!
//! Cormack, Clarke and Büttcher, "Reciprocal rank fusion outperforms Condorcet and individual rank learning
//! methods", SIGIR 2009.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float32Array, RecordBatch};

use super::hits::{Best, Hit};
use super::paging::Paging;
use super::ranking::Ranking;
use super::request::{Request, request_methods};
use super::runner::{Halt, Runner};
use crate::base::{Error, Result};
use crate::table::Table;

/// Added to every rank, so that one first place does not outweigh doing well in several rankings.
const RANK_OFFSET: f64 = 60.0;
/// By default each ranking is this long, or twice a page if that is more.
const LEAST_CANDIDATES: usize = 50;

impl Table {
    /// Starts a search that fuses two rankings, each a vector search with one query or a text search.
    /// [`also`](HybridSearch::also) adds more.
    ///
    /// Each keeps its own settings, such as a recall, a greatest distance, a mode or a filter. All run on this table,
    /// and it is the hybrid search that has the k, the offset, the groups, the columns and the control.
    pub fn search_hybrid(&self, first: impl Into<Ranking>, second: impl Into<Ranking>) -> HybridSearch {
        let rankings = vec![(first.into(), 1.0), (second.into(), 1.0)];
        HybridSearch { request: Request::new(self), rankings, candidates: None }
    }
}

/// A search by several rankings at once, made by [`Table::search_hybrid`].
#[derive(Debug, Clone)]
#[must_use = "a search does nothing until it is run"]
pub struct HybridSearch {
    request: Request,
    /// Each with its weight.
    rankings: Vec<(Ranking, f32)>,
    candidates: Option<usize>,
}

/// For each ranking, the scores of the rows that it has found.
type OwnScores = Vec<foldhash::HashMap<u64, f32>>;

fn check_one_query(count: usize) -> Result<()> {
    if count != 1 {
        return Err(Error::invalid(format!("a hybrid search takes one query vector, not {count}")));
    }
    Ok(())
}

impl HybridSearch {
    request_methods!();

    /// How much the first two rankings count. The default is 1 for both.
    pub fn weights(mut self, first: f32, second: f32) -> Self {
        (self.rankings[0].1, self.rankings[1].1) = (first, second);
        self
    }

    /// Fuses one more ranking, which counts by `weight`.
    pub fn also(mut self, ranking: impl Into<Ranking>, weight: f32) -> Self {
        self.rankings.push((ranking.into(), weight));
        self
    }

    /// How many rows each ranking holds, if more than k. The default is twice k, and at least 50.
    /// Pages past that many rows come from deeper rankings.
    pub fn candidates(self, candidates: usize) -> Self {
        Self { candidates: Some(candidates), ..self }
    }

    /// The best rows, best first. `_score` is the sum of weight / (60 + rank) over the rankings.
    /// `_distance` and `_text_score` are those of the first search of each kind, or null where its ranking lacks the
    /// row. Those of later searches are `_distance_2`, `_text_score_2` and so on.
    pub fn run(&self) -> Result<RecordBatch> {
        self.run_here()
    }

    /// The plan, as text.
    pub fn explain(&self) -> Result<String> {
        let heading = format!(
            "hybrid search: top {} by reciprocal rank, weights {}",
            self.request.k,
            self.weights_text()
        );
        let rankings =
            self.searches(self.first_depth())?.iter().map(Ranking::explain).collect::<Result<String>>()?;
        Ok(format!("{heading}\n{rankings}{}", self.explain_output()?))
    }

    fn weights_text(&self) -> String {
        self.rankings.iter().map(|(_, weight)| weight.to_string()).collect::<Vec<_>>().join(" and ")
    }

    fn explain_output(&self) -> Result<String> {
        for search in self.searches(self.first_depth())? {
            check_one_query(search.queries()?)?;
        }
        self.with_added(&[], &vec![Default::default(); self.rankings.len()], |added| {
            self.request.explain_output(added)
        })
    }

    fn first_depth(&self) -> usize {
        let page = self.request.k.saturating_mul(self.request.group_size);
        self.candidates.unwrap_or(page.saturating_mul(2).max(LEAST_CANDIDATES)).max(page)
    }

    /// The searches as they are to run, for this many candidates each.
    fn searches(&self, depth: usize) -> Result<Vec<Ranking>> {
        let weights = || self.rankings.iter().map(|&(_, weight)| weight);
        if !weights().all(|weight| (0.0..f32::INFINITY).contains(&weight))
            || weights().all(|weight| weight == 0.0)
        {
            let rule = "the weights must be finite, not negative and not all 0";
            return Err(Error::invalid(format!("{rule}, but are {}", self.weights_text())));
        }
        let search = |(ranking, _): &(Ranking, f32)| {
            let mut ranking = ranking.clone();
            let request = ranking.request_mut();
            request.snapshot = self.request.snapshot.clone();
            request.k = depth;
            request.control = self.request.control.clone();
            if let Some(shared) = self.request.prefilter().cloned() {
                shared.add_to(&mut request.filter);
                request.is_prefilter = true;
            }
            ranking
        };
        Ok(self.rankings.iter().map(search).collect())
    }

    fn rows(&self, runner: &mut Runner) -> Result<RecordBatch, Halt> {
        let mut own: OwnScores = vec![Default::default(); self.rankings.len()];
        let first_depth = self.first_depth();
        let paging = Paging {
            request: &self.request,
            queries: 1,
            first_depth,
            best: Best::Highest,
            can_narrow: false,
        };
        let mut hits =
            paging.run(&mut |looks| Ok(vec![self.fuse(looks[0].depth, &mut own, runner)?]))?.concat();
        self.request.postfilter(&mut hits)?;
        let ids: Vec<_> = hits.iter().map(|hit| hit.id).collect();
        Ok(self.with_added(&hits, &own, |added| self.request.fetch(&ids, added))?)
    }

    /// The best `depth` rows of rankings that long.
    fn fuse(&self, depth: usize, own: &mut OwnScores, runner: &mut Runner) -> Result<Vec<Hit>, Halt> {
        let searches = self.searches(depth)?;
        let mut fused = foldhash::HashMap::<u64, f64>::default();
        for (number, mut lists) in runner.run(&searches)?.into_iter().enumerate() {
            // To count the queries beforehand would be to plan each search twice.
            check_one_query(lists.len())?;
            let mut hits = lists.remove(0);
            searches[number].request().postfilter(&mut hits)?;
            for (rank, hit) in (1..).zip(hits) {
                *fused.entry(hit.id).or_default() +=
                    f64::from(self.rankings[number].1) / (RANK_OFFSET + f64::from(rank));
                own[number].insert(hit.id, hit.score);
            }
        }
        let counted = fused.into_iter().filter(|&(_, fused)| fused > 0.0);
        Ok(Best::Highest.top(counted.map(|(id, fused)| Hit { id, score: fused as f32 }).collect(), depth))
    }

    /// Calls `then` with the columns that the search adds for `hits`.
    fn with_added<R>(&self, hits: &[Hit], own: &OwnScores, then: impl FnOnce(&[(&str, ArrayRef)]) -> R) -> R {
        let mut counts = [0; 2];
        let name = |(ranking, _): &(Ranking, f32)| {
            let kind = usize::from(matches!(ranking, Ranking::Text(_)));
            counts[kind] += 1;
            let name = ["_distance", "_text_score"][kind];
            if counts[kind] == 1 { name.into() } else { format!("{name}_{}", counts[kind]) }
        };
        let names: Vec<String> = self.rankings.iter().map(name).collect();
        let column = |value: &dyn Fn(&Hit) -> Option<f32>| {
            Arc::new(hits.iter().map(value).collect::<Float32Array>()) as ArrayRef
        };
        let mut added = vec![("_score", column(&|hit| Some(hit.score)))];
        added.extend(
            names.iter().zip(own).map(|(name, own)| (&**name, column(&|hit| own.get(&hit.id).copied()))),
        );
        then(&added)
    }
}
