//! Dot products of a few vectors, which are laid out once, with many that are read as they lie.
//!
//! A general matrix product copies both sides into panels, which takes as long as multiplying when one side is
//! this small. Sums are fused where the processor can, so the last bits depend on the level.

use super::{LANES, keep_loop, lanes};
use crate::kernel::{Level, level, vectorized};

/// A value of each of the vectors in one panel.
pub(crate) type PanelLine = [f32; LANES];

/// Vectors in panels of [`LANES`], the last filled up with zeros.
pub(crate) struct Panels {
    dimension: usize,
    /// Each panel's line for each dimension.
    lines: Vec<PanelLine>,
}

impl Panels {
    pub fn new(vectors: &[f32], dimension: usize) -> Self {
        let mut lines = vec![[0.0; LANES]; (vectors.len() / dimension).div_ceil(LANES) * dimension];
        for (number, vector) in vectors.chunks_exact(dimension).enumerate() {
            for (line, &value) in lines[number / LANES * dimension..].iter_mut().zip(vector) {
                line[number % LANES] = value;
            }
        }
        Self { dimension, lines }
    }

    pub fn count(&self) -> usize {
        self.lines.len() / self.dimension
    }

    /// Sets `out` to the products of each of `rows` with each panel, row by row.
    pub fn products(&self, rows: &[f32], out: &mut [PanelLine]) {
        assert_eq!(out.len(), rows.len() / self.dimension * self.count());
        // Each tile's sums take half or more of the registers, which hides the wait for each.
        match level() {
            Level::Avx512 => self.in_tiles::<8, 2, true>(rows, out),
            Level::Avx2 | Level::Neon => self.in_tiles::<6, 1, true>(rows, out),
            Level::Scalar => self.in_tiles::<2, 1, false>(rows, out),
        }
    }

    fn in_tiles<const ROWS: usize, const PANELS: usize, const FUSED: bool>(
        &self,
        rows: &[f32],
        out: &mut [PanelLine],
    ) {
        let (dimension, count) = (self.dimension, self.count());
        vectorized(
            #[inline(always)]
            || {
                for (rows, out) in rows.chunks(ROWS * dimension).zip(out.chunks_mut(ROWS * count)) {
                    // A short tile repeats its last row.
                    let last = rows.len() - dimension;
                    let rows: [_; ROWS] = std::array::from_fn(|row| &rows[last.min(row * dimension)..]);
                    let whole = count - count % PANELS;
                    for first in (0..whole).step_by(PANELS) {
                        self.tile::<ROWS, PANELS, FUSED>(rows, first, out);
                    }
                    for first in whole..count {
                        self.tile::<ROWS, 1, FUSED>(rows, first, out);
                    }
                }
            },
        );
    }

    /// Multiplies `rows` with the panels from `first` on.
    #[inline(always)]
    fn tile<const ROWS: usize, const PANELS: usize, const FUSED: bool>(
        &self,
        mut rows: [&[f32]; ROWS],
        first: usize,
        out: &mut [PanelLine],
    ) {
        let dimension = self.dimension;
        let mut panels = [&self.lines[..]; PANELS];
        for (number, panel) in panels.iter_mut().enumerate() {
            *panel = &panel[(first + number) * dimension..][..dimension];
        }
        for row in &mut rows {
            *row = &row[..dimension];
        }
        let mut sums = [[[0.0; LANES]; PANELS]; ROWS];
        for at in 0..dimension {
            keep_loop();
            for (sums, row) in sums.iter_mut().zip(rows) {
                for (sums, panel) in sums.iter_mut().zip(panels) {
                    let (line, value) = (panel[at], row[at]);
                    *sums = lanes(
                        #[inline(always)]
                        |lane| match FUSED {
                            true => line[lane].mul_add(value, sums[lane]),
                            false => line[lane] * value + sums[lane],
                        },
                    );
                }
            }
        }
        for (out, sums) in out.chunks_exact_mut(self.count()).zip(std::hint::black_box(sums)) {
            out[first..first + PANELS].copy_from_slice(&sums);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::seeded;
    use super::*;
    use crate::kernel::for_each_level;

    #[test]
    fn products_match_wide_arithmetic_for_every_shape_of_tile() {
        for (vectors, rows, dimension) in [(1, 1, 1), (16, 8, 5), (17, 13, 33), (40, 25, 16), (70, 7, 3)] {
            let (few, many) = (seeded(1, vectors * dimension), seeded(2, rows * dimension));
            let panels = Panels::new(&few, dimension);
            for_each_level(|level| {
                let mut out = vec![[f32::NAN; LANES]; rows * panels.count()];
                panels.products(&many, &mut out);
                for (row, out) in many.chunks(dimension).zip(out.chunks(panels.count())) {
                    for (vector, &found) in few.chunks(dimension).zip(out.as_flattened()) {
                        let wanted: f64 = row.iter().zip(vector).map(|(&a, &b)| f64::from(a * b)).sum();
                        assert!((f64::from(found) - wanted).abs() < 1e-5, "{level:?}, {vectors} vectors");
                    }
                }
            });
        }
    }
}
