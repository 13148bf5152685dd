//! Rows that may be among the nearest, each with an interval for its distance.

use super::space::Units;
use super::stopping::FEWEST_VOTERS;
use crate::index::vector::Neighbor;
use crate::kernel::vector::least;

/// The k-th of fewer upper ends too often lies under the true k-th distance.
const FEWEST_TO_GUESS_FROM: usize = 10;

/// A row whose distance has been estimated from its code.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub id: u64,
    pub lower: f32,
    pub estimate: f32,
    pub upper: f32,
    /// The rank of its partition, during a walk.
    pub rank: u32,
}

/// How far an interval reaches to each side of its estimate, in standard deviations of the error.
#[derive(Clone, Copy)]
pub(super) struct Margins {
    pub below: f32,
    pub above: f32,
}

/// A standard score that a normal value exceeds with at most this `chance`, as its tail is under `φ(z) / z`.
pub(super) fn standard_score(chance: f32) -> f32 {
    let base = -2.0 * (chance.max(1e-9) * std::f32::consts::TAU.sqrt()).ln();
    // The steps fall on alternate sides of the solution, and the third is above it.
    (0..3).fold(1.0, |score: f32, _| (base - 2.0 * score.ln()).max(1.0).sqrt())
}

impl Margins {
    /// Margins under which a row's distance lies with at most this `chance`.
    pub fn losing(chance: f32) -> Self {
        // Upper ends only make a guess that is checked later, so theirs affects the speed alone.
        Self { below: standard_score(chance), above: 1.25 }
    }

    /// The standard deviation of the error of a candidate's estimate, if it is a neighbour.
    #[inline]
    pub fn deviation(self, candidate: &Candidate) -> f32 {
        (candidate.estimate - candidate.lower) * self.below.recip()
    }
}

/// Which rows a walk still has a use for: as neighbours, or as [voters](super::stopping).
#[derive(Clone, Copy)]
pub(super) struct Cut {
    k: usize,
    /// No neighbour lies beyond this.
    ceiling: f32,
    /// Nor, probably, beyond this: the k-th upper end. `None` if the walk may not guess.
    pub guess: Option<f32>,
    /// The estimate of the last voter.
    pub last_voter: f32,
}

impl Cut {
    pub fn new(k: usize, ceiling: f32, may_guess: bool) -> Self {
        Self { k, ceiling, guess: may_guess.then_some(f32::INFINITY), last_voter: f32::INFINITY }
    }

    /// A row that lies beyond this is taken for no neighbour.
    #[inline]
    pub fn bound(&self) -> f32 {
        self.guess.map_or(self.ceiling, |guess| guess.min(self.ceiling))
    }

    /// About how many rows are of use.
    pub fn voters(&self) -> usize {
        if self.ceiling < f32::INFINITY { FEWEST_VOTERS } else { self.k.max(FEWEST_VOTERS) }
    }

    /// Takes account of some eligible rows, by a `bound` from [`least`].
    pub fn tighten(&mut self, estimates: &[f32], uppers: &[f32], bound: impl Fn(&[f32], usize, f32) -> f32) {
        if let Some(guess) = &mut self.guess {
            *guess = bound(uppers, self.k.max(FEWEST_TO_GUESS_FROM), *guess);
        }
        self.last_voter = bound(estimates, self.k.max(FEWEST_VOTERS), self.last_voter);
        if self.k > FEWEST_VOTERS && self.last_voter > self.ceiling {
            self.last_voter = self.ceiling.max(bound(estimates, FEWEST_VOTERS, self.last_voter));
        }
    }

    /// As it would be if only one in so `many` of `rows` were eligible, or a little tighter.
    pub fn thinned(mut self, rows: &[Candidate], many: usize) -> Self {
        let (estimates, uppers): (Vec<_>, Vec<_>) = rows.iter().map(|row| (row.estimate, row.upper)).unzip();
        self.tighten(&estimates, &uppers, |values, k, most| {
            least::bound(values, (k - k.div_ceil(16)).saturating_mul(many), most)
        });
        self
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.bound() <= other.bound() && self.last_voter <= other.last_voter
    }

    pub fn prune(&self, candidates: &mut Vec<Candidate>) {
        let bound = self.bound();
        retain(candidates, |candidate| (candidate.lower <= bound) | (candidate.estimate <= self.last_voter));
    }
}

/// The rows that set a walk's [`Cut`].
#[derive(Default)]
pub(super) struct Leaders {
    /// The estimates of the voters, and the positions at which they were found.
    pub estimates: Vec<f32>,
    pub positions: Vec<f32>,
    /// The upper ends that are within the guess.
    uppers: Vec<f32>,
    places: Vec<u32>,
}

impl Leaders {
    /// Tightens `cut` by some eligible rows, which were `found` in the partitions at `positions`.
    pub fn admit(&mut self, found: &[Candidate], positions: &[f32], cut: &mut Cut) {
        let Self { estimates, uppers, places, .. } = self;
        let known = (estimates.len(), uppers.len());
        estimates.extend(found.iter().map(|row| row.estimate));
        self.positions.extend(found.iter().map(|row| positions[row.rank as usize]));
        uppers.extend(found.iter().map(|row| row.upper));
        let mut drop_beyond = |cut: &Cut, estimates: &mut Vec<f32>, uppers: &mut Vec<f32>| {
            keep_within(estimates, cut.last_voter, places);
            keep_places(&mut self.positions, places);
            keep_within(uppers, cut.guess.unwrap_or(f32::NEG_INFINITY), places);
        };
        drop_beyond(cut, estimates, uppers);
        // Late in a walk, most rounds bring no new leader of one kind or the other.
        let if_grown = |values: &[f32], known: usize| if values.len() > known { values.len() } else { 0 };
        cut.tighten(
            &estimates[..if_grown(estimates, known.0)],
            &uppers[..if_grown(uppers, known.1)],
            least::bound,
        );
        drop_beyond(cut, estimates, uppers);
    }
}

/// Keeps the `values` that are within `limit`, and sets `places` to where they were.
fn keep_within(values: &mut Vec<f32>, limit: f32, places: &mut Vec<u32>) {
    places.clear();
    least::within(values, limit, places);
    keep_places(values, places);
}

fn keep_places(values: &mut Vec<f32>, places: &[u32]) {
    if places.len() < values.len() {
        places.iter().enumerate().for_each(|(to, &from)| values[to] = values[from as usize]);
        values.truncate(places.len());
    }
}

/// Like `Vec::retain`, without a branch that cannot be predicted.
pub(super) fn retain(candidates: &mut Vec<Candidate>, stays: impl Fn(&Candidate) -> bool) {
    let mut kept = 0;
    for at in 0..candidates.len() {
        let candidate = candidates[at];
        candidates[kept] = candidate;
        kept += usize::from(stays(&candidate));
    }
    candidates.truncate(kept);
}

/// Removes about the `count` candidates with the best estimates, and returns them.
pub(super) fn take_best(waiting: &mut Vec<Candidate>, count: usize) -> Vec<Candidate> {
    if count >= waiting.len() {
        return std::mem::take(waiting);
    }
    let estimates: Vec<_> = waiting.iter().map(|candidate| candidate.estimate).collect();
    let mut best = Vec::new();
    least::within(&estimates, least::bound(&estimates, count, f32::INFINITY), &mut best);
    // Any number may tie.
    best.truncate(2 * count);
    best.into_iter().rev().map(|at| waiting.swap_remove(at as usize)).collect()
}

/// What one query's walk has left to be measured.
pub(crate) struct Shortlist {
    pub(super) candidates: Vec<Candidate>,
    pub(super) units: Units,
    /// Rows that score higher may have been left out, on a guess that k do not.
    pub guess: f64,
}

impl Default for Shortlist {
    fn default() -> Self {
        Self { candidates: Vec::new(), units: Units::default(), guess: f64::INFINITY }
    }
}

/// A [`Shortlist`] on its way between tasks. There may be tens of thousands of candidates, and columns of
/// them are encoded ten times as fast as a message for each.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SentShortlist {
    #[prost(fixed64, repeated, tag = "1")]
    ids: Vec<u64>,
    #[prost(float, repeated, tag = "2")]
    lowers: Vec<f32>,
    #[prost(float, repeated, tag = "3")]
    estimates: Vec<f32>,
    #[prost(float, repeated, tag = "4")]
    uppers: Vec<f32>,
    #[prost(message, required, tag = "5")]
    units: Units,
    #[prost(double, tag = "6")]
    guess: f64,
}

impl From<Shortlist> for SentShortlist {
    fn from(Shortlist { candidates, units, guess }: Shortlist) -> Self {
        let columns = candidates.into_iter().map(|row| (row.id, row.lower, row.estimate, row.upper));
        let (ids, lowers, estimates, uppers) = columns.collect();
        Self { ids, lowers, estimates, uppers, units, guess }
    }
}

impl From<SentShortlist> for Shortlist {
    fn from(SentShortlist { ids, lowers, estimates, uppers, units, guess }: SentShortlist) -> Self {
        let candidate = |(((id, lower), estimate), upper)| Candidate { id, lower, estimate, upper, rank: 0 };
        let candidates = ids.into_iter().zip(lowers).zip(estimates).zip(uppers).map(candidate).collect();
        Self { candidates, units, guess }
    }
}

impl Shortlist {
    pub fn is_empty(&self) -> bool {
        self.candidates.is_empty()
    }

    /// Each candidate with the estimate of its score.
    pub fn estimates(&self) -> impl Iterator<Item = Neighbor> {
        self.candidates
            .iter()
            .map(|found| Neighbor { id: found.id, score: self.units.to_score(found.estimate) })
    }

    /// Makes one guess at the `k`-th score of all the `lists` of a query and of its `known` scores, and drops
    /// the candidates that lie beyond it.
    pub fn prune_together(lists: &mut [Self], known: impl Iterator<Item = f64>, k: usize) {
        let mut uppers: Vec<_> = known.collect();
        let mut guess = f64::INFINITY;
        for list in &*lists {
            uppers.extend(list.candidates.iter().map(|candidate| list.units.to_score(candidate.upper)));
            guess = guess.min(list.guess);
        }
        let k = k.max(FEWEST_TO_GUESS_FROM);
        if uppers.len() >= k && !lists.iter().all(Self::is_empty) {
            guess = guess.min(*uppers.select_nth_unstable_by(k - 1, f64::total_cmp).1);
        }
        for list in lists {
            let bound = list.units.to_space(guess);
            retain(&mut list.candidates, |candidate| candidate.lower <= bound);
            list.guess = guess;
        }
    }
}
