//! The BM25 formula, and the weights that it gives a query's clauses.
//!
//! Robertson and Zaragoza, "The Probabilistic Relevance Framework: BM25 and Beyond", 2009.

use super::logic::{ClauseRef, Logic};
use super::query::{Clause, ColumnQuery};
use crate::base::sort;

/// How quickly more occurrences stop adding to a score.
const K1: f64 = 1.2;
/// How much a long row is marked down.
const B: f64 = 0.75;

/// What BM25 needs to know of one column's live rows.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Counts {
    /// The rows that are not null.
    #[prost(uint64, tag = "1")]
    pub rows: u64,
    /// Their total length.
    #[prost(uint64, tag = "2")]
    pub words: u64,
    /// How many of them hold each of the query's terms.
    #[prost(uint64, repeated, tag = "3")]
    pub document_frequency: Vec<u64>,
}

impl Counts {
    pub fn add(&mut self, rows: u64, words: u64, document_frequency: impl ExactSizeIterator<Item = u64>) {
        self.rows = self.rows.saturating_add(rows);
        self.words = self.words.saturating_add(words);
        self.document_frequency.resize(self.document_frequency.len().max(document_frequency.len()), 0);
        self.document_frequency
            .iter_mut()
            .zip(document_frequency)
            .for_each(|(sum, count)| *sum = sum.saturating_add(count));
    }

    pub fn document_frequency_of(&self, term: usize) -> u64 {
        self.document_frequency.get(term).copied().unwrap_or(0)
    }
}

/// A term whose postings bound what a clause can score. That of a phrase is its rarest word.
#[derive(Clone, Copy)]
pub(super) struct WeightedTerm {
    pub term: usize,
    /// The clause's score at an endless frequency, and so the most that it can add.
    pub weight: f32,
    /// Every matching row holds at least one of the terms that lead.
    pub is_lead: bool,
    pub is_required: bool,
}

/// How a row's score follows from the [`WeightedTerm`]s.
#[derive(Clone, Copy)]
pub(super) enum Scoring<'a> {
    /// It is the sum of theirs.
    Sum,
    /// They are the words of this one clause, each with the weight of the whole.
    Phrase(&'a Clause),
    /// Their sum is only a bound on what this gives.
    Logic(&'a Logic),
}

/// The weights of a query's clauses in one column.
pub(crate) struct Scorer<'a> {
    pub(super) query: &'a ColumnQuery,
    /// For each clause.
    pub(super) weights: Vec<f32>,
    /// Those that lead and then the others, each rarest first. Scores are always summed in this order,
    /// so a row's score is the same to the last bit however it was found.
    pub(super) terms: Vec<WeightedTerm>,
    pub(super) scoring: Scoring<'a>,
    norm_per_word: f32,
}

impl<'a> Scorer<'a> {
    /// Without `logic`, a row matches by any clause that scores, and a phrase among several counts as its rarest word.
    pub fn new(
        query: &'a ColumnQuery,
        logic: Option<&'a Logic>,
        counts: &Counts,
        column_weight: f32,
    ) -> Self {
        let rows = counts.rows as f64;
        let idf = |term: usize| {
            let document_frequency = rows.min(counts.document_frequency_of(term) as f64);
            ((rows - document_frequency + 0.5) / (document_frequency + 0.5)).ln_1p()
        };
        let weight = |clause: &Clause| {
            let idf: f64 = clause.words.iter().map(|word| idf(word.term)).sum();
            (idf * (K1 + 1.0) * f64::from(column_weight) * f64::from(clause.boost)) as f32
        };
        let weights: Vec<_> = query.clauses.iter().map(weight).collect();
        let weighted = |(clause, &weight): (&Clause, &f32)| WeightedTerm {
            term: clause.rarest(counts),
            weight,
            is_lead: logic.is_none(),
            is_required: false,
        };
        let mut terms: Vec<_> = query.clauses.iter().zip(&weights).map(weighted).collect();
        let mut scoring = Scoring::Sum;
        if let Some(logic) = logic {
            let cost = |leaf: ClauseRef| counts.document_frequency_of(terms[leaf.clause].term);
            logic.cover(&cost).into_iter().flatten().for_each(|leaf| terms[leaf.clause].is_lead = true);
            logic.for_each_required(&mut |leaf| terms[leaf.clause].is_required = true);
            if !logic.is_flat() || query.needs_positions() {
                scoring = Scoring::Logic(logic);
            }
        }
        if let [phrase @ Clause { words, slop: 0, .. }] = &query.clauses[..]
            && words.len() > 1
            && logic.is_none_or(Logic::is_flat)
        {
            scoring = Scoring::Phrase(phrase);
            let WeightedTerm { term: rarest, weight, .. } = terms[0];
            let word = |term| WeightedTerm { term, weight, is_lead: term == rarest, is_required: true };
            terms = (0..query.terms().len()).map(word).collect();
        }
        terms.retain(|term| term.weight > 0.0);
        sort::sort_by_key(&mut terms, |term| (!term.is_lead, counts.document_frequency_of(term.term)));
        let norm_per_word = (K1 * B * rows / counts.words.max(1) as f64) as f32;
        Self { query, weights, terms, scoring, norm_per_word }
    }

    /// More than any row scores.
    pub fn ceiling(&self) -> f32 {
        self.weights.iter().sum()
    }

    /// The frequency at which a term scores half its weight in a row of this length.
    #[inline(always)]
    pub(super) fn norm(&self, length: u32) -> f32 {
        (K1 * (1.0 - B)) as f32 + self.norm_per_word * length as f32
    }
}

/// What a term or a phrase adds to the score of a row that holds it `frequency` times.
#[inline(always)]
pub(super) fn score(weight: f32, frequency: u32, norm: f32) -> f32 {
    weight * (frequency as f32 / (frequency as f32 + norm))
}
