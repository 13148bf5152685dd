//! The hash table of a join with many keys. It works on a batch at a time, so that its cache misses overlap.

use std::hint::black_box;
use std::iter::successors;

use crate::filter::KeyTuples;

/// The slots of this many rows are loaded together.
const BATCH_ROWS: usize = 256;
/// That leaves the filter at least eight bits for each key.
const SLOTS_PER_WORD: usize = 16;

/// Fewer than 2^32 keys, of the types of the columns that they are wanted in.
pub(super) struct JoinTable {
    keys: KeyTuples,
    /// Open addressing. A slot has the high half of a hash over the last position with its key, plus one.
    slots: Vec<u64>,
    /// For each position, the one before it with the same key, plus one.
    earlier: Vec<u32>,
    /// A Bloom filter with all of a key's bits in one word (Lang and others, VLDB 2019). It fits in a cache that the
    /// slots do not, and most rows that have no key stop at it.
    filter: Vec<u64>,
    hasher: foldhash::quality::RandomState,
}

fn filter_bits(hash: u64) -> u64 {
    [40, 46, 52, 58].iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63))
}

impl JoinTable {
    pub fn new(keys: KeyTuples) -> Self {
        let slots = vec![0; (2 * keys.len() + 1).next_power_of_two()];
        let filter = vec![0; slots.len().div_ceil(SLOTS_PER_WORD)];
        let mut table =
            Self { slots, earlier: vec![0; keys.len()], keys, filter, hasher: Default::default() };
        let hashes = table.keys.hashes(&table.hasher);
        for (position, &hash) in hashes.iter().enumerate() {
            table.load_ahead(&hashes, position);
            if table.keys.has_null(position) {
                continue;
            }
            let mut at = table.home(hash);
            table.filter[at / SLOTS_PER_WORD] |= filter_bits(hash);
            while let slot @ 1.. = table.slots[at]
                && !((slot ^ hash) >> 32 == 0
                    && table.keys.is_same(position, &table.keys, slot as u32 as usize - 1))
            {
                at = table.home(at as u64 + 1);
            }
            table.earlier[position] = table.slots[at] as u32;
            table.slots[at] = hash >> 32 << 32 | (position as u64 + 1);
        }
        table
    }

    fn home(&self, hash: u64) -> usize {
        hash as usize & (self.slots.len() - 1)
    }

    #[inline]
    fn load_ahead(&self, hashes: &[u64], row: usize) {
        if row.is_multiple_of(BATCH_ROWS) {
            black_box(
                hashes[row..].iter().take(BATCH_ROWS).fold(0, |all, &hash| all | self.slots[self.home(hash)]),
            );
        }
    }

    /// Every pair of a position and a row of `rows` that has its key, in the order of the rows.
    pub fn matches(&self, rows: &KeyTuples) -> Vec<(usize, usize)> {
        let mut hashes = rows.hashes(&self.hasher);
        let mut passing = vec![0; hashes.len()];
        let mut count = 0;
        for row in 0..hashes.len() {
            let hash = hashes[row];
            (passing[count], hashes[count]) = (row, hash);
            count += usize::from(filter_bits(hash) & !self.filter[self.home(hash) / SLOTS_PER_WORD] == 0);
        }
        hashes.truncate(count);
        let mut likely = Vec::with_capacity(count);
        for (number, (row, &hash)) in passing.into_iter().zip(&hashes).enumerate() {
            self.load_ahead(&hashes, number);
            let mut at = self.home(hash);
            while let slot @ 1.. = self.slots[at] {
                if (slot ^ hash) >> 32 == 0 {
                    likely.push((slot as u32 as usize - 1, row));
                }
                at = self.home(at as u64 + 1);
            }
        }
        likely.retain(|&(position, row)| !rows.has_null(row) && self.keys.is_same(position, rows, row));
        let positions =
            |last| successors(Some(last), |&position| (self.earlier[position] as usize).checked_sub(1));
        likely
            .into_iter()
            .flat_map(|(last, row)| positions(last).map(move |position| (position, row)))
            .collect()
    }
}
