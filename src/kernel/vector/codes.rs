//! RaBitQ codes (Gao and Long, arXiv 2405.12497) of 1, 2 or 4 bits a value, and the look-up tables that
//! give a code's dot product with a query.
//!
//! After a random rotation all values are about normal, so one fixed grid suits them all.
//! Byte `i` of a code of `n` bytes holds values `i`, `i + n`, `i + 2n` and so on, lowest bits first.

use std::ops::Range;

use super::distance::inline_dot;
use super::{LANES, VectorLine, chunks, chunks_mut, keep_loop, lanes, round, total};
use crate::kernel::vectorized;

/// The grid that values are rounded to: `2^bits` points, one apart and centred on zero.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Grid {
    bits: usize,
}

/// What [`Grid::encode`] measures, with `g` the residual's point on the grid.
pub(crate) struct GridCode {
    /// The residual's dot product with itself.
    pub square: f32,
    /// The residual's dot product with `g`.
    pub along_residual: f32,
    /// The centroid's dot product with `g`.
    pub along_centroid: f32,
}

/// A query's dot product with every value of every four bits of a code, in bytes.
pub(crate) struct Tables {
    /// Has a line of slack, as a look-up across two cache lines costs double.
    bytes: Vec<u8>,
    used: Range<usize>,
    /// What one unit of an entry stands for. Zero is stored as 128.
    pub step: f32,
}

impl Tables {
    /// The tables for codes of `len` bytes. `entries` gives those of a byte's low or high half, in steps.
    #[inline(always)]
    pub(super) fn new(len: usize, step: f32, entries: impl Fn(usize, usize) -> [f32; LANES]) -> Self {
        let mut bytes = vec![0; 2 * len * LANES + size_of::<VectorLine>()];
        let start = bytes.as_ptr().addr().wrapping_neg() % size_of::<VectorLine>();
        let used = start..start + 2 * len * LANES;
        let lines: &mut [[VectorLine; 2]] = bytes[used.clone()].as_chunks_mut().0.as_chunks_mut().0;
        for byte in 0..len {
            for (half, line) in lines[byte / 4].iter_mut().enumerate() {
                keep_loop();
                let entries = entries(byte, half);
                line.as_chunks_mut().0[byte % 4] = lanes(|entry| round(entries[entry] + 128.0) as u8);
            }
        }
        Self { bytes, used, step }
    }

    /// For each four code bytes, the tables of their low halves and then of their high halves.
    #[inline(always)]
    pub(super) fn lines(&self) -> &[[VectorLine; 2]] {
        self.bytes[self.used.clone()].as_chunks().0.as_chunks().0
    }

    /// The variance that rounding the entries adds to a dot product.
    pub fn variance(&self) -> f32 {
        self.step.powi(2) * self.lines().len() as f32 * 8.0 / 12.0
    }
}

impl Grid {
    pub fn new(bits: u32) -> Option<Self> {
        matches!(bits, 1 | 2 | 4).then_some(Self { bits: bits as usize })
    }

    pub fn bits(self) -> u32 {
        self.bits as u32
    }

    /// The bytes in the code of `width` values.
    pub fn code_len(self, width: usize) -> usize {
        width * self.bits / 8
    }

    /// The distance between points that best fits normal values, in standard deviations.
    fn spacing(self) -> f32 {
        match self.bits {
            1 => 1.596,
            2 => 0.996,
            _ => 0.335,
        }
    }

    /// The root mean square of a grid point's values, and its mean cosine with the normal values it stands for.
    pub fn length_and_cosine(self) -> (f32, f32) {
        match self.bits {
            1 => (0.5, 0.8),
            2 => (0.94, 0.94),
            _ => (2.97, 0.994),
        }
    }

    /// The most that rounding normal values to it errs by, at a right angle to them, in the distance between points.
    pub fn error(self) -> f32 {
        if self.bits == 1 { 0.302 } else { 0.32 }
    }

    fn last(self) -> i32 {
        (1 << self.bits) - 1
    }

    /// Sets `code` to the grid point nearest the direction of `residual`. `spare` has a byte a value.
    pub fn encode(self, residual: &[f32], centroid: &[f32], spare: &mut [u8], code: &mut [u8]) -> GridCode {
        assert!(spare.len() == residual.len() && code.len() == self.code_len(residual.len()));
        vectorized(
            #[inline(always)]
            move || {
                let square = inline_dot(residual, residual);
                let inverse = 1.0 / (self.spacing() * (square / residual.len() as f32).sqrt()).max(1e-30);
                let last = self.last();
                let middle = self.last() as f32 / 2.0;
                let mut along_residual = [0.0; LANES];
                let mut along_centroid = [0.0; LANES];
                for ((&residual, &centroid), spare) in
                    chunks(residual).zip(chunks(centroid)).zip(chunks_mut(spare))
                {
                    keep_loop();
                    let points = lanes(|lane| round(residual[lane] * inverse + middle).max(0).min(last));
                    let grid = lanes(|lane| points[lane] as f32 - middle);
                    along_residual = lanes(|lane| along_residual[lane] + grid[lane] * residual[lane]);
                    along_centroid = lanes(|lane| along_centroid[lane] + grid[lane] * centroid[lane]);
                    *spare = lanes(|lane| points[lane] as u8);
                }
                // No value reaches into the next byte, so four bytes shift as one word.
                let points = spare.as_chunks::<4>().0;
                let code = code.as_chunks_mut::<4>().0;
                let words = code.len();
                for (at, word) in code.iter_mut().enumerate() {
                    let part =
                        |part: usize| u32::from_le_bytes(points[part * words + at]) << (part * self.bits);
                    *word = (0..8 / self.bits).fold(0, |word, at| word | part(at)).to_le_bytes();
                }
                GridCode {
                    square,
                    along_residual: total(along_residual),
                    along_centroid: total(along_centroid),
                }
            },
        )
    }

    /// The tables for `query`.
    pub fn tables(self, query: &[f32]) -> Tables {
        vectorized(
            #[inline(always)]
            || match self.bits {
                1 => self.tables_of::<4>(query),
                2 => self.tables_of::<2>(query),
                _ => self.tables_of::<1>(query),
            },
        )
    }

    /// `N` values share each table.
    #[inline(always)]
    fn tables_of<const N: usize>(self, query: &[f32]) -> Tables {
        let len = self.code_len(query.len());
        let middle = self.last() as f32 / 2.0;
        let part = |half: usize, part: usize| &query[(half * N + part) * len..][..len];
        let halves: [[&[f32]; N]; 2] = std::array::from_fn(|half| std::array::from_fn(|at| part(half, at)));
        let mut largest = 0;
        for parts in &halves {
            for byte in 0..len {
                largest = largest.max(parts.iter().fold(0.0, |sum, part| sum + part[byte].abs()).to_bits());
            }
        }
        let step = (f32::from_bits(largest) * middle / 127.0).max(1e-30);
        let grid = |part: usize| {
            lanes(|entry| (((entry as i32 >> (part * 4 / N)) & self.last()) as f32 - middle) / step)
        };
        let grids: [_; N] = std::array::from_fn(grid);
        Tables::new(
            len,
            step,
            #[inline(always)]
            |byte, half| {
                let mut entries = [0.0; LANES];
                for (part, grid) in halves[half].iter().zip(&grids) {
                    entries = lanes(|entry| entries[entry] + part[byte] * grid[entry]);
                }
                entries
            },
        )
    }
}
