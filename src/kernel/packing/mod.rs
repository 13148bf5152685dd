//! Packs integers into a little-endian stream of bits and unpacks them, a block or one at a time.
//!
//! Integers are 64-bit lanes here: a block fits the first-level cache, and one kernel for each
//! instruction set then serves every type and width. [`narrow`] is a short cut for small types.

mod narrow;
#[cfg(target_arch = "aarch64")]
mod neon;
mod within;
#[cfg(target_arch = "x86_64")]
pub(super) mod x86;

pub(crate) use self::narrow::{Flagged, unpack_narrow};
pub(crate) use self::within::mark_packed;
use super::{Level, level, multiversion};

/// The greatest width below 64. Up to it, a value lies within eight bytes wherever it starts.
pub(crate) const WIDEST_PARTIAL: u32 = 56;

/// The least width that can be packed and holds `value`.
#[inline]
pub(crate) fn width_of(value: u64) -> u32 {
    packable(u64::BITS - value.leading_zeros())
}

/// The least width of at least `bits` that can be packed.
#[inline]
pub(crate) fn packable(bits: u32) -> u32 {
    if bits > WIDEST_PARTIAL { 64 } else { bits }
}

/// The bytes that `len` values of `width` bits take.
#[inline]
pub(crate) fn packed_len(len: usize, width: u32) -> usize {
    (len * width as usize).div_ceil(8)
}

/// The greatest value of `width` bits.
#[inline]
pub(crate) fn mask(width: u32) -> u64 {
    ((1u128 << width) - 1) as u64
}

/// The eight bytes at `at`, with zeros for any past the end.
#[inline(always)]
pub(crate) fn word_at(bytes: &[u8], at: usize) -> u64 {
    #[inline(never)]
    fn near_end(bytes: &[u8], at: usize) -> u64 {
        match (bytes.last_chunk(), bytes.len().saturating_sub(at)) {
            (_, 0) => 0,
            (Some(last), left) => u64::from_le_bytes(*last) >> (64 - 8 * left),
            (None, _) => bytes[at..].iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        }
    }
    let word = bytes.get(at..at + 8).and_then(<[u8]>::first_chunk);
    word.map_or_else(|| near_end(bytes, at), |word| u64::from_le_bytes(*word))
}

/// Value `index` of a packed stream. Bytes past the end count as zeros.
#[inline(always)]
pub(crate) fn extract(bytes: &[u8], width: u32, index: usize) -> u64 {
    let bit = index * width as usize;
    word_at(bytes, bit / 8) >> (bit % 8) & mask(width)
}

/// Appends the low `width` bits of each value less `base`.
pub(crate) fn pack(values: &[u64], base: u64, width: u32, out: &mut Vec<u8>) {
    let start = out.len();
    let len = packed_len(values.len(), width);
    out.resize(start + len + 16, 0);
    let done = match level() {
        _ if width == 0 => values.len(),
        // SAFETY: the processor has this level.
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 if width < 16 => unsafe { x86::pack_narrow(values, base, width, &mut out[start..]) },
        _ => 0,
    };
    if done < values.len() {
        pack_any(&values[done..], base, width, &mut out[start + packed_len(done, width)..]);
    }
    out.truncate(start + len);
}

multiversion! {
    fn pack_any(values: &[u64], base: u64, width: u32, out: &mut [u8]) {
        match width {
            ..=8 => pack_groups::<8>(values, base, width, out),
            9..=14 => pack_groups::<4>(values, base, width, out),
            15..=28 => pack_groups::<2>(values, base, width, out),
            _ => pack_groups::<1>(values, base, width, out),
        }
    }
}

/// Joins `N` values into a word for each store, which shortens the chain of dependent shifts.
#[inline(always)]
fn pack_groups<const N: usize>(values: &[u64], base: u64, width: u32, out: &mut [u8]) {
    let mask = mask(width);
    let mut bit = 0;
    let mut carry = 0u64;
    let mut put = |group: &[u64]| {
        let mut word = 0;
        for (lane, value) in group.iter().enumerate() {
            word |= (value.wrapping_sub(base) & mask) << (lane as u32 * width);
        }
        let word = carry | word << (bit % 8);
        out[bit / 8..bit / 8 + 8].copy_from_slice(&word.to_le_bytes());
        let end = bit + N * width as usize;
        carry = word.checked_shr((end / 8 - bit / 8) as u32 * 8).unwrap_or(0);
        bit = end;
    };
    let (groups, tail) = values.as_chunks::<N>();
    for group in groups {
        put(group);
    }
    if !tail.is_empty() {
        put(tail);
    }
}

/// Fills `out` with `base` plus each value of a packed stream, which must be long enough.
#[inline]
pub(crate) fn unpack(bytes: &[u8], width: u32, base: u64, out: &mut [u64]) {
    assert!(width == packable(width) && packed_len(out.len(), width) <= bytes.len());
    let done = match level() {
        // SAFETY: the processor has this level.
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 => unsafe { x86::unpack_avx512(bytes, width, base, out) },
        // SAFETY: the processor has this level.
        #[cfg(target_arch = "x86_64")]
        Level::Avx2 => unsafe { x86::unpack_avx2(bytes, width, base, out) },
        // SAFETY: the processor has this level.
        #[cfg(target_arch = "aarch64")]
        Level::Neon => unsafe { neon::unpack(bytes, width, base, out) },
        _ => 0,
    };
    for (index, value) in out.iter_mut().enumerate().skip(done) {
        *value = base.wrapping_add(extract(bytes, width, index));
    }
}

/// How eight values are drawn from four 16-byte loads, two from each.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
struct Pairs {
    /// Where each load begins.
    starts: [usize; 4],
    /// For each value, the bytes of its load that hold it.
    bytes: [u64; 8],
    /// For each value, the bits before it in those bytes.
    shifts: [u64; 8],
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
impl Pairs {
    #[inline(always)]
    fn new(width: usize) -> Self {
        let starts = std::array::from_fn(|pair| 2 * pair * width / 8);
        let first_byte = |lane: usize| (lane * width / 8 - starts[lane / 2]) as u64;
        Pairs {
            starts,
            bytes: std::array::from_fn(|lane| {
                first_byte(lane) * 0x0101_0101_0101_0101 + 0x0706_0504_0302_0100
            }),
            shifts: std::array::from_fn(|lane| (lane * width % 8) as u64),
        }
    }
}

/// Adds the next of the packed `highs`, shifted left, to each value whose bit is set in `flags`.
/// Bytes past the end of `highs` count as zeros.
#[inline]
pub(crate) fn add_flagged(flags: &[u8], highs: &[u8], high_width: u32, shift: u32, out: &mut [u64]) {
    assert!(high_width == packable(high_width));
    let (done, mut used) = match level() {
        // SAFETY: the processor has this level.
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 => unsafe { x86::add_flagged(flags, highs, high_width, shift, out) },
        // SAFETY: the processor has this level.
        #[cfg(target_arch = "x86_64")]
        Level::Avx2 if high_width <= 8 => unsafe {
            x86::add_flagged_avx2(flags, highs, high_width, shift, out)
        },
        _ => (0, 0),
    };
    for (block, values) in out[done..].chunks_mut(64).enumerate() {
        for lane in ones(word_at(flags, done / 8 + block * 8) & mask(values.len() as u32)) {
            values[lane] = values[lane].wrapping_add(extract(highs, high_width, used) << shift);
            used += 1;
        }
    }
}

/// Finds the values whose distance above `base` needs more than `width` bits. Sets a bit of `flags`
/// for each, lists their further bits in `highs`, and returns their number.
/// `flags` needs a bit for each value, and `highs` a lane for each and eight more.
pub(crate) fn split(values: &[u64], base: u64, width: u32, flags: &mut [u8], highs: &mut [u64]) -> usize {
    let (done, mut count) = match level() {
        // SAFETY: the processor has this level.
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 => unsafe { x86::split(values, base, width, flags, highs) },
        _ => (0, 0),
    };
    for (values, flags) in values[done..].chunks(8).zip(&mut flags[done / 8..]) {
        *flags = 0;
        for (lane, value) in values.iter().enumerate() {
            highs[count] = value.wrapping_sub(base) >> width;
            let is_high = highs[count] != 0;
            *flags |= u8::from(is_high) << lane;
            count += usize::from(is_high);
        }
    }
    count
}

/// Fills `out` from `runs`, moving to the next of them at each bit that is set in `flags`.
#[inline]
pub(crate) fn expand_runs(flags: &[u8], runs: &[u64], out: &mut [u64]) {
    let (done, mut run) = match level() {
        // SAFETY: the processor has this level.
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 => unsafe { x86::expand_runs(flags, runs, out) },
        _ => (0, 0),
    };
    for (values, flags) in out[done..].chunks_mut(8).zip(&flags[done / 8..]) {
        for (lane, value) in values.iter_mut().enumerate() {
            run += usize::from(flags >> lane & 1);
            *value = runs.get(run).copied().unwrap_or(0);
        }
    }
}

/// The positions of the bits that are set in `word`, ascending.
#[inline(always)]
pub(crate) fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        lane
    })
}

multiversion! {
    /// The number of bits that are set among the first `len` of `flags`.
    pub(crate) fn count_ones(flags: &[u8], len: usize) -> usize {
        let (whole, _) = flags[..len / 64 * 8].as_chunks::<8>();
        let mut count = (word_at(flags, len / 64 * 8) & mask(len as u32 % 64)).count_ones();
        for word in whole {
            count += u64::from_le_bytes(*word).count_ones();
        }
        count as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::for_each_level;

    fn seeded(seed: usize, len: usize) -> Vec<u64> {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        (0..len).map(|_| random.u64(..)).collect()
    }

    #[test]
    fn every_level_unpacks_what_was_packed_at_every_width_and_tail_length() {
        for width in (0..=WIDEST_PARTIAL).chain([64]) {
            for len in (0..=70).chain([1023, 1024]) {
                let base = u64::MAX - 5;
                let values: Vec<_> =
                    seeded(len, len).iter().map(|v| base.wrapping_add(v & mask(width))).collect();
                let bit = |at: usize| {
                    values
                        .get(at / width as usize)
                        .map_or(0, |v| v.wrapping_sub(base) >> (at % width as usize) & 1)
                };
                let byte = |at: usize| (0..8).map(|low| bit(8 * at + low) << low).sum::<u64>() as u8;
                let expected: Vec<_> = (0..packed_len(len, width)).map(byte).collect();
                for_each_level(|level| {
                    let mut bytes = Vec::new();
                    pack(&values, base, width, &mut bytes);
                    assert_eq!(bytes, expected, "{level:?}, width {width}, length {len}");
                    let mut out = vec![1; len];
                    unpack(&bytes, width, base, &mut out);
                    assert_eq!(out, values, "{level:?}, width {width}, length {len}");
                });
            }
        }
    }

    #[test]
    fn every_level_splits_off_high_bits_and_adds_them_back() {
        for high_width in (1..=WIDEST_PARTIAL).chain([64]) {
            for len in (0..=40).chain([200]) {
                let lows = |value: &u64| value & 7;
                let value = |v: &u64| if v >> 62 == 0 { v & mask(64.min(high_width + 3)) } else { lows(v) };
                let values: Vec<_> = seeded(len, len).iter().map(value).collect();
                let expected: Vec<_> =
                    values.iter().map(|value| value >> 3).filter(|&high| high != 0).collect();
                for_each_level(|level| {
                    let mut flags = vec![9; len.div_ceil(8)];
                    let mut highs = vec![9; len + 8];
                    let mut packed = Vec::new();
                    let count = split(&values, 0, 3, &mut flags, &mut highs);
                    assert_eq!((&highs[..count], count_ones(&flags, len)), (&expected[..], count));
                    pack(&expected, 0, high_width, &mut packed);
                    let mut out: Vec<_> = values.iter().map(lows).collect();
                    add_flagged(&flags, &packed, high_width, 3, &mut out);
                    assert_eq!(out, values, "{level:?}, width {high_width}, length {len}");
                });
            }
        }
    }

    #[test]
    fn every_level_expands_runs_as_a_plain_loop_does() {
        for len in 0..=200 {
            let flags: Vec<u8> = seeded(len, len.div_ceil(8)).iter().map(|&v| v as u8).collect();
            let rank = |end: usize| (0..end).filter(|&i| flags[i / 8] >> (i % 8) & 1 == 1).count();
            let runs = seeded(len + 1, rank(len) + 1);
            let expected: Vec<_> = (0..len).map(|i| runs[rank(i + 1)]).collect();
            for_each_level(|level| {
                let mut out = vec![7; len];
                expand_runs(&flags, &runs, &mut out);
                assert_eq!(out, expected, "{level:?}, length {len}");
            });
        }
    }
}
