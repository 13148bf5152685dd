//! Calibrates a model on sampled rows, which are indexed in memory.
//!
//! Exact search gives the truth, so this sees neighbours however far along the order they lie. But its rows are
//! sparser than the table's, which can flatter a walk: the [audit](super::audit) makes up for that.

use std::sync::Arc;

use super::build::{VectorSegmentBuilder, encode};
use super::calibration::{
    Calibration, DEPTHS, Misses, QUERIES_PER_JOB, QueryFamily, RUNGS, limit_at, misses_of,
};
use super::model::Model;
use super::probe::{Probe, Until};
use super::scan::SearchedSegment;
use super::search::Searcher;
use super::segment::{Fit, VectorSegment};
use super::stopping::FEWEST_VOTERS;
use crate::base::{Control, Result};
use crate::index::vector::{Nearest, NearestEach};
use crate::io::{MemoryStorage, Store};
use crate::runtime::Context;

/// The rows that a family's filter passes, for exact search.
struct TrialRows {
    ids: Vec<u64>,
    values: Vec<f32>,
}

struct Trial<'a> {
    segment: VectorSegment,
    /// The group and partition of each row that is in a list.
    places: Vec<Option<(u32, u32)>>,
    control: &'a Control,
}

/// The misses of `model` on `rows` and `queries`, none of which it was trained on, and how well it fits those rows.
pub(super) fn try_out(
    model: &Arc<Model>,
    rows: &[&[f32]],
    queries: &[&[f32]],
    context: &Context,
    control: &Control,
) -> Result<(Calibration, Fit)> {
    control.progress("calibrating", 0, 1);
    let quiet = control.without_progress();
    let (trial, fit) = Trial::new(model, rows, context, &quiet)?;
    let all = trial.eligible(rows, QueryFamily::Rows);
    let regional = trial.eligible(rows, QueryFamily::Regional);
    let families = QueryFamily::all(model.metric());
    let made: Vec<_> = families.iter().map(|family| family.queries(queries)).collect();
    let jobs = families.iter().zip(&made).flat_map(|(&family, queries)| {
        queries.chunks(QUERIES_PER_JOB * model.dimension()).map(move |queries| (family, queries))
    });
    let walk = |(family, queries)| {
        trial.walk(queries, family, if family == QueryFamily::Regional { &regional } else { &all })
    };
    let walks = context.map(jobs, walk)?.concat();
    let worst = walks
        .chunks(queries.len())
        .map(|walks| Calibration::of(walks, 1.0))
        .reduce(|worst, next| worst.worse(&next));
    control.progress("calibrating", 1, 1);
    Ok((worst.unwrap_or_default(), fit))
}

impl<'a> Trial<'a> {
    fn new(
        model: &Arc<Model>,
        rows: &[&[f32]],
        context: &Context,
        control: &'a Control,
    ) -> Result<(Self, Fit)> {
        let store = Store::new(Arc::new(MemoryStorage::new()), context.clone());
        let ids: Vec<_> = (0..rows.len() as u64).collect();
        let job_rows = model.tree.points_per_job();
        let encoded = context.map(ids.chunks(job_rows).zip(rows.chunks(job_rows)), |(ids, rows)| {
            control.check().map(|()| encode(model, ids, rows.iter().copied()))
        })?;
        let places = encoded.iter().flat_map(|rows| rows.places()).collect();
        let mut builder = VectorSegmentBuilder::new(model, &store, control);
        encoded.into_iter().for_each(|rows| builder.gather(rows));
        let (file, fit) = builder.finish(None)?;
        Ok((
            Self { segment: VectorSegment::open(&store, &file, model.clone(), control)?, places, control },
            fit,
        ))
    }

    fn eligible(&self, rows: &[&[f32]], family: QueryFamily) -> TrialRows {
        let passes = |&id: &u64| {
            self.places[id as usize]
                .is_none_or(|(group, _)| (group as usize).is_multiple_of(family.group_stride()))
        };
        let ids: Vec<_> = (0..rows.len() as u64).filter(passes).collect();
        TrialRows { values: Vec::from_iter(ids.iter().map(|&id| rows[id as usize])).concat(), ids }
    }

    fn walk(&self, queries: &[f32], family: QueryFamily, eligible: &TrialRows) -> Result<Vec<Misses>> {
        let model = &*self.segment.model;
        let sources = [SearchedSegment { segment: &self.segment, mask: None }];
        let searcher = Searcher::for_family(&sources, family, self.control);
        let none = Nearest::new(FEWEST_VOTERS, f64::MAX);
        let mut truths = NearestEach::new(model.metric(), queries, model.dimension(), &none);
        truths.measure(&eligible.ids, &eligible.values);
        let mut ranks = vec![u32::MAX; model.partitions()];
        let mut walks = Vec::new();
        for (query, truth) in queries.chunks_exact(model.dimension()).zip(truths.each) {
            let partitions: Vec<_> = truth.finish().iter().map(|row| self.places[row.id as usize]).collect();
            let missed = |ranks: &[u32], passed: u32, k: usize| {
                let listed = partitions.iter().take(k).flatten();
                listed.filter(|&&(_, partition)| ranks[partition as usize] >= passed).count() as f32
                    / k as f32
            };
            let mut probe = [Probe::recorded(&searcher, query)];
            // No limit misses anything once the walk has passed every neighbour.
            for rung in (0..RUNGS).step_by(2) {
                Probe::walk(&mut probe, Until::Vote(limit_at(rung)), None)?;
                (0..)
                    .zip(probe[0].passed())
                    .for_each(|(rank, ranked)| ranks[ranked.partition as usize] = rank);
                if missed(&ranks, u32::MAX, FEWEST_VOTERS) == 0.0 {
                    break;
                }
            }
            let [probe] = probe;
            let missed = |depth: usize, (passed, _)| missed(&ranks, passed, DEPTHS[depth]);
            walks.push(match probe.gave_up {
                true => Misses::default(),
                false => misses_of(&probe.replay(), searcher.step, missed),
            });
            probe.passed().iter().for_each(|ranked| ranks[ranked.partition as usize] = u32::MAX);
        }
        Ok(walks)
    }
}
