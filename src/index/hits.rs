//! What a search finds before any output column is read: row ids with scores.

use std::cmp::Ordering;

/// One row that was found.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct Hit {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(float, tag = "2")]
    pub score: f32,
}

/// A row with a score, of any precision.
pub(crate) trait Scored {
    fn id(&self) -> u64;
    fn compare_scores(&self, other: &Self) -> Ordering;
}

impl Scored for Hit {
    #[inline]
    fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    fn compare_scores(&self, other: &Self) -> Ordering {
        self.score.total_cmp(&other.score)
    }
}

/// Which scores are best. Ties go to the lower row id, so no result depends on how work was split.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Best {
    Lowest,
    Highest,
}

impl Best {
    #[inline]
    pub fn compare_scores<T: Scored>(self, a: &T, b: &T) -> Ordering {
        match self {
            Self::Lowest => a.compare_scores(b),
            Self::Highest => b.compare_scores(a),
        }
    }

    #[inline]
    fn compare<T: Scored>(self, a: &T, b: &T) -> Ordering {
        self.compare_scores(a, b).then(a.id().cmp(&b.id()))
    }

    /// Keeps the best `k` of `hits` in linear time. If `k` remain, the worst of them is last.
    pub fn select<T: Scored>(self, hits: &mut Vec<T>, k: usize) {
        if (1..=hits.len()).contains(&k) {
            hits.select_nth_unstable_by(k - 1, |a, b| self.compare(a, b));
        }
        hits.truncate(k);
    }

    /// The best `k` of `hits`, best first.
    pub fn top<T: Scored>(self, mut hits: Vec<T>, k: usize) -> Vec<T> {
        self.select(&mut hits, k);
        hits.sort_unstable_by(|a, b| self.compare(a, b));
        hits
    }
}
