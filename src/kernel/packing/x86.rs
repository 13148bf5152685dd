//! Unpacking with AVX-512 and AVX2. Each kernel says how far it got, and the caller does the rest.

use std::arch::x86_64::*;

use super::{Pairs, mask};

/// Unpacks all of `out`.
///
/// # Safety
/// `bytes` must hold `out.len()` values of `width` bits.
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vbmi")]
pub(super) unsafe fn unpack_avx512(bytes: &[u8], width: u32, base: u64, out: &mut [u64]) -> usize {
    let first_bits =
        _mm512_mul_epu32(_mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7), _mm512_set1_epi64(width.into()));
    let first_bytes = _mm512_mullo_epi64(_mm512_srli_epi64::<3>(first_bits), _mm512_set1_epi8(1));
    let spread = _mm512_add_epi8(first_bytes, _mm512_set1_epi64(0x0706_0504_0302_0100));
    let shifts = _mm512_and_si512(first_bits, _mm512_set1_epi64(7));
    let (low_bits, base) = (_mm512_set1_epi64(mask(width) as i64), _mm512_set1_epi64(base as i64));
    let widen = |packed| {
        let lanes = _mm512_srlv_epi64(_mm512_permutexvar_epi8(spread, packed), shifts);
        _mm512_add_epi64(_mm512_and_si512(lanes, low_bits), base)
    };
    let (groups, tail) = out.as_chunks_mut::<8>();
    let mut from = bytes.as_ptr();
    // SAFETY: eight values take `width` bytes, and the masks keep to the bytes and lanes of each group.
    unsafe {
        for group in groups.iter_mut() {
            let packed = _mm512_maskz_loadu_epi8(mask(width), from.cast());
            _mm512_storeu_si512(group.as_mut_ptr().cast(), widen(packed));
            from = from.add(width as usize);
        }
        if !tail.is_empty() {
            let len = tail.len() as u32;
            let packed = _mm512_maskz_loadu_epi8(mask((len * width).div_ceil(8)), from.cast());
            _mm512_mask_storeu_epi64(tail.as_mut_ptr().cast(), mask(len) as u8, widen(packed));
        }
    }
    out.len()
}

/// Unpacks groups of eight while whole loads fit in `bytes`.
#[target_feature(enable = "avx2")]
pub(super) fn unpack_avx2(bytes: &[u8], width: u32, base: u64, out: &mut [u64]) -> usize {
    let pairs = Pairs::new(width as usize);
    let [spread, shifts]: [[__m256i; 2]; 2] = [pairs.bytes, pairs.shifts].map(bytemuck::cast);
    let (low_bits, base) = (_mm256_set1_epi64x(mask(width) as i64), _mm256_set1_epi64x(base as i64));
    let mut done = 0;
    for group in out.as_chunks_mut::<8>().0 {
        let at = done / 8 * width as usize;
        let Some(from) = bytes.get(at..at + pairs.starts[3] + 16) else { break };
        for half in 0..2 {
            // SAFETY: `from` holds 16 bytes past the greatest start, and `group` has eight lanes.
            unsafe {
                let [low, high] = [0, 1].map(|pair| from.as_ptr().add(pairs.starts[2 * half + pair]));
                let lanes = _mm256_shuffle_epi8(_mm256_loadu2_m128i(high.cast(), low.cast()), spread[half]);
                let values = _mm256_and_si256(_mm256_srlv_epi64(lanes, shifts[half]), low_bits);
                _mm256_storeu_si256(group.as_mut_ptr().add(4 * half).cast(), _mm256_add_epi64(values, base));
            }
        }
        done += 8;
    }
    done
}

/// Returns the values done and the highs used.
#[target_feature(enable = "avx512f,popcnt")]
pub(super) fn add_flagged(flags: &[u8], highs: &[u64], shift: u32, out: &mut [u64]) -> (usize, usize) {
    let shift = _mm512_set1_epi64(shift.into());
    let (mut done, mut used) = (0, 0);
    for (group, &flags) in out.as_chunks_mut::<8>().0.iter_mut().zip(flags) {
        let Some(next) = highs.get(used..used + flags.count_ones() as usize) else { break };
        // SAFETY: the first load reads one lane for each flag, which is all of `next`; `group` has eight.
        unsafe {
            let highs = _mm512_sllv_epi64(_mm512_maskz_expandloadu_epi64(flags, next.as_ptr().cast()), shift);
            let values = _mm512_add_epi64(_mm512_loadu_si512(group.as_ptr().cast()), highs);
            _mm512_storeu_si512(group.as_mut_ptr().cast(), values);
        }
        (done, used) = (done + 8, used + next.len());
    }
    (done, used)
}

/// For each byte of flags, how many of bits 1 to `lane` are set, a byte for each lane.
static STEPS: [u64; 256] = {
    let mut steps = [0; 256];
    let mut at = 0;
    while at < 256 * 8 {
        let (flags, lane) = (at / 8, at % 8);
        steps[flags] |= ((flags & ((2 << lane) - 2)).count_ones() as u64) << (8 * lane);
        at += 1;
    }
    steps
};

/// Returns the values done and the run that the last of them is in.
#[target_feature(enable = "avx512f,popcnt")]
pub(super) fn expand_runs(flags: &[u8], runs: &[u64], out: &mut [u64]) -> (usize, usize) {
    let (mut done, mut run) = (0, 0);
    for (group, &flags) in out.as_chunks_mut::<8>().0.iter_mut().zip(flags) {
        let first = run + usize::from(flags & 1);
        let Some(next) = runs.get(first..).and_then(<[u64]>::first_chunk::<8>) else { break };
        let steps = _mm512_cvtepu8_epi64(_mm_cvtsi64_si128(STEPS[usize::from(flags)] as i64));
        // SAFETY: `next` and `group` have eight lanes each.
        unsafe {
            let values = _mm512_permutexvar_epi64(steps, _mm512_loadu_si512(next.as_ptr().cast()));
            _mm512_storeu_si512(group.as_mut_ptr().cast(), values);
        }
        (done, run) = (done + 8, run + flags.count_ones() as usize);
    }
    (done, run)
}
