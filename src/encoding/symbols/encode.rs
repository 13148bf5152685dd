//! Turns strings into codes.
//!
//! Where the next symbol starts depends on the last one's length, so one pass over the text would
//! wait on each look-up in turn. The text is cut into blocks instead, and each block into lanes
//! that advance together. The ends of strings are marked beforehand, so no lane ever branches on one.

use arrow_array::OffsetSizeTrait;
use bytemuck::Zeroable;

use super::matcher::{Matcher, PAST_END, Tables};
use super::slots::{Slots, UNIT};
use super::{MAX_LEN, SINGLES, code_bits, train};
use crate::kernel::multiversion;

const LANES: usize = 8;
const BLOCK: usize = 1 << 14;
const LANE: usize = BLOCK / LANES;
/// The bytes that one look-up reads.
const WINDOW: usize = 16;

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

    /// The width of a code.
    pub fn code_bits(&self) -> usize {
        code_bits(self.matcher.symbols.len())
    }

    /// Appends the table as [`super::SymbolTable::load`] reads it.
    pub fn write_table(&self, out: &mut Vec<u8>) {
        let symbols = &self.matcher.symbols[SINGLES..];
        out.extend((symbols.len() as u16).to_le_bytes());
        out.extend(
            symbols.chunks(2).map(|pair| pair.iter().rfold(0, |lens, symbol| lens << 4 | symbol.len() as u8)),
        );
        symbols.iter().for_each(|symbol| out.extend_from_slice(symbol.bytes()));
    }

    /// Encodes under 4 GiB of strings, replacing what `out` held.
    pub fn encode<O: OffsetSizeTrait>(&self, offsets: &[O], data: &[u8], out: &mut Codes) {
        encode(&self.matcher.tables, offsets, data, out);
    }

    /// Appends a run of codes in `(codes.len() * code_bits).div_ceil(8)` bytes.
    pub fn pack(&self, codes: &[u16], out: &mut Vec<u8>) {
        pack(codes, self.code_bits(), out);
    }
}

/// Working space for one block. Positions are taken modulo its size only to spare bounds checks.
#[derive(Zeroable)]
struct Block {
    text: Slots<u8, { (BLOCK + WINDOW).div_ceil(UNIT) }>,
    /// Shifted by [`WINDOW`]: the bytes from each position to the end of its string or lane, up to that many.
    left: Slots<u8, { (WINDOW + BLOCK).div_ceil(UNIT) }>,
    /// At each position where a symbol starts, its place in `codes`.
    starts: Slots<u16, { BLOCK / UNIT }>,
    /// Each lane's codes, [`LANE`] apart.
    codes: Slots<u16, { BLOCK / UNIT }>,
}

/// For each number of bytes left, what covers the rest of the window with [`PAST_END`].
const COVERS: [[u64; 2]; 32] = {
    let mut covers = [[0; 2]; 32];
    let mut left = 0;
    while left < WINDOW {
        let cover = u128::from_le_bytes([PAST_END; WINDOW]) << (8 * left);
        covers[left] = [cover as u64, (cover >> 64) as u64];
        left += 1;
    }
    covers
};

impl Block {
    /// Lets no symbol run over `end`. Ends must be marked from last to first.
    #[inline(always)]
    fn mark_end(&mut self, end: usize) {
        self.left[end..end + WINDOW]
            .copy_from_slice(&[16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1]);
    }

    /// Encodes the symbol at `at` into `place`, and returns where the next one starts.
    #[inline(always)]
    fn step(&mut self, tables: &Tables, at: usize, place: usize) -> usize {
        let at = at % BLOCK;
        let [low, high]: [u64; 2] = bytemuck::pod_read_unaligned(&self.text[at..at + WINDOW]);
        let cover = COVERS[usize::from(self.left[WINDOW + at]) % COVERS.len()];
        let (code, len) = tables.find(low | cover[0], high | cover[1]);
        self.starts[at] = place as u16;
        self.codes[place % BLOCK] = code;
        at + len
    }
}

multiversion! {
    /// Encodes each lane up to its end, and returns how many codes each has.
    fn run_lanes(tables: &Tables, block: &mut Block, ends: &[usize; LANES]) -> [usize; LANES] {
        let mut at: [usize; LANES] = std::array::from_fn(|lane| if lane == 0 { 0 } else { ends[lane - 1] });
        let mut together = 0;
        loop {
            let sure = (0..LANES).map(|lane| (ends[lane] - at[lane]).div_ceil(MAX_LEN)).min().unwrap_or(0);
            if sure == 0 {
                break;
            }
            for count in together..together + sure {
                for (lane, at) in at.iter_mut().enumerate() {
                    *at = block.step(tables, *at, lane * LANE + count);
                }
            }
            together += sure;
        }
        let mut counts = [together; LANES];
        while at != *ends {
            for lane in 0..LANES {
                if at[lane] < ends[lane] {
                    at[lane] = block.step(tables, at[lane], lane * LANE + counts[lane]);
                    counts[lane] += 1;
                }
            }
        }
        counts
    }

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

pub(super) fn encode<O: OffsetSizeTrait>(tables: &Tables, offsets: &[O], data: &[u8], out: &mut Codes) {
    out.codes.clear();
    out.offsets.clear();
    out.offsets.reserve(offsets.len());
    let mut block: Box<Block> = bytemuck::zeroed_box();
    let (mut from, end) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
    let mut bounds = offsets;
    while from < end {
        let len = BLOCK.min(end - from);
        block.text[..len].copy_from_slice(&data[from..from + len]);
        block.left[..WINDOW + len].fill(WINDOW as u8);
        let ends: [usize; LANES] = std::array::from_fn(|lane| (lane + 1) * len / LANES);
        // No more strings start in a block than it has bytes, unless some are empty.
        let near = if bounds.get(BLOCK).is_some_and(|bound| bound.as_usize() >= from + len) {
            BLOCK
        } else {
            bounds.len()
        };
        let mut rest = &bounds[..near];
        let starting = ends.map(|end| {
            let count = rest.partition_point(|bound| bound.as_usize() < from + end);
            rest.split_off(..count).unwrap_or_default()
        });
        for (&end, starting) in ends.iter().zip(starting).rev() {
            block.mark_end(end);
            starting.iter().rev().for_each(|bound| block.mark_end(bound.as_usize() - from));
        }
        let counts = run_lanes(tables, &mut block, &ends);
        for (lane, starting) in starting.into_iter().enumerate() {
            let shift = (out.codes.len() as u32).wrapping_sub((lane * LANE) as u32);
            let place = |bound: &O| u32::from(block.starts[(bound.as_usize() - from) % BLOCK]);
            out.offsets.extend(starting.iter().map(|bound| place(bound).wrapping_add(shift)));
            out.codes.extend_from_slice(&block.codes[lane * LANE..][..counts[lane]]);
            bounds = &bounds[starting.len()..];
        }
        from += len;
    }
    out.offsets.resize(offsets.len(), out.codes.len() as u32);
}
