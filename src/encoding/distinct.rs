//! Finds a page's distinct values for a dictionary, giving up early when there are too many.

use std::hash::Hash;

use arrow_array::OffsetSizeTrait;
use hashbrown::HashMap;

use super::dictionary::{MOST_BYTES, MOST_ENTRIES};

/// Numbers `keys` in the order first seen, and returns the slot where each first appears.
/// `weigh` gives the bytes of a slot's entry.
#[inline(always)]
fn number<K: Hash + Eq>(
    keys: impl Iterator<Item = K>,
    most: usize,
    weigh: impl Fn(usize) -> usize,
    codes: &mut [u64],
) -> Option<Vec<usize>> {
    // A sample this large shows some repeats from any set that fits in a dictionary.
    const TRIAL: usize = MOST_ENTRIES / 8;
    let mut seen = HashMap::<K, u32>::new();
    let (mut firsts, mut bytes) = (Vec::new(), 0);
    for (slot, (key, code)) in keys.zip(codes).enumerate() {
        if let Some(&known) = seen.get(&key) {
            *code = known.into();
            continue;
        }
        *code = firsts.len() as u64;
        seen.insert(key, firsts.len() as u32);
        firsts.push(slot);
        bytes += weigh(slot);
        let is_hopeless = firsts.len() == TRIAL && slot < TRIAL + TRIAL / 20;
        if is_hopeless || firsts.len() > most.min(MOST_ENTRIES) || bytes > MOST_BYTES {
            return None;
        }
    }
    Some(firsts)
}

/// The distinct `integers`, ascending, so that the codes keep any trend. Each stands for `width` bytes.
pub(super) fn of_integers(
    integers: &[u64],
    width: usize,
    most: usize,
    codes: &mut [u64],
) -> Option<Vec<u64>> {
    let firsts = number(integers.iter().copied(), most, |_| width, codes)?;
    let mut entries: Vec<_> =
        firsts.iter().enumerate().map(|(code, &slot)| (integers[slot] as i64, code)).collect();
    entries.sort_unstable();
    let mut ranks = vec![0; entries.len()];
    for (rank, &(_, code)) in entries.iter().enumerate() {
        ranks[code] = rank as u64;
    }
    codes.iter_mut().for_each(|code| *code = ranks[*code as usize]);
    Some(entries.iter().map(|&(integer, _)| integer as u64).collect())
}

/// The slots where the distinct values of `width` bytes first appear.
pub(super) fn of_fixed(data: &[u8], width: usize, most: usize, codes: &mut [u64]) -> Option<Vec<usize>> {
    number(data.chunks_exact(width), most, |_| width, codes)
}

/// The slots where the distinct strings first appear.
pub(super) fn of_strings<O: OffsetSizeTrait>(
    bounds: &[O],
    data: &[u8],
    most: usize,
    codes: &mut [u64],
) -> Option<Vec<usize>> {
    let ranges = bounds.iter().zip(&bounds[1..]).map(|(start, end)| start.as_usize()..end.as_usize());
    let weigh = |slot: usize| (bounds[slot + 1] - bounds[slot]).as_usize();
    if ranges.clone().all(|range| range.len() < 16) {
        // The length takes the byte that is spare, which makes the key the whole string.
        let keys = ranges.map(|range| (range.len() as u128) << 120 | prefix(data, range));
        return number(keys, most, weigh, codes);
    }
    number(ranges.map(|range| &data[range]), most, weigh, codes)
}

/// The first 16 bytes of `data[range]`, little-endian and padded with zeros.
#[inline(always)]
pub(super) fn prefix(data: &[u8], range: std::ops::Range<usize>) -> u128 {
    static KEPT: [u128; 17] = {
        let mut masks = [u128::MAX; 17];
        let mut len = 0;
        while len < 16 {
            masks[len] = (1 << (8 * len)) - 1;
            len += 1;
        }
        masks
    };
    let rest = &data[range.start..];
    let loaded = match rest.first_chunk() {
        Some(bytes) => u128::from_le_bytes(*bytes),
        None => rest.iter().rev().fold(0, |loaded, &byte| loaded << 8 | u128::from(byte)),
    };
    loaded & KEPT[range.len().min(16)]
}
