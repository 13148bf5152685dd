//! Reads the parts that format version 1 wrote. Their dictionary is a hash table, and their lists have a byte for
//! each frequency. Each list is converted when it is first used.

use super::dictionary::{TermEntry, malformed};
use super::documents::LONGEST_SPAN;
use super::inversion::Occurrence;
use super::part::TermList;
use super::postings::{self, GROUP};
use super::stored::{U32s, after};
use crate::base::Result;
use crate::io::Block;
use crate::kernel::packing::{extract, word_at};

/// Every page that `directory` lists.
pub(super) fn pages(directory: &[u8]) -> impl ExactSizeIterator<Item = Block> {
    directory
        .as_chunks::<16>()
        .0
        .iter()
        .map(|entry| Block { offset: word_at(entry, 0), len: word_at(entry, 8) })
}

/// The page that holds `term`, if any does.
pub(super) fn page_of(directory: &[u8], term: &[u8]) -> Option<Block> {
    let page = (u128::from(crc32fast::hash(term)) * pages(directory).len() as u128) >> u32::BITS;
    pages(directory).nth(page as usize)
}

/// The entries of the terms in `page` that are `wanted`.
pub(super) fn entries(mut page: &[u8], wanted: impl Fn(&[u8]) -> bool) -> Result<Vec<TermEntry<'_>>> {
    let mut found = Vec::new();
    while let Some(&[term_len, low, high]) = page.split_off(..3) {
        let term = page.split_off(..term_len.into()).ok_or_else(malformed)?;
        let body = page.split_off(..u16::from_le_bytes([low, high]).into());
        match body.and_then(<[u8]>::split_first).ok_or_else(malformed)? {
            _ if !wanted(term) => {}
            (1, mut blocks) => found.push(TermEntry::read_blocks(&mut blocks)?),
            (_, occurrences) => found.push(TermEntry::Inline(occurrences)),
        }
    }
    Ok(found)
}

/// The list in today's form.
pub(super) fn converted(postings: &[u8], positions: Option<&[u8]>) -> Result<TermList> {
    let slots = read_slots(postings).ok_or_else(malformed)?;
    let Some(positions) = positions else {
        let holders = slots.into_iter().filter(|&(_, frequency)| frequency > 0);
        return Ok(TermList {
            postings: postings::encode_frequencies(holders).into(),
            ..TermList::default()
        });
    };
    let mut occurrences = Vec::new();
    for (group, slots) in slots.chunks(GROUP).enumerate() {
        let entry = word_at(positions, 8 * group);
        let packed = after(positions, (entry >> 8) as usize);
        let width = u32::from(entry as u8).clamp(1, u32::BITS);
        let documents =
            slots.iter().flat_map(|&(document, count)| std::iter::repeat_n(document, count as usize));
        // A position takes at least a bit, whatever the frequencies claim.
        let documents = documents.take(8 * positions.len() - occurrences.len()).enumerate();
        occurrences.extend(
            documents.map(|(at, document)| Occurrence::new(document, extract(packed, width, at) as u32)),
        );
    }
    Ok(TermList::encode(&occurrences, true))
}

/// Each slot's document and frequency.
fn read_slots(mut bytes: &[u8]) -> Option<Vec<(u32, u32)>> {
    let header = U32s::new(bytes.split_off(..20)?);
    let [_, count, shift, buckets, large] = std::array::from_fn(|at| header.get(at) as usize);
    let lows = bytes.split_off(..if buckets == 0 { 0 } else { 2 * count })?.as_chunks().0;
    let frequencies = bytes.split_off(..count)?;
    bytes.split_off(..count.div_ceil(GROUP))?;
    let starts = U32s::new(bytes.split_off(..4 * buckets)?);
    let (large, excesses) = U32s::new(bytes.split_off(..8 * large)?).split(large);
    let mut slots: Vec<_> =
        (0..).zip(frequencies).map(|(slot, &frequency)| (slot, u32::from(frequency))).collect();
    for (slot, (&low, (document, _))) in lows.iter().zip(&mut slots).enumerate() {
        let bucket = starts.partition_point(|start| start as usize <= slot).checked_sub(1)? as u32;
        *document = bucket.checked_shl(shift as u32)? & !0xFFFF | u32::from(u16::from_le_bytes(low));
    }
    for at in 0..large.len() {
        let (_, frequency) = slots.get_mut(large.get(at) as usize)?;
        *frequency =
            frequency.saturating_add(excesses.get(at).wrapping_sub(excesses.get(at.wrapping_sub(1))));
    }
    let is_sound =
        slots.is_sorted_by(|a, b| a.0 < b.0) && slots.last().is_none_or(|last| last.0 < LONGEST_SPAN);
    is_sound.then_some(slots)
}
