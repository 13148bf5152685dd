//! The hash table of a join with many keys. It works on a batch at a time, so that its cache misses overlap.

use std::hint::black_box;
use std::iter::successors;

use crate::filter::KeyTuples;

/// The slots of this many rows are loaded together.
const BATCH_ROWS: usize = 256;

/// Fewer than 2^32 keys, of the types of the columns that they are wanted in.
pub(super) struct JoinTable {
    keys: KeyTuples,
    /// Open addressing. A slot has the high half of a hash over the last position with its key, plus one.
    slots: Vec<u64>,
    /// For each position, the one before it with the same key, plus one.
    earlier: Vec<u32>,
    hasher: foldhash::quality::RandomState,
}

impl JoinTable {
    pub fn new(keys: KeyTuples) -> Self {
        let slots = vec![0; (2 * keys.len() + 1).next_power_of_two()];
        let mut table = Self { slots, earlier: vec![0; keys.len()], keys, hasher: Default::default() };
        let hashes = table.keys.hashes(&table.hasher);
        for (position, &hash) in hashes.iter().enumerate() {
            table.load_ahead(&hashes, position);
            if table.keys.has_null(position) {
                continue;
            }
            let mut at = table.home(hash);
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
        let hashes = rows.hashes(&self.hasher);
        let mut likely = Vec::new();
        for (row, &hash) in hashes.iter().enumerate() {
            self.load_ahead(&hashes, row);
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
