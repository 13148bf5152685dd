//! Calibrates a model on sampled rows, which are indexed in memory.
//!
//! Exact search gives the truth, so this sees neighbours however far along the order they lie. But its rows are
//! sparser than the table's, which can flatter a walk: the [audit](super::audit) makes up for that.

use std::sync::Arc;

use super::build::{VectorSegmentBuilder, encode};
use super::calibration::{Calibration, DEPTHS, Misses, QUERIES_PER_JOB, QueryFamily, limit_at};
use super::model::Model;
use super::probe::{Probe, Until};
use super::scan::SearchedSegment;
use super::search::Searcher;
use super::segment::{Fit, VectorSegment};
use super::stopping::FEWEST_VOTERS;
use crate::base::{Control, Result};
use crate::index::vector::{Nearest, NearestEach, Neighbor};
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
    let worst = walks.chunks(queries.len()).map(Calibration::of).reduce(|worst, next| worst.worse(&next));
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
        let (file, fit) = builder.finish()?;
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
        // For each partition, the last query that passed it.
        let mut passed_by = vec![usize::MAX; model.partitions()];
        let mut walks = Vec::new();
        for (number, (query, truth)) in queries.chunks_exact(model.dimension()).zip(truths.each).enumerate() {
            let truth = truth.finish();
            let mut probe = [Probe::new(&searcher, query, f64::MAX, true, 0.0)];
            let mut misses = Misses::default();
            for (rung, misses) in misses.iter_mut().enumerate() {
                let before = probe[0].passed().len();
                Probe::walk(&mut probe, Until::Vote(limit_at(rung)), None)?;
                if probe[0].gave_up {
                    break;
                }
                probe[0].passed()[before..]
                    .iter()
                    .for_each(|ranked| passed_by[ranked.partition as usize] = number);
                let is_missed = |row: &&Neighbor| {
                    self.places[row.id as usize]
                        .is_some_and(|(_, partition)| passed_by[partition as usize] != number)
                };
                *misses = DEPTHS.map(|k| truth.iter().take(k).filter(is_missed).count() as f32 / k as f32);
                if *misses == [0.0; DEPTHS.len()] {
                    break;
                }
            }
            walks.push(misses);
        }
        Ok(walks)
    }
}
