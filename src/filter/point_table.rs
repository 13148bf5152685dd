//! Tests values against a long list of single keys, such as an IN list, with one memory access each.

use hashbrown::HashSet;

use crate::bitset::Mask;
use crate::kernel::compare::mark_where;

/// Stretches of keys are spelled out if they hold this many keys or fewer, on average.
const KEYS_PER_STRETCH: u128 = 16;
/// Keys get a bit each if that takes at most this many bits for each that is listed.
const DIRECT_BITS_PER_KEY: u128 = 256;
/// A table this small is always worth it.
const SMALL_BITS: u128 = 1 << 18;
/// The bits for each key in a hashed table. About one in this many absent keys needs a second look.
const HASHED_BITS_PER_KEY: usize = 64;
const MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;

/// A bit for each listed key, at a slot that is worked out without a branch.
pub(super) struct PointTable {
    first: i128,
    multiplier: u64,
    shift: u32,
    /// The last word is clear, and stands for all later slots.
    bits: Mask,
    /// Whether the keys lie in `0..2^63`, where signed and unsigned words agree.
    is_central: bool,
    /// The keys themselves, if others can share their slots.
    listed: Option<HashSet<i128>>,
}

impl PointTable {
    /// The keys from each even edge to the next. `None` if they are too many to list.
    pub(super) fn new(edges: &[i128]) -> Option<Self> {
        let ([first, .., last], (pairs, [])) = (edges, edges.as_chunks::<2>()) else { return None };
        let span = last.abs_diff(*first);
        let count = pairs.iter().map(|[start, end]| end.abs_diff(*start)).sum::<u128>();
        if count > KEYS_PER_STRETCH * pairs.len() as u128 && span > SMALL_BITS {
            return None;
        }
        let keys = pairs.iter().flat_map(|&[start, end]| start..end);
        let is_central = *first >= 0 && *last <= i64::MAX.into();
        let mut table = if span <= SMALL_BITS.max(DIRECT_BITS_PER_KEY * count) {
            Self {
                first: *first,
                multiplier: 1,
                shift: 0,
                bits: Mask::none(span as usize + 64),
                is_central,
                listed: None,
            }
        } else {
            let slots = (count as usize * HASHED_BITS_PER_KEY).next_power_of_two();
            let bits = Mask::none(slots + 64);
            let listed = Some(keys.clone().collect());
            Self { first: 0, multiplier: MULTIPLIER, shift: 64 - slots.ilog2(), bits, is_central, listed }
        };
        keys.for_each(|key| table.bits.set(table.slot(key) as usize));
        Some(table)
    }

    #[inline(always)]
    fn slot(&self, key: i128) -> u64 {
        (key as u64).wrapping_sub(self.first as u64).wrapping_mul(self.multiplier) >> self.shift
    }

    /// Sets the bit of each of `values` whose `key` is listed. `marks` must start clear.
    #[inline(always)]
    pub(super) fn mark<T: Copy + Default>(&self, values: &[T], key: impl Fn(T) -> i128, marks: &mut [u64]) {
        let words = self.bits.words();
        let Some(last) = words.len().checked_sub(1) else { return };
        mark_where(
            values,
            marks,
            #[inline(always)]
            |value| {
                let slot = self.slot(key(value));
                words[last.min((slot / 64) as usize)] >> (slot % 64) & 1 == 1
            },
        );
        // Keys that agree in their low 64 bits share a slot in any table.
        let is_listed = |key: i128| match &self.listed {
            Some(listed) => listed.contains(&key),
            None => key.wrapping_sub(self.first) as u128 <= u64::MAX.into(),
        };
        if self.listed.is_none() && self.is_central && size_of::<T>() <= 8 {
            return;
        }
        for (mark, values) in marks.iter_mut().zip(values.chunks(64)) {
            let mut suspects = *mark;
            while suspects != 0 {
                let at = suspects.trailing_zeros();
                *mark ^= u64::from(!is_listed(key(values[at as usize]))) << at;
                suspects &= suspects - 1;
            }
        }
    }
}
