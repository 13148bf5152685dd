//! One query's walk through the partitions, the most promising first, in rounds that each read one batch
//! of lists. The walks of many queries take their rounds together, and so share those reads.

use super::candidate::{Candidate, Cut, Leaders, Shortlist, retain, take_best};
use super::estimator::{CENTROID_DOUBT, Estimator};
use super::ranking::{PartitionOrder, RankedPartition};
use super::replay::{WalkRecord, tally};
use super::scan::{PartitionVisit, SearchedSegment, Seeker};
use super::search::{RowFilter, Searcher};
use super::space::ROUNDING;
use super::stopping::{Limit, Standing, Votes};
use crate::base::{Counter, Result};
use crate::index::vector::Metric;
use crate::kernel::vector::least;
use crate::runtime::costs;

/// The fewest in a first round.
const FIRST_PARTITIONS: usize = 6;
/// A stray query's squared distance to any centroid is over this many times a usual row's to its own.
const STRAY: f32 = 2.0;
/// A round multiplies the rows passed by at most this, so that its bound is not far out of date.
pub(super) const GROWTH: f32 = 6.0;
/// A walk that is set to cost more than its budget gives up once it has spent this share of it.
const PATIENCE: f32 = 0.15;
/// The codes that one thread scans at a time, and that one batch of reads holds at most.
const SHARED_JOB_BYTES: usize = 512 << 10;
const LONE_JOB_BYTES: usize = 8 << 20;

/// When a walk ends, once it has found k rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Until {
    /// When the mean [vote](super::stopping) is within this.
    Vote(Limit),
    Partitions(usize),
}

pub(super) struct Probe<'a> {
    searcher: &'a Searcher<'a>,
    estimator: Estimator,
    ranking: PartitionOrder<'a>,
    /// The position of the middle of each partition that has been passed, in rows, and of the end of the last.
    positions: Vec<f32>,
    end: f32,
    candidates: Vec<Candidate>,
    cut: Cut,
    leaders: Leaders,
    /// The work of this query so far.
    pub nanos: f32,
    /// Whether an exact search would be quicker than going on.
    pub gave_up: bool,
    /// The end that the walk has reached.
    reached: Option<Until>,
    /// If the walk is to be replayed, every row that it has had a use for.
    history: Option<Vec<Candidate>>,
}

impl<'a> Probe<'a> {
    /// Starts a walk for rows that score at most `ceiling`, by a query that has cost `nanos` already.
    pub fn new(searcher: &'a Searcher<'a>, query: &[f32], ceiling: f64, may_guess: bool, nanos: f32) -> Self {
        let Searcher { model, sources, goal, .. } = searcher;
        let query = model.space.place_query(query);
        Self {
            searcher,
            estimator: Estimator::new(model, &query, goal.margins),
            cut: Cut::new(goal.k, query.units.to_space(ceiling), may_guess),
            leaders: Leaders::default(),
            gave_up: query.is_clamped,
            ranking: PartitionOrder::new(model, sources, query),
            positions: Vec::with_capacity(256),
            end: 0.0,
            candidates: Vec::with_capacity(384),
            nanos: nanos + costs::query_start(model.space.width()),
            reached: None,
            history: None,
        }
    }

    /// Starts a walk that can be [replayed](Self::replay).
    pub fn recorded(searcher: &'a Searcher<'a>, query: &[f32]) -> Self {
        Self { history: Some(Vec::new()), ..Self::new(searcher, query, f64::MAX, true, 0.0) }
    }

    /// What a recorded walk would have seen after each of the partitions that it has passed.
    pub fn replay(&self) -> WalkRecord {
        let history = self.history.as_deref().unwrap_or_default();
        let mut standings = Vec::with_capacity(self.positions.len());
        let mut end = 0.0;
        tally(history, &self.positions, |voters| {
            let rank = standings.len();
            end += self.length(self.rows(self.ranking.ranked[rank].partition));
            standings.push(self.standing(rank, end, voters));
        });
        let (partitions, end) = self.first_round();
        let first = standings.partition_point(|standing| standing.end < end).max(partitions - 1);
        WalkRecord { standings, first }
    }

    /// Takes walks of one searcher to their end. False if `row_filter` gave up.
    pub fn walk(probes: &mut [Self], until: Until, mut row_filter: Option<&mut RowFilter>) -> Result<bool> {
        let mut is_first = true;
        loop {
            let mut visits = Vec::with_capacity(128 * probes.len());
            let mut rows = 0;
            for (number, probe) in probes.iter_mut().enumerate() {
                let before = visits.len();
                while visits.len() == before && !probe.gave_up && probe.reached != Some(until) {
                    rows += probe.plan_round(until, number, &mut visits);
                }
            }
            if visits.is_empty() {
                return Ok(true);
            }
            let is_hopeful = std::mem::take(&mut is_first) && probes[0].searcher.goal.selectivity > 0.5;
            let goes_on = match row_filter.as_deref_mut() {
                None => {
                    let found = Self::scan(probes, visits, rows, Some(1))?;
                    probes.iter_mut().zip(found).for_each(|(probe, found)| probe.admit(&found));
                    true
                }
                Some(row_filter) if is_hopeful => Self::scan_hopefully(probes, visits, rows, row_filter)?,
                Some(row_filter) => {
                    let found = Self::scan(probes, visits, rows, None)?;
                    Self::admit_passing(probes, found, row_filter)?
                }
            };
            if !goes_on {
                return Ok(false);
            }
        }
    }

    /// A first round has no bound, and would have to find the id of every row to test it. This takes only the best,
    /// as most rows are likely to pass, and starts again for the walks where too few did.
    fn scan_hopefully(
        probes: &mut [Self],
        mut visits: Vec<PartitionVisit>,
        rows: u64,
        row_filter: &mut RowFilter,
    ) -> Result<bool> {
        const THINNING: usize = 3;
        let before: Vec<_> = probes.iter().map(|probe| probe.cut).collect();
        let found = Self::scan(probes, visits.clone(), rows, Some(THINNING))?;
        let whole: Vec<_> =
            before.iter().zip(&found).map(|(cut, found)| cut.thinned(found, THINNING)).collect();
        if !Self::admit_passing(probes, found, row_filter)? {
            return Ok(false);
        }
        let is_short: Vec<_> =
            probes.iter().zip(&whole).map(|(probe, whole)| !probe.cut.is_within(whole)).collect();
        visits.retain(|visit| is_short[visit.seeker()]);
        if visits.is_empty() {
            return Ok(true);
        }
        for ((probe, cut), _) in probes.iter_mut().zip(before).zip(is_short).filter(|(_, is_short)| *is_short)
        {
            probe.cut = cut;
            probe.leaders = Leaders::default();
            probe.candidates.clear();
        }
        let rows = visits.iter().map(|visit| probes[0].rows(visit.partition())).sum();
        let found = Self::scan(probes, visits, rows, None)?;
        Self::admit_passing(probes, found, row_filter)
    }

    /// The partitions that have been scanned or ruled out.
    pub fn passed(&self) -> &[RankedPartition] {
        &self.ranking.ranked[..self.positions.len()]
    }

    /// At least `count` rows of a recorded walk, the best estimate first.
    pub fn best(&self, count: usize) -> Vec<Candidate> {
        let history = self.history.as_deref().unwrap_or_default();
        let estimates: Vec<_> = history.iter().map(|row| row.estimate).collect();
        let mut places = Vec::new();
        least::within(&estimates, least::rough_bound(&estimates, count, f32::INFINITY), &mut places);
        let mut best: Vec<_> = places.into_iter().map(|at| history[at as usize]).collect();
        best.sort_unstable_by(|a, b| a.estimate.total_cmp(&b.estimate));
        best
    }

    pub fn finish(mut self) -> Shortlist {
        let bound = self.cut.bound();
        retain(&mut self.candidates, |candidate| candidate.lower <= bound);
        let units = self.ranking.query.units;
        let guess = self.cut.guess.map_or(f64::INFINITY, |guess| units.to_score(guess));
        Shortlist { candidates: self.candidates, units, guess }
    }

    /// The partitions that the walk must pass, and the position that it is now set to end at.
    fn destination(&self, until: Until) -> (usize, f32) {
        match (until, self.positions.len().checked_sub(1)) {
            (Until::Partitions(count), last) if last.is_none() || self.cut.bound() < f32::INFINITY => {
                (count, 0.0)
            }
            (Until::Vote(_), None) => self.first_round(),
            (Until::Vote(limit), Some(last)) if self.cut.last_voter < f32::INFINITY => {
                let voters =
                    (Votes::of(self.leaders.positions.iter().copied()), self.leaders.estimates.iter().sum());
                (0, limit.destination(self.standing(last, self.end, Some(voters))))
            }
            _ => (0, f32::INFINITY),
        }
    }

    fn first_round(&self) -> (usize, f32) {
        (FIRST_PARTITIONS, 2.0 * self.cut.voters() as f32 / self.searcher.goal.selectivity)
    }

    /// At the `end` of the partition at `rank`, with the votes of a full number of voters and the sum of their estimates.
    fn standing(&self, rank: usize, end: f32, voters: Option<(Votes, f32)>) -> Standing {
        let Searcher { model, least_position, .. } = self.searcher;
        let nearness =
            |(votes, estimates): (Votes, f32)| votes.mean(estimates) / self.ranking.ranked[rank].key;
        Standing {
            end,
            position: voters.map_or(f32::INFINITY, |(votes, _)| votes.position().max(*least_position)),
            nearness: voters.filter(|_| model.has_distances_as_keys).map_or(1.0, nearness),
            is_stray: self.is_stray(),
        }
    }

    fn rows(&self, partition: u32) -> u64 {
        self.searcher.sources.iter().map(|source| u64::from(source.segment.rows(partition))).sum()
    }

    /// How far a partition of so many `rows` advances the walk. A heap of copies says little of other rows.
    fn length(&self, rows: u64) -> f32 {
        (rows as i64 as f32).max(1.0).min(2.0 * self.searcher.step)
    }

    /// Whether the query lies much farther from its first centroids than rows do from theirs.
    fn is_stray(&self) -> bool {
        let is_far = |ranked: &RankedPartition| ranked.distance > STRAY * self.searcher.usual_residual;
        self.searcher.model.has_distances_as_keys && self.passed().iter().take(FIRST_PARTITIONS).all(is_far)
    }

    /// Adds the visits of this walk's next round, and returns the rows in them.
    fn plan_round(&mut self, until: Until, number: usize, visits: &mut Vec<PartitionVisit>) -> u64 {
        let Searcher { goal, model, group_stride, .. } = self.searcher;
        let (partitions, destination) = self.destination(until);
        let first_rank = self.positions.len();
        let first_visit = visits.len();
        let start = self.end;
        let end = if first_rank == 0 { destination } else { destination.min(start * GROWTH) };
        let mut rows = 0;
        while self.positions.len() < partitions || self.end < end {
            let rank = self.positions.len();
            let Some(next) = self.ranking.get(rank) else { break };
            let count = self.rows(next.partition);
            let is_eligible =
                *group_stride == 1 || model.tree.group_of(next.partition).is_multiple_of(*group_stride);
            if is_eligible && !self.is_out_of_reach(&next) {
                visits.push(PartitionVisit::new(next.partition, number, rank));
                rows += count;
            }
            let length = self.length(count);
            self.positions.push(self.end + length / 2.0);
            self.end += length;
        }
        if self.positions.len() == first_rank {
            self.reached = Some(until);
            return 0;
        }
        let kept = if first_rank == 0 { costs::KEPT_ROW * goal.selectivity } else { 0.0 };
        let tables = if model.has_local_tables { visits.len() - first_visit } else { 0 };
        let nanos = tables as f32 * costs::partition_tables(model.space.width())
            + rows as f32 * (costs::coded_row(model.code_len(), goal.selectivity) + kept)
            + (self.positions.len() - first_rank) as f32 * costs::PARTITION;
        let later = nanos * (destination.min(self.searcher.rows) - self.end).max(0.0) / (self.end - start);
        if self.nanos + nanos > PATIENCE * goal.budget && self.nanos + nanos + later > goal.budget {
            self.gave_up = true;
            visits.truncate(first_visit);
            return 0;
        }
        self.nanos += nanos;
        rows
    }

    /// Whether the triangle inequality puts every row of a partition beyond the bound.
    fn is_out_of_reach(&self, ranked: &RankedPartition) -> bool {
        // Voters are needed even where there are no neighbours.
        if self.cut.last_voter == f32::INFINITY {
            return false;
        }
        let Searcher { model, sources, .. } = self.searcher;
        let partition = ranked.partition as usize;
        let radii = sources.iter().map(|source| source.segment.radii[partition].greatest);
        let radius = radii.fold(0.0, f32::max) * (1.0 + CENTROID_DOUBT * ROUNDING);
        let distance = ranked.distance - CENTROID_DOUBT * ranked.error;
        let least = if model.metric() == Metric::Dot {
            let lift = model.centroid_lifts[partition] * (1.0 + CENTROID_DOUBT * ROUNDING);
            distance - lift - 2.0 * self.ranking.query.length * radius
        } else {
            (distance.max(0.0).sqrt() - radius).max(0.0).powi(2)
        };
        least > self.cut.bound()
    }

    /// Each walk's candidates from these visits, which hold `rows`.
    fn scan(
        probes: &[Self],
        mut visits: Vec<PartitionVisit>,
        rows: u64,
        thinning: Option<usize>,
    ) -> Result<Vec<Vec<Candidate>>> {
        let Searcher { model, sources, goal, control, .. } = probes[0].searcher;
        control.count(Counter::Partitions, visits.len() as u64);
        control.count(Counter::Candidates, rows);
        let file = &sources[0].segment.file;
        if probes.len() > 1 || file.is_remote() {
            PartitionVisit::sort(&mut visits, model.partitions());
        }
        let seekers = probes.iter().map(|Self { estimator, ranking, cut, history, .. }| Seeker {
            estimator,
            ranked: &ranking.ranked,
            cut: *cut,
            thinning: thinning.filter(|_| history.is_none()),
        });
        let seekers: Vec<_> = seekers.collect();
        let is_long = rows as usize * model.code_len() > 2 * SHARED_JOB_BYTES;
        let is_parallel = file.is_remote() || goal.is_parallel && is_long;
        let job_bytes = if is_parallel && !file.is_remote() { SHARED_JOB_BYTES } else { LONE_JOB_BYTES };
        let jobs = jobs(sources, &visits, job_bytes / model.code_len());
        let mut found = vec![Vec::new(); probes.len()];
        if !is_parallel {
            jobs.iter()
                .try_for_each(|(source, visits)| source.scan(visits, &seekers, &mut found, control))?;
            return Ok(found);
        }
        let alone = |(source, visits): &(&SearchedSegment, Vec<PartitionVisit>)| {
            let mut found = vec![Vec::new(); seekers.len()];
            source.scan(visits, &seekers, &mut found, control).map(|()| found)
        };
        for more in file.context().map(&jobs, alone)? {
            found.iter_mut().zip(more).for_each(|(found, more)| found.extend(more));
        }
        Ok(found)
    }

    /// Tests the best candidates first, as those that pass rule out most of the others.
    fn admit_passing(
        probes: &mut [Self],
        mut waiting: Vec<Vec<Candidate>>,
        row_filter: &mut RowFilter,
    ) -> Result<bool> {
        for (probe, found) in probes.iter_mut().zip(&waiting) {
            probe.nanos += found.len() as f32 * costs::CANDIDATE;
        }
        let mut count = (1.5 * probes[0].cut.voters() as f32 / probes[0].searcher.goal.selectivity) as usize;
        while waiting.iter().any(|waiting| !waiting.is_empty()) {
            let tested: Vec<_> = waiting.iter_mut().map(|waiting| take_best(waiting, count)).collect();
            let ids: Vec<_> = tested.iter().flatten().map(|candidate| candidate.id).collect();
            if ids.is_empty() {
                break;
            }
            let Some(passing) = row_filter(&ids)? else { return Ok(false) };
            let mut places = 0..;
            for ((probe, mut tested), waiting) in probes.iter_mut().zip(tested).zip(&mut waiting) {
                tested.retain(|_| places.next().is_some_and(|at| passing.get(at)));
                probe.admit(&tested);
                probe.cut.prune(waiting);
            }
            count = count.saturating_mul(4);
        }
        Ok(true)
    }

    /// Adds eligible candidates.
    fn admit(&mut self, found: &[Candidate]) {
        if found.is_empty() {
            return;
        }
        self.nanos += found.len() as f32 * costs::CANDIDATE;
        self.history.iter_mut().for_each(|history| history.extend_from_slice(found));
        self.leaders.admit(found, &self.positions, &mut self.cut);
        if self.candidates.len() + found.len() > self.candidates.capacity() {
            let bound = self.cut.bound();
            retain(&mut self.candidates, |candidate| candidate.lower <= bound);
        }
        self.candidates.extend_from_slice(found);
    }
}

/// Cuts the visits to lists that are not empty into jobs that read about `job_rows`.
fn jobs<'s>(
    sources: &'s [SearchedSegment<'s>],
    visits: &[PartitionVisit],
    job_rows: usize,
) -> Vec<(&'s SearchedSegment<'s>, Vec<PartitionVisit>)> {
    let mut jobs = Vec::new();
    for source in sources {
        let mut held = usize::MAX;
        for together in PartitionVisit::by_partition(visits) {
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
