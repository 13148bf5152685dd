//! One query's walk through the partitions, nearest first, in rounds that each read one batch of lists.
//! The walks of many queries take their rounds together, and so share those reads.

use std::ops::Range;

use super::candidate::{Candidate, Margins, likely_bound, prune};
use super::model::Model;
use super::ranking::Ranking;
use super::risk::{FEWEST_HITS, Risk};
use super::scan::{Estimator, Seeker, Source, Visit};
use super::space::Units;
use crate::base::{Control, Counter, Result};

/// The fewest in a first round. A floor in rows would make a calibration's sparse trial walk too far.
const FIRST_PARTITIONS: usize = 5;
/// A round multiplies the rows scanned by at most this, so that its bound is not far out of date.
const GROWTH: f32 = 9.0;
/// Centroids surround a central query, so their partitions reach nearer to it than their distances suggest.
/// Right at the centre, the risk must be this many times lower.
const CENTRAL_CAUTION: f32 = 32.0;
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
#[derive(Clone, Copy, PartialEq)]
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
    /// The end that the walk has reached.
    reached: Option<Until>,
}

impl<'a> Probe<'a> {
    /// Starts a walk through `sources`, which share one model, for a query of its dimension.
    pub fn new(sources: &'a [Source<'a>], query: &[f32], goal: Goal, control: &'a Control) -> Self {
        let model = &*sources[0].segment.model;
        let (point, units) = model.space.place_query(query);
        let estimator = Estimator::new(model, &point, goal.margins);
        let (ranking, goal) = (Ranking::new(model, point), Goal { k: goal.k.max(FEWEST_HITS), ..goal });
        let (scanned, rows, candidates, bound) = (0, 0.0, Vec::with_capacity(256), f32::INFINITY);
        Self {
            model,
            sources,
            goal,
            control,
            units,
            estimator,
            ranking,
            scanned,
            rows,
            candidates,
            bound,
            reached: None,
        }
    }

    /// Has each walk scan more partitions, and returns its candidates, to be passed to [`admit`](Self::admit).
    /// `None` means that all have gone far enough. They must have the same sources and goal.
    pub fn round(probes: &mut [Self], until: Until) -> Result<Option<Vec<Vec<Candidate>>>> {
        let Self { model, sources, goal, control, .. } = probes[0];
        let (mut visits, mut new_rows) = (Vec::new(), 0.0);
        let mut found = vec![Vec::new(); probes.len()];
        for (number, probe) in probes.iter_mut().enumerate().filter(|(_, probe)| probe.reached != Some(until))
        {
            let (ranks, rows) = probe.next_ranks(until);
            probe.reached = ranks.is_empty().then_some(until);
            if probe.scanned == 0 && !ranks.is_empty() {
                let long_rows =
                    sources.iter().flat_map(|source| source.segment.long_rows(source.mask.as_ref()));
                found[number].extend(long_rows.map(Candidate::unknown));
            }
            new_rows += rows - probe.rows;
            (probe.scanned, probe.rows) = (ranks.end, rows);
            visits.extend(ranks.map(|rank| Visit::new(probe.ranking.ranked[rank].partition, number, rank)));
        }
        if visits.is_empty() {
            return Ok(None);
        }
        control.count(Counter::Partitions, visits.len() as u64);
        control.count(Counter::Candidates, new_rows as u64);
        visits.sort_unstable();

        let (file, seekers) = (&sources[0].segment.file, probes.iter().map(Self::seeker).collect::<Vec<_>>());
        let is_long = new_rows as usize * model.code_len() > 2 * SHARED_JOB_BYTES;
        let is_parallel = file.is_remote() || goal.is_parallel && is_long;
        let job_bytes = if is_parallel && !file.is_remote() { SHARED_JOB_BYTES } else { LONE_JOB_BYTES };
        let jobs = jobs(sources, &visits, job_bytes / model.code_len());
        if !is_parallel {
            jobs.iter()
                .try_for_each(|(source, visits)| source.scan(visits, &seekers, &mut found, control))?;
            return Ok(Some(found));
        }
        let alone = |(source, visits): &(&Source, Vec<Visit>)| {
            let mut found = vec![Vec::new(); seekers.len()];
            source.scan(visits, &seekers, &mut found, control).map(|()| found)
        };
        for more in file.context().map(&jobs, alone)? {
            found.iter_mut().zip(more).for_each(|(found, more)| found.extend(more));
        }
        Ok(Some(found))
    }

    fn seeker(&self) -> Seeker<'_> {
        let k = (!self.goal.is_sifted).then_some(self.goal.k);
        Seeker { estimator: &self.estimator, ranked: &self.ranking.ranked, bound: self.bound, k }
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
            Until::Risk(limit) => {
                let limit = limit / CENTRAL_CAUTION.powf(self.ranking.centrality.powi(2));
                (has_enough.then(|| (self.risk(), limit)), FIRST_PARTITIONS, usize::MAX)
            }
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
}

/// Cuts the visits to lists that are not empty into jobs that read about `job_rows`.
fn jobs<'s>(
    sources: &'s [Source<'s>],
    visits: &[Visit],
    job_rows: usize,
) -> Vec<(&'s Source<'s>, Vec<Visit>)> {
    let mut jobs = Vec::new();
    for source in sources {
        let mut held = usize::MAX;
        for together in Visit::by_partition(visits) {
            let rows = source.segment.rows(together[0].partition()) as usize;
            if rows > 0 && held > job_rows {
                jobs.push((source, Vec::with_capacity(visits.len().min(256))));
                held = 0;
            }
            if let Some((_, visits)) = jobs.last_mut().filter(|_| rows > 0) {
                together.iter().for_each(|&visit| visits.push(visit));
                held += rows;
            }
        }
    }
    jobs
}
