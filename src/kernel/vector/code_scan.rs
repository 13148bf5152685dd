//! Scans blocks of codes with look-ups in registers, and keeps the rows that may be near enough.
//!
//! A block holds [`LANES`] rows: a line for each four bytes of their codes, then a line of factors.
//!
//! This is PQ Fast Scan (André, Kermarrec and Le Scouarnec, VLDB 2015).

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use super::codes::Tables;
#[cfg(target_arch = "x86_64")]
use super::least::SET_BITS;
use super::{LANES, VectorLine, lanes};
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::kernel::registers::cast;
use crate::kernel::{Level, level, prefetch};

/// A row's bias and scale in one word: the top 19 bits of the bias as an `f32`, then the top 13 bits
/// of the scale, without its sign.
pub(crate) struct Factors;

impl Factors {
    const BIAS: u32 = !0 << 13;
    const SCALE_SHIFT: u32 = 18;
    /// A lane without a row is infinitely far.
    pub const UNUSED: u32 = f32::INFINITY.to_bits();

    /// Rounds `scale`, and packs it with what `bias` makes of the rounded value.
    #[inline]
    pub fn pack(scale: f32, bias: impl FnOnce(f32) -> f32) -> u32 {
        let scale =
            (scale.abs().to_bits() + (1 << (Self::SCALE_SHIFT - 1))) >> Self::SCALE_SHIFT & !Self::BIAS;
        bias(Self::scale(scale)).to_bits().wrapping_add(1 << 12) & Self::BIAS | scale
    }

    #[inline(always)]
    pub(super) fn bias(word: u32) -> f32 {
        f32::from_bits(word & Self::BIAS)
    }

    #[inline(always)]
    pub fn scale(word: u32) -> f32 {
        f32::from_bits((word & !Self::BIAS) << Self::SCALE_SHIFT)
    }
}

/// A number for each row of a partition: `base + scale * slope`, with the scale of the row's code.
#[derive(Clone, Copy)]
pub(crate) struct Linear {
    pub base: f32,
    pub slope: f32,
}

impl Linear {
    #[inline(always)]
    fn at(self, scale: f32) -> f32 {
        self.base + scale * self.slope
    }
}

/// The rows that scans have kept, each by its place in its blocks.
#[derive(Default)]
pub(crate) struct Kept {
    pub estimates: Vec<f32>,
    pub deviations: Vec<f32>,
    pub rows: Vec<u32>,
}

impl Kept {
    pub fn clear(&mut self) {
        self.estimates.clear();
        self.deviations.clear();
        self.rows.clear();
    }
}

/// The codes of some blocks as AVX2 looks them up: for each line, the halves of its bytes, table by table.
/// Getting them so is nearly half of a scan's work there.
#[derive(Default)]
pub(crate) struct Unpacked(#[cfg(target_arch = "x86_64")] Vec<[__m256i; 4]>);

impl Unpacked {
    /// Takes in `blocks`, which have `lines` of codes each, if that speeds their scans up.
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
    pub fn of(&mut self, blocks: &[VectorLine], lines: usize) -> Option<&Self> {
        /// Twice this many bytes stay in the processor's second cache.
        const MOST_LINES: usize = 2048;
        if level() != Level::Avx2 || blocks.len() > MOST_LINES {
            return None;
        }
        #[cfg(target_arch = "x86_64")]
        {
            #[target_feature(enable = "avx2")]
            fn unpack(blocks: &[VectorLine], lines: usize, unpacked: &mut Vec<[__m256i; 4]>) {
                unpacked.clear();
                for block in blocks.chunks_exact(lines + 1) {
                    unpacked.extend(block[..lines].iter().map(|line| unpack_avx2(line)));
                }
            }
            // SAFETY: the level's features were detected.
            unsafe { unpack(blocks, lines, &mut self.0) };
        }
        Some(self)
    }
}

/// One scan of one partition's blocks.
pub(crate) struct CodeScan<'a> {
    pub tables: &'a Tables,
    pub blocks: &'a [VectorLine],
    /// For each block, the lanes to consider. Empty for all of them.
    pub masks: &'a [u16],
    /// The codes of `blocks`, if several scans share them.
    pub unpacked: Option<&'a Unpacked>,
    /// What will be scanned next, to be loaded meanwhile. `None` if `blocks` have just been scanned.
    pub next: Option<&'a [VectorLine]>,
    /// A row's estimate is `base + bias - 2 * scale * dot`, where `dot` is the product of the query and its code.
    pub base: f32,
    pub deviation: Linear,
    /// A row is kept if its estimate is under either of these.
    pub reach: Linear,
    pub least_reach: f32,
}

/// How far ahead of the scan lines are loaded.
const LINES_AHEAD: usize = 64;

impl CodeScan<'_> {
    /// Appends to `kept`.
    pub fn run(&self, kept: &mut Kept) {
        match level() {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the level's features were detected.
            Level::Avx512 => unsafe { self.run_avx512(kept) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the level's features were detected.
            Level::Avx2 => unsafe { self.run_avx2(kept) },
            #[cfg(target_arch = "aarch64")]
            // SAFETY: NEON is part of AArch64.
            Level::Neon => self.run_with(kept, |codes, tables| unsafe { sums_neon(codes, tables) }),
            _ => self.run_with(kept, sums_scalar),
        }
    }

    /// Starts loading what a scan of `blocks` does not load ahead for itself.
    pub fn prepare(blocks: &[VectorLine]) {
        blocks.iter().take(LINES_AHEAD).for_each(prefetch);
    }

    /// Calls `keep` for each block that has rows to keep, with its first row, their lanes, and the
    /// estimates and deviations of its rows. `under` gives the lanes in which its first argument is the less.
    #[inline(always)]
    fn for_each_block(
        &self,
        sums: impl Fn(usize, &[VectorLine], &[[VectorLine; 2]], Option<&[VectorLine]>) -> [i32; LANES],
        under: impl Fn([f32; LANES], [f32; LANES]) -> u16,
        mut keep: impl FnMut(u32, u16, [f32; LANES], [f32; LANES]),
    ) {
        let &Self { blocks, masks, next, base, deviation, reach, least_reach, .. } = self;
        let tables = self.tables.lines();
        let weight = -2.0 * self.tables.step;
        let stride = tables.len() + 1;
        let zero = tables.len() as i32 * 8 * 128;
        let mut scan = {
            #[inline(always)]
            |at: usize, mask: u16, block: &[VectorLine], ahead: Option<&[VectorLine]>| {
                let first = (at * LANES) as u32;
                let (codes, factors) = block.split_at(tables.len());
                let sums = sums(at, codes, tables, ahead.map(|ahead| &ahead[..tables.len()]));
                let factors = lanes(|lane| u32::from_le_bytes(factors[0].as_chunks().0[lane]));
                let scales = lanes(|lane| Factors::scale(factors[lane]));
                let estimates = lanes(|lane| {
                    base + Factors::bias(factors[lane]) + scales[lane] * weight * (sums[lane] - zero) as f32
                });
                let reaches = lanes(|lane| {
                    let reach = reach.at(scales[lane]);
                    if reach > least_reach { reach } else { least_reach }
                });
                let passing = under(estimates, reaches) & mask;
                if passing != 0 {
                    keep(first, passing, estimates, lanes(|lane| deviation.at(scales[lane])));
                }
            }
        };
        let mut rest = blocks;
        let mut at = 0;
        if next.is_none() && masks.is_empty() {
            while let Some(block) = rest.split_off(..stride) {
                scan(at, u16::MAX, block, None);
                at += 1;
            }
            return;
        }
        let blocks_ahead = (LINES_AHEAD as u32).div_ceil(stride as u32) as usize;
        let mut later = blocks.get(blocks_ahead * stride..).unwrap_or_default();
        let next = next.unwrap_or_default();
        let mut next = &next[..next.len().min(blocks_ahead * stride)];
        let mask_of = |block: usize| masks.get(block).copied().unwrap_or(u16::MAX);
        while let Some(block) = rest.split_off(..stride) {
            let ahead = match later.split_off(..stride) {
                Some(_) if mask_of(at + blocks_ahead) == 0 => None,
                None => next.split_off(..stride),
                ahead => ahead,
            };
            match mask_of(at) {
                0 => ahead.into_iter().flatten().for_each(prefetch),
                mask => {
                    let ahead = ahead.unwrap_or(block);
                    prefetch(&ahead[tables.len()]);
                    scan(at, mask, block, Some(ahead));
                }
            }
            at += 1;
        }
        next.iter().for_each(prefetch);
    }

    #[inline(always)]
    fn run_with(&self, kept: &mut Kept, sums: impl Fn(&[VectorLine], &[[VectorLine; 2]]) -> [i32; LANES]) {
        self.for_each_block(
            #[inline(always)]
            |_, codes, tables, ahead| {
                ahead.into_iter().flatten().for_each(prefetch);
                sums(codes, tables)
            },
            #[inline(always)]
            |a, b| (0..LANES).fold(0, |near, lane| near | u32::from(a[lane] < b[lane]) << lane) as u16,
            #[inline(always)]
            |first, mut passing, estimates, deviations| {
                while passing != 0 {
                    let lane = passing.trailing_zeros() as usize % LANES;
                    kept.estimates.push(estimates[lane]);
                    kept.deviations.push(deviations[lane]);
                    kept.rows.push(first + lane as u32);
                    passing &= passing - 1;
                }
            },
        );
    }

    /// Runs `scan`, which is given the ends of the three vectors of `kept`, with room for a whole
    /// block at each of its own, and returns how many rows it has added.
    ///
    /// # Safety
    ///
    /// `scan` must have written that many to each.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn run_in_place(&self, kept: &mut Kept, scan: impl FnOnce([*mut f32; 3]) -> usize) {
        let len = kept.rows.len();
        assert!(kept.estimates.len() == len && kept.deviations.len() == len);
        let room = self.blocks.len() / (self.tables.lines().len() + 1) * LANES;
        kept.estimates.reserve(room);
        kept.deviations.reserve(room);
        kept.rows.reserve(room);
        let starts =
            [kept.estimates.as_mut_ptr(), kept.deviations.as_mut_ptr(), kept.rows.as_mut_ptr().cast()];
        let len = len + scan(starts.map(|start| start.wrapping_add(len)));
        // SAFETY: the caller has filled each vector up to `len`.
        unsafe {
            kept.estimates.set_len(len);
            kept.deviations.set_len(len);
            kept.rows.set_len(len);
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,popcnt")]
    fn run_avx2(&self, kept: &mut Kept) {
        let scan = |targets: [*mut f32; 3]| {
            let mut len = 0;
            self.for_each_block(
                |block, codes, tables, ahead| match self.unpacked {
                    Some(Unpacked(unpacked)) => {
                        sums_avx2(&unpacked[block * codes.len()..][..codes.len()], tables, |&halves| halves)
                    }
                    None => {
                        ahead.into_iter().flatten().for_each(prefetch);
                        sums_avx2(codes, tables, |line| unpack_avx2(line))
                    }
                },
                |a, b| {
                    let [a, b]: [[__m256; 2]; 2] = [cast(a), cast(b)];
                    let under =
                        |half: usize| _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LT_OQ>(a[half], b[half]));
                    (under(0) | under(1) << 8) as u16
                },
                |first, passing, estimates, deviations| {
                    let columns: [[__m256; 2]; 2] = [cast(estimates), cast(deviations)];
                    for (half, passing) in passing.to_le_bytes().into_iter().enumerate() {
                        let picks = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(SET_BITS[usize::from(passing)]));
                        let pick = |column: usize| _mm256_permutevar8x32_ps(columns[column][half], picks);
                        let rows = _mm256_add_epi32(picks, _mm256_set1_epi32(first as i32 + 8 * half as i32));
                        for (target, picked) in targets.into_iter().zip([pick(0), pick(1), cast(rows)]) {
                            // SAFETY: there is room for a whole store for every half, and `len` grows by no more.
                            unsafe { _mm256_storeu_ps(target.add(len), picked) };
                        }
                        len += passing.count_ones() as usize;
                    }
                },
            );
            len
        };
        // SAFETY: the stores above fill each vector up to `len`.
        unsafe { self.run_in_place(kept, scan) }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512bw,avx512vbmi,avx512vnni,popcnt")]
    fn run_avx512(&self, kept: &mut Kept) {
        let scan = |targets: [*mut f32; 3]| {
            let mut len = 0;
            self.for_each_block(
                |_, codes, tables, ahead| match ahead {
                    Some(ahead) => sums_avx512::<true>(codes, tables, ahead),
                    None => sums_avx512::<false>(codes, tables, codes),
                },
                |a, b| _mm512_cmplt_ps_mask(cast(a), cast(b)),
                |first, passing, estimates, deviations| {
                    let rows = lanes(|lane| first + lane as u32);
                    let sources: [__m512; 3] = [cast(estimates), cast(deviations), cast(rows)];
                    for (target, source) in targets.into_iter().zip(sources) {
                        let picked = _mm512_mask_compress_ps(source, passing, source);
                        // SAFETY: there is room for a whole store for every block, and `len` grows by no more.
                        unsafe { _mm512_storeu_ps(target.add(len), picked) };
                    }
                    len += passing.count_ones() as usize;
                },
            );
            len
        };
        // SAFETY: the stores above fill each vector up to `len`.
        unsafe { self.run_in_place(kept, scan) }
    }
}

pub(super) fn sums_scalar(codes: &[VectorLine], tables: &[[VectorLine; 2]]) -> [i32; LANES] {
    let mut sums = [0; LANES];
    for (line, [low, high]) in codes.iter().zip(tables) {
        for (at, &code) in line.iter().enumerate() {
            let table = at % 4 * 16;
            let code = usize::from(code);
            sums[at / 4] += i32::from(low[table + code % 16]) + i32::from(high[table + code / 16]);
        }
    }
    sums
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512vbmi,avx512vnni")]
#[inline]
pub(super) fn sums_avx512<const PREFETCHES: bool>(
    codes: &[VectorLine],
    tables: &[[VectorLine; 2]],
    ahead: &[VectorLine],
) -> [i32; LANES] {
    let nibble = _mm512_set1_epi8(15);
    let table_starts = _mm512_set1_epi32(0x3020_1000);
    let ones = _mm512_set1_epi8(1);
    let add = |sums: &mut [__m512i; 2], line: &VectorLine, tables: &[VectorLine; 2], ahead: &VectorLine| {
        if PREFETCHES {
            prefetch(ahead);
        }
        let line: __m512i = cast(*line);
        for (half, codes) in [line, _mm512_srli_epi16::<4>(line)].into_iter().enumerate() {
            let places = _mm512_or_si512(_mm512_and_si512(codes, nibble), table_starts);
            sums[half] =
                _mm512_dpbusd_epi32(sums[half], _mm512_permutexvar_epi8(places, cast(tables[half])), ones);
        }
    };
    let mut sums = [[_mm512_setzero_si512(); 2]; 2];
    let codes = codes.as_chunks::<4>();
    let tables = tables.as_chunks::<4>();
    let ahead = ahead.as_chunks::<4>();
    for ((codes, tables), ahead) in codes.0.iter().zip(tables.0).zip(ahead.0) {
        for at in 0..4 {
            add(&mut sums[at % 2], &codes[at], &tables[at], &ahead[at]);
        }
    }
    for ((line, tables), ahead) in codes.1.iter().zip(tables.1).zip(ahead.1) {
        add(&mut sums[0], line, tables, ahead);
    }
    let [[a, b], [c, d]] = sums;
    cast(_mm512_add_epi32(_mm512_add_epi32(a, b), _mm512_add_epi32(c, d)))
}

/// Lines whose eight entries a row can sum in 16 bits.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
const LINES_PER_SHORT_SUM: usize = 32;

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
pub(super) fn unpack_avx2(line: &VectorLine) -> [__m256i; 4] {
    // A look-up serves 16 bytes from one table, so gather each code byte of all the rows.
    let by_byte: __m256i = cast([[0u8, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]; 2]);
    let by_table = _mm256_setr_epi32(0, 4, 2, 6, 1, 5, 3, 7);
    let [a, b]: [__m256i; 2] = cast(*line);
    let a = _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(a, by_byte), by_table);
    let b = _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(b, by_byte), by_table);
    let first = _mm256_unpacklo_epi64(a, b);
    let second = _mm256_unpackhi_epi64(a, b);
    let low = |bytes| _mm256_and_si256(bytes, _mm256_set1_epi8(15));
    [low(first), low(second), low(_mm256_srli_epi16::<4>(first)), low(_mm256_srli_epi16::<4>(second))]
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
pub(super) fn sums_avx2<T>(
    codes: &[T],
    tables: &[[VectorLine; 2]],
    unpack: impl Fn(&T) -> [__m256i; 4],
) -> [i32; LANES] {
    let mut totals = [0; LANES];
    for (codes, tables) in codes.chunks(LINES_PER_SHORT_SUM).zip(tables.chunks(LINES_PER_SHORT_SUM)) {
        // Sums of pairs of rows as 16-bit words, and of the odd rows alone.
        let mut pairs = _mm256_setzero_si256();
        let mut odd = _mm256_setzero_si256();
        for (line, &tables) in codes.iter().zip(tables) {
            for (codes, table) in unpack(line).into_iter().zip(cast::<_, [__m256i; 4]>(tables)) {
                let entries = _mm256_shuffle_epi8(table, codes);
                pairs = _mm256_add_epi16(pairs, entries);
                // A shift would do, but it competes with the shuffles for their ports.
                odd = _mm256_add_epi16(odd, _mm256_maddubs_epi16(entries, _mm256_set1_epi16(0x100)));
            }
        }
        let even = _mm256_sub_epi16(pairs, _mm256_slli_epi16::<8>(odd));
        let [even, odd] = [even, odd]
            .map(|sums| _mm_add_epi16(_mm256_castsi256_si128(sums), _mm256_extracti128_si256::<1>(sums)));
        let sums: [u16; LANES] = cast([_mm_unpacklo_epi16(even, odd), _mm_unpackhi_epi16(even, odd)]);
        totals = lanes(|lane| totals[lane] + i32::from(sums[lane]));
    }
    totals
}

#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "neon")]
#[inline]
pub(super) fn sums_neon(codes: &[VectorLine], tables: &[[VectorLine; 2]]) -> [i32; LANES] {
    let mut totals = [0; LANES];
    for (codes, tables) in codes.chunks(LINES_PER_SHORT_SUM).zip(tables.chunks(LINES_PER_SHORT_SUM)) {
        let mut first = vdupq_n_u16(0);
        let mut second = vdupq_n_u16(0);
        for (line, &tables) in codes.iter().zip(tables) {
            // SAFETY: a line has the 64 bytes that this reads.
            let uint8x16x4_t(a, b, c, d) = unsafe { vld4q_u8(line.as_ptr()) };
            let [low, high]: [[uint8x16_t; 4]; 2] = cast(tables);
            for (at, codes) in [a, b, c, d].into_iter().enumerate() {
                let low = vqtbl1q_u8(low[at], vandq_u8(codes, vdupq_n_u8(15)));
                let high = vqtbl1q_u8(high[at], vshrq_n_u8::<4>(codes));
                first = vaddq_u16(first, vaddl_u8(vget_low_u8(low), vget_low_u8(high)));
                second = vaddq_u16(second, vaddl_high_u8(low, high));
            }
        }
        let sums: [u16; LANES] = cast([first, second]);
        totals = lanes(|lane| totals[lane] + i32::from(sums[lane]));
    }
    totals
}

#[cfg(test)]
mod tests {
    use super::super::codes::Grid;
    use super::super::{distance, seeded};
    use super::*;
    use crate::kernel::for_each_level;

    const ROWS: usize = 3 * LANES;

    /// Blocks whose estimates are of the distance to each of `rows`, less the query's square.
    fn blocks_of(grid: Grid, width: usize, rows: &[f32]) -> Vec<VectorLine> {
        let mut code = vec![0; grid.code_len(width)];
        let stride = code.len() / 4 + 1;
        let mut blocks = vec![[0; _]; ROWS / LANES * stride];
        for (at, row) in rows.chunks(width).enumerate() {
            let encoded = grid.encode(row, &vec![0.0; width], &mut vec![0; width], &mut code);
            let factors = Factors::pack(encoded.square / encoded.along_residual, |_| encoded.square);
            let words = code.as_chunks::<4>().0.iter().copied().chain([factors.to_le_bytes()]);
            for (line, word) in blocks[at / LANES * stride..].iter_mut().zip(words) {
                line.as_chunks_mut().0[at % LANES] = word;
            }
        }
        blocks
    }

    fn scan(tables: &Tables, blocks: &[VectorLine], masks: &[u16], bound: f32) -> Kept {
        let mut kept = Kept::default();
        let alone = CodeScan {
            tables,
            blocks,
            masks,
            unpacked: None,
            next: Some(blocks),
            base: 0.0,
            deviation: Linear { base: 1.0, slope: 1.0 },
            reach: Linear { base: bound, slope: 0.0 },
            least_reach: f32::NEG_INFINITY,
        };
        alone.run(&mut kept);
        let mut unpacked = Unpacked::default();
        let mut shared = Kept::default();
        CodeScan { unpacked: unpacked.of(blocks, tables.lines().len()), next: None, ..alone }
            .run(&mut shared);
        assert_eq!(
            (&shared.estimates, &shared.deviations, &shared.rows),
            (&kept.estimates, &kept.deviations, &kept.rows)
        );
        let mut by_least_reach = Kept::default();
        let reach = Linear { base: f32::NEG_INFINITY, slope: 0.0 };
        CodeScan { reach, least_reach: bound, ..alone }.run(&mut by_least_reach);
        assert_eq!(by_least_reach.rows, kept.rows);
        kept
    }

    #[test]
    fn estimates_are_near_the_true_distances_and_the_same_at_every_level() {
        for (bits, error) in [(1, 0.76), (2, 0.37), (4, 0.15)] {
            for width in [32, 96, 128, 1536] {
                let grid = Grid::new(bits).unwrap();
                let query = seeded(1, width);
                let rows = seeded(2, ROWS * width);
                let mut exact = [0.0; ROWS];
                let mut first = None;
                let square = distance::square(&query);
                distance::l2(&query, &rows, &mut exact);
                for_each_level(|level| {
                    let kept = scan(&grid.tables(&query), &blocks_of(grid, width, &rows), &[], f32::INFINITY);
                    let tolerance = 4.0 * 2.0 * error * square / (width as f32).sqrt();
                    for (found, exact) in kept.estimates.iter().zip(exact) {
                        assert!(
                            (found + square - exact as f32).abs() < tolerance,
                            "{level:?}, {bits} bits, {width} wide"
                        );
                    }
                    assert!(kept.rows.iter().copied().eq(0..ROWS as u32), "{level:?}");
                    let ends = (kept.estimates, kept.deviations);
                    assert_eq!(first.get_or_insert_with(|| ends.clone()), &ends, "{level:?}");
                });
            }
        }
    }

    #[test]
    fn only_rows_in_the_masks_and_under_the_bound_are_kept() {
        let grid = Grid::new(2).unwrap();
        let masks = [0x5a5a, 0, 0xffff];
        let tables = grid.tables(&seeded(1, 64));
        let blocks = blocks_of(grid, 64, &seeded(2, ROWS * 64));
        for_each_level(|level| {
            let all = scan(&tables, &blocks, &[], f32::INFINITY).estimates;
            let bound = all.iter().sum::<f32>() / ROWS as f32;
            let passes = |row: &usize| all[*row] < bound && masks[row / LANES] >> (row % LANES) & 1 == 1;
            let wanted: Vec<_> = (0..ROWS).filter(passes).map(|row| row as u32).collect();
            assert_eq!(scan(&tables, &blocks, &masks, bound).rows, wanted, "{level:?}");
        });
    }

    #[test]
    fn the_largest_entries_do_not_overflow() {
        let grid = Grid::new(4).unwrap();
        let width = 4096;
        let tables = grid.tables(&vec![1.0; width]);
        let blocks = vec![[0xff; _]; grid.code_len(width) / 4];
        let blocks = [blocks, vec![bytemuck::cast([Factors::pack(1.0, |_| 0.0).to_le(); LANES])]].concat();
        for_each_level(|level| {
            let found = scan(&tables, &blocks, &[], f32::INFINITY).estimates;
            assert!(found.iter().all(|found| (found + 15.0 * width as f32).abs() < 1.0), "{level:?}");
        });
    }
}
