//! A stable radix sort, most significant bits first, of entries with word or byte keys.
//!
//! Each step splits the range between its least and greatest key, so shared high bits cost nothing.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use crate::base::Result;
use crate::runtime::{Context, Output};

/// From this many entries on, a sort uses the pool.
const PARALLEL: usize = 1 << 16;
/// The entries that are scattered together, and about those that are handed on together. Both fit the cache.
const SHARE: usize = 1 << 16;
/// Up to this many are sorted by insertion.
const SMALL: usize = 24;
/// The first split writes to this many bits' worth of places at once, which the cache can follow.
const SPLIT_BITS: u32 = 10;
/// Later splits run within the cache, and aim at one entry for each bucket.
const CACHED_BITS: u32 = 14;
/// Byte keys that agree this far are compared whole.
const MAX_DEPTH: usize = 63;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct SortEntry {
    pub(super) key: u64,
    pub(super) value: u64,
}

/// Maps a key to its bucket.
#[derive(Clone, Copy)]
struct Split {
    least: u64,
    shift: u32,
    buckets: usize,
}

impl Split {
    /// `None` if all keys are the same.
    fn new((least, greatest): (u64, u64), bits: u32) -> Option<Self> {
        let shift = (greatest.checked_sub(least)?.checked_ilog2()? + 1).saturating_sub(bits);
        Some(Self { least, shift, buckets: ((greatest - least) >> shift) as usize + 1 })
    }

    /// Copies `from` to `to` in bucket order, and returns where each bucket starts and the last ends.
    fn scatter(self, from: &[SortEntry], to: &mut [SortEntry]) -> Vec<u32> {
        let bucket = |entry: &SortEntry| ((entry.key - self.least) >> self.shift) as usize;
        let mut bounds = vec![0u32; self.buckets + 2];
        from.iter().for_each(|entry| bounds[bucket(entry) + 2] += 1);
        (2..bounds.len()).for_each(|at| bounds[at] += bounds[at - 1]);
        for entry in from {
            let next = &mut bounds[bucket(entry) + 1];
            to[*next as usize] = *entry;
            *next += 1;
        }
        bounds.pop();
        bounds
    }
}

fn limits(entries: &[SortEntry]) -> (u64, u64) {
    entries.iter().fold((u64::MAX, 0), |limits, entry| widest(limits, (entry.key, entry.key)))
}

fn widest(a: (u64, u64), b: (u64, u64)) -> (u64, u64) {
    (a.0.min(b.0), a.1.max(b.1))
}

/// Entries after the first split, which each share of them makes within its own memory.
struct Scattered<'a> {
    split: Split,
    /// Each share, after the bounds of its buckets.
    shares: Vec<(Vec<u32>, &'a [SortEntry])>,
}

impl<'a> Scattered<'a> {
    /// `None` if the entries are in order already.
    fn new(entries: &'a mut [SortEntry], context: &Context) -> Option<Self> {
        if entries.is_sorted_by_key(|entry| entry.key) {
            return None;
        }
        let limits = entries.par_chunks(SHARE).map(limits).reduce(|| (u64::MAX, 0), widest);
        let split = Split::new(limits, SPLIT_BITS)?;
        let scatter = |share: &'a mut [SortEntry]| {
            let mut copy = context.output(share.len());
            copy.copy_from_slice(share);
            (split.scatter(&copy, share), &*share)
        };
        Some(Self { split, shares: entries.par_chunks_mut(SHARE).map(scatter).collect() })
    }

    fn pieces(&self, bucket: usize) -> impl Iterator<Item = &'a [SortEntry]> {
        self.shares
            .iter()
            .map(move |(bounds, share)| &share[bounds[bucket] as usize..bounds[bucket + 1] as usize])
    }

    fn len_of(&self, bucket: usize) -> usize {
        self.pieces(bucket).map(<[_]>::len).sum()
    }

    /// The entries of `buckets`, in order.
    fn sorted(&self, buckets: Range<usize>, context: &Context) -> Output<SortEntry> {
        let mut sorted = context.output(buckets.clone().map(|bucket| self.len_of(bucket)).sum());
        let mut rest = &mut sorted[..];
        let homes = buckets.filter_map(|bucket| Some((bucket, rest.split_off_mut(..self.len_of(bucket))?)));
        homes.collect::<Vec<_>>().into_par_iter().for_each_init(Vec::new, |scratch, (bucket, home)| {
            let mut filled = 0;
            for piece in self.pieces(bucket) {
                home[filled..][..piece.len()].copy_from_slice(piece);
                filled += piece.len();
            }
            if self.split.shift > 0 {
                sort_here(home, scratch);
            }
        });
        sorted
    }
}

/// Gives `emit` the entries by `key`, some at a time, while the next are being sorted. So no second copy
/// of them all is made. There must be fewer than 2^32, and they are left in no order.
pub(super) fn sort_words(
    entries: &mut [SortEntry],
    context: &Context,
    mut emit: impl FnMut(&[SortEntry]) -> Result<()> + Send,
) -> Result<()> {
    if entries.len() < PARALLEL {
        sort_here(entries, &mut Vec::new());
        return emit(entries);
    }
    context.install(|| {
        let Some(scattered) = Scattered::new(entries, context) else { return emit(entries) };
        let mut buckets = 0..scattered.split.buckets;
        if scattered.split.shift == 0 {
            return buckets.flat_map(|bucket| scattered.pieces(bucket)).try_for_each(emit);
        }
        let mut ready = context.output(0);
        while !buckets.is_empty() {
            let first = buckets.start;
            let mut len = 0;
            while len < SHARE
                && let Some(bucket) = buckets.next()
            {
                len += scattered.len_of(bucket);
            }
            let (emitted, next) =
                rayon::join(|| emit(&ready), || scattered.sorted(first..buckets.start, context));
            ready = emitted.map(|()| next)?;
        }
        emit(&ready)
    })
}

fn sort_here(entries: &mut [SortEntry], scratch: &mut Vec<SortEntry>) {
    if entries.len() > SMALL {
        let bits = if entries.len() > 4 * PARALLEL {
            SPLIT_BITS
        } else {
            CACHED_BITS.min(entries.len().ilog2() + 1)
        };
        let Some(split) = Split::new(limits(entries), bits) else { return };
        scratch.clear();
        scratch.extend_from_slice(entries);
        let bounds = split.scatter(scratch, entries);
        if split.shift == 0 {
            return;
        }
        for bucket in bounds.windows(2).filter(|bucket| (bucket[1] - bucket[0]) as usize > SMALL) {
            sort_here(&mut entries[bucket[0] as usize..bucket[1] as usize], scratch);
        }
    }
    // Finishes all the small buckets in one pass.
    for at in 1..entries.len() {
        let entry = entries[at];
        let mut place = at;
        while place > 0 && entries[place - 1].key > entry.key {
            entries[place] = entries[place - 1];
            place -= 1;
        }
        entries[place] = entry;
    }
}

/// Sorts by the bytes that `key_of` gives for each `value`, seven at a time. Overwrites every `key`.
pub(super) fn sort_bytes<'a>(
    entries: &mut [SortEntry],
    key_of: &(impl Fn(u64) -> &'a [u8] + Sync),
    context: &Context,
) {
    sort_from(0, entries, key_of, context);
}

/// The keys agree on their first `depth` bytes.
fn sort_from<'a>(
    depth: usize,
    entries: &mut [SortEntry],
    key_of: &(impl Fn(u64) -> &'a [u8] + Sync),
    context: &Context,
) {
    let rest = |entry: &SortEntry| &key_of(entry.value)[depth..];
    if entries.len() <= SMALL || depth > MAX_DEPTH {
        return entries.sort_by(|a, b| rest(a).cmp(rest(b)));
    }
    // The last byte holds the length, up to 8, which says that the key goes on.
    let load = |entry: &mut SortEntry| {
        let rest = rest(entry);
        let leading = rest.iter().take(7).enumerate().map(|(at, &byte)| u64::from(byte) << (56 - 8 * at));
        entry.key = leading.fold(rest.len().min(8) as u64, |word, byte| word | byte);
    };
    let break_tie = |tied: &mut [SortEntry]| {
        if tied.len() > 1 && tied[0].key as u8 == 8 {
            sort_from(depth + 7, tied, key_of, context);
        }
    };
    if entries.len() < PARALLEL {
        entries.iter_mut().for_each(load);
        sort_here(entries, &mut Vec::new());
        entries.chunk_by_mut(|a, b| a.key == b.key).for_each(break_tie);
    } else {
        context.install(|| {
            entries.par_iter_mut().for_each(load);
            let sorted =
                Scattered::new(entries, context).map(|all| all.sorted(0..all.split.buckets, context));
            sorted.into_iter().for_each(|sorted| entries.copy_from_slice(&sorted));
            entries.par_chunk_by_mut(|a, b| a.key == b.key).for_each(break_tie);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_of_any_spread_come_out_in_order_with_ties_as_they_went_in() {
        type RadixKey = fn(u64, u64) -> u64;
        let spreads: [(&str, RadixKey); 6] = [
            ("even", |_, random| random),
            ("sorted", |row, _| row / 3),
            ("falling", |row, _| !row / 3),
            ("equal", |_, _| 7),
            ("few", |_, random| random % 5),
            ("one far away", |row, random| if row == 9 { u64::MAX } else { random % 50_000 }),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for (name, key) in spreads {
            let entry = |value| SortEntry { key: key(value, random.u64(..)), value };
            let mut entries: Vec<_> = (0..3 * SHARE as u64 + 5).map(entry).collect();
            let mut wanted: Vec<[u64; 2]> = bytemuck::cast_slice(&entries).to_vec();
            wanted.sort_unstable();
            let mut found: Vec<[u64; 2]> = Vec::new();
            let keep = |sorted: &[SortEntry]| {
                found.extend_from_slice(bytemuck::cast_slice(sorted));
                Ok(())
            };
            sort_words(&mut entries, &Context::default(), keep).unwrap();
            assert!(found == wanted, "{name}");
        }
    }
}
