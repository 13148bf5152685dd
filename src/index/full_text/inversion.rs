//! Turns rows of terms into each term's occurrences, by a counting sort.

use super::analyzer::Analyzer;
use super::documents;
use super::query::ColumnQuery;
use super::stored::prefetch_at;
use super::texts::Texts;
use super::vocabulary::{Prepared, Vocabulary, VocabularyTerm};
use crate::kernel::vectorized;
use crate::runtime::{Context, Output};

/// One place where a term stands. They order by document, then by position.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub(super) struct Occurrence(u64);

impl Occurrence {
    pub fn new(document: u32, position: u32) -> Self {
        Self(u64::from(document) << 32 | u64::from(position))
    }

    pub fn document(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub fn position(self) -> u32 {
        self.0 as u32
    }
}

struct TermAt {
    term: u32,
    position: u32,
}

/// A row that is to be a document.
#[derive(Clone)]
struct TokenRow {
    length: u32,
    /// Its id, less the part's first.
    offset: u32,
    /// Set by [`number_documents`].
    document: u32,
    tokens: std::ops::Range<usize>,
}

/// The rows that one thread has read.
#[derive(Default)]
pub(super) struct Tokens {
    tokens: Vec<TermAt>,
    rows: Vec<TokenRow>,
    /// How many rows were not null, and their total length.
    pub documents: u64,
    pub words: u64,
}

impl Tokens {
    /// Adds `rows` of `texts`, each with its id less the part's first, numbering terms by `vocabulary`.
    pub fn read_all(
        &mut self,
        analyzer: &mut Analyzer,
        texts: &Texts,
        rows: impl Iterator<Item = (usize, u32)>,
        vocabulary: &mut Vocabulary,
    ) {
        /// A rare term's slot is not in the cache, so terms wait for their numbers in batches of this size.
        const WAITING: usize = 64;
        let mut waiting = Vec::with_capacity(WAITING);
        self.read(
            analyzer,
            texts,
            rows,
            true,
            #[inline(always)]
            |tokens, term, position| {
                let term = match vocabulary.prepare(term) {
                    Some(prepared) => {
                        waiting.push((tokens.len(), prepared));
                        0
                    }
                    None => vocabulary.number(term),
                };
                tokens.push(TermAt { term, position });
                if waiting.len() == WAITING {
                    number_waiting(&mut waiting, tokens, vocabulary);
                }
            },
        );
        number_waiting(&mut waiting, &mut self.tokens, vocabulary);
    }

    /// Likewise, but keeps only what `query` seeks. A row without any is counted, but is a document only with
    /// `keep_empty`.
    pub fn read_some(
        &mut self,
        analyzer: &mut Analyzer,
        texts: &Texts,
        rows: impl Iterator<Item = (usize, u32)>,
        query: &ColumnQuery,
        keep_empty: bool,
    ) {
        self.read(
            analyzer,
            texts,
            rows,
            keep_empty,
            #[inline(always)]
            |tokens, term, position| {
                query.for_each_stored(term, |term| tokens.push(TermAt { term, position }))
            },
        );
    }

    fn read(
        &mut self,
        analyzer: &mut Analyzer,
        texts: &Texts,
        rows: impl Iterator<Item = (usize, u32)>,
        keep_empty: bool,
        mut add: impl FnMut(&mut Vec<TermAt>, VocabularyTerm<'_>, u32),
    ) {
        vectorized(
            #[inline(always)]
            || {
                for (row, offset) in rows {
                    let Some(strings) = texts.row(row) else { continue };
                    let start = self.tokens.len();
                    let length = analyzer.analyze(
                        strings,
                        #[inline(always)]
                        |term, position, _| add(&mut self.tokens, term, position),
                    );
                    self.documents += 1;
                    self.words += u64::from(length);
                    if keep_empty || self.tokens.len() > start {
                        self.rows.push(TokenRow {
                            length,
                            offset,
                            document: 0,
                            tokens: start..self.tokens.len(),
                        });
                    }
                }
            },
        );
    }

    /// The most bytes that these rows will take on their way into a file.
    pub fn memory(&self) -> usize {
        self.tokens.len() * (size_of::<TermAt>() + size_of::<Occurrence>())
            + self.rows.len() * 2 * size_of::<TokenRow>()
    }

    /// Puts the rows in the order of their documents. Comes before [`number_documents`].
    pub fn sort(&mut self) {
        self.rows.sort_unstable_by_key(|row| u64::from(row.length) << 32 | u64::from(row.offset));
    }

    /// Groups the tokens by term, of which there are `terms`. Comes after [`number_documents`].
    pub fn invert(self, terms: u32, context: &Context) -> Inverted {
        let mut ends = vec![0; terms as usize];
        for token in &self.tokens {
            ends[token.term as usize] += 1;
        }
        // Each entry is its term's start for now, and moves to the end as the term fills up.
        ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        let mut occurrences = context.output(self.tokens.len());
        let slots = &mut occurrences[..];
        for (at, row) in self.rows.iter().enumerate() {
            // Rows are no longer in the order in which their tokens lie.
            if let Some(later) = self.rows.get(at + 8) {
                later.tokens.clone().step_by(8).take(8).for_each(|token| prefetch_at(&self.tokens, token));
            }
            for token in &self.tokens[row.tokens.clone()] {
                let end = &mut ends[token.term as usize];
                slots[*end] = Occurrence::new(row.document, token.position);
                *end += 1;
            }
        }
        Inverted { ends, occurrences }
    }
}

/// Sets the terms of the tokens at the places in `waiting`.
#[inline(never)]
fn number_waiting(waiting: &mut Vec<(usize, Prepared)>, tokens: &mut [TermAt], vocabulary: &mut Vocabulary) {
    for (place, term) in waiting.iter() {
        tokens[*place].term = vocabulary.number_later(term);
    }
    waiting.clear();
}

/// Numbers the sorted rows of all `threads` as one part's documents, and encodes those.
pub(super) fn number_documents<'a>(threads: impl Iterator<Item = &'a mut Tokens>) -> Vec<u8> {
    let mut rows: Vec<_> = threads.flat_map(|tokens| &mut tokens.rows).collect();
    rows.sort_by_key(|row| (row.length, row.offset));
    for (document, row) in (0..).zip(&mut rows) {
        row.document = document;
    }
    documents::encode(rows.iter().map(|row| (row.length, row.offset)))
}

/// The occurrences that one thread has read, by term.
pub(super) struct Inverted {
    ends: Vec<usize>,
    occurrences: Output<Occurrence>,
}

impl Inverted {
    pub fn memory(&self) -> usize {
        size_of_val(&self.occurrences[..])
    }

    /// The occurrences of `term`, ascending.
    pub fn of(&self, term: u32) -> &[Occurrence] {
        let start = (term as usize).checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.occurrences[start..self.ends[term as usize]]
    }
}
