//! How vectors are compared.
//!
//! Rows are ranked by a 64-bit *score*. The distance that users see is the score plus a constant, rounded
//! to 32 bits, and may tie where scores do not.

use crate::base::{Error, Result, named};
use crate::kernel::vector::distance;

/// How the distance between two vectors is measured. Smaller is nearer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Metric {
    /// The squared Euclidean distance.
    L2 = 0,
    /// One minus the cosine of the angle between them.
    Cosine = 1,
    /// One minus their dot product.
    Dot = 2,
    /// The number of bits that differ, between vectors of bytes or binary values.
    Hamming = 3,
}

named!(Metric as "metric" { L2 = "l2", Cosine = "cosine", Dot = "dot", Hamming = "hamming" });

impl Metric {
    /// The reverse of `as u32`.
    pub(crate) fn from_tag(tag: u32) -> Result<Self> {
        let known = [Self::L2, Self::Cosine, Self::Dot, Self::Hamming].get(tag as usize).copied();
        known.ok_or_else(|| Error::unsupported(format!("metric number {tag} is of a newer pilum")))
    }

    /// Sets `out` to the score of each of `rows`. An undefined one is not finite.
    pub(super) fn scores(self, query: &[f32], rows: &[f32], out: &mut [f64]) {
        match self {
            // Where bits are read as floats, that is their squared distance.
            Self::L2 | Self::Hamming => distance::l2(query, rows, out),
            Self::Cosine => distance::cosine(query, rows, out),
            Self::Dot => distance::negative_dot(query, rows, out),
        }
    }

    #[inline]
    pub(crate) fn score(self, query: &[f32], row: &[f32]) -> f64 {
        let mut score = [0.0];
        self.scores(query, row, &mut score);
        score[0]
    }

    /// No row scores lower.
    pub(crate) fn least_score(self) -> f64 {
        if self == Self::Dot { f64::MIN } else { 0.0 }
    }

    pub(super) fn offset(self) -> f64 {
        if self == Self::Dot { 1.0 } else { 0.0 }
    }

    /// The distance that is shown for `score`.
    pub(crate) fn distance(self, score: f64) -> f32 {
        (self.offset() + score) as f32
    }

    /// The greatest score whose distance is shown as at most `distance`.
    pub(crate) fn greatest_score(self, distance: f32) -> f64 {
        let halfway = f64::from(distance).midpoint(distance.next_up().into());
        let greatest = if halfway as f32 > distance { halfway.next_down() } else { halfway };
        (greatest - self.offset()).min(f64::MAX)
    }
}
