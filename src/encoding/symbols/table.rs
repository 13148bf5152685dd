//! Loads a table of symbols, and turns codes back into strings.

use std::ops::Range;

use arrow_array::OffsetSizeTrait;

use super::{MAX_BITS, MAX_LEN, SINGLES, Symbol, code_bits};
use crate::base::{Error, Result};

/// How far past the end of its result a decoder may write.
pub(crate) const SLACK: usize = 64;

/// The codes decoded between looks at the strings' bounds.
const STRETCH: usize = 512;

/// A lone string of this many codes is decoded sooner than a stretch is set up.
const FEW: usize = 24;

/// A table loaded for decoding. Owns its memory.
pub(crate) struct SymbolTable {
    /// One for every code of this width; those that the table does not define are empty.
    symbols: Vec<Symbol>,
}

impl SymbolTable {
    /// Reads exactly what [`super::SymbolEncoder::write_table`] wrote.
    pub fn load(bytes: &[u8]) -> Result<Self> {
        Self::parse(bytes).ok_or_else(|| Error::corrupt("a symbol table is malformed"))
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (counts, mut rest) = bytes.split_at_checked(2 * (MAX_LEN - 1))?;
        let counts = counts.as_chunks().0.iter().map(|count| usize::from(u16::from_le_bytes(*count)));
        let codes =
            1 << Some(code_bits(SINGLES + counts.clone().sum::<usize>())).filter(|&bits| bits <= MAX_BITS)?;
        let mut symbols = Vec::with_capacity(codes);
        symbols.extend(Symbol::singles());
        for (len, count) in (2..).zip(counts) {
            let after = rest.get(len * count..)?;
            symbols.extend(
                (0..count).map(|at| Symbol::new(u128::from_le_bytes(padded(&rest[at * len..])), len)),
            );
            rest = after;
        }
        symbols.resize(codes, Symbol::default());
        rest.is_empty().then_some(SymbolTable { symbols })
    }

    /// The memory that the table holds.
    pub fn memory(&self) -> usize {
        size_of_val(&self.symbols[..])
    }

    /// The width of a code.
    pub fn code_bits(&self) -> usize {
        self.symbols.len().trailing_zeros() as usize
    }

    /// Room that is enough to decode any `codes` codes, [`SLACK`] included.
    pub fn decoded_bound(&self, codes: usize) -> usize {
        codes * MAX_LEN + SLACK
    }

    /// Decodes a few codes into the start of `out`, and returns their length.
    #[inline]
    fn decode_few(&self, packed: &[u8], codes: Range<usize>, out: &mut [u8]) -> Result<usize> {
        let (bits, mask) = (self.code_bits(), self.symbols.len() - 1);
        let mut at = 0;
        for code in codes {
            let symbol = &self.symbols[word_at(packed, code * bits) as usize & mask];
            out.get_mut(at..at + symbol.0.len()).ok_or_else(too_long)?.copy_from_slice(&symbol.0);
            at += symbol.len();
        }
        Ok(at)
    }

    /// Decodes neighbouring strings, string `i` being the codes numbered `bounds[i]..bounds[i + 1]` of a
    /// packed run, into `out[at..]`. Sets `ends[i]` to where string `i` ends in `out`, and returns the last end.
    /// `out` needs room for [`SLACK`] more; less is reported as damage. Bounds that do not ascend give
    /// ends that mean nothing.
    #[inline]
    pub fn decode_run<O: OffsetSizeTrait>(
        &self,
        packed: &[u8],
        bounds: &[u32],
        out: &mut [u8],
        at: usize,
        ends: &mut [O],
    ) -> Result<usize> {
        let [first, .., last] = *bounds else { return Ok(at) };
        let codes = first as usize..last as usize;
        if first > last || codes.end * self.code_bits() > packed.len() * 8 {
            return Err(Error::corrupt("a string's codes lie outside its chunk"));
        }
        let end = match ends {
            [only] if codes.len() <= FEW => {
                let end = at + self.decode_few(packed, codes, out.get_mut(at..).ok_or_else(too_long)?)?;
                *only = O::usize_as(end);
                end
            }
            _ => self.decode_many(packed, codes, &bounds[1..], out, at, ends)?,
        };
        if end > O::MAX_OFFSET { Err(too_long()) } else { Ok(end) }
    }

    /// `bounds` say after which of the `codes` each string ends.
    fn decode_many<O: OffsetSizeTrait>(
        &self,
        packed: &[u8],
        codes: Range<usize>,
        mut bounds: &[u32],
        out: &mut [u8],
        mut at: usize,
        mut ends: &mut [O],
    ) -> Result<usize> {
        let (mut from, last) = (codes.start, codes.end);
        let mut starts = [0; STRETCH];
        while !bounds.is_empty() {
            let count = (last - from).min(STRETCH - 4);
            let room = out.get_mut(at..).ok_or_else(too_long)?;
            expand(&self.symbols, packed, from, count, room, &mut starts).ok_or_else(too_long)?;
            let ending = if from + count == last { bounds.len() } else { count_to(bounds, from + count) };
            let (here, later) = std::mem::take(&mut ends).split_at_mut(ending);
            for (end, &bound) in here.iter_mut().zip(bounds) {
                *end = O::usize_as(at + usize::from(starts[(bound as usize).wrapping_sub(from) % STRETCH]));
            }
            (bounds, ends) = (&bounds[ending..], later);
            from += count;
            at += usize::from(starts[count]);
        }
        Ok(at)
    }
}

#[cold]
fn too_long() -> Error {
    Error::corrupt("strings are longer than their page says")
}

/// How many of the ascending `bounds` are at most `limit`.
fn count_to(bounds: &[u32], limit: usize) -> usize {
    bounds.partition_point(|&bound| bound as usize <= limit)
}

/// The first `N` bytes, with zeros for those that are missing.
#[inline(always)]
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    #[cold]
    #[inline(never)]
    fn short<const N: usize>(bytes: &[u8]) -> [u8; N] {
        std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
    }
    bytes.first_chunk().copied().unwrap_or_else(|| short(bytes))
}

/// At least 57 bits, from bit number `bit` on.
#[inline(always)]
fn word_at(packed: &[u8], bit: usize) -> u64 {
    u64::from_le_bytes(padded(&packed[bit / 8..])) >> (bit % 8)
}

/// Writes out `count` codes from number `first`, and notes where each starts, and where the next would.
/// Works in fours, so it may write up to three symbols more. `None` if `out` has no room.
fn expand(
    symbols: &[Symbol],
    packed: &[u8],
    first: usize,
    count: usize,
    out: &mut [u8],
    starts: &mut [u16; STRETCH],
) -> Option<()> {
    let (bits, mask) = (symbols.len().trailing_zeros() as usize, symbols.len().checked_sub(1)?);
    let groups = count.div_ceil(4);
    let (mut at, mut bit) = (0, first * bits);
    for starts in &mut starts.as_chunks_mut::<4>().0[..groups] {
        let mut word = word_at(packed, bit);
        let window: &mut [u8; SLACK] = out.get_mut(at..)?.first_chunk_mut()?;
        let mut filled = 0;
        for start in starts {
            let symbol = &symbols[word as usize & mask];
            *start = (at + filled) as u16;
            window[filled..filled + symbol.0.len()].copy_from_slice(&symbol.0);
            filled += symbol.len() & MAX_LEN;
            word >>= bits;
        }
        at += filled;
        bit += 4 * bits;
    }
    starts[4 * groups] = at as u16;
    Some(())
}
