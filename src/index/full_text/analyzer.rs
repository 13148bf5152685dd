//! Turns text into terms and their positions, the same way for rows and for queries.

use std::ops::Range;

use super::FullText;
use super::normalizer::{AND, LONGEST_TERM, Normalizer, Purpose};
use super::options::Analysis;
use super::unicode::{TextPiece, TextPieces};
use super::vocabulary::{HEAD, VocabularyTerm};
use crate::base::Result;
use crate::kernel::lanes::{LANES, byte_mask};

/// The positions left empty after each string of a list, so that no phrase spans two.
const STRING_GAP: u32 = 32;

/// Splits text by one index's settings.
pub(super) struct Analyzer {
    purpose: Purpose,
    analysis: Analysis,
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

    /// Calls `emit` with each term of a row's strings and its position. Returns the length in words.
    #[inline(always)]
    pub fn analyze<'a>(
        &mut self,
        strings: impl Iterator<Item = &'a str>,
        mut emit: impl FnMut(VocabularyTerm<'_>, u32),
    ) -> u32 {
        self.position = 0;
        self.length = 0;
        let mut lowered = std::mem::take(&mut self.lowered);
        let changes_ascii = self.normalizer.changes_ascii();
        let top_bit = if self.analysis == Analysis::V1 { 0 } else { 0x80 };
        for text in strings {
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
                        self.add_pieces(&text[run], &mut emit);
                    } else if changes_ascii || run.len() > LONGEST_TERM {
                        self.add_word(&text[run], &mut emit);
                    } else {
                        emit(term, self.position);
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
    fn add_word(&mut self, word: &str, emit: &mut impl FnMut(VocabularyTerm<'_>, u32)) {
        let (terms, has_several) = self.normalizer.terms(word);
        let is_kept = !terms.is_empty();
        if has_several {
            terms.split(|&byte| byte == AND).for_each(|term| emit(VocabularyTerm::new(term), self.position));
        } else if is_kept {
            emit(VocabularyTerm::new(terms), self.position);
        }
        self.advance(is_kept);
    }

    /// Rows hold each character of an unspaced script both alone and paired with the next, so that a query
    /// can use the pairs, which are far more telling, unless it has only one.
    #[inline(never)]
    fn add_pieces(&mut self, text: &str, emit: &mut impl FnMut(VocabularyTerm<'_>, u32)) {
        // The last character of the unspaced run in hand, and whether no term holds it yet.
        let mut last = Vec::new();
        let mut is_pending = false;
        for piece in TextPieces::new(text, self.analysis).chain([TextPiece::Separator]) {
            let character = if let TextPiece::Character(character) = piece {
                self.normalizer.terms(character).0
            } else {
                &[]
            };
            let is_kept = !character.is_empty();
            let is_pair = !character.is_empty() && !last.is_empty();
            if is_pair || is_pending {
                last.extend_from_slice(character);
                emit(VocabularyTerm::new(&last), self.position - 1);
            }
            if is_kept && self.purpose == Purpose::Row {
                emit(VocabularyTerm::new(character), self.position);
            }
            is_pending = is_kept && !is_pair && self.purpose != Purpose::Row;
            character.clone_into(&mut last);
            match piece {
                TextPiece::Character(_) => self.advance(is_kept),
                TextPiece::Word(word) => self.add_word(word, emit),
                TextPiece::Separator => {}
            }
        }
    }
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
