//! One query's walk through the partitions, nearest first, in rounds that each read one batch of lists.

use std::ops::Range;

use super::candidate::{Candidate, Margins, likely_bound, prune};
use super::model::Model;
use super::ranking::Ranking;
use super::risk::{FEWEST_HITS, Risk};
use super::scan::{Estimator, Source};
use super::space::Units;
use crate::base::{Control, Counter, Result};

/// The fewest in a first round. A floor in rows would make a calibration's sparse trial walk too far.
const FIRST_PARTITIONS: usize = 5;
/// A round multiplies the rows scanned by at most this, so that its bound is not far out of date.
const GROWTH: f32 = 9.0;
/// The codes that one thread scans at a time, and that one batch of reads holds at most.
const SHARED_JOB_BYTES: usize = 512 << 10;
const LONE_JOB_BYTES: usize = 8 << 20;

/// Far nearer zero than the least end, so that a row with no estimate is measured first.
const GREATEST_END: f32 = 1e36;

/// What a walk is to find.
#[derive(Clone, Copy)]
pub(crate) struct Goal {
    pub k: usize,
    pub max_distance: f32,
    pub margins: Margins,
    /// About what share of the rows is eligible.
    pub share: f32,
    /// Whether the caller drops some candidates of each round, so that no others can be ruled out by them.
    pub is_sifted: bool,
    /// Whether long rounds may use other threads.
    pub is_parallel: bool,
}

/// When a walk ends, once it has found k rows.
#[derive(Clone, Copy)]
pub(crate) enum Until {
    Risk(f32),
    Partitions(usize),
}

pub(crate) struct Probe<'a> {
    model: &'a Model,
    sources: &'a [Source<'a>],
    goal: Goal,
    control: &'a Control,
    units: Units,
    estimator: Estimator,
    ranking: Ranking<'a>,
    /// The partitions that have been scanned, and the rows in them.
    scanned: usize,
    rows: f32,
    candidates: Vec<Candidate>,
    /// The k-th distance is likely under this.
    bound: f32,
}

impl<'a> Probe<'a> {
    /// Starts a walk through `sources`, which share one model, for a query of its dimension.
    pub fn new(sources: &'a [Source<'a>], query: &[f32], goal: Goal, control: &'a Control) -> Self {
        let model = &*sources[0].segment.model;
        let (point, units) = model.space.place_query(query);
        let estimator = Estimator::new(model, &point, goal.margins);
        let (ranking, goal) = (Ranking::new(model, point), Goal { k: goal.k.max(FEWEST_HITS), ..goal });
        let (scanned, rows, candidates, bound) = (0, 0.0, Vec::with_capacity(256), f32::INFINITY);
        Self { model, sources, goal, control, units, estimator, ranking, scanned, rows, candidates, bound }
    }

    /// Scans more partitions and returns their candidates, to be passed to [`admit`](Self::admit).
    /// `None` means that the walk has gone far enough.
    pub fn round(&mut self, until: Until) -> Result<Option<Vec<Candidate>>> {
        let (ranks, rows) = self.next_ranks(until);
        if ranks.is_empty() {
            return Ok(None);
        }
        self.control.count(Counter::Partitions, ranks.len() as u64);
        self.control.count(Counter::Candidates, (rows - self.rows) as u64);
        let is_long = (rows - self.rows) as usize * self.model.code_len() > 2 * SHARED_JOB_BYTES;
        let file = &self.sources[0].segment.file;
        let is_parallel = self.goal.is_parallel && (is_long || file.is_remote());
        let job_bytes = if is_parallel && !file.is_remote() { SHARED_JOB_BYTES } else { LONE_JOB_BYTES };
        let jobs = self.jobs(ranks.clone(), job_bytes / self.model.code_len());
        let limits = (self.bound, (!self.goal.is_sifted).then_some(self.goal.k));
        let scan = |(source, ranks): (&Source, Vec<u32>)| {
            self.estimator.scan(source, &ranks, &self.ranking.ranked, limits, self.control)
        };
        let mut found = if is_parallel {
            file.context().map(jobs, scan)?.concat()
        } else {
            let mut scans = jobs.into_iter().map(scan);
            let mut found = scans.next().transpose()?.unwrap_or_default();
            scans.try_for_each(|more| more.map(|more| found.extend(more)))?;
            found
        };
        if self.scanned == 0 {
            let long_rows =
                self.sources.iter().flat_map(|source| source.segment.long_rows(source.mask.as_ref()));
            found.extend(long_rows.map(Candidate::unknown));
        }
        (self.scanned, self.rows) = (ranks.end, rows);
        Ok(Some(found))
    }

    /// Adds the candidates of a round, or those of them that are eligible.
    pub fn admit(&mut self, found: &[Candidate]) {
        if found.is_empty() {
            return;
        }
        self.candidates.extend_from_slice(found);
        self.bound = self.bound.min(likely_bound(&self.candidates, self.goal.k));
        if self.goal.max_distance < f32::INFINITY {
            let greatest = self.units.to_space(self.goal.max_distance.next_up());
            self.bound = self.bound.min(greatest.max(likely_bound(&self.candidates, FEWEST_HITS)));
        }
        prune(&mut self.candidates, self.bound);
    }

    /// The candidates, with their intervals in the units of the metric.
    pub fn finish(mut self) -> Vec<Candidate> {
        for Candidate { lower, upper, .. } in &mut self.candidates {
            [*lower, *upper] =
                [*lower, *upper].map(|end| self.units.to_metric(end).clamp(f32::MIN / 2.0, GREATEST_END));
        }
        self.candidates
    }

    /// The ranks that the next round scans, and the rows that will then have been scanned.
    fn next_ranks(&mut self, until: Until) -> (Range<usize>, f32) {
        let (from, has_enough) = (self.scanned, self.bound < f32::INFINITY);
        let Goal { k, max_distance, share, .. } = self.goal;
        let (risk, fewest, last) = match until {
            Until::Risk(limit) => (has_enough.then(|| (self.risk(), limit)), FIRST_PARTITIONS, usize::MAX),
            Until::Partitions(count) if has_enough || from == 0 => (None, count, count),
            Until::Partitions(count) => (None, count, usize::MAX),
        };
        let first_hits = if max_distance < f32::INFINITY { FEWEST_HITS } else { k };
        let most_rows = if from == 0 { 2.0 * first_hits as f32 / share } else { self.rows * GROWTH + 1.0 };
        let (mut to, mut rows) = (from, self.rows);
        while to < last && (rows < most_rows || to < fewest) {
            let Some(next) = self.ranking.get(to) else { break };
            // The risk falls slowly, so a long walk need not ask at every step.
            let asks = (to - from).is_multiple_of(1 << (to / 16).max(1).ilog2());
            // A round that has to run goes a little further, so that another seldom has to.
            let slack = if to == from { 1.08 } else { 0.97 };
            if asks && risk.as_ref().is_some_and(|(risk, limit)| risk.at(&next, to) <= limit * slack) {
                break;
            }
            rows += self.sources.iter().map(|source| source.segment.rows(next.partition) as f32).sum::<f32>();
            to += 1;
        }
        (from..to, rows)
    }

    fn risk(&self) -> Risk {
        let ranked = &self.ranking.ranked;
        let best = self.candidates.iter().filter(|candidate| candidate.upper <= self.bound);
        Risk::new(
            &ranked[0],
            self.model.lift_spread,
            self.bound,
            best.map(|candidate| ranked[candidate.rank as usize].key),
        )
    }

    /// Cuts the lists at `ranks` that are not empty into jobs of about `job_rows`.
    fn jobs(&self, ranks: Range<usize>, job_rows: usize) -> Vec<(&'a Source<'a>, Vec<u32>)> {
        let mut jobs = Vec::new();
        for source in self.sources {
            let mut held = usize::MAX;
            for rank in ranks.clone() {
                let rows = source.segment.rows(self.ranking.ranked[rank].partition) as usize;
                if rows > 0 && held > job_rows {
                    jobs.push((source, Vec::with_capacity((ranks.end - rank).min(256))));
                    held = 0;
                }
                if let Some((_, ranks)) = jobs.last_mut().filter(|_| rows > 0) {
                    ranks.push(rank as u32);
                    held += rows;
                }
            }
        }
        jobs
    }
}
