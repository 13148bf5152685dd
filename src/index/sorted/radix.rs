//! A stable radix sort, most significant bits first, of entries with word or byte keys.
//!
//! Each step splits the range between its least and greatest key, so shared high bits cost nothing.

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use crate::io::Context;

/// From this many entries on, a sort uses the pool.
const PARALLEL: usize = 1 << 16;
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
pub(super) struct Entry {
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
    fn scatter(self, from: &[Entry], to: &mut [Entry]) -> Vec<u32> {
        let bucket = |entry: &Entry| ((entry.key - self.least) >> self.shift) as usize;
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

fn limits(entries: &[Entry]) -> (u64, u64) {
    entries.iter().fold((u64::MAX, 0), |limits, entry| widest(limits, (entry.key, entry.key)))
}

fn widest(a: (u64, u64), b: (u64, u64)) -> (u64, u64) {
    (a.0.min(b.0), a.1.max(b.1))
}

/// Sorts by `key`. There must be fewer than 2^32 entries.
pub(super) fn sort_words(entries: &mut [Entry], context: &Context) {
    if entries.len() < PARALLEL {
        sort_here(entries, &mut Vec::new());
    } else {
        context.install(|| sort_on_pool(entries, context));
    }
}

fn sort_on_pool(entries: &mut [Entry], context: &Context) {
    let share = entries.len().div_ceil(2 * context.threads());
    let limits = entries.par_chunks(share).map(limits).reduce(|| (u64::MAX, 0), widest);
    let Some(split) = Split::new(limits, SPLIT_BITS) else { return };
    let mut scattered = context.output::<Entry>(entries.len());
    let shares = entries.par_chunks(share).zip(scattered.par_chunks_mut(share));
    let shares: Vec<_> = shares.map(|(from, to)| (split.scatter(from, to), &*to)).collect();
    let pieces = |bucket: usize| {
        shares
            .iter()
            .map(move |(bounds, entries)| &entries[bounds[bucket] as usize..bounds[bucket + 1] as usize])
    };
    let mut rest = entries;
    let homes =
        (0..split.buckets).filter_map(|bucket| rest.split_off_mut(..pieces(bucket).map(<[_]>::len).sum()));
    homes.collect::<Vec<_>>().into_par_iter().enumerate().for_each_init(
        Vec::new,
        |scratch, (bucket, home)| {
            let mut filled = 0;
            for piece in pieces(bucket) {
                home[filled..][..piece.len()].copy_from_slice(piece);
                filled += piece.len();
            }
            if split.shift > 0 {
                sort_here(home, scratch);
            }
        },
    );
}

fn sort_here(entries: &mut [Entry], scratch: &mut Vec<Entry>) {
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
        let (entry, mut place) = (entries[at], at);
        while place > 0 && entries[place - 1].key > entry.key {
            entries[place] = entries[place - 1];
            place -= 1;
        }
        entries[place] = entry;
    }
}

/// Sorts by the bytes that `key_of` gives for each `value`, seven at a time. Overwrites every `key`.
pub(super) fn sort_bytes<'a>(
    entries: &mut [Entry],
    key_of: &(impl Fn(u64) -> &'a [u8] + Sync),
    context: &Context,
) {
    sort_from(0, entries, key_of, context);
}

/// The keys agree on their first `depth` bytes.
fn sort_from<'a>(
    depth: usize,
    entries: &mut [Entry],
    key_of: &(impl Fn(u64) -> &'a [u8] + Sync),
    context: &Context,
) {
    let rest = |entry: &Entry| &key_of(entry.value)[depth..];
    if entries.len() <= SMALL || depth > MAX_DEPTH {
        return entries.sort_by(|a, b| rest(a).cmp(rest(b)));
    }
    // The last byte holds the length, up to 8, which says that the key goes on.
    let load = |entry: &mut Entry| {
        let rest = rest(entry);
        let leading = rest.iter().take(7).enumerate().map(|(at, &byte)| u64::from(byte) << (56 - 8 * at));
        entry.key = leading.fold(rest.len().min(8) as u64, |word, byte| word | byte);
    };
    let break_tie = |tied: &mut [Entry]| {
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
            sort_on_pool(entries, context);
            entries.par_chunk_by_mut(|a, b| a.key == b.key).for_each(break_tie);
        });
    }
}
