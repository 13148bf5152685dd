//! Unpacks integers that end up in at most four bytes. That takes half the steps of 64-bit lanes,
//! and no second pass to narrow them.

/// The widest values that lie within four bytes wherever they start.
const WIDEST: u32 = 25;

/// The further bits of the values whose bits are set in `flags`.
pub(crate) struct Flagged<'a> {
    pub flags: &'a [u8],
    pub highs: &'a [u8],
    pub high_width: u32,
    /// Has 16 lanes more than there are values.
    pub spare: &'a mut [u32],
}

/// Fills `out` with `base` plus each value of a packed stream and any further bits of it, cut to `N` bytes.
/// Does nothing, and returns false, where this processor or these widths have no such kernel.
#[inline]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(crate) fn unpack_narrow<const N: usize>(
    bytes: &[u8],
    width: u32,
    base: u64,
    flagged: Option<Flagged>,
    out: &mut [[u8; N]],
) -> bool {
    let fits = N <= 4 && width <= WIDEST && flagged.as_ref().is_none_or(|it| it.high_width <= WIDEST);
    #[cfg(target_arch = "x86_64")]
    if fits && super::level() == super::Level::Avx512 {
        // SAFETY: the processor has this level.
        unsafe { avx512::unpack(bytes, width, base as u32, flagged, out) };
        return true;
    }
    false
}

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use std::arch::x86_64::*;

    use super::super::x86::load;
    use super::super::{count_ones, word_at};
    use super::Flagged;
    use crate::kernel::registers::cast;

    #[target_feature(enable = "avx512f,avx512bw,avx512vbmi,bmi2,popcnt")]
    pub fn unpack<const N: usize>(
        bytes: &[u8],
        width: u32,
        base: u32,
        flagged: Option<Flagged>,
        out: &mut [[u8; N]],
    ) {
        let base = _mm512_set1_epi32(base as i32);
        let Some(Flagged { flags, highs, high_width, spare }) = flagged else {
            return add_each(bytes, width, out, |_| base);
        };
        let count = count_ones(flags, out.len());
        add_each::<4>(highs, high_width, bytemuck::cast_slice_mut(&mut spare[..count]), |_| {
            _mm512_setzero_si512()
        });
        let shift = _mm512_set1_epi32(width as i32);
        let mut used = 0;
        add_each(bytes, width, out, |group| {
            let flags = word_at(flags, 2 * group) as u16;
            let next: [u32; 16] = *spare[used..].first_chunk().expect("there are 16 lanes to spare");
            used += flags.count_ones() as usize;
            _mm512_add_epi32(base, _mm512_sllv_epi32(_mm512_maskz_expand_epi32(flags, cast(next)), shift))
        });
    }

    /// Unpacks groups of 16 values, and adds to each what `more` gives for its number.
    #[inline]
    #[target_feature(enable = "avx512f,avx512bw,avx512vbmi,bmi2,popcnt")]
    fn add_each<const N: usize>(
        bytes: &[u8],
        width: u32,
        out: &mut [[u8; N]],
        mut more: impl FnMut(usize) -> __m512i,
    ) {
        let lanes: [u32; 16] = std::array::from_fn(|lane| lane as u32);
        let first_bits = _mm512_mullo_epi16(cast(lanes), _mm512_set1_epi32(width as i32));
        let low_byte = _mm512_broadcast_i32x4(_mm_setr_epi32(0, 0x0404_0404, 0x0808_0808, 0x0C0C_0C0C));
        let first_bytes = _mm512_shuffle_epi8(_mm512_srli_epi32::<3>(first_bits), low_byte);
        let spread = _mm512_add_epi8(first_bytes, _mm512_set1_epi32(0x0302_0100));
        let shifts = _mm512_and_si512(first_bits, _mm512_set1_epi32(7));
        let low_bits = _mm512_set1_epi32(_bzhi_u32(u32::MAX, width) as i32);
        let mut values = |group: usize| {
            let at = group * 2 * width as usize;
            let whole = bytes.get(at..at + 64).and_then(<[u8]>::first_chunk::<64>);
            let packed = whole.map_or_else(|| load(bytes, at), |whole| cast(*whole));
            let lows = _mm512_and_si512(
                _mm512_srlv_epi32(_mm512_permutexvar_epi8(spread, packed), shifts),
                low_bits,
            );
            let values = _mm512_add_epi32(lows, more(group));
            match N {
                1 => _mm512_castsi128_si512(_mm512_cvtepi32_epi8(values)),
                2 => _mm512_castsi256_si512(_mm512_cvtepi32_epi16(values)),
                _ => values,
            }
        };
        let (groups, tail) = out.as_chunks_mut::<16>();
        for (number, group) in groups.iter_mut().enumerate() {
            group.as_flattened_mut().copy_from_slice(&cast::<_, [u8; 64]>(values(number))[..16 * N]);
        }
        let tail = tail.as_flattened_mut();
        if !tail.is_empty() {
            let kept = _bzhi_u64(u64::MAX, tail.len() as u32);
            // SAFETY: the mask keeps to the bytes of `tail`.
            unsafe { _mm512_mask_storeu_epi8(tail.as_mut_ptr().cast(), kept, values(groups.len())) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{mask, pack, split};
    use super::*;
    use crate::kernel::{Level, for_each_level};

    fn check<const N: usize>(width: u32, high_width: u32, len: usize) {
        let mut random = fastrand::Rng::with_seed(len as u64);
        let base = u64::MAX - 70_000;
        let distance = |_| random.u64(..) & mask(width + if random.bool() { high_width } else { 0 });
        let values: Vec<_> = (0..len).map(distance).map(|distance| base.wrapping_add(distance)).collect();
        let mut flags = vec![0; len.div_ceil(8)];
        let mut unpacked = vec![0; len + 8];
        let count = split(&values, base, width, &mut flags, &mut unpacked);
        let mut lows = Vec::new();
        let mut highs = Vec::new();
        pack(&values, base, width, &mut lows);
        pack(&unpacked[..count], 0, high_width, &mut highs);
        let wanted: Vec<[u8; N]> =
            values.iter().map(|value| *value.to_le_bytes().first_chunk().unwrap()).collect();
        for_each_level(|level| {
            let mut out = vec![[9; N]; len];
            let spare = &mut vec![9; len + 16];
            let flagged =
                (high_width > 0).then_some(Flagged { flags: &flags, highs: &highs, high_width, spare });
            let is_done = unpack_narrow(&lows, width, base, flagged, &mut out);
            assert_eq!(is_done, level == Level::Avx512 && width.max(high_width) <= WIDEST);
            assert!(!is_done || out == wanted, "{N} bytes, widths {width} and {high_width}, length {len}");
        });
    }

    #[test]
    fn narrow_values_are_the_low_bytes_of_what_was_packed() {
        for (width, high_width) in
            (0..=WIDEST + 1).flat_map(|width| [0, 1, 11, 25, 26].map(|high| (width, high)))
        {
            for len in [0, 1, 7, 15, 16, 17, 40, 1023, 1024] {
                [check::<1>, check::<2>, check::<4>].iter().for_each(|check| check(width, high_width, len));
            }
        }
    }
}
