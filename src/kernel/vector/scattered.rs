//! Measures rows that lie apart in memory, as the nodes of a graph do. Each is whole lines.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use super::byte_dots::Scale;
use super::code_scan::{self, Factors};
use super::codes::Tables;
use super::{LANES, VectorLine, lanes};
#[cfg(target_arch = "x86_64")]
use crate::kernel::registers::cast;
use crate::kernel::{Level, level};

/// A line from each of [`LANES`] rows, as a line for each four bytes.
type Square = [VectorLine; LANES];

/// Sets `squares` to the first lines of up to [`LANES`] `rows`. The last row fills any other lanes.
pub(super) fn interleave(rows: &[&[VectorLine]], squares: &mut [Square]) {
    match level() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the level's features were detected.
        Level::Avx512 => unsafe { interleave_avx512(rows, squares) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the level's features were detected.
        Level::Avx2 => unsafe { interleave_avx2(rows, squares) },
        _ => interleave_scalar(rows, squares),
    }
}

/// Appends the estimate of each of `rows`: its group's entry in `bases`, plus what a
/// [`CodeScan`](code_scan::CodeScan) adds. A row starts with its code, and ends with its factors, its group and
/// four other bytes. `squares` has one for each of its lines.
pub(crate) fn estimate(
    tables: &Tables,
    rows: &[&[VectorLine]],
    bases: &[f32],
    squares: &mut [Square],
    estimates: &mut Vec<f32>,
) {
    let job = Estimates { tables, rows, bases };
    match level() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the level's features were detected.
        Level::Avx512 => unsafe { job.run_avx512(squares, estimates) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the level's features were detected.
        Level::Avx2 => unsafe { job.run_avx2(squares, estimates) },
        #[cfg(target_arch = "aarch64")]
        // SAFETY: NEON is part of AArch64.
        Level::Neon => job.run(squares, estimates, interleave_scalar, |codes, tables| unsafe {
            code_scan::sums_neon(codes, tables)
        }),
        _ => job.run(squares, estimates, interleave_scalar, code_scan::sums_scalar),
    }
}

struct Estimates<'a> {
    tables: &'a Tables,
    rows: &'a [&'a [VectorLine]],
    bases: &'a [f32],
}

impl Estimates<'_> {
    #[inline(always)]
    fn run(
        &self,
        squares: &mut [Square],
        estimates: &mut Vec<f32>,
        interleave: impl Fn(&[&[VectorLine]], &mut [Square]),
        sums: impl Fn(&[VectorLine], &[[VectorLine; 2]]) -> [i32; LANES],
    ) {
        let tables = self.tables.lines();
        let weight = -2.0 * self.tables.step;
        let zero = tables.len() as i32 * 8 * 128;
        let last_group = self.bases.len() - 1;
        let end = estimates.len() + self.rows.len();
        for rows in self.rows.chunks(LANES) {
            interleave(rows, squares);
            let sums = sums(&squares.as_flattened()[..tables.len()], tables);
            let [.., factors, groups, _] = &squares[squares.len() - 1];
            let factors = lanes(|lane| u32::from_le_bytes(factors.as_chunks().0[lane]));
            let groups = lanes(|lane| u32::from_le_bytes(groups.as_chunks().0[lane]));
            let bases = lanes(|lane| self.bases[last_group.min(groups[lane] as usize)]);
            estimates.extend_from_slice(&lanes(|lane| {
                let product = Factors::scale(factors[lane]) * weight * (sums[lane] - zero) as f32;
                bases[lane] + Factors::bias(factors[lane]) + product
            }));
        }
        estimates.truncate(end);
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn run_avx2(&self, squares: &mut [Square], estimates: &mut Vec<f32>) {
        self.run(
            squares,
            estimates,
            |rows, squares| interleave_avx2(rows, squares),
            |codes, tables| code_scan::sums_avx2(codes, tables, |line| code_scan::unpack_avx2(line)),
        );
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512bw,avx512vbmi,avx512vnni")]
    fn run_avx512(&self, squares: &mut [Square], estimates: &mut Vec<f32>) {
        self.run(
            squares,
            estimates,
            |rows, squares| interleave_avx512(rows, squares),
            |codes, tables| code_scan::sums_avx512::<false>(codes, tables, codes),
        );
    }
}

/// `rows`, with the last again in any lanes that are left.
#[inline(always)]
fn filled<'a, const N: usize>(rows: &[&'a [VectorLine]]) -> [&'a [VectorLine]; N] {
    match rows.first_chunk() {
        Some(all) => *all,
        None => std::array::from_fn(|lane| rows[lane.min(rows.len() - 1)]),
    }
}

fn interleave_scalar(rows: &[&[VectorLine]], squares: &mut [Square]) {
    for (lane, row) in filled::<LANES>(rows).into_iter().enumerate() {
        for (square, line) in squares.iter_mut().zip(row) {
            for (to, &word) in square.iter_mut().zip(line.as_chunks::<4>().0) {
                to.as_chunks_mut().0[lane] = word;
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
#[inline]
fn interleave_avx512(rows: &[&[VectorLine]], squares: &mut [Square]) {
    let rows = filled::<LANES>(rows);
    let places = |half: usize| cast(lanes(|lane| (half * LANES / 2 + lane / 2 + lane % 2 * LANES) as u32));
    let places: [__m512i; 2] = [places(0), places(1)];
    for (at, square) in squares.iter_mut().enumerate() {
        let mut lines = [_mm512_setzero_si512(); LANES];
        for lane in 0..LANES {
            lines[lane] = cast(rows[lane][at]);
        }
        // Four perfect shuffles transpose sixteen lines.
        for _ in 0..4 {
            let from = lines;
            for to in 0..LANES {
                lines[to] = _mm512_permutex2var_epi32(from[to / 2], places[to % 2], from[to / 2 + LANES / 2]);
            }
        }
        *square = cast(lines);
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn interleave_avx2(rows: &[&[VectorLine]], squares: &mut [Square]) {
    let rows = filled::<LANES>(rows);
    for (at, square) in squares.iter_mut().enumerate() {
        for (half, rows) in rows.as_chunks::<8>().0.iter().enumerate() {
            for (quarter, to) in square.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                let words = |row: usize| cast::<[u8; 16], __m128i>(rows[row][at].as_chunks().0[quarter]);
                let pair = |row: usize| _mm256_set_m128i(words(row + 4), words(row));
                let [a, b, c, d] = [pair(0), pair(1), pair(2), pair(3)];
                let low = [_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d)];
                let high = [_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d)];
                for (to, [first, second]) in to.as_chunks_mut::<2>().0.iter_mut().zip([low, high]) {
                    to[0].as_chunks_mut::<32>().0[half] = cast(_mm256_unpacklo_epi64(first, second));
                    to[1].as_chunks_mut::<32>().0[half] = cast(_mm256_unpackhi_epi64(first, second));
                }
            }
        }
    }
}

/// Appends the dot product of `point` with the first lines of each of `rows`. All are signed bytes, and the point
/// is from [`quantize`](super::byte_dots::quantize).
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(crate) fn dots(point: &[VectorLine], scale: Scale, rows: &[&[VectorLine]], dots: &mut Vec<i32>) {
    let end = dots.len() + rows.len();
    match level() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the level's features were detected.
        Level::Avx512 => unsafe { dots_avx512(point, scale, rows, dots) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the level's features were detected.
        Level::Avx2 => unsafe { dots_avx2(point, scale, rows, dots) },
        _ => dots.extend(rows.iter().map(|row| {
            let pairs = point.as_flattened().iter().zip(row.as_flattened());
            pairs.map(|(&a, &b)| i32::from(a as i8) * i32::from(b as i8)).sum::<i32>()
        })),
    }
    dots.truncate(end);
}

/// The total of each of four `sums`, whose rows had 128 added to each byte.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn totals([a, b, c, d]: [__m256i; 4], scale: Scale) -> [i32; 4] {
    let add = |a, b| _mm256_add_epi32(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
    let (first, second) = (add(a, b), add(c, d));
    let all = _mm256_add_epi32(_mm256_unpacklo_epi64(first, second), _mm256_unpackhi_epi64(first, second));
    let all = _mm_add_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256::<1>(all));
    cast(_mm_sub_epi32(all, _mm_set1_epi32(128 * scale.sum)))
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
fn dots_avx512(point: &[VectorLine], scale: Scale, rows: &[&[VectorLine]], dots: &mut Vec<i32>) {
    for rows in rows.chunks(4) {
        let [a, b, c, d] = filled(rows);
        let len = point.len();
        let rows = [&a[..len], &b[..len], &c[..len], &d[..len]];
        let mut sums = [_mm512_setzero_si512(); 4];
        for (at, &line) in point.iter().enumerate() {
            for (sum, row) in sums.iter_mut().zip(rows) {
                *sum = _mm512_dpbusd_epi32(
                    *sum,
                    _mm512_xor_si512(cast(row[at]), _mm512_set1_epi8(-128)),
                    cast(line),
                );
            }
        }
        let half = |row: usize| {
            _mm256_add_epi32(_mm512_castsi512_si256(sums[row]), _mm512_extracti64x4_epi64::<1>(sums[row]))
        };
        dots.extend_from_slice(&totals([half(0), half(1), half(2), half(3)], scale));
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn dots_avx2(point: &[VectorLine], scale: Scale, rows: &[&[VectorLine]], dots: &mut Vec<i32>) {
    let point = point.as_flattened().as_chunks::<32>().0;
    for rows in rows.chunks(4) {
        let rows = filled::<4>(rows).map(|row| &row.as_flattened().as_chunks::<32>().0[..point.len()]);
        let mut sums = [_mm256_setzero_si256(); 4];
        for (at, &half) in point.iter().enumerate() {
            for (sum, row) in sums.iter_mut().zip(rows) {
                let pairs =
                    _mm256_maddubs_epi16(_mm256_xor_si256(cast(row[at]), _mm256_set1_epi8(-128)), cast(half));
                *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
            }
        }
        dots.extend_from_slice(&totals(sums, scale));
    }
}

#[cfg(test)]
mod tests {
    use super::super::byte_dots::quantize;
    use super::super::codes::Grid;
    use super::super::{distance, seeded};
    use super::*;
    use crate::kernel::for_each_level;

    fn lines_of(bytes: &[u8], lines: usize) -> Vec<&[VectorLine]> {
        bytes.as_chunks().0.chunks(lines).collect()
    }

    #[test]
    fn dots_are_exact_at_every_level() {
        for (lines, count) in [(1, 1), (2, 4), (6, 7), (24, 18)] {
            let width = 64 * lines;
            let mut point = vec![0; width];
            let scale = quantize(&seeded(1, width), &vec![-0.5; width], &mut point);
            let mut rng = fastrand::Rng::with_seed(2);
            let bytes: Vec<_> = (0..count * (width + 64)).map(|_| rng.u8(..)).collect();
            let dot =
                |row: &[u8]| point.iter().zip(row).map(|(&a, &b)| i32::from(a) * i32::from(b as i8)).sum();
            let wanted: Vec<i32> = bytes.chunks(width + 64).map(dot).collect();
            for_each_level(|level| {
                let mut found = Vec::new();
                let point = bytemuck::cast_slice::<i8, u8>(&point).as_chunks().0;
                dots(point, scale, &lines_of(&bytes, lines + 1), &mut found);
                assert_eq!(found, wanted, "{level:?}");
            });
        }
    }

    #[test]
    fn estimates_are_near_the_true_distances_and_the_same_at_every_level() {
        const ROWS: usize = 37;
        let bases = [0.0, 1000.0, 2000.0];
        for (bits, width, lines) in [(4, 32, 1), (4, 96, 1), (4, 352, 3)] {
            let grid = Grid::new(bits).unwrap();
            let query = seeded(1, width);
            let rows = seeded(2, ROWS * width);
            let mut bytes = vec![0; ROWS * lines * 64];
            for (number, (row, record)) in rows.chunks(width).zip(bytes.chunks_mut(lines * 64)).enumerate() {
                let code = &mut record[..grid.code_len(width)];
                let encoded = grid.encode(row, &vec![0.0; width], &mut vec![0; width], code);
                let factors = Factors::pack(encoded.square / encoded.along_residual, |_| encoded.square);
                let ending = [factors, number as u32 % 3, u32::MAX].map(u32::to_le_bytes);
                record[lines * 64 - 12..].copy_from_slice(ending.as_flattened());
            }
            let mut exact = [0.0; ROWS];
            distance::l2(&query, &rows, &mut exact);
            let square = distance::square(&query);
            let mut first = None;
            for_each_level(|level| {
                let mut found = Vec::new();
                let mut squares = vec![[[0; _]; _]; lines];
                estimate(&grid.tables(&query), &lines_of(&bytes, lines), &bases, &mut squares, &mut found);
                assert_eq!(found.len(), ROWS);
                for (number, (found, exact)) in found.iter().zip(exact).enumerate() {
                    let error = found + square - bases[number % 3] - exact as f32;
                    assert!(error.abs() < 1.2 * square / (width as f32).sqrt(), "{level:?}, {width} wide");
                }
                assert_eq!(first.get_or_insert_with(|| found.clone()), &found, "{level:?}");
            });
        }
    }
}
