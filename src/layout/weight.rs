//! The weight of rows: about the memory that encoding them takes. It limits the size of a page,
//! and with that what a reader will allocate for one.

use std::ops::Range;

use super::nesting::{Fanout, Leaf, Values};

/// The most that a page of several rows may weigh.
pub(crate) const PAGE_WEIGHT: usize = 8 << 20;
/// A heavier page, which is a single row, stores at least a byte for each this much of its weight.
pub(super) const WEIGHT_PER_BYTE: u64 = 1 << 15;

/// What an item of a list layer weighs beyond the 1 of every item.
pub(super) const LIST_WEIGHT: usize = 8;

/// The weight of a slot of `width` bytes, or with zero, of any other slot but for its string.
#[inline]
pub(super) fn slot_weight(width: usize) -> usize {
    width.max(8)
}

pub(crate) fn weight(leaf: &Leaf, rows: Range<usize>) -> usize {
    let mut items = rows;
    let mut weight = 0;
    for layer in &leaf.layers {
        weight += items.len() * if matches!(layer.fanout, Fanout::List(_)) { 1 + LIST_WEIGHT } else { 1 };
        items = layer.children(items);
    }
    let width = if let Values::Fixed { width, .. } = leaf.values { width } else { 0 };
    weight + items.len() * slot_weight(width) + string_bytes(&leaf.values, items)
}

/// The bytes of the strings in `slots`; zero for other values.
pub(crate) fn string_bytes(values: &Values, slots: Range<usize>) -> usize {
    match values {
        Values::Bytes { offsets, .. } => offsets.get(slots.end) - offsets.get(slots.start),
        _ => 0,
    }
}
