//! The n-gram index: a bitmap index of each text's *grams*, its stretches of four bytes, for patterns that may match
//! anywhere in it.
//!
//! A text that matches holds every gram of the pattern's plain stretches, so the rows that hold the rarest of
//! them are a superset of the answer (Cho and Rajagopalan, "A Fast Regular Expression Indexing Engine", 2002).
//! Three bytes, the usual length, rule out few long texts, which hold most trigrams and cost the most to test; a
//! pattern that short is sought as the range of grams that start with it.
//! Grams follow the case folding of ILIKE, so one index serves both LIKE and that.

use std::ops::Range;

use arrow_array::{ArrayRef, UInt32Array};
use arrow_schema::DataType;

use super::sorted::{BitmapShape, SortedSegment, Sorter, TOLERATED_TAIL};
use super::{Estimate, FilterIndex, FilterSegment, Found, Index, IndexKind, Named, SegmentInput, bitmap};
use crate::base::{Control, Error, Result, sort};
use crate::bitset::RowSet;
use crate::filter::{KeySet, Keys, Lane, Ranges, Term, Test, fold_into, value_type};
use crate::io::{FileRef, Store};
use crate::runtime::costs;

/// The grams of a long pattern that are weighed, spread evenly over it.
const MOST_WEIGHED: usize = 32;
/// The entries that are sorted at a time, which bounds the memory that a batch of long texts takes.
const ENTRIES_PER_PUSH: usize = 1 << 16;
const KEY_LANE: Option<Lane> = Some(Lane::Unsigned(4));

pub(super) struct NgramIndex;

impl IndexKind for NgramIndex {
    fn name(&self) -> &'static str {
        "ngram"
    }

    fn with_settings(&self, _: &[u8]) -> Result<Index> {
        Ok(Index::Ngram)
    }

    fn check(&self, data_type: &DataType) -> Result<()> {
        if !value_type(data_type).is_string() {
            return Err(Error::invalid(format!("an ngram index needs text, not {data_type}")));
        }
        Ok(())
    }

    fn tolerated_tail(&self) -> u64 {
        TOLERATED_TAIL / 4
    }

    fn build(&self, SegmentInput { column, store, control, .. }: SegmentInput<'_>) -> Result<FileRef> {
        bitmap::build_with(column, &DataType::UInt32, add_grams, store, control)
    }

    fn for_filters(&self) -> Option<&dyn FilterIndex> {
        Some(self)
    }
}

impl FilterIndex for NgramIndex {
    fn serves(&self, test: &Test) -> bool {
        !grams_of(test).is_empty()
    }

    fn open(
        &self,
        store: &Store,
        file: &FileRef,
        ids: Range<u64>,
        rows: u64,
    ) -> Result<Box<dyn FilterSegment>> {
        Ok(Box::new(NgramSegment {
            grams: SortedSegment::open(BitmapShape::Keys, store, file, ids, rows)?,
            rows,
        }))
    }
}

fn grams(folded: &[u8]) -> impl Iterator<Item = u32> {
    folded.array_windows().map(|&bytes| u32::from_be_bytes(bytes))
}

/// Makes one entry for each distinct gram of each text.
fn add_grams(sorter: &mut Sorter, rows: &[u64], values: &ArrayRef) -> Result<()> {
    let texts = Keys::of(values)?;
    let mut folded = Vec::new();
    let mut seen = foldhash::HashSet::default();
    let mut keys = Vec::new();
    let mut owners = Vec::new();
    for (at, &row) in rows.iter().enumerate() {
        if !texts.is_null(at) {
            fold_into(texts.bytes(at), &mut folded);
            // The last three bytes start a gram too.
            folded.push(0);
            seen.clear();
            seen.shrink_to(2 * folded.len().max(256));
            keys.extend(grams(&folded).filter(|&gram| seen.insert(gram)));
            owners.resize(keys.len(), row);
        }
        if keys.len() >= ENTRIES_PER_PUSH || at + 1 == rows.len() {
            let keys = Keys::of(&UInt32Array::from(std::mem::take(&mut keys)))?;
            sorter.push(&keys, owners.len(), owners.drain(..).enumerate())?;
        }
    }
    Ok(())
}

/// Distinct ranges of grams, each as its first and last. Every text that passes `test` holds a gram of each.
fn grams_of(test: &Test) -> Vec<(u32, u32)> {
    let Test::Like { pattern, negated: false } = test else { return Vec::new() };
    let mut folded = Vec::new();
    let mut all = Vec::new();
    for text in pattern.plain_texts() {
        fold_into(text.as_bytes(), &mut folded);
        all.extend(grams(&folded).map(|gram| (gram, gram)));
        if let [first, second, third] = folded[..] {
            let ending = |last| u32::from_be_bytes([first, second, third, last]);
            all.push((ending(0), ending(u8::MAX)));
        }
    }
    let mut some: Vec<_> = all.iter().copied().step_by(all.len() / MOST_WEIGHED + 1).collect();
    some.sort_unstable();
    some.dedup();
    some
}

struct NgramSegment {
    grams: SortedSegment,
    rows: u64,
}

impl NgramSegment {
    /// A look-up for each of the term's grams, rarest first.
    fn lookups(&self, term: &Term, control: &Control) -> Result<Vec<(Estimate, Test)>> {
        let mut lookups = Vec::new();
        for (first, last) in grams_of(&term.test) {
            let keys = i128::from(first)..i128::from(last) + 1;
            let test = Test::In(KeySet::from(Ranges::covering(Vec::from_iter(Some(keys)))));
            lookups.push((self.grams.estimate_test(&test, KEY_LANE, control)?, test));
        }
        sort::sort_by(&mut lookups, |a, b| a.0.rows.total_cmp(&b.0.rows));
        Ok(lookups)
    }

    /// The share of the candidates that a look-up keeps, after this many `earlier` ones. The grams of one word come
    /// together, so each further one is taken to rule out less.
    fn kept(&self, lookup: &Estimate, earlier: usize) -> f64 {
        (lookup.rows / self.rows.max(1) as f64).powf(1.0 / (1 + earlier * earlier) as f64)
    }

    /// Whether a look-up saves more testing than it costs. A text has at least as many bytes as distinct grams.
    fn pays(&self, lookup: &Estimate, earlier: usize, candidates: f64) -> bool {
        let bytes = self.grams.entries() as f64 / self.rows.max(1) as f64;
        let test = costs::LONE_TEXT + bytes * costs::TESTED_TEXT_BYTE;
        earlier == 0 || lookup.cost < candidates * (1.0 - self.kept(lookup, earlier.min(1))) * test
    }
}

impl FilterSegment for NgramSegment {
    fn estimate(&self, term: &Term, control: &Control) -> Result<Estimate> {
        let mut total = Estimate { rows: self.rows as f64, cost: 0.0 };
        for (earlier, (lookup, _)) in self.lookups(term, control)?.iter().enumerate() {
            if self.pays(lookup, earlier, total.rows) {
                total = Estimate {
                    rows: total.rows * self.kept(lookup, earlier),
                    cost: total.cost + lookup.cost,
                };
            }
        }
        total.cost += total.rows * costs::LONE_TEXT;
        Ok(total)
    }

    fn find(&self, term: &Term, control: &Control) -> Result<Found> {
        let mut common: Option<RowSet> = None;
        for (earlier, (lookup, test)) in self.lookups(term, control)?.iter().enumerate() {
            if self.pays(lookup, earlier, common.as_ref().map_or(self.rows, RowSet::len) as f64) {
                let rows = self.grams.find_test(test, KEY_LANE, control)?.ids;
                common = Some(match common {
                    Some(common) => common.intersection(&rows),
                    None => rows,
                });
            }
        }
        Ok(Found { ids: common.expect("a pattern that is served has a gram"), meaning: Named::Superset })
    }
}
