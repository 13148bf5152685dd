//! Measures the true distances of those candidates that may be among the nearest.
//!
//! The best estimates go first. The k-th true distance then rules out most of the rest, by a margin
//! that depends on how many of the top k lie close enough to it to have been at risk.

use super::exact::PARALLEL_NANOS;
use super::plan::{Estimate, Plan};
use crate::base::Result;
use crate::index::ivf_pq::{Candidate, standard_score};
use crate::kernel::vector::least;
use crate::search::hits::Hit;

/// A read costs about this much apart from its rows.
const NANOS_PER_READ: f32 = 2500.0;
const MOST_READS: usize = 3;
/// The rows that a remote store fetches side by side.
const ROWS_PER_ROUND_TRIP: usize = 64;

impl Plan<'_> {
    /// Each query's hits, nearest first. The team's rows are read together.
    pub fn rerank(&self, mut team: Vec<Estimate>) -> Result<Vec<Vec<Hit>>> {
        if team.iter().any(|member| !member.candidates.is_empty()) {
            let _timer = self.control().phase("re-ranking");
            match self.search.refine {
                Some(factor) => {
                    self.measure_best(&mut team, |_| self.search.request.k.saturating_mul(factor))?
                }
                None => self.measure_likely(&mut team)?,
            }
        }
        Ok(team.into_iter().map(|member| member.nearest.finish()).collect())
    }

    fn measure_likely(&self, team: &mut [Estimate]) -> Result<()> {
        let (k, margins) = (self.search.request.k, self.margins());
        let mean_deviation = |Estimate { candidates, .. }: &Estimate| {
            candidates.iter().map(|candidate| margins.deviation(candidate)).sum::<f32>()
                / candidates.len() as f32
        };
        let deviations: Vec<_> = team.iter().map(mean_deviation).collect();
        let rows_per_read = match self.snapshot().store.storage().is_remote() {
            true => ROWS_PER_ROUND_TRIP,
            false => (NANOS_PER_READ / self.column.nanos_per_row()) as usize,
        };
        for read in 1..=MOST_READS {
            self.measure_best(team, |waiting| match read {
                1 => k.saturating_add(k.isqrt() + rows_per_read.min(2 * k.min(16)) / 2 + 2),
                _ if read == MOST_READS || waiting < 4 * rows_per_read => waiting,
                _ => waiting / 2,
            })?;
            for (member, &deviation) in team.iter_mut().zip(&deviations) {
                if !member.candidates.is_empty() {
                    let (hits, bound) = member.nearest.tighten();
                    let score = standard_score(
                        self.search.reranking_misses() / share_at_risk(hits, bound, deviation),
                    );
                    member.candidates.retain(|candidate| margins.lowered(candidate, score) <= bound);
                }
            }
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

    /// Measures each query's best candidates: as many as `count` makes of the number that it has.
    fn measure_best(&self, team: &mut [Estimate], count: impl Fn(usize) -> usize) -> Result<()> {
        let mut wanted = Vec::new();
        for (member, Estimate { candidates, .. }) in team.iter_mut().enumerate() {
            wanted.extend(
                self.take_best(candidates, count(candidates.len())).into_iter().map(|id| (id, member)),
            );
        }
        wanted.sort_unstable_by_key(|&(id, _)| id);
        let (snapshot, step) = (self.snapshot(), self.column.piece_rows());
        let is_remote = snapshot.store.storage().is_remote();
        let is_short = self.search.queries.len() > 1
            || wanted.len() as f32 * self.column.nanos_per_row() < PARALLEL_NANOS;
        let measure = |piece| self.measure(piece, team);
        let measured = if is_short && !is_remote {
            wanted.chunks(step).map(measure).collect::<Result<_>>()?
        } else {
            // Each remote file is a round trip, so they are read side by side.
            let fragment_of = |id: u64| snapshot.fragments.overlapping(id..id.saturating_add(1)).start;
            let runs = wanted.chunk_by(|a, b| !is_remote || fragment_of(a.0) == fragment_of(b.0));
            snapshot.store.context().map(runs.flat_map(|run| run.chunks(step)), measure)?
        };
        measured.into_iter().flatten().for_each(|(member, hit)| team[member].nearest.extend([hit]));
        Ok(())
    }

    /// The distance of each wanted row from the query of its member of `team`. Ids must not descend.
    fn measure(&self, wanted: &[(u64, usize)], team: &[Estimate]) -> Result<Vec<(usize, Hit)>> {
        let ids: Vec<_> = wanted.iter().map(|&(id, _)| id).collect();
        let (mut wanted, mut hits) = (wanted.iter(), Vec::with_capacity(ids.len()));
        self.column.read_ids(&ids, &mut |ids, vectors| {
            for (&id, vector) in ids.iter().zip(vectors.chunks_exact(self.search.queries.dimension())) {
                // Rows without a vector are passed over.
                if let Some(&(_, member)) = wanted.find(|wanted| wanted.0 == id) {
                    hits.push((member, Hit { id, score: self.metric.distance(team[member].query, vector) }));
                }
            }
        })?;
        Ok(hits)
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
