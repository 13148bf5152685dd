//! The documents that hold one term, and how often, laid out to be searched without decoding.
//!
//! A posting is the low 16 bits of a document number and a byte of frequency. A table says where each
//! bucket of document numbers starts, so finding a document takes one look-up and one vector compare.

use std::ops::Range;

use super::inversion::Occurrence;
use super::stored::{U32s, after, lanes_at, put_u32s};
use crate::kernel::lanes::{LANES, byte_mask, equal_u16_mask};

/// How many postings share a peak frequency, and a width for their positions.
pub(super) const GROUP: usize = LANES;
/// Stands for this frequency and any above it.
pub(super) const SATURATED: u32 = u8::MAX as u32;
/// How many postings one compare covers.
const COMPARED: usize = LANES / 2;
const LOW_BITS: u32 = u16::BITS;
const HEADER_LEN: usize = 16;

/// Encodes ascending `occurrences`. Also returns where each document's occurrences start, then their end.
pub(super) fn encode(occurrences: &[Occurrence]) -> (Vec<u8>, Vec<usize>) {
    let (documents, bounds) = group_by_document(occurrences);
    let frequencies = || bounds.windows(2).map(|pair| (pair[1] - pair[0]).min(u32::MAX as usize) as u32);
    let shift = bucket_shift(&documents);
    let buckets = documents.last().map_or(0, |last| (last >> shift) + 1);
    let mut starts = vec![0; buckets as usize + 1];
    for (end, document) in (1..).zip(&documents) {
        starts[(document >> shift) as usize + 1] = end;
    }
    for bucket in 1..starts.len() {
        starts[bucket] = starts[bucket].max(starts[bucket - 1]);
    }
    let (mut large, mut excesses) = (Vec::new(), Vec::<u32>::new());
    for (posting, frequency) in (0..).zip(frequencies()).filter(|&(_, frequency)| frequency > SATURATED) {
        large.push(posting);
        excesses.push(excesses.last().unwrap_or(&0).wrapping_add(frequency - SATURATED));
    }

    let count = documents.len();
    let mut bytes = Vec::with_capacity(HEADER_LEN + 3 * count + count / GROUP + 4 * starts.len() + LANES);
    put_u32s(&mut bytes, [count as u32, shift, buckets, large.len() as u32]);
    bytes.extend(documents.iter().flat_map(|&document| (document as u16).to_le_bytes()));
    bytes.extend(frequencies().map(|frequency| frequency.min(SATURATED) as u8));
    let end = bytes.len();
    for group in (end - count..end).step_by(GROUP) {
        bytes.push(peak_of(&bytes[group..end.min(group + GROUP)]));
    }
    put_u32s(&mut bytes, starts.into_iter().chain(large).chain(excesses));
    bytes.resize(bytes.len().max(end + LANES), 0);
    (bytes, bounds)
}

fn group_by_document(occurrences: &[Occurrence]) -> (Vec<u32>, Vec<usize>) {
    let (mut documents, mut bounds) = (vec![0; occurrences.len()], vec![0; occurrences.len() + 1]);
    let (mut count, mut last) = (0, None);
    for (end, occurrence) in (1..).zip(occurrences) {
        count += usize::from(last.replace(occurrence.document()) != Some(occurrence.document()));
        (documents[count - 1], bounds[count]) = (occurrence.document(), end);
    }
    documents.truncate(count);
    bounds.truncate(count + 1);
    (documents, bounds)
}

/// The widest buckets in which one compare finds at least seven postings in eight.
fn bucket_shift(documents: &[u32]) -> u32 {
    let later = documents.get(COMPARED..).unwrap_or_default();
    let crowded = |shift: u32| documents.iter().zip(later).filter(|&(a, b)| (a ^ b) >> shift == 0).count();
    let span = documents.last().map_or(0, |&last| last as usize);
    let widest = (span * COMPARED / documents.len().max(1)).max(1).ilog2().clamp(COMPARED.ilog2(), LOW_BITS);
    (0..=widest).rev().find(|&shift| crowded(shift) <= documents.len() / 8).unwrap_or(0)
}

#[inline(always)]
fn peak_of(frequencies: &[u8]) -> u8 {
    frequencies.iter().copied().fold(0, u8::max)
}

/// A view of what [`encode`] wrote. No bytes at all are an empty list.
#[derive(Clone, Copy)]
pub(super) struct Postings<'a> {
    len: usize,
    shift: u32,
    /// Like `frequencies`, this runs on past the last posting, so that whole lanes can be loaded.
    lows: &'a [u8],
    frequencies: &'a [u8],
    peaks: &'a [u8],
    starts: U32s<'a>,
    /// The postings whose frequency passes [`SATURATED`], and the running sum of by how much.
    large: U32s<'a>,
    excesses: U32s<'a>,
}

impl<'a> Postings<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        let [len, shift, buckets, large] = std::array::from_fn(|at| U32s::new(bytes).get(at) as usize);
        let lows = after(bytes, HEADER_LEN);
        let len = len.min(lows.len() / 3);
        let frequencies = &lows[2 * len..];
        let peaks = &frequencies[len..];
        let (starts, rest) = U32s::new(after(peaks, len.div_ceil(GROUP))).split(buckets + 1);
        let (large, excesses) = rest.split(large);
        Self { len, shift: (shift as u32).min(LOW_BITS), lows, frequencies, peaks, starts, large, excesses }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The postings of the buckets that `first..=last` touches.
    #[inline(always)]
    fn around(&self, first: u32, last: u32) -> Range<usize> {
        let start = |bucket: usize| {
            if bucket < self.starts.len() { self.starts.get(bucket) as usize } else { self.len }
        };
        start((first >> self.shift) as usize)..start((last >> self.shift) as usize + 1).min(self.len)
    }

    /// Whether `document` has a posting, and if so which. Seldom branches, so that look-ups overlap.
    #[inline(always)]
    pub fn find(&self, document: u32) -> (bool, usize) {
        let Range { mut start, end } = self.around(document, document);
        loop {
            let lane =
                equal_u16_mask(lanes_at(self.lows, 2 * start), document as u16).trailing_zeros() as usize;
            start += lane;
            if (lane < COMPARED) | (start >= end) {
                return (start < end, start);
            }
        }
    }

    /// How often `document` holds the term.
    #[inline(always)]
    pub fn frequency_in(&self, document: u32) -> u32 {
        let (is_found, posting) = self.find(document);
        self.exact(posting, self.saturated(posting) * u32::from(is_found))
    }

    #[inline(always)]
    pub fn frequency(&self, posting: usize) -> u32 {
        self.exact(posting, self.saturated(posting))
    }

    #[inline(always)]
    fn saturated(&self, posting: usize) -> u32 {
        self.frequencies.get(posting).map_or(0, |&frequency| frequency.into())
    }

    #[inline(always)]
    fn exact(&self, posting: usize, saturated: u32) -> u32 {
        if saturated == SATURATED {
            SATURATED.saturating_add(self.excess(posting..posting + 1))
        } else {
            saturated
        }
    }

    #[cold]
    fn excess(&self, postings: Range<usize>) -> u32 {
        let before = |posting: usize| {
            let count = self.large.partition_point(|large| (large as usize) < posting);
            count.checked_sub(1).map_or(0, |last| self.excesses.get(last))
        };
        before(postings.end).wrapping_sub(before(postings.start))
    }

    /// The sum of the frequencies that come before `posting` in its group.
    #[inline(always)]
    pub fn occurrences_before(&self, posting: usize) -> usize {
        let (group, count) = (posting - posting % GROUP, (posting % GROUP) as u8);
        let lanes = (0..GROUP as u8).zip(lanes_at(self.frequencies, group));
        let sum: u16 =
            lanes.map(|(lane, &frequency)| u16::from(if lane < count { frequency } else { 0 })).sum();
        usize::from(sum) + if self.large.len() > 0 { self.excess(group..posting) as usize } else { 0 }
    }

    /// No document in `first..=last` has a greater frequency, unless this is [`SATURATED`].
    #[inline(always)]
    pub fn peak(&self, first: u32, last: u32) -> u32 {
        let postings = self.around(first, last);
        let peaks = self.peaks.get(postings.start / GROUP..postings.end.div_ceil(GROUP));
        if postings.is_empty() { 0 } else { peak_of(peaks.unwrap_or_default()).into() }
    }

    /// The postings in stretches whose documents differ only in their low bits, with the high bits.
    #[inline(always)]
    pub fn stretches(&self) -> impl Iterator<Item = (u32, Range<usize>)> {
        let highs = (0..super::documents::LONGEST_SPAN).step_by(1 << LOW_BITS);
        let stretches = highs.map(|high| (high, self.around(high, high | u32::from(u16::MAX))));
        stretches.take_while(|(_, postings)| postings.start < self.len)
    }

    /// The document of `posting`, which lies in the stretch that has the bits `high`.
    #[inline(always)]
    pub fn document(&self, high: u32, posting: usize) -> u32 {
        high | self.lows.as_chunks().0.get(posting).map_or(0, |&low| u16::from_le_bytes(low).into())
    }

    /// Each document, ascending, with its posting.
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = (u32, usize)> {
        let stretch = move |(high, postings): (u32, Range<usize>)| {
            postings.map(move |at| (self.document(high, at), at))
        };
        self.stretches().flat_map(stretch)
    }

    /// A bit for each of the first [`LANES`] of `postings` whose frequency is at least `least`.
    #[inline(always)]
    pub fn at_least(&self, postings: Range<usize>, least: u8) -> u64 {
        let wanted = u64::MAX >> LANES.saturating_sub(postings.len().max(1));
        byte_mask(lanes_at(self.frequencies, postings.start), |frequency| frequency >= least) & wanted
    }
}
