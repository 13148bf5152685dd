//! Maps fixed-width numbers to the 64-bit integers that blocks hold, and back.

use super::alp::Alp;
use super::cursor::{Cursor, Put, malformed};
use super::values::ValueKind;
use crate::base::Result;
use crate::kernel::multiversion;
use crate::kernel::packing::mask;

/// How a page's integers stand for its numbers.
#[derive(Debug)]
pub(crate) enum Mapping {
    /// The number is `origin + integer * factor`, cut or sign-extended to its width.
    Scaled {
        origin: u64,
        factor: u64,
    },
    Alp(Alp),
    /// A float's own bits less `dropped` trailing zeros, turned so that neighbours share their high bits.
    FloatBits {
        dropped: u32,
    },
}

/// Runs `$body` with `$n` a constant for the width, which is 1, 2, 4 or 8.
macro_rules! for_width {
    ($width:expr, $n:ident => $body:expr) => {
        for_width!($width, $n => $body, 1 2 4; 8)
    };
    ($width:expr, $n:ident => $body:expr, $($listed:literal)*; $other:literal) => {
        match $width {
            $($listed => {
                const $n: usize = $listed;
                $body
            })*
            _ => {
                const $n: usize = $other;
                $body
            }
        }
    };
}
pub(super) use for_width;

/// The low 64 bits of a little-endian number, zero-extended.
#[inline(always)]
pub(super) fn low_word<const N: usize>(bytes: &[u8; N]) -> u64 {
    let mut word = [0; 8];
    word[..N.min(8)].copy_from_slice(&bytes[..N.min(8)]);
    u64::from_le_bytes(word)
}

/// Sets each of `out` from the bits of a number of `N` bytes.
#[inline(always)]
pub(super) fn load<const N: usize>(data: &[u8], out: &mut [u64], convert: impl Fn(u64) -> u64) {
    for (integer, bytes) in out.iter_mut().zip(data.as_chunks::<N>().0) {
        *integer = convert(low_word(bytes));
    }
}

/// Fills `out` with numbers of `N` bytes, at most 8.
#[inline(always)]
pub(super) fn store<const N: usize>(integers: &[u64], out: &mut [u8], convert: impl Fn(u64) -> u64) {
    for (bytes, &integer) in out.as_chunks_mut::<N>().0.iter_mut().zip(integers) {
        bytes.copy_from_slice(&convert(integer).to_le_bytes()[..N]);
    }
}

/// Fills `out` with numbers of `WORDS` 64-bit words, sign-extended.
#[inline(always)]
fn store_wide<const WORDS: usize>(integers: &[u64], out: &mut [u8], convert: impl Fn(u64) -> u64) {
    for (words, &integer) in out.as_chunks_mut::<8>().0.as_chunks_mut::<WORDS>().0.iter_mut().zip(integers) {
        let low = convert(integer);
        *words = [(low as i64 >> 63).to_le_bytes(); WORDS];
        words[0] = low.to_le_bytes();
    }
}

#[inline(always)]
fn store_integers(integers: &[u64], width: usize, out: &mut [u8], convert: impl Fn(u64) -> u64) {
    match width {
        16 => store_wide::<2>(integers, out, convert),
        32 => store_wide::<4>(integers, out, convert),
        _ => for_width!(width, N => store::<N>(integers, out, convert)),
    }
}

multiversion! {
    fn unscale(integers: &[u64], origin: u64, factor: u64, width: usize, out: &mut [u8]) {
        if (origin, factor) == (0, 1) {
            store_integers(integers, width, out, |integer| integer);
        } else {
            store_integers(integers, width, out, |integer| integer.wrapping_mul(factor).wrapping_add(origin));
        }
    }

    /// Sets `out` to the numbers in `data`, and returns whether 64 bits hold them all.
    fn widen(data: &[u8], width: usize, is_signed: bool, out: &mut [u64]) -> bool {
        if width <= 8 {
            let unused = if is_signed { 64 - 8 * width as u32 } else { 0 };
            for_width!(width, N => load::<N>(data, out, |bits| ((bits << unused) as i64 >> unused) as u64));
            return true;
        }
        let mut lost = 0;
        for_width!(width / 8, WORDS => {
            for (integer, words) in out.iter_mut().zip(data.as_chunks::<8>().0.as_chunks::<WORDS>().0) {
                *integer = low_word(&words[0]);
                for word in &words[1..] {
                    lost |= low_word(word) ^ (*integer as i64 >> 63) as u64;
                }
            }
        }, 2; 4);
        lost == 0
    }

    /// Divides out `factor`, and returns whether that was exact. If not, `integers` are spoilt.
    fn divide(integers: &mut [u64], origin: u64, factor: u64) -> bool {
        // An odd number has an inverse modulo 2^64, whose bits each of Newton's steps doubles.
        let twos = factor.trailing_zeros();
        let limit = i64::MAX as u64 / factor;
        let odd = factor >> twos;
        let inverse = (0..5).fold(odd, |inverse, _| inverse.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(inverse))));
        let mut is_exact = true;
        for integer in integers {
            let distance = integer.wrapping_sub(origin);
            *integer = ((distance as i64 >> twos) as u64).wrapping_mul(inverse);
            is_exact &= (distance & mask(twos) == 0) & ((*integer as i64).unsigned_abs() <= limit);
        }
        is_exact
    }

    /// Sets `out` to the turned bits of floats, and returns the trailing zeros that were dropped.
    fn turn_floats(data: &[u8], width: usize, out: &mut [u64]) -> u32 {
        let sign = 8 * width as u32 - 1;
        let mut union = 0;
        for_width!(width, N => data.as_chunks::<N>().0.iter().for_each(|bytes| union |= low_word(bytes)), 2 4; 8);
        let dropped = union.trailing_zeros().min(sign);
        // Subtracting makes zeros and tiny floats the high outliers, which is the side that patches serve.
        let turn = |bits: u64| (1u64 << (sign - dropped)).wrapping_sub((bits & mask(sign)) >> dropped << 1 | bits >> sign);
        for_width!(width, N => load::<N>(data, out, turn), 2 4; 8);
        dropped
    }

    fn restore_floats(integers: &[u64], dropped: u32, width: usize, out: &mut [u8]) {
        let sign = 8 * width as u32 - 1;
        let restore = |integer| {
            let turned = (1u64 << (sign - dropped)).wrapping_sub(integer);
            turned >> 1 << dropped | turned << sign
        };
        for_width!(width, N => store::<N>(integers, out, restore), 2 4; 8);
    }
}

/// The greatest factor of the distances between a sample of `integers`.
fn sampled_factor(integers: &[u64]) -> u64 {
    let mut factor = 0;
    for integer in integers.iter().step_by((integers.len() / 256) | 1) {
        let mut other = (integer.wrapping_sub(integers[0]) as i64).unsigned_abs();
        while other != 0 {
            (factor, other) = (other, factor % other);
        }
        if factor == 1 {
            break;
        }
    }
    factor
}

impl Mapping {
    pub const IDENTITY: Self = Mapping::Scaled { origin: 0, factor: 1 };

    /// Whether values of this width and kind can be numbers.
    pub fn suits(width: usize, kind: ValueKind) -> bool {
        kind != ValueKind::Opaque || matches!(width, 1 | 2 | 4 | 8)
    }

    /// Chooses a mapping for the numbers in `data` and sets `out` to their integers, on which it
    /// calls `fill_nulls`. `None` when some number is too wide.
    pub fn choose(
        data: &[u8],
        width: usize,
        kind: ValueKind,
        out: &mut [u64],
        fill_nulls: impl Fn(&mut [u64]),
    ) -> Option<Self> {
        if kind == ValueKind::Float {
            let alp = Alp::choose(data, width, out).map(Mapping::Alp);
            let mapping =
                alp.unwrap_or_else(|| Mapping::FloatBits { dropped: turn_floats(data, width, out) });
            fill_nulls(out);
            return Some(mapping);
        }
        let load =
            |out: &mut [u64]| widen(data, width, kind == ValueKind::Signed, out).then(|| fill_nulls(out));
        load(out)?;
        let factor = if out.len() >= 32 { sampled_factor(out) } else { 1 };
        if factor > 1 {
            let origin = (out[0] as i64).rem_euclid(factor as i64) as u64;
            if divide(out, origin, factor) {
                return Some(Mapping::Scaled { origin, factor });
            }
            load(out)?;
        }
        Some(Mapping::IDENTITY)
    }

    /// Fills `out` with the number of `width` bytes that each integer stands for.
    #[inline]
    pub fn apply(&self, integers: &[u64], width: usize, out: &mut [u8]) {
        match *self {
            Mapping::Scaled { origin, factor } => unscale(integers, origin, factor, width, out),
            Mapping::Alp(ref alp) => alp.apply(integers, width, out),
            Mapping::FloatBits { dropped } => restore_floats(integers, dropped, width, out),
        }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        match *self {
            Mapping::Scaled { origin: 0, factor: 1 } => out.push(0),
            Mapping::Scaled { origin, factor } => {
                out.push(1);
                out.put_varint(origin);
                out.put_varint(factor);
            }
            Mapping::Alp(ref alp) => {
                out.push(2);
                alp.write(out);
            }
            Mapping::FloatBits { dropped } => out.extend([3, dropped as u8]),
        }
    }

    pub fn read(cursor: &mut Cursor, width: usize, kind: ValueKind) -> Result<Self> {
        Ok(match cursor.byte()? {
            0 if Self::suits(width, kind) => Mapping::IDENTITY,
            1 if Self::suits(width, kind) => {
                Mapping::Scaled { origin: cursor.varint()?, factor: cursor.varint()? }
            }
            2 if kind == ValueKind::Float && width >= 4 => Mapping::Alp(Alp::read(cursor)?),
            3 if kind == ValueKind::Float => {
                Mapping::FloatBits { dropped: cursor.count(8 * width - 1)? as u32 }
            }
            _ => return Err(malformed("mapping of numbers")),
        })
    }
}
