//! Exact distances between vectors of `f32`.

use super::{LANES, keep_loop, lanes, total};
use crate::kernel::multiversion;

#[inline(always)]
fn sum_of(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let ((a, a_tail), (b, b_tail)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let tail = a_tail.iter().zip(b_tail).fold(0.0, |sum, (&a, &b)| sum + term(a, b));
    if a.is_empty() {
        return tail;
    }
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        keep_loop();
        sums = lanes(
            #[inline(always)]
            |lane| sums[lane] + term(a[lane], b[lane]),
        );
    }
    total(sums) + tail
}

#[inline(always)]
pub(super) fn inline_dot(a: &[f32], b: &[f32]) -> f32 {
    sum_of(a, b, |a, b| a * b)
}

/// The same in 64 bits, for the few sums that overflow, vanish or cancel in 32.
#[inline(always)]
fn wide_sum_of(a: &[f32], b: &[f32], term: impl Fn(f64, f64) -> f64) -> f64 {
    let ((a, a_tail), (b, b_tail)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let tail = a_tail.iter().zip(b_tail).fold(0.0, |sum, (&a, &b)| sum + term(a.into(), b.into()));
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        keep_loop();
        sums = lanes(
            #[inline(always)]
            |lane| sums[lane] + term(a[lane].into(), b[lane].into()),
        );
    }
    let half: [f64; 8] = std::array::from_fn(|lane| sums[lane] + sums[lane + 8]);
    std::hint::black_box(half).iter().sum::<f64>() + tail
}

multiversion! {
    #[inline(never)]
    fn wide_l2(a: &[f32], b: &[f32]) -> f64 {
        wide_sum_of(a, b, |a, b| (a - b) * (a - b))
    }

    #[inline(never)]
    fn wide_dot(a: &[f32], b: &[f32]) -> f64 {
        wide_sum_of(a, b, |a, b| a * b)
    }
}

/// Whether a sum of squares has kept its precision.
#[inline(always)]
pub(crate) fn is_safe_square(square: f32) -> bool {
    (1e-30..1e30).contains(&square)
}

#[inline(always)]
fn count_differing(query: &[u8], rows: &[u8], out: &mut [f32]) {
    let (words, bytes) = query.as_chunks::<8>();
    for (row, out) in rows.chunks_exact(query.len()).zip(out) {
        let (row_words, row_bytes) = row.as_chunks::<8>();
        let of_words = words
            .iter()
            .zip(row_words)
            .map(|(&a, &b)| (u64::from_le_bytes(a) ^ u64::from_le_bytes(b)).count_ones());
        let of_bytes = bytes.iter().zip(row_bytes).map(|(a, b)| (a ^ b).count_ones());
        *out = (of_words.sum::<u32>() + of_bytes.sum::<u32>()) as i32 as f32;
    }
}

multiversion! {
    /// Sets `out` to the number of bits in which `query` differs from each of `rows`.
    pub(crate) fn hamming(query: &[u8], rows: &[u8], out: &mut [f32]) {
        // With the length known, the loop over a row is unrolled.
        match query.len() {
            8 => count_differing(&query[..8], rows, out),
            16 => count_differing(&query[..16], rows, out),
            32 => count_differing(&query[..32], rows, out),
            48 => count_differing(&query[..48], rows, out),
            64 => count_differing(&query[..64], rows, out),
            _ => count_differing(query, rows, out),
        }
    }

    /// The sum of the squares of `vector`.
    pub(crate) fn square(vector: &[f32]) -> f32 {
        inline_dot(vector, vector)
    }

    /// Sets `out` to the squared distance from `query` to each of `rows`.
    pub(crate) fn l2(query: &[f32], rows: &[f32], out: &mut [f64]) {
        for (row, out) in rows.chunks_exact(query.len()).zip(out) {
            let sum = sum_of(query, row, |a, b| (a - b) * (a - b));
            *out = if is_safe_square(sum) { sum.into() } else { wide_l2(query, row) };
        }
    }

    /// Sets `out` to minus the dot product of `query` and each of `rows`.
    pub(crate) fn negative_dot(query: &[f32], rows: &[f32], out: &mut [f64]) {
        for (row, out) in rows.chunks_exact(query.len()).zip(out) {
            let sum = inline_dot(query, row);
            *out = 0.0 - if is_safe_square(sum.abs()) { sum.into() } else { wide_dot(query, row) };
        }
    }

    /// Sets `out` to one minus the cosine between `query` and each of `rows`; NaN for a zero row.
    pub(crate) fn cosine(query: &[f32], rows: &[f32], out: &mut [f64]) {
        /// Past this cosine, 32-bit sums leave the distance under four digits.
        const NEARLY_PARALLEL: f64 = 0.999;
        let query_square = inline_dot(query, query);
        for (row, out) in rows.chunks_exact(query.len()).zip(out) {
            let row_square = inline_dot(row, row);
            let lengths = (f64::from(query_square) * f64::from(row_square)).sqrt();
            let mut cosine = f64::from(inline_dot(query, row)) / lengths;
            if cosine > NEARLY_PARALLEL || !is_safe_square(query_square) || !is_safe_square(row_square) {
                cosine = wide_dot(query, row) / (wide_dot(query, query) * wide_dot(row, row)).sqrt();
            }
            *out = 1.0 - cosine.clamp(-1.0, 1.0);
        }
    }

    /// The dot product, with no care for its range.
    pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
        inline_dot(a, b)
    }
}

/// Sets `out` to the dot product of each of `queries` with each of `rows`, query by query.
pub(crate) fn products(queries: &[f32], rows: &[f32], dimension: usize, out: &mut [f32]) {
    let query_count = queries.len() / dimension;
    let row_count = rows.len() / dimension;
    assert_eq!(out.len(), query_count * row_count);
    let stride = dimension as isize;
    let out_stride = row_count as isize;
    let queries = queries.as_ptr();
    let rows = rows.as_ptr();
    let out = out.as_mut_ptr();
    // SAFETY: the counts and strides describe dense matrices that fit in the three slices.
    unsafe {
        matrixmultiply::sgemm(
            query_count,
            dimension,
            row_count,
            1.0,
            queries,
            stride,
            1,
            rows,
            1,
            stride,
            0.0,
            out,
            out_stride,
            1,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::super::seeded;
    use super::*;
    use crate::kernel::for_each_level;

    #[test]
    fn distances_match_wide_arithmetic_and_are_the_same_at_every_level() {
        for len in 1..=100 {
            let query = seeded(1, len);
            let row = seeded(2, len);
            let sum = |term: fn(f64, f64) -> f64| -> f64 {
                query.iter().zip(&row).map(|(&a, &b)| term(a.into(), b.into())).sum()
            };
            let product = sum(|a, b| a * b);
            let squares = sum(|a, _| a * a) * sum(|_, b| b * b);
            let wanted = [sum(|a, b| (a - b).powi(2)), -product, 1.0 - product / squares.sqrt()];
            let mut first = None;
            for_each_level(|level| {
                let found = [l2, negative_dot, cosine].map(|kernel| {
                    let mut out = [0.0];
                    kernel(&query, &row, &mut out);
                    out[0]
                });
                for (found, wanted) in found.into_iter().zip(wanted) {
                    assert!((found - wanted).abs() < 1e-4, "{level:?}, length {len}");
                }
                assert_eq!(*first.get_or_insert(found), found, "{level:?}, length {len}");
            });
        }
    }

    #[test]
    fn cosine_holds_for_tiny_and_huge_rows_and_is_undefined_for_zeros() {
        let mut out = [0.0; 3];
        cosine(&[1.0, 0.0], &[1e-30, 0.0, 0.0, 1e30, 0.0, 0.0], &mut out);
        assert_eq!(out[..2], [0.0, 1.0]);
        assert!(out[2].is_nan());
    }

    #[test]
    fn distances_stay_apart_where_32_bits_would_tie() {
        let mut out = [0.0; 2];
        for size in [1e-30, 1e30] {
            l2(&[size], &[2.0 * size, 3.0 * size], &mut out);
            assert!(0.0 < out[0] && out[0] < out[1] && out[1].is_finite());
            negative_dot(&[size], &[3.0 * size, 2.0 * size], &mut out);
            assert!(out[0].is_finite() && out[0] < out[1] && out[1] < 0.0);
        }
        cosine(&[1.0, 0.0], &[1.0, 1e-6, 1.0, 2e-6], &mut out);
        assert!(0.0 < out[0] && out[0] < out[1]);
    }

    #[test]
    fn products_are_laid_out_query_by_query() {
        let mut out = [0.0; 6];
        products(&[1.0, 0.0, 0.0, 2.0], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], 2, &mut out);
        assert_eq!(out, [1.0, 3.0, 5.0, 4.0, 8.0, 12.0]);
    }
}
