//! The documents that hold one term, and how often, laid out to be searched without decoding.
//!
//! A list is a row of slots, each with a byte of frequency. A common term is *dense*: every document
//! has a slot. Otherwise only those that hold the term do, each with the low 16 bits of its number, and a table says
//! where each bucket of numbers starts: finding a document takes one look-up and one vector compare.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::documents::LONGEST_SPAN;
use super::inversion::Occurrence;
use super::stored::{U32s, after, lanes_at, prefetch_at, put_u32s};
use crate::kernel::lanes::{LANES, byte_mask, equal_u16_mask};
use crate::kernel::packing::ones;

/// How many slots share a peak frequency, and a width for their positions.
pub(super) const GROUP: usize = LANES;
/// Stands for this frequency and any above it.
pub(super) const SATURATED: u32 = u8::MAX as u32;
/// A list is dense if one document in this many holds the term.
const DENSE_FROM: usize = 16;
/// How many slots one compare covers.
const COMPARED: usize = LANES / 2;
const LOW_BITS: u32 = u16::BITS;
const HEADER_LEN: usize = 20;

/// Encodes ascending `occurrences`. Also returns where each slot's occurrences start, then their end.
pub(super) fn encode(occurrences: &[Occurrence]) -> (Vec<u8>, Vec<usize>) {
    let (documents, bounds) = group_by_document(occurrences);
    encode_grouped(documents, bounds)
}

/// Like [`encode`], given the ascending documents and where each one's occurrences start, then their end.
pub(super) fn encode_grouped(documents: Vec<u32>, mut bounds: Vec<usize>) -> (Vec<u8>, Vec<usize>) {
    let span = documents.last().map_or(0, |&last| last as usize + 1);
    let is_dense = span <= documents.len() * DENSE_FROM;
    let (shift, starts) = if is_dense { (0, Vec::new()) } else { buckets(&documents, span) };
    if is_dense {
        bounds = spread(
            documents.iter().map(|&document| document as usize).zip(bounds[1..].iter().copied()),
            span,
        );
    }
    let frequencies = || bounds.windows(2).map(|pair| (pair[1] - pair[0]).min(u32::MAX as usize) as u32);
    let mut large = Vec::new();
    let mut excesses = Vec::<u32>::new();
    for (slot, frequency) in (0..).zip(frequencies()).filter(|&(_, frequency)| frequency > SATURATED) {
        large.push(slot);
        excesses.push(excesses.last().unwrap_or(&0).wrapping_add(frequency - SATURATED));
    }

    let slots = bounds.len() - 1;
    let lows = if is_dense { &[][..] } else { &documents };
    let mut bytes =
        Vec::with_capacity(HEADER_LEN + 2 * lows.len() + slots + slots / GROUP + 4 * starts.len() + LANES);
    put_u32s(
        &mut bytes,
        [documents.len(), slots, shift as usize, starts.len(), large.len()].map(|value| value as u32),
    );
    bytes.extend(lows.iter().flat_map(|&document| (document as u16).to_le_bytes()));
    bytes.extend(frequencies().map(|frequency| frequency.min(SATURATED) as u8));
    let end = bytes.len();
    for group in (end - slots..end).step_by(GROUP) {
        bytes.push(peak_of(&bytes[group..end.min(group + GROUP)]));
    }
    put_u32s(&mut bytes, starts.into_iter().map(|start| start as u32).chain(large).chain(excesses));
    bytes.resize(bytes.len().max(end + LANES), 0);
    (bytes, bounds)
}

fn group_by_document(occurrences: &[Occurrence]) -> (Vec<u32>, Vec<usize>) {
    let mut documents = vec![0; occurrences.len()];
    let mut bounds = vec![0; occurrences.len() + 1];
    let mut count = 0;
    let mut last = u32::MAX;
    for (end, occurrence) in (1..).zip(occurrences) {
        count += usize::from(std::mem::replace(&mut last, occurrence.document()) != last);
        (documents[count - 1], bounds[count]) = (last, end);
    }
    documents.truncate(count);
    bounds.truncate(count + 1);
    (documents, bounds)
}

/// The bounds of `count` ranges that touch, given the ends of those that are not empty.
fn spread(ends: impl Iterator<Item = (usize, usize)>, count: usize) -> Vec<usize> {
    let mut bounds = vec![0; count + 1];
    ends.for_each(|(range, end)| bounds[range + 1] = end);
    bounds.iter_mut().fold(0, |before, bound| {
        *bound = before.max(*bound);
        *bound
    });
    bounds
}

/// The widest buckets in which one compare finds at least seven documents in eight: their shift and bounds.
fn buckets(documents: &[u32], span: usize) -> (u32, Vec<usize>) {
    let later = documents.get(COMPARED..).unwrap_or_default();
    let crowded = |shift: u32| documents.iter().zip(later).filter(|&(a, b)| (a ^ b) >> shift == 0).count();
    let widest = (span * COMPARED / documents.len()).ilog2().min(LOW_BITS);
    let shift = (0..=widest).rev().find(|&shift| crowded(shift) <= documents.len() / 8).unwrap_or(0);
    let ends = documents.iter().map(|document| (document >> shift) as usize).zip(1..);
    (shift, spread(ends, ((span - 1) >> shift) + 1))
}

#[inline(always)]
fn peak_of(frequencies: &[u8]) -> u8 {
    frequencies.iter().copied().fold(0, u8::max)
}

/// A view of what [`encode`] wrote. No bytes at all are an empty list.
#[derive(Clone, Copy)]
pub(super) struct Postings<'a> {
    document_frequency: usize,
    slots: usize,
    shift: u32,
    /// Like `frequencies`, this runs on past the last slot, so that whole lanes can be loaded.
    lows: &'a [u8],
    frequencies: &'a [u8],
    peaks: &'a [u8],
    /// Empty in a dense list.
    starts: U32s<'a>,
    /// The slots whose frequency passes [`SATURATED`], and the running sum of by how much.
    large: U32s<'a>,
    excesses: U32s<'a>,
}

impl<'a> Postings<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        let [document_frequency, slots, shift, starts, large] =
            std::array::from_fn(|at| U32s::new(bytes).get(at) as usize);
        let lows = after(bytes, HEADER_LEN);
        let frequencies = after(lows, if starts == 0 { 0 } else { 2 * slots });
        let slots = slots.min(frequencies.len());
        let peaks = &frequencies[slots..];
        let (starts, rest) = U32s::new(after(peaks, slots.div_ceil(GROUP))).split(starts);
        let (large, excesses) = rest.split(large);
        let document_frequency = document_frequency.min(slots);
        let shift = (shift as u32).min(LOW_BITS);
        Self { document_frequency, slots, shift, lows, frequencies, peaks, starts, large, excesses }
    }

    /// How many documents hold the term.
    #[inline(always)]
    pub fn document_frequency(&self) -> usize {
        self.document_frequency
    }

    /// Whether each document's slot is its number.
    #[inline(always)]
    pub fn is_dense(&self) -> bool {
        self.starts.len() == 0
    }

    /// Each document's frequency, up to the last holder's, if the list stores just that.
    #[inline(always)]
    pub fn by_document(&self) -> Option<&'a [u8]> {
        (self.is_dense() && self.large.len() == 0).then(|| &self.frequencies[..self.slots])
    }

    /// A range of slots that takes in those of the documents `first..=last`.
    #[inline(always)]
    fn around(&self, first: u32, last: u32) -> Range<usize> {
        if self.is_dense() {
            return first as usize..self.slots.min(last as usize + 1);
        }
        let start = |bucket: u32| self.starts.get((bucket as usize).min(self.starts.len() - 1)) as usize;
        start(first >> self.shift)..start((last >> self.shift) + 1).min(self.slots)
    }

    /// Whether `document` has a slot, and if so which. Seldom branches, so that look-ups overlap.
    #[inline(always)]
    pub fn find(&self, document: u32) -> (bool, usize) {
        let Range { mut start, end } = self.around(document, document);
        while !self.is_dense() {
            let lane =
                equal_u16_mask(lanes_at(self.lows, 2 * start), document as u16).trailing_zeros() as usize;
            start += lane;
            if lane.min(end.saturating_sub(start) * COMPARED) < COMPARED {
                break;
            }
        }
        (start < end, start)
    }

    /// How often `document` holds the term.
    #[inline(always)]
    pub fn frequency_in(&self, document: u32) -> u32 {
        let (is_found, slot) = self.find(document);
        self.frequency(select_unpredictable(is_found, slot, 0)) * u32::from(is_found)
    }

    /// Sets each of `frequencies` to how often the same one of `documents` holds the term.
    #[inline(always)]
    pub fn frequencies_in(&self, documents: &[u32], frequencies: &mut [u32]) {
        let pairs = frequencies.iter_mut().zip(documents);
        if let Some(stored) = self.by_document() {
            for (frequency, &document) in pairs {
                *frequency = stored.get(document as usize).map_or(0, |&stored| stored.into());
            }
            return;
        }
        // Far-apart documents each miss the cache, and a short loop keeps many such loads in flight.
        if documents.len() < self.starts.len() {
            for &document in documents {
                let slot = self.starts.get((document >> self.shift) as usize) as usize;
                prefetch_at(self.lows, 2 * slot);
                prefetch_at(self.lows, 2 * slot + LANES - 1);
                prefetch_at(self.frequencies, slot);
            }
        }
        for (frequency, &document) in pairs {
            *frequency = self.frequency_in(document);
        }
    }

    #[inline(always)]
    pub fn frequency(&self, slot: usize) -> u32 {
        match self.frequencies.get(slot).map_or(0, |&frequency| frequency.into()) {
            SATURATED => SATURATED.saturating_add(self.excess(slot..slot + 1)),
            exact => exact,
        }
    }

    #[cold]
    fn excess(&self, slots: Range<usize>) -> u32 {
        let before = |slot: usize| {
            let count = self.large.partition_point(|large| (large as usize) < slot);
            count.checked_sub(1).map_or(0, |last| self.excesses.get(last))
        };
        before(slots.end).wrapping_sub(before(slots.start))
    }

    /// The sum of the frequencies that come before `slot` in its group.
    #[inline(always)]
    pub fn occurrences_before(&self, slot: usize) -> usize {
        let group = slot - slot % GROUP;
        let count = (slot % GROUP) as u8;
        let mut earlier = *lanes_at(self.frequencies, group);
        for (lane, frequency) in (0..).zip(&mut earlier) {
            *frequency = if lane < count { *frequency } else { 0 };
        }
        let sum: usize = earlier.into_iter().map(usize::from).sum();
        sum + if self.large.len() > 0 { self.excess(group..slot) as usize } else { 0 }
    }

    /// No document in `first..=last` has a greater frequency, unless this is [`SATURATED`].
    #[inline(always)]
    pub fn peak(&self, first: u32, last: u32) -> u32 {
        let slots = self.around(first, last);
        let peaks = self.peaks.get(slots.start / GROUP..slots.end.div_ceil(GROUP));
        if slots.is_empty() { 0 } else { peak_of(peaks.unwrap_or_default()).into() }
    }

    /// The slots in stretches whose documents differ only in their low bits, with the high bits.
    #[inline(always)]
    pub fn stretches(&self) -> impl Iterator<Item = (u32, Range<usize>)> {
        let highs = (0..LONGEST_SPAN).step_by(1 << LOW_BITS);
        let stretches = highs.map(|high| (high, self.around(high, high | u32::from(u16::MAX))));
        stretches.take_while(|(_, slots)| slots.start < self.slots)
    }

    /// The document of `slot`, which lies in the stretch that has the bits `high`.
    #[inline(always)]
    pub fn document(&self, high: u32, slot: usize) -> u32 {
        if self.is_dense() {
            return slot as u32;
        }
        high | self.lows.as_chunks().0.get(slot).map_or(0, |&low| u16::from_le_bytes(low).into())
    }

    /// Visits each document that holds the term, ascending, with its frequency.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(u32, u32)) {
        for (high, slots) in self.stretches() {
            for start in slots.clone().step_by(LANES) {
                for lane in ones(self.at_least(start..slots.end, 1)) {
                    visit(self.document(high, start + lane), self.frequency(start + lane));
                }
            }
        }
    }

    /// A bit for each of the first [`LANES`] of `slots` whose frequency is at least `least`.
    #[inline(always)]
    pub fn at_least(&self, slots: Range<usize>, least: u8) -> u64 {
        let missing = LANES.saturating_sub(slots.end.min(self.slots).saturating_sub(slots.start));
        byte_mask(lanes_at(self.frequencies, slots.start), |frequency| frequency >= least)
            & u64::MAX.unbounded_shr(missing as u32)
    }
}
