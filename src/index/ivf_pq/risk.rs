//! Predicts how many neighbours a walk would miss if it stopped now.
//!
//! With `t` the k-th best distance so far, `a` the distance to the next partition's centroid, `h` the
//! mean distance to the centroids of the best rows, `n` that to the nearest centroid, and `j` the
//! partitions scanned, all distances squared:
//!
//! ```text
//! risk = max(t / n, sqrt(t / n)) * exp(-6 (a - h) / sqrt(t a)) * j^(-1/3) * (k / 10)^0.02
//! ```
//!
//! The exponent says how far the walk has left the best rows behind, in units of their own reach.
//! The share of neighbours that is missed follows from the risk in nearly the same way whatever the
//! rows' density, the filter or the query's distribution. Calibration measures how, for one model.

use super::ranking::Ranked;

/// Fewer rows say too little about a query, so a walk always looks for at least this many.
pub(super) const FEWEST_HITS: usize = 10;
const FADING: f32 = 6.0;
/// How many standard deviations of their lifts the longest rows of a partition are allowed for.
const LONG_ROW_SPREADS: f32 = 4.0;

/// What the best rows so far say of the rest of a walk.
pub(super) struct Risk {
    /// Turns a key into a distance. Zero but for the dot product.
    lift: f32,
    lift_spread: f32,
    nearest: f32,
    kth: f32,
    mean_key: f32,
    factor: f32,
}

impl Risk {
    /// `keys` are those of the partitions of the best rows, which lie within `bound`.
    pub fn new(first: &Ranked, lift_spread: f32, bound: f32, keys: impl Iterator<Item = f32>) -> Self {
        let (hits, sum) = keys.fold((0.0, 0.0), |(hits, sum), key| (hits + 1.0, sum + f64::from(key)));
        let (lift, mean_key) = (first.distance - first.key, (sum / f64::max(hits, 1.0)) as f32);
        // A query may sit right on a centroid, or on k equal rows.
        let nearest = first.distance.max((mean_key + lift) / 8.0).max(1e-12);
        let kth = (bound + lift).max(nearest / if lift == 0.0 { 32.0 } else { 2.0 });
        let ratio = kth / nearest;
        let factor = ratio.max(ratio.sqrt()) * (hits as f32 / FEWEST_HITS as f32).max(1.0).powf(0.02);
        Self { lift, lift_spread, nearest, kth, mean_key, factor }
    }

    /// The risk of stopping short of `next`, after `scanned` partitions, if none of them holds a better row.
    pub fn at(&self, next: &Ranked, scanned: usize) -> f32 {
        // Where rows differ in length, a long one can make up for a far centroid.
        let reach = (self.kth * (next.key + self.lift).max(self.nearest)).sqrt()
            + LONG_ROW_SPREADS * self.lift_spread;
        self.factor * (-FADING * (next.key - self.mean_key) / reach - (scanned as f32).ln() / 3.0).exp()
    }
}
