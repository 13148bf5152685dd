//! The documents that hold one term, and how often, laid out to be searched without decoding.
//!
//! A list is a row of slots. A common term is *dense*: every document has a slot. Otherwise only those that hold
//! the term do, each with the low 16 bits of its number, and a table says where each bucket of numbers starts:
//! finding a document takes one look-up and one vector compare.
//!
//! The frequencies of each 64 slots are bit-sliced (O'Neil and Quass, "Improved Query Performance with Variant
//! Indexes", 1997): a word holds one bit of them all. So they take only as many bits as the greatest needs, and a few
//! operations compare or add them all.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::documents::LONGEST_SPAN;
use super::inversion::Occurrence;
use super::stored::{U32s, after, lanes_at, prefetch_at, put_u32s};
use crate::kernel::lanes::{LANES, bit_of_each, equal_u16_mask};
use crate::kernel::packing::ones;
use crate::kernel::vectorized;

/// How many slots share their bit slices, a peak frequency, and a width for their positions.
pub(super) const GROUP: usize = LANES;
/// As a peak, stands for this frequency and any above it.
pub(super) const SATURATED: u32 = u8::MAX as u32;
/// A list is dense if one document in this many holds the term.
const DENSE_FROM: usize = 16;
/// How many slots one compare covers.
const COMPARED: usize = LANES / 2;
const LOW_BITS: u32 = u16::BITS;
const HEADER_LEN: usize = 16;
/// This many bit slices are read whether or not a group has them, as a branch on that would be mispredicted.
const USUAL_SLICES: usize = 4;

/// Encodes ascending `occurrences`. Also returns where each slot's occurrences start, then their end.
pub(super) fn encode(occurrences: &[Occurrence]) -> (Vec<u8>, Vec<usize>) {
    let (documents, bounds) = group_by_document(occurrences);
    encode_grouped(documents, bounds)
}

/// Encodes ascending documents, each with its frequency.
pub(super) fn encode_frequencies(frequencies: impl Iterator<Item = (u32, u32)>) -> Vec<u8> {
    let mut end = 0;
    let with_end = |(document, frequency)| {
        end += frequency as usize;
        (document, end)
    };
    let mut lists = (Vec::new(), vec![0]);
    lists.extend(frequencies.map(with_end));
    let (documents, bounds) = lists;
    encode_grouped(documents, bounds).0
}

/// Like [`encode`], given the ascending documents and where each one's occurrences start, then their end.
fn encode_grouped(documents: Vec<u32>, mut bounds: Vec<usize>) -> (Vec<u8>, Vec<usize>) {
    let span = documents.last().map_or(0, |&last| last as usize + 1);
    let is_dense = span <= documents.len() * DENSE_FROM;
    let (shift, starts) = if is_dense { (0, Vec::new()) } else { buckets(&documents, span) };
    if is_dense {
        bounds = spread(
            documents.iter().map(|&document| document as usize).zip(bounds[1..].iter().copied()),
            span,
        );
    }
    let slots = bounds.len() - 1;
    let groups = slots.div_ceil(GROUP);
    let least = u32::from(!is_dense);
    let mut peaks = Vec::with_capacity(groups);
    let mut ends = Vec::with_capacity(groups);
    let mut slices = Vec::<u64>::with_capacity(2 * groups);
    vectorized(
        #[inline(always)]
        || {
            for first in (0..slots).step_by(GROUP) {
                let mut stored = [0; GROUP];
                for (stored, pair) in stored.iter_mut().zip(bounds[first..].windows(2)) {
                    *stored = ((pair[1] - pair[0]).min(u32::MAX as usize) as u32).saturating_sub(least);
                }
                let peak = stored.into_iter().fold(0, u32::max);
                for bit in 0..u32::BITS - peak.leading_zeros() {
                    slices.push(
                        (0..GROUP).fold(0, |slice, lane| slice | u64::from(stored[lane] >> bit & 1) << lane),
                    );
                }
                peaks.push((peak + least).min(SATURATED) as u8);
                ends.push(slices.len() as u32);
            }
        },
    );
    let lows = if is_dense { &[][..] } else { &documents };
    let mut bytes = Vec::with_capacity(
        HEADER_LEN + 5 * groups + 8 * slices.len() + 2 * lows.len() + 4 * starts.len() + 2 * LANES,
    );
    put_u32s(&mut bytes, [documents.len(), slots, shift as usize, starts.len()].map(|value| value as u32));
    put_u32s(&mut bytes, [0].into_iter().chain(ends));
    bytes.extend(slices.into_iter().flat_map(u64::to_le_bytes));
    bytes.extend(lows.iter().flat_map(|&document| (document as u16).to_le_bytes()));
    let end = bytes.len();
    bytes.extend(peaks);
    put_u32s(&mut bytes, starts.into_iter().map(|start| start as u32));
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

/// A view of what [`encode`] wrote. No bytes at all are an empty list.
#[derive(Clone, Copy)]
pub(super) struct Postings<'a> {
    document_frequency: usize,
    slots: usize,
    shift: u32,
    /// Where each group's bit slices start, and then their end.
    slice_starts: U32s<'a>,
    /// Like `lows`, this runs on past its last, so that whole lanes can be loaded.
    slices: &'a [[u8; 8]],
    lows: &'a [u8],
    peaks: &'a [u8],
    /// Empty in a dense list.
    starts: U32s<'a>,
}

impl<'a> Postings<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        let (header, rest) = U32s::new(bytes).split(HEADER_LEN / 4);
        let [document_frequency, slots, shift, starts] = std::array::from_fn(|at| header.get(at) as usize);
        let slots = slots.min(GROUP * rest.len()).min(LONGEST_SPAN as usize);
        let groups = slots.div_ceil(GROUP);
        let (slice_starts, _) = rest.split(groups + 1);
        let slices = after(bytes, HEADER_LEN + 4 * (groups + 1));
        let lows = after(slices, 8 * slice_starts.get(groups) as usize);
        let peaks = after(lows, if starts == 0 { 0 } else { 2 * slots });
        Self {
            document_frequency: document_frequency.min(slots),
            slots,
            shift: (shift as u32).min(LOW_BITS),
            slice_starts,
            slices: slices.as_chunks().0,
            lows,
            peaks,
            starts: U32s::new(after(peaks, groups)).split(starts).0,
        }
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
        if self.is_dense() {
            return ((document as usize) < self.slots, document as usize);
        }
        let Range { mut start, end } = self.starts.between((document >> self.shift) as usize);
        let end = end.min(self.slots);
        loop {
            let lane =
                equal_u16_mask(lanes_at(self.lows, 2 * start), document as u16).trailing_zeros() as usize;
            start += lane;
            if select_unpredictable(lane < COMPARED, end, start) >= end {
                return (start < end, start);
            }
        }
    }

    /// How often `document` holds the term.
    #[inline(always)]
    pub fn frequency_in(&self, document: u32) -> u32 {
        let (is_found, slot) = self.find(document);
        self.frequency(select_unpredictable(is_found, slot, 0)) * u32::from(is_found)
    }

    /// Whether `document` holds the term.
    #[inline(always)]
    pub fn holds(&self, document: u32) -> bool {
        if self.is_dense() { self.stored(document as usize) > 0 } else { self.find(document).0 }
    }

    /// Starts to load what finding `documents` takes. If they are far apart each misses the cache, and a short loop
    /// keeps many such loads in flight.
    #[inline(always)]
    pub fn prefetch(&self, documents: &[u32]) {
        if documents.len() < self.starts.len() {
            for &document in documents {
                let slot = self.starts.get((document >> self.shift) as usize) as usize;
                prefetch_at(self.lows, 2 * slot);
                prefetch_at(self.lows, 2 * slot + LANES - 1);
            }
        }
    }

    /// Sets each of `frequencies` to how often the same one of `documents` holds the term.
    #[inline(always)]
    pub fn frequencies_in(&self, documents: &[u32], frequencies: &mut [u32]) {
        if self.is_dense() {
            for (frequency, &document) in frequencies.iter_mut().zip(documents) {
                *frequency = self.stored(document as usize);
            }
            return;
        }
        self.prefetch(documents);
        // Few documents are in a sparse list, so all are sought before any frequency is read.
        for (frequencies, documents) in frequencies.chunks_mut(LANES).zip(documents.chunks(LANES)) {
            let mut found = 0;
            for (lane, (slot, &document)) in frequencies.iter_mut().zip(documents).enumerate() {
                let (is_found, own) = self.find(document);
                *slot = select_unpredictable(is_found, own as u32, 0);
                found |= u64::from(is_found) << lane;
            }
            for lane in ones(found) {
                frequencies[lane] = self.frequency(frequencies[lane] as usize);
            }
        }
    }

    /// What every slot's frequency is stored less.
    #[inline(always)]
    fn least(&self) -> u32 {
        u32::from(!self.is_dense())
    }

    /// The bit slices of `group`, the lowest first, and all that follows them; and how many it has.
    #[inline(always)]
    fn slices_from(&self, group: usize) -> (&'a [[u8; 8]], usize) {
        let Range { start, end } = self.slice_starts.between(group);
        (self.slices.get(start..).unwrap_or_default(), end.wrapping_sub(start).min(u32::BITS as usize))
    }

    #[inline(always)]
    fn slices_of(&self, group: usize) -> impl Iterator<Item = u64> + 'a {
        let (slices, count) = self.slices_from(group);
        slices.iter().take(count).map(|&slice| u64::from_le_bytes(slice))
    }

    #[inline(always)]
    fn stored(&self, slot: usize) -> u32 {
        let bit_of = |(bit, &slice): (usize, &[u8; 8])| {
            ((u64::from_le_bytes(slice) >> (slot % GROUP)) as u32 & 1) << bit
        };
        let (slices, count) = self.slices_from(slot / GROUP);
        match slices.first_chunk::<USUAL_SLICES>() {
            Some(usual) if count <= USUAL_SLICES => {
                bit_of_each(usual, (slot % GROUP) as u32) & !(u32::MAX << count)
            }
            _ => slices.iter().take(count).enumerate().map(bit_of).sum(),
        }
    }

    #[inline(always)]
    pub fn frequency(&self, slot: usize) -> u32 {
        self.stored(slot).saturating_add(self.least())
    }

    /// The frequency of each slot of `group`.
    #[inline(always)]
    pub fn frequencies_of(&self, group: usize) -> [u32; GROUP] {
        let mut frequencies = [self.least(); GROUP];
        for (bit, slice) in self.slices_of(group).enumerate() {
            let halves = [slice as u32, (slice >> 32) as u32];
            for (frequencies, half) in frequencies.as_chunks_mut::<32>().0.iter_mut().zip(halves) {
                for (lane, frequency) in frequencies.iter_mut().enumerate() {
                    *frequency = frequency.wrapping_add((half >> lane & 1) << bit);
                }
            }
        }
        frequencies
    }

    /// The sum of the frequencies that come before `slot` in its group.
    #[inline(always)]
    pub fn occurrences_before(&self, slot: usize) -> usize {
        let earlier = !(u64::MAX << (slot % GROUP));
        let sums = self
            .slices_of(slot / GROUP)
            .enumerate()
            .map(|(bit, slice)| ((slice & earlier).count_ones() as usize) << bit);
        sums.sum::<usize>() + slot % GROUP * self.least() as usize
    }

    /// No document in `first..=last` has a greater frequency, unless this is [`SATURATED`].
    #[inline(always)]
    pub fn peak(&self, first: u32, last: u32) -> u32 {
        let slots = self.around(first, last);
        let peaks = self.peaks.get(slots.start / GROUP..slots.end.div_ceil(GROUP));
        if slots.is_empty() { 0 } else { peaks.unwrap_or_default().iter().copied().fold(0, u8::max).into() }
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
            for (group, lanes) in groups_of(slots) {
                let holders = lanes & self.at_least(group, 1);
                if holders != 0 {
                    let frequencies = self.frequencies_of(group);
                    for lane in ones(holders) {
                        visit(self.document(high, group * GROUP + lane), frequencies[lane]);
                    }
                }
            }
        }
    }

    /// A bit for each slot of `group` whose frequency is at least `least`. Those past the last are arbitrary.
    #[inline(always)]
    pub fn at_least(&self, group: usize, least: u8) -> u64 {
        let mut wanted = u32::from(least).saturating_sub(self.least());
        let mut passing = u64::MAX;
        if self.peaks.get(group).is_none_or(|&peak| peak < least) {
            return 0;
        }
        for slice in self.slices_of(group) {
            passing = select_unpredictable(wanted & 1 == 1, passing & slice, passing | slice);
            wanted >>= 1;
        }
        if wanted == 0 { passing } else { 0 }
    }
}

/// Each group that `slots` reach into, with a bit for each of its slots that is among them.
#[inline(always)]
pub(super) fn groups_of(slots: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    (slots.start / GROUP..slots.end.div_ceil(GROUP)).map(move |group| {
        let before =
            |slot: usize| !u64::MAX.unbounded_shl(slot.saturating_sub(group * GROUP).min(GROUP) as u32);
        (group, before(slots.end) & !before(slots.start))
    })
}
