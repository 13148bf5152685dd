//! Calibrates a model on the segments that were just built with it.
//!
//! A table has neighbours that a sample of it lacks, such as texts that share one rare word, and they lie farther
//! along the order. Exact search of the table would take longer than the build, so each walk is its own judge: it
//! goes on until next to none of its best rows are new, and then sees how many of them each limit would have missed.

use std::iter::zip;

use super::calibration::{
    Calibration, DEPTHS, Misses, QUERIES_PER_JOB, QueryFamily, RUNG_RATIO, RUNGS, limit_at, misses_of,
};
use super::candidate::Candidate;
use super::model::{Model, ModelFooter};
use super::probe::{Probe, Until};
use super::rerank::{StoredVectors, measure};
use super::scan::SearchedSegment;
use super::search::{DEFAULT_RECALL, Goal, Searcher, VectorQuery};
use super::segment::VectorSegment;
use super::space::is_searchable;
use crate::base::{Control, Result};
use crate::index::Column;
use crate::index::vector::{Metric, Nearest, Neighbor, Vectors};
use crate::io::{FileRef, Store};
use crate::runtime::costs;

/// The jobs of queries like the rows, which also measure the recall. Other families start with one.
const FIRST_JOBS_OF_ROWS: usize = 3;
/// For each of these recalls, the family that sets the limit gets two more jobs, as its doubt is what costs time.
const LATER_TARGETS: [f32; 2] = [0.99, DEFAULT_RECALL];
/// Walks end once the last two rungs have found no more than this share of their top 10.
const SETTLED: f32 = 0.004;
/// The best estimates of a long walk that are measured, to find its top 10 and its top 64.
const MEASURED: usize = 96;

/// Writes `model` again, with the worse of its own calibration and that of its `segments`, and their recall.
/// `column` has the rows of those that are still alive.
pub(crate) fn audit(
    model: &FileRef,
    segments: &[FileRef],
    column: &dyn Column,
    store: &Store,
    control: &Control,
) -> Result<FileRef> {
    let footer = ModelFooter::of(&store.open(model)?)?;
    // Its walks only suggest rows. The recall comes from measuring those for as long as good ones turn up.
    if footer.is_of_multivectors {
        return Ok(*model);
    }
    control.progress("checking", 0, 1);
    let quiet = &control.without_progress();
    let model = Model::open(store, model, quiet)?;
    let open = |file| VectorSegment::open(store, file, model.clone(), quiet);
    let segments = segments.iter().map(open).collect::<Result<Vec<_>>>()?;
    let sources: Vec<_> = segments.iter().map(|segment| SearchedSegment { segment, mask: None }).collect();

    let metric = model.metric();
    let wanted = (FIRST_JOBS_OF_ROWS + 2 * LATER_TARGETS.len()) * QUERIES_PER_JOB;
    // Few of a column's rows may have a vector yet.
    let sample = column.sample(wanted * column.rows().div_ceil(footer.rows.max(1)) as usize)?;
    let values = Vectors::read(&sample, model.dimension(), metric)?.values;
    let mut rows: Vec<_> =
        values.chunks_exact(model.dimension()).filter(|row| is_searchable(metric, row)).collect();
    fastrand::Rng::with_seed(0).shuffle(&mut rows);
    let jobs: Vec<_> = rows.chunks(QUERIES_PER_JOB).collect();

    let stored = Taken { column, metric, dimension: model.dimension() };
    let families = QueryFamily::all(metric);
    let mut walked = vec![Vec::new(); families.len()];
    let mut next: Vec<_> = (1..families.len()).map(|family| (family, 0)).collect();
    next.extend((0..FIRST_JOBS_OF_ROWS).map(|job| (0, job)));
    let calibration_of = |walks: &[Walked], errors| {
        Calibration::of(&Vec::from_iter(walks.iter().map(|walk| walk.misses)), errors)
    };
    for round in 0..=LATER_TARGETS.len() {
        next.retain(|&(_, job)| job < jobs.len());
        let walk =
            |&(family, job): &(usize, usize)| walk_far(&sources, families[family], jobs[job], &stored, quiet);
        for (walks, &(family, _)) in store.context().map(&next, walk)?.into_iter().zip(&next) {
            walked[family].extend(walks);
        }
        next.clear();
        let Some(&target) = LATER_TARGETS.get(round) else { break };
        let goal = Goal::new(metric, DEPTHS[0], target);
        let limits = walked.iter().map(|walks| calibration_of(walks, 1.0).limit(&goal, 1.0)).enumerate();
        let least = limits.min_by(|a, b| a.1.calibrated.total_cmp(&b.1.calibrated));
        if let Some((family, _)) = least.filter(|(_, limit)| limit.calibrated < 2.0 * limit.most) {
            let job = walked[family].len().div_ceil(QUERIES_PER_JOB);
            next = vec![(family, job), (family, job + 1)];
        }
    }
    // The worst of the other families' means errs on the safe side as it is.
    let tried = zip(families, &walked).filter(|(_, walks)| !walks.is_empty());
    let tried = tried.map(|(&family, walks)| calibration_of(walks, f32::from(family == QueryFamily::Rows)));
    let calibration = tried.fold(model.calibration.clone(), |worst, next| worst.worse(&next));

    let checks = jobs.iter().zip(walked[0].chunks(QUERIES_PER_JOB)).take(FIRST_JOBS_OF_ROWS);
    let check = |(rows, walks): (&&[&[f32]], _)| recalls(&sources, &calibration, rows, walks, &stored, quiet);
    let recalls = store.context().map(checks, check)?.concat();
    let recall = (!recalls.is_empty()).then(|| recalls.iter().sum::<f32>() / recalls.len() as f32);
    control.progress("checking", 1, 1);
    model.write(&calibration, ModelFooter { recall, ..footer }, store)
}

/// The outcome of one long walk.
#[derive(Clone)]
struct Walked {
    misses: Misses,
    /// Its best rows, with their exact scores.
    nearest: Vec<Neighbor>,
}

/// How many of a search's best rows are the query itself. Under the dot product, that need not be among them.
fn own_rows(metric: Metric, family: QueryFamily) -> usize {
    usize::from(metric != Metric::Dot && matches!(family, QueryFamily::Rows | QueryFamily::Regional))
}

fn walk_far(
    sources: &[SearchedSegment],
    family: QueryFamily,
    rows: &[&[f32]],
    stored: &Taken,
    control: &Control,
) -> Result<Vec<Walked>> {
    let searcher = Searcher::for_family(sources, family, control);
    let own = own_rows(stored.metric, family);
    let queries = family.queries(rows);
    let queries: Vec<_> = queries.chunks_exact(stored.dimension).collect();
    let mut probes: Vec<_> = queries.iter().map(|query| Probe::recorded(&searcher, query)).collect();
    // For each rung, how many partitions each walk had passed.
    let mut passed: Vec<Vec<u32>> = Vec::new();
    let found_after = |passed: u32, best: &[Candidate], k: usize| {
        best.iter().skip(own).take(k).filter(|found| found.rank >= passed).count() as f32 / k as f32
    };
    let lately = |passed: &[Vec<u32>], best: &[Vec<Candidate>], k: usize| {
        let found = zip(&passed[passed.len() - 3], best).map(|(&passed, best)| found_after(passed, best, k));
        found.sum::<f32>() / best.len() as f32
    };
    let best = |probes: &[Probe], count| Vec::from_iter(probes.iter().map(|probe| probe.best(count)));
    // The limits of the first rungs are much alike, as all are held to the same most.
    for rung in 1..RUNGS {
        Probe::walk(&mut probes, Until::Vote(limit_at(rung)), None)?;
        passed.push(probes.iter().map(|probe| probe.passed().len() as u32).collect());
        if passed.len() >= 3 && lately(&passed, &best(&probes, DEPTHS[0] + own), DEPTHS[0]) <= SETTLED {
            break;
        }
    }
    let mut best = best(&probes, MEASURED);
    let lately = DEPTHS.map(|k| lately(&passed, &best, k));
    let nearest = order_exactly(&mut best, &queries, stored)?;
    // What is still to be found falls in step with the limit, if the vote's own assumption holds.
    let beyond = lately.map(|lately| lately / (RUNG_RATIO.powi(-2) - 1.0));
    let walked = |((probe, best), nearest): ((&Probe, &Vec<Candidate>), Vec<Neighbor>)| {
        let missed = |depth: usize, (passed, allowed)| {
            found_after(passed, best, DEPTHS[depth]) + beyond[depth] * allowed
        };
        Walked { misses: misses_of(&probe.replay(), searcher.step, missed), nearest }
    };
    Ok(zip(zip(&probes, &best), nearest).map(walked).collect())
}

/// Puts the first of each query's `best` in the order of their exact scores, and returns those.
fn order_exactly(
    best: &mut [Vec<Candidate>],
    queries: &[&[f32]],
    stored: &Taken,
) -> Result<Vec<Vec<Neighbor>>> {
    let wanted = best
        .iter()
        .enumerate()
        .flat_map(|(query, best)| best.iter().take(MEASURED).map(move |found| (found.id, query)));
    let mut batch: Vec<_> =
        queries.iter().map(|query| VectorQuery::new(query, Nearest::new(MEASURED, f64::MAX))).collect();
    measure(&mut batch, wanted.collect(), stored)?;
    let nearest: Vec<_> = batch.into_iter().map(|query| query.nearest.finish()).collect();
    for (best, nearest) in zip(best, &nearest) {
        // The sort is stable, so the others stay in the order of their estimates.
        best.sort_by_cached_key(|found| {
            nearest.iter().position(|hit| hit.id == found.id).unwrap_or(MEASURED)
        });
    }
    Ok(nearest)
}

/// The recall of a whole search for each of `rows` at the default target, against what its long walk found.
fn recalls(
    sources: &[SearchedSegment],
    calibration: &Calibration,
    rows: &[&[f32]],
    walks: &[Walked],
    stored: &Taken,
    control: &Control,
) -> Result<Vec<f32>> {
    let own = own_rows(stored.metric, QueryFamily::Rows);
    let k = DEPTHS[0] + own;
    let mut searcher = Searcher::new(sources, Goal::new(stored.metric, k, DEFAULT_RECALL), control);
    searcher.calibration = calibration;
    // A search that reads an eighth of the rows is left to exact search, which finds all.
    searcher.goal.budget = (searcher.rows / 8.0).max(1000.0) * stored.nanos_per_row();
    let mut batch: Vec<_> = rows.iter().map(|row| VectorQuery::new(row, Nearest::new(k, f64::MAX))).collect();
    searcher.search(&mut batch, stored, None)?;
    let recall = |(query, walk): (VectorQuery, &Walked)| {
        if query.gave_up {
            return 1.0;
        }
        let truth = walk.nearest.get(own..k.min(walk.nearest.len())).unwrap_or_default();
        Neighbor::recall(query.nearest.finish().get(own..).unwrap_or_default(), truth).min(1.0)
    };
    Ok(zip(batch, walks).map(recall).collect())
}

/// The vectors of the column that is being indexed.
struct Taken<'a> {
    column: &'a dyn Column,
    metric: Metric,
    dimension: usize,
}

impl StoredVectors for Taken<'_> {
    fn measure(&self, wanted: &[(u64, usize)], queries: &[&[f32]]) -> Result<Vec<(usize, Neighbor)>> {
        const PIECE_VALUES: usize = 1 << 20;
        let mut measured = Vec::with_capacity(wanted.len());
        let mut live = Vec::with_capacity(wanted.len());
        for &(id, query) in wanted {
            live.extend(self.column.has(id)?.then_some((id, query)));
        }
        for piece in live.chunks(PIECE_VALUES / self.dimension) {
            let ids: Vec<_> = piece.iter().map(|&(id, _)| id).collect();
            let array = self.column.take(&ids)?;
            // Every row that a segment names has a vector.
            let values = Vectors::read(&array, self.dimension, self.metric)?.values;
            for (&(id, query), vector) in piece.iter().zip(values.chunks_exact(self.dimension)) {
                measured.push((query, Neighbor { id, score: self.metric.score(queries[query], vector) }));
            }
        }
        Ok(measured)
    }

    fn nanos_per_row(&self) -> f32 {
        costs::chosen_vector(self.dimension)
    }

    fn rows_per_read(&self) -> usize {
        16
    }
}
