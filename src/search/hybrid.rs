//! Hybrid search: the rankings of a vector search and a text search, fused by reciprocal rank.
//!
//! Cormack, Clarke and Büttcher, "Reciprocal rank fusion outperforms Condorcet and individual rank learning
//! methods", SIGIR 2009.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float32Array, RecordBatch};

use super::hits::{Best, Hit};
use super::request::{Request, request_methods};
use super::task::{Merged, Round, SearchTask, TaskOutput};
use super::text::TextSearch;
use super::vector::Search;
use crate::base::{Error, Result};
use crate::table::Table;

/// Added to every rank, so that one first place does not outweigh doing well in both rankings.
const RANK_OFFSET: f64 = 60.0;
/// By default each ranking is this long, or twice k if that is more.
const LEAST_CANDIDATES: usize = 50;

impl Table {
    /// Starts a search that fuses the rankings of `vector`, which must have one query, and `text`.
    ///
    /// Each keeps its own settings, such as a recall, a mode or a filter. Both run on this table, and
    /// it is the hybrid search that has the k, the columns and the control.
    pub fn search_hybrid(&self, vector: Search, text: TextSearch) -> HybridSearch {
        HybridSearch { request: Request::new(self), vector, text, weights: [1.0, 1.0], candidates: None }
    }
}

/// A search by vector and by words at once, made by [`Table::search_hybrid`].
#[derive(Debug, Clone)]
#[must_use = "a search does nothing until it is run"]
pub struct HybridSearch {
    request: Request,
    vector: Search,
    text: TextSearch,
    weights: [f32; 2],
    candidates: Option<usize>,
}

impl HybridSearch {
    request_methods!();

    /// How much each ranking counts. The default is 1 for both.
    pub fn weights(self, vector: f32, text: f32) -> Self {
        Self { weights: [vector, text], ..self }
    }

    /// How many rows each ranking holds, if more than k. The default is twice k, and at least 50.
    pub fn candidates(self, candidates: usize) -> Self {
        Self { candidates: Some(candidates), ..self }
    }

    /// The best rows, best first. `_score` is the sum of weight / (60 + rank) over the two rankings.
    /// `_distance` and `_text_score` are those of each search, or null where its ranking lacks the row.
    pub fn run(&self) -> Result<RecordBatch> {
        self.note_read();
        let (vector, text) = self.searches()?;
        self.request.control.plan(|| self.explain().unwrap_or_default());
        self.fuse((&vector, vector.hits()?), (&text, text.hits()?))
    }

    /// The plan, as text.
    pub fn explain(&self) -> Result<String> {
        let ((vector, text), [by_vector, by_text]) = (self.searches()?, self.weights);
        let heading = format!(
            "hybrid search: top {} by reciprocal rank, weights {by_vector} and {by_text}",
            self.request.k
        );
        Ok(format!(
            "{heading}\n{}{}{}",
            vector.explain_hits()?,
            text.explain_hits()?,
            self.request.explain_output()?
        ))
    }

    /// The first round of both searches, as tasks that can run anywhere. Pass their outputs to
    /// [`merge`](Self::merge).
    pub fn tasks(&self) -> Result<Vec<SearchTask>> {
        let (vector, text) = self.searches()?;
        self.request.explain_output()?;
        Ok([vector.tasks()?, text.tasks()?].concat())
    }

    /// Turns the outputs of one round of tasks into the next round, or into the result.
    pub fn merge(&self, outputs: &[TaskOutput]) -> Result<Merged> {
        let (vector, text) = self.searches()?;
        let (of_text, of_vector): (Vec<_>, Vec<_>) =
            outputs.iter().cloned().partition(TaskOutput::is_of_text);
        match (vector.merge_hits(&of_vector)?, text.merge_hits(&of_text)?) {
            (Round::Tasks(first), Round::Tasks(second)) => Ok(Merged::Tasks([first, second].concat())),
            (Round::Hits(nearest), Round::Hits(matching)) => {
                self.fuse((&vector, nearest), (&text, matching)).map(Merged::Rows)
            }
            _ => Err(Error::invalid("these outputs are not all from one round of tasks")),
        }
    }

    /// The two searches as they are to run.
    fn searches(&self) -> Result<(Search, TextSearch)> {
        let weights @ [by_vector, by_text] = self.weights;
        if !weights.iter().all(|weight| (0.0..f32::INFINITY).contains(weight)) || weights == [0.0; 2] {
            let rule = "the weights must be finite, not negative and not both 0";
            return Err(Error::invalid(format!("{rule}, but are {by_vector} and {by_text}")));
        }
        let Request { snapshot, k, control, .. } = &self.request;
        let candidates = self.candidates.unwrap_or(k.saturating_mul(2).max(LEAST_CANDIDATES)).max(*k);
        let mut vector = self.vector.clone();
        let mut text = self.text.clone();
        for request in [&mut vector.request, &mut text.request] {
            request.snapshot = snapshot.clone();
            request.k = candidates;
            request.control = control.clone();
            if let Some(shared) = self.request.prefilter().cloned() {
                shared.add_to(&mut request.filter);
                request.is_prefilter = true;
            }
        }
        Ok((vector, text))
    }

    fn fuse(
        &self,
        (vector, nearest): (&Search, Vec<Vec<Hit>>),
        (text, matching): (&TextSearch, Vec<Hit>),
    ) -> Result<RecordBatch> {
        let [nearest] = <[_; 1]>::try_from(nearest).map_err(|queries| {
            Error::invalid(format!("a hybrid search takes one query vector, not {}", queries.len()))
        })?;
        // Each row's fused score, and its own score in each ranking.
        let mut rows: HashMap<u64, (f64, [Option<f32>; 2])> = HashMap::new();
        for (side, (request, mut hits)) in
            [(&vector.request, nearest), (&text.request, matching)].into_iter().enumerate()
        {
            request.postfilter(&mut hits)?;
            for (rank, hit) in (1..).zip(hits) {
                let (fused, own) = rows.entry(hit.id).or_default();
                *fused += f64::from(self.weights[side]) / (RANK_OFFSET + f64::from(rank));
                own[side] = Some(hit.score);
            }
        }
        let counted = rows.iter().filter(|(_, (fused, _))| *fused > 0.0);
        let fused = counted.map(|(&id, &(fused, _))| Hit { id, score: fused as f32 });
        let mut hits = Best::Highest.top(fused.collect(), self.request.k);
        self.request.postfilter(&mut hits)?;

        let column = |value: &dyn Fn(&Hit) -> Option<f32>| {
            Arc::new(hits.iter().map(value).collect::<Float32Array>()) as ArrayRef
        };
        let added = [
            ("_score", column(&|hit| Some(hit.score))),
            ("_distance", column(&|hit| rows[&hit.id].1[0])),
            ("_text_score", column(&|hit| rows[&hit.id].1[1])),
        ];
        self.request.fetch(&hits.iter().map(|hit| hit.id).collect::<Vec<_>>(), &added)
    }
}
