//! Measures the true distances of those candidates that may be among the nearest.
//!
//! The best estimates go first. The k-th true distance then rules out most of the rest, by a margin
//! that depends on how many of the top k lie close enough to it to have been at risk.

use super::exact::PARALLEL_NANOS;
use super::plan::Plan;
use crate::base::Result;
use crate::index::ivf_pq::{Candidate, Nearest, standard_score};
use crate::kernel::vector::least;
use crate::search::hits::Hit;

/// A read costs about this much apart from its rows.
const NANOS_PER_READ: f32 = 2500.0;
const MOST_READS: usize = 3;
/// The rows that a remote store fetches side by side.
const ROWS_PER_ROUND_TRIP: usize = 64;

impl Plan<'_> {
    /// Adds to `nearest` the candidates that belong there.
    pub fn rerank(&self, query: &[f32], mut waiting: Vec<Candidate>, nearest: &mut Nearest) -> Result<()> {
        if waiting.is_empty() {
            return Ok(());
        }
        let _timer = self.control().phase("re-ranking");
        let (k, margins) = (self.search.request.k, self.margins());
        if let Some(factor) = self.search.refine {
            return self.measure(query, self.take_best(&mut waiting, k.saturating_mul(factor)), nearest);
        }
        let deviation =
            waiting.iter().map(|candidate| margins.deviation(candidate)).sum::<f32>() / waiting.len() as f32;
        let rows_per_read = match self.snapshot().store.storage().is_remote() {
            true => ROWS_PER_ROUND_TRIP,
            false => (NANOS_PER_READ / self.column.nanos_per_row()) as usize,
        };
        let mut count = k.saturating_add(k.isqrt() + rows_per_read.min(2 * k.min(16)) / 2 + 2);
        for read in 1..=MOST_READS {
            let best = self.take_best(&mut waiting, if read == MOST_READS { usize::MAX } else { count });
            self.measure(query, best, nearest)?;
            let (hits, bound) = nearest.tighten();
            let score =
                standard_score(self.search.reranking_misses() / share_at_risk(hits, bound, deviation));
            waiting.retain(|candidate| margins.lowered(candidate, score) <= bound);
            if waiting.is_empty() {
                break;
            }
            count = if waiting.len() < 4 * rows_per_read { usize::MAX } else { waiting.len() / 2 };
        }
        Ok(())
    }

    /// Removes about the `count` candidates with the best estimates, and returns their ids.
    fn take_best(&self, waiting: &mut Vec<Candidate>, count: usize) -> Vec<u64> {
        if count >= waiting.len() {
            return waiting.drain(..).map(|candidate| candidate.id).collect();
        }
        let margins = self.margins();
        let estimates: Vec<_> = waiting.iter().map(|candidate| margins.lowered(candidate, 0.0)).collect();
        let mut best = Vec::with_capacity(count);
        least::within(&estimates, least::bound(&estimates, count), &mut best);
        best.into_iter().rev().map(|at| waiting.swap_remove(at as usize).id).collect()
    }

    fn measure(&self, query: &[f32], mut ids: Vec<u64>, nearest: &mut Nearest) -> Result<()> {
        let measure = |ids: &[u64], nearest: &mut Nearest| {
            self.column.read_ids(ids, &mut |ids, vectors| nearest.measure(self.metric, query, ids, vectors))
        };
        if self.snapshot().fragments.len() > 1 {
            ids.sort_unstable();
        }
        let (fragments, is_remote) =
            (&self.snapshot().fragments, self.snapshot().store.storage().is_remote());
        let is_short =
            self.search.queries.len() > 1 || ids.len() as f32 * self.column.nanos_per_row() < PARALLEL_NANOS;
        if is_short && !is_remote {
            return ids.chunks(self.column.piece_rows()).try_for_each(|ids| measure(ids, nearest));
        }
        // Each remote file is a round trip, so they are read side by side.
        let fragment_of = |id: u64| fragments.overlapping(id..id.saturating_add(1)).start;
        let runs = ids.chunk_by(|&a, &b| !is_remote || fragment_of(a) == fragment_of(b));
        let pieces = runs.flat_map(|run| run.chunks(self.column.piece_rows()));
        let alone = |ids| {
            let mut nearest = self.no_hits();
            measure(ids, &mut nearest).map(|()| nearest)
        };
        self.snapshot().store.context().map(pieces, alone)?.into_iter().for_each(|more| nearest.absorb(more));
        Ok(())
    }
}

/// How likely the average one of `hits` is to be ruled out wrongly, compared with one right at `bound`.
fn share_at_risk(hits: &[Hit], bound: f32, deviation: f32) -> f32 {
    let sample = hits.iter().step_by(hits.len() / 256 + 1);
    let risks =
        sample.clone().map(|hit| (2.0 * (hit.score - bound) / deviation.max(f32::MIN_POSITIVE)).exp());
    let share = risks.sum::<f32>() / sample.len() as f32;
    // With no hits, or none near a greatest distance, the rows at risk are not known.
    if share > 0.0 { share.max(0.02) } else { 1.0 }
}
