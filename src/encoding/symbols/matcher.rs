//! Chooses the symbols that fit the buckets of the matching kernel, and numbers them.
//!
//! A symbol whose bucket is full is left out, which costs about a percent of size.

use super::{SINGLES, Symbol};
use crate::kernel::symbols::{
    Buckets, LONG_BUCKETS, LONG_WAYS, PAST_END, SHORT_BUCKETS, SHORT_WAYS, long_bucket, short_bucket,
};

/// A set of symbols, indexed for matching.
pub(super) struct Matcher {
    /// In order of their codes, which is by length.
    pub symbols: Vec<Symbol>,
    /// Those after the singles, best first, and whether each is in a long bucket.
    ranked: Vec<(Symbol, bool)>,
    pub buckets: Box<Buckets>,
    /// Whether the long buckets may be used.
    pub allows_long: bool,
}

impl Matcher {
    /// Knows the single bytes only.
    pub fn new() -> Self {
        Matcher {
            symbols: Symbol::singles().collect(),
            ranked: Vec::new(),
            buckets: Buckets::new(),
            allows_long: true,
        }
    }

    /// Replaces the symbols with the first of `candidates` that fit, to `codes` codes in all.
    pub fn fill(&mut self, candidates: impl Iterator<Item = Symbol>, codes: usize) {
        self.ranked.clear();
        self.symbols.truncate(SINGLES);
        let room = codes - self.symbols.len();
        let mut seen = hashbrown::HashSet::with_capacity(codes);
        let (mut short, mut long) = ([0; SHORT_BUCKETS], [0; LONG_BUCKETS]);
        let placed = candidates.filter_map(|symbol| {
            if matches!(symbol.bytes(), [_, PAST_END]) || !seen.insert(u128::from_le_bytes(symbol.0)) {
                return None;
            }
            let head = symbol.number() as u64;
            let (short, long) = (&mut short[short_bucket(head)], &mut long[long_bucket(head)]);
            let claim = |used: &mut usize, ways| (*used < ways).then(|| *used += 1).is_some();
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
            self.buckets.push(&symbol.0, symbol.len(), long, code as u16);
        }
    }

    /// The symbols after the singles, best first.
    pub fn ranked(&self) -> Vec<Symbol> {
        self.ranked.iter().map(|(symbol, _)| *symbol).collect()
    }
}
