//! Turns text into terms and their positions, the same way for rows and for queries.

use std::ops::Range;

use rust_stemmers::Stemmer;

use super::FullText;
use super::unicode::{Piece, fold, pieces};
use super::vocabulary::{HEAD, Strings, Term, Vocabulary};
use crate::base::Result;
use crate::kernel::lanes::{LANES, byte_mask};

/// A longer word is stored as its start and a hash, so that two such terms fit in 255 bytes.
const LONGEST_TERM: usize = 127;
/// The positions left empty after each string of a list, so that no phrase spans two.
const STRING_GAP: u32 = 32;
/// Spellings are remembered up to this many bytes, and then afresh.
const SPELLINGS_MEMORY: usize = 12 << 20;

/// What the text is. Rows hold each character of an unspaced script both alone and paired with the
/// next, so that a query can use the pairs, which are far more telling, unless it has only one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Row,
    Query,
}

/// Splits text by one index's settings.
pub(super) struct Analyzer {
    purpose: Purpose,
    speller: Speller,
    /// The text in hand, with ASCII letters in lower case, and padding.
    lowered: Vec<u8>,
    position: u32,
    length: u32,
}

impl Analyzer {
    pub fn new(options: &FullText, purpose: Purpose) -> Result<Self> {
        Ok(Self { purpose, speller: Speller::new(options)?, lowered: Vec::new(), position: 0, length: 0 })
    }

    /// The bytes that it has allocated.
    pub fn memory(&self) -> usize {
        self.speller.memory() + self.lowered.capacity()
    }

    /// Calls `emit` with each term of a row's strings and its position. Returns the length in words.
    #[inline(always)]
    pub fn analyze<'a>(
        &mut self,
        strings: impl Iterator<Item = &'a str>,
        mut emit: impl FnMut(Term<'_>, u32),
    ) -> u32 {
        (self.position, self.length) = (0, 0);
        let mut lowered = std::mem::take(&mut self.lowered);
        for text in strings {
            let is_ascii = text.is_ascii();
            lowered.clear();
            lowered.extend(text.bytes().map(|byte| byte.to_ascii_lowercase()));
            lowered.resize((text.len() + 1).next_multiple_of(LANES) + HEAD, 0);
            for_each_run(
                &lowered,
                #[inline(always)]
                |run| {
                    if !is_ascii && !lowered[run.clone()].is_ascii() {
                        self.add_unicode(&text[run], &mut emit);
                    } else if self.speller.changes_ascii || run.len() > LONGEST_TERM {
                        self.add_word(&text[run], &mut emit);
                    } else {
                        emit(Term::within(&lowered, run), self.position);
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
    fn add_word(&mut self, word: &str, emit: &mut impl FnMut(Term<'_>, u32)) {
        let term = self.speller.term(word);
        let is_kept = !term.is_empty();
        if is_kept {
            emit(Term::new(term), self.position);
        }
        self.advance(is_kept);
    }

    #[inline(never)]
    fn add_unicode(&mut self, text: &str, emit: &mut impl FnMut(Term<'_>, u32)) {
        // The last character of the unspaced run in hand, and whether no term holds it yet.
        let (mut last, mut is_pending) = (Vec::new(), false);
        for piece in pieces(text).chain([Piece::Separator]) {
            let character =
                if let Piece::Character(character) = piece { self.speller.term(character) } else { &[] };
            let (is_kept, is_pair) = (!character.is_empty(), !character.is_empty() && !last.is_empty());
            if is_pair || is_pending {
                last.extend_from_slice(character);
                emit(Term::new(&last), self.position - 1);
            }
            if is_kept && self.purpose == Purpose::Row {
                emit(Term::new(character), self.position);
            }
            is_pending = is_kept && !is_pair && self.purpose == Purpose::Query;
            character.clone_into(&mut last);
            match piece {
                Piece::Character(_) => self.advance(is_kept),
                Piece::Word(word) => self.add_word(word, emit),
                Piece::Separator => {}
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

/// Finds the term for a word as written, and remembers it: normalising and stemming are slow.
struct Speller {
    fold_accents: bool,
    stemmer: Option<Stemmer>,
    stop_words: Vocabulary,
    /// Whether more than lower-casing can happen to an ASCII word.
    changes_ascii: bool,
    spellings: Vocabulary,
    /// The term of each of `spellings`.
    terms: Strings,
}

impl Speller {
    fn new(options: &FullText) -> Result<Self> {
        let stemmer = options.stemmer()?.map(Stemmer::create);
        let mut stop_words = Vocabulary::default();
        // "don't" is two words in the text, so it is here too.
        for piece in options.stop_words.iter().flat_map(|word| pieces(word)) {
            if let Piece::Word(word) | Piece::Character(word) = piece {
                stop_words.number(Term::new(fold(word, options.fold_accents).as_bytes()));
            }
        }
        Ok(Self {
            fold_accents: options.fold_accents,
            changes_ascii: stemmer.is_some() || stop_words.len() > 0,
            stemmer,
            stop_words,
            spellings: Vocabulary::default(),
            terms: Strings::default(),
        })
    }

    fn memory(&self) -> usize {
        self.spellings.memory() + self.terms.memory()
    }

    /// Empty for a stop word.
    fn term(&mut self, word: &str) -> &[u8] {
        if self.memory() > SPELLINGS_MEMORY {
            (self.spellings, self.terms) = Default::default();
        }
        let number = self.spellings.number(Term::new(word.as_bytes()));
        if number == self.terms.len() {
            self.terms.push(&self.spell(word));
        }
        self.terms.get(number)
    }

    fn spell(&self, word: &str) -> Vec<u8> {
        let folded = fold(word, self.fold_accents);
        if self.stop_words.find(Term::new(folded.as_bytes())).is_some() {
            return Vec::new();
        }
        let term = match &self.stemmer {
            Some(stemmer) if folded.len() <= LONGEST_TERM => stemmer.stem(&folded).into_owned(),
            _ => folded,
        };
        if term.len() <= LONGEST_TERM {
            return term.into_bytes();
        }
        let hash = format!("#{:08x}", crc32fast::hash(term.as_bytes()));
        [&term.as_bytes()[..LONGEST_TERM - hash.len()], hash.as_bytes()].concat()
    }
}
