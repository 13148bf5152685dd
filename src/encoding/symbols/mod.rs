//! Compresses strings into fixed-width codes of a trained table of symbols, so that each string decodes alone.

use std::ops::Range;

use arrow_array::OffsetSizeTrait;

use crate::base::Result;

/// How far past the end of its result a decoder may write.
pub(crate) const SLACK: usize = 64;

/// A trained table, ready to encode any bytes. `Sync`, and meant to serve many pages.
pub(crate) struct SymbolEncoder {}

impl SymbolEncoder {
    /// Trains on a sample of the strings `data[offsets[i]..offsets[i + 1]]`, and sizes the table for
    /// `expected_bytes` of such strings. `None`, found out cheaply, when a table would not pay.
    pub fn train<O: OffsetSizeTrait>(_offsets: &[O], _data: &[u8], _expected_bytes: usize) -> Option<Self> {
        todo!()
    }

    /// Encoded size over plain size on the sample, the table aside.
    pub fn ratio(&self) -> f64 {
        todo!()
    }

    /// The width of a code: 8 to 16 bits.
    pub fn code_bits(&self) -> usize {
        todo!()
    }

    /// Appends the table as [`SymbolTable::load`] reads it.
    pub fn write_table(&self, _out: &mut Vec<u8>) {
        todo!()
    }

    /// Encodes under 4 GiB of strings, replacing what `out` held.
    pub fn encode<O: OffsetSizeTrait>(&self, _offsets: &[O], _data: &[u8], _out: &mut Codes) {
        todo!()
    }

    /// Appends a run of codes in `(codes.len() * code_bits).div_ceil(8)` bytes.
    pub fn pack(&self, _codes: &[u16], _out: &mut Vec<u8>) {
        todo!()
    }
}

/// Encoded strings: string `i` is `codes[offsets[i]..offsets[i + 1]]`, and the first offset is zero.
#[derive(Default)]
pub(crate) struct Codes {
    pub codes: Vec<u16>,
    pub offsets: Vec<u32>,
}

/// A table loaded for decoding. Owns its memory.
pub(crate) struct SymbolTable {}

impl SymbolTable {
    /// Reads exactly what [`SymbolEncoder::write_table`] wrote.
    pub fn load(_bytes: &[u8]) -> Result<Self> {
        todo!()
    }

    /// The memory that the table holds.
    pub fn memory(&self) -> usize {
        todo!()
    }

    /// The width of a code: 8 to 16 bits.
    pub fn code_bits(&self) -> usize {
        todo!()
    }

    /// Room that is enough to decode any `codes` codes, [`SLACK`] included.
    pub fn decoded_bound(&self, _codes: usize) -> usize {
        todo!()
    }

    /// Decodes the codes numbered `codes` of a packed run into the start of `out`, and returns their length.
    /// `out` needs room for that length and [`SLACK`]; less is reported as damage.
    pub fn decode(&self, _packed: &[u8], _codes: Range<usize>, _out: &mut [u8]) -> Result<usize> {
        todo!()
    }

    /// Decodes neighbouring strings, string `i` being the codes numbered `bounds[i]..bounds[i + 1]` of a
    /// packed run, into `out[at..]`. Sets `ends[i]` to where string `i` ends in `out`, and returns the last end.
    pub fn decode_run<O: OffsetSizeTrait>(
        &self,
        _packed: &[u8],
        _bounds: &[u32],
        _out: &mut [u8],
        _at: usize,
        _ends: &mut [O],
    ) -> Result<usize> {
        todo!()
    }
}
