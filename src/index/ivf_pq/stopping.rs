//! Estimates the share of a query's neighbours that lies beyond the part of an order that it has searched.
//!
//! The best rows so far vote. One that was found at position `p`, of the `end` that has been reached, votes
//! `(p / end)²`. If the share beyond a position falls as `1 / position`, the mean vote is that share, and if it
//! falls any faster the mean vote is too high. Nothing else is assumed of the rows, the query or the filter:
//! a search goes on for as long as good rows keep turning up late.

/// Fewer votes are noisy, and a search would stop at the first lull.
pub(crate) const FEWEST_VOTERS: usize = 64;

#[derive(Clone, Copy, Default)]
pub(crate) struct Votes {
    voters: u32,
    squares: f64,
}

impl Votes {
    pub fn of(positions: impl Iterator<Item = f32>) -> Self {
        let mut votes = Self::default();
        positions.for_each(|position| votes.add(position));
        votes
    }

    #[inline]
    pub fn add(&mut self, position: f32) {
        self.voters += 1;
        self.squares += f64::from(position).powi(2);
    }

    pub fn remove(&mut self, position: f32) {
        self.voters -= 1;
        self.squares -= f64::from(position).powi(2);
    }

    /// The mean over the voters of what adds up to `sum`.
    pub fn mean(self, sum: f32) -> f32 {
        sum / self.voters.max(1) as f32
    }

    /// The root mean square of the voters' positions.
    pub fn position(self) -> f32 {
        (self.squares / f64::from(self.voters.max(1))).sqrt() as f32
    }
}

/// What a walk has seen, when it decides how much farther to go.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    /// The position that it has reached, and the typical one of its voters: infinity while they are too few.
    pub end: f32,
    pub position: f32,
    /// The voters' mean distance, over the key of the partition that it has reached.
    pub nearness: f32,
    pub is_stray: bool,
}

/// The mean vote at which a walk stops.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Limit {
    /// What calibration has found, for a weight of one.
    pub calibrated: f32,
    /// If the walk's length is weighed too, the end at which its weight is one.
    pub usual_end: Option<f32>,
    /// How far any calibration is trusted.
    pub most: f32,
    /// How far it is trusted for a query that lies far from every centroid. Its neighbours may be a few stray rows,
    /// scattered among the partitions of others, which no calibration has seen.
    pub most_for_strays: f32,
}

impl Limit {
    /// A walk in no order at all has a mean vote of 1/3, and so falls under any limit near that by chance.
    pub const MOST: f32 = 1.0 / 9.0;

    /// The limit on the plain mean vote of this walk.
    ///
    /// The farther the last partition lies beyond the voters, the fewer neighbours a late vote stands for. And the
    /// longer the walk, the more rows it takes to find them. Calibration measures walks that are weighed so, and any
    /// weight would keep the recall: this one spends less on it.
    pub(super) fn at(self, standing: Standing) -> f32 {
        const MOST_WEIGHT: f32 = 4.0;
        let bounded =
            |weight: f32| if weight.is_nan() { 1.0 } else { weight.clamp(1.0 / MOST_WEIGHT, MOST_WEIGHT) };
        let of_length = self.usual_end.map_or(1.0, |usual| (usual / standing.end).sqrt());
        let weight = bounded(standing.nearness.powi(3)) * bounded(of_length);
        (self.calibrated / weight).min(if standing.is_stray { self.most_for_strays } else { self.most })
    }

    /// Where the walk is now set to end.
    pub(super) fn destination(self, standing: Standing) -> f32 {
        next_end(standing.position, standing.end, self.at(standing))
    }
}

/// How far to search next, having reached `end` with voters at the typical `position`. It is `end` once the
/// mean vote is within `limit`.
pub(crate) fn next_end(position: f32, end: f32, limit: f32) -> f32 {
    /// A shorter step is not worth a round.
    const LEAST_STEP: f32 = 1.15;
    let excess = (position / end).powi(2) / limit;
    if excess <= 1.0 {
        return end;
    }
    // The square root would do if no more voters turned up, and the whole if they did as often as is assumed.
    end * (excess * excess.sqrt()).sqrt().max(LEAST_STEP)
}
