//! Product quantisation: a residual's direction is turned onto principal axes, and its values there are
//! shared among codebooks that k-means trains.
//!
//! Axes get bits by reverse water-filling, which leaves each with about the same error. So the error has
//! one bound along any direction, as RaBitQ's has, whatever the queries are like.
//!
//! Jégou, Douze and Schmid, "Product quantization for nearest neighbor search", TPAMI 2011.

use super::codec::EncodedVector;
use crate::base::{Control, Result, sort};
use crate::kernel::vector::codebooks::{self, Codebook, Component};
use crate::kernel::vector::codes::Tables;
use crate::kernel::vector::{LANES, add_scaled, distance};
use crate::kernel::vectorized;
use crate::runtime::Context;

/// The axes are found within blocks of this many values, so turning a vector takes linear time.
const BLOCK: usize = 128;
const AXIS_ROUNDS: usize = 8;
const KMEANS_ROUNDS: usize = 6;
const CODEBOOK_BITS: f32 = 4.0;

/// A [`ProductCodec`] as a model file holds it.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct StoredProduct {
    /// Block by block, each one's axes.
    #[prost(float, repeated, tag = "1")]
    axes: Vec<f32>,
    #[prost(message, repeated, tag = "2")]
    codebooks: Vec<StoredCodebook>,
    /// The greatest variance of the error along an axis.
    #[prost(float, tag = "3")]
    variance: f32,
    /// The mean squared length of the error.
    #[prost(float, tag = "4")]
    error: f32,
}

#[derive(Clone, PartialEq, prost::Message)]
struct StoredCodebook {
    #[prost(uint32, repeated, tag = "1")]
    places: Vec<u32>,
    /// Place by place, its value in each codeword.
    #[prost(float, repeated, tag = "2")]
    codewords: Vec<f32>,
}

pub(super) struct ProductCodec {
    width: usize,
    axes: Vec<f32>,
    codebooks: Vec<Codebook>,
    variance: f32,
    error: f32,
}

/// The first value and the length of each block.
fn blocks(width: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..width).step_by(BLOCK).map(move |start| (start, BLOCK.min(width - start)))
}

/// Scales `vector` so that its values have a mean square of one, and returns its squared length before.
fn normalize(vector: &mut [f32]) -> f32 {
    let square = distance::square(vector);
    let factor = if square > 1e-30 { (vector.len() as f32 / square).sqrt() } else { 0.0 };
    vector.iter_mut().for_each(|value| *value *= factor);
    square
}

impl ProductCodec {
    /// Trains codes of `len` bytes on `residuals`, and measures their error on `held_out`.
    pub fn train(
        residuals: &[f32],
        held_out: &[f32],
        width: usize,
        len: usize,
        context: &Context,
        control: &Control,
    ) -> Result<Self> {
        let [directions, held_out] = [residuals, held_out].map(|residuals| {
            let mut directions = residuals.to_vec();
            directions.chunks_exact_mut(width).for_each(|direction| _ = normalize(direction));
            directions
        });
        let axes = context.map(blocks(width), |(start, len)| {
            control.check().map(|()| principal_axes(&directions, width, start, len))
        })?;
        let mut codec = Self { width, axes: axes.concat(), codebooks: Vec::new(), variance: 0.0, error: 0.0 };
        // An axis that is due more bits than one codebook has gets another, for the error of the first.
        let mut errors = codec.turn(&directions);
        while codec.codebooks.len() < 2 * len {
            let shares = share_axes(&mean_squares(&errors, width), 2 * len - codec.codebooks.len());
            let trained =
                context.map(shares, |places| control.check().map(|()| kmeans(&errors, width, &places)))?;
            vectorized(
                #[inline(always)]
                || {
                    for error in errors.chunks_exact_mut(width) {
                        for codebook in &trained {
                            codebooks::subtract_nearest(codebook, error);
                        }
                    }
                },
            );
            codec.codebooks.extend(trained);
        }
        let mut errors = codec.turn(&held_out);
        let mut decoded = vec![0.0; width];
        let mut code = vec![0; len];
        for direction in errors.chunks_exact_mut(width) {
            codec.encode_direction(direction, &mut decoded, &mut code);
        }
        let variances = mean_squares(&errors, width);
        codec.variance = variances.iter().copied().fold(0.0, f32::max);
        codec.error = variances.iter().sum();
        Ok(codec)
    }

    /// `None` if its parts do not fit together.
    pub fn load(stored: StoredProduct, width: usize, len: usize) -> Option<Self> {
        let load = |StoredCodebook { places, codewords }: &StoredCodebook| {
            let fits =
                codewords.len() == places.len() * LANES && places.iter().all(|&at| (at as usize) < width);
            let component = |(&place, &codewords)| Component { place: place as usize, codewords };
            fits.then(|| places.iter().zip(codewords.as_chunks().0).map(component).collect())
        };
        let codebooks: Vec<_> = stored.codebooks.iter().map(load).collect::<Option<_>>()?;
        let StoredProduct { axes, variance, error, .. } = stored;
        let fits = codebooks.len() == 2 * len
            && axes.len() == blocks(width).map(|(_, len)| len * len).sum::<usize>();
        fits.then_some(Self { width, axes, codebooks, variance, error })
    }

    pub fn stored(&self) -> StoredProduct {
        let store = |codebook: &Codebook| StoredCodebook {
            places: codebook.iter().map(|component| component.place as u32).collect(),
            codewords: codebook.iter().flat_map(|component| component.codewords).collect(),
        };
        let codebooks = self.codebooks.iter().map(store).collect();
        StoredProduct { axes: self.axes.clone(), codebooks, variance: self.variance, error: self.error }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn code_len(&self) -> usize {
        self.codebooks.len() / 2
    }

    pub fn variance(&self) -> f32 {
        self.variance
    }

    fn axes_of(&self, start: usize, len: usize) -> &[f32] {
        &self.axes[start * BLOCK..][..len * len]
    }

    /// Each of `vectors` on the principal axes.
    fn turn(&self, vectors: &[f32]) -> Vec<f32> {
        let mut turned = vec![0.0; vectors.len()];
        let mut block = Vec::new();
        let mut products = Vec::new();
        for (start, len) in blocks(self.width) {
            block.clear();
            vectors.chunks_exact(self.width).for_each(|vector| block.extend(&vector[start..][..len]));
            products.resize(block.len(), 0.0);
            distance::products(&block, self.axes_of(start, len), len, &mut products);
            for (turned, products) in turned.chunks_exact_mut(self.width).zip(products.chunks_exact(len)) {
                turned[start..][..len].copy_from_slice(products);
            }
        }
        turned
    }

    /// Encodes a turned and normalised `direction`, sets `decoded` to the vector that the code stands for, and
    /// returns their dot product. Leaves in `direction` the row's error, in units of its scale.
    fn encode_direction(&self, direction: &mut [f32], decoded: &mut [f32], code: &mut [u8]) -> f32 {
        let width = self.width as f32;
        decoded.copy_from_slice(direction);
        codebooks::encode(&self.codebooks, decoded, code);
        decoded.iter_mut().zip(&*direction).for_each(|(left, value)| *left = value - *left);
        // A direction may lie wholly on axes that have no bits.
        let along = distance::dot(decoded, direction).max(width / 1024.0);
        direction
            .iter_mut()
            .zip(&*decoded)
            .for_each(|(value, decoded)| *value = decoded - *value * (along / width));
        along
    }

    pub fn encode(&self, residuals: &[f32], centroids: &[f32], codes: &mut [u8]) -> Vec<EncodedVector> {
        /// An error of over twice the usual may lie in as few directions as this, and a query along them.
        const FEW_DIRECTIONS: f32 = 16.0;
        let width = self.width;
        let mut residuals = self.turn(residuals);
        let centroids = self.turn(centroids);
        let mut decoded = vec![0.0; width];
        let encode = |((residual, centroid), code): ((&mut [f32], &[f32]), &mut [u8])| {
            let square = normalize(residual);
            let along = self.encode_direction(residual, &mut decoded, code);
            EncodedVector {
                square,
                scale: (square * width as f32).sqrt() / along,
                along_centroid: distance::dot(&decoded, centroid),
                excess: (distance::square(residual) - 2.0 * self.error).max(0.0) / FEW_DIRECTIONS,
            }
        };
        let rows = residuals.chunks_exact_mut(width).zip(centroids.chunks_exact(width));
        rows.zip(codes.chunks_exact_mut(self.code_len())).map(encode).collect()
    }

    pub fn tables(&self, point: &[f32]) -> Tables {
        let mut turned = Vec::with_capacity(self.width);
        for (start, len) in blocks(self.width) {
            let block = &point[start..][..len];
            turned.extend(self.axes_of(start, len).chunks_exact(len).map(|axis| distance::dot(axis, block)));
        }
        codebooks::tables(&self.codebooks, &turned)
    }
}

/// The mean square of each of the `width` values of `vectors`.
fn mean_squares(vectors: &[f32], width: usize) -> Vec<f32> {
    let weight = width as f32 / vectors.len() as f32;
    let mut means = vec![0.0; width];
    for vector in vectors.chunks_exact(width) {
        means.iter_mut().zip(vector).for_each(|(mean, value)| *mean += weight * value * value);
    }
    means
}

/// Orthonormal axes along which values `start..start + len` of `vectors` are nearly uncorrelated, by
/// orthogonal iteration. It is slow to tell apart axes of like variance, which need not be told apart.
fn principal_axes(vectors: &[f32], width: usize, start: usize, len: usize) -> Vec<f32> {
    let count = vectors.len() / width;
    let column = |at: usize| vectors[start + at..].iter().step_by(width).copied();
    let columns: Vec<_> = (0..len).flat_map(column).collect();
    let mut covariance = vec![0.0; len * len];
    distance::products(&columns, &columns, count, &mut covariance);
    // The shift keeps the axes independent where the vectors span fewer.
    let shift = (covariance.iter().step_by(len + 1).sum::<f32>() / 1024.0).max(1e-3);
    covariance.iter_mut().step_by(len + 1).for_each(|variance| *variance += shift);
    let mut axes = covariance.clone();
    orthonormalize(&mut axes, len);
    for _ in 0..AXIS_ROUNDS {
        distance::products(&axes.clone(), &covariance, len, &mut axes);
        orthonormalize(&mut axes, len);
    }
    axes
}

/// Modified Gram-Schmidt.
fn orthonormalize(mut axes: &mut [f32], len: usize) {
    while let Some(axis) = axes.split_off_mut(..len) {
        let factor = distance::square(axis).sqrt().recip();
        axis.iter_mut().for_each(|value| *value *= factor);
        for later in axes.chunks_exact_mut(len) {
            add_scaled(later, axis, -distance::dot(later, axis));
        }
    }
}

/// The axes of each of the next codebooks, of which `left` are still to be made. No axis is in two.
fn share_axes(variances: &[f32], left: usize) -> Vec<Vec<usize>> {
    // Each bit quarters a variance. Find the level that the bits which are left can bring all down to.
    let logs: Vec<_> = variances.iter().map(|variance| variance.max(1e-20).log2() / 2.0).collect();
    let due = |level: f32| logs.iter().map(move |log| (log - level).max(0.0));
    let mut low = -64.0f32;
    let mut high = 64.0;
    for _ in 0..24 {
        let level = low.midpoint(high);
        if due(level).sum::<f32>() > CODEBOOK_BITS * left as f32 { low = level } else { high = level }
    }
    let mut bits: Vec<_> = due(low).map(|bits| bits.min(CODEBOOK_BITS)).enumerate().collect();
    bits.retain(|&(_, bits)| bits > 0.0);
    sort::sort_by(&mut bits, |a, b| b.1.total_cmp(&a.1));
    let count = (bits.iter().map(|(_, bits)| bits).sum::<f32>() / CODEBOOK_BITS).round() as usize;
    let mut shares = vec![(0.0f32, Vec::new()); count.clamp(1, left)];
    for (axis, bits) in bits {
        if let Some((load, axes)) = shares.iter_mut().min_by(|a, b| a.0.total_cmp(&b.0)) {
            *load += bits;
            axes.push(axis);
        }
    }
    shares.into_iter().map(|(_, axes)| axes).collect()
}

/// Lloyd's algorithm on the values of `vectors` at `places`.
fn kmeans(vectors: &[f32], width: usize, places: &[usize]) -> Codebook {
    let count = vectors.len() / width;
    let len = places.len();
    if len == 0 {
        return Vec::new();
    }
    let part = |vector: usize| places.iter().map(move |place| vectors[vector * width + place]);
    let points: Vec<_> = (0..count).flat_map(part).collect();
    // Seeds are drawn one by one, in proportion to the squared distance from the nearest so far (k-means++).
    let mut codebook: Codebook = (0..len).map(|place| Component { place, codewords: [0.0; LANES] }).collect();
    let mut gaps = vec![f32::INFINITY; count];
    let mut rng = fastrand::Rng::with_seed(places[0] as u64);
    let mut seed = &points[..len];
    for codeword in 0..LANES {
        codebook.iter_mut().zip(seed).for_each(|(component, &value)| component.codewords[codeword] = value);
        for (gap, point) in gaps.iter_mut().zip(points.chunks_exact(len)) {
            *gap = gap.min(point.iter().zip(seed).map(|(a, b)| (a - b) * (a - b)).sum());
        }
        let mut ahead = rng.f32() * gaps.iter().sum::<f32>();
        let drawn = gaps.iter().position(|gap| {
            ahead -= gap;
            ahead < 0.0
        });
        seed = &points[drawn.unwrap_or(0) * len..][..len];
    }
    for _ in 0..KMEANS_ROUNDS {
        let mut sums = vec![[0.0; LANES]; len];
        let mut members = [0; LANES];
        vectorized(
            #[inline(always)]
            || {
                for point in points.chunks_exact(len) {
                    let nearest = codebooks::nearest(&codebook, point);
                    members[nearest] += 1;
                    sums.iter_mut().zip(point).for_each(|(sums, value)| sums[nearest] += value);
                }
            },
        );
        for (component, sums) in codebook.iter_mut().zip(sums) {
            for codeword in (0..LANES).filter(|&codeword| members[codeword] > 0) {
                component.codewords[codeword] = sums[codeword] / members[codeword] as f32;
            }
        }
    }
    codebook.into_iter().zip(places).map(|(component, &place)| Component { place, ..component }).collect()
}
