//! A list of integers that is read in place: number `i` is `base + i * step` plus a few stored bytes.
//!
//! The step makes evenly spaced numbers, such as the ranks of unique keys, take no bytes at all.

use super::damaged;
use crate::base::Result;

/// Follows the last number, so that any can be loaded as a whole word.
const PADDING: usize = 8;

/// Appends `values`, in at least `least_width` bytes each.
pub(super) fn write_numbers(values: &[u64], least_width: usize, out: &mut Vec<u8>) {
    let step = values.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).min().unwrap_or(0);
    let levelled = || values.iter().enumerate().map(|(at, value)| value - at as u64 * step);
    let base = levelled().min().unwrap_or(0);
    let bits = 64 - levelled().fold(0, |bits, value| bits | (value - base)).leading_zeros();
    let width = (bits.div_ceil(8) as usize).max(least_width);
    out.extend((values.len() as u32).to_le_bytes());
    out.push(width as u8);
    out.extend(base.to_le_bytes());
    out.extend(step.to_le_bytes());
    let start = out.len();
    out.resize(start + values.len() * width + PADDING, 0);
    if width > 0 {
        for (at, value) in levelled().enumerate() {
            out[start + at * width..][..8].copy_from_slice(&(value - base).to_le_bytes());
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Numbers<'a> {
    len: usize,
    width: usize,
    mask: u64,
    base: u64,
    step: u64,
    stored: &'a [u8],
}

impl<'a> Numbers<'a> {
    /// Reads a list from the front of `bytes`, and moves past it.
    pub(super) fn read(bytes: &mut &'a [u8]) -> Result<Self> {
        let mut read = || {
            let (len, rest) = bytes.split_first_chunk()?;
            let (&width, rest) = rest.split_first()?;
            let (base, rest) = rest.split_first_chunk()?;
            let (step, rest) = rest.split_first_chunk()?;
            let (len, width) = (u32::from_le_bytes(*len) as usize, usize::from(width));
            let mask = u64::MAX.checked_shr(64u32.checked_sub(8 * width as u32)?).unwrap_or(0);
            let stored;
            (stored, *bytes) = rest.split_at_checked(len * width + PADDING)?;
            Some(Self {
                len,
                width,
                mask,
                base: u64::from_le_bytes(*base),
                step: u64::from_le_bytes(*step),
                stored,
            })
        };
        read().ok_or_else(damaged)
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// `at` must be below the length.
    #[inline]
    pub(super) fn get(&self, at: usize) -> u64 {
        let word: u64 = bytemuck::pod_read_unaligned(&self.stored[at * self.width..][..8]);
        self.base.wrapping_add(self.step.wrapping_mul(at as u64)).wrapping_add(word & self.mask)
    }
}
