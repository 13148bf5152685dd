//! Tests packed integers against a range without unpacking them to memory.

/// Sets bit `i` of `marks` where value `i` of a packed stream of `len` lies in `low..=low + span`, which
/// must fit the width. Bits past `len` may be set too. Returns false, having done nothing, if this
/// processor has no quicker way than to unpack.
#[inline]
pub(crate) fn mark_packed(
    bytes: &[u8],
    width: u32,
    len: usize,
    (low, span): (u64, u64),
    marks: &mut [u64],
) -> bool {
    #[cfg(target_arch = "x86_64")]
    if super::level() == super::Level::Avx512 && matches!(width, 1..=30 | 32) {
        let marks = &mut marks[..len.div_ceil(64)];
        // SAFETY: this level has the features.
        unsafe {
            match avx512::lane_bytes(width as usize) {
                1 => avx512::mark::<1>(bytes, width as usize, low, span, marks),
                2 => avx512::mark::<2>(bytes, width as usize, low, span, marks),
                _ => avx512::mark::<4>(bytes, width as usize, low, span, marks),
            }
        }
        return true;
    }
    let _ = (bytes, width, len, low, span, marks);
    false
}

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use std::arch::x86_64::*;

    /// The narrowest lane that holds a value.
    pub(super) const fn lane_bytes(width: usize) -> usize {
        width.div_ceil(8).next_power_of_two()
    }

    /// For each width: the packed byte that each byte of a vector takes, so that every 64-bit word
    /// holds its lanes' values, and then the bit of that word at which each byte starts.
    static SHUFFLES: [[[u8; 64]; 2]; 33] = {
        let mut shuffles = [[[0; 64]; 2]; 33];
        let mut at = 64;
        while at < 33 * 64 {
            let width = at / 64;
            let word = at % 64 / 8;
            let byte = at % 8;
            let lane = lane_bytes(width);
            let first_bit = word * (8 / lane) * width;
            shuffles[width][0][at % 64] = (first_bit / 8 + byte) as u8;
            shuffles[width][1][at % 64] = (first_bit % 8 + byte / lane * width + byte % lane * 8) as u8;
            at += 1;
        }
        shuffles
    };

    /// Tests 64 values for each of `marks`, in lanes of `LANE` bytes. Bytes past the end count as zeros.
    #[target_feature(enable = "avx512f,avx512bw,avx512vbmi")]
    pub(super) fn mark<const LANE: usize>(
        mut bytes: &[u8],
        width: usize,
        low: u64,
        span: u64,
        marks: &mut [u64],
    ) {
        // SAFETY: the array is as long as a vector.
        let load = |bytes: &[u8; 64]| unsafe { _mm512_loadu_si512(bytes.as_ptr().cast()) };
        let spread = load(&SHUFFLES[width][0]);
        let shifts = load(&SHUFFLES[width][1]);
        let [kept, low, span] = [(1 << width) - 1, low, span].map(|value: u64| match LANE {
            1 => _mm512_set1_epi8(value as i8),
            2 => _mm512_set1_epi16(value as i16),
            _ => _mm512_set1_epi32(value as i32),
        });
        for mark in marks {
            for part in 0..LANE {
                let packed = match bytes.first_chunk::<64>() {
                    Some(whole) => load(whole),
                    // SAFETY: the mask keeps the load within `bytes`.
                    None => unsafe { _mm512_maskz_loadu_epi8((1 << bytes.len()) - 1, bytes.as_ptr().cast()) },
                };
                bytes = &bytes[bytes.len().min(8 * width / LANE)..];
                let lanes = _mm512_multishift_epi64_epi8(shifts, _mm512_permutexvar_epi8(spread, packed));
                let lanes = _mm512_and_si512(lanes, kept);
                let within = match LANE {
                    1 => _mm512_cmple_epu8_mask(_mm512_sub_epi8(lanes, low), span),
                    2 => _mm512_cmple_epu16_mask(_mm512_sub_epi16(lanes, low), span).into(),
                    _ => _mm512_cmple_epu32_mask(_mm512_sub_epi32(lanes, low), span).into(),
                };
                *mark |= within << (part * 64 / LANE);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::packing::{mask, pack};

    #[test]
    fn packed_values_are_marked_as_unpacked_ones_are_at_every_width() {
        let mut random = fastrand::Rng::with_seed(4);
        for (width, len) in (1..=33).flat_map(|width| [1, 63, 64, 200].map(|len| (width, len))) {
            let values: Vec<u64> = (0..len).map(|_| random.u64(..=mask(width))).collect();
            let low = random.u64(..=mask(width));
            let mut bytes = Vec::new();
            let mut marks = [0; 4];
            let high = random.u64(low..=mask(width));
            pack(&values, 0, width, &mut bytes);
            if mark_packed(&bytes, width, len, (low, high - low), &mut marks) {
                let is_right =
                    |at: usize| (marks[at / 64] >> (at % 64) & 1 == 1) == (low..=high).contains(&values[at]);
                assert!((0..len).all(is_right), "{len} values of {width} bits");
            } else {
                assert_eq!(marks, [0; 4]);
            }
        }
    }
}
