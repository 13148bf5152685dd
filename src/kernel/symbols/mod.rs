//! Symbols, which are short runs of bytes that codes stand for: finding them in text, and writing them out.

mod expand;
mod matching;

pub(crate) use self::expand::{PackedCodes, SLACK, expand};
pub(crate) use self::matching::{BLOCK, BUCKETS, LANES, LONG_WAYS, MatchBlock, SHORT_WAYS, SymbolBuckets};

/// The longest symbol.
pub(crate) const MAX_LEN: usize = 15;
pub(crate) const MAX_CODES: usize = 1 << 13;

/// Up to [`MAX_LEN`] bytes, then zeros, then the length: one load has all that a decoder needs.
/// Unsafe code relies on that limit.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(align(16))]
pub(crate) struct Symbol([u8; 16]);

impl Symbol {
    /// The first `len` little-endian bytes of `bytes`, or as many as fit.
    pub fn new(bytes: u128, len: usize) -> Self {
        let len = len.min(MAX_LEN);
        Symbol((bytes & ((1 << (8 * len)) - 1) | (len as u128) << (8 * MAX_LEN)).to_le_bytes())
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        usize::from(self.0[MAX_LEN])
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0[..self.len()]
    }

    /// Its bytes, as a little-endian number.
    fn number(&self) -> u128 {
        u128::from_le_bytes(self.0) & (u128::MAX >> 8)
    }

    /// This symbol and then as much of the next as fits.
    pub fn join(&self, next: &Symbol) -> Symbol {
        Symbol::new(self.number() | next.number() << (8 * self.len()), self.len() + next.len())
    }
}
