//! Measures what share of the true neighbours is missed when a walk stops at each level of risk.

use super::candidate::Margins;
use super::exact::{Nearest, NearestEach};
use super::model::Model;
use super::probe::{Goal, Probe, Until};
use super::scan::Source;
use super::segment::Segment;
use crate::base::{Control, Result};
use crate::index::hits::Hit;

/// The values of k that are measured. Others are interpolated, and greater ones take the last.
const KS: [usize; 3] = [1, 10, 100];
/// The levels of risk that are measured.
const RUNGS: usize = 20;
/// The part of the permitted misses that is left to re-ranking.
pub(crate) const RERANKING_SHARE: f32 = 0.12;
/// However well the trial went, the misses are taken to be at least this times the risk.
const FEWEST_MISSES: f32 = 0.1;

fn risk_at(rung: usize) -> f32 {
    (-0.3 * (rung + 1) as f32).exp()
}

/// The share of neighbours missed, for each k and rung.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Calibration {
    #[prost(float, repeated, tag = "1")]
    misses: Vec<f32>,
}

/// The risk at which to stop, for each of the measured values of k.
#[derive(Clone, Copy)]
pub(crate) struct RiskLimits([f32; KS.len()]);

impl RiskLimits {
    pub(super) fn of(self, k: usize) -> f32 {
        let place = (k.clamp(KS[0], KS[KS.len() - 1]) as f32).log10();
        let below = (place as usize).min(KS.len() - 2);
        self.0[below] + (self.0[below + 1] - self.0[below]) * (place - below as f32)
    }
}

impl Model {
    /// The end of a walk that misses at most a share `misses` of the neighbours, on average.
    pub(crate) fn until(&self, misses: f32) -> Until {
        let curves = self.calibration.misses.as_chunks::<RUNGS>().0;
        let limit = |curve: &[f32; RUNGS]| match curve.iter().position(|&missed| missed <= misses) {
            Some(0) => risk_at(0),
            Some(rung) => {
                let part = (misses - curve[rung]) / (curve[rung - 1] - curve[rung]);
                risk_at(rung) + part * (risk_at(rung - 1) - risk_at(rung))
            }
            None => risk_at(RUNGS - 1) * (misses / curve[RUNGS - 1]).powi(2),
        };
        Until::Risk(RiskLimits(std::array::from_fn(|at| limit(&curves[at]).min(misses / FEWEST_MISSES))))
    }
}

impl Calibration {
    pub fn is_whole(&self) -> bool {
        self.misses.len() == KS.len() * RUNGS
    }

    /// Searches `segment`, which holds `rows` with ids from zero, for each family of queries, and
    /// keeps the worst result. Neither rows nor queries may have been trained on.
    pub fn measure(
        segment: &Segment,
        rows: &[f32],
        families: &[Vec<f32>],
        control: &Control,
    ) -> Result<Self> {
        const QUERIES_PER_JOB: usize = 128;
        let (model, sources) = (&segment.model, [Source { segment, mask: None }]);
        let dimension = model.dimension();
        let ids: Vec<_> = (0..(rows.len() / dimension) as u64).collect();
        let jobs = families.iter().enumerate().flat_map(|(family, queries)| {
            queries.chunks(QUERIES_PER_JOB * dimension).map(move |queries| (family, queries))
        });
        let trials = segment.file.context().map(jobs, |(family, queries)| {
            let start = Nearest::new(KS[KS.len() - 1], f32::INFINITY);
            let mut truth = NearestEach::new(model.metric(), queries, dimension, &start);
            truth.measure(&ids, rows);
            let mut sums = [[0.0; RUNGS]; KS.len()];
            for (query, nearest) in queries.chunks_exact(dimension).zip(truth.each) {
                let hits = nearest.finish();
                for (k, sums) in KS.into_iter().zip(&mut sums) {
                    add_misses(&sources, query, &hits[..k.min(hits.len())], sums, control)?;
                }
            }
            Ok((family, sums))
        })?;
        let mean = |at: usize, family: usize| {
            let of_family = trials.iter().filter(|trial| trial.0 == family);
            let count = (families[family].len() / dimension) as f32;
            let mean = of_family.map(|(_, sums)| sums.as_flattened()[at]).sum::<f32>() / count;
            // Misses come in clumps, so a query counts as a few neighbours however many it has.
            let trials = count * (KS[at / RUNGS] as f32).sqrt() * 2.0;
            mean + (mean * (1.0 - mean).max(0.0) / trials).sqrt()
        };
        if crate::index::ivf_pq::knob("SHOW", 0.0) > 0.0 {
            for k in 0..3 {
                for f in 0..families.len() {
                    eprintln!(
                        "k{k} f{f} {:.3?}",
                        (2..16).map(|r| mean(k * RUNGS + r, f)).collect::<Vec<_>>()
                    );
                }
            }
        }
        let worst = |at| (0..families.len()).map(|family| mean(at, family)).fold(0.0, f32::max);
        Ok(Self { misses: (0..KS.len() * RUNGS).map(worst).collect() })
    }
}

/// Walks down the rungs, and adds to each the share of `truth` that has not been found by then.
fn add_misses(
    sources: &[Source],
    query: &[f32],
    truth: &[Hit],
    sums: &mut [f32; RUNGS],
    control: &Control,
) -> Result<()> {
    let mut wanted: Vec<_> = truth.iter().map(|hit| hit.id).collect();
    wanted.sort_unstable();
    let (k, margins) = (wanted.len().max(1), Margins::for_recall(0.999));
    let goal =
        Goal { k, max_distance: f32::INFINITY, margins, share: 1.0, is_sifted: false, is_parallel: false };
    let (mut probe, mut missing) = (Probe::new(sources, query, goal, control), wanted.len());
    for (rung, sum) in sums.iter_mut().enumerate() {
        while missing > 0
            && let Some(found) = probe.round(Until::Risk(RiskLimits([risk_at(rung); _])))?
        {
            missing -= found.iter().filter(|found| wanted.binary_search(&found.id).is_ok()).count();
            probe.admit(&found);
        }
        *sum += missing as f32 / k as f32;
    }
    Ok(())
}
