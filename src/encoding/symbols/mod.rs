//! Compresses strings into fixed-width codes of a trained table of symbols, so that each string decodes alone.
//!
//! Codes 0 to 255 stand for single bytes, so any input can be encoded and no code is an escape. The
//! table grows with the data: 9 bits for a few kilobytes of short strings, 13 for megabytes of prose.

mod encode;
mod matcher;
mod table;
mod train;

pub(crate) use encode::{Codes, SymbolEncoder};
pub(crate) use table::{SLACK, SymbolTable};

use crate::kernel::symbols::{MAX_CODES, MAX_LEN};

/// The codes that stand for single bytes.
const SINGLES: usize = 256;
const MIN_BITS: usize = 9;
const MAX_BITS: usize = MAX_CODES.ilog2() as usize;

/// Up to [`MAX_LEN`] bytes, then zeros, then the length: one load has all that a decoder needs.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(align(16))]
struct Symbol([u8; 16]);

impl Symbol {
    /// The first `len` little-endian bytes of `bytes`.
    fn new(bytes: u128, len: usize) -> Self {
        Symbol((bytes & ((1 << (8 * len)) - 1) | (len as u128) << (8 * MAX_LEN)).to_le_bytes())
    }

    fn singles() -> impl Iterator<Item = Symbol> {
        (0..SINGLES).map(|byte| Symbol::new(byte as u128, 1))
    }

    #[inline(always)]
    fn len(&self) -> usize {
        usize::from(self.0[MAX_LEN])
    }

    fn bytes(&self) -> &[u8] {
        &self.0[..self.len()]
    }

    fn number(&self) -> u128 {
        u128::from_le_bytes(self.0) & (u128::MAX >> 8)
    }

    /// This symbol and then as much of the next as fits.
    fn join(&self, next: &Symbol) -> Symbol {
        Symbol::new(self.number() | next.number() << (8 * self.len()), MAX_LEN.min(self.len() + next.len()))
    }
}

/// The width of the codes of a table of so many symbols, the singles included.
fn code_bits(symbols: usize) -> usize {
    MIN_BITS.max(symbols.next_power_of_two().ilog2() as usize)
}

/// How many of the ascending `items` are `below`. Takes time by the logarithm of the answer, not of the length.
#[inline]
fn count_leading<T>(items: &[T], below: impl Fn(&T) -> bool) -> usize {
    let mut end = 16;
    while items.get(end).is_some_and(&below) {
        end *= 4;
    }
    items[..end.min(items.len())].partition_point(below)
}

#[cfg(test)]
mod tests;
