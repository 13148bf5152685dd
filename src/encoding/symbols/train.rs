//! Chooses a table's symbols.
//!
//! Each round encodes a fresh sample with the table so far, counts its symbols and their adjacent
//! pairs, and keeps the commonest of both. All codes are equally wide, so a count is a saving.

use arrow_array::OffsetSizeTrait;

use super::encode::{Codes, encode};
use super::matcher::Matcher;
use super::{MAX_BITS, MAX_LEN, MIN_BITS, SINGLES, Symbol, code_bits, count_leading};

/// Each round's sample, in bytes for each code. Early rounds only have to find the common symbols.
const ROUNDS: [usize; 7] = [3, 4, 6, 10, 16, 28, 64];
/// From this round on, symbols are joined only whole; it also fixes the width of the codes.
const SETTLED: usize = 4;
/// Bytes of data for each code. It keeps the table small, and training cheap, beside the data.
const DATA_PER_CODE: usize = 512;
const MIN_DATA: usize = 4096;
/// The bytes that are sampled in one place.
const PIECE: usize = 128;
/// Symbols of over eight bytes are not worth their time if they make up under one in this many.
const RARE: usize = 25;
const WORST_RATIO: f64 = 0.9;

/// The table and the ratio that it reaches, if that is worth having.
pub(super) fn train<O: OffsetSizeTrait>(
    offsets: &[O],
    data: &[u8],
    expected_bytes: usize,
) -> Option<(Matcher, f64)> {
    let held = offsets.last()?.as_usize() - offsets[0].as_usize();
    let expected = expected_bytes.max(held);
    if held == 0 || expected < MIN_DATA {
        return None;
    }
    let mut bits = ((expected / DATA_PER_CODE).max(1).ilog2() as usize).clamp(MIN_BITS, MAX_BITS);
    let mut sample = Sample::default();
    let mut random = fastrand::Rng::with_seed(held as u64);
    sample.draw(offsets, data, ROUNDS[0] << bits, &mut random);
    let mut matcher = Matcher::new(&sample.data);
    for (round, size) in ROUNDS.into_iter().enumerate() {
        sample.draw(offsets, data, size << bits, &mut random);
        let codes_per_byte = sample.encode(&matcher);
        if round == 2 && codes_per_byte > WORST_RATIO {
            return None;
        }
        let mut candidates = candidates(&matcher.symbols, &sample.encoded, round < SETTLED);
        if round == SETTLED {
            let long =
                candidates.iter().filter(|(_, symbol)| symbol.len() > 8).map(|(count, _)| *count as usize);
            matcher.allows_long = long.sum::<usize>() * RARE > sample.encoded.codes.len();
        }
        // A symbol has to save the bytes that it takes in the table.
        let scale = expected / sample.data.len();
        candidates
            .retain(|(count, symbol)| round < SETTLED || (*count as usize).max(1) * scale > symbol.len() / 2);
        let mut order: Vec<u64> =
            (0..).zip(&candidates).map(|(at, (count, _))| u64::from(!count) << 32 | at).collect();
        order.sort_unstable();
        matcher.fill(order.into_iter().map(|key| candidates[key as u32 as usize].1), 1 << bits);
        if round == SETTLED {
            sample.draw(offsets, data, size << bits, &mut random);
            bits = narrow(&mut matcher, &mut sample);
        }
    }
    let ratio = sampled_ratio(&matcher, offsets, data);
    (ratio <= WORST_RATIO).then_some((matcher, ratio))
}

/// Encoded size over plain size, on a sample of the strings.
pub(super) fn sampled_ratio<O: OffsetSizeTrait>(matcher: &Matcher, offsets: &[O], data: &[u8]) -> f64 {
    let mut sample = Sample::default();
    let size = ROUNDS[2] << code_bits(matcher.symbols.len());
    sample.draw(offsets, data, size, &mut fastrand::Rng::with_seed(0));
    sample.ratio(matcher)
}

#[derive(Default)]
struct Sample {
    offsets: Vec<i32>,
    data: Vec<u8>,
    encoded: Codes,
}

impl Sample {
    /// Copies about `size` bytes, in pieces spread over all the strings.
    fn draw<O: OffsetSizeTrait>(
        &mut self,
        offsets: &[O],
        data: &[u8],
        size: usize,
        random: &mut fastrand::Rng,
    ) {
        let first = offsets[0].as_usize();
        let last = offsets[offsets.len() - 1].as_usize();
        let stride = PIECE.max((last - first) / (size / PIECE));
        self.offsets.clear();
        self.data.clear();
        let mut next = 0;
        for stretch in (first..last).step_by(stride) {
            let spot = stretch + random.usize(..=stride.min(last - stretch).saturating_sub(PIECE));
            next += count_leading(&offsets[next..], |bound| bound.as_usize() <= spot);
            // Start with a string where one is near, since matching does.
            let start =
                Some(offsets[next - 1].as_usize()).filter(|start| spot - start < PIECE && stride > 2 * PIECE);
            let start = start.unwrap_or(spot);
            let end = last.min(start + PIECE);
            let inner = offsets[next..]
                .iter()
                .take(PIECE)
                .map(|bound| bound.as_usize())
                .take_while(|&bound| bound < end);
            let shift = self.data.len();
            self.offsets.extend([start].into_iter().chain(inner).map(|bound| (bound - start + shift) as i32));
            self.data.extend_from_slice(&data[start..end]);
        }
        self.offsets.push(self.data.len() as i32);
    }

    /// Returns the codes that a byte takes on average.
    fn encode(&mut self, matcher: &Matcher) -> f64 {
        encode(&matcher.buckets, &self.offsets, &self.data, &mut self.encoded);
        self.encoded.codes.len() as f64 / self.data.len() as f64
    }

    /// Returns encoded size over plain size.
    fn ratio(&mut self, matcher: &Matcher) -> f64 {
        self.encode(matcher) * code_bits(matcher.symbols.len()) as f64 / 8.0
    }
}

/// The present symbols and the pairs of them that recur, with their counts. A pair that is `cut` to
/// fit leaves a remnant, which takes further rounds to become a symbol.
fn candidates(symbols: &[Symbol], encoded: &Codes, cut: bool) -> Vec<(u32, Symbol)> {
    let codes = &encoded.codes;
    let mut counts = vec![0u32; symbols.len()];
    codes.iter().for_each(|&code| counts[usize::from(code)] += 1);

    // The code after each one; at the end of a string, one that no symbol has.
    let none = symbols.len();
    let mut nexts = [codes, &[0][..]].concat();
    encoded.offsets.iter().for_each(|&start| nexts[start as usize] = none as u16);
    let mut places: Vec<u32> =
        counts.iter().scan(0, |sum, count| Some(std::mem::replace(sum, *sum + count))).collect();
    let mut grouped = vec![0; codes.len()];
    for (&code, &next) in codes.iter().zip(&nexts[1..]) {
        let place = &mut places[usize::from(code)];
        grouped[*place as usize] = next;
        *place += 1;
    }

    let mut candidates: Vec<_> = counts.iter().copied().zip(symbols.iter().copied()).skip(SINGLES).collect();
    let mut pairs = vec![0u32; none + 1];
    for ((symbol, &count), &end) in symbols.iter().zip(&counts).zip(&places) {
        if count < 2 || symbol.len() == MAX_LEN {
            continue;
        }
        let nexts = &grouped[(end - count) as usize..end as usize];
        nexts.iter().for_each(|&next| pairs[usize::from(next)] += 1);
        for next in nexts.iter().map(|&next| usize::from(next)) {
            let count = std::mem::take(&mut pairs[next]);
            if count >= 2 && next != none && (cut || symbol.len() + symbols[next].len() <= MAX_LEN) {
                candidates.push((count, symbol.join(&symbols[next])));
            }
        }
    }
    candidates
}

/// Halves the table for as long as that makes the sample smaller, and returns the width of its codes.
fn narrow(matcher: &mut Matcher, sample: &mut Sample) -> usize {
    let ranked = matcher.ranked();
    let mut bits = code_bits(matcher.symbols.len());
    let mut ratio = sample.ratio(matcher);
    while bits > MIN_BITS {
        matcher.fill(ranked.iter().copied(), 1 << (bits - 1));
        let narrower = sample.ratio(matcher);
        if narrower > ratio {
            matcher.fill(ranked.iter().copied(), 1 << bits);
            break;
        }
        bits -= 1;
        ratio = narrower;
    }
    bits
}
