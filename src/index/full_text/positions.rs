//! Where one term stands in each document that holds it. Any one position can be read alone.

use super::inversion::Occurrence;
use super::postings::{GROUP, Postings};
use super::stored::after;
use crate::kernel::packing::{extract, pack, width_of, word_at};

/// Encodes the positions of `occurrences`, which `bounds` cuts into documents.
pub(super) fn encode(occurrences: &[Occurrence], bounds: &[usize]) -> Vec<u8> {
    let postings = bounds.len() - 1;
    let mut bytes = vec![0; 8 * postings.div_ceil(GROUP)];
    let mut positions = Vec::new();
    for (group, first) in (0..postings).step_by(GROUP).enumerate() {
        let occurrences = &occurrences[bounds[first]..bounds[postings.min(first + GROUP)]];
        positions.clear();
        positions.extend(occurrences.iter().map(|occurrence| u64::from(occurrence.position())));
        let width = width_of(positions.iter().fold(1, |all, position| all | position));
        let entry = (bytes.len() as u64) << 8 | u64::from(width);
        bytes[8 * group..][..8].copy_from_slice(&entry.to_le_bytes());
        pack(&positions, 0, width, &mut bytes);
    }
    bytes
}

/// The positions of `posting`, ascending, from what [`encode`] wrote.
#[inline(always)]
pub(super) fn of<'a>(
    bytes: &'a [u8],
    postings: &Postings<'_>,
    posting: usize,
) -> impl Iterator<Item = i64> + use<'a> {
    let entry = word_at(bytes, 8 * (posting / GROUP));
    let (packed, width) = (after(bytes, (entry >> 8) as usize), u32::from(entry as u8).clamp(1, u32::BITS));
    let first = postings.occurrences_before(posting);
    let end = (first + postings.frequency(posting) as usize).min(8 * packed.len());
    (first..end).map(move |at| extract(packed, width, at) as i64)
}
