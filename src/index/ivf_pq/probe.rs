//! One query's walk through the partitions, in rounds, and the rule for when it has gone far enough.
//!
//! The rule looks only at where the best rows so far were found. Each of them casts a vote for going
//! on, which fades as the walk leaves it behind, both in rows scanned and in distance. The mean vote
//! is the *risk*. It has no units, so one calibration of risk against recall carries over to any
//! number of rows, to filters, and to queries unlike the data.

use std::ops::Range;

use super::Metric;
use super::calibration::RiskLimits;
use super::candidate::{Candidate, Margins, likely_bound, prune};
use super::model::Model;
use super::ranking::Ranking;
use super::scan::{Estimator, Source};
use super::space::Units;
use crate::base::{Control, Counter, Result};

/// How fast a vote fades with distance.
const FADING: f32 = 5.0;
/// The rows that the first round scans at least.
const FIRST_ROWS: f32 = 200.0;
/// A round multiplies the rows scanned by at most this, so that its bound is not far out of date.
const GROWTH: f32 = 4.0;
/// However few rows lie within the greatest distance, the walk goes as far as it would for this many.
const FEWEST_VOTES: usize = 10;
/// The codes that one thread scans at a time, and that one batch of reads holds at most.
const SHARED_JOB_BYTES: usize = 512 << 10;
const LONE_JOB_BYTES: usize = 8 << 20;

/// What a walk is to find.
#[derive(Clone, Copy)]
pub(crate) struct Goal {
    /// Not zero.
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
    Risk(RiskLimits),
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
    /// For each partition scanned, the rows that passed the masks in it and in all before it.
    passed: Vec<f32>,
    /// The rows in those partitions.
    rows: f32,
    pub(super) candidates: Vec<Candidate>,
    /// The k-th distance is likely under this.
    bound: f32,
}

impl<'a> Probe<'a> {
    /// Starts a walk through `sources`, which share one model, for a query of its dimension.
    pub fn new(sources: &'a [Source<'a>], query: &[f32], goal: Goal, control: &'a Control) -> Self {
        let model = &*sources[0].segment.model;
        let (point, units) = model.space.place_query(query);
        let estimator = Estimator::new(model, &point, goal.margins);
        let (ranking, passed, candidates) = (Ranking::new(model, point), Vec::with_capacity(128), Vec::new());
        Self {
            model,
            sources,
            goal,
            control,
            units,
            estimator,
            ranking,
            passed,
            rows: 0.0,
            candidates,
            bound: f32::INFINITY,
        }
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
        let scans =
            if is_parallel { file.context().map(jobs, scan) } else { jobs.into_iter().map(scan).collect() }?;

        let mut found = Vec::new();
        self.passed.resize(ranks.end, 0.0);
        for scanned in scans {
            scanned.passing.iter().for_each(|&(rank, rows)| self.passed[rank as usize] += rows as f32);
            if found.is_empty() { found = scanned.candidates } else { found.extend(scanned.candidates) }
        }
        (ranks.start.max(1)..ranks.end).for_each(|rank| self.passed[rank] += self.passed[rank - 1]);
        self.rows = rows;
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
            self.bound = self.bound.min(greatest.max(likely_bound(&self.candidates, FEWEST_VOTES)));
        }
        prune(&mut self.candidates, self.bound);
    }

    /// The candidates, with their intervals in the units of the metric.
    pub fn finish(mut self) -> Vec<Candidate> {
        for Candidate { lower, upper, .. } in &mut self.candidates {
            [*lower, *upper] =
                [*lower, *upper].map(|end| self.units.to_metric(end).clamp(f32::MIN / 2.0, f32::MAX / 2.0));
        }
        self.candidates
    }

    /// The partitions scanned so far.
    pub(super) fn scanned(&self) -> usize {
        self.passed.len()
    }

    /// The ranks that the next round scans, and the rows that will then have been scanned.
    fn next_ranks(&mut self, until: Until) -> (Range<usize>, f32) {
        let (from, before) = (self.scanned(), self.rows);
        let first_k =
            if self.goal.max_distance < f32::INFINITY { self.goal.k.min(FEWEST_VOTES) } else { self.goal.k };
        let most = if from == 0 {
            FIRST_ROWS.max(1.5 * first_k as f32 / self.goal.share)
        } else {
            (before * GROWTH).max(1.0)
        };
        let (risk, fewest, limit) = match until {
            Until::Risk(limits) => (self.risk().map(|risk| (limits.of(risk.votes), risk)), 0, usize::MAX),
            Until::Partitions(count) => {
                (None, count, if self.bound < f32::INFINITY || from == 0 { count } else { usize::MAX })
            }
        };
        let passed = self.passed.last().copied().unwrap_or(0.0);
        let (mut to, mut rows) = (from, before);
        while to < limit && (rows < most || to < fewest) {
            let Some(next) = self.ranking.get(to) else { break };
            if let Some((limit, risk)) = &risk {
                // New rows will add to the risk, so a round that has to run goes a little further.
                let limit = if to == from { *limit } else { *limit * 0.9 };
                if risk.at(next.key, passed * rows / before) <= limit {
                    break;
                }
            }
            rows += self.sources.iter().map(|source| source.segment.rows(next.partition) as f32).sum::<f32>();
            to += 1;
        }
        (from..to, rows)
    }

    /// The votes of the best rows so far; `None` until there are enough.
    fn risk(&self) -> Option<Risk> {
        if self.bound == f32::INFINITY {
            return None;
        }
        let ranked = &self.ranking.ranked[..self.scanned()];
        let (first, last) = (ranked[0], ranked[ranked.len() - 1]);
        let to_edge = first.distance + (last.key - first.key).max(0.0);
        let to_kth =
            if self.model.metric() == Metric::Dot { to_edge } else { self.bound.max(to_edge / 64.0) };
        let fading = crate::index::ivf_pq::knob("FADE", FADING) / (to_kth * to_edge).sqrt().max(1e-20);
        let mut votes = vec![0u32; ranked.len()];
        for candidate in &self.candidates {
            votes[candidate.rank as usize] += u32::from(candidate.upper <= self.bound);
        }
        let mut risk = Risk { key: last.key, fading, sum: 0.0, votes: 0 };
        for ((votes, ranked), passed) in
            votes.into_iter().zip(ranked).zip(&self.passed).filter(|((votes, _), _)| *votes > 0)
        {
            risk.sum += votes as f32 * passed * (fading * (ranked.key - last.key)).min(0.0).exp();
            risk.votes += votes as usize;
        }
        Some(risk)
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

/// The votes as they stood at the partition with `key`.
struct Risk {
    key: f32,
    fading: f32,
    sum: f32,
    votes: usize,
}

impl Risk {
    /// The risk of stopping short of the partition with `key`, after `passed` rows, if none of them was better.
    fn at(&self, key: f32, passed: f32) -> f32 {
        self.sum / (self.votes.max(1) as f32 * passed) * (self.fading * (self.key - key)).exp()
    }
}
