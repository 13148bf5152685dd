//! The n-gram index: a bitmap index of each text's trigrams, for patterns that may match anywhere in it.
//!
//! A text that matches holds every trigram of the pattern's plain stretches, so the rows that hold the rarest of
//! them are a superset of the answer (Cho and Rajagopalan, "A Fast Regular Expression Indexing Engine", 2002).
//! Trigrams are of bytes, after the case folding of ILIKE, so one index serves both LIKE and that.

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

/// The trigrams of a long pattern that are weighed, spread evenly over it.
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
        bitmap::build_with(column, &DataType::UInt32, add_trigrams, store, control)
    }

    fn for_filters(&self) -> Option<&dyn FilterIndex> {
        Some(self)
    }
}

impl FilterIndex for NgramIndex {
    fn serves(&self, test: &Test) -> bool {
        !trigrams_of(test).is_empty()
    }

    fn open(
        &self,
        store: &Store,
        file: &FileRef,
        ids: Range<u64>,
        rows: u64,
    ) -> Result<Box<dyn FilterSegment>> {
        Ok(Box::new(NgramSegment {
            trigrams: SortedSegment::open(BitmapShape::Keys, store, file, ids, rows)?,
            rows,
        }))
    }
}

fn trigrams(folded: &[u8]) -> impl Iterator<Item = u32> {
    folded.array_windows().map(|&[first, second, third]| u32::from_be_bytes([0, first, second, third]))
}

/// Makes one entry for each distinct trigram of each text.
fn add_trigrams(sorter: &mut Sorter, rows: &[u64], values: &ArrayRef) -> Result<()> {
    let texts = Keys::of(values)?;
    let mut folded = Vec::new();
    let mut seen = foldhash::HashSet::default();
    let mut keys = Vec::new();
    let mut owners = Vec::new();
    for (at, &row) in rows.iter().enumerate() {
        if !texts.is_null(at) {
            fold_into(texts.bytes(at), &mut folded);
            seen.clear();
            seen.shrink_to(2 * folded.len().max(256));
            keys.extend(trigrams(&folded).filter(|&trigram| seen.insert(trigram)));
            owners.resize(keys.len(), row);
        }
        if keys.len() >= ENTRIES_PER_PUSH || at + 1 == rows.len() {
            let keys = Keys::of(&UInt32Array::from(std::mem::take(&mut keys)))?;
            sorter.push(&keys, owners.len(), owners.drain(..).enumerate())?;
        }
    }
    Ok(())
}

/// Distinct trigrams that every text which passes `test` holds.
fn trigrams_of(test: &Test) -> Vec<u32> {
    let Test::Like { pattern, negated: false } = test else { return Vec::new() };
    let mut folded = Vec::new();
    let mut all = Vec::new();
    for text in pattern.plain_texts() {
        fold_into(text.as_bytes(), &mut folded);
        all.extend(trigrams(&folded));
    }
    let mut some: Vec<_> = all.iter().copied().step_by(all.len() / MOST_WEIGHED + 1).collect();
    some.sort_unstable();
    some.dedup();
    some
}

struct NgramSegment {
    trigrams: SortedSegment,
    rows: u64,
}

impl NgramSegment {
    /// The look-ups that save more testing than they cost, rarest first, and what they come to together.
    fn plan(&self, term: &Term, control: &Control) -> Result<(Vec<Test>, Estimate)> {
        let mut lookups = Vec::new();
        for trigram in trigrams_of(&term.test).into_iter().map(i128::from) {
            let test = Test::In(KeySet::from(Ranges::covering(Vec::from_iter(Some(trigram..trigram + 1)))));
            lookups.push((self.trigrams.estimate_test(&test, KEY_LANE, control)?, test));
        }
        sort::sort_by(&mut lookups, |a, b| a.0.rows.total_cmp(&b.0.rows));
        let mut total = Estimate { rows: self.rows as f64, cost: 0.0 };
        let mut chosen = Vec::new();
        for (estimate, test) in lookups {
            // The trigrams of one word come together, so each further one is taken to rule out less.
            let kept = (estimate.rows / self.rows.max(1) as f64).powf(0.5_f64.powi(chosen.len() as i32));
            if chosen.is_empty() || estimate.cost < total.rows * (1.0 - kept) * costs::LONE_TEXT {
                total = Estimate { rows: total.rows * kept, cost: total.cost + estimate.cost };
                chosen.push(test);
            }
        }
        total.cost += total.rows * costs::LONE_TEXT;
        Ok((chosen, total))
    }
}

impl FilterSegment for NgramSegment {
    fn estimate(&self, term: &Term, control: &Control) -> Result<Estimate> {
        Ok(self.plan(term, control)?.1)
    }

    fn find(&self, term: &Term, control: &Control) -> Result<Found> {
        let mut common: Option<RowSet> = None;
        for test in self.plan(term, control)?.0 {
            let rows = self.trigrams.find_test(&test, KEY_LANE, control)?.ids;
            common = Some(match common {
                Some(common) => common.intersection(&rows),
                None => rows,
            });
        }
        Ok(Found { ids: common.expect("a pattern that is served has a trigram"), meaning: Named::Superset })
    }
}
