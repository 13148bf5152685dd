//! The space that an index works in: vectors centred, scaled and rotated, where every metric is a
//! squared distance less a number that depends on the row alone, its *lift*.
//!
//! Cosine scales vectors to length one. For the dot product, `|q - x|² - |x|²` is `|q|² - 2 q·x`.

use crate::base::{Error, Result};
use crate::index::vector::Metric;
use crate::index::vector::check_dimension;
use crate::kernel::multiversion;
use crate::kernel::vector::rotation::Rotation;
use crate::kernel::vector::{WIDTH_STEP, distance};

/// Placed values are held within this, so that no sum of their squares overflows.
const EXTENT: f32 = 1e12;
/// A point's squared length, where the typical row's is one, past which it is too far out to train on.
pub(super) const WILD: f32 = 1e6;
/// The relative error that a few steps of 32-bit arithmetic leave.
pub(super) const ROUNDING: f32 = 4e-7;

/// A [`Space`] as a model file holds it.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct StoredSpace {
    #[prost(uint32, tag = "1")]
    metric: u32,
    #[prost(float, repeated, tag = "2")]
    centre: Vec<f32>,
    /// Brings the typical distance from the centre to one.
    #[prost(float, tag = "3")]
    gain: f32,
    /// The typical length of a vector.
    #[prost(float, tag = "4")]
    length: f32,
    #[prost(bytes, tag = "5")]
    rotation: Vec<u8>,
}

pub(super) struct Space {
    pub stored: StoredSpace,
    pub metric: Metric,
    rotation: Rotation,
    /// The length that a query is scaled to for the dot product.
    query_length: f64,
    /// The distance from the centre to the zero vector.
    zero_distance: f32,
}

/// A query in the space.
#[derive(Clone)]
pub(super) struct PlacedQuery {
    pub point: Vec<f32>,
    pub units: Units,
    /// For the dot product, its distance from the zero vector.
    pub length: f32,
    /// How far rounding may have moved it, or a row near it.
    pub noise: f32,
    /// Whether it lies so far out that it had to be moved in.
    pub is_clamped: bool,
}

/// Converts between one query's distances in the space and its scores.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct Units {
    #[prost(double, tag = "1")]
    offset: f64,
    #[prost(double, tag = "2")]
    factor: f64,
}

impl Units {
    pub fn to_score(self, placed: f32) -> f64 {
        self.offset + self.factor * f64::from(placed)
    }

    /// Rounds up.
    pub fn to_space(self, score: f64) -> f32 {
        (((score - self.offset) / self.factor) as f32).next_up()
    }
}

/// The length of `vector`; not finite if one of its values is not.
fn length(vector: &[f32]) -> f64 {
    match distance::square(vector) {
        square if distance::is_safe_square(square) => f64::from(square).sqrt(),
        _ => vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt(),
    }
}

/// Whether any distance to `vector` is defined.
pub(super) fn is_searchable(metric: Metric, vector: &[f32]) -> bool {
    row_scale(metric, length(vector)).is_some()
}

fn row_scale(metric: Metric, length: f64) -> Option<f64> {
    let scale = if metric == Metric::Cosine { length.recip() } else { 1.0 };
    (length.is_finite() && scale.is_finite()).then_some(scale)
}

/// The median of the `values` that `counts`, or `None` if there are none.
fn median(values: impl Iterator<Item = f64>, counts: impl Fn(&f64) -> bool) -> Option<f64> {
    let mut values: Vec<_> = values.filter(counts).collect();
    let middle = values.len() / 2;
    (!values.is_empty()).then(|| *values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

impl Space {
    /// Fits a space to a few searchable vectors. It uses medians, which wild rows do not move.
    pub fn fit(metric: Metric, vectors: &[&[f32]], rng: &mut fastrand::Rng) -> Result<Self> {
        let dimension = vectors[0].len();
        let scaled = |vector: &&[f32]| -> Vec<f32> {
            let scale = row_scale(metric, length(vector)).unwrap_or(0.0);
            vector.iter().map(|&value| (f64::from(value) * scale) as f32).collect()
        };
        let vectors: Vec<_> = vectors.iter().map(scaled).collect();
        let middle = |at: usize| {
            median(vectors.iter().map(|vector| vector[at].into()), |_| true).unwrap_or(0.0) as f32
        };
        let centre: Vec<_> = (0..dimension).map(middle).collect();
        let radius =
            |vector: &Vec<f32>| length(&vector.iter().zip(&centre).map(|(a, b)| a - b).collect::<Vec<_>>());
        let is_usable = |length: &f64| (1e-36..1e36).contains(length);
        let gain = median(vectors.iter().map(radius), is_usable).unwrap_or(1.0).recip() as f32;
        let length = median(vectors.iter().map(|vector| length(vector)), is_usable).unwrap_or(1.0) as f32;
        let seed_len = Rotation::seed_len(dimension.next_multiple_of(WIDTH_STEP));
        let rotation = (0..seed_len).map(|_| rng.u8(..)).collect();
        Self::load(StoredSpace { metric: metric as u32, centre, gain, length, rotation })
    }

    pub fn load(stored: StoredSpace) -> Result<Self> {
        let width = stored.centre.len().next_multiple_of(WIDTH_STEP);
        let is_whole = check_dimension(stored.centre.len()).is_ok()
            && stored.rotation.len() == Rotation::seed_len(width);
        match Metric::from_tag(stored.metric) {
            Ok(metric) if is_whole => Ok(Self {
                metric,
                rotation: Rotation::new(width, &stored.rotation),
                query_length: stored.length.into(),
                zero_distance: (length(&stored.centre) * f64::from(stored.gain)) as f32,
                stored,
            }),
            _ => Err(Error::corrupt("a vector model's metric or rotation is malformed")),
        }
    }

    /// The values in a vector.
    pub fn dimension(&self) -> usize {
        self.stored.centre.len()
    }

    /// The values in a point of the space.
    pub fn width(&self) -> usize {
        self.dimension().next_multiple_of(WIDTH_STEP)
    }

    /// Sets `point` to a row's place and returns its lift; `None` if the row is not searchable.
    /// `spare` is as long as `point`.
    pub fn place_row(&self, vector: &[f32], point: &mut [f32], spare: &mut [f32]) -> Option<f32> {
        let length = length(vector);
        self.place(vector, row_scale(self.metric, length)?, point, spare);
        let placed_length = (length * f64::from(self.stored.gain)).min(EXTENT.into());
        Some(if self.metric == Metric::Dot { placed_length.powi(2) as f32 } else { 0.0 })
    }

    /// The place of the zero vector.
    pub fn zero(&self) -> Vec<f32> {
        self.placed(&vec![0.0; self.dimension()], 1.0)
    }

    /// Has queries for the dot product scaled to at least this distance from the zero vector.
    ///
    /// A query's length does not change its order of rows. A code errs in proportion to the distance from the
    /// query to its centroid, which would dwarf the scores of a query that is much the shorter.
    pub fn lengthen_queries(&mut self, length: f32) {
        self.query_length = self.query_length.max(f64::from(length) / f64::from(self.stored.gain));
    }

    pub fn place_query(&self, query: &[f32]) -> PlacedQuery {
        let length = length(query);
        let gain = f64::from(self.stored.gain);
        let squared = gain.powi(-2);
        let (scale, units) = match self.metric {
            Metric::L2 | Metric::Hamming => (1.0, Units { offset: 0.0, factor: squared }),
            Metric::Cosine => (length.recip(), Units { offset: 0.0, factor: squared / 2.0 }),
            Metric::Dot => {
                let scale = self.query_length / length.max(1e-100);
                (scale, Units { offset: -scale * length * length / 2.0, factor: squared / scale / 2.0 })
            }
        };
        let point = self.placed(query, scale);
        let radius = distance::square(&point).sqrt();
        // Scaling rounds a vector before the centre is taken away.
        let rounded = if self.metric == Metric::L2 { radius } else { radius + self.zero_distance };
        PlacedQuery {
            point,
            units,
            length: (length * scale * gain) as f32,
            noise: ROUNDING * rounded.max(ROUNDING),
            is_clamped: radius > EXTENT / 2.0,
        }
    }

    fn placed(&self, vector: &[f32], scale: f64) -> Vec<f32> {
        let mut point = vec![0.0; 2 * self.width()];
        let (placed, spare) = point.split_at_mut(self.width());
        self.place(vector, scale, placed, spare);
        point.truncate(self.width());
        point
    }

    fn place(&self, vector: &[f32], scale: f64, point: &mut [f32], spare: &mut [f32]) {
        let StoredSpace { centre, gain, .. } = &self.stored;
        let (values, padding) = point.split_at_mut(centre.len());
        shift(vector, scale, centre, *gain, values);
        padding.fill(0.0);
        self.rotation.apply(point, spare);
    }
}

multiversion! {
    fn shift(vector: &[f32], scale: f64, centre: &[f32], gain: f32, out: &mut [f32]) {
        for ((out, &value), centre) in out.iter_mut().zip(vector).zip(centre) {
            *out = (((f64::from(value) * scale) as f32 - centre) * gain).clamp(-EXTENT, EXTENT);
        }
    }
}
