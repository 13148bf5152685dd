//! Turns residuals into codes, and queries into look-up tables, by either quantiser.
//!
//! A code stands for a vector `g`, and its row stores the scale `r·r / r·g`. The error `scale g - r` is then
//! at a right angle to the residual `r`, which is what makes RaBitQ's estimates unbiased.

use super::Quantizer;
use super::product::ProductCodec;
use crate::kernel::vector::codes::{Grid, Tables};
use crate::kernel::vector::distance;

/// What encoding a residual measures.
#[derive(Clone, Copy, Default)]
pub(super) struct EncodedVector {
    /// The residual's dot product with itself.
    pub square: f32,
    pub scale: f32,
    /// The centroid's dot product with `g`.
    pub along_centroid: f32,
    /// What this row adds to [`VectorCodec::variance`], if it fits the codebooks worse than most.
    pub excess: f32,
}

pub(super) enum VectorCodec {
    /// Under one bit a dimension, only the first `values` of the `width` get a bit.
    RaBitQ {
        grid: Grid,
        values: usize,
        width: usize,
    },
    Product(ProductCodec),
}

impl VectorCodec {
    /// RaBitQ codes of `len` bytes for `width` values, if that is a whole grid or under one bit each.
    pub fn rabitq(width: usize, len: usize) -> Option<Self> {
        let grid = Grid::new(u32::try_from(len.checked_mul(8)?.div_ceil(width)).ok()?)?;
        let values = len * 8 / grid.bits() as usize;
        (len.is_multiple_of(4) && (values == width || grid.bits() == 1)).then_some(Self::RaBitQ {
            grid,
            values,
            width,
        })
    }

    pub fn quantizer(&self) -> Quantizer {
        match self {
            Self::RaBitQ { .. } => Quantizer::RaBitQ,
            Self::Product(_) => Quantizer::Pq,
        }
    }

    /// The bytes in one row's code.
    pub fn code_len(&self) -> usize {
        match self {
            Self::RaBitQ { grid, values, .. } => grid.code_len(*values),
            Self::Product(product) => product.code_len(),
        }
    }

    /// The typical length of `g`.
    pub fn length(&self) -> f32 {
        match self {
            Self::RaBitQ { grid, values, .. } => grid.length_and_cosine().0 * (*values as f32).sqrt(),
            Self::Product(product) => (product.width() as f32).sqrt(),
        }
    }

    /// The variance of a row's error along any one direction at a right angle to its residual, in units of its scale.
    pub fn variance(&self) -> f32 {
        match self {
            // The error is the part of `g` that does not lie along the residual. With a share of the
            // values encoded, `g·g` falls by that share, and the part along the residual by its square.
            Self::RaBitQ { grid, values, width } => {
                let share = *values as f32 / *width as f32;
                share * grid.error().powi(2) + share * (1.0 - share) / std::f32::consts::TAU
            }
            Self::Product(product) => product.variance(),
        }
    }

    /// What storing a scale adds to that, and to the variance along the residual.
    pub fn scale_variance(&self) -> f32 {
        /// A scale is stored with this relative error, which counts along the code's whole length.
        const SCALE_ERROR: f32 = 0.006;
        (SCALE_ERROR * self.length()).powi(2)
    }

    /// The least and the greatest length that a residual is likely to have, for each unit of its scale.
    pub fn radii_per_scale(&self) -> (f32, f32) {
        let Self::RaBitQ { grid, values, width } = self else { return (0.0, f32::MAX) };
        let typical = self.length() * grid.length_and_cosine().1 * (*values as f32 / *width as f32).sqrt();
        // A cosine is a mean over the values, and this is several of its standard errors.
        let doubt = 1.0 + 2.0 / (*values as f32).sqrt();
        (typical / doubt, typical * doubt)
    }

    /// Fills `codes` with the code of each of `residuals`, whose centroids are `centroids`.
    pub fn encode(&self, residuals: &[f32], centroids: &[f32], codes: &mut [u8]) -> Vec<EncodedVector> {
        let (grid, values, width) = match self {
            Self::RaBitQ { grid, values, width } => (*grid, *values, *width),
            Self::Product(product) => return product.encode(residuals, centroids, codes),
        };
        let mut spare = vec![0; values];
        let rows = residuals.chunks_exact(width).zip(centroids.chunks_exact(width));
        let encode = |((residual, centroid), code): ((&[f32], &[f32]), &mut [u8])| {
            let encoded = grid.encode(&residual[..values], &centroid[..values], &mut spare, code);
            let square = if values == width { encoded.square } else { distance::square(residual) };
            // A residual may lie wholly in the values that are left out.
            let least = (square.sqrt() / 1024.0).max(f32::MIN_POSITIVE);
            let scale = square / encoded.along_residual.max(least);
            EncodedVector { square, scale, along_centroid: encoded.along_centroid, excess: 0.0 }
        };
        rows.zip(codes.chunks_exact_mut(self.code_len())).map(encode).collect()
    }

    pub fn tables(&self, point: &[f32]) -> Tables {
        match self {
            Self::RaBitQ { grid, values, .. } => grid.tables(&point[..*values]),
            Self::Product(product) => product.tables(point),
        }
    }
}
