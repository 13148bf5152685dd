//! Answers a term from one segment: keys to ranks, then ranks to rows.

use std::iter::zip;
use std::ops::Range;

use prost::Message;

use super::{Bitmap, SortedFooter, damaged, stored_key};
use crate::base::{Control, Result};
use crate::bitset::{Mask, RowSet};
use crate::filter::{KeySet, Lane, Term, Test};
use crate::index::{Estimate, FilterSegment, Found, Named, bitmap, btree};
use crate::io::{Block, BlockFile, FileRef, Store};
use crate::runtime::costs;

/// A longer set of keys is estimated from this many of its stretches.
const SAMPLED_STRETCHES: usize = 32;

/// Which bitmaps a segment holds.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::index) enum BitmapShape {
    /// Each is of all the entries before some rank, and the list has every entry.
    Checkpoints,
    /// Each is of one key, whose entries the list leaves out.
    Keys,
}

/// How to get some entries' rows: read these bitmaps, and these places in the list.
#[derive(Default)]
pub(in crate::index) struct Recipe {
    pub(in crate::index) bitmaps: Vec<Block>,
    pub(in crate::index) listed: Vec<Range<u64>>,
}

impl Recipe {
    fn listed_rows(&self) -> u64 {
        self.listed.iter().map(|places| places.end - places.start).sum()
    }
}

/// An open segment of one of the sorted kinds of index.
pub(crate) struct SortedSegment {
    file: BlockFile,
    footer: SortedFooter,
    shape: BitmapShape,
    first_id: u64,
    rows: u64,
}

impl SortedSegment {
    /// Opens a segment that was built on `rows` rows with ids in `ids`.
    pub(in crate::index) fn open(
        shape: BitmapShape,
        store: &Store,
        file: &FileRef,
        ids: Range<u64>,
        rows: u64,
    ) -> Result<Self> {
        let file = store.open(file)?;
        let footer = SortedFooter::decode(&file.footer()[..]).map_err(|_| damaged().at_path(file.name()))?;
        if footer.span != ids.end - ids.start || !footer.is_sound(shape, file.size()) {
            return Err(damaged().at_path(file.name()));
        }
        Ok(Self { file, footer, shape, first_id: ids.start, rows })
    }

    /// What [`find_test`](Self::find_test) would give and take. `lane` is that of the keys.
    pub(crate) fn estimate_test(
        &self,
        test: &Test,
        lane: Option<Lane>,
        control: &Control,
    ) -> Result<Estimate> {
        let edges = test.keys().map_or(0, |keys| keys.outline().1);
        let every = edges.div_ceil(2 * SAMPLED_STRETCHES).max(1);
        let (ranks, inverted) =
            self.ranks(test, lane, every, control).map_err(|error| error.at_path(self.file.name()))?;
        let recipe = self.recipe(&ranks);
        let entries = every as f64 * ranks.iter().map(|ranks| ranks.end - ranks.start).sum::<u64>() as f64;
        let rows = entries.min(self.rows as f64);
        let masks = if self.needs_mask(&recipe) { recipe.bitmaps.len() + 2 } else { 0 };
        let pages = edges.min(1 + self.footer.entries as usize / 256);
        let cost = costs::INDEX_PAGE * pages as f64
            + costs::INDEX_EDGE * edges as f64
            + costs::LISTED_ROW * every as f64 * recipe.listed_rows() as f64
            + costs::BITMAP_WORD * masks as f64 * (self.footer.span / 64) as f64;
        Ok(Estimate { rows: if inverted { self.rows as f64 - rows } else { rows }, cost })
    }

    /// How many pairs of a key and a row it holds.
    pub(crate) fn entries(&self) -> u64 {
        self.footer.entries
    }

    /// The rows that pass `test`, which is of keys or of nulls.
    pub(crate) fn find_test(&self, test: &Test, lane: Option<Lane>, control: &Control) -> Result<Found> {
        let find = || -> Result<Found> {
            let (ranks, inverted) = self.ranks(test, lane, 1, control)?;
            let meaning = if inverted { Named::Failing } else { Named::Passing };
            Ok(Found { ids: self.read(&self.recipe(&ranks), control)?, meaning })
        };
        find().map_err(|error| error.at_path(self.file.name()))
    }

    /// The ranks of the entries that decide `test`, ascending, and whether their rows are those that fail.
    /// Looks at one in `every` of the test's stretches of keys.
    fn ranks(
        &self,
        test: &Test,
        lane: Option<Lane>,
        every: usize,
        control: &Control,
    ) -> Result<(Vec<Range<u64>>, bool)> {
        let SortedFooter { nulls, entries, .. } = self.footer;
        let mut bounds = Vec::new();
        // Rows that fail are the nulls and the keys outside the set, and may be far fewer.
        let (starts_in, inverted) = match test {
            Test::In(keys) => (keys.outline().0, keys.outline().0 && keys.outline().1 % 2 == 0),
            Test::HasAny { negated, .. } => (false, *negated),
            _ => (false, matches!(test, Test::IsNotNull)),
        };
        if inverted || matches!(test, Test::IsNull) {
            bounds.extend([0, nulls]);
        } else if starts_in {
            bounds.push(nulls);
        }
        if let Some(keys) = test.keys() {
            self.push_ranks(keys, lane, every, &mut bounds, control)?;
        }
        bounds.push(entries);
        if !bounds.is_sorted() {
            return Err(damaged());
        }
        let ranges = bounds.as_chunks().0.iter().map(|&[start, end]| start..end);
        Ok((ranges.filter(|ranks| !ranks.is_empty()).collect(), inverted))
    }

    fn push_ranks(
        &self,
        keys: &KeySet,
        lane: Option<Lane>,
        every: usize,
        ranks: &mut Vec<u64>,
        control: &Control,
    ) -> Result<()> {
        /// Whole stretches, and any open end.
        fn sample<K>(edges: &[K], starts_in: bool, every: usize) -> impl Iterator<Item = &K> {
            let (open_start, edges) = edges.split_at(usize::from(starts_in && edges.len() % 2 == 1));
            let (pairs, open_end) = edges.as_chunks::<2>();
            open_start.iter().chain(pairs.iter().step_by(every).flatten()).chain(open_end)
        }
        const PAST_ALL_NUMBERS: &[u8] = &[u8::MAX; 17];
        let starts_in = keys.outline().0;
        let numbers: Vec<_>;
        let edges: Vec<&[u8]> = match (keys, lane) {
            (KeySet::Numbers(set), Some(lane)) => {
                let (least, greatest) = lane.limits();
                let stored = |&edge: &i128| (edge <= greatest).then(|| stored_key(lane, edge.max(least)));
                numbers = sample(set.ranges.edges(), starts_in, every).map(stored).collect();
                numbers
                    .iter()
                    .map(|key| key.as_ref().map_or(PAST_ALL_NUMBERS, |key| &key[16 - lane.width()..]))
                    .collect()
            }
            (KeySet::Bytes(set), _) => {
                sample(set.ranges.edges(), starts_in, every).map(Vec::as_slice).collect()
            }
            (KeySet::Numbers(_), None) => unreachable!("keys are numbers only in a lane"),
        };
        self.footer.keys.ranks(&edges, ranks, &self.file, control)
    }

    fn recipe(&self, ranks: &[Range<u64>]) -> Recipe {
        match self.shape {
            BitmapShape::Checkpoints => btree::recipe(&self.footer.bitmaps, ranks),
            BitmapShape::Keys => bitmap::recipe(&self.footer.bitmaps, ranks),
        }
    }

    fn needs_mask(&self, recipe: &Recipe) -> bool {
        !recipe.bitmaps.is_empty() || RowSet::suits_mask(recipe.listed_rows(), self.footer.span)
    }

    fn read(&self, recipe: &Recipe, control: &Control) -> Result<RowSet> {
        match self.shape {
            _ if !self.needs_mask(recipe) => {
                let mut ids = Vec::new();
                let keep = |row| ids.push(self.first_id + row);
                self.footer.list.for_each(&recipe.listed, self.footer.span, &self.file, control, keep)?;
                ids.sort_unstable();
                ids.dedup();
                Ok(RowSet::from_sorted(ids))
            }
            BitmapShape::Checkpoints => self.read_mask(recipe, |ours, theirs| ours ^ theirs, control),
            BitmapShape::Keys => self.read_mask(recipe, |ours, theirs| ours | theirs, control),
        }
    }

    fn read_mask(
        &self,
        recipe: &Recipe,
        combine: impl Fn(u64, u64) -> u64,
        control: &Control,
    ) -> Result<RowSet> {
        let span = self.footer.span;
        let mut words = vec![0; span.div_ceil(64) as usize];
        for batch in recipe.bitmaps.chunks(4) {
            for bytes in self.file.blocks(batch, control)? {
                for (word, stored) in zip(&mut words, bytes.as_chunks().0) {
                    *word = combine(*word, u64::from_le_bytes(*stored));
                }
            }
        }
        let slots = &mut words[..];
        self.footer.list.for_each(&recipe.listed, span, &self.file, control, |row| {
            let word = &mut slots[(row / 64) as usize];
            *word = combine(*word, 1 << (row % 64));
        })?;
        Ok(RowSet::from_mask(self.first_id, Mask::from_words(words, span as usize)))
    }
}

impl FilterSegment for SortedSegment {
    fn estimate(&self, term: &Term, control: &Control) -> Result<Estimate> {
        self.estimate_test(&term.test, term.lane(), control)
    }

    fn find(&self, term: &Term, control: &Control) -> Result<Found> {
        self.find_test(&term.test, term.lane(), control)
    }

    fn extremes(&self, count: u64, is_greatest: bool, control: &Control) -> Result<RowSet> {
        if self.shape != BitmapShape::Checkpoints {
            return Ok(RowSet::default());
        }
        let SortedFooter { nulls, entries, .. } = self.footer;
        let count = count.min(entries - nulls);
        let ranks = if is_greatest { entries - count..entries } else { nulls..nulls + count };
        self.read(&self.recipe(&[ranks]), control).map_err(|error| error.at_path(self.file.name()))
    }
}

impl SortedFooter {
    /// Whether its counts agree with each other, and are in proportion to a file of `size` bytes.
    fn is_sound(&self, shape: BitmapShape, size: u64) -> bool {
        let mut reached = 0;
        let mut unlisted = 0;
        let mut bytes = 0u64;
        for &Bitmap { start, end, block } in &self.bitmaps {
            let starts_well = if shape == BitmapShape::Keys { start >= reached } else { start == 0 };
            bytes = bytes.saturating_add(block.len);
            if !starts_well || end <= reached.max(start) || block.len != self.span.div_ceil(64) * 8 {
                return false;
            }
            reached = end;
            unlisted += if shape == BitmapShape::Keys { end - start } else { 0 };
        }
        self.nulls.max(reached) <= self.entries
            && self.list.len == self.entries - unlisted
            && self.list.len.max(bytes) <= size
    }
}
