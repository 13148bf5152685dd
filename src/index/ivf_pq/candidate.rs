//! Rows that may be among the nearest, each with an interval for its distance.

use crate::kernel::vector::least;

/// A row whose distance has been estimated from its code.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub id: u64,
    pub lower: f32,
    pub upper: f32,
    /// The rank of its partition, during a walk.
    pub(super) rank: u32,
}

impl Candidate {
    pub(crate) fn between(id: u64, lower: f32, upper: f32) -> Self {
        Self { id, lower, upper, rank: 0 }
    }

    /// A row that may lie at any distance.
    pub(super) fn unknown(id: u64) -> Self {
        Self::between(id, f32::NEG_INFINITY, f32::INFINITY)
    }
}

/// How far an interval reaches to each side of its estimate, in standard deviations of the error.
#[derive(Clone, Copy)]
pub(crate) struct Margins {
    pub below: f32,
    pub above: f32,
}

/// About the standard score that a normal value exceeds with probability `chance`.
pub(crate) fn standard_score(chance: f32) -> f32 {
    ((-2.0 * chance.clamp(1e-9, 0.5).ln()).sqrt() * 1.07 - 0.92).max(0.5)
}

impl Margins {
    /// Margins that rule out well under a share `misses` of true neighbours, even where many rows nearly tie.
    pub fn losing(misses: f32) -> Self {
        Self { below: standard_score(2.0 * misses), above: 1.25 }
    }

    /// The standard deviation of the error of a candidate's estimate.
    #[inline]
    pub fn deviation(self, candidate: &Candidate) -> f32 {
        (candidate.upper - candidate.lower) / (self.below + self.above)
    }

    /// The candidate's estimate less `score` standard deviations.
    #[inline]
    pub fn lowered(self, candidate: &Candidate, score: f32) -> f32 {
        candidate.lower + (self.below - score) * self.deviation(candidate)
    }
}

/// A distance within which `k` of `candidates` are likely to lie; infinity if there are fewer.
pub(super) fn likely_bound(candidates: &[Candidate], k: usize) -> f32 {
    least::bound(&candidates.iter().map(|candidate| candidate.upper).collect::<Vec<_>>(), k)
}

/// Drops the candidates that are unlikely to lie within `bound`.
pub(super) fn prune(candidates: &mut Vec<Candidate>, bound: f32) {
    // Which ones stay cannot be predicted, so this does not branch on it.
    let mut kept = 0;
    for at in 0..candidates.len() {
        let candidate = candidates[at];
        candidates[kept] = candidate;
        kept += usize::from(candidate.lower <= bound);
    }
    candidates.truncate(kept);
}
