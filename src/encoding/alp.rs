//! Adaptive lossless floats (ALP): floats that are short decimals are stored as their digits.
//!
//! The few that are not, such as NaN and -0.0, are listed once for the page and stored as the
//! integers past the greatest of the others. So a block knows nothing of floats.
//!
//! Afroozeh, Kuffó and Boncz, "ALP: Adaptive Lossless floating-Point Compression", SIGMOD 2024.

use hashbrown::HashMap;

use super::BLOCK;
use super::cursor::{Cursor, Put};
use super::numbers::{for_width, load, low_word, store};
use crate::base::Result;
use crate::kernel::multiversion;
use crate::kernel::packing::width_of;
use crate::kernel::survey::spread;

const MOST_EXCEPTIONS: usize = 1 << 15;
const GREATEST_EXPONENT: usize = 18;
/// Adding this leaves a small float's nearest integer in the low bits, on any instruction set.
const ROUNDER: f64 = (3u64 << 51) as f64;
/// Stands for a float that has no digits until it is listed.
const UNLISTED: u64 = 1 << 63;

/// A page's floats, each `digits / 10^exponent` or an exception.
#[derive(Debug)]
pub(crate) struct Alp {
    exponent: usize,
    /// The integer that stands for the first exception.
    first_exception: i64,
    /// The bits of each exception.
    exceptions: Vec<u64>,
}

fn power_of_ten(exponent: usize) -> f64 {
    10u64.pow(exponent as u32) as f64
}

/// The bits of the float of `N` bytes that `digits` stand for. `SCALED` spares whole numbers a division.
#[inline(always)]
fn to_float<const N: usize, const SCALED: bool>(digits: u64, scale: f64) -> u64 {
    let whole = f64::from_bits(digits.wrapping_add(ROUNDER.to_bits())) - ROUNDER;
    let value = if SCALED { whole / scale } else { whole };
    if N == 4 { (value as f32).to_bits().into() } else { value.to_bits() }
}

#[inline(always)]
fn to_digits<const N: usize, const SCALED: bool>(bits: u64, scale: f64) -> u64 {
    let scaled = scale * if N == 4 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
    let digits = (scaled + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits());
    let is_exact = (scaled.abs() < (1u64 << 50) as f64) & (to_float::<N, SCALED>(digits, scale) == bits);
    if is_exact { digits } else { UNLISTED }
}

multiversion! {
    fn find_digits(data: &[u8], width: usize, scale: f64, out: &mut [u64]) {
        for_width!(width, N => match scale == 1.0 {
            true => load::<N>(data, out, |bits| to_digits::<N, false>(bits, scale)),
            false => load::<N>(data, out, |bits| to_digits::<N, true>(bits, scale)),
        }, 4; 8);
    }

    fn find_floats(integers: &[u64], scale: f64, width: usize, out: &mut [u8]) {
        for_width!(width, N => match scale == 1.0 {
            true => store::<N>(integers, out, |digits| to_float::<N, false>(digits, scale)),
            false => store::<N>(integers, out, |digits| to_float::<N, true>(digits, scale)),
        }, 4; 8);
    }
}

/// The exponent under which a sample of the floats is smallest, if that beats their own bits.
fn choose_exponent(data: &[u8], width: usize) -> Option<usize> {
    const SAMPLE: usize = 128;
    let step = (data.len() / width).div_ceil(SAMPLE) | 1;
    let sample = Vec::from_iter(data.chunks_exact(width).step_by(step)).concat();
    let digits = &mut [0; SAMPLE][..sample.len() / width];
    // A float's own bits pack too, and need neither a division nor exceptions.
    let mut best = None;
    let mut to_beat = digits.len() * (8 * width - 10);
    for exponent in 0..=GREATEST_EXPONENT {
        find_digits(&sample, width, power_of_ten(exponent), digits);
        let exact = digits.iter().filter(|&&digits| digits != UNLISTED);
        let exceptions = digits.len() - exact.clone().count();
        let magnitudes: u32 = exact.map(|&digits| 1 + width_of((digits as i64).unsigned_abs())).sum();
        // An exception costs memory in every reader as well as its bits.
        let bits = magnitudes as usize + exceptions * 24 * width;
        if bits < to_beat {
            best = Some(exponent);
            to_beat = bits;
        }
        if exceptions == 0 {
            break;
        }
    }
    best
}

impl Alp {
    /// Sets `out` to the integers for the floats in `data`, unless too many are no short decimals.
    pub fn choose(data: &[u8], width: usize, out: &mut [u64]) -> Option<Self> {
        let exponent = if width >= 4 { choose_exponent(data, width)? } else { None? };
        let mut least = i64::MAX;
        let mut greatest = i64::MIN;
        // A block at a time, so that its bounds are found while it is in the cache.
        for (data, out) in data.chunks(BLOCK * width).zip(out.chunks_mut(BLOCK)) {
            find_digits(data, width, power_of_ten(exponent), out);
            let (base, range) = spread(out);
            least = least.min(base as i64);
            greatest = greatest.max(base.wrapping_add(range) as i64);
        }
        let first_exception = if greatest == UNLISTED as i64 { 0 } else { greatest + 1 };
        let mut alp = Alp { exponent, first_exception, exceptions: Vec::new() };
        if least == UNLISTED as i64 {
            alp.list_exceptions(data, width, out)?;
        }
        Some(alp)
    }

    fn list_exceptions(&mut self, data: &[u8], width: usize, out: &mut [u64]) -> Option<()> {
        let mut numbers = HashMap::new();
        for (slot, integer) in out.iter_mut().enumerate().filter(|(_, integer)| **integer == UNLISTED) {
            let bits = for_width!(width, N => low_word(&data.as_chunks::<N>().0[slot]), 4; 8);
            let number = numbers.entry(bits).or_insert_with(|| {
                self.exceptions.push(bits);
                self.exceptions.len() - 1
            });
            *integer = (self.first_exception + *number as i64) as u64;
            if self.exceptions.len() > MOST_EXCEPTIONS {
                return None;
            }
        }
        Some(())
    }

    /// Fills `out` with the float of `width` bytes that each integer stands for.
    pub fn apply(&self, integers: &[u64], width: usize, out: &mut [u8]) {
        find_floats(integers, power_of_ten(self.exponent), width, out);
        if self.exceptions.is_empty() {
            return;
        }
        for (integers, out) in integers.chunks(64).zip(out.chunks_mut(64 * width)) {
            let (least, range) = spread(integers);
            if (least.wrapping_add(range) as i64) < self.first_exception {
                continue;
            }
            for (integer, out) in integers.iter().zip(out.chunks_exact_mut(width)) {
                if let Some(bits) =
                    self.exceptions.get(integer.wrapping_sub(self.first_exception as u64) as usize)
                {
                    out.copy_from_slice(&bits.to_le_bytes()[..width]);
                }
            }
        }
    }

    /// The integers that can be digits, and not exceptions.
    pub fn digits(&self) -> std::ops::Range<i64> {
        const LIMIT: i64 = (1 << 50) + 1;
        -LIMIT..self.first_exception.clamp(-LIMIT, LIMIT)
    }

    /// The bits of the float of `width` bytes that `digits` stand for.
    pub fn bits_of(&self, digits: i64, width: usize) -> u64 {
        for_width!(width, N => to_float::<N, true>(digits as u64, power_of_ten(self.exponent)), 4; 8)
    }

    /// The integer that stands for the first exception, and the bits of each.
    pub fn exceptions(&self) -> (i64, &[u64]) {
        (self.first_exception, &self.exceptions)
    }

    /// The memory that the exceptions hold.
    pub fn memory(&self) -> usize {
        size_of_val(&self.exceptions[..])
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.put_count(self.exponent);
        out.put_signed(self.first_exception as u64);
        out.put_count(self.exceptions.len());
        out.extend(self.exceptions.iter().flat_map(|bits| bits.to_le_bytes()));
    }

    pub fn read(cursor: &mut Cursor) -> Result<Self> {
        let exponent = cursor.count(GREATEST_EXPONENT)?;
        let first_exception = cursor.signed()? as i64;
        let count = cursor.count(MOST_EXCEPTIONS)?;
        let exceptions = cursor.take(8 * count)?.as_chunks::<8>().0.iter().map(low_word).collect();
        Ok(Alp { exponent, first_exception, exceptions })
    }
}
