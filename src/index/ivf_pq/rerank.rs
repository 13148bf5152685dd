//! Measures the true distances of those candidates that may be among the nearest.
//!
//! The best estimates go first. The k-th true distance then rules out most of the rest, by a margin
//! that depends on how many of the top k lie close enough to it to have been at risk.

use super::candidate::{retain, standard_score, take_best};
use super::search::{Goal, VectorQuery};
use crate::base::{Control, Result};
use crate::index::vector::Neighbor;

const MOST_READS: usize = 4;

/// The vectors of the rows that an index names.
pub(crate) trait StoredVectors {
    /// The score of each wanted row for the one of `queries` that is named beside it. Ids do not descend.
    fn measure(&self, wanted: &[(u64, usize)], queries: &[&[f32]]) -> Result<Vec<(usize, Neighbor)>>;

    /// About how long measuring a row takes.
    fn nanos_per_row(&self) -> f32;

    /// How many rows take as long as starting a read does.
    fn rows_per_read(&self) -> usize;
}

/// Empties the shortlists of `batch`, whose rows are read together.
pub(crate) fn rerank(
    batch: &mut [VectorQuery],
    goal: &Goal,
    stored: &dyn StoredVectors,
    control: &Control,
) -> Result<()> {
    if batch.iter().all(|query| query.shortlist.is_empty()) {
        return Ok(());
    }
    let _timer = control.phase("re-ranking");
    let k = goal.k;
    if let Some(factor) = goal.refine {
        measure_best(batch, goal, stored, |_| k.saturating_mul(factor))?;
        batch.iter_mut().for_each(|query| query.shortlist.candidates.clear());
        return Ok(());
    }
    let rows_per_read = stored.rows_per_read();
    for read in 1..=MOST_READS {
        measure_best(batch, goal, stored, |waiting| match read {
            1 => k.saturating_add(k.isqrt().max(k / 4) + rows_per_read.min(2 * k.min(16)) / 2 + 2),
            _ if read == MOST_READS || waiting < 4 * rows_per_read => waiting,
            _ => waiting / (MOST_READS + 1 - read),
        })?;
        batch.iter_mut().filter(|query| !query.shortlist.is_empty()).for_each(|query| rule_out(query, goal));
    }
    Ok(())
}

/// Measures each query's best candidates: as many as `count` makes of the number that it has.
fn measure_best(
    batch: &mut [VectorQuery],
    goal: &Goal,
    stored: &dyn StoredVectors,
    count: impl Fn(usize) -> usize,
) -> Result<()> {
    let mut wanted = Vec::new();
    for (member, query) in batch.iter_mut().enumerate() {
        let waiting = &mut query.shortlist.candidates;
        let count = count(waiting.len()).min(waiting.len());
        // What has been spent is lost either way. Twice the count allows for the next read.
        if (2 * count).min(waiting.len()) as f32 * stored.nanos_per_row() > goal.budget {
            query.gave_up = true;
            waiting.clear();
        }
        wanted.extend(take_best(waiting, count).into_iter().map(|candidate| (candidate.id, member)));
    }
    measure(batch, wanted, stored)
}

/// Measures each wanted row for the member of `batch` that is named beside it.
pub(super) fn measure(
    batch: &mut [VectorQuery],
    mut wanted: Vec<(u64, usize)>,
    stored: &dyn StoredVectors,
) -> Result<()> {
    if wanted.is_empty() {
        return Ok(());
    }
    wanted.sort_unstable_by_key(|&(id, _)| id);
    let vectors: Vec<_> = batch.iter().map(|query| query.vector).collect();
    let nanos = stored.nanos_per_row();
    for (member, neighbor) in stored.measure(&wanted, &vectors)? {
        batch[member].nearest.extend([neighbor]);
        batch[member].nanos += nanos;
    }
    Ok(())
}

/// Drops the candidates that are unlikely to beat the k-th row that has been measured.
///
/// A neighbour that lies `x` deviations within that bound is lost if its estimate errs by `score + x`. The
/// normal tail falls by at least `exp(-score x - x² / 2)` over that stretch, and the rows found so far show how `x` is spread.
fn rule_out(VectorQuery { nearest, shortlist, .. }: &mut VectorQuery, goal: &Goal) {
    const MOST_SAMPLED: usize = 256;
    let (hits, bound) = nearest.tighten();
    let candidates = &mut shortlist.candidates;
    if hits.len() == goal.k && bound <= goal.metric.least_score() {
        return candidates.clear();
    }
    let margins = goal.margins;
    let bound = shortlist.units.to_space(bound);
    let deviation =
        candidates.iter().map(|one| margins.deviation(one)).sum::<f32>() / candidates.len() as f32;
    let depth = |hit: &Neighbor| ((bound - shortlist.units.to_space(hit.score)) / deviation).max(0.0);
    let mut depths: Vec<_> = hits.iter().step_by(hits.len() / MOST_SAMPLED + 1).map(depth).collect();
    if hits.len() < goal.k {
        depths.push(0.0);
    }
    // The first step takes too steep a fall and so ends too low. From there the second ends too high, which is safe.
    let mut score = margins.below;
    for _ in 0..2 {
        let at_risk = depths.iter().map(|depth| (-depth * (score + depth / 2.0)).exp()).sum::<f32>()
            / depths.len() as f32;
        score = standard_score(goal.code_misses / at_risk).min(margins.below);
    }
    retain(candidates, |candidate| candidate.estimate - score * margins.deviation(candidate) <= bound);
}
