//! Finds equal items among leaves, to rebuild dictionaries and runs.
//!
//! Items are equal when their bytes are, so -0.0 and each NaN survive.

use std::hash::Hash;
use std::ops::Range;

use arrow_buffer::NullBuffer;
use hashbrown::HashMap;

use super::{Leaf, Offsets, Values};
use crate::kernel::arrays::prefix;

/// A string of bytes for each item of one layer, equal exactly for equal items that are not null.
pub(super) struct Identities(Values);

impl Identities {
    /// The leaves must be [`Leaf::is_sound`] and agree on the length of the layer at `depth`.
    pub fn new(leaves: &[Leaf], depth: usize) -> Self {
        if let [leaf] = leaves
            && leaf.layers.len() == depth + 1
        {
            return Identities(leaf.values.clone());
        }
        let mut bounds = vec![0];
        let mut data = Vec::new();
        for item in 0..leaves[0].layers[depth].len {
            leaves.iter().for_each(|leaf| describe(leaf, depth, item..item + 1, &mut data));
            bounds.push(data.len() as i64);
        }
        Identities(Values::Bytes { offsets: Offsets::Wide(bounds.into()), data: data.into() })
    }

    #[inline]
    pub fn get(&self, item: usize) -> &[u8] {
        bytes_of(&self.0, item)
    }

    /// Numbers the distinct live items in order of appearance. Returns each item's number, which
    /// is zero for the others, and the first item to have each number.
    pub fn number(&self, len: usize, live: Option<&NullBuffer>) -> (Vec<usize>, Vec<usize>) {
        match &self.0 {
            // A short value is its own key, with its length in the byte that is spare.
            Values::Bytes { offsets, data } if (0..len).all(|item| offsets.of(item).len() < 16) => {
                number_by(len, live, |item| {
                    (offsets.of(item).len() as u128) << 120 | prefix(data, offsets.of(item))
                })
            }
            &Values::Fixed { width: width @ ..=16, ref data } => {
                number_by(len, live, |item| prefix(data, item * width..(item + 1) * width))
            }
            _ => number_by(len, live, |item| self.get(item)),
        }
    }
}

fn number_by<K: Hash + Eq>(
    len: usize,
    live: Option<&NullBuffer>,
    key: impl Fn(usize) -> K,
) -> (Vec<usize>, Vec<usize>) {
    let mut known = HashMap::new();
    let mut firsts = Vec::new();
    let numbers = (0..len).map(|item| {
        if live.is_some_and(|live| live.is_null(item)) {
            return 0;
        }
        let key = key(item);
        known.get(&key).copied().unwrap_or_else(|| {
            known.insert(key, firsts.len());
            firsts.push(item);
            firsts.len() - 1
        })
    });
    (numbers.collect(), firsts)
}

#[inline]
pub(super) fn bytes_of(values: &Values, slot: usize) -> &[u8] {
    match values {
        Values::Null => &[],
        Values::Bits(bits) => {
            if bits.value(slot) {
                &[1]
            } else {
                &[0]
            }
        }
        Values::Fixed { width, data } => &data[slot * width..][..*width],
        Values::Bytes { offsets, data } => &data[offsets.of(slot)],
    }
}

fn describe(leaf: &Leaf, depth: usize, items: Range<usize>, out: &mut Vec<u8>) {
    let layer = &leaf.layers[depth];
    out.extend_from_slice(&items.len().to_le_bytes());
    for item in items {
        let valid = layer.validity.as_ref().is_none_or(|validity| validity.is_valid(item));
        out.push(u8::from(valid));
        if valid && depth + 1 < leaf.layers.len() {
            describe(leaf, depth + 1, layer.children(item..item + 1), out);
        } else if valid {
            let bytes = bytes_of(&leaf.values, item);
            out.extend_from_slice(&bytes.len().to_le_bytes());
            out.extend_from_slice(bytes);
        }
    }
}
