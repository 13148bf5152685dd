//! The share of the true neighbours that a walk misses when it stops at each mean vote, and the kinds of search
//! that it is measured on: by a [trial](super::trial) on a sample, and by an [audit](super::audit) of the index.

use super::replay::WalkRecord;
use super::search::Goal;
use super::stopping::{FEWEST_VOTERS, Limit};
use crate::index::vector::Metric;

/// The limits on the mean vote that are tried.
pub(super) const RUNGS: usize = 11;
pub(super) const RUNG_RATIO: f32 = 0.6;
/// The values of k that are tried. A walk is the same for both.
pub(super) const DEPTHS: [usize; 2] = [10, FEWEST_VOTERS];
/// However well the searches went, the limit is held to this times the square root of the misses, for the sake of
/// queries and filters that are unlike theirs.
const MOST_TRUST: f32 = 0.5;
pub(super) const QUERIES_PER_JOB: usize = 64;

/// A walk's length has a weight of one at this many partitions. Any other would only shift the rungs.
const USUAL_PARTITIONS: f32 = 64.0;

/// For each rung, the share of one query's neighbours that its walk had yet to reach: at each depth, and then at the
/// first if the walk's length is weighed.
pub(super) type Misses = [[f32; DEPTHS.len() + 1]; RUNGS];

/// The misses of a walk whose partitions have about `step` rows. `missed` is given a depth's number, and what
/// [`WalkRecord::passed`] returns.
pub(super) fn misses_of(replay: &WalkRecord, step: f32, missed: impl Fn(usize, (u32, f32)) -> f32) -> Misses {
    std::array::from_fn(|rung| {
        let plain = replay.passed(limit_at(rung));
        let weighed = replay.passed(Limit { usual_end: Some(USUAL_PARTITIONS * step), ..limit_at(rung) });
        [missed(0, plain), missed(1, plain), missed(0, weighed)]
    })
}

fn vote_at(rung: usize) -> f32 {
    0.3 * RUNG_RATIO.powi(rung as i32)
}

pub(super) fn limit_at(rung: usize) -> Limit {
    Limit { calibrated: vote_at(rung), usual_end: None, most: Limit::MOST, most_for_strays: Limit::MOST }
}

/// The share of neighbours missed at each rung. The curves are empty for a model of version 1.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Calibration {
    /// At the worse of the depths.
    #[prost(float, repeated, tag = "1")]
    misses: Vec<f32>,
    /// Of the top 10, where a walk's length is weighed.
    #[prost(float, repeated, tag = "2")]
    shallow_misses: Vec<f32>,
    /// Of the trial alone, whose top 64 are like the table's top `trial_depth`.
    #[prost(float, repeated, tag = "3")]
    trial_misses: Vec<f32>,
    #[prost(float, tag = "4")]
    trial_depth: f32,
}

impl Calibration {
    /// The mean misses of some `walks`, each plus so many standard `errors`.
    pub fn of(walks: &[Misses], errors: f32) -> Self {
        let curve = |depth: usize| {
            (0..RUNGS).map(move |rung| high_mean(walks.iter().map(|walk| walk[rung][depth]), errors))
        };
        Self {
            misses: curve(0).zip(curve(1)).map(|(a, b)| a.max(b)).collect(),
            shallow_misses: curve(2).collect(),
            ..Self::default()
        }
    }

    /// The more misses of the two at each rung.
    pub fn worse(self, other: &Self) -> Self {
        let worse =
            |ours: Vec<f32>, theirs: &[f32]| ours.iter().zip(theirs).map(|(a, &b)| a.max(b)).collect();
        Self {
            misses: worse(self.misses, &other.misses),
            shallow_misses: worse(self.shallow_misses, &other.shallow_misses),
            ..self
        }
    }

    /// Marks it as that of a trial on this `share` of the table's rows.
    pub fn of_trial(self, share: f32) -> Self {
        Self { trial_misses: self.misses.clone(), trial_depth: FEWEST_VOTERS as f32 / share, ..self }
    }

    pub fn is_whole(&self) -> bool {
        let lengths = [&self.misses, &self.shallow_misses, &self.trial_misses].map(Vec::len);
        lengths == [0; 3] || lengths == [RUNGS; 3]
    }

    /// The mean vote at which walks miss at most the share of the neighbours that `goal` allows them, on average.
    /// Their partitions have about `step` rows.
    pub fn limit(&self, goal: &Goal, step: f32) -> Limit {
        let misses = goal.walk_misses;
        // This many rows, eligible or not, lie as near as the last neighbour.
        let depth = goal.k as f32 / goal.selectivity;
        // The best dot products are with extreme rows, which lie no earlier in the order than the next best.
        let is_shallow = depth < 1.5 * DEPTHS[0] as f32 && goal.metric != Metric::Dot;
        let curve = if is_shallow {
            &self.shallow_misses
        } else if depth < self.trial_depth {
            &self.misses
        } else {
            &self.trial_misses
        };
        let calibrated = match rung_for(curve, misses) {
            Some(rung) => vote_at(0) * RUNG_RATIO.powf(rung),
            // The vote itself is the estimate. Nothing has checked what it assumes, so it gets a margin.
            None if curve.is_empty() => misses / 2.0,
            None => vote_at(RUNGS - 1) * (misses / curve[RUNGS - 1]).powi(2),
        };
        let most = (MOST_TRUST * misses.sqrt()).min(Limit::MOST);
        let usual_end = (is_shallow && !curve.is_empty()).then_some(USUAL_PARTITIONS * step);
        Limit { calibrated, usual_end, most, most_for_strays: misses.min(most) }
    }
}

/// The rung at which a `curve` of misses falls to `misses`. Between two, the misses are a power of what the rungs vary.
pub(super) fn rung_for(curve: &[f32], misses: f32) -> Option<f32> {
    let rung = curve.iter().position(|&missed| missed <= misses)?;
    let Some(&above) = rung.checked_sub(1).map(|before| &curve[before]) else { return Some(0.0) };
    // Walks that missed none may have been lucky.
    let below = curve[rung].max(above / 8.0).min(misses);
    Some(rung as f32 - 1.0 + ((above / misses).ln() / (above / below).ln()).min(1.0))
}

/// The mean of `values`, plus so many of its standard `errors`.
pub(super) fn high_mean(values: impl ExactSizeIterator<Item = f32> + Clone, errors: f32) -> f32 {
    let count = values.len() as f32;
    let mean = values.clone().sum::<f32>() / count;
    mean + errors * values.map(|value| (value - mean).powi(2)).sum::<f32>().sqrt() / count
}

/// A kind of search.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum QueryFamily {
    Rows,
    Midpoints,
    /// Means of many rows, as of all that a user has liked.
    Averages,
    /// Queries that are unlike any row.
    Reversed,
    /// Under a filter that removes three quarters of the groups.
    Regional,
    /// Queries that weigh one value, such as a word.
    OneHot,
}

impl QueryFamily {
    pub fn all(metric: Metric) -> &'static [Self] {
        let all =
            &[Self::Rows, Self::Midpoints, Self::Averages, Self::Reversed, Self::Regional, Self::OneHot];
        if metric == Metric::Dot { all } else { &all[..5] }
    }

    /// A query for each of `rows`, end to end.
    pub fn queries(self, rows: &[&[f32]]) -> Vec<f32> {
        let means = |count: usize| {
            let mean = move |first: usize, at: usize| {
                (first..first + count).map(|row| rows[row % rows.len()][at] / count as f32).sum::<f32>()
            };
            (0..rows.len()).flat_map(|first| (0..rows[0].len()).map(move |at| mean(first, at))).collect()
        };
        match self {
            Self::Rows | Self::Regional => rows.concat(),
            Self::Midpoints => means(2),
            Self::Averages => means(16),
            Self::Reversed => rows.iter().flat_map(|row| row.iter().rev().copied()).collect(),
            Self::OneHot => {
                let one_hot = |row: &&[f32]| {
                    let seed = crc32fast::hash(bytemuck::cast_slice(row));
                    let chosen = fastrand::Rng::with_seed(seed.into()).usize(..row.len());
                    (0..row.len()).map(move |at| f32::from(at == chosen))
                };
                rows.iter().flat_map(one_hot).collect()
            }
        }
    }

    /// Only the rows of every this many-th group are eligible.
    pub fn group_stride(self) -> usize {
        if self == Self::Regional { 4 } else { 1 }
    }
}
