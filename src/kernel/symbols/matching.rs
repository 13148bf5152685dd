//! Finds the longest symbol at each place in some text, without a branch.
//!
//! A direct table covers symbols of one and two bytes. The rest lie in buckets of one cache line,
//! whose ways are all compared at once. Codes grow with length, so the longest match has the greatest.
//!
//! One rare byte, the *gap*, is in no symbol but its own, and all bytes are XORed with it. Zero then pads
//! the ways, where it matches anything, and hides the text past a string's end, where it matches no symbol.
//!
//! Where a symbol starts depends on the last one's length, so one pass over the text would wait on
//! each look-up in turn. A block of text is cut into lanes instead, which advance together.

use std::hint::select_unpredictable;

use super::{MAX_CODES, MAX_LEN, Symbol};
#[cfg(target_arch = "x86_64")]
use crate::kernel::{Level, level};

pub(crate) const LANES: usize = 8;
/// The most bytes in a lane.
pub(crate) const LANE: usize = 2048 - 32;
/// The most bytes in a block. Lanes are not a power of two apart, where they would share cache sets.
pub(crate) const BLOCK: usize = LANES * LANE;
/// Positions are taken modulo this only to spare bounds checks.
const ROOM: usize = BLOCK.next_power_of_two();
/// The bytes that one look-up reads.
const WINDOW: usize = 16;

const SHORT_BUCKETS: usize = 1 << 11;
pub(crate) const SHORT_WAYS: usize = 8;
const LONG_BUCKETS: usize = 1 << 10;
pub(crate) const BUCKETS: usize = SHORT_BUCKETS + LONG_BUCKETS;
pub(crate) const LONG_WAYS: usize = 4;

/// Symbols, indexed for matching. One allocation, so that look-ups need one register.
pub(crate) struct SymbolBuckets {
    /// Symbols of 3 to 8 bytes by their first three, then those of 8 to 15 bytes by their first eight.
    lines: [MatchLine; BUCKETS],
    /// For each eight bytes of a line, the code of the way that starts there, then a zero for no match.
    /// An empty way matches anything, and its zero loses to any other code.
    codes: [[u16; 9]; BUCKETS],
    /// By the first two bytes: the code of that pair, or else of the first byte.
    pairs: [u16; 1 << 16],
    lens: [u8; MAX_CODES],
    /// The window from byte `n` on has all but its last `n` bytes set.
    keep: [u8; 256 + WINDOW],
    /// Whether any long bucket is in use. Matching is a third quicker without them.
    has_long: bool,
    pub gap: u8,
}

/// A bucket's symbols, longest first, each padded to 8 or 16 bytes.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct MatchLine([u8; 64]);

const ODD: u64 = 0x9E37_79B9_7F4A_7C15;

#[inline(always)]
fn short_bucket(head: u64) -> usize {
    ((head as u32).wrapping_mul(((ODD >> 40) as u32) << 8) >> (32 - SHORT_BUCKETS.ilog2())) as usize
}

#[inline(always)]
fn long_bucket(head: u64) -> usize {
    SHORT_BUCKETS + (head.wrapping_mul(ODD) >> (64 - LONG_BUCKETS.ilog2())) as usize
}

impl SymbolBuckets {
    /// Knows the single bytes only, each as the code of its own value.
    pub fn new(gap: u8) -> Box<Self> {
        // SAFETY: the type holds only integers and a flag, for which zero is valid.
        let mut buckets = unsafe { Box::<Self>::new_zeroed().assume_init() };
        buckets.gap = gap;
        buckets.keep[..WINDOW].fill(0xFF);
        buckets.clear();
        buckets
    }

    /// Forgets all but the single bytes.
    pub fn clear(&mut self) {
        self.has_long = false;
        self.lens.fill(1);
        self.lines.fill(MatchLine([0; 64]));
        self.codes.fill([0; 9]);
        self.pairs
            .as_chunks_mut::<256>()
            .0
            .fill(std::array::from_fn(|byte| u16::from(byte as u8 ^ self.gap)));
    }

    /// The short and the long bucket of a symbol. They are numbered together.
    pub fn of(&self, symbol: &Symbol) -> (usize, usize) {
        let head = word(&symbol.0) ^ (BYTES * u64::from(self.gap));
        (short_bucket(head), long_bucket(head))
    }

    /// Adds a symbol that has no gap and is no longer than any added before, to a bucket that has room for it.
    pub fn push(&mut self, symbol: &Symbol, long: bool, code: u16) {
        let stored = symbol.0.map(|byte| byte ^ self.gap);
        let len = symbol.len();
        self.lens[usize::from(code)] = len as u8;
        if len == 2 {
            self.pairs[usize::from(word(&stored) as u16)] = code;
            return;
        }
        let (bucket, step) = if long { (self.of(symbol).1, 2) } else { (self.of(symbol).0, 1) };
        self.has_long |= long;
        let way = self.codes[bucket].iter().filter(|&&code| code != 0).count() * step;
        self.lines[bucket].0[8 * way..][..len].copy_from_slice(&stored[..len]);
        self.codes[bucket][way] = code;
    }

    /// The code of the longest symbol that `text` starts with, of the bytes that are set in `keep`.
    #[inline(always)]
    fn find<const LONG: bool>(
        &self,
        text: &[u8; WINDOW],
        keep: &[u8; WINDOW],
        compare: &impl Compare,
    ) -> u16 {
        let first =
            |bucket: usize, ways: u32| u32::from(self.codes[bucket][(ways as u8).trailing_zeros() as usize]);
        let greater = |a: u32, b: u32| select_unpredictable(a > b, a, b);
        // A bucket's symbols are at least as long as what is hashed, so the hash need not wait for `keep`.
        let head = word(text);
        let short = short_bucket(head);
        let long = long_bucket(head);
        let [ways, halves] = compare([&self.lines[short], &self.lines[long]], text, keep);
        let best = greater(self.pairs[usize::from((head & word(keep)) as u16)].into(), first(short, ways));
        (if LONG { greater(best, first(long, halves & halves >> 1 & 0x55)) } else { best }) as u16
    }
}

#[inline(always)]
fn word(bytes: &[u8]) -> u64 {
    u64::from_le(bytemuck::pod_read_unaligned(&bytes[..8]))
}

/// The lowest bit of each byte of a word.
const BYTES: u64 = u64::MAX / 0xFF;

/// Given a short line, a long one, some text and which of its bytes to keep, gives for each line a bit for
/// each eight of its bytes that, their zeros aside, equal the text: its first eight bytes for the short
/// line, and its two halves in turn for the long.
trait Compare: Fn([&MatchLine; 2], &[u8; WINDOW], &[u8; WINDOW]) -> [u32; 2] {}
impl<F: Fn([&MatchLine; 2], &[u8; WINDOW], &[u8; WINDOW]) -> [u32; 2]> Compare for F {}

#[inline(always)]
fn compare([short, long]: [&MatchLine; 2], text: &[u8; WINDOW], keep: &[u8; WINDOW]) -> [u32; 2] {
    #[inline(always)]
    fn equal(line: &MatchLine, pattern: [u64; 2]) -> u32 {
        let pattern: [u8; WINDOW] = bytemuck::cast(pattern.map(u64::to_le));
        let differ: [u8; 64] = std::array::from_fn(|at| line.0[at].min(line.0[at] ^ pattern[at % WINDOW]));
        (0..8).fold(0, |bits, at| bits | u32::from(word(&differ[8 * at..]) == 0) << at)
    }
    let head = word(text) & word(keep);
    let rest = word(&text[8..]) & word(&keep[8..]);
    [equal(short, [head; 2]), equal(long, [head, rest])]
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{LANES, MatchBlock, MatchLine, SymbolBuckets, WINDOW};
    use crate::kernel::registers::cast;

    /// Loaded as a register, or the compiler would build it from the words that the hashes load.
    #[inline(always)]
    fn load(bytes: &[u8; WINDOW]) -> __m128i {
        // SAFETY: SSE2 is part of x86-64, and there are 16 bytes.
        unsafe { _mm_loadu_si128(bytes.as_ptr().cast()) }
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512dq,bmi1,bmi2")]
    pub(super) fn avx512(
        block: &mut MatchBlock,
        buckets: &SymbolBuckets,
        ends: &[usize; LANES],
    ) -> [usize; LANES] {
        block.run_lanes(buckets, ends, &|[short, long], text, keep| {
            let equal = |line: &MatchLine, pattern| {
                let differ = _mm512_min_epu8(cast(line.0), _mm512_xor_si512(cast(line.0), pattern));
                u32::from(_mm512_testn_epi64_mask(differ, differ))
            };
            let text = _mm_and_si128(load(text), load(keep));
            [equal(short, _mm512_broadcastq_epi64(text)), equal(long, _mm512_broadcast_i32x4(text))]
        })
    }

    #[target_feature(enable = "avx2,bmi1,bmi2")]
    pub(super) fn avx2(
        block: &mut MatchBlock,
        buckets: &SymbolBuckets,
        ends: &[usize; LANES],
    ) -> [usize; LANES] {
        block.run_lanes(buckets, ends, &|[short, long], text, keep| {
            let equal_half = |half, pattern| {
                let differ = _mm256_min_epu8(half, _mm256_xor_si256(half, pattern));
                _mm256_movemask_pd(_mm256_castsi256_pd(_mm256_cmpeq_epi64(differ, _mm256_setzero_si256())))
            };
            let equal = |line: &MatchLine, pattern| {
                let [first, second] = cast(line.0);
                (equal_half(first, pattern) | equal_half(second, pattern) << 4) as u32
            };
            let text = _mm_and_si128(load(text), load(keep));
            [equal(short, _mm256_broadcastq_epi64(text)), equal(long, _mm256_broadcastsi128_si256(text))]
        })
    }
}

/// Working space for one block of text.
pub(crate) struct MatchBlock {
    text: [u8; ROOM + WINDOW],
    /// Shifted by [`WINDOW`]: how many bytes of each position's window lie past the next marked end.
    past: [u8; WINDOW + ROOM],
    /// At each position where a symbol starts, how many its lane has before it.
    before: [u16; ROOM],
    codes: [[u16; LANE]; LANES],
}

impl MatchBlock {
    pub fn new() -> Box<Self> {
        // SAFETY: the type holds only integers, for which zero is valid.
        unsafe { Box::new_zeroed().assume_init() }
    }

    /// Takes up to [`BLOCK`] bytes of text.
    pub fn load(&mut self, text: &[u8], buckets: &SymbolBuckets) {
        let gap = buckets.gap;
        self.text.iter_mut().zip(text).for_each(|(stored, byte)| *stored = byte ^ gap);
        self.past[..WINDOW + text.len()].fill(0);
    }

    /// Lets no symbol run over `end`. Ends must be marked from last to first.
    #[inline(always)]
    pub fn mark_end(&mut self, end: usize) {
        self.past[end % ROOM..][..WINDOW]
            .copy_from_slice(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]);
    }

    /// Encodes each lane, from the end of the last up to its own marked end, and returns the codes of each.
    pub fn encode(&mut self, buckets: &SymbolBuckets, ends: &[usize; LANES]) -> [usize; LANES] {
        #[cfg(target_arch = "x86_64")]
        match level() {
            // SAFETY: this level has the features that the function enables.
            Level::Avx512 => return unsafe { x86::avx512(self, buckets, ends) },
            // SAFETY: as above.
            Level::Avx2 => return unsafe { x86::avx2(self, buckets, ends) },
            Level::Scalar | Level::Neon => {}
        }
        self.run_lanes(buckets, ends, &compare)
    }

    /// The first codes of a lane.
    pub fn codes(&self, lane: usize, count: usize) -> &[u16] {
        &self.codes[lane][..count]
    }

    /// How many codes its lane has before a position where a symbol starts.
    #[inline(always)]
    pub fn codes_before(&self, at: usize) -> u16 {
        self.before[at % ROOM]
    }

    #[inline(always)]
    fn run_lanes(
        &mut self,
        buckets: &SymbolBuckets,
        ends: &[usize; LANES],
        compare: &impl Compare,
    ) -> [usize; LANES] {
        match buckets.has_long {
            true => self.run::<true>(buckets, ends, compare),
            false => self.run::<false>(buckets, ends, compare),
        }
    }

    #[inline(always)]
    fn run<const LONG: bool>(
        &mut self,
        buckets: &SymbolBuckets,
        ends: &[usize; LANES],
        compare: &impl Compare,
    ) -> [usize; LANES] {
        let mut at: [usize; LANES] = std::array::from_fn(|lane| if lane == 0 { 0 } else { ends[lane - 1] });
        let mut together = 0;
        // While every lane is sure to have so many symbols left, none needs a test for its end.
        while let Some(sure @ 1..) = (0..LANES).map(|lane| (ends[lane] - at[lane]).div_ceil(MAX_LEN)).min() {
            for count in together..LANE.min(together + sure) {
                // Spelled out, so that each lane's addresses are constants.
                macro_rules! each {
                    ($($lane:literal)*) => { at = [$(self.step::<LONG>(buckets, compare, at[$lane], $lane, count)),*] };
                }
                each!(0 1 2 3 4 5 6 7);
            }
            together += sure;
        }
        let mut counts = [together; LANES];
        while at != *ends {
            for lane in 0..LANES {
                if at[lane] < ends[lane] {
                    at[lane] = self.step::<LONG>(buckets, compare, at[lane], lane, counts[lane]);
                    counts[lane] += 1;
                }
            }
        }
        counts
    }

    /// Encodes the symbol at `at`, and returns where the next one starts.
    #[inline(always)]
    fn step<const LONG: bool>(
        &mut self,
        buckets: &SymbolBuckets,
        compare: &impl Compare,
        at: usize,
        lane: usize,
        count: usize,
    ) -> usize {
        let at = at % ROOM;
        let keep = bytemuck::from_bytes(&buckets.keep[usize::from(self.past[WINDOW + at])..][..WINDOW]);
        let code = buckets.find::<LONG>(bytemuck::from_bytes(&self.text[at..at + WINDOW]), keep, compare);
        self.before[at] = count as u16;
        self.codes[lane][count] = code;
        at + usize::from(buckets.lens[usize::from(code) % MAX_CODES])
    }
}
