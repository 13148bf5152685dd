//! Tests 64 bytes at once and gives a bit for each lane. These are for inlining into larger kernels:
//! the compiler vectorises the comparison for the caller's level, and fuses the bit gathering with it.

/// How many bytes are tested at once.
pub(crate) const LANES: usize = 64;

/// Bit `i` is set where `test` holds for `bytes[i]`.
#[inline(always)]
pub(crate) fn byte_mask(bytes: &[u8; LANES], test: impl Fn(u8) -> bool) -> u64 {
    lane_mask::<LANES>(
        #[inline(always)]
        |lane| test(bytes[lane]),
    )
}

/// Bit `i` is set where `test` holds for `i`, among `N` lanes: 16, 32, 48 or 64.
#[inline(always)]
pub(crate) fn lane_mask<const N: usize>(test: impl Fn(usize) -> bool) -> u64 {
    let mut flags = [0; N];
    for (lane, flag) in flags.iter_mut().enumerate() {
        *flag = u8::from(test(lane)).wrapping_neg();
    }
    gather(&flags)
}

/// Bit `i` is set where the `i`th little-endian `u16` of `bytes` is `wanted`.
#[inline(always)]
pub(crate) fn equal_u16_mask(bytes: &[u8; LANES], wanted: u16) -> u32 {
    let mut flags = [0; LANES / 2];
    for (flag, &pair) in flags.iter_mut().zip(bytes.as_chunks().0) {
        *flag = u8::from(u16::from_le_bytes(pair) == wanted).wrapping_neg();
    }
    gather(&flags) as u32
}

/// Bit `i` is bit number `place`, which is under 64, of the `i`th little-endian word.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn bit_of_each(words: &[[u8; 8]; 4], place: u32) -> u32 {
    use std::arch::x86_64::{__m128i, _mm_castsi128_pd, _mm_cvtsi32_si128, _mm_movemask_pd, _mm_sll_epi64};
    let [low, high]: [__m128i; 2] = bytemuck::cast(*words);
    // SAFETY: SSE2 is part of x86-64.
    unsafe {
        let to_top = _mm_cvtsi32_si128(63 - place as i32);
        let low = _mm_movemask_pd(_mm_castsi128_pd(_mm_sll_epi64(low, to_top)));
        (low | _mm_movemask_pd(_mm_castsi128_pd(_mm_sll_epi64(high, to_top))) << 2) as u32
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub(crate) fn bit_of_each(words: &[[u8; 8]; 4], place: u32) -> u32 {
    (0..4).map(|at| ((u64::from_le_bytes(words[at]) >> place) as u32 & 1) << at).sum()
}

/// One bit for each of `flags`, which are 0 or 255.
#[inline(always)]
fn gather<const N: usize>(flags: &[u8; N]) -> u64 {
    let mut mask = 0;
    for (number, flags) in flags.as_chunks().0.iter().enumerate() {
        mask |= u64::from(gather_16(*flags)) << (16 * number);
    }
    mask
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn gather_16(flags: [u8; 16]) -> u16 {
    // SAFETY: SSE2 is part of x86-64.
    unsafe { std::arch::x86_64::_mm_movemask_epi8(bytemuck::cast(flags)) as u16 }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn gather_16(flags: [u8; 16]) -> u16 {
    // Each byte keeps a bit of its own, and the product sums them all in the top byte.
    let gather_8 =
        |flags: u64| ((flags & 0x8040_2010_0804_0201).wrapping_mul(0x0101_0101_0101_0101) >> 56) as u16;
    let flags = u128::from_le_bytes(flags);
    gather_8(flags as u64) | gather_8((flags >> 64) as u64) << 8
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::{for_each_level, vectorized};

    #[test]
    fn masks_match_a_test_of_each_lane() {
        let mut random = fastrand::Rng::with_seed(1);
        for_each_level(|level| {
            for _ in 0..200 {
                let bytes: [u8; LANES] = std::array::from_fn(|_| [0, 1, 200][random.usize(..3)]);
                let (words, place) = (bytes.as_chunks().0.first_chunk().unwrap(), random.usize(..64));
                let wanted: u32 =
                    (0..4).map(|at| u32::from(bytes[8 * at + place / 8] >> (place % 8) & 1) << at).sum();
                assert_eq!(vectorized(|| bit_of_each(words, place as u32)), wanted, "{level:?}");
                let (large, equal) =
                    vectorized(|| (byte_mask(&bytes, |byte| byte > 1), equal_u16_mask(&bytes, 200)));
                assert!((0..64).all(|i| (large >> i & 1 == 1) == (bytes[i] > 1)), "{level:?}");
                assert!(
                    (0..32).all(|i| (equal >> i & 1 == 1) == (bytes[2 * i..][..2] == [200, 0])),
                    "{level:?}"
                );
            }
        });
    }
}
