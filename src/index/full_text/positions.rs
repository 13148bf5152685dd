//! Where one term stands in each document that holds it. Any one position can be read alone.

use std::ops::Range;

use super::inversion::Occurrence;
use super::postings::{GROUP, Postings};
use super::stored::{after, prefetch_at};
use crate::kernel::packing::{extract, pack, width_of};

/// The bytes that say where a group's positions are, and in their low bits the width less one.
const ENTRY_LEN: usize = 5;
const WIDTH_BITS: u32 = 5;

/// Encodes the positions of `occurrences`, which `bounds` cuts into slots.
pub(super) fn encode(occurrences: &[Occurrence], bounds: &[usize]) -> Vec<u8> {
    let slots = bounds.len() - 1;
    let mut bytes = vec![0; ENTRY_LEN * slots.div_ceil(GROUP)];
    let mut positions = Vec::new();
    for (group, first) in (0..slots).step_by(GROUP).enumerate() {
        let occurrences = &occurrences[bounds[first]..bounds[slots.min(first + GROUP)]];
        positions.clear();
        positions.extend(occurrences.iter().map(|occurrence| u64::from(occurrence.position())));
        let width = width_of(positions.iter().fold(1, |all, position| all | position));
        let entry = (bytes.len() as u64) << WIDTH_BITS | u64::from(width - 1);
        bytes[ENTRY_LEN * group..][..ENTRY_LEN].copy_from_slice(&entry.to_le_bytes()[..ENTRY_LEN]);
        pack(&positions, 0, width, &mut bytes);
    }
    bytes
}

/// The positions in one slot of a list.
pub(super) struct WordPositions<'a> {
    packed: &'a [u8],
    width: u32,
    places: Range<usize>,
    less: i64,
}

impl<'a> WordPositions<'a> {
    /// Finds them in what [`encode`] wrote, and starts to load them. Each is to be lowered by `less`.
    #[inline(always)]
    pub fn new(bytes: &'a [u8], postings: &Postings<'_>, slot: usize, less: i64) -> Self {
        let entry = extract(bytes, 8 * ENTRY_LEN as u32, slot / GROUP);
        let packed = after(bytes, (entry >> WIDTH_BITS) as usize);
        let width = (entry % (1 << WIDTH_BITS)) as u32 + 1;
        let first = postings.occurrences_before(slot);
        prefetch_at(packed, first * width as usize / 8);
        Self {
            packed,
            width,
            places: first..(first + postings.frequency(slot) as usize).min(8 * packed.len()),
            less,
        }
    }

    /// Ascending.
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = i64> {
        self.places.clone().map(|at| extract(self.packed, self.width, at) as i64 - self.less)
    }
}
