//! Chooses the symbols that fit the buckets of the matching kernel, and numbers them.
//!
//! A symbol whose bucket is full is left out, which costs about a percent of size.

use super::{SINGLES, Symbol, singles};
use crate::kernel::symbols::{BUCKETS, LONG_WAYS, SHORT_WAYS, SymbolBuckets};

/// A set of symbols, indexed for matching.
pub(super) struct Matcher {
    /// In order of their codes, which is by length.
    pub symbols: Vec<Symbol>,
    /// Those after the singles, best first, and whether each is in a long bucket.
    ranked: Vec<(Symbol, bool)>,
    pub buckets: Box<SymbolBuckets>,
    /// Whether the long buckets may be used.
    pub allows_long: bool,
}

impl Matcher {
    /// Knows the single bytes only. The byte that is rarest in `sample` will be in no other symbol.
    pub fn new(sample: &[u8]) -> Self {
        let mut counts = [0_u32; SINGLES];
        sample.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
        let gap = (0..=u8::MAX).rev().min_by_key(|&byte| counts[usize::from(byte)]).unwrap_or_default();
        Matcher {
            symbols: singles().collect(),
            ranked: Vec::new(),
            buckets: SymbolBuckets::new(gap),
            allows_long: true,
        }
    }

    /// Replaces the symbols with the first of `candidates` that fit, to `codes` codes in all.
    pub fn fill(&mut self, candidates: impl Iterator<Item = Symbol>, codes: usize) {
        self.ranked.clear();
        self.symbols.truncate(SINGLES);
        let room = codes - self.symbols.len();
        let mut seen = hashbrown::HashSet::with_capacity(codes);
        let mut used = [0; BUCKETS];
        let placed = candidates.filter_map(|symbol| {
            if symbol.bytes().contains(&self.buckets.gap) || !seen.insert(symbol) {
                return None;
            }
            let (short, long) = self.buckets.of(&symbol);
            let mut claim = |bucket: usize, ways| (used[bucket] < ways).then(|| used[bucket] += 1).is_some();
            let len = symbol.len();
            if len == 2 || len <= 8 && claim(short, SHORT_WAYS) {
                return Some((symbol, false));
            }
            (self.allows_long && len >= 8 && claim(long, LONG_WAYS)).then_some((symbol, true))
        });
        self.ranked.extend(placed.take(room));

        let mut by_length = self.ranked.clone();
        by_length.sort_by_key(|(symbol, _)| symbol.len());
        self.symbols.extend(by_length.iter().map(|(symbol, _)| symbol));
        self.buckets.clear();
        for (code, (symbol, long)) in (SINGLES..self.symbols.len()).zip(by_length).rev() {
            self.buckets.push(&symbol, long, code as u16);
        }
    }

    /// The symbols after the singles, best first.
    pub fn ranked(&self) -> Vec<Symbol> {
        self.ranked.iter().map(|(symbol, _)| *symbol).collect()
    }
}
