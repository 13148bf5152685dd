//! A query as the settings of the searched columns read it: their terms and clauses, and how those combine.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow_schema::DataType;

use super::FullText;
use super::analyzer::{Analyzer, STRING_GAP};
use super::logic::{ClauseRef, Logic};
use super::normalizer::{OR, Purpose};
use super::pattern::{Fuzzy, TermPattern};
use super::scorer::Counts;
use super::texts;
use super::vocabulary::{Vocabulary, VocabularyTerm};
use crate::base::{Error, Result};
use crate::filter::{Junction, Sought, TextMode, TextQuery};

/// One word of a query, as it stands in the text.
#[derive(Clone, Copy)]
pub(crate) struct QueryWord {
    /// Its place among the query's distinct terms.
    pub term: usize,
    pub position: u32,
}

/// One word or one phrase.
pub(crate) struct Clause {
    pub words: Vec<QueryWord>,
    pub slop: u32,
    /// Zero if it only decides which rows match.
    pub boost: f32,
}

impl Clause {
    /// The term of its rarest word.
    pub fn rarest(&self, counts: &Counts) -> usize {
        let terms = self.words.iter().map(|word| word.term);
        terms.min_by_key(|&term| counts.document_frequency_of(term)).expect("a clause has a word")
    }
}

/// What a query seeks in one column.
pub(crate) struct ColumnQuery {
    pub(super) options: FullText,
    is_list: bool,
    /// A pattern is among them under a name that no word has: `prefix*` or `word~1`.
    terms: Vocabulary,
    /// If any term stands for two stored ones: all that are sought, and the two of each term, or one twice.
    alternatives: Option<(Vocabulary, Vec<[u32; 2]>)>,
    /// Each with its number among the stored terms, ascending.
    patterns: Vec<(u32, TermPattern)>,
    pub clauses: Vec<Clause>,
    needs_positions: bool,
}

impl ColumnQuery {
    /// One that seeks nothing yet. Fails unless `data_type` holds text.
    pub fn new(options: &FullText, data_type: &DataType) -> Result<Self> {
        texts::check_type(data_type)?;
        Ok(Self {
            options: options.clone(),
            is_list: !texts::is_string(data_type),
            terms: Vocabulary::default(),
            alternatives: None,
            patterns: Vec::new(),
            clauses: Vec::new(),
            needs_positions: false,
        })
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

    pub(super) fn has_patterns(&self) -> bool {
        !self.patterns.is_empty()
    }

    /// The pattern that a stored term is, if it is one.
    pub(super) fn pattern(&self, stored: usize) -> Option<&TermPattern> {
        let at = self.patterns.binary_search_by_key(&stored, |&(number, _)| number as usize).ok()?;
        Some(&self.patterns[at].1)
    }

    /// Visits the number of each stored term that is, or stands for, a row's `term`.
    #[inline(always)]
    pub(super) fn for_each_stored(&self, term: VocabularyTerm<'_>, mut visit: impl FnMut(u32)) {
        if let Some(number) = self.stored_terms().find(term) {
            visit(number);
        }
        for (number, pattern) in &self.patterns {
            if pattern.matches(term.bytes) {
                visit(*number);
            }
        }
    }

    pub(super) fn needs_positions(&self) -> bool {
        self.needs_positions
    }

    /// Whether the segments of the index hold what it takes to answer.
    pub fn can_use_segments(&self) -> bool {
        !self.needs_positions || self.options.has_positions()
    }

    /// The words of `stretches` of text, each of which has the position of its first.
    fn words<'t>(
        &mut self,
        stretches: impl IntoIterator<Item = (u32, &'t str)>,
        mode: TextMode,
    ) -> Result<Vec<QueryWord>> {
        let mut analyzer = Analyzer::new(&self.options, Purpose::Query(mode))?;
        let mut words = Vec::new();
        for (start, stretch) in stretches {
            analyzer.analyze(std::iter::once(stretch), |term, position, _| {
                words.push(QueryWord {
                    term: self.terms.number(term) as usize,
                    position: start.saturating_add(position),
                });
            });
        }
        Ok(words)
    }

    fn term(&mut self, term: &[u8]) -> usize {
        self.terms.number(VocabularyTerm::new(term)) as usize
    }

    fn pattern_term(&mut self, name: &[u8], pattern: TermPattern) -> usize {
        let known = self.terms.len();
        let term = self.term(name);
        if term == known as usize {
            self.patterns.push((known, pattern));
        }
        term
    }

    /// Works out the stored terms.
    fn finish(&mut self) {
        if self.terms.iter().any(|term| term.contains(&OR)) {
            let mut stored = Vocabulary::default();
            let pair_of = |term: &[u8]| {
                let halves =
                    term.iter().position(|&byte| byte == OR).map(|at| [&term[..at], &term[at + 1..]]);
                halves.unwrap_or([term; 2]).map(|half| stored.number(VocabularyTerm::new(half)))
            };
            let pairs: Vec<_> = self.terms.iter().map(pair_of).collect();
            self.patterns.iter_mut().for_each(|(number, _)| *number = pairs[*number as usize][0]);
            self.alternatives = Some((stored, pairs));
        }
    }
}

/// The terms of a query's `text`, each with its bytes there.
fn terms_of(text: &str, options: &FullText, mode: TextMode) -> Result<Vec<(Vec<u8>, Range<usize>)>> {
    let mut terms = Vec::new();
    Analyzer::new(options, Purpose::Query(mode))?
        .analyze(std::iter::once(text), |term, _, span| terms.push((term.bytes.to_vec(), span)));
    Ok(terms)
}

/// A query on one column or several. A word or a phrase may be in any of them, and scores in each.
pub(crate) struct AnalyzedQuery {
    pub columns: Vec<ColumnQuery>,
    pub logic: Logic,
}

impl AnalyzedQuery {
    /// `mode` is that of the query's plain strings.
    pub fn new(query: &TextQuery, mode: TextMode, columns: Vec<ColumnQuery>) -> Result<Self> {
        let mut analyzed = Self { columns, logic: Logic::Any(Vec::new()) };
        if let Some(logic) = analyzed.add(query, mode, 1.0)? {
            analyzed.logic = logic;
        }
        analyzed.columns.iter_mut().for_each(ColumnQuery::finish);
        Ok(analyzed)
    }

    /// `None` if `query` has no words.
    fn add(&mut self, query: &TextQuery, mode: TextMode, boost: f32) -> Result<Option<Logic>> {
        match query.sought()? {
            Sought::Words(text, own_mode) => match own_mode.unwrap_or(mode) {
                TextMode::Any => self.in_any_column(|query, column| query.any_word(column, text, boost)),
                TextMode::All => self.all_words(text, boost),
                TextMode::Phrase => self.in_any_column(|query, column| query.phrase(column, text, 0, boost)),
            },
            Sought::Phrase { text, slop } => {
                self.in_any_column(|query, column| query.phrase(column, text, slop, boost))
            }
            Sought::Prefix(text) => self.in_any_column(|query, column| query.prefix(column, text, boost)),
            Sought::Fuzzy { text, edits } => {
                self.in_any_column(|query, column| query.fuzzy(column, text, edits, boost))
            }
            Sought::Boost(_, factor) if boost > 0.0 && !(1e-12..=1e12).contains(&(boost * factor)) => {
                Err(Error::invalid("the boosts of a word must multiply to between 1e-12 and 1e12"))
            }
            Sought::Boost(inner, factor) => self.add(&inner, mode, boost * factor),
            Sought::Not(inner) => Ok(self.add(&inner, mode, 0.0)?.map(|logic| Logic::Not(logic.into()))),
            Sought::Join(junction, parts) => {
                let parts = parts.iter().filter_map(|part| self.add(part, mode, boost).transpose());
                let parts = parts.collect::<Result<Vec<_>>>()?;
                Ok(if junction == Junction::And { Logic::all(parts) } else { Logic::any(parts) })
            }
        }
    }

    fn in_any_column(
        &mut self,
        add: impl Fn(&mut Self, usize) -> Result<Option<Logic>>,
    ) -> Result<Option<Logic>> {
        let each = (0..self.columns.len()).filter_map(|column| add(self, column).transpose());
        each.collect::<Result<Vec<_>>>().map(Logic::any)
    }

    fn clause(&mut self, column: usize, clause: Clause) -> Logic {
        let query = &mut self.columns[column];
        query.needs_positions |= clause.words.len() > 1;
        query.clauses.push(clause);
        Logic::Leaf(ClauseRef { column, clause: query.clauses.len() - 1 })
    }

    /// A clause for each distinct one of `terms`.
    fn clauses(&mut self, column: usize, terms: impl IntoIterator<Item = usize>, boost: f32) -> Vec<Logic> {
        let mut terms: Vec<_> = terms.into_iter().collect();
        terms.sort_unstable();
        terms.dedup();
        let clause = |term| Clause { words: vec![QueryWord { term, position: 0 }], slop: 0, boost };
        terms.into_iter().map(|term| self.clause(column, clause(term))).collect()
    }

    fn any_word(&mut self, column: usize, text: &str, boost: f32) -> Result<Option<Logic>> {
        let words = self.columns[column].words([(0, text)], TextMode::Any)?;
        Ok(Logic::any(self.clauses(column, words.iter().map(|word| word.term), boost)))
    }

    /// Each word may be in any column. One that is a stop word in some column scores, but is not required.
    fn all_words(&mut self, text: &str, boost: f32) -> Result<Option<Logic>> {
        if let [only] = &mut self.columns[..] {
            let words = only.words([(0, text)], TextMode::All)?;
            return Ok(Logic::all(self.clauses(0, words.iter().map(|word| word.term), boost)));
        }
        // Settings may count words differently, so positions start afresh at each stretch between spaces.
        let stretches = text.split_inclusive(char::is_whitespace).scan(0_u32, |end, stretch| {
            Some((std::mem::replace(end, end.saturating_add(stretch.len() as u32)), stretch))
        });
        let count = self.columns.len();
        let mut by_position = BTreeMap::<u32, Vec<usize>>::new();
        let mut scored = Vec::new();
        for column in 0..count {
            let words = self.columns[column].words(stretches.clone(), TextMode::All)?;
            words.iter().for_each(|word| by_position.entry(word.position).or_default().push(word.term));
            scored.extend(self.clauses(column, words.iter().map(|word| word.term), boost));
        }
        let mut required: Vec<_> = by_position.into_values().filter(|terms| terms.len() == count).collect();
        required.sort_unstable();
        required.dedup();
        let mut parts = Vec::new();
        for terms in required {
            parts
                .extend(Logic::any((0..count).flat_map(|column| self.clauses(column, [terms[column]], 0.0))));
        }
        Ok(Logic::all(parts.into_iter().chain(Logic::any(scored))))
    }

    fn phrase(&mut self, column: usize, text: &str, slop: u32, boost: f32) -> Result<Option<Logic>> {
        if self.columns[column].is_list && slop >= STRING_GAP {
            return Err(Error::invalid(format!(
                "in a list of strings, slop must be under {STRING_GAP}, not {slop}"
            )));
        }
        let words = self.columns[column].words([(0, text)], TextMode::Phrase)?;
        Ok((!words.is_empty()).then(|| self.clause(column, Clause { words, slop, boost })))
    }

    fn prefix(&mut self, column: usize, text: &str, boost: f32) -> Result<Option<Logic>> {
        let query = &mut self.columns[column];
        let Some((prefix, span)) = terms_of(text, &query.options.for_prefixes(), TextMode::Phrase)?.pop()
        else {
            return Ok(None);
        };
        let mut earlier = Vec::new();
        let mut last =
            vec![query.pattern_term(&[&prefix[..], b"*"].concat(), TermPattern::Prefix(prefix.clone()))];
        for (term, own_span) in terms_of(text, &query.options, TextMode::Phrase)? {
            if own_span.end < span.end {
                earlier.push(query.term(&term));
            } else if !term.starts_with(&prefix) || term.contains(&OR) {
                // Rows hold stems, so a prefix that is a whole word is also sought as one.
                last.push(query.term(&term));
            }
        }
        let last = Logic::any(self.clauses(column, last, boost));
        Ok(Logic::all(self.clauses(column, earlier, boost).into_iter().chain(last)))
    }

    /// A word as it is spelt has half the weight, and it and those near it share the other half.
    fn fuzzy(&mut self, column: usize, text: &str, edits: u32, boost: f32) -> Result<Option<Logic>> {
        let query = &mut self.columns[column];
        let mut terms = Vec::new();
        for (term, _) in terms_of(text, &query.options, TextMode::Phrase)? {
            terms.push(query.term(&term));
            for word in term.split(|&byte| byte == OR).filter(|_| edits > 0) {
                let name = [word, format!("~{edits}").as_bytes()].concat();
                terms.push(query.pattern_term(&name, TermPattern::Fuzzy(Fuzzy::new(word, edits))));
            }
        }
        Ok(Logic::any(self.clauses(column, terms, if edits > 0 { boost / 2.0 } else { boost })))
    }
}
