//! The paged tree of a segment's distinct keys. It gives the *rank* of any key: how many entries
//! sort before it.

use std::ops::Range;

use super::damaged;
use super::numbers::{Numbers, write_numbers};
use crate::base::{Control, Result};
use crate::io::{Block, BlockFile, BlockWriter};

/// A page ends once its keys, before their common start is dropped, take this much.
const PAGE_BYTES: usize = 4096;
const PAGE_KEYS: usize = 512;
/// Every page but the last of its level has two keys or more.
const MAX_HEIGHT: u32 = 64;
/// Bounds the memory of a search for many keys.
const PAGES_PER_FETCH: usize = 1024;

/// Where the tree starts.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct KeyRoot {
    #[prost(message, required, tag = "1")]
    page: Block,
    /// The levels above the leaves.
    #[prost(uint32, tag = "2")]
    height: u32,
}

fn common_len(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// A page being filled.
#[derive(Default)]
struct TreeLevel {
    keys: Vec<u8>,
    ends: Vec<usize>,
    /// In a leaf, each key's rank; above, each child's offset and length.
    values: Vec<u64>,
    /// Parts this page from the one before.
    separator: Vec<u8>,
}

impl TreeLevel {
    #[inline]
    fn key(&self, at: usize) -> &[u8] {
        &self.keys[at.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[at]]
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.ends.len() >= PAGE_KEYS || (self.keys.len() >= PAGE_BYTES && self.ends.len() >= 2)
    }

    #[inline]
    fn push(&mut self, key: &[u8]) {
        self.keys.extend_from_slice(key);
        self.ends.push(self.keys.len());
    }

    /// Writes the page and empties it.
    fn flush(&mut self, file: &mut BlockWriter) -> Result<Block> {
        const SHORT: usize = 16;
        let count = self.ends.len();
        let shared = count.checked_sub(1).map_or(0, |last| common_len(self.key(0), self.key(last)));
        let mut bounds = vec![shared as u64];
        bounds.extend(self.ends.iter().enumerate().map(|(at, end)| (end - at * shared) as u64));
        let mut page = Vec::with_capacity(2 * PAGE_BYTES);
        write_numbers(&bounds, 0, &mut page);
        write_numbers(&self.values, 0, &mut page);
        page.extend_from_slice(&self.keys[..shared]);
        let text = page.len() - shared;
        let len = page.len() + self.keys.len() - count * shared;
        // Most keys have only a few bytes left, and one fixed move is quicker than a call for each.
        self.keys.extend_from_slice(&[0; SHORT]);
        page.resize(len + SHORT, 0);
        for (at, bounds) in bounds.windows(2).enumerate() {
            let start = bounds[0] as usize;
            let len = (bounds[1] - bounds[0]) as usize;
            let from = &self.keys[start + at * shared..];
            let to = &mut page[text + start..];
            if len <= SHORT {
                to[..SHORT].copy_from_slice(&from[..SHORT])
            } else {
                to[..len].copy_from_slice(&from[..len])
            }
        }
        page.truncate(len);
        self.keys.clear();
        self.ends.clear();
        self.values.clear();
        file.block(&page)
    }
}

/// Writes a tree from ascending keys, holding one page for each level.
pub(super) struct TreeWriter {
    /// Leaves first.
    levels: Vec<TreeLevel>,
}

impl TreeWriter {
    pub(super) fn new() -> Self {
        Self { levels: vec![TreeLevel::default()] }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, key: &[u8], rank: u64, file: &mut BlockWriter) -> Result<()> {
        let leaf = &mut self.levels[0];
        // A leaf ends with the rank that follows its last key.
        leaf.values.push(rank);
        if leaf.is_full() {
            let distinct = common_len(leaf.key(leaf.ends.len() - 1), key) + 1;
            self.turn_page(0, key[..distinct].to_vec(), file)?;
            self.levels[0].values.push(rank);
        }
        self.levels[0].push(key);
        Ok(())
    }

    /// Hands the page at `height` to its parent, and starts the next one at `next_separator`.
    fn turn_page(&mut self, height: usize, next_separator: Vec<u8>, file: &mut BlockWriter) -> Result<()> {
        let block = self.levels[height].flush(file)?;
        let separator = std::mem::replace(&mut self.levels[height].separator, next_separator);
        if height + 1 == self.levels.len() {
            self.levels.push(TreeLevel::default());
        } else if self.levels[height + 1].is_full() {
            self.turn_page(height + 1, separator.clone(), file)?;
        }
        self.levels[height + 1].push(&separator);
        self.levels[height + 1].values.extend([block.offset, block.len]);
        Ok(())
    }

    /// `entries` is the rank that follows the last key.
    pub(super) fn finish(mut self, entries: u64, file: &mut BlockWriter) -> Result<KeyRoot> {
        self.levels[0].values.push(entries);
        let mut height = 0;
        while height + 1 < self.levels.len() {
            self.turn_page(height, Vec::new(), file)?;
            height += 1;
        }
        Ok(KeyRoot { page: self.levels[height].flush(file)?, height: height as u32 })
    }
}

struct KeyPage<'a> {
    /// Where the common start ends in `text`, then where the rest of each key does.
    bounds: Numbers<'a>,
    values: Numbers<'a>,
    text: &'a [u8],
    keys: usize,
}

impl<'a> KeyPage<'a> {
    fn read(mut bytes: &'a [u8], height: u32) -> Result<Self> {
        let bounds = Numbers::read(&mut bytes)?;
        let values = Numbers::read(&mut bytes)?;
        let keys = bounds.len().checked_sub(1).ok_or_else(damaged)?;
        let is_whole =
            if height == 0 { values.len() == keys + 1 } else { keys > 0 && values.len() == 2 * keys };
        is_whole.then_some(Self { bounds, values, text: bytes, keys }).ok_or_else(damaged)
    }

    #[inline]
    fn text(&self, bounds: Range<u64>) -> Result<&[u8]> {
        self.text.get(bounds.start as usize..bounds.end as usize).ok_or_else(damaged)
    }

    /// How many of its keys are less than `key`, given that the first `known` are.
    fn keys_below(&self, key: &[u8], known: usize) -> Result<usize> {
        let shared = self.text(0..self.bounds.get(0))?;
        let Some(rest) = key.strip_prefix(shared) else {
            return Ok(if key < shared { 0 } else { self.keys });
        };
        // Bytes are compared in line, as keys that share a page differ early.
        let is_below =
            |at| self.text(self.bounds.get(at)..self.bounds.get(at + 1)).map(|ours| ours.iter().lt(rest));
        let mut low = known;
        let mut high = self.keys;
        // The key after an earlier one is most often in the same place or the next.
        let mut near = if known > 0 { 2 } else { 0 };
        while low < high {
            let probe = if near > 0 { low } else { low + (high - low) / 2 };
            near -= i32::from(near > 0);
            if is_below(probe)? { low = probe + 1 } else { high = probe }
        }
        Ok(low)
    }
}

impl KeyRoot {
    /// Appends the rank of each of `keys`, which ascend. Reads each page once.
    pub(super) fn ranks(
        &self,
        keys: &[&[u8]],
        ranks: &mut Vec<u64>,
        file: &BlockFile,
        control: &Control,
    ) -> Result<()> {
        if self.height > MAX_HEIGHT {
            return Err(damaged());
        }
        descend(&file.block(self.page, control)?, self.height, keys, ranks, file, control)
    }
}

fn descend(
    page: &[u8],
    height: u32,
    keys: &[&[u8]],
    ranks: &mut Vec<u64>,
    file: &BlockFile,
    control: &Control,
) -> Result<()> {
    let page = KeyPage::read(page, height)?;
    let mut below = 0;
    let mut children = Vec::new();
    let mut starts = Vec::new();
    for (at, key) in keys.iter().enumerate() {
        below = page.keys_below(key, below)?;
        if height == 0 {
            ranks.push(page.values.get(below));
            continue;
        }
        // A key equal to a separator may go left: the rank after that leaf is the rank before the next.
        let child = below.saturating_sub(1);
        let block = Block { offset: page.values.get(2 * child), len: page.values.get(2 * child + 1) };
        if children.last() != Some(&block) {
            children.push(block);
            starts.push(at);
        }
    }
    starts.push(keys.len());
    let mut shares = starts.windows(2).map(|pair| &keys[pair[0]..pair[1]]);
    for batch in children.chunks(PAGES_PER_FETCH) {
        control.check()?;
        file.for_each_block(batch, control, &mut |child| {
            descend(child, height - 1, shares.next().unwrap_or_default(), ranks, file, control)
        })?;
    }
    Ok(())
}
