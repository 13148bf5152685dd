//! Turns text into terms and their positions, the same way for rows and for queries.

use std::ops::Range;

use super::FullText;
use super::normalizer::{AND, LONGEST_TERM, Normalizer, Purpose};
use super::options::{Analysis, Tokenizer};
use super::unicode::{TextPiece, TextPieces};
use super::vocabulary::{HEAD, VocabularyTerm};
use crate::base::Result;
use crate::filter::TextMode;
use crate::kernel::lanes::{LANES, byte_mask};

/// The positions left empty after each string of a list, so that no phrase spans two.
pub(super) const STRING_GAP: u32 = 32;

/// Takes a term, its position, and the bytes of its string that it comes from.
pub(super) trait TermSink: FnMut(VocabularyTerm<'_>, u32, Range<usize>) {}
impl<F: FnMut(VocabularyTerm<'_>, u32, Range<usize>)> TermSink for F {}

/// Splits text by one index's settings.
pub(super) struct Analyzer {
    purpose: Purpose,
    analysis: Analysis,
    tokenizer: Tokenizer,
    normalizer: Normalizer,
    /// The text in hand, with ASCII letters in lower case, and padding. Apostrophes and signs that may be
    /// part of a word have their top bit set, so that they leave the fast path as other scripts do.
    lowered: Vec<u8>,
    position: u32,
    length: u32,
}

impl Analyzer {
    pub fn new(options: &FullText, purpose: Purpose) -> Result<Self> {
        let normalizer = Normalizer::new(options, purpose)?;
        Ok(Self {
            purpose,
            analysis: options.analysis()?,
            tokenizer: options.tokenizer,
            normalizer,
            lowered: Vec::new(),
            position: 0,
            length: 0,
        })
    }

    /// The bytes that it has allocated.
    pub fn memory(&self) -> usize {
        self.normalizer.memory() + self.lowered.capacity()
    }

    /// Calls `emit` with each term of a row's strings. Returns the length in words.
    #[inline(always)]
    pub fn analyze<'a>(
        &mut self,
        strings: impl Iterator<Item = &'a str>,
        mut emit: impl FnMut(VocabularyTerm<'_>, u32, Range<usize>),
    ) -> u32 {
        self.position = 0;
        self.length = 0;
        let mut lowered = std::mem::take(&mut self.lowered);
        let changes_ascii = self.normalizer.changes_ascii();
        let top_bit = if self.analysis == Analysis::V1 { 0 } else { 0x80 };
        for text in strings {
            if self.tokenizer == Tokenizer::Code {
                self.add_code(text, &mut emit);
                self.position = self.position.saturating_add(STRING_GAP);
                continue;
            }
            lowered.clear();
            lowered.extend(text.bytes().map(|byte| {
                let is_sign = (byte == b'\'') | (byte == b'+') | (byte == b'#');
                byte.to_ascii_lowercase() | (u8::from(is_sign).wrapping_neg() & top_bit)
            }));
            lowered.resize((text.len() + 1).next_multiple_of(LANES) + HEAD, 0);
            for_each_run(
                &lowered,
                #[inline(always)]
                |run| {
                    let term = VocabularyTerm::within(&lowered, run.clone());
                    if !term.is_ascii() {
                        self.add_pieces(text, run, &mut emit);
                    } else if changes_ascii || run.len() > LONGEST_TERM {
                        self.add_word(&text[run.clone()], run, &mut emit);
                    } else {
                        emit(term, self.position, run);
                        self.advance(true);
                    }
                },
            );
            self.position = self.position.saturating_add(STRING_GAP);
        }
        self.lowered = lowered;
        self.length
    }

    #[inline(always)]
    fn advance(&mut self, is_counted: bool) {
        self.position = self.position.saturating_add(1);
        self.length = self.length.saturating_add(is_counted.into());
    }

    #[inline(never)]
    fn add_word(&mut self, word: &str, span: Range<usize>, emit: &mut impl TermSink) {
        let is_kept = self.add_terms(word, span, emit);
        self.advance(is_kept);
    }

    /// Says whether `word` has any.
    #[inline(always)]
    fn add_terms(&mut self, word: &str, span: Range<usize>, emit: &mut impl TermSink) -> bool {
        let (terms, has_several) = self.normalizer.terms(word);
        if has_several {
            for term in terms.split(|&byte| byte == AND) {
                emit(VocabularyTerm::new(term), self.position, span.clone());
            }
        } else if !terms.is_empty() {
            emit(VocabularyTerm::new(terms), self.position, span);
        }
        !terms.is_empty()
    }

    /// Rows hold each character of an unspaced script both alone and paired with the next, so that a query
    /// can use the pairs, which are far more telling, unless it has only one.
    #[inline(never)]
    fn add_pieces(&mut self, text: &str, run: Range<usize>, emit: &mut impl TermSink) {
        // The last character of the unspaced run in hand, and whether no term holds it yet.
        let mut last = Vec::new();
        let mut last_span = 0..0;
        let mut is_pending = false;
        for piece in TextPieces::new(&text[run], self.analysis).chain([TextPiece::Separator]) {
            let (character, span) = match piece {
                TextPiece::Character(character) => {
                    (self.normalizer.terms(character).0, span_in(text, character))
                }
                _ => (&[][..], 0..0),
            };
            let is_kept = !character.is_empty();
            let is_pair = !character.is_empty() && !last.is_empty();
            if is_pair || is_pending {
                last.extend_from_slice(character);
                let end = if is_pair { span.end } else { last_span.end };
                emit(VocabularyTerm::new(&last), self.position - 1, last_span.start..end);
            }
            if is_kept && self.purpose == Purpose::Row {
                emit(VocabularyTerm::new(character), self.position, span.clone());
            }
            is_pending = is_kept && !is_pair && self.purpose != Purpose::Row;
            character.clone_into(&mut last);
            last_span = span;
            match piece {
                TextPiece::Character(_) => self.advance(is_kept),
                TextPiece::Word(word) => self.add_word(word, span_in(text, word), emit),
                TextPiece::Separator => {}
            }
        }
    }

    /// An identifier of several words is also one term, at the position of the first.
    #[inline(never)]
    fn add_code(&mut self, text: &str, emit: &mut impl TermSink) {
        let has_wholes = matches!(self.purpose, Purpose::Row | Purpose::Query(TextMode::Any));
        let mut whole = String::new();
        for identifier in text.split(|c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && c != '_') {
            if has_wholes && identifier.is_ascii() && identifier_words(identifier).nth(1).is_some() {
                whole.clear();
                whole.extend(identifier.split('_'));
                self.add_terms(&whole, span_in(text, identifier), emit);
            }
            for word in identifier_words(identifier) {
                if word.is_ascii() {
                    self.add_word(word, span_in(text, word), emit);
                } else {
                    self.add_pieces(text, span_in(text, word), emit);
                }
            }
        }
    }
}

/// Where `part`, a slice of `text`, lies in it.
fn span_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

/// Cuts at underscores, and before each capital that follows a small letter or a digit, or that ends a run of
/// capitals by starting a word.
fn identifier_words(identifier: &str) -> impl Iterator<Item = &str> {
    let mut rest = identifier;
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches('_');
        let bytes = rest.as_bytes();
        let starts_word = |at: usize| {
            let is_after_small = bytes[at - 1].is_ascii_lowercase() || bytes[at - 1].is_ascii_digit();
            // A lone s is the plural of the capitals, as in URLs.
            let is_before_small = match bytes[at + 1..] {
                [b's', next, ..] => next.is_ascii_lowercase(),
                [next, ..] => next.is_ascii_lowercase() && next != b's',
                [] => false,
            };
            bytes[at].is_ascii_uppercase() && (is_after_small || is_before_small)
        };
        let end = (1..bytes.len()).find(|&at| bytes[at] == b'_' || starts_word(at)).unwrap_or(bytes.len());
        let word;
        (word, rest) = rest.split_at(end);
        (!word.is_empty()).then_some(word)
    })
}

/// Visits each run of digits, lower-case letters and bytes outside ASCII in zero-padded text.
#[inline(always)]
fn for_each_run(text: &[u8], mut visit: impl FnMut(Range<usize>)) {
    let mut unfinished = None;
    for (number, chunk) in text.as_chunks::<LANES>().0.iter().enumerate() {
        let inside =
            byte_mask(chunk, |byte| byte.is_ascii_lowercase() | byte.is_ascii_digit() | !byte.is_ascii());
        let mut edges = inside ^ (inside << 1 | u64::from(unfinished.is_some()));
        let mut next_edge = || {
            let edge = (edges != 0).then(|| number * LANES + edges.trailing_zeros() as usize);
            edges &= edges.wrapping_sub(1);
            edge
        };
        unfinished = unfinished.or_else(&mut next_edge);
        while let (Some(start), Some(end)) = (unfinished, next_edge()) {
            visit(start..end);
            unfinished = next_edge();
        }
    }
}
