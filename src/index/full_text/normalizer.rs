//! Finds the terms for a word as it is written.

use rust_stemmers::{Algorithm, Stemmer};

use super::FullText;
use super::folding::{fold, fold_turkish};
use super::options::Analysis;
use super::unicode::{TextPiece, TextPieces, is_apostrophe, is_emoji, is_ignorable, is_unspaced, sign_of};
use super::vocabulary::{Strings, Vocabulary, VocabularyTerm};
use crate::base::Result;
use crate::filter::TextMode;

/// A longer word is stored as its start and a hash, so that two such terms fit in 255 bytes.
pub(super) const LONGEST_TERM: usize = 127;
/// Between the terms of one word.
pub(super) const AND: u8 = 0;
/// In a query's term, between two stored terms of which a row needs only one.
pub(super) const OR: u8 = b'|';
/// Words are remembered up to this many bytes, and then afresh.
const CACHE_MEMORY: usize = 12 << 20;

/// What follows the apostrophe in English possessives and contractions.
const CLITICS: &[&str] = &["s", "d", "ll", "m", "re", "ve"];
/// Without their apostrophe, these would make other words: well, shed, were, its, and every plural.
const DISTINCT_CLITICS: &[&str] = &["'d", "'ll", "'re", "'s"];
/// The elided articles, pronouns and prepositions of French, Italian and Catalan.
const ELISIONS: &[&str] = &[
    "all", "c", "coll", "d", "dall", "dell", "gl", "j", "jusqu", "l", "lorsqu", "m", "n", "nell", "puisqu",
    "qu", "quell", "quest", "quoiqu", "s", "sull", "t", "un",
];

/// What the text is. A row holds every term by which its words may be sought, and a query picks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Row,
    Query(TextMode),
}

/// Remembers the terms of each word, because normalising and stemming are slow.
pub(super) struct Normalizer {
    purpose: Purpose,
    analysis: Analysis,
    fold_accents: bool,
    stemmer: Option<(Algorithm, Stemmer)>,
    stop_words: Vocabulary,
    words: Vocabulary,
    /// The terms of each of `words`. Several begin with [`AND`].
    terms: Strings,
}

impl Normalizer {
    pub fn new(options: &FullText, purpose: Purpose) -> Result<Self> {
        let analysis = options.analysis()?;
        let mut stop_words = Vocabulary::default();
        for piece in options.stop_words.iter().flat_map(|word| TextPieces::new(word, analysis)) {
            if let TextPiece::Word(word) | TextPiece::Character(word) = piece {
                stop_words.number(VocabularyTerm::new(fold(word, options.fold_accents, analysis).as_bytes()));
            }
        }
        Ok(Self {
            purpose,
            analysis,
            fold_accents: options.fold_accents,
            stemmer: options.stemmer()?.map(|algorithm| (algorithm, Stemmer::create(algorithm))),
            stop_words,
            words: Vocabulary::default(),
            terms: Strings::default(),
        })
    }

    /// Whether more than lower-casing can happen to a word of ASCII letters and digits.
    pub fn changes_ascii(&self) -> bool {
        self.stemmer.is_some() || self.stop_words.len() > 0
    }

    pub fn memory(&self) -> usize {
        self.words.memory() + self.terms.memory()
    }

    /// The terms of `word`, with [`AND`] between them, and whether there are several. A stop word has none.
    #[inline]
    pub fn terms(&mut self, word: &str) -> (&[u8], bool) {
        let number = match self.words.find(VocabularyTerm::new(word.as_bytes())) {
            Some(number) => number,
            None => self.learn(word),
        };
        match self.terms.get(number) {
            [AND, several @ ..] => (several, true),
            one => (one, false),
        }
    }

    #[inline(never)]
    fn learn(&mut self, word: &str) -> u32 {
        if self.memory() > CACHE_MEMORY {
            (self.words, self.terms) = Default::default();
        }
        let mut terms = Vec::new();
        if self.analysis == Analysis::V1 {
            self.add_stems(word, &mut terms);
        } else if is_emoji(word) {
            self.add_emoji(word, &mut terms);
        } else if word.ends_with(|c| sign_of(c).is_some()) {
            self.add_signed(word, &mut terms);
        } else if word.contains(is_apostrophe) {
            self.add_contraction(word, &mut terms);
        } else {
            self.add_stems(word, &mut terms);
        }
        if terms.contains(&AND) {
            terms.insert(0, AND);
        }
        self.terms.push(&terms);
        self.words.number(VocabularyTerm::new(word.as_bytes()))
    }

    fn fold(&self, word: &str) -> String {
        fold(word, self.fold_accents, self.analysis)
    }

    fn is_stop_word(&self, folded: &str) -> bool {
        self.stop_words.find(VocabularyTerm::new(folded.as_bytes())).is_some()
    }

    fn add_emoji(&self, emoji: &str, terms: &mut Vec<u8>) {
        // Tag characters spell the flags of regions, such as Wales.
        let is_meant = |&c: &char| matches!(c, '\u{E0020}'..='\u{E007F}') || !is_ignorable(c, self.analysis);
        if !self.is_stop_word(&self.fold(emoji)) {
            add(&shortened(emoji.chars().filter(is_meant).collect()), terms);
        }
    }

    /// Disney+ is also Disney, but C++ and C# are not C.
    fn add_signed(&self, word: &str, terms: &mut Vec<u8>) {
        let name = word.trim_end_matches(|c| sign_of(c).is_some());
        let signs: String = word[name.len()..].chars().filter_map(sign_of).collect();
        let whole = self.fold(name) + &signs;
        if self.is_stop_word(&whole) {
            return;
        }
        add(&shortened(whole), terms);
        let is_also_name = signs == "+" || name.chars().nth(1).is_some();
        if !is_also_name || !matches!(self.purpose, Purpose::Row | Purpose::Query(TextMode::Any)) {
            return;
        }
        if name.contains(is_apostrophe) {
            self.add_contraction(name, terms)
        } else {
            self.add_stems(name, terms)
        }
    }

    /// A word with apostrophes is found whole, with or without them, and by its parts.
    fn add_contraction(&self, word: &str, terms: &mut Vec<u8>) {
        let folded = self.fold(word);
        if self.is_stop_word(&folded) {
            return;
        }
        let parts: Vec<_> = word.split(is_apostrophe).collect();
        let is_among = |list: &[&str], part: &str| list.iter().any(|known| known.eq_ignore_ascii_case(part));
        let has_clitic = is_among(CLITICS, parts[parts.len() - 1]);
        // Only the possessive leaves the meaning of a word as it is.
        let core = match parts[..] {
            _ if folded.ends_with("'s") => &parts[..parts.len() - 1],
            [elision, _, ..] if is_among(ELISIONS, elision) && !has_clitic => &parts[1..],
            [_, _] if matches!(self.stemmer, Some((Algorithm::Turkish, _))) => &parts[..1],
            _ => &[],
        };
        if self.purpose != Purpose::Query(TextMode::All) || core.is_empty() {
            if DISTINCT_CLITICS.iter().any(|clitic| folded.ends_with(clitic)) {
                add(&shortened(folded.clone()), terms);
            } else {
                let joined = parts.concat();
                self.add_folded(&joined, self.fold(&joined), terms);
            }
        }
        if !core.is_empty() && self.purpose != Purpose::Query(TextMode::Phrase) {
            self.add_stems(&core.concat(), terms);
        }
        // "won't" is no form of "won".
        if self.purpose == Purpose::Row && !folded.ends_with("n't") {
            for part in &parts[..parts.len() - usize::from(has_clitic)] {
                self.add_stems(part, terms);
            }
        }
    }

    fn add_stems(&self, word: &str, terms: &mut Vec<u8>) {
        let folded = self.fold(word);
        if !self.is_stop_word(&folded) {
            self.add_folded(word, folded, terms);
        }
    }

    /// Stemmers know their suffixes by their accents, so folding first would undo stemming, and stemming first
    /// would part a word from its unaccented spelling. Where the two orders differ, a word has both stems.
    fn add_folded(&self, word: &str, folded: String, terms: &mut Vec<u8>) {
        let Some((algorithm, stemmer)) = self.stemmer.as_ref().filter(|_| folded.len() <= LONGEST_TERM)
        else {
            return add(&shortened(folded), terms);
        };
        if self.analysis == Analysis::V1 || (word.is_ascii() && *algorithm != Algorithm::Turkish) {
            let stem = stemmer.stem(&folded);
            let stem = if self.analysis == Analysis::V1 { stem.into_owned() } else { self.fold(&stem) };
            return add(&shortened(stem), terms);
        }
        let spelled = match algorithm {
            Algorithm::Turkish => fold_turkish(word),
            // This stemmer knows only the older letters, with cedillas.
            Algorithm::Romanian => fold(word, false, self.analysis).replace('ș', "ş").replace('ț', "ţ"),
            _ => fold(word, false, self.analysis),
        };
        let stem_of = |spelling: &str| shortened(self.fold(&stemmer.stem(spelling)));
        let stem = stem_of(&spelled);
        let other = (self.fold_accents && spelled != folded && !is_unspaced(word)).then(|| stem_of(&folded));
        match other.filter(|other| *other != stem) {
            None => add(&stem, terms),
            Some(other) if self.purpose == Purpose::Row => {
                [stem, other].iter().for_each(|term| add(term, terms))
            }
            Some(other) => add(&[stem, other].join(&OR), terms),
        }
    }
}

fn add(term: &[u8], terms: &mut Vec<u8>) {
    /// More terms than any real word has, so that a long chain of apostrophes takes linear time.
    const MOST_BYTES: usize = 8 * LONGEST_TERM;
    if term.is_empty() || terms.len() > MOST_BYTES || terms.split(|&byte| byte == AND).any(|old| old == term)
    {
        return;
    }
    if !terms.is_empty() {
        terms.push(AND);
    }
    terms.extend_from_slice(term);
}

fn shortened(term: String) -> Vec<u8> {
    if term.len() <= LONGEST_TERM {
        return term.into_bytes();
    }
    let hash = format!("#{:08x}", crc32fast::hash(term.as_bytes()));
    [&term.as_bytes()[..LONGEST_TERM - hash.len()], hash.as_bytes()].concat()
}
