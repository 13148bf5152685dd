//! Finds a page's distinct values for a dictionary, giving up early when there are too many.
//! Codes ascend with the values, so that they keep any trend and bound their zones.

use std::hash::{BuildHasher, Hash};
use std::ops::Range;

use arrow_array::OffsetSizeTrait;

use super::dictionary::{MOST_BYTES, MOST_ENTRIES};
use crate::kernel::arrays::prefix;
use crate::kernel::survey::spread;
use crate::kernel::vectorized;

/// A sample this large shows some repeats from any set that fits in a dictionary.
const TRIAL: usize = MOST_ENTRIES / 8;

/// Numbers keys in the order first seen. Nearly every look-up is a hit, and in a table this
/// empty that takes one probe and no mispredicted branch: half the time of a general map.
struct Numbering<K> {
    /// Zero, or one more than a key's number.
    places: Vec<u32>,
    keys: Vec<K>,
    hasher: foldhash::fast::RandomState,
}

impl<K: Hash + Eq + Copy> Numbering<K> {
    /// The number of `key`, or the empty place for it.
    #[inline(always)]
    fn find(&self, key: K) -> Result<u32, usize> {
        let mut at = self.hasher.hash_one(key) as usize;
        loop {
            at &= self.places.len() - 1;
            match self.places[at].checked_sub(1) {
                None => return Err(at),
                Some(number) if self.keys[number as usize] == key => return Ok(number),
                Some(_) => at += 1,
            }
        }
    }

    #[inline(never)]
    fn insert(&mut self, key: K, at: usize) {
        self.keys.push(key);
        self.places[at] = self.keys.len() as u32;
        if self.keys.len() * 4 > self.places.len() {
            self.places = vec![0; self.places.len() * 4];
            for number in 0..self.keys.len() {
                if let Err(at) = self.find(self.keys[number]) {
                    self.places[at] = number as u32 + 1;
                }
            }
        }
    }
}

/// Sets the code of each slot from its key, and returns for each code a slot that has it.
/// `value` gives what a slot sorts by and the bytes of its entry.
#[inline(never)]
fn number<K: Hash + Eq + Copy, V: Ord>(
    keys: impl Iterator<Item = K>,
    value: impl Fn(usize) -> (V, usize),
    most: usize,
    codes: &mut [u64],
) -> Option<Vec<usize>> {
    let places = vec![0; (4 * codes.len()).next_power_of_two().min(4096)];
    let mut seen = Numbering { places, keys: Vec::new(), hasher: Default::default() };
    let mut firsts = Vec::new();
    let mut bytes = 0;
    for (slot, (key, code)) in keys.zip(&mut *codes).enumerate() {
        match seen.find(key) {
            Ok(number) => *code = number.into(),
            Err(at) => {
                *code = firsts.len() as u64;
                seen.insert(key, at);
                firsts.push(slot);
                bytes += value(slot).1;
                let is_hopeless = firsts.len() == TRIAL && slot < TRIAL + TRIAL / 20;
                if is_hopeless || firsts.len() > most.min(MOST_ENTRIES) || bytes > MOST_BYTES {
                    return None;
                }
            }
        }
    }
    firsts.sort_unstable_by_key(|&slot| value(slot).0);
    let mut ranks = vec![0; firsts.len()];
    for (rank, &slot) in firsts.iter().enumerate() {
        ranks[codes[slot] as usize] = rank as u32;
    }
    codes.iter_mut().for_each(|code| *code = ranks[*code as usize].into());
    Some(firsts)
}

/// The distinct `integers`, each of which stands for `width` bytes.
pub(super) fn of_integers(
    integers: &[u64],
    width: usize,
    most: usize,
    codes: &mut [u64],
) -> Option<Vec<u64>> {
    let (base, range) = spread(integers);
    if range >= integers.len().min(MOST_ENTRIES) as u64 {
        let firsts = number(integers.iter().copied(), |slot| (integers[slot] as i64, width), most, codes)?;
        return Some(firsts.iter().map(|&slot| integers[slot]).collect());
    }
    // A narrow range needs no hashing.
    let most = most.min(MOST_BYTES / width);
    let mut ranks = vec![0u16; range as usize + 1];
    for part in integers.chunks(4 * most.max(ranks.len())) {
        part.iter().for_each(|integer| ranks[integer.wrapping_sub(base) as usize] = 1);
        if ranks.iter().filter(|&&seen| seen == 1).count() > most {
            return None;
        }
    }
    let mut entries = Vec::new();
    for (distance, rank) in ranks.iter_mut().enumerate().filter(|(_, seen)| **seen == 1) {
        *rank = entries.len() as u16;
        entries.push(base.wrapping_add(distance as u64));
    }
    for (code, integer) in codes.iter_mut().zip(integers) {
        *code = ranks[integer.wrapping_sub(base) as usize].into();
    }
    Some(entries)
}

/// A slot for each distinct value of `width` bytes.
pub(super) fn of_fixed(data: &[u8], width: usize, most: usize, codes: &mut [u64]) -> Option<Vec<usize>> {
    number(data.chunks_exact(width), |slot| (&data[slot * width..][..width], width), most, codes)
}

/// A slot for each distinct string.
pub(super) fn of_strings<O: OffsetSizeTrait>(
    bounds: &[O],
    data: &[u8],
    most: usize,
    codes: &mut [u64],
) -> Option<Vec<usize>> {
    let pairs = || bounds.iter().zip(&bounds[1..]);
    let ranges = pairs().map(|(start, end)| start.as_usize()..end.as_usize());
    let value = |slot: usize| {
        let string = &data[bounds[slot].as_usize()..bounds[slot + 1].as_usize()];
        (string, string.len())
    };
    // A short string is its own key, with its length in the byte that is spare.
    let short = |range: Range<usize>| (range.len() as u128) << 120 | prefix(data, range);
    let longest = vectorized(
        #[inline(always)]
        || pairs().fold(O::zero(), |longest, (&start, &end)| longest.max(end - start)),
    );
    match longest.as_usize() {
        0..8 => number(
            ranges.map(|range| (range.len() as u64) << 56 | prefix(data, range) as u64),
            value,
            most,
            codes,
        ),
        8..16 => number(ranges.map(short), value, most, codes),
        16..32 => {
            let halves = |range: Range<usize>| {
                let middle = range.end.min(range.start + 16);
                (
                    prefix(data, range.start..middle),
                    (range.len() as u128) << 120 | prefix(data, middle..range.end),
                )
            };
            number(ranges.map(halves), value, most, codes)
        }
        _ => number(ranges.map(|range| &data[range]), value, most, codes),
    }
}
