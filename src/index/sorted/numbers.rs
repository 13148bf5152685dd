//! A list of integers that is read in place: number `i` is `base + i * step` plus a few stored bytes.
//!
//! The step makes evenly spaced numbers, such as the ranks of unique keys, take no bytes at all.

use super::damaged;
use crate::base::Result;
use crate::kernel::multiversion;

/// Follows the last number, so that any can be loaded as a whole word.
const PADDING: usize = 8;

multiversion! {
    /// The step, and the least and greatest value once it is taken out.
    fn fit(values: &[u64]) -> (u64, u64, u64) {
        let Some((&first, rest)) = values.split_first() else { return (0, 0, 0) };
        let mut step = if rest.is_empty() { 0 } else { u64::MAX };
        for (before, value) in values.iter().zip(rest) {
            step = step.min(value.saturating_sub(*before));
        }
        let mut least = first;
        let mut greatest = first;
        for (at, value) in values.iter().enumerate() {
            let levelled = value - at as u64 * step;
            least = least.min(levelled);
            greatest = greatest.max(levelled);
        }
        (step, least, greatest)
    }
}

/// Appends `values`, in at least `least_width` bytes each.
pub(super) fn write_numbers(values: &[u64], least_width: usize, out: &mut Vec<u8>) {
    let (step, base, greatest) = fit(values);
    let bits = 64 - (greatest - base).leading_zeros();
    let width = (bits.div_ceil(8) as usize).max(least_width);
    out.extend((values.len() as u32).to_le_bytes());
    out.push(width as u8);
    out.extend(base.to_le_bytes());
    out.extend(step.to_le_bytes());
    let start = out.len();
    out.resize(start + values.len() * width + PADDING, 0);
    if width > 0 {
        let stored = &mut out[start..];
        for (at, value) in values.iter().enumerate() {
            stored[at * width..][..8].copy_from_slice(&(value - at as u64 * step - base).to_le_bytes());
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
            let len = u32::from_le_bytes(*len) as usize;
            let width = usize::from(width);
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
