//! Tests and scores chosen documents of one part against each clause of a query.

use std::cell::RefCell;

use super::logic::{ClauseRef, Logic};
use super::part::Part;
use super::phrase::{PhraseCounter, PhraseWord};
use super::query::{Clause, ColumnQuery};
use crate::kernel::packing::ones;
use crate::kernel::vectorized;

/// How many documents are evaluated at once.
pub(super) const BATCH: usize = u64::BITS as usize;

/// The lists of each clause's words.
pub(super) struct ClauseLists<'a> {
    clauses: &'a [Clause],
    words: Vec<Vec<PhraseWord<'a>>>,
    phrase: RefCell<PhraseCounter<'a>>,
}

impl<'a> ClauseLists<'a> {
    pub fn new(query: &'a ColumnQuery, part: &'a Part<'_>) -> Self {
        let words = query.clauses.iter().map(|clause| PhraseWord::all(clause, part)).collect();
        Self { clauses: &query.clauses, words, phrase: RefCell::default() }
    }

    /// The rarest word of a clause.
    pub fn rarest(&self, clause: usize) -> &PhraseWord<'a> {
        &self.words[clause][0]
    }

    /// How often `document` holds a clause.
    #[inline(always)]
    pub fn frequency(&self, clause: usize, document: u32) -> u32 {
        match &self.words[clause][..] {
            [word] => word.postings.frequency_in(document),
            words => {
                for word in words {
                    if !word.postings.holds(document) {
                        return 0;
                    }
                }
                self.phrase.borrow_mut().count_alone(&self.clauses[clause], words, document)
            }
        }
    }

    /// A bit for each of up to [`BATCH`] `documents` that matches, and their scores. `score` gives that of a
    /// clause, given the document's place and the frequency.
    pub fn evaluate(
        &self,
        logic: &Logic,
        documents: &[u32],
        score: impl Fn(usize, usize, u32) -> f32,
    ) -> (u64, [f32; BATCH]) {
        let mut scores = [0.0; BATCH];
        let all = !u64::MAX.unbounded_shl(documents.len() as u32);
        let matching = logic.evaluate(all, &mut scores, &mut |ClauseRef { clause, .. }, wanted, scores| {
            vectorized(
                #[inline(always)]
                || {
                    let mut matching = 0;
                    for place in ones(wanted) {
                        let frequency = self.frequency(clause, documents[place]);
                        matching |= u64::from(frequency > 0) << place;
                        scores[place] += score(clause, place, frequency);
                    }
                    matching
                },
            )
        });
        (matching, scores)
    }
}
