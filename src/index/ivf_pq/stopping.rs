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
        positions.for_each(|position| votes.add(position, true));
        votes
    }

    #[inline]
    pub fn add(&mut self, position: f32, is_voter: bool) {
        self.voters += u32::from(is_voter);
        self.squares += f64::from(f32::from_bits(position.to_bits() * u32::from(is_voter))).powi(2);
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

/// The mean vote at which a walk stops.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Limit {
    /// What calibration has found, for a nearness of one.
    pub calibrated: f32,
    /// How far any calibration is trusted.
    pub most: f32,
    /// How far it is trusted for a query that lies far from every centroid. Its neighbours may be a few stray rows,
    /// scattered among the partitions of others, which no calibration has seen.
    pub most_for_strays: f32,
}

impl Limit {
    /// A walk in no order at all has a mean vote of 1/3, and so falls under any limit near that by chance.
    pub const MOST: f32 = 1.0 / 9.0;

    /// For a walk whose voters lie at `nearness` times the key of the partition that it has reached.
    ///
    /// The farther that partition lies beyond the voters, the fewer neighbours a late vote stands for. Calibration
    /// measures walks that are weighed so, and any weight would keep the recall: this one spends less on it.
    pub fn at(self, nearness: f32, is_stray: bool) -> f32 {
        const MOST_WEIGHT: f32 = 4.0;
        let weight =
            if nearness.is_nan() { 1.0 } else { nearness.powi(3).clamp(1.0 / MOST_WEIGHT, MOST_WEIGHT) };
        (self.calibrated / weight).min(if is_stray { self.most_for_strays } else { self.most })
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
