//! A query's terms, and the BM25 formula that weighs them.
//!
//! Robertson and Zaragoza, "The Probabilistic Relevance Framework: BM25 and Beyond", 2009.

use super::analyzer::Analyzer;
use super::normalizer::{OR, Purpose};
use super::vocabulary::{Vocabulary, VocabularyTerm};
use super::{FullText, TextMode};
use crate::base::{Result, sort};

/// How quickly more occurrences stop adding to a score.
const K1: f64 = 1.2;
/// How much a long row is marked down.
const B: f64 = 0.75;

/// One word of a query, as it stands in the text.
#[derive(Clone, Copy)]
pub(crate) struct QueryWord {
    /// Its place among the query's distinct terms.
    pub term: usize,
    pub position: u32,
}

/// A query as one column's settings read it.
pub(crate) struct TextQuery<'a> {
    pub(super) options: &'a FullText,
    terms: Vocabulary,
    /// If any term stands for two stored ones: all that are sought, and the two of each term, or one twice.
    alternatives: Option<(Vocabulary, Vec<[u32; 2]>)>,
    pub words: Vec<QueryWord>,
    pub mode: TextMode,
}

impl<'a> TextQuery<'a> {
    pub fn new(options: &'a FullText, text: &str, mode: TextMode) -> Result<Self> {
        Self::of_stretches(options, [(0, text)], mode)
    }

    /// For one of several columns that together must hold every word. Their settings may count words
    /// differently, so positions are counted afresh from the offset of each stretch between spaces.
    pub fn for_one_of_several(options: &'a FullText, text: &str) -> Result<Self> {
        let stretches = text.split_inclusive(char::is_whitespace).scan(0_u32, |end, stretch| {
            Some((std::mem::replace(end, end.saturating_add(stretch.len() as u32)), stretch))
        });
        Ok(Self { mode: TextMode::Any, ..Self::of_stretches(options, stretches, TextMode::All)? })
    }

    fn of_stretches<'t>(
        options: &'a FullText,
        stretches: impl IntoIterator<Item = (u32, &'t str)>,
        mode: TextMode,
    ) -> Result<Self> {
        let mut analyzer = Analyzer::new(options, Purpose::Query(mode))?;
        let mut terms = Vocabulary::default();
        let mut words = Vec::new();
        for (start, stretch) in stretches {
            analyzer.analyze(std::iter::once(stretch), |term, position| {
                words.push(QueryWord {
                    term: terms.number(term) as usize,
                    position: start.saturating_add(position),
                });
            });
        }
        let alternatives = terms.iter().any(|term| term.contains(&OR)).then(|| {
            let mut stored = Vocabulary::default();
            let pair_of = |term: &[u8]| {
                let halves =
                    term.iter().position(|&byte| byte == OR).map(|at| [&term[..at], &term[at + 1..]]);
                halves.unwrap_or([term; 2]).map(|half| stored.number(VocabularyTerm::new(half)))
            };
            let pairs = terms.iter().map(pair_of).collect();
            (stored, pairs)
        });
        let mode = if words.len() > 1 { mode } else { TextMode::Any };
        Ok(Self { options, terms, alternatives, words, mode })
    }

    /// The distinct terms, in order of first use.
    pub fn terms(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.terms.iter()
    }

    /// What is sought in rows.
    pub(super) fn stored_terms(&self) -> &Vocabulary {
        self.alternatives.as_ref().map_or(&self.terms, |(stored, _)| stored)
    }

    /// For each term, the stored terms of which a row needs one. `None` if they are the terms themselves.
    pub(super) fn alternatives(&self) -> Option<&[[u32; 2]]> {
        self.alternatives.as_ref().map(|(_, pairs)| &pairs[..])
    }

    /// Whether the segments of the index hold what it takes to answer.
    pub fn can_use_segments(&self) -> bool {
        self.mode != TextMode::Phrase || self.options.has_positions()
    }
}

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

/// The weights of a query's terms in one column.
pub(crate) struct Scorer<'a> {
    pub(super) query: &'a TextQuery<'a>,
    /// Each term and the score that it tends to, rarest first. Scores are always summed in this order,
    /// so a row's score is the same to the last bit however it was found.
    /// In a phrase every term has the weight of the whole.
    pub(super) weights: Vec<(usize, f32)>,
    norm_per_word: f32,
}

impl<'a> Scorer<'a> {
    pub fn new(query: &'a TextQuery<'a>, counts: &Counts, column_weight: f32) -> Self {
        let rows = counts.rows as f64;
        let weight = |term: usize| {
            let document_frequency = rows.min(counts.document_frequency_of(term) as f64);
            ((rows - document_frequency + 0.5) / (document_frequency + 0.5)).ln_1p()
                * (K1 + 1.0)
                * f64::from(column_weight)
        };
        let phrase =
            (query.mode == TextMode::Phrase).then(|| query.words.iter().map(|word| weight(word.term)).sum());
        let terms = 0..query.terms().len();
        let mut weights: Vec<_> =
            terms.map(|term| (term, phrase.unwrap_or_else(|| weight(term)) as f32)).collect();
        sort::sort_by_key(&mut weights, |&(term, _)| counts.document_frequency_of(term));
        Self { query, weights, norm_per_word: (K1 * B * rows / counts.words.max(1) as f64) as f32 }
    }

    /// More than any row scores.
    pub fn ceiling(&self) -> f32 {
        let terms = if self.query.mode == TextMode::Phrase { 1 } else { usize::MAX };
        self.weights.iter().take(terms).map(|&(_, weight)| weight).sum()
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
