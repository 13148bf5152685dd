//! Packs ranks at one of four widths each, so that the commonest take the fewest bits.
//!
//! Two bits name a rank's tier, and lie apart from the ranks, as in Stream VByte (Lemire, Kurz and Rupp, 2018). So no
//! look-up waits for the one before, as it does in a Huffman code, and ranks are skipped by counting bits.

#[cfg(target_arch = "x86_64")]
use super::Level;
use bytemuck::cast_slice_mut;

use super::level::keep_loop;
use super::packing::word_at;
use super::{level, multiversion, vectorized};

/// The greatest width of a tier.
pub(crate) const WIDEST_TIER: u8 = 16;

/// Four runs of ranks, one after another from zero, each as long as its width can number.
pub(crate) struct Tiers {
    widths: [u8; 4],
    firsts: [u32; 4],
    /// By the tiers of two neighbours.
    pairs: Box<[TierPair; 16]>,
}

#[derive(Clone, Copy)]
struct TierPair {
    masks: [u32; 2],
    firsts: [u32; 2],
    first_width: u32,
    both_widths: u32,
}

impl Tiers {
    /// No width is over [`WIDEST_TIER`].
    pub fn new(widths: [u8; 4]) -> Self {
        let firsts = std::array::from_fn(|tier| widths[..tier].iter().map(|&width| 1 << width).sum());
        let pair = |both: usize| {
            let tiers = [both % 4, both / 4];
            let [first_width, second_width] = tiers.map(|tier| u32::from(widths[tier]));
            TierPair {
                masks: [(1 << first_width) - 1, (1 << second_width) - 1],
                firsts: tiers.map(|tier| firsts[tier]),
                first_width,
                both_widths: first_width + second_width,
            }
        };
        Tiers { widths, firsts, pairs: Box::new(std::array::from_fn(pair)) }
    }

    pub fn widths(&self) -> [u8; 4] {
        self.widths
    }

    /// The first rank of each tier.
    pub fn firsts(&self) -> [u32; 4] {
        self.firsts
    }

    pub fn tier_of(&self, rank: u32) -> usize {
        self.firsts[1..].iter().filter(|&&first| rank >= first).count()
    }

    /// Appends the tier of each of `ranks`, which are below `u16::MAX`, and then their places in those.
    pub fn pack(&self, ranks: &[u16], out: &mut Vec<u8>) {
        const GROUP: usize = 256;
        let start = out.len();
        let tiers_len = ranks.len().div_ceil(4);
        out.resize(start + tiers_len + 2 * ranks.len() + 16, 0);
        let (tiers_out, places_out) = out[start..].split_at_mut(tiers_len);
        let firsts = self.firsts.map(|first| first.min(u16::MAX.into()) as u16);
        let widths = self.widths.map(u16::from);
        let bits = vectorized(
            #[inline(always)]
            move || {
                let mut bit = 0;
                let mut carry = 0;
                for (ranks, tiers_out) in ranks.chunks(GROUP).zip(tiers_out.chunks_mut(GROUP / 4)) {
                    // Each pass but the last is vector code, on words that hold four tiers or two places.
                    let mut tiers = [0; GROUP / 4];
                    let mut places = [0; GROUP / 2];
                    let mut bits = [0; GROUP / 2];
                    split_ranks(
                        ranks,
                        firsts,
                        widths,
                        cast_slice_mut(&mut tiers),
                        cast_slice_mut(&mut places),
                        cast_slice_mut(&mut bits),
                    );
                    for (byte, four) in tiers_out.iter_mut().zip(&tiers) {
                        let halves: u64 = four | four >> 14;
                        *byte = (halves | halves >> 28) as u8;
                    }
                    let pairs = ranks.len().div_ceil(2);
                    for (two, bits) in places[..pairs].iter_mut().zip(&mut bits) {
                        *two = *two & 0xFFFF | u32::wrapping_shl(*two >> 16, *bits);
                        *bits = u32::wrapping_add(*bits & 0xFFFF, *bits >> 16);
                    }
                    for (&two, &bits) in places[..pairs].iter().zip(&bits) {
                        let word = carry | u64::from(two) << (bit % 8);
                        places_out[bit / 8..bit / 8 + 8].copy_from_slice(&word.to_le_bytes());
                        carry = word >> ((bit % 8 + bits as usize) & 56);
                        bit += bits as usize;
                    }
                }
                bit
            },
        );
        out.truncate(start + tiers_len + bits.div_ceil(8));
    }

    /// The bits that the places take of the first `count` ranks, at most 32, whose tiers `word` has.
    #[inline(always)]
    fn bits_of(&self, word: u64, count: usize) -> usize {
        const LOWS: u64 = u64::MAX / 3;
        let word = word & u64::MAX >> (64 - 2 * count);
        let [lows, highs, boths] =
            [word & LOWS, word & !LOWS, word & word >> 1 & LOWS].map(|bits| bits.count_ones() as usize);
        let [first, second, third, fourth] = self.widths.map(usize::from);
        (count + boths - lows - highs) * first
            + (lows - boths) * second
            + (highs - boths) * third
            + boths * fourth
    }

    /// Fills `out` with the ranks from number `first` on, of the `count` that [`pack`](Self::pack) wrote.
    /// Bytes past the end count as zeros.
    pub fn unpack(&self, packed: &[u8], count: usize, first: usize, out: &mut [u16]) {
        let pairs = &*self.pairs;
        vectorized(
            #[inline(always)]
            || {
                let rank = |pair: &TierPair, side: usize, bits: u64| {
                    (bits as u32 & pair.masks[side]).wrapping_add(pair.firsts[side]) as u16
                };
                let pair_at =
                    |number: usize| &pairs[(word_at(packed, number / 4) >> (number % 4 * 2)) as usize % 16];
                let mut bit = 8 * count.div_ceil(4);
                for done in (0..first).step_by(32) {
                    bit += self.bits_of(word_at(packed, done / 4), (first - done).min(32));
                }
                // Up to a whole byte of tiers, and what the vector code leaves.
                let in_pairs = |out: &mut [u16], first: usize, bit: &mut usize| {
                    let (twos, odd) = out.as_chunks_mut::<2>();
                    for (number, two) in (first..).step_by(2).zip(&mut *twos) {
                        let (pair, bits) = (pair_at(number), word_at(packed, *bit / 8) >> (*bit % 8));
                        *two = [rank(pair, 0, bits), rank(pair, 1, bits.wrapping_shr(pair.first_width))];
                        *bit += pair.both_widths as usize;
                    }
                    if let [last] = odd {
                        let pair = pair_at(first + 2 * twos.len());
                        *last = rank(pair, 0, word_at(packed, *bit / 8) >> (*bit % 8));
                        *bit += pair.first_width as usize;
                    }
                };
                let (head, rest) = out.split_at_mut(out.len().min(first.wrapping_neg() % 4));
                in_pairs(head, first, &mut bit);
                let first = first + head.len();
                let done = match level() {
                    // SAFETY: the processor has this level.
                    #[cfg(target_arch = "x86_64")]
                    Level::Avx512 => unsafe { x86::unpack_avx512(self, packed, first / 4, bit, rest) },
                    // SAFETY: the processor has this level.
                    #[cfg(target_arch = "x86_64")]
                    Level::Avx2 => unsafe { x86::unpack_avx2(self, packed, first / 4, &mut bit, rest) },
                    _ => 0,
                };
                in_pairs(&mut rest[done..], first + done, &mut bit);
            },
        );
    }
}

/// Sets the tier of each rank, its place in that, and the bits of that place.
#[inline(always)]
fn split_ranks(
    ranks: &[u16],
    firsts: [u16; 4],
    widths: [u16; 4],
    tiers: &mut [u16],
    places: &mut [u16],
    bits: &mut [u16],
) {
    for (((&rank, tier), place), bits) in ranks.iter().zip(tiers).zip(places).zip(bits) {
        let rise = |by_tier: [u16; 4], to: usize| {
            by_tier[to].wrapping_sub(by_tier[to - 1]) & u16::from(rank >= firsts[to]).wrapping_neg()
        };
        let of = |by_tier: [u16; 4]| {
            by_tier[0]
                .wrapping_add(rise(by_tier, 1))
                .wrapping_add(rise(by_tier, 2))
                .wrapping_add(rise(by_tier, 3))
        };
        (*tier, *place, *bits) = (of([0, 1, 2, 3]), rank.wrapping_sub(of(firsts)), of(widths));
    }
}

multiversion! {
    /// Fills `out` with the entry of each rank. One past the last stands for the last.
    pub(crate) fn look_up[T: Copy](ranks: &[u16], entries: &[T], out: &mut [T]) {
        let Some(last) = entries.len().checked_sub(1).map(|last| last.min(u16::MAX.into()) as u16) else { return };
        let (eights, tail) = out.as_chunks_mut::<8>();
        let (ranks, last_ranks) = ranks.as_chunks::<8>();
        for (eight, ranks) in eights.iter_mut().zip(ranks) {
            keep_loop();
            // SAFETY: no index is past the last entry.
            *eight = ranks.map(|rank| unsafe { *entries.get_unchecked(usize::from(rank.min(last))) });
        }
        for (value, &rank) in tail.iter_mut().zip(last_ranks) {
            *value = entries[usize::from(rank.min(last))];
        }
    }
}

/// Each finds where the places start by a prefix sum of their widths. `tiers` is the byte that the first tier is in,
/// and `bit` where the first place starts. They return how many ranks they did.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Tiers, word_at};
    use crate::kernel::packing::x86::load;
    use crate::kernel::registers::cast;

    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vbmi,avx512vbmi2,bmi2,popcnt")]
    pub fn unpack_avx512(of: &Tiers, packed: &[u8], tiers: usize, mut bit: usize, out: &mut [u16]) -> usize {
        // Tables repeat, so a look-up ignores the bits of later tiers.
        let table = |four: [u16; 4]| _mm512_set1_epi64(bytemuck::cast(four));
        let widths = table(of.widths.map(u16::from));
        let masks = table(of.widths.map(|width| ((1_u32 << width) - 1) as u16));
        let firsts = table(of.firsts.map(|first| first as u16));
        let tier_bits: [u16; 32] = std::array::from_fn(|lane| 2 * lane as u16);
        let last_of_four: [u16; 32] = std::array::from_fn(|lane| (lane | 3) as u16);
        let zero = _mm512_setzero_si512();
        for (group, out) in out.chunks_mut(32).enumerate() {
            let word = word_at(packed, tiers + 8 * group);
            let tier = _mm512_multishift_epi64_epi8(cast(tier_bits), _mm512_set1_epi64(word as i64));
            let width = _mm512_permutexvar_epi16(tier, widths);
            let ends = _mm512_mullo_epi64(width, _mm512_set1_epi16(1));
            let before = _mm512_alignr_epi64::<7>(_mm512_permutexvar_epi16(cast(last_of_four), ends), zero);
            let before = _mm512_add_epi16(before, _mm512_alignr_epi64::<7>(before, zero));
            let before = _mm512_add_epi16(before, _mm512_alignr_epi64::<6>(before, zero));
            let before = _mm512_add_epi16(before, _mm512_alignr_epi64::<4>(before, zero));
            let within = _mm512_add_epi16(_mm512_sub_epi16(ends, width), _mm512_set1_epi16(bit as i16 & 7));
            let starts = _mm512_add_epi16(before, within);
            let words = |at: usize| {
                let whole = packed.get(at..at + 64).and_then(<[u8]>::first_chunk::<64>);
                let bytes = whole.map_or_else(|| load(packed, at), |whole| cast(*whole));
                _mm512_permutexvar_epi16(_mm512_srli_epi16::<4>(starts), bytes)
            };
            let places = _mm512_shrdv_epi16(words(bit / 8), words(bit / 8 + 2), starts);
            let places = _mm512_and_si512(places, _mm512_permutexvar_epi16(tier, masks));
            let ranks = _mm512_add_epi16(places, _mm512_permutexvar_epi16(tier, firsts));
            // SAFETY: the mask keeps to the lanes of `out`.
            unsafe {
                _mm512_mask_storeu_epi16(
                    out.as_mut_ptr().cast(),
                    _bzhi_u32(u32::MAX, out.len() as u32),
                    ranks,
                )
            };
            bit += of.bits_of(word, 32);
        }
        out.len()
    }

    #[target_feature(enable = "avx2,bmi2,popcnt")]
    pub fn unpack_avx2(of: &Tiers, packed: &[u8], tiers: usize, bit: &mut usize, out: &mut [u16]) -> usize {
        let table = |four: [u32; 4]| -> __m256 { cast([four; 2]) };
        let widths = table(of.widths.map(u32::from));
        let masks = table(of.widths.map(|width| (1 << width) - 1));
        let firsts = table(of.firsts.map(|first| first & 0xFFFF));
        let tier_bits: [u32; 8] = std::array::from_fn(|lane| 2 * lane as u32);
        let low_byte: [u32; 8] = std::array::from_fn(|lane| lane as u32 % 4 * 0x0404_0404);
        let low_halves: [u64; 4] = [0x0D0C_0908_0504_0100; 4];
        let bits_of = |four: u8| {
            (of.pairs[usize::from(four % 16)].both_widths + of.pairs[usize::from(four / 16)].both_widths)
                as usize
        };
        let mut at = *bit;
        let mut done = 0;
        let both_tiers = packed.get(tiers..).unwrap_or_default().as_chunks::<2>().0;
        for (out, &both) in out.as_chunks_mut::<8>().0.iter_mut().zip(both_tiers) {
            // Each half has four ranks, and loads its own bytes.
            let middle = at + bits_of(both[0]);
            let half = |bit: usize| packed.get(bit / 8..bit / 8 + 16).and_then(<[u8]>::first_chunk::<16>);
            let (Some(low), Some(high)) = (half(at), half(middle)) else { break };
            let tier = _mm256_srlv_epi32(_mm256_set1_epi32(u16::from_le_bytes(both).into()), cast(tier_bits));
            let by_tier = |table| _mm256_castps_si256(_mm256_permutevar_ps(table, tier));
            let odd_bits = _mm256_setr_epi32(at as i32 & 7, 0, 0, 0, middle as i32 & 7, 0, 0, 0);
            let starts = _mm256_or_si256(_mm256_bslli_epi128::<4>(by_tier(widths)), odd_bits);
            let starts = _mm256_add_epi32(starts, _mm256_bslli_epi128::<4>(starts));
            let starts = _mm256_add_epi32(starts, _mm256_bslli_epi128::<8>(starts));
            let first_bytes = _mm256_shuffle_epi8(_mm256_srli_epi32::<3>(starts), cast(low_byte));
            let bytes = _mm256_add_epi8(first_bytes, _mm256_set1_epi32(0x0302_0100));
            let words = _mm256_shuffle_epi8(_mm256_set_m128i(cast(*high), cast(*low)), bytes);
            let places = _mm256_srlv_epi32(words, _mm256_and_si256(starts, _mm256_set1_epi32(7)));
            let ranks = _mm256_add_epi32(_mm256_and_si256(places, by_tier(masks)), by_tier(firsts));
            let ranks = _mm256_permute4x64_epi64::<0b1000>(_mm256_shuffle_epi8(ranks, cast(low_halves)));
            *out = cast(_mm256_castsi256_si128(ranks));
            at = middle + bits_of(both[1]);
            done += 8;
        }
        *bit = at;
        done
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::for_each_level;

    #[test]
    fn any_run_of_packed_ranks_comes_back() {
        let mut random = fastrand::Rng::with_seed(2);
        let entries: Vec<u16> = (0..100).map(|rank| 3 * rank).collect();
        for widths in [[0, 0, 0, 0], [2, 4, 6, 7], [4, 7, 11, 16], [16, 16, 16, 16], [0, 15, 1, 3]] {
            let tiers = Tiers::new(widths);
            for count in [0, 1, 3, 4, 31, 32, 33, 250] {
                let mut rank = |tier: usize| tiers.firsts[tier] + random.u32(..1 << widths[tier]);
                let ranks: Vec<_> = (0..count).map(|at| (rank(at * at / 3 % 4) % 0xFFFF) as u16).collect();
                let bits: usize = ranks.iter().map(|&rank| widths[tiers.tier_of(rank.into())] as usize).sum();
                for_each_level(|_| {
                    let mut packed = Vec::new();
                    tiers.pack(&ranks, &mut packed);
                    assert_eq!(packed.len(), count.div_ceil(4) + bits.div_ceil(8));
                    for first in 0..=count {
                        let mut out = vec![0; random.usize(..=count - first)];
                        tiers.unpack(&packed, count, first, &mut out);
                        assert_eq!(out, ranks[first..][..out.len()]);
                    }
                    let mut found = vec![0; count];
                    look_up(&ranks, &entries, &mut found);
                    assert!(found.iter().zip(&ranks).all(|(found, rank)| *found == 3 * rank.min(&99)));
                });
            }
        }
    }
}
