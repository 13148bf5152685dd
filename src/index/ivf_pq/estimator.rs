//! Turns a query's products with codes into estimates of distances, and says how far those may err.

use super::candidate::{Candidate, Margins};
use super::model::Model;
use super::ranking::RankedPartition;
use super::segment::VectorSegment;
use super::space::{PlacedQuery, ROUNDING};
use crate::index::vector::Metric;
use crate::kernel::vector::code_scan::Linear;
use crate::kernel::vector::codes::Tables;
use crate::kernel::vector::distance;

/// The standard deviation of the relative error of a stored bias.
const BIAS_ERROR: f32 = 2e-4;
/// The standard deviations that are allowed for the error of a centroid's distance.
pub(super) const CENTROID_DOUBT: f32 = 3.0;

/// What one query needs to turn codes into intervals.
pub(super) struct Estimator {
    pub tables: Tables,
    /// The query, where each partition needs tables of its own.
    local: Option<PlacedQuery>,
    pub margins: Margins,
    /// These are in units of a code's scale: see [`VectorCodec`](super::codec::VectorCodec).
    code_variance: f32,
    scale_variance: f32,
    radii_per_scale: (f32, f32),
    /// The variance that rounding the tables adds to a dot product.
    table_variance: f32,
    /// The variance that rounding a bias adds, for each unit of the squares that it is made of.
    bias_variance: f32,
    /// Whether estimates are of distances, with no lift.
    has_distances: bool,
}

/// The variance that rounding adds to each dot product from `tables`. It errs alike for rows with like codes,
/// so its deviation counts twice.
pub(super) fn table_variance(tables: &Tables) -> f32 {
    4.0 * tables.variance()
}

/// How the estimates of one partition's rows err, for one query.
///
/// A code's error is at a right angle to its residual. So all that counts of the query is its distance from the
/// line through the centroid and the row, and a neighbour's line passes closer than most.
#[derive(Clone, Copy)]
pub(super) struct ListErrors {
    /// What each estimate starts from.
    pub base: f32,
    /// The deviation of a row at any distance.
    pub deviation: Linear,
    /// The squared distance to the centroid.
    distance: f32,
    /// A dot product's variance is the first times the squared distance from the line, plus the second.
    variance: (f32, f32),
}

impl ListErrors {
    fn slope(&self, from_line: f32) -> f32 {
        2.0 * (from_line * self.variance.0 + self.variance.1).sqrt()
    }
}

impl Estimator {
    pub fn new(model: &Model, query: &PlacedQuery, margins: Margins) -> Self {
        let tables = model.codec.tables(&query.point);
        Self {
            table_variance: table_variance(&tables),
            tables,
            local: model.has_local_tables.then(|| query.clone()),
            margins,
            code_variance: model.codec.variance(),
            scale_variance: model.codec.scale_variance(),
            radii_per_scale: model.codec.radii_per_scale(),
            bias_variance: (BIAS_ERROR * model.codec.length()).powi(2),
            has_distances: model.metric() != Metric::Dot,
        }
    }

    /// Where the model asks for them, tables for one partition alone. They come with its unrounded distance.
    #[inline]
    pub fn localized(&self, model: &Model, ranked: &RankedPartition) -> Option<(Self, RankedPartition)> {
        let PlacedQuery { point, noise, .. } = self.local.as_ref()?;
        let offset = model.tree.offset(point, ranked.partition);
        let distance = distance::square(&offset);
        let error = ROUNDING * distance + noise * (noise + 2.0 * distance.sqrt());
        let tables = model.codec.tables(&offset);
        let estimator = Self { table_variance: table_variance(&tables), tables, local: None, ..*self };
        Some((estimator, RankedPartition { distance, error, ..*ranked }))
    }

    #[inline]
    pub fn errors(&self, segment: &VectorSegment, ranked: &RankedPartition) -> ListErrors {
        let &RankedPartition { partition, distance, error, .. } = ranked;
        let radii = &segment.radii[partition as usize];
        let mut base = distance;
        let mut of_centroid = error;
        let mut squares = radii.least * radii.least;
        if !self.has_distances {
            let lift = segment.model.centroid_lifts[partition as usize];
            let base_lift = segment.model.base_lifts[partition as usize];
            base -= base_lift;
            of_centroid += ROUNDING * lift + BIAS_ERROR * (lift - base_lift).abs();
            squares = lift;
        }
        let of_rounding = distance * self.scale_variance + self.table_variance + squares * self.bias_variance;
        let variance = (self.code_variance + radii.excess, of_rounding);
        let errors =
            ListErrors { base, deviation: Linear { base: of_centroid, slope: 0.0 }, distance, variance };
        ListErrors { deviation: Linear { base: of_centroid, slope: errors.slope(distance) }, ..errors }
    }

    /// The greatest estimate that a row within `bound` is likely to get. It is itself on its line.
    #[inline]
    pub fn reach(&self, errors: &ListErrors, bound: f32) -> Linear {
        let Linear { base, mut slope } = errors.deviation;
        if self.has_distances {
            slope = errors.slope(errors.distance.min(bound.max(0.0) + CENTROID_DOUBT * base));
        }
        Linear { base: bound + self.margins.below * base, slope: self.margins.below * slope }
    }

    /// A row's interval, whose lower end holds if the row lies within `bound`.
    #[inline]
    pub fn interval(&self, errors: &ListErrors, estimate: f32, deviation: f32, bound: f32) -> Candidate {
        let mut if_near = deviation;
        if self.has_distances {
            let Linear { base, slope } = errors.deviation;
            let scale = (deviation - base) / slope;
            // The law of cosines gives how far along the line the query lies, at the least.
            let gap = errors.distance - bound.min(estimate).max(0.0) - CENTROID_DOUBT * base;
            let (least, greatest) = self.radii_per_scale;
            let radius = gap.max(0.0).sqrt().max(scale * least).min(scale * greatest);
            let along = ((gap + radius * radius) / (2.0 * radius)).max(0.0);
            let from_line = (errors.distance - along * along).max(0.0);
            if_near = if_near.min(base + scale * errors.slope(from_line));
        }
        let Margins { below, above } = self.margins;
        Candidate {
            id: 0,
            lower: estimate - below * if_near,
            estimate,
            upper: estimate + above * deviation,
            rank: 0,
        }
    }
}
