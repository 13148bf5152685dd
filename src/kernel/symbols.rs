//! Finds the longest symbol at each place in some text, without a branch.
//!
//! A direct table covers symbols of one and two bytes. The rest lie in buckets of one cache line,
//! whose ways are all compared at once. Codes grow with length, so the longest match has the greatest.
//!
//! Where a symbol starts depends on the last one's length, so one pass over the text would wait on
//! each look-up in turn. A block of text is cut into lanes instead, which advance together.

use std::hint::select_unpredictable;

#[cfg(target_arch = "x86_64")]
use super::{Level, level};

/// The longest symbol.
pub(crate) const MAX_LEN: usize = 15;
pub(crate) const MAX_CODES: usize = 1 << 13;
/// Stands for the byte after a string's last. No symbol of two bytes may end in it.
pub(crate) const PAST_END: u8 = 0xFF;

pub(crate) const LANES: usize = 8;
/// The most bytes in a lane.
pub(crate) const LANE: usize = 2048 - 32;
/// The most bytes in a block. Lanes are not a power of two apart, where they would share cache sets.
pub(crate) const BLOCK: usize = LANES * LANE;
/// Positions are taken modulo this only to spare bounds checks.
const ROOM: usize = BLOCK.next_power_of_two();
/// The bytes that one look-up reads.
const WINDOW: usize = 16;

pub(crate) const SHORT_BUCKETS: usize = 1 << 11;
pub(crate) const SHORT_WAYS: usize = 8;
pub(crate) const LONG_BUCKETS: usize = 1 << 10;
pub(crate) const LONG_WAYS: usize = 4;

/// Symbols, indexed for matching. One allocation, so that look-ups need one register.
pub(crate) struct Buckets {
    /// Symbols of 3 to 8 bytes by their first three, then those of 8 to 15 bytes by their first eight.
    lines: [Line; SHORT_BUCKETS + LONG_BUCKETS],
    ways: [Ways; SHORT_BUCKETS + LONG_BUCKETS],
    /// By the first two bytes: the code of that pair, or else of the first byte.
    pairs: [u16; 1 << 16],
    lens: [u8; MAX_CODES],
    /// Whether any long bucket is in use. Matching is a third quicker without them.
    has_long: bool,
}

/// A bucket's symbols, longest first, each padded to 8 or 16 bytes.
#[repr(align(64))]
struct Line([u8; 64]);

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Ways {
    /// A bit for each byte of the line that belongs to a symbol.
    used: u64,
    /// For each eight bytes of the line, the code of the way that ends there. Zero loses to any other.
    codes: [u16; 9],
}

const ODD: u64 = 0x9E37_79B9_7F4A_7C15;

/// The bucket of short symbols for text whose first eight bytes are `head`.
#[inline(always)]
pub(crate) fn short_bucket(head: u64) -> usize {
    ((head as u32).wrapping_mul(((ODD >> 40) as u32) << 8) >> (32 - SHORT_BUCKETS.ilog2())) as usize
}

/// The bucket of long symbols for text whose first eight bytes are `head`.
#[inline(always)]
pub(crate) fn long_bucket(head: u64) -> usize {
    (head.wrapping_mul(ODD) >> (64 - LONG_BUCKETS.ilog2())) as usize
}

impl Buckets {
    /// Knows the single bytes only, each as the code of its own value.
    pub fn new() -> Box<Self> {
        // SAFETY: the type holds only integers and a flag, for which zero is valid.
        let mut buckets = unsafe { Box::<Self>::new_zeroed().assume_init() };
        buckets.clear();
        buckets
    }

    /// Forgets all but the single bytes.
    pub fn clear(&mut self) {
        self.has_long = false;
        self.lens.fill(1);
        self.ways.fill(Ways::default());
        self.pairs.as_chunks_mut::<256>().0.fill(std::array::from_fn(|byte| byte as u16));
    }

    /// Adds a symbol that is no longer than any added before, to a bucket that has room for it.
    pub fn push(&mut self, symbol: &[u8; 16], len: usize, long: bool, code: u16) {
        let head = word(symbol);
        self.lens[usize::from(code)] = len as u8;
        if len == 2 {
            self.pairs[usize::from(head as u16)] = code;
            return;
        }
        let (bucket, width) =
            if long { (SHORT_BUCKETS + long_bucket(head), 16) } else { (short_bucket(head), 8) };
        self.has_long |= long;
        let ways = &mut self.ways[bucket];
        let at = (64 - ways.used.leading_zeros() as usize).next_multiple_of(width);
        self.lines[bucket].0[at..at + width].copy_from_slice(&symbol[..width]);
        ways.used |= ((1 << len) - 1) << at;
        ways.codes[(at + width) / 8 - 1] = code;
    }

    /// The code of the longest symbol that the first `left` bytes of `text` start with.
    #[inline(always)]
    fn find<const LONG: bool>(&self, text: &[u8; WINDOW], left: usize, compare: &impl Compare) -> u16 {
        let head = word(text);
        let [past_short, past_long, past_pair] = [PAST[0][left], PAST[1][left], PAST[2][left]];
        let first_match = |bucket: usize, differ: u64, lowest: u64, highest: u64| {
            let ways = &self.ways[bucket];
            let differ = differ & ways.used;
            // Subtracting one from each way sets the top bit of the first that is zero.
            let matches = differ.wrapping_sub(lowest) & !differ & highest;
            u32::from(ways.codes[matches.trailing_zeros() as usize / 8])
        };
        let greater = |a: u32, b: u32| select_unpredictable(a > b, a, b);
        let short = short_bucket(head);
        let short =
            first_match(short, compare(&self.lines[short], [head; 2]) | past_short, BYTES, BYTES << 7);
        let best = greater(self.pairs[usize::from((head | past_pair) as u16)].into(), short);
        if !LONG {
            return best as u16;
        }
        let long = SHORT_BUCKETS + long_bucket(head);
        let differ = compare(&self.lines[long], [head, word(&text[8..])]) | past_long;
        greater(best, first_match(long, differ, SHORTS, SHORTS << 15)) as u16
    }
}

#[inline(always)]
fn word(bytes: &[u8]) -> u64 {
    u64::from_le(bytemuck::pod_read_unaligned(&bytes[..8]))
}

/// The lowest bit of each 8 bits of a word, and of each 16.
const BYTES: u64 = u64::MAX / 0xFF;
const SHORTS: u64 = u64::MAX / 0xFFFF;

/// For each number of bytes left: the bytes past them in a short bucket, in a long one, and in a pair.
const PAST: [[u64; 256]; 3] = {
    let mut past = [[0; 256]; 3];
    let mut left = 1;
    while left < WINDOW {
        past[0][left] = (0xFF << left & 0xFF) * BYTES;
        past[1][left] = (0xFFFF << left & 0xFFFF) * SHORTS;
        left += 1;
    }
    past[2][1] = (PAST_END as u64) << 8;
    past
};

/// Gives a bit for each byte of a line that differs from sixteen little-endian bytes, repeated.
trait Compare: Fn(&Line, [u64; 2]) -> u64 {}
impl<F: Fn(&Line, [u64; 2]) -> u64> Compare for F {}

#[inline(always)]
fn compare(line: &Line, pattern: [u64; 2]) -> u64 {
    const LOW_SEVEN: u64 = 0x7F * BYTES;
    (0..8).fold(0, |bits, at| {
        let differ = word(&line.0[8 * at..]) ^ pattern[at % 2];
        let tops = (((differ & LOW_SEVEN) + LOW_SEVEN) | differ) & !LOW_SEVEN;
        // The product gathers each byte's top bit into the top byte.
        bits | tops.wrapping_mul(0x0002_0408_1020_4081) >> 56 << (8 * at)
    })
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Block, Buckets, LANES};

    #[target_feature(enable = "avx512f,avx512bw,bmi1,bmi2")]
    pub(super) fn avx512(block: &mut Block, buckets: &Buckets, ends: &[usize; LANES]) -> [usize; LANES] {
        block.run_lanes(buckets, ends, &|line, [low, high]| {
            // SAFETY: a line is 64 bytes, aligned to 64.
            let line = unsafe { _mm512_load_si512(line.0.as_ptr().cast()) };
            _mm512_cmpneq_epi8_mask(line, _mm512_broadcast_i32x4(_mm_set_epi64x(high as i64, low as i64)))
        })
    }

    #[target_feature(enable = "avx2,bmi1,bmi2")]
    pub(super) fn avx2(block: &mut Block, buckets: &Buckets, ends: &[usize; LANES]) -> [usize; LANES] {
        block.run_lanes(buckets, ends, &|line, [low, high]| {
            let pattern = _mm256_broadcastsi128_si256(_mm_set_epi64x(high as i64, low as i64));
            // SAFETY: a line is 64 bytes, aligned to 64.
            let [first, second] = unsafe { line.0.as_ptr().cast::<[__m256i; 2]>().read() };
            let equal = |half| u64::from(_mm256_movemask_epi8(_mm256_cmpeq_epi8(half, pattern)) as u32);
            !(equal(first) | equal(second) << 32)
        })
    }
}

/// Working space for one block of text.
pub(crate) struct Block {
    text: [u8; ROOM + WINDOW],
    /// Shifted by [`WINDOW`]: the bytes from each position to the next marked end, up to that many.
    left: [u8; WINDOW + ROOM],
    /// At each position where a symbol starts, how many its lane has before it.
    before: [u16; ROOM],
    codes: [[u16; LANE]; LANES],
}

impl Block {
    pub fn new() -> Box<Self> {
        // SAFETY: the type holds only integers, for which zero is valid.
        unsafe { Box::new_zeroed().assume_init() }
    }

    /// Takes up to [`BLOCK`] bytes of text.
    pub fn load(&mut self, text: &[u8]) {
        self.text[..text.len()].copy_from_slice(text);
        self.left[..WINDOW + text.len()].fill(WINDOW as u8);
    }

    /// Lets no symbol run over `end`. Ends must be marked from last to first.
    #[inline(always)]
    pub fn mark_end(&mut self, end: usize) {
        self.left[end % ROOM..][..WINDOW]
            .copy_from_slice(&[16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1]);
    }

    /// Encodes each lane, from the end of the last up to its own marked end, and returns the codes of each.
    pub fn encode(&mut self, buckets: &Buckets, ends: &[usize; LANES]) -> [usize; LANES] {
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
        buckets: &Buckets,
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
        buckets: &Buckets,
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
        buckets: &Buckets,
        compare: &impl Compare,
        at: usize,
        lane: usize,
        count: usize,
    ) -> usize {
        let at = at % ROOM;
        let left = usize::from(self.left[WINDOW + at]);
        let code = buckets.find::<LONG>(bytemuck::from_bytes(&self.text[at..at + WINDOW]), left, compare);
        self.before[at] = count as u16;
        self.codes[lane][count] = code;
        at + usize::from(buckets.lens[usize::from(code) % MAX_CODES])
    }
}
