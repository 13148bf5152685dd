//! Turns strings into codes.

use arrow_array::OffsetSizeTrait;

use super::matcher::Matcher;
use super::{MAX_LEN, SINGLES, code_bits, count_leading, train};
use crate::kernel::symbols::{BLOCK, LANES, MatchBlock, SymbolBuckets};
use crate::kernel::{multiversion, prefetch};

/// A trained table, ready to encode any bytes. `Sync`, and meant to serve many pages.
pub(crate) struct SymbolEncoder {
    matcher: Matcher,
    ratio: f64,
}

/// Encoded strings: string `i` is `codes[offsets[i]..offsets[i + 1]]`, and the first offset is zero.
#[derive(Default)]
pub(crate) struct Codes {
    pub codes: Vec<u16>,
    pub offsets: Vec<u32>,
}

impl SymbolEncoder {
    /// Trains on a sample of the strings `data[offsets[i]..offsets[i + 1]]`, and sizes the table for
    /// `expected_bytes` of such strings. `None`, found out cheaply, when a table would not pay.
    pub fn train<O: OffsetSizeTrait>(offsets: &[O], data: &[u8], expected_bytes: usize) -> Option<Self> {
        train::train(offsets, data, expected_bytes).map(|(matcher, ratio)| SymbolEncoder { matcher, ratio })
    }

    /// Encoded size over plain size on the sample, the table aside.
    pub fn ratio(&self) -> f64 {
        self.ratio
    }

    /// The same on a sample of other strings, which must not all be empty.
    pub fn ratio_on<O: OffsetSizeTrait>(&self, offsets: &[O], data: &[u8]) -> f64 {
        train::sampled_ratio(&self.matcher, offsets, data)
    }

    /// The width of a code.
    pub fn code_bits(&self) -> usize {
        code_bits(self.matcher.symbols.len())
    }

    /// Appends the table as [`super::SymbolTable::load`] reads it.
    pub fn write_table(&self, out: &mut Vec<u8>) {
        let symbols = &self.matcher.symbols[SINGLES..];
        let mut counts = [0u16; MAX_LEN + 1];
        symbols.iter().for_each(|symbol| counts[symbol.len()] += 1);
        out.extend(counts[2..].iter().flat_map(|count| count.to_le_bytes()));
        symbols.iter().for_each(|symbol| out.extend_from_slice(symbol.bytes()));
    }

    /// Encodes under 4 GiB of strings, replacing what `out` held.
    pub fn encode<O: OffsetSizeTrait>(&self, offsets: &[O], data: &[u8], out: &mut Codes) {
        let bytes = (offsets[offsets.len() - 1] - offsets[0]).as_usize();
        out.codes.reserve((bytes as f64 * self.ratio * 10.0) as usize / self.code_bits());
        encode(&self.matcher.buckets, offsets, data, out);
    }

    /// Appends a run of codes in `(codes.len() * code_bits).div_ceil(8)` bytes.
    pub fn pack(&self, codes: &[u16], out: &mut Vec<u8>) {
        pack(codes, self.code_bits(), out);
    }
}

multiversion! {
    fn pack(codes: &[u16], bits: usize, out: &mut Vec<u8>) {
        let start = out.len();
        let end = start + (codes.len() * bits).div_ceil(8);
        out.resize(end + 16, 0);
        let four = |codes: &[u16]| codes.iter().rfold(0, |word, &code| word << bits | u64::from(code));
        let (groups, rest) = codes.as_chunks::<8>();
        let mut last = [0; 8];
        last[..rest.len()].copy_from_slice(rest);
        // Eight codes fill `bits` whole bytes.
        for (group, codes) in groups.iter().chain([&last]).enumerate() {
            let word = u128::from(four(&codes[..4])) | u128::from(four(&codes[4..])) << (4 * bits % 64);
            out[start + group * bits..][..16].copy_from_slice(&word.to_le_bytes());
        }
        out.truncate(end);
    }
}

pub(super) fn encode<O: OffsetSizeTrait>(
    buckets: &SymbolBuckets,
    offsets: &[O],
    data: &[u8],
    out: &mut Codes,
) {
    out.codes.clear();
    out.offsets.clear();
    out.offsets.reserve(offsets.len());
    let mut block = MatchBlock::new();
    let mut from = offsets[0].as_usize();
    let end = offsets[offsets.len() - 1].as_usize();
    let mut bounds = offsets;
    while from < end {
        let len = BLOCK.min(end - from);
        block.load(&data[from..from + len], buckets);
        let ends: [usize; LANES] = std::array::from_fn(|lane| (lane + 1) * len / LANES);
        let starting = ends.map(|end| {
            let count = count_leading(bounds, |bound| bound.as_usize() < from + end);
            bounds.split_off(..count).unwrap_or_default()
        });
        for (&end, starting) in ends.iter().zip(starting).rev() {
            block.mark_end(end);
            starting.iter().rev().for_each(|bound| block.mark_end(bound.as_usize() - from));
        }
        // The next block's searches among the bounds would otherwise wait for memory at each step.
        bounds
            .iter()
            .take(starting.iter().map(|starting| starting.len()).sum())
            .step_by(8)
            .for_each(prefetch);
        let counts = block.encode(buckets, &ends);
        for (lane, starting) in starting.into_iter().enumerate() {
            let first = out.codes.len() as u32;
            out.offsets.extend(
                starting.iter().map(|bound| first + u32::from(block.codes_before(bound.as_usize() - from))),
            );
            out.codes.extend_from_slice(block.codes(lane, counts[lane]));
        }
        from += len;
    }
    out.offsets.resize(offsets.len(), out.codes.len() as u32);
}
