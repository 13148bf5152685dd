//! Packing and unpacking with AVX-512 and AVX2. Each kernel says how far it got, and the caller does the rest.

use std::arch::x86_64::*;

use super::{Pairs, mask, word_at};
use crate::kernel::registers::cast;

/// For each of eight values of `width` bits, the bits before it.
#[inline]
#[target_feature(enable = "avx512f")]
fn first_bits(width: u32) -> __m512i {
    _mm512_mul_epu32(_mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7), _mm512_set1_epi64(width.into()))
}

/// The byte permutation and the shifts that bring the value at each of `first_bits` into its lane.
#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
fn spreading(first_bits: __m512i) -> (__m512i, __m512i) {
    let low_byte = _mm512_broadcast_i32x4(_mm_set_epi64x(0x0808_0808_0808_0808, 0));
    let first_bytes = _mm512_shuffle_epi8(_mm512_srli_epi64::<3>(first_bits), low_byte);
    let bytes = _mm512_add_epi8(first_bytes, _mm512_set1_epi64(0x0706_0504_0302_0100));
    (bytes, _mm512_and_si512(first_bits, _mm512_set1_epi64(7)))
}

/// The 64 bytes at `at`, with zeros for any past the end.
#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512vbmi,bmi2")]
pub fn load(bytes: &[u8], at: usize) -> __m512i {
    let left = bytes.len().saturating_sub(at).min(64);
    // A masked load waits even for the cache lines that it leaves out. Those before the bytes have just been read.
    let unused = 64 - left;
    let first = bytes.as_ptr().wrapping_add(at).wrapping_sub(unused);
    // SAFETY: the mask keeps to the bytes that the slice has from `at` on.
    let loaded = unsafe { _mm512_maskz_loadu_epi8(!_bzhi_u64(u64::MAX, unused as u32), first.cast()) };
    let lanes: [u8; 64] = std::array::from_fn(|lane| lane as u8);
    _mm512_permutexvar_epi8(_mm512_add_epi8(cast(lanes), _mm512_set1_epi8(unused as i8)), loaded)
}

/// Unpacks all of `out`.
#[target_feature(enable = "avx512f,avx512bw,avx512vbmi,bmi2")]
pub(super) fn unpack_avx512(bytes: &[u8], width: u32, base: u64, out: &mut [u64]) -> usize {
    let (spread, shifts) = spreading(first_bits(width));
    let low_bits = _mm512_set1_epi64(_bzhi_u64(u64::MAX, width) as i64);
    let base = _mm512_set1_epi64(base as i64);
    let finish = |lanes| _mm512_add_epi64(_mm512_and_si512(lanes, low_bits), base);
    let widen = |packed| finish(_mm512_srlv_epi64(_mm512_permutexvar_epi8(spread, packed), shifts));
    let len = out.len();
    let step = width as usize;
    let (groups, tail) = out.as_chunks_mut::<8>();
    let mut at = 0;
    let mut groups = groups.iter_mut();
    // SAFETY: each load has the bytes that were just sliced, each group has eight lanes, and the mask keeps to the tail's.
    unsafe {
        if width <= 8 {
            // A word holds the whole group, and a narrow load seldom spans two cache lines.
            let shifts = first_bits(width);
            while let Some(word) = bytes.get(at..at + 8)
                && let Some(group) = groups.next()
            {
                let word = _mm512_set1_epi64(word.as_ptr().cast::<i64>().read_unaligned());
                _mm512_storeu_si512(group.as_mut_ptr().cast(), finish(_mm512_srlv_epi64(word, shifts)));
                at += step;
            }
        }
        while let Some(packed) = bytes.get(at..at + 64)
            && let Some(group) = groups.next()
        {
            _mm512_storeu_si512(group.as_mut_ptr().cast(), widen(_mm512_loadu_si512(packed.as_ptr().cast())));
            at += step;
        }
        for group in groups {
            _mm512_storeu_si512(group.as_mut_ptr().cast(), widen(load(bytes, at)));
            at += step;
        }
        if !tail.is_empty() {
            _mm512_mask_storeu_epi64(
                tail.as_mut_ptr().cast(),
                !(u8::MAX << tail.len()),
                widen(load(bytes, at)),
            );
        }
    }
    len
}

/// Packs groups of eight values of under 16 bits into `out`, which has 16 bytes to spare.
#[target_feature(enable = "avx512f,bmi2")]
pub(super) fn pack_narrow(values: &[u64], base: u64, width: u32, out: &mut [u8]) -> usize {
    let base = _mm512_set1_epi64(base as i64);
    let groups = values.as_chunks::<8>().0;
    let low_bits = mask(width) * if width <= 8 { u64::MAX / 0xFF } else { u64::MAX / 0xFFFF };
    for (number, group) in groups.iter().enumerate() {
        // SAFETY: `group` has eight lanes.
        let distances = _mm512_sub_epi64(unsafe { _mm512_loadu_si512(group.as_ptr().cast()) }, base);
        let out = &mut out[number * width as usize..][..16];
        if width <= 8 {
            let bytes = _mm_cvtsi128_si64(_mm512_cvtepi64_epi8(distances)) as u64;
            out[..8].copy_from_slice(&_pext_u64(bytes, low_bits).to_le_bytes());
        } else {
            let halves: [u64; 2] = bytemuck::cast(_mm512_cvtepi64_epi16(distances));
            let [low, high] = [_pext_u64(halves[0], low_bits), _pext_u64(halves[1], low_bits)];
            out[..8].copy_from_slice(&(low | high << (4 * width)).to_le_bytes());
            out[8..].copy_from_slice(&(high >> (64 - 4 * width)).to_le_bytes());
        }
    }
    groups.len() * 8
}

/// Returns the values done and the highs listed.
#[target_feature(enable = "avx512f,popcnt")]
pub(super) fn split(
    values: &[u64],
    base: u64,
    width: u32,
    flags: &mut [u8],
    highs: &mut [u64],
) -> (usize, usize) {
    let base = _mm512_set1_epi64(base as i64);
    let width = _mm512_set1_epi64(width.into());
    let mut done = 0;
    let mut count = 0;
    for (group, flags) in values.as_chunks::<8>().0.iter().zip(flags) {
        let room = &mut highs[count..count + 8];
        // SAFETY: `group` and `room` have eight lanes each.
        unsafe {
            let high =
                _mm512_srlv_epi64(_mm512_sub_epi64(_mm512_loadu_si512(group.as_ptr().cast()), base), width);
            *flags = _mm512_test_epi64_mask(high, high);
            _mm512_storeu_si512(room.as_mut_ptr().cast(), _mm512_mask_compress_epi64(high, *flags, high));
        }
        done += 8;
        count += flags.count_ones() as usize;
    }
    (done, count)
}

/// Unpacks groups of eight while whole loads fit in `bytes`.
#[target_feature(enable = "avx2")]
pub(super) fn unpack_avx2(bytes: &[u8], width: u32, base: u64, out: &mut [u64]) -> usize {
    let pairs = Pairs::new(width as usize);
    let [spread, shifts]: [[__m256i; 2]; 2] = [pairs.bytes, pairs.shifts].map(bytemuck::cast);
    let low_bits = _mm256_set1_epi64x(mask(width) as i64);
    let base = _mm256_set1_epi64x(base as i64);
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
#[target_feature(enable = "avx512f,avx512bw,avx512vbmi,avx512vbmi2,bmi2,popcnt")]
pub(super) fn add_flagged(
    flags: &[u8],
    highs: &[u8],
    width: u32,
    shift: u32,
    out: &mut [u64],
) -> (usize, usize) {
    let first_bits = first_bits(width);
    let shift = _mm512_set1_epi64(shift.into());
    // SAFETY: `group` has eight lanes.
    let add = |group: &mut [u64; 8], highs| unsafe {
        let values =
            _mm512_add_epi64(_mm512_loadu_si512(group.as_ptr().cast()), _mm512_sllv_epi64(highs, shift));
        _mm512_storeu_si512(group.as_mut_ptr().cast(), values);
    };
    let groups = out.as_chunks_mut::<8>().0;
    let mut used = 0;
    if width <= 8 {
        // As bytes, 64 highs are unpacked and moved to their lanes at once. Each eight take `width` bytes.
        let words = spreading(_mm512_slli_epi64::<3>(first_bits)).0;
        let starts = _mm512_broadcastq_epi64(_mm512_cvtepi64_epi8(first_bits));
        let low_bits = _mm512_set1_epi8(_bzhi_u32(u32::MAX, width) as i8);
        for (number, groups) in groups.chunks_mut(8).enumerate() {
            let bit = used * width as usize;
            let flags = _bzhi_u64(word_at(flags, 8 * number), 8 * groups.len() as u32);
            let starts = _mm512_add_epi8(starts, _mm512_set1_epi8((bit % 8) as i8));
            let unpacked =
                _mm512_multishift_epi64_epi8(starts, _mm512_permutexvar_epi8(words, load(highs, bit / 8)));
            let placed = _mm512_maskz_expand_epi8(flags, _mm512_and_si512(unpacked, low_bits));
            let mut lanes = _mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7);
            for group in groups {
                add(group, _mm512_maskz_permutexvar_epi8(u64::MAX / 0xFF, lanes, placed));
                lanes = _mm512_add_epi64(lanes, _mm512_set1_epi64(8));
            }
            used += flags.count_ones() as usize;
        }
        return (groups.len() * 8, used);
    }
    let low_bits = _mm512_set1_epi64(_bzhi_u64(u64::MAX, width) as i64);
    for (group, &flags) in groups.iter_mut().zip(flags) {
        let bit = used * width as usize;
        let firsts = _mm512_mask_expand_epi64(first_bits, flags, first_bits);
        let (spread, shifts) = spreading(_mm512_add_epi64(firsts, _mm512_set1_epi64(bit as i64 % 8)));
        let lanes = _mm512_srlv_epi64(_mm512_permutexvar_epi8(spread, load(highs, bit / 8)), shifts);
        add(group, _mm512_maskz_and_epi64(flags, lanes, low_bits));
        used += flags.count_ones() as usize;
    }
    (groups.len() * 8, used)
}

/// Like [`add_flagged`], for highs of at most eight bits.
#[target_feature(enable = "avx2,bmi2,popcnt")]
pub(super) fn add_flagged_avx2(
    flags: &[u8],
    highs: &[u8],
    width: u32,
    shift: u32,
    out: &mut [u64],
) -> (usize, usize) {
    let shift = _mm256_set1_epi64x(shift.into());
    let low_bits = mask(width);
    let groups = out.as_chunks_mut::<8>().0;
    let mut used = 0;
    for (group, &flags) in groups.iter_mut().zip(flags) {
        // A word holds all that a group needs. Near the end, that is the last word.
        let bit = used * width as usize;
        let at = (bit / 8).min(highs.len().saturating_sub(8));
        let word = word_at(highs, at).checked_shr((bit - 8 * at) as u32).unwrap_or(0);
        let bytes = _pdep_u64(word, _pdep_u64(flags.into(), u64::MAX / 0xFF) * low_bits);
        for (values, bytes) in group.as_chunks_mut::<4>().0.iter_mut().zip([bytes, bytes >> 32]) {
            let highs = _mm256_sllv_epi64(_mm256_cvtepu8_epi64(_mm_cvtsi32_si128(bytes as i32)), shift);
            *values = bytemuck::cast(_mm256_add_epi64(bytemuck::cast(*values), highs));
        }
        used += flags.count_ones() as usize;
    }
    (groups.len() * 8, used)
}

/// For each byte of flags, how many of bits 1 to `lane` are set, a byte for each lane.
static STEPS: [u64; 256] = {
    let mut steps = [0; 256];
    let mut at = 0;
    while at < 256 * 8 {
        let flags = at / 8;
        let lane = at % 8;
        steps[flags] |= ((flags & ((2 << lane) - 2)).count_ones() as u64) << (8 * lane);
        at += 1;
    }
    steps
};

/// Returns the values done and the run that the last of them is in.
#[target_feature(enable = "avx512f,popcnt")]
pub(super) fn expand_runs(flags: &[u8], runs: &[u64], out: &mut [u64]) -> (usize, usize) {
    let mut done = 0;
    let mut run = 0;
    for (group, &flags) in out.as_chunks_mut::<8>().0.iter_mut().zip(flags) {
        let first = run + usize::from(flags & 1);
        let Some(next) = runs.get(first..).and_then(<[u64]>::first_chunk::<8>) else { break };
        let steps = _mm512_cvtepu8_epi64(_mm_cvtsi64_si128(STEPS[usize::from(flags)] as i64));
        // SAFETY: `next` and `group` have eight lanes each.
        unsafe {
            let values = _mm512_permutexvar_epi64(steps, _mm512_loadu_si512(next.as_ptr().cast()));
            _mm512_storeu_si512(group.as_mut_ptr().cast(), values);
        }
        done += 8;
        run += flags.count_ones() as usize;
    }
    (done, run)
}
