//! Distances from a point to centroids, both rounded to bytes.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use super::{LANES, VectorLine, WIDTH_STEP, chunks, chunks_mut, keep_loop, lanes, round, scattered, total};
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::kernel::registers::cast;
use crate::kernel::{Level, level, prefetch, vectorized};

/// A vector as signed bytes times one step.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scale {
    pub step: f32,
    /// The sum of the squares of the rounded values, steps included.
    pub square: f32,
    pub(super) sum: i32,
}

impl Scale {
    /// The scale of `bytes`, which must not hold -128.
    pub fn measured(bytes: &[i8], step: f32) -> Self {
        vectorized(
            #[inline(always)]
            || Self::of(bytes, step),
        )
    }

    #[inline(always)]
    fn of(bytes: &[i8], step: f32) -> Self {
        let mut sums = [0; LANES];
        let mut squares = [0; LANES];
        for chunk in chunks(bytes) {
            keep_loop();
            sums = lanes(|lane| sums[lane] + i32::from(chunk[lane]));
            squares = lanes(|lane| squares[lane] + i32::from(chunk[lane]) * i32::from(chunk[lane]));
        }
        Self { step, square: squares.iter().sum::<i32>() as f32 * step * step, sum: sums.iter().sum() }
    }
}

/// Rounds `point` less `origin` to `bytes`. All three are whole chunks of lanes.
///
/// The magnitudes of each pair of bytes add up to 127 at most, so their products with any others fit 16 bits.
pub(crate) fn quantize(point: &[f32], origin: &[f32], bytes: &mut [i8]) -> Scale {
    vectorized(
        #[inline(always)]
        move || {
            let pairs = chunks(point).zip(chunks(origin));
            let mut largest = [0; LANES];
            for (point, origin) in pairs.clone() {
                keep_loop();
                let sizes = lanes(|lane| (point[lane] - origin[lane]).abs());
                largest = lanes(|lane| largest[lane].max((sizes[lane] + sizes[lane ^ 1]).to_bits()));
            }
            let largest = f32::from_bits(largest.into_iter().fold(0, u32::max)).max(1e-30);
            let inverse = 126.0 / largest;
            for ((&point, &origin), bytes) in pairs.zip(chunks_mut(bytes)) {
                keep_loop();
                *bytes = lanes(|lane| round((point[lane] - origin[lane]) * inverse) as i8);
            }
            Scale::of(bytes, largest / 126.0)
        },
    )
}

/// Like [`quantize`] for each of `points`, which comes with about its squared distance from `origin`. That spares
/// a pass, as a rotated point has next to no values beyond a few times their root mean square.
pub(crate) fn quantize_each<'a>(
    points: impl Iterator<Item = (&'a [f32], f32)>,
    origin: &[f32],
    bytes: &mut [i8],
    scales: &mut Vec<Scale>,
) {
    const LARGEST: i32 = 63;
    const CLAMPED_DEVIATIONS: f32 = 3.5;
    let steps = (CLAMPED_DEVIATIONS / LARGEST as f32) / (origin.len() as f32).sqrt();
    vectorized(
        #[inline(always)]
        move || {
            for ((point, square), bytes) in points.zip(bytes.chunks_exact_mut(origin.len())) {
                let step = (square.sqrt() * steps).max(1e-30);
                let inverse = step.recip();
                let mut sums = [0; LANES];
                let mut squares = [0.0; LANES];
                for ((&point, &origin), bytes) in chunks(point).zip(chunks(origin)).zip(chunks_mut(bytes)) {
                    keep_loop();
                    let offsets = lanes(|lane| point[lane] - origin[lane]);
                    let rounded = lanes(|lane| round(offsets[lane] * inverse).clamp(-LARGEST, LARGEST));
                    sums = lanes(|lane| sums[lane] + rounded[lane]);
                    squares = lanes(|lane| squares[lane] + offsets[lane] * offsets[lane]);
                    *bytes = lanes(|lane| rounded[lane] as i8);
                }
                scales.push(Scale { step, square: total(squares), sum: sums.iter().sum() });
            }
        },
    );
}

/// A line at the start of a cache line.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Aligned(VectorLine);

/// Vectors of bytes, interleaved in blocks of [`LANES`] for measuring one point against all.
pub(crate) struct Interleaved {
    width: usize,
    /// Each byte has 128 added.
    lines: Vec<Aligned>,
    /// The steps and then the squares of each block. Unused lanes are infinitely far.
    scales: Vec<[[f32; LANES]; 2]>,
}

impl Interleaved {
    /// `bytes` holds `width` for each of `steps`, none of them -128.
    pub fn new(width: usize, bytes: &[i8], steps: &[f32]) -> Self {
        assert!(width.is_multiple_of(WIDTH_STEP) && bytes.len() == width * steps.len());
        let blocks = steps.len().div_ceil(LANES);
        let mut lines = vec![Aligned([128; _]); blocks * width / 4];
        let mut scales = vec![[[0.0; LANES], [f32::INFINITY; LANES]]; blocks];
        for (at, (row, &step)) in bytes.chunks_exact(width).zip(steps).enumerate() {
            let block = at / LANES;
            let lane = at % LANES;
            for (line, four) in lines[block * width / 4..].iter_mut().zip(row.as_chunks::<4>().0) {
                line.0.as_chunks_mut().0[lane] = four.map(|byte| byte as u8 ^ 128);
            }
            scales[block][0][lane] = step;
            scales[block][1][lane] = Scale::measured(row, step).square;
        }
        Self { width, lines, scales }
    }

    /// No vectors yet.
    pub fn empty(width: usize) -> Self {
        Self::new(width, &[], &[])
    }

    /// Replaces its vectors with `rows`: each the lines that start with its bytes, its step and its square.
    pub fn refill<'a>(&mut self, mut rows: impl ExactSizeIterator<Item = (&'a [VectorLine], f32, f32)>) {
        let mut squares = vec![[[0; _]; _]; self.width.div_ceil(size_of::<VectorLine>())];
        self.lines.clear();
        self.scales.clear();
        while rows.len() > 0 {
            let mut block = [&[][..]; LANES];
            let mut scales = [[0.0; LANES], [f32::INFINITY; LANES]];
            let len = rows.len().min(LANES);
            for (lane, (lines, step, square)) in rows.by_ref().take(LANES).enumerate() {
                (block[lane], scales[0][lane], scales[1][lane]) = (lines, step, square);
            }
            scattered::interleave(&block[..len], &mut squares);
            let lines = &squares.as_flattened()[..self.width / 4];
            vectorized(
                #[inline(always)]
                || {
                    self.lines.extend(lines.iter().map(|line| {
                        keep_loop();
                        let words: [u32; LANES] = bytemuck::cast(*line);
                        Aligned(bytemuck::cast(lanes(|lane| words[lane] ^ 0x8080_8080)))
                    }))
                },
            );
            self.scales.push(scales);
        }
    }

    /// The number of vectors, rounded up to whole blocks.
    pub fn padded_len(&self) -> usize {
        self.scales.len() * LANES
    }

    /// The sum of the squares of vector `at`.
    pub fn square(&self, at: usize) -> f32 {
        self.scales[at / LANES][1][at % LANES]
    }

    /// Starts loading the first vectors, which is as much as the processor will have in flight.
    pub fn prefetch(&self) {
        self.scales.iter().take(8).flatten().for_each(prefetch);
        self.lines.iter().take(128).for_each(prefetch);
    }

    /// Sets `bytes` to those of vector `at`, and returns its step.
    #[inline]
    pub fn get(&self, at: usize, bytes: &mut [i8]) -> f32 {
        let block = at / LANES;
        let lane = at % LANES;
        for (line, four) in self.lines[block * self.width / 4..].iter().zip(bytes.as_chunks_mut::<4>().0) {
            let stored = u32::from_le_bytes(line.0.as_chunks().0[lane]);
            *four = (stored ^ 0x8080_8080).to_le_bytes().map(|byte| byte as i8);
        }
        self.scales[block][0][lane]
    }

    /// For each of `points`, sets a padded length of `out` to its squared distance from each vector.
    /// The points are from [`quantize`].
    pub fn distances(&self, points: &[i8], scales: &[Scale], out: &mut [f32]) {
        assert!(points.len() == scales.len() * self.width && out.len() == scales.len() * self.padded_len());
        let out = out.as_chunks_mut().0;
        #[cfg(target_arch = "x86_64")]
        if level() == Level::Avx512 {
            // SAFETY: the level's features were detected.
            return unsafe { self.distances_avx512(points, scales, out) };
        }
        let each = points.chunks_exact(self.width).zip(scales);
        for ((point, &scale), out) in each.zip(out.chunks_exact_mut(self.scales.len())) {
            match level() {
                #[cfg(target_arch = "x86_64")]
                // SAFETY: the level's features were detected.
                Level::Avx2 => unsafe { self.distances_avx2(point, scale, out) },
                #[cfg(target_arch = "aarch64")]
                // SAFETY: NEON is part of AArch64.
                Level::Neon => self.by_block(scale, out, |block| unsafe { dots_neon(block, point) }),
                _ => self.by_block(scale, out, |block| dots_scalar(block, point)),
            }
        }
    }

    #[inline(always)]
    fn finish(&self, block: usize, dots: [i32; LANES], scale: Scale) -> [f32; LANES] {
        let [steps, squares] = self.scales[block];
        lanes(|lane| squares[lane] + scale.square - 2.0 * scale.step * steps[lane] * dots[lane] as f32)
    }

    #[inline(always)]
    fn by_block(&self, scale: Scale, out: &mut [[f32; LANES]], dots: impl Fn(&[Aligned]) -> [i32; LANES]) {
        for (at, (block, out)) in self.lines.chunks_exact(self.width / 4).zip(out).enumerate() {
            *out = self.finish(at, dots(block), scale);
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn distances_avx2(&self, point: &[i8], scale: Scale, out: &mut [[f32; LANES]]) {
        self.by_block(scale, out, |block| {
            let mut sums = [_mm256_set1_epi32(-128 * scale.sum); 2];
            for (lines, fours) in
                block.as_chunks::<8>().0.iter().zip(point.as_chunks::<4>().0.as_chunks::<8>().0)
            {
                for (line, &four) in lines.iter().zip(fours) {
                    let four = _mm256_set1_epi32(cast(four));
                    for (sum, half) in sums.iter_mut().zip(cast::<_, [__m256i; 2]>(line.0)) {
                        let pairs = _mm256_maddubs_epi16(half, four);
                        *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
                    }
                }
            }
            cast(sums)
        });
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
    fn distances_avx512(&self, points: &[i8], scales: &[Scale], out: &mut [[f32; LANES]]) {
        let blocks = self.scales.len();
        let mut done = 0;
        while done < scales.len() {
            let rest = (&points[done * self.width..], &scales[done..]);
            let out = &mut out[done * blocks..];
            let is_lone = rest.1.len() < 4;
            let mut at = 0;
            while at < blocks {
                at += match (is_lone, blocks - at) {
                    (true, 1) => self.tile_avx512::<1, 1, 8>(at, rest, out),
                    (true, 2 | 3) => self.tile_avx512::<1, 2, 4>(at, rest, out),
                    (true, _) => self.tile_avx512::<1, 4, 2>(at, rest, out),
                    (false, 1) => self.tile_avx512::<4, 1, 2>(at, rest, out),
                    (false, 2 | 4) => self.tile_avx512::<4, 2, 1>(at, rest, out),
                    (false, _) => self.tile_avx512::<4, 3, 1>(at, rest, out),
                };
            }
            done += if is_lone { 1 } else { 4 };
        }
    }

    /// Measures the first `P` points against `B` blocks from `first`, each pair on `S` sums to hide their latency.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
    #[inline]
    fn tile_avx512<const P: usize, const B: usize, const S: usize>(
        &self,
        first: usize,
        (points, scales): (&[i8], &[Scale]),
        out: &mut [[f32; LANES]],
    ) -> usize {
        let len = self.width / 4 / S;
        let points = points.as_chunks::<4>().0.as_chunks::<S>().0;
        let points: [_; P] = std::array::from_fn(|at| &points[at * len..][..len]);
        let lines = self.lines.as_chunks::<S>().0;
        let blocks: [_; B] = std::array::from_fn(|at| &lines[(first + at) * len..][..len]);
        let mut sums = [[[_mm512_setzero_si512(); S]; B]; P];
        for at in 0..len {
            for part in 0..S {
                for point in 0..P {
                    let four = _mm512_set1_epi32(cast(points[point][at][part]));
                    for block in 0..B {
                        let sum = &mut sums[point][block][part];
                        *sum = _mm512_dpbusd_epi32(*sum, cast(blocks[block][at][part].0), four);
                    }
                }
            }
        }
        for point in 0..P {
            for block in 0..B {
                let mut dots = _mm512_set1_epi32(-128 * scales[point].sum);
                for sum in sums[point][block] {
                    dots = _mm512_add_epi32(dots, sum);
                }
                out[point * self.scales.len() + first + block] =
                    self.finish(first + block, cast(dots), scales[point]);
            }
        }
        B
    }
}

fn dots_scalar(block: &[Aligned], point: &[i8]) -> [i32; LANES] {
    let mut sums = [0; LANES];
    for (line, four) in block.iter().zip(point.as_chunks::<4>().0) {
        let product = |lane: usize, at: usize| (i32::from(line.0[4 * lane + at]) - 128) * i32::from(four[at]);
        sums = lanes(|lane| sums[lane] + (0..4).map(|at| product(lane, at)).sum::<i32>());
    }
    sums
}

#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "neon")]
fn dots_neon(block: &[Aligned], point: &[i8]) -> [i32; LANES] {
    // Each lane has two sums, one for each pair of its four bytes.
    let mut sums = [[vdupq_n_s32(0); 2]; 4];
    for (line, four) in block.iter().zip(point.as_chunks::<4>().0) {
        let four = vreinterpretq_s8_s32(vdupq_n_s32(cast(*four)));
        for ([low, high], quarter) in sums.iter_mut().zip(cast::<_, [int8x16_t; 4]>(line.0)) {
            let signed = veorq_s8(quarter, vdupq_n_s8(-128));
            *low = vpadalq_s16(*low, vmull_s8(vget_low_s8(signed), vget_low_s8(four)));
            *high = vpadalq_s16(*high, vmull_high_s8(signed, four));
        }
    }
    cast(sums.map(|[low, high]| vpaddq_s32(low, high)))
}

#[cfg(test)]
mod tests {
    use super::super::{distance, seeded};
    use super::*;
    use crate::kernel::for_each_level;

    fn measure(point: &[f32], rows: &[f32]) -> Vec<f32> {
        let width = point.len();
        let origin = vec![0.0; point.len()];
        let mut bytes = vec![0; rows.len()];
        let pairs = rows.chunks(width).zip(bytes.chunks_mut(width));
        let steps: Vec<_> = pairs.map(|(row, bytes)| quantize(row, &origin, bytes).step).collect();
        let vectors = Interleaved::new(width, &bytes, &steps);
        let mut rounded = vec![0; width];
        let mut out = vec![0.0; vectors.padded_len()];
        assert_eq!(vectors.get(steps.len() - 1, &mut rounded), steps[steps.len() - 1]);
        assert_eq!(rounded, bytes[bytes.len() - width..]);
        let scale = quantize(point, &origin, &mut rounded);
        vectors.distances(&rounded, &[scale], &mut out);
        let mut together = vec![0.0; 5 * out.len()];
        vectors.distances(&rounded.repeat(5), &[scale; 5], &mut together);
        assert_eq!(together, out.repeat(5));
        out
    }

    #[test]
    fn distances_are_near_the_exact_ones_and_the_same_at_every_level() {
        for (width, count) in [(32, 1), (32, 17), (96, 48), (128, 64), (384, 111)] {
            let point = seeded(1, width);
            let rows = seeded(2, width * count);
            let mut exact = vec![0.0; count];
            distance::l2(&point, &rows, &mut exact);
            let mut first = None;
            for_each_level(|level| {
                let found = measure(&point, &rows);
                assert!(
                    found.iter().zip(&exact).all(|(a, b)| (f64::from(*a) / b - 1.0).abs() < 0.01),
                    "{level:?}"
                );
                assert!(found[count..].iter().all(|&unused| unused == f32::INFINITY), "{level:?}");
                assert_eq!(first.get_or_insert_with(|| found.clone()), &found, "{level:?}");
            });
        }
    }

    #[test]
    fn no_pair_of_products_saturates() {
        let rows = [[127; 32], [-127; 32]].concat();
        let vectors = Interleaved::new(32, &rows, &[1.0; 2]);
        for seed in 0..200 {
            let mut point = [0; 32];
            let mut first = None;
            let scale = quantize(&seeded(seed, 32), &[-1.0; 32], &mut point);
            for_each_level(|level| {
                let mut found = [0.0; LANES];
                vectors.distances(&point, &[scale], &mut found);
                assert_eq!(*first.get_or_insert(found), found, "{level:?}");
            });
        }
    }

    #[test]
    fn the_widest_vectors_of_the_largest_bytes_do_not_overflow() {
        const WIDTH: usize = 1 << 16;
        for_each_level(|level| {
            let found = measure(&vec![1.0; WIDTH], &[vec![1.0; WIDTH], vec![-1.0; WIDTH]].concat());
            assert!(found[0].abs() < 0.1 && (found[1] - 4.0 * WIDTH as f32).abs() < 0.1, "{level:?}");
        });
    }
}
