//! Loads a table of symbols, and turns codes back into strings.

use arrow_array::OffsetSizeTrait;

use super::{MAX_BITS, MAX_LEN, SINGLES, SLACK, Symbol, code_bits, singles};
use crate::base::{Error, Result};
use crate::kernel::arrays::prefix;
use crate::kernel::symbols::{PackedCodes, expand};

/// More than the codes that are decoded between looks at the strings' bounds.
const STRETCH: usize = 2048;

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
        symbols.extend(singles());
        for (len, count) in (2..).zip(counts) {
            let after = rest.get(len * count..)?;
            symbols.extend((0..count).map(|at| Symbol::new(prefix(rest, at * len..(at + 1) * len), len)));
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

    /// Decodes neighbouring strings, string `i` being the codes numbered `bounds[i]..bounds[i + 1]` of a
    /// packed run, into `out[at..]`. Sets `ends[i]` to where string `i` ends in `out`, and returns the last end.
    /// `out` needs room for [`SLACK`] more; less is reported as damage. Bounds that do not ascend give
    /// ends that mean nothing. `starts` is working memory.
    #[inline]
    pub fn decode_run<O: OffsetSizeTrait>(
        &self,
        packed: PackedCodes,
        bounds: &[u32],
        out: &mut [u8],
        at: usize,
        ends: &mut [O],
        starts: &mut Vec<u16>,
    ) -> Result<usize> {
        let [first, .., last] = *bounds else { return Ok(at) };
        let codes = first as usize..last as usize;
        if first > last || codes.end * packed.bits > packed.bytes.len() * 8 {
            return Err(Error::corrupt("a string's codes lie outside its chunk"));
        }
        let end = if let [only] = ends {
            let room = out.get_mut(at..).ok_or_else(too_long)?;
            let end =
                at + expand::<false>(&self.symbols, packed, codes, room, &mut []).ok_or_else(too_long)?;
            *only = O::usize_as(end);
            end
        } else {
            starts.resize(STRETCH, 0);
            self.decode_many(packed, bounds, out, at, ends, starts).ok_or_else(too_long)?
        };
        if end > O::MAX_OFFSET { Err(too_long()) } else { Ok(end) }
    }

    fn decode_many<O: OffsetSizeTrait>(
        &self,
        packed: PackedCodes,
        bounds: &[u32],
        out: &mut [u8],
        mut at: usize,
        mut ends: &mut [O],
        starts: &mut [u16],
    ) -> Option<usize> {
        let mut from = bounds[0] as usize;
        let last = bounds[bounds.len() - 1] as usize;
        let mut bounds = &bounds[1..];
        let starts = starts.first_chunk_mut::<STRETCH>()?;
        while !bounds.is_empty() {
            let to = last.min(from + STRETCH - 1);
            let len = expand::<true>(&self.symbols, packed, from..to, out.get_mut(at..)?, starts)?;
            let ending =
                if to == last { bounds.len() } else { bounds.partition_point(|&bound| bound as usize <= to) };
            for (end, &bound) in ends.split_off_mut(..ending)?.iter_mut().zip(bounds.split_off(..ending)?) {
                *end = O::usize_as(at + usize::from(starts[(bound as usize).wrapping_sub(from) % STRETCH]));
            }
            from = to;
            at += len;
        }
        Some(at)
    }
}

#[cold]
fn too_long() -> Error {
    Error::corrupt("strings are longer than their page says")
}
