//! Tests many integers against a range at once, giving one bit for each.

use std::iter::zip;

use super::{multiversion, vectorized};

/// An unsigned integer that fills a SIMD lane.
pub(crate) trait Word: Copy + Default {
    /// The low bits of `bits`.
    fn truncate(bits: u64) -> Self;

    /// Whether `self - low`, wrapping, is at most `span`.
    fn is_within(self, low: Self, span: Self) -> bool;

    /// [`Word::is_within`] for 64 values.
    ///
    /// # Safety
    /// The processor must have AVX-512 F and BW.
    #[cfg(target_arch = "x86_64")]
    unsafe fn within_avx512(values: &[Self; 64], low: Self, span: Self) -> u64;
}

macro_rules! word {
    ($($type:ty: $splat:ident, $subtract:ident, $at_most:ident;)*) => {$(
        impl Word for $type {
            #[inline(always)]
            fn truncate(bits: u64) -> Self {
                bits as Self
            }

            #[inline(always)]
            fn is_within(self, low: Self, span: Self) -> bool {
                self.wrapping_sub(low) <= span
            }

            #[cfg(target_arch = "x86_64")]
            #[inline(always)]
            unsafe fn within_avx512(values: &[Self; 64], low: Self, span: Self) -> u64 {
                use std::arch::x86_64::*;
                const LANES: usize = 64 / size_of::<$type>();
                let mut bits = 0;
                for (at, lanes) in values.as_chunks::<LANES>().0.iter().enumerate() {
                    // SAFETY: `lanes` is 64 bytes long, and the caller vouches for the features.
                    let mask = unsafe {
                        let lanes = _mm512_loadu_si512(lanes.as_ptr().cast());
                        $at_most($subtract(lanes, $splat(low as _)), $splat(span as _))
                    };
                    bits |= u64::from(mask) << (at * LANES);
                }
                bits
            }
        }
    )*};
}

word! {
    u8: _mm512_set1_epi8, _mm512_sub_epi8, _mm512_cmple_epu8_mask;
    u16: _mm512_set1_epi16, _mm512_sub_epi16, _mm512_cmple_epu16_mask;
    u32: _mm512_set1_epi32, _mm512_sub_epi32, _mm512_cmple_epu32_mask;
    u64: _mm512_set1_epi64, _mm512_sub_epi64, _mm512_cmple_epu64_mask;
}

/// Sets bit `i` of `marks` where `values[i]` is one of the `span + 1` numbers from `low` on.
/// The range may wrap, so this serves signed values too.
pub(crate) fn mark_within<T: Word>(values: &[T], low: u64, span: u64, marks: &mut [u64]) {
    let low = T::truncate(low);
    let span = T::truncate(span);
    #[cfg(target_arch = "x86_64")]
    if super::level() == super::Level::Avx512 {
        return mark_groups(
            values,
            marks,
            // SAFETY: this level includes AVX-512 F and BW.
            #[inline(always)]
            |group| unsafe { T::within_avx512(group, low, span) },
        );
    }
    mark_where(
        values,
        marks,
        #[inline(always)]
        |value| value.is_within(low, span),
    );
}

/// Sets bit `i` of `marks` where `values[i]` passes `test`, which may also be given zeros.
#[inline(always)]
pub(crate) fn mark_where<T: Copy + Default>(values: &[T], marks: &mut [u64], test: impl Fn(T) -> bool) {
    mark_groups(
        values,
        marks,
        #[inline(always)]
        |group| {
            // A byte for each answer vectorises well; a multiplication then gathers eight at a time.
            let mut answers = [0u8; 64];
            zip(&mut answers, group).for_each(|(answer, &value)| *answer = test(value).into());
            let gather =
                |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
            answers.as_chunks().0.iter().rev().fold(0, |bits, eight| bits << 8 | gather(eight))
        },
    );
}

#[inline(always)]
fn mark_groups<T: Copy + Default>(values: &[T], marks: &mut [u64], test: impl Fn(&[T; 64]) -> u64) {
    vectorized(
        #[inline(always)]
        || {
            let (groups, rest) = values.as_chunks::<64>();
            for (mark, group) in zip(&mut *marks, groups) {
                *mark |= test(group);
            }
            if !rest.is_empty() {
                let mut padded = [T::default(); 64];
                padded[..rest.len()].copy_from_slice(rest);
                marks[groups.len()] |= test(&padded) & u64::MAX >> (64 - rest.len());
            }
        },
    );
}

multiversion! {
    /// How many bits are set.
    pub(crate) fn count_ones(words: &[u64]) -> usize {
        words.iter().map(|word| word.count_ones() as usize).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::for_each_level;

    fn check<T: Word>(random: &mut fastrand::Rng) {
        for len in 0..200 {
            let values: Vec<T> = (0..len).map(|_| T::truncate(random.u64(..))).collect();
            let low = random.u64(..);
            let span = random.u64(..);
            let mut marks = [0; 4];
            mark_within(&values, low, span, &mut marks);
            for at in 0..256 {
                let within =
                    values.get(at).is_some_and(|value| value.is_within(T::truncate(low), T::truncate(span)));
                assert_eq!(marks[at / 64] >> (at % 64) & 1 == 1, within, "bit {at} of {len}");
            }
        }
    }

    #[test]
    fn marks_match_one_test_at_a_time_at_every_tail_length() {
        for_each_level(|_| {
            let random = &mut fastrand::Rng::with_seed(1);
            check::<u8>(random);
            check::<u16>(random);
            check::<u32>(random);
            check::<u64>(random);
        });
    }
}
